"""NumPy's indexing, for reading and for writing."""

from __future__ import annotations

import operator
import warnings
from typing import Any, NamedTuple

import numpy as np

from fnad.core.errors import DtypeError, IndexingError
from fnad.core.lengths import Length, is_fixed, may_equal, value_of
from fnad.core.tracing import EVAL, Tracer, context, resume, without_derivatives
from fnad.core.types import (
    BOOL,
    INDEX,
    PYTHON_SCALARS,
    ArrayType,
    DType,
    Shape,
    Value,
    broadcast_shapes,
    is_inexact,
)
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import ARRAY, SCALAR, Array, traced_np
from fnad.numpy.handles.convert import (
    ArrayLike,
    Wrapped,
    as_array,
    as_integer,
    concrete,
    handle,
    is_traced,
    kind_of,
    map_handles,
    order_of,
    read,
    read_as,
    serves_array_api,
    shape_of,
    wrap,
)
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.selected import Selected, is_fused, is_unknown_mask, with_masks
from fnad.numpy.handles.stretching import stretched_together
from fnad.numpy.handles.view import ArrayView
from fnad.numpy.handles.view_steps import (
    BasicIndex,
    RunTimeIndex,
    Take,
    ViewStep,
    Where,
    extended,
    index_step,
)
from fnad.primitives import gathering, logic, regions, shapes, slicing
from fnad.primitives.integers import Integer, folded, out_of_bounds, position
from fnad.primitives.regions import Region, Span
from fnad.primitives.selecting import nonzero_positions
from fnad.primitives.slicing import Key

_VALID_INDICES = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean"
    " arrays are valid indices"
)
_SIMPLE = frozenset({int, slice, np.int64})
_SIMPLE_OR_NEW = _SIMPLE | {type(None)}
_HOST_VALUES = np.ndarray, np.generic


class Selection(NamedTuple):
    """An index split in two: a basic `key`, then arrays that index `axes` of its result."""

    key: Region
    arrays: tuple[Value, ...] = ()
    axes: Shape = ()
    # Where the arrays' axes stand in the result.
    position: int = 0
    has_ellipsis: bool = False

    def to_numpy_order(self, rank: int) -> list[int]:
        """The transposition from what `gather` gives to what NumPy gives."""
        lead = max(array.ndim for array in self.arrays)
        rest = range(lead, rank)
        return [*rest[: self.position], *range(lead), *rest[self.position :]]


class _Integer(NamedTuple):
    """An integer in an index, traced or not. Unlike an array without axes, it gives a view."""

    value: Integer


def _classify(item: Any) -> Any:
    """An item of an index as an `_Integer`, a slice, None, `...` or an array value."""
    if type(item) is slice or item is None or item is ...:
        return item
    if not hasattr(item, "dtype") and type(item) is not bool and hasattr(item, "__index__"):
        return _Integer(operator.index(item))
    try:
        value = read(item)
    except DtypeError:
        raise IndexingError(_VALID_INDICES) from None
    if value.dtype.kind == "b":
        return value
    if value.dtype.kind not in "iu" and (value.size or hasattr(item, "dtype")):
        raise IndexingError(f"{_VALID_INDICES}, not {value.dtype}")
    if not value.shape and kind_of(item) is not ARRAY:
        return _Integer(as_integer(item))
    return value.astype(INDEX) if isinstance(value, _HOST_VALUES) else logic.cast(value, INDEX)


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _position(item: Integer, axis: int, size: int) -> Integer:
    if isinstance(item, Tracer) or type(size) is Length:
        return folded(
            position(logic.cast(item, INDEX), logic.cast(value_of(size), INDEX), axis=axis)
        )
    if not -size <= item < size:
        raise out_of_bounds(item, axis, size)
    return item % size


def _span(item: slice, size: int) -> range | Span:
    start, stop = (x if x is None else as_integer(x) for x in (item.start, item.stop))
    step = item.step
    if isinstance(step, Array):
        step = concrete(step, "A slice's step", "Index with np.arange(start, stop, step) instead.")
    return regions.sliced(size, start, stop, range(0)[::step].step)


def _simple_key(shape: Shape, index: Any) -> Key | None:
    """The key for the usual index, of plain integers in range, slices and None. Else None."""
    if type(shape) is not tuple:
        return None
    try:
        if type(index) in _SIMPLE:
            first = range(shape[0])[index]
            return (first,) if len(shape) == 1 else (first, *map(range, shape[1:]))
        if type(index) is not tuple or not _SIMPLE_OR_NEW.issuperset(map(type, index)):
            return None
        spans = list(map(range, reversed(shape)))
        return (*[None if item is None else spans.pop()[item] for item in index], *spans[::-1])
    except (IndexError, TypeError):
        return None  # `select` says what is wrong.


