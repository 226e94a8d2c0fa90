"""NumPy's indexing, for reading and for writing."""

from __future__ import annotations

import operator
import warnings
from typing import Any, NamedTuple

import numpy as np

from fnad.core.errors import DtypeError, IndexingError
from fnad.core.tracing import EVAL, Tracer, context, resume
from fnad.core.types import INDEX, PYTHON_SCALARS, DType, Shape, Value, broadcast_shapes, is_inexact
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import ARRAY, SCALAR, Array, traced_np
from fnad.numpy.handles.convert import (
    ArrayLike,
    Wrapped,
    as_array,
    concrete,
    handle,
    is_traced,
    kind_of,
    map_handles,
    order_of,
    read,
    read_as,
    serves_array_api,
    wrap,
)
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.selected import MASK_CURE, Selected, is_unknown_mask, with_masks
from fnad.numpy.handles.view import ArrayView
from fnad.numpy.handles.view_steps import BasicIndex, Take, Where, extended
from fnad.primitives import gathering, logic, shapes, slicing
from fnad.primitives.slicing import Key

_VALID_INDICES = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean"
    " arrays are valid indices"
)
_SIMPLE = frozenset({int, slice, np.int64})
_SIMPLE_OR_NEW = _SIMPLE | {type(None)}
_HOST_VALUES = np.ndarray, np.generic
_TRACED_SLICE_CURE = "For a window of fixed length, write x[start + np.arange(length)]."


class Selection(NamedTuple):
    """An index split in two: a basic `key`, then arrays that index `axes` of its result."""

    key: Key
    arrays: tuple[Value, ...] = ()
    axes: Shape = ()
    # Where the arrays' axes stand in the result.
    position: int = 0
    # Whether only integers were used, some of them traced, so that NumPy would give a view.
    is_view: bool = True
    has_ellipsis: bool = False

    def to_numpy_order(self, rank: int) -> list[int]:
        """The transposition from what `gather` gives to what NumPy gives."""
        lead = max(array.ndim for array in self.arrays)
        rest = range(lead, rank)
        return [*rest[: self.position], *range(lead), *rest[self.position :]]

    def split_view(self) -> tuple[Take, Key]:
        """A view as two steps: taking the traced integers, then a basic key into the result."""
        axes = tuple(axis - self.key[:axis].count(None) for axis in self.axes)
        rest = tuple(item for i, item in enumerate(self.key) if i not in self.axes)
        return Take(self.arrays, axes), rest


def _classify(item: Any) -> Any:
    """An item of an index as an integer, a slice, None, `...` or an array value."""
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    if not hasattr(item, "dtype") and type(item) is not bool and hasattr(item, "__index__"):
        return operator.index(item)
    try:
        value = read(item)
    except DtypeError:
        raise IndexingError(_VALID_INDICES) from None
    if value.dtype.kind == "b":
        return value
    if value.dtype.kind not in "iu" and (value.size or hasattr(item, "dtype")):
        raise IndexingError(f"{_VALID_INDICES}, not {value.dtype}")
    if isinstance(value, np.integer) and kind_of(item) is not ARRAY:
        return int(value)
    return value.astype(INDEX) if isinstance(value, _HOST_VALUES) else logic.cast(value, INDEX)


def _is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _position(item: int, axis: int, size: int) -> int:
    if not -size <= item < size:
        raise gathering.out_of_bounds(item, axis, size)
    return item % size


def _span(item: slice, size: int) -> range:
    bounds = (item.start, item.stop, item.step)
    if any(isinstance(bound, Array) for bound in bounds):
        known = lambda bound: concrete(bound, "A slice's bound", _TRACED_SLICE_CURE)
        item = slice(*map_handles(known, bounds))
    return range(size)[item]


