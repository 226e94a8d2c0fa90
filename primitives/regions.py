"""Reading and writing rectangular parts of arrays, at places that may be known only at run time.

A *region* is a key of `slicing`, in which a position may also be a traced integer, and a range may
be a `Span`. For a region that is fixed, the functions here use the primitives of `slicing`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fnad.core.errors import IndexingError, InvalidValueError, ShapeError
from fnad.core.lengths import (
    Length,
    filled,
    is_fixed,
    may_match,
    value_of,
    values_of,
    without_values,
)
from fnad.core.primitive import Patch, Primitive, Rule
from fnad.core.staging import form_of
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX, ArrayType, RealArray, Shape, Value
from fnad.primitives import slicing
from fnad.primitives.arithmetic import add
from fnad.primitives.families import linear, require_same_dtype
from fnad.primitives.gathering import gather, scatter
from fnad.primitives.integers import Integer, as_length, folded, greatest, least, select
from fnad.primitives.logic import cast, require
from fnad.primitives.shapes import (
    arange,
    broadcasted,
    copy,
    full_like,
    or_zeros,
    replaced,
    require_lengths,
    reshaped,
    same_length,
    shared_lengths,
    with_example_rank,
)
from fnad.primitives.slicing import as_slice, require_fitting_part, writable

# For each axis, the step of its span, or None if one position is picked from it.
Steps = tuple[int | None, ...]


class Span(NamedTuple):
    """Like a range, but its start may be traced, and its length a `Length`."""

    start: Integer
    length: int
    step: int = 1


# Its items are integers, ranges, `Span`s and None.
Region = tuple[Any, ...]


def span(start: Integer, length: int, step: int = 1) -> range | Span:
    """A span, as a range if it is fixed."""
    if length == 0:
        return range(0)
    if isinstance(start, Tracer) or type(length) is Length:
        return Span(start, length, step)
    return range(int(start), int(start) + length * step, step)


def as_span(item: range | Span) -> Span:
    return Span(item.start, len(item), item.step) if isinstance(item, range) else item


def whole(shape: Shape) -> Region:
    """The region that is all of an array."""
    return tuple([span(0, n) for n in shape])


def region_shape(region: Region) -> Shape:
    kept = [item for item in region if item is None or isinstance(item, range | Span)]
    return tuple([1 if item is None else as_span(item).length for item in kept])


def sliced(size: int, start: Integer, stop: Integer, step: int = 1) -> range | Span:
    """What a slice selects from an axis of `size`, by Python's rules. A bound may be None."""
    if not (type(size) is Length or isinstance(start, Tracer) or isinstance(stop, Tracer)):
        return range(size)[start:stop:step]
    end = value_of(size)
    start, stop = (x if x is None else x + select(x < 0, end, 0) for x in (start, stop))
    # A bound is clamped only on the side where the slice may have elements. That keeps the lengths
    # of `x[1:]` and `x[:-1]` the same expression.
    if step > 0:
        start = 0 if start is None else greatest(start, 0)
        distance = (end if stop is None else greatest(least(stop, end), -_FAR)) - least(start, _FAR)
    else:
        start = end - 1 if start is None else least(start, end - 1)
        distance = greatest(start, -_FAR) - (
            -1 if stop is None else least(greatest(stop, -1), _FAR)
        )
    length = greatest((distance + abs(step) - 1) // abs(step), 0)
    return span(folded(start), as_length(length), step)


# Beyond every array, and near enough that the distance between two such positions fits an int64.
_FAR = 2**60


def is_fixed_in(region: Region, shape: Shape) -> bool:
    """Whether a region of an array of `shape` is a key of `slicing`."""
    return is_fixed(shape) and not any(isinstance(item, Span | Tracer) for item in region)


def same_region(a: Region, b: Region) -> bool:
    """Whether two regions are known to be the same."""

    def same(x: Any, y: Any) -> bool:
        if type(x) is type(y) is Span:
            return same(x.start, y.start) and x.step == y.step and same_length(x.length, y.length)
        if isinstance(x, Tracer) and isinstance(y, Tracer):
            return x.surely_equals(y)
        return type(x) is type(y) and x == y

    return len(a) == len(b) and all(map(same, a, b))


def _arguments(region: Region) -> tuple[list[Value], dict[str, Any]]:
    """The operands and parameters for a region. The primitives take no new axes."""
    items: list[Any] = [
        as_span(item) if type(item) is range else item for item in region if item is not None
    ]
    starts = [cast(getattr(item, "start", item), INDEX) for item in items]
    steps = tuple([item.step if type(item) is Span else None for item in items])
    shape = tuple([item.length for item in items if type(item) is Span])
    return starts + values_of(shape), {"steps": steps, "shape": without_values(shape)}


def region_from(operands: Sequence[Value], steps: Steps, shape: Shape) -> Region:
    """The region that an operation's operands and parameters stand for."""
    lengths = iter(filled(shape, map(as_length, operands[len(steps) :])))
    pairs = zip([x if x.shape else folded(x) for x in operands], steps)
    return tuple([at if step is None else Span(at, next(lengths), step) for at, step in pairs])


def take_region(x: Value, region: Region) -> Value:
    """`x[region]`."""
    if is_fixed_in(region, x.shape):
        return slicing.index(x, key=region)
    operands, params = _arguments(region)
    part = dynamic_index(x, *operands, **params)
    return reshaped(part, region_shape(region)) if _adds_axes(region) else part


def put_region(x: Value, part: Value, region: Region, mode: str = "set", **rest: bool) -> Value:
    """`x`, with `x[region]` set to `part` or with `part` added to it. `part` broadcasts."""
    if is_fixed_in(region, x.shape + part.shape):
        return slicing.update(x, part, key=region, mode=mode, **rest)
    operands, params = _arguments(region)
    if _adds_axes(region) and part.shape:
        part = broadcasted(part, region_shape(region))
        part = reshaped(part, region_shape(tuple(item for item in region if item is not None)))
    return dynamic_update(x, part, *operands, **params, mode=mode, **rest)


def _adds_axes(region: Region) -> bool:
    return any(item is None for item in region)


def slice_along(x: Value, axis: int, part: slice) -> Value:
    """`x`, sliced along one axis."""
    chosen = sliced(x.shape[axis], part.start, part.stop, part.step or 1)
    return take_region(x, replaced(whole(x.shape), axis, chosen))


def concatenated(parts: Sequence[Value], axis: int) -> Value:
    """The parts joined along `axis`. They have one dtype."""
    if all(is_fixed(part.shape) for part in parts):
        return slicing.concatenate(*parts, axis=axis)
    require_same_dtype("concatenate", *parts)
    total = sum(value_of(part.shape[axis]) for part in parts)
    for part in parts[1:]:
        total = _checked_across(total, parts[0].shape, part.shape, axis)
    shape, start = replaced(parts[0].shape, axis, as_length(total)), 0
    out = copy(full_like(ArrayType(shape, parts[0].dtype), 0))
    for part in parts:
        place = replaced(whole(shape), axis, span(start, part.shape[axis]))
        out = put_region(out, part, place, donate=True)
        start = start + value_of(part.shape[axis])
    return out


def _checked_across(total: Integer, first: Shape, other: Shape, axis: int) -> Integer:
    """`total`, with a check that two shapes agree on every axis but `axis`."""
    message = "all the input array dimensions except for the concatenation axis must match exactly"
    first, other = (shape[:axis] + shape[axis + 1 :] for shape in (first, other))
    if not may_match(first, other):
        raise ShapeError(message)
    for n, m in zip(first, other):
        if not same_length(n, m):
            total = require(total, value_of(n) == value_of(m), error="ShapeError", message=message)
    return total


def _part_type(x: ArrayType, *operands: ArrayType, steps: Steps, shape: Shape) -> ArrayType:
    starts, lengths = operands[: x.ndim], operands[x.ndim :]
    spans = [step for step in steps if step is not None]
    is_valid = len(steps) == x.ndim and len(spans) == len(shape) and 0 not in spans
    if not is_valid or list(starts) != [ArrayType((), INDEX)] * x.ndim:
        raise IndexingError(f"the steps {steps} and their starts do not fit the shape {x.shape}")
    require_lengths(shape, lengths)
    return ArrayType(shape, x.dtype)


def _key(x: RealArray, operands: Sequence[RealArray], steps: Steps, shape: Shape) -> Any:
    """NumPy's index for a region, whose bounds are checked. An empty span may start anywhere."""
    key = []
    for item, size in zip(region_from(operands, steps, shape), x.shape):
        start, length, step = item if type(item) is Span else (item, 1, 1)
        last = start + (length - 1) * step
        if length < 0 or (length and not (0 <= start < size and 0 <= last < size)):
            raise IndexingError(f"{length} elements from {start} do not fit an axis of {size}")
        key.append(as_slice(range(start, last + step, step)) if type(item) is Span else item)
    return tuple(key)


def _index_forward(
    xp: Any, x: RealArray, *operands: RealArray, steps: Steps, shape: Shape
) -> RealArray:
    # A view would change with a later write to `x`, which a single element must survive.
    return x[_key(x, operands, steps, shape)].copy()


def _index_transpose(g: Value, x: Value, *operands: Value, **params: Any) -> Patch:
    def add_to(buffer: Value, part: Value) -> Value:
        return dynamic_update(buffer, part, *operands, **params, mode="add", donate=True)

    return Patch(g, add_to)


def _covers(item: Any, size: int) -> bool:
    if type(item) is not Span:
        return False
    return item.step == 1 and form_of(item.start).constant == 0 and same_length(item.length, size)


def _as_positions(
    batched: Sequence[bool], operands: Sequence[Value], sizes: Shape, steps: Steps, shape: Shape
) -> tuple[list[bool], list[Value]]:
    """Arrays of positions for a region whose starts differ between examples, and which are batched.

    The last axes need none if the region covers them, and their rows then stay contiguous.
    """
    region, count = region_from(operands, steps, shape), len(steps)
    while not batched[count - 1] and _covers(region[count - 1], sizes[count - 1]):
        count -= 1
    rank = spans_left = sum(type(item) is Span for item in region[:count])
    arrays = []
    for flag, start, item in zip(batched[:count], operands, region):
        positions = with_example_rank(start, rank) if flag else start
        if type(item) is Span:
            spans_left -= 1
            along = reshaped(arange(item.length), (item.length, *[1] * spans_left))
            positions = add(positions, item.step * along)
        arrays.append(positions)
    return list(batched[:count]), arrays


def _index_batch(batched: Sequence[bool], x: Value, *operands: Value, **params: Any) -> Value:
    rank = len(params["steps"])
    shared_lengths(batched[1 + rank :], operands[rank:])
    if not any(batched[1:]):
        return _on_all_examples(dynamic_index, [x], operands, **params)
    flags, arrays = _as_positions(batched[1:], operands, x.shape[batched[0] :], **params)
    assert gather.batch
    found: Value = gather.batch((batched[0], *flags), x, *arrays, axes=tuple(range(len(arrays))))
    return found


def _on_all_examples(
    primitive: Primitive,
    arrays: Sequence[Value],
    operands: Sequence[Value],
    steps: Steps,
    shape: Shape,
    **rest: Any,
) -> Value:
    region = (Span(0, arrays[0].shape[0]), *region_from(operands, steps, shape))
    extended, params = _arguments(region)
    return primitive(*arrays, *extended, **params, **rest)


def _safe_starts(choose: Rule, operands: Sequence[Value], steps: Steps, shape: Shape) -> list[Any]:
    firsts = [
        max((item.length - 1) * -item.step, 0) if type(item) is Span else 0
        for item in region_from(operands, steps, shape)
    ]
    return [
        x if not isinstance(x, Tracer) else choose(x, first) for x, first in zip(operands, firsts)
    ]


# `dynamic_index(x, *starts, *lengths)` is a region of `x`, of `shape`. There is a start for each
# axis, and a length for each `RUN_TIME` of `shape`. A region that does not fit raises.
dynamic_index: Primitive = linear(
    "dynamic_index",
    forward=_index_forward,
    infer=_part_type,
    transpose=_index_transpose,
    batch=_index_batch,
    safe_operands=lambda choose, x, *rest, **params: (x, *_safe_starts(choose, rest, **params)),
    takes_run_time_lengths=True,
    sized_by_operands=True,
    recomputed=True,
)


def _update_forward(
    xp: Any,
    x: RealArray,
    part: RealArray,
    *operands: RealArray,
    steps: Steps,
    shape: Shape,
    mode: str,
    donate: bool = False,
) -> RealArray:
    key = _key(x, operands, steps, shape)
    require_fitting_part(x, part, filled(shape, map(int, operands[len(steps) :])))
    out = writable(xp, x, donate)
    if mode == "set":
        out[key] = part
    else:
        out[key] += part
    return out


def _update_type(
    x: ArrayType, part: ArrayType, *operands: ArrayType, mode: str, **params: Any
) -> ArrayType:
    if mode not in ("set", "add"):
        raise InvalidValueError(f"unknown update mode {mode!r}")
    region = _part_type(x, *operands, steps=params["steps"], shape=params["shape"])
    require_fitting_part(x, part, region.shape)
    return x


def _update_vjp(
    g: Value, needs: Sequence[bool], _: Any, x: Any, part: Any, *operands: Value, **params: Any
) -> list[Value | None]:
    place = {"steps": params["steps"], "shape": params["shape"]}
    of_part = dynamic_index(g, *operands, **place) if needs[1] else None
    if needs[0] and params["mode"] == "set":
        zero = full_like(ArrayType((), g.dtype), 0)
        g = dynamic_update(g, zero, *operands, **place, mode="set", donate=True)
    return [g, of_part, *[None] * len(operands)]


def _update_jvp(
    tangents: Sequence[Value | None], _: Any, x: Value, part: Value, *rest: Value, **params: Any
) -> Value:
    return dynamic_update(or_zeros(tangents[0], x), or_zeros(tangents[1], part), *rest, **params)


def _update_batch(
    batched: Sequence[bool], *args: Value, steps: Steps, shape: Shape, **rest: Any
) -> Value:
    x, part, *operands = args
    shared_lengths(batched[2 + len(steps) :], operands[len(steps) :])
    if not any(batched[2:]):
        x = x if batched[0] else broadcasted(x, (part.shape[0], *x.shape))
        part = with_example_rank(part, len(shape)) if batched[1] else part
        return _on_all_examples(dynamic_update, [x, part], operands, steps, shape, **rest)
    flags, arrays = _as_positions(batched[2:], operands, x.shape[batched[0] :], steps, shape)
    params = {"axes": tuple(range(len(arrays))), "distinct": True, **rest}
    assert scatter.batch
    found: Value = scatter.batch((*batched[:2], *flags), x, part, *arrays, **params)
    return found


def _safe_update(choose: Rule, x: Value, part: Value, *rest: Value, **params: Any) -> Any:
    return x, part, *_safe_starts(choose, rest, params["steps"], params["shape"])


# `dynamic_update(x, part, *starts, *lengths)` is `x`, with that region set to `part`, or with
# `part` added to it. `part` broadcasts.
dynamic_update: Primitive = Primitive(
    "dynamic_update",
    forward=_update_forward,
    infer=_update_type,
    vjp=_update_vjp,
    jvp=_update_jvp,
    batch=_update_batch,
    safe_operands=_safe_update,
    takes_run_time_lengths=True,
    linear=True,
    overwrites=True,
    moves=slice(2),
)