def select(shape: Shape, index: Any, *, keep_masks: bool = False) -> Selection:
    """Interpret `index` as NumPy does. With `keep_masks`, a mask stays one array for its axes."""
    given = index if isinstance(index, tuple) else (index,)
    items = list(map(_classify, given))
    spare = len(shape) - sum(map(_axes_used, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0:
        problem = f"array is {len(shape)}-dimensional, but {len(shape) - spare} were indexed"
        raise IndexingError(f"too many indices for array: {problem}")
    if ellipses > 1:
        raise IndexingError("an index can only have a single ellipsis ('...')")
    key: list[Any] = []
    arrays: list[Value] = []
    axes: list[int] = []
    places, axis, rank = [], 0, 0
    # If the index has arrays, its integers are treated as arrays too. The gather then reads only
    # the selected elements, where a basic index before it would read a whole slice.
    joins_arrays = not keep_masks and any(hasattr(item, "dtype") for item in items)
    item: Any
    for place, item in enumerate(items if ellipses else [*items, ...]):
        if type(item) is _Integer and joins_arrays:
            item = logic.cast(_position(item.value, axis, shape[axis]), INDEX)
        elif type(item) is _Integer:
            key.append(_position(item.value, axis, shape[axis]))
            places.append((place, rank))
            axis += 1
            continue
        lengths = shape[axis : axis + (spare if item is ... else _axes_used(item))]
        added: Region = regions.whole(lengths)
        if type(item) is slice:
            added = (_span(item, shape[axis]),)
        elif item is None:
            added = (None,)
        elif item is not ...:
            added = added or (None,)  # A mask without axes adds one, and selects from that.
            places.append((place, rank))
            axes.extend(range(rank, rank + len(added)))
            arrays.extend(_positions_in(item, lengths, keep_masks) if _is_mask(item) else [item])
        key.extend(added)
        axis, rank = axis + len(lengths), rank + len(added)
    if not arrays:
        return Selection(tuple(key), has_ellipsis=bool(ellipses))
    if not keep_masks:
        _require_common_shape(arrays)
        arrays = arrays if all(is_fixed(x.shape) for x in arrays) else stretched_together(arrays)
    adjacent = places[-1][0] - places[0][0] == len(places) - 1
    first = places[0][1] if adjacent else 0
    return Selection(tuple(key), tuple(arrays), tuple(axes), first, bool(ellipses))


def _positions_in(mask: Value, lengths: Shape, keep: bool) -> tuple[Value, ...]:
    message = "boolean index did not match indexed array"
    if not all(n == 0 or may_equal(n, length) for n, length in zip(mask.shape, lengths)):
        problem = f"its shape is {mask.shape}, but the axes that it indexes are {lengths}"
        raise IndexingError(f"{message}: {problem}")
    for n, length in zip(mask.shape, lengths):
        if n != 0 and not shapes.same_length(n, length):
            fits = value_of(n) == value_of(length)
            mask = mask & logic.require(fits, fits, error="IndexingError", message=message)
    if keep:
        return (mask,)
    mask = (
        without_derivatives(mask)
        if mask.size
        else np.zeros(mask.shape if is_fixed(mask.shape) else (0,) * mask.ndim, bool)
    )
    if isinstance(mask, Tracer):
        return nonzero_positions(shapes.reshaped(mask, mask.shape or (1,)))
    mask = concrete(mask, "A mask")
    return tuple((mask if mask.shape else mask.reshape(1)).nonzero())


def _require_common_shape(arrays: list[Value]) -> None:
    try:
        broadcast_shapes(*[array.shape for array in arrays])
    except ValueError as error:
        raise IndexingError(f"shape mismatch: indexing arrays: {error}") from None


def _is_whole(x: Array, key: Region) -> bool:
    return regions.same_region(key, regions.whole(x._shape))


def _basic_part(x: Array, key: Region) -> Array:
    return x if _is_whole(x, key) else ArrayView(x, index_step(key, x._shape))


def _basic_item(x: Array, key: Key) -> Wrapped:
    if range in map(type, key) or None in key:
        return ArrayView(x, BasicIndex(key))
    if type(x) is Array and not x._owned:
        value = x._peek()
        if isinstance(value, Tracer):
            item = context.trace.apply(slicing.index, (value,), {"key": key})
            return Array(item, SCALAR) if isinstance(item, Tracer) else wrap(item)
        return wrap(value[key])
    return wrap(x._part(BasicIndex(key))[1])


def _take_rows(x: Array, index: Any) -> Wrapped | None:
    """`x[index]` for one array of positions, if `x` is traced and both are in C order."""
    if type(index) not in (Array, np.ndarray) or index.dtype != INDEX or not index.shape:
        return None
    if x._steps and context.trace.staged:
        return None
    if x._order or order_of(index) or not x.shape or context.trace is not x._root._made_in:
        return None
    if not isinstance(source := x._peek(), Tracer):
        return None
    return wrap(gathering.gather(source, read(index), axes=(0,)))


def _as_items(x: Array, index: Any) -> tuple[Any, ...]:
    items = index if isinstance(index, tuple) else (index,)
    return with_masks(items, x._shape) if Selected in map(type, items) else items


def _under_unknown_mask(x: Array, items: tuple[Any, ...]) -> tuple[Array, Value, int] | None:
    """`x[items]` as a part, a mask and its first axis, if its one array is an unknown mask."""
    arrays = [item for item in items if type(item) not in _SIMPLE_OR_NEW and item is not ...]
    if len(arrays) != 1 or not is_unknown_mask(arrays[0]):
        return None
    key, (mask,), axes, first, _ = select(x._shape, items, keep_masks=True)
    if first != axes[0] or not mask.size or not is_fixed(regions.region_shape(key)):
        return None
    return _basic_part(x, key), shapes.reshaped(mask, mask.shape or (1,)), first


def get_item(x: Array, index: Any) -> ArrayLike:
    """`x[index]`."""
    if context.trace.scope.is_plain:
        return expose(x)[map_handles(expose, index)]
    if x._kind is not ARRAY:
        x = as_array(x)
    if (simple := _simple_key(x._shape, index)) is not None:
        return _basic_item(x, simple)
    if (rows := _take_rows(x, index)) is not None:
        return rows
    index = _as_items(x, index)
    if masked := _under_unknown_mask(x, index):
        return Selected(handle(masked[0]._read()), *masked[1:])
    selection = select(x._shape, index)
    if selection.arrays:
        return _gathered(_basic_part(x, selection.key), selection, index)
    step = index_step(selection.key, x._shape)
    if selection.has_ellipsis or regions.region_shape(step.key):
        return ArrayView(x, step)
    return wrap(x._part(step)[1])


def _gathered(x: Array, selection: Selection, index: tuple[Any, ...]) -> Wrapped:
    step, is_masked = Take(selection.arrays, selection.axes, x._shape), any(map(_is_mask, index))
    traced = is_traced((x, step.indices))
    with resume(context.trace if traced else EVAL):
        if context.trace.staged and x._steps and not is_masked:
            value = x._part(step)[1]
        else:
            is_used_at_once = is_traced(x) == traced and context.trace is x._root._made_in
            source = x._peek() if is_used_at_once or not traced else x._read()
            is_guarded = is_masked and isinstance(source, Tracer)
            value = step.take(
                _only_selected(source, step.indices, step.axes) if is_guarded else source
            )
        permutation = selection.to_numpy_order(value.ndim)
        value = shapes.transposed(value, permutation)
    if x._order or any(map(order_of, index)) or not is_fixed(value.shape):
        return wrap(value, layout.unknown_unless_flat(value.shape))
    # NumPy too puts the arrays' axes first in memory, and then transposes.
    strides = layout.dense_strides(value.shape, shapes.inverse_permutation(permutation))
    return wrap(value, layout.order_from_strides(value.shape, strides))


def _only_selected(source: Value, arrays: tuple[Value, ...], axes: Shape) -> Value:
    """`source` through a `where`, so that a NaN which a mask leaves out reaches no gradient."""
    if not (is_inexact(source.dtype) and source.size):
        return source
    shape = tuple(n if axis in axes else 1 for axis, n in enumerate(source.shape))
    if is_fixed(shape) and not any(isinstance(positions, Tracer) for positions in arrays):
        gathering.check_bounds(source.shape, arrays, axes)
        selected: Value = np.zeros(shape, bool)
        gathering.indexed_first(selected, axes)[arrays] = True
    else:
        nothing = shapes.full_like(ArrayType(shape, BOOL), False)
        selected = gathering.scatter(
            nothing, logic.cast(True, BOOL), *arrays, axes=axes, mode="set"
        )
    return logic.where(selected, source, 0)


def _known_stays_known(value: Value) -> resume:
    """A block in which what is computed from a known `value` is known too."""
    return resume(context.trace if isinstance(value, Tracer) else EVAL)


def _as_part(source: ArrayLike, dtype: DType, rank: int) -> Value:
    """`source` cast as assignment casts it, less leading axes of length one beyond `rank`."""
    if type(source) in PYTHON_SCALARS:
        return np.array(source, dtype)[()]
    value = read(source)
    if value.dtype == dtype and value.ndim <= rank:
        return value
    if value.dtype.kind == "c" and dtype.kind not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)
    extra = max(value.ndim - rank, 0)
    with _known_stays_known(value):
        value = read_as(source, dtype)
        is_padded = extra and all(n == 1 for n in value.shape[:extra])
        return shapes.reshaped(value, value.shape[extra:]) if is_padded else value


def assign(x: Array, source: ArrayLike) -> None:
    """`x[...] = source`."""
    x._write(_as_part(source, x.dtype, x.ndim))


def set_item(x: Array, index: Any, source: ArrayLike, mode: str = "set") -> None:
    """`x[index] = source`, or with another of `SCATTER_MODES`, `ufunc.at(x, index, source)`."""
    if x._kind is not ARRAY and not serves_array_api():
        raise DtypeError(f"'{x.__class__.__name__}' object does not support item assignment")
    step: BasicIndex | RunTimeIndex
    if (key := _simple_key(x._shape, index)) is not None:
        step = BasicIndex(key)
    else:
        index = _as_items(x, index)
        if mode == "set" and _set_by_mask(x, index, source):
            return
        selection = select(x._shape, index)
        if selection.arrays:
            distinct = len(index) == 1 and _is_mask(index[0])
            return _scatter(_basic_part(x, selection.key), selection, source, mode, distinct)
        step = index_step(selection.key, x._shape)
    if mode != "set":
        target = ArrayView(x, step)
        assign(target, getattr(np, gathering.SCATTER_MODES[mode])(target, source))
    elif _is_part(source, x, step):
        x._check_writable(False)  # `x[key] += y` has written through the view already.
    elif key == tuple(map(range, x._shape)) if key else _is_whole(x, step.key):
        assign(x, source)
    else:
        rank = len(slicing.key_shape(key) if key else regions.region_shape(step.key))
        x._write(_as_part(source, x.dtype, rank), step)


def set_flat(x: Array, positions: ArrayLike, source: ArrayLike) -> None:
    """Write at `positions` in C order, repeating `source` as often as it takes."""
    positions, values = as_array(positions).ravel(), as_array(source).ravel()
    if not values.size:
        return
    if values.size not in (1, positions.size):
        values = traced_np.resize(values, positions.size)
    if x._is_contiguous():
        return set_item(x.reshape(-1), positions, values)
    flat = x.flatten()
    set_item(flat, positions, values)
    assign(x, flat.reshape(x.shape))


def _is_part(view: ArrayLike, x: Array, step: ViewStep) -> bool:
    return (
        type(view) is ArrayView
        and view._root is x._root
        and view._steps == extended(x._steps, step)
    )


def _scatter(x: Array, selection: Selection, source: ArrayLike, mode: str, distinct: bool) -> None:
    arrays, axes = selection.arrays, selection.axes
    rank = max(array.ndim for array in arrays) + x.ndim - len(axes)
    part = _as_part(source, x.dtype, rank)
    if selection.position and 0 < part.ndim <= rank:
        order = shapes.inverse_permutation(selection.to_numpy_order(rank))
        with _known_stays_known(part):
            part = shapes.reshaped(part, (1,) * (rank - part.ndim) + part.shape)
            part = shapes.transposed(part, order)
    x._write(part, Take(arrays, axes, x._shape, mode, distinct))


def _set_by_mask(x: Array, index: tuple[Any, ...], source: ArrayLike) -> bool:
    """Do `x[mask] = source` as a `where`, unless that needs the count of selected elements."""
    if is_fused(source) and (masked := _under_unknown_mask(x, index)):
        target, mask, axis = masked
        if source.is_under(mask, axis, target.ndim):
            whole, after = (
                _as_part(source._whole, x.dtype, target.ndim),
                target.ndim - axis - mask.ndim,
            )
            target._write(whole, Where(shapes.reshaped(mask, mask.shape + (1,) * after)))
            return True
    if not any(_is_mask(item) and 0 not in shape_of(item) for item in index):
        return False
    selection = select(x._shape, index, keep_masks=True)
    if len(selection.arrays) > 1:
        return False
    (mask,), axes, first = selection.arrays, selection.axes, selection.position
    target = _basic_part(x, selection.key)
    rank = target.ndim - len(axes) + 1
    part = _as_part(source, x.dtype, rank)
    shape = (1,) * (rank - part.ndim) + part.shape
    if len(shape) > rank or shape[first] != 1:
        return False
    others, after = shape[:first] + shape[first + 1 :], target.ndim - 1 - axes[-1]
    aligned = others[: axes[0]] + (1,) * len(axes) + others[axes[0] :]
    with _known_stays_known(part):
        part = shapes.reshaped(part, aligned)
    with _known_stays_known(mask):
        mask = shapes.reshaped(mask, mask.shape + (1,) * after)
    target._write(part, Where(mask))
    return True