def _simple_key(shape: Shape, index: Any) -> Key | None:
    """The key for the usual index, of plain integers in range, slices and None. Else None."""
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
    key: list[int | range | None] = []
    arrays: list[Value] = []
    axes: list[int] = []
    places, axis, rank = [], 0, 0
    # If the index has arrays, its integers are treated as arrays too. The gather then reads only
    # the selected elements, where a basic index before it would read a whole slice.
    joins_arrays = not keep_masks and any(hasattr(item, "dtype") for item in items)
    item: Any
    for place, item in enumerate(items if ellipses else [*items, ...]):
        if isinstance(item, int) and joins_arrays:
            item = np.int64(_position(item, axis, shape[axis]))
        elif isinstance(item, int):
            key.append(_position(item, axis, shape[axis]))
            places.append((place, rank))
            axis += 1
            continue
        lengths = shape[axis : axis + (spare if item is ... else _axes_used(item))]
        added: list[range | None] = list(map(range, lengths))
        if type(item) is slice:
            added = [_span(item, shape[axis])]
        elif item is None:
            added = [None]
        elif item is not ...:
            added = added or [None]  # A mask without axes adds one, and selects from that.
            places.append((place, rank))
            axes.extend(range(rank, rank + len(added)))
            arrays.extend(_positions_in(item, lengths, keep_masks) if _is_mask(item) else [item])
        key.extend(added)
        axis, rank = axis + len(lengths), rank + len(added)
    if not arrays:
        return Selection(tuple(key), has_ellipsis=bool(ellipses))
    if not keep_masks:
        _require_common_shape(arrays)
    adjacent = places[-1][0] - places[0][0] == len(places) - 1
    is_view = not any(map(_is_mask, items)) and not any(
        kind_of(raw) is ARRAY for raw, item in zip(given, items) if hasattr(item, "dtype")
    )
    position = places[0][1] if adjacent else 0
    return Selection(tuple(key), tuple(arrays), tuple(axes), position, is_view, bool(ellipses))


def _positions_in(mask: Value, lengths: Shape, keep: bool) -> tuple[Value, ...]:
    if any(n not in (0, length) for n, length in zip(mask.shape, lengths)):
        problem = f"its shape is {mask.shape}, but the axes that it indexes are {lengths}"
        raise IndexingError(f"boolean index did not match indexed array: {problem}")
    if keep:
        return (mask,)
    if not mask.size:
        mask = np.zeros(mask.shape, bool)
    mask = concrete(mask, "The shape of x[mask]", MASK_CURE)
    return tuple((mask if mask.shape else mask.reshape(1)).nonzero())


def _require_common_shape(arrays: list[Value]) -> None:
    try:
        broadcast_shapes(*[array.shape for array in arrays])
    except ValueError as error:
        raise IndexingError(f"shape mismatch: indexing arrays: {error}") from None


def _is_whole(x: Array, key: Key) -> bool:
    return key == tuple(map(range, x.shape))


def _basic_part(x: Array, key: Key) -> Array:
    return x if _is_whole(x, key) else ArrayView(x, BasicIndex(key))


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
    if x._order or order_of(index) or not x.shape or context.trace is not x._root._made_in:
        return None
    if not isinstance(source := x._peek(), Tracer):
        return None
    return wrap(gathering.gather(source, read(index), axes=(0,)))


def _as_items(x: Array, index: Any) -> tuple[Any, ...]:
    items = index if isinstance(index, tuple) else (index,)
    return with_masks(items, x.shape) if Selected in map(type, items) else items


def _under_unknown_mask(x: Array, items: tuple[Any, ...]) -> tuple[Array, Value, int] | None:
    """`x[items]` as a part, a mask and its first axis, if its one array is an unknown mask."""
    arrays = [item for item in items if type(item) not in _SIMPLE_OR_NEW and item is not ...]
    if len(arrays) != 1 or not is_unknown_mask(arrays[0]):
        return None
    key, (mask,), axes, position, *_ = select(x.shape, items, keep_masks=True)
    if position != axes[0] or not mask.size:
        return None
    return _basic_part(x, key), shapes.reshaped(mask, mask.shape or (1,)), position


def get_item(x: Array, index: Any) -> ArrayLike:
    """`x[index]`."""
    if context.trace.scope.is_plain:
        return expose(x)[map_handles(expose, index)]
    if x._kind is not ARRAY:
        x = as_array(x)
    if (simple := _simple_key(x.shape, index)) is not None:
        return _basic_item(x, simple)
    if (rows := _take_rows(x, index)) is not None:
        return rows
    index = _as_items(x, index)
    if masked := _under_unknown_mask(x, index):
        return Selected(handle(masked[0]._read()), *masked[1:])
    key, arrays, axes, _, is_view, has_ellipsis = selection = select(x.shape, index)
    if not arrays:
        return ArrayView(x, BasicIndex(key)) if has_ellipsis else _basic_item(x, key)
    if is_view and (has_ellipsis or len(key) > len(axes)):
        take, rest = selection.split_view()
        return _basic_part(ArrayView(x, take), rest)
    part = _basic_part(x, key)
    traced = is_traced((part, arrays))
    is_used_at_once = is_traced(part) == traced and context.trace is part._root._made_in
    source = part._peek() if is_used_at_once or not traced else part._read()
    with resume(context.trace if traced else EVAL):
        if isinstance(source, Tracer) and any(map(_is_mask, index)):
            source = _only_selected(source, arrays, axes)
        value = gathering.gather(source, *arrays, axes=axes)
        permutation = selection.to_numpy_order(value.ndim)
        value = shapes.transposed(value, permutation)
    if part._order or any(map(order_of, index)):
        return wrap(value, layout.unknown_unless_flat(value.shape))
    # NumPy too puts the arrays' axes first in memory, and then transposes.
    strides = layout.dense_strides(value.shape, shapes.inverse_permutation(permutation))
    return wrap(value, layout.order_from_strides(value.shape, strides))


