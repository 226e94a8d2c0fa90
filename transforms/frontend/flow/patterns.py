"""The types of Python values, as a `cond` or a `loop` needs them.

Those primitives take and give only arrays. A *pattern* says how a Python value is made of arrays,
its *leaves*. `freezing.py` finds the pattern of a value, `join` the one that fits two values, and
`leaves_of` a value's arrays for that. `building.py` makes a value of them again.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fnad.core.lengths import RUN_TIME, Length, filled, is_fixed
from fnad.core.staging import stage, with_shared_captures
from fnad.core.tracing import Tracer
from fnad.core.trees import exact_key
from fnad.core.types import INDEX, ArrayType, DType, Shape, Value, stacked_type
from fnad.numpy.handles.array import ARRAY, SCALAR, WEAK
from fnad.numpy.handles.foreign import AxisLabels
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.primitives import control
from fnad.primitives.gathering import gather
from fnad.primitives.integers import Integer, as_length
from fnad.primitives.logic import cast, common_dtype
from fnad.primitives.regions import concatenated
from fnad.primitives.shapes import broadcasted, reshaped, same_length
from fnad.transforms.boundary import Form
from fnad.transforms.frontend.state.structures import ATOMS, is_same

# What a mutable value may share memory or identity with. Under an id is an object that was there
# before. Any other key only marks values that were one and the same.
Origins = dict[Hashable, Any]
_COUNT = ArrayType((), INDEX)


@dataclass(eq=False)
class Pattern:
    """One that was just frozen holds its own leaves too. One that `join` gives does not."""

    def types(self) -> list[ArrayType]:
        """Those of its leaves."""
        return []


@dataclass(eq=False)
class Exactly(Pattern):
    """This very object. If it has to be joined with another, it counts as `otherwise`."""

    value: Any
    otherwise: Pattern | None = None


# A value that will not be read.
IRRELEVANT = Pattern()


@dataclass(eq=False)
class Numeric(Pattern):
    """An array or a number."""

    type: ArrayType
    form: Form
    origins: Origins = field(default_factory=dict)
    value: Any = None

    def types(self) -> list[ArrayType]:
        return [self.type]


@dataclass(eq=False)
class Composite(Pattern):
    """A container or a plain object. `blank` is as for `with_parts`."""

    blank: Any
    parts: dict[Any, Pattern]
    origins: Origins = field(default_factory=dict)

    def types(self) -> list[ArrayType]:
        return [type_ for part in self.parts.values() for type_ in part.types()]


@dataclass(eq=False)
class Stacked(Pattern):
    """Part of a list: `length` items. Its leaves are their number, and then theirs in rows."""

    item: Pattern
    length: int
    values: Sequence[Any] = ()

    def types(self) -> list[ArrayType]:
        return [_COUNT, *(stacked_type(type_, self.length) for type_ in self.item.types())]


@dataclass(eq=False)
class Either(Pattern):
    """One of `options`. Its leaves are the position of that, and then those of each option."""

    options: list[Pattern]
    index: Any = None

    def types(self) -> list[ArrayType]:
        return [_COUNT, *(type_ for option in self.options for type_ in option.types())]


def signature(pattern: Pattern, *, exact: bool = True) -> Hashable:
    """Equal for patterns that build alike. Unless `exact`, it ignores dtypes and sharing."""
    match pattern:
        case Exactly(value):
            return exact_key(value) if type(value) in ATOMS else id(value)
        case Numeric(type_, form, origins):
            shape = tuple(map(_length_key, type_.shape))
            return shape, (type_.dtype, form, frozenset(origins)) if exact else None
        case Composite(blank, parts, origins):
            inner = tuple((key, signature(part, exact=exact)) for key, part in parts.items())
            return _kind(blank), inner, frozenset(origins) if exact else None
        case Stacked(item, length):
            return Stacked, signature(item, exact=exact), _length_key(length)
        case Either(options):
            return Either, *[signature(option, exact=exact) for option in options]
    return None


def _length_key(length: int) -> Hashable:
    """Any two `Length`s are equal, but one that has a value says more than `RUN_TIME` does."""
    return (Length, length is RUN_TIME) if type(length) is Length else length


def _kind(blank: Any) -> Hashable:
    return blank if isinstance(blank, type | AxisLabels) else type(blank)


def within(pattern: Pattern) -> list[Pattern]:
    """The pattern and all that it is made of."""
    match pattern:
        case Composite(_, parts):
            inner = list(parts.values())
        case Stacked(item):
            inner = [item]
        case Either(options):
            inner = options
        case _:
            inner = []
    return [pattern, *(found for each in inner for found in within(each))]


def thawed(pattern: Pattern) -> Pattern:
    """`pattern`, with leaves for all the numbers in it, known ones too."""
    if isinstance(pattern, Exactly) and pattern.otherwise:
        return thawed(pattern.otherwise)
    if isinstance(pattern, Composite):
        return replace(pattern, parts={key: thawed(part) for key, part in pattern.parts.items()})
    return pattern


def join(a: Pattern, b: Pattern, *, loosely: bool = False) -> Pattern:
    """The pattern that fits both. `loosely`, two fixed lengths give one of run time."""
    if a is IRRELEVANT or b is IRRELEVANT or _are_identical(a, b):
        return b if a is IRRELEVANT else a
    options: list[Pattern] = []
    for option in (*_options(a), *_options(b)):
        merged = (_merged(each, option, loosely) for each in options)
        position, found = next(((i, m) for i, m in enumerate(merged) if m), (len(options), option))
        options[position : position + 1] = [found]
    return options[0] if len(options) == 1 else Either(options)


def _are_identical(a: Pattern, b: Pattern) -> bool:
    return isinstance(a, Exactly) and isinstance(b, Exactly) and is_same(a.value, b.value)


def _in_detail(pattern: Pattern) -> Pattern:
    return pattern.otherwise or pattern if isinstance(pattern, Exactly) else pattern


def _options(pattern: Pattern) -> list[Pattern]:
    found = _in_detail(pattern)
    return (
        [x for each in found.options for x in _options(each)]
        if type(found) is Either
        else [pattern]
    )


def _merged(a: Pattern, b: Pattern, loosely: bool) -> Pattern | None:
    if _are_identical(a, b):
        return a
    match _in_detail(a), _in_detail(b):
        case Numeric() as x, Numeric() as y:
            return _merged_numeric(x, y, loosely)
        case Composite() as x, Composite() as y if _kind(x.blank) == _kind(y.blank):
            is_alike = list(x.parts) == list(y.parts) and _layout(x) == _layout(y)
            if is_alike or (x.parts.keys() == y.parts.keys() and x.blank is not list):
                pairs = ((key, part, y.parts[key]) for key, part in x.parts.items())
                parts = {key: join(p, q, loosely=loosely) for key, p, q in pairs}
                if x.blank is not list or _layout(x) == _layout(Composite(list, parts)):
                    return Composite(x.blank, parts, x.origins | y.origins)
            return _merged_lists(x, y) if x.blank is list else None
        case Stacked() as x, Stacked() as y:
            item = common_item([x, y])
            return item and Stacked(item, _common_shape([x.length], [y.length])[0])
    return None


def _layout(composite: Composite) -> list[bool]:
    return [type(_in_detail(part)) is Stacked for part in composite.parts.values()]


def _common_shape(a: Sequence[int], b: Sequence[int]) -> Shape:
    return tuple(n if n is m or same_length(n, m) else RUN_TIME for n, m in zip(a, b))


def _promotion_kind(pattern: Numeric) -> DType | type:
    dtype = pattern.type.dtype
    return type(np.zeros((), dtype).item()) if pattern.form.kind is WEAK else dtype


def _merged_numeric(a: Numeric, b: Numeric, loosely: bool) -> Numeric | None:
    if a.type.ndim != b.type.ndim:
        return None
    if not a.type.shape:
        dtype = common_dtype(_promotion_kind(a), _promotion_kind(b))
        form = Form(a.form.kind if a.form.kind is b.form.kind else SCALAR)
        return Numeric(
            ArrayType((), dtype), form, a.origins | b.origins if form.kind is ARRAY else {}
        )
    lengths = zip(a.type.shape, b.type.shape)
    clash = any(n != m and Length not in (type(n), type(m)) for n, m in lengths)
    if a.type.dtype != b.type.dtype or (clash and not loosely):
        return None
    shape = _common_shape(a.type.shape, b.type.shape)
    form = a.form if a.form == b.form else Form(ARRAY, unknown_unless_flat(shape))
    return Numeric(ArrayType(shape, a.type.dtype), form, a.origins | b.origins)


def _merged_lists(a: Composite, b: Composite) -> Pattern | None:
    """Lists of different lengths keep the items that they start with alike, and stack the rest."""
    ours, theirs = list(a.parts.values()), list(b.parts.values())
    pairs = enumerate(zip(ours, theirs))
    head = next((i for i, pair in pairs if not _are_identical(*pair)), min(len(ours), len(theirs)))
    if (item := common_item(ours[head:] + theirs[head:])) is None:
        return None
    length, other = _length(ours[head:]), _length(theirs[head:])
    parts = [*ours[:head], Stacked(item, length if length == other else RUN_TIME)]
    return Composite(list, dict(enumerate(parts)), a.origins | b.origins)


def _length(parts: Sequence[Pattern]) -> int:
    """Of these parts of a list."""
    lengths = [x.length if type(x) is Stacked else 1 for x in map(_in_detail, parts)]
    return sum(lengths) if is_fixed(lengths) else RUN_TIME


def _is_enumeration(pattern: Pattern) -> bool:
    """Whether its only leaf says which of several fixed objects, such as strings, a value is."""
    return type(pattern) is Either and len(pattern.types()) == 1


def _renumbered(stack: Stacked, item: Either) -> Value:
    """The one leaf of `Stacked(item)`, for a stack whose items are among the options of `item`."""
    count, *own = stack.values
    numbers = np.array([leaves_of(option, item)[0] for option in _options(stack.item)])
    if own:
        return gather(numbers, own[0], axes=(0,))
    return broadcasted(numbers[0], (as_length(count),))


def common_item(parts: Sequence[Pattern]) -> Pattern | None:
    """The pattern of all the items in these parts of a list, if they can be stacked."""
    found = IRRELEVANT
    items = [p.item if type(p) is Stacked else p for p in map(thawed, parts)]
    for item in items:
        found = join(found, item)
    stacks = [item for item, part in zip(items, parts) if type(thawed(part)) is Stacked]
    # Rows that are stacked already can be cast, but not rearranged.
    is_alike = _is_enumeration(found) or all(
        signature(x, exact=False) == signature(found, exact=False) for x in stacks
    )
    is_regular = all(is_fixed(type_.shape) for type_ in found.types())
    is_whole = not any(type(each) is Either and len(each.types()) > 1 for each in within(found))
    return found if is_alike and is_regular and is_whole else None


def leaves_of(found: Pattern, pattern: Pattern) -> list[Value]:
    """The leaves of a frozen value, for a pattern that has been joined with its own."""
    if not pattern.types():
        return []
    if found is IRRELEVANT:
        return list(map(filler, pattern.types()))
    detail = _in_detail(found)
    if isinstance(detail, Either):
        return _of_chosen(detail, pattern)
    match pattern, detail:
        case Either(options), _:
            index = next(i for i, option in enumerate(options) if _fits(found, option))
            given = [found if i == index else IRRELEVANT for i in range(len(options))]
            return [
                cast(index, INDEX),
                *(x for pair in zip(given, options) for x in leaves_of(*pair)),
            ]
        case Numeric(type_), Numeric(value=value):
            is_weak = detail.form.kind is WEAK and not isinstance(value, Tracer)
            return [
                cast(value.item() if is_weak and value.dtype != type_.dtype else value, type_.dtype)
            ]
        case Stacked(), _:
            return stacked_leaves([detail], pattern.item)
        case Composite(_, parts), Composite(_, own):
            pairs = [(own.get(key, IRRELEVANT), part) for key, part in parts.items()]
            tail = []
            if (
                pattern.blank is list
                and _layout(pattern)[-1]
                and _layout(pattern) != _layout(detail)
            ):
                last: Any = pairs.pop()[1]
                tail = stacked_leaves(list(own.values())[len(pairs) :], last.item)
            return [*(x for pair in pairs for x in leaves_of(*pair)), *tail]
    raise AssertionError(f"{found} does not fit {pattern}")


def _fits(found: Pattern, option: Pattern) -> bool:
    merged, own = (_merged(option, each, False) for each in (found, option))
    if merged is None or own is None:
        return False
    return signature(merged, exact=False) == signature(own, exact=False)


def _of_chosen(found: Either, pattern: Pattern) -> list[Value]:
    if signature(found) == signature(pattern):
        assert isinstance(pattern, Either)
        pairs = zip(found.options, pattern.options)
        return [found.index, *(x for pair in pairs for x in leaves_of(*pair))]
    staged = [stage(lambda each=each: leaves_of(each, pattern), []) for each in found.options]
    branches, captured = with_shared_captures(staged)
    return control.cond(found.index, *captured, branches=branches)


def stacked_leaves(parts: Sequence[Pattern], item: Pattern) -> list[Value]:
    """The leaves of `Stacked(item)` for frozen parts of a list."""
    types, count = item.types(), 0
    columns: list[list[Value]] = [[] for _ in types]
    total: Integer = count
    for part in map(_in_detail, parts):
        is_stack = isinstance(part, Stacked)
        number, *rows = part.values if isinstance(part, Stacked) else (1, *leaves_of(part, item))
        if isinstance(part, Stacked) and isinstance(item, Either) and _is_enumeration(item):
            rows = [_renumbered(part, item)]
        total = total + number
        for column, x, type_ in zip(columns, rows, types):
            column.append(cast(x, type_.dtype) if is_stack else _as_row(x))
    return [cast(total, INDEX), *map(_concatenated, columns, types)]


def _as_row(x: Any) -> Value:
    return reshaped(x, (1, *x.shape)) if isinstance(x, Tracer) else x[None]


def _concatenated(rows: Sequence[Any], type_: ArrayType) -> Value:
    if len(rows) == 1:
        return rows[0]  # type: ignore[no-any-return]
    if all(type(x) is np.ndarray for x in rows):
        return np.concatenate([np.empty((0, *type_.shape), type_.dtype), *rows])
    return concatenated(rows, 0)


def filler(type_: ArrayType) -> Value:
    """Any value of this type. It is known, and takes no memory."""
    zero: Any = np.zeros((), type_.dtype)
    return np.broadcast_to(zero, filled(type_.shape, [0] * type_.ndim)) if type_.shape else zero[()]