def _only_selected(source: Value, arrays: tuple[Value, ...], axes: Shape) -> Value:
    """`source` through a `where`, so that a NaN which a mask leaves out reaches no gradient."""
    if not (is_inexact(source.dtype) and source.size) or any(isinstance(a, Tracer) for a in arrays):
        return source
    gathering.check_bounds(source.shape, arrays, axes)
    selected = np.zeros([n if axis in axes else 1 for axis, n in enumerate(source.shape)], bool)
    gathering.indexed_first(selected, axes)[arrays] = True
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
        is_padded = extra and set(value.shape[:extra]) == {1}
        return shapes.reshaped(value, value.shape[extra:]) if is_padded else value


def assign(x: Array, source: ArrayLike) -> None:
    """`x[...] = source`."""
    x._write(_as_part(source, x.dtype, x.ndim))


def set_item(x: Array, index: Any, source: ArrayLike, mode: str = "set") -> None:
    """`x[index] = source`, or with another of `SCATTER_MODES`, `ufunc.at(x, index, source)`."""
    if x._kind is not ARRAY and not serves_array_api():
        raise DtypeError(f"'{x.__class__.__name__}' object does not support item assignment")
    if (key := _simple_key(x.shape, index)) is None:
        index = _as_items(x, index)
        if mode == "set" and _set_by_mask(x, index, source):
            return
        selection = select(x.shape, index)
        key = selection.key
        if selection.arrays:
            if not selection.is_view or _is_whole(x, key):
                return _scatter(_basic_part(x, key), selection, source, mode)
            take, key = selection.split_view()
            x = ArrayView(x, take)
    step = BasicIndex(key)
    if mode != "set":
        target = ArrayView(x, step)
        assign(target, getattr(np, gathering.SCATTER_MODES[mode])(target, source))
    elif _is_part(source, x, step):
        x._check_writable(False)  # `x[key] += y` has written through the view already.
    elif _is_whole(x, key):
        assign(x, source)
    else:
        x._write(_as_part(source, x.dtype, len(slicing.key_shape(key))), step)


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


def _is_part(view: ArrayLike, x: Array, step: BasicIndex) -> bool:
    return (
        type(view) is ArrayView
        and view._root is x._root
        and view._steps == extended(x._steps, step)
    )


def _scatter(x: Array, selection: Selection, source: ArrayLike, mode: str) -> None:
    arrays, axes = selection.arrays, selection.axes
    rank = max(array.ndim for array in arrays) + x.ndim - len(axes)
    part = _as_part(source, x.dtype, rank)
    if selection.position and 0 < part.ndim <= rank:
        order = shapes.inverse_permutation(selection.to_numpy_order(rank))
        with _known_stays_known(part):
            part = shapes.reshaped(part, (1,) * (rank - part.ndim) + part.shape)
            part = shapes.transposed(part, order)
    x._write(part, Take(arrays, axes, mode))


def _set_by_mask(x: Array, index: tuple[Any, ...], source: ArrayLike) -> bool:
    """Do `x[mask] = source` as a `where`, unless that needs the count of selected elements."""
    if type(source) is Selected and (masked := _under_unknown_mask(x, index)):
        x, mask, axis = masked
        whole = _as_part(source.whole_for(mask, axis, x.ndim), x.dtype, x.ndim)
        mask, after = source.checked(mask), x.ndim - axis - mask.ndim
        x._write(whole, Where(shapes.reshaped(mask, mask.shape + (1,) * after)))
        return True
    if not any(_is_mask(item) and item.size for item in index):
        return False
    selection = select(x.shape, index, keep_masks=True)
    if len(selection.arrays) > 1:
        return False
    (mask,), axes, position = selection.arrays, selection.axes, selection.position
    target = _basic_part(x, selection.key)
    rank = target.ndim - len(axes) + 1
    part = _as_part(source, x.dtype, rank)
    shape = (1,) * (rank - part.ndim) + part.shape
    if len(shape) > rank or shape[position] != 1:
        return False
    others, after = shape[:position] + shape[position + 1 :], target.ndim - 1 - axes[-1]
    aligned = others[: axes[0]] + (1,) * len(axes) + others[axes[0] :]
    with _known_stays_known(part):
        part = shapes.reshaped(part, aligned)
    with _known_stays_known(mask):
        mask = shapes.reshaped(mask, mask.shape + (1,) * after)
    target._write(part, Where(mask))
    return True
