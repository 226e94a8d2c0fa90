"""Indexed updates that leave their array as it was, with the interface of JAX's `x.at`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from fnad.core.errors import ArgumentError
from fnad.core.tracing import context
from fnad.core.types import INDEX, DType, is_inexact
from fnad.numpy.handles.array import Array, traced_np
from fnad.numpy.handles.convert import ArrayLike, as_array, handle, promotion_kind, read
from fnad.numpy.handles.dispatch import call_function
from fnad.numpy.handles.indexing import get_item, set_item
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.ufuncs import call_ufunc
from fnad.primitives.gathering import SCATTER_MODES
from fnad.primitives.logic import common_dtype


class IndexOptions(TypedDict, total=False):
    mode: str | None
    wrap_negative_indices: bool
    # These are hints for JAX's compiler, and change nothing here.
    indices_are_sorted: bool
    unique_indices: bool


class at:
    """`at(x)[index].set(value)` is a copy of `x` with `x[index] = value` done to it.

    `x` may be plain or traced. Inside a transform, `x.at` is the same as `at(x)`.

    `add`, `subtract`, `multiply`, `divide`, `power`, `min` and `max` combine the old value with
    each new one, like `ufunc.at`: an index that occurs twice counts twice. `apply(ufunc)` is
    `ufunc.at` itself, and `get()` is a copy of `x[index]`.

    An integer out of range raises `IndexError`. With `mode="clip"` it is moved into the range.
    With "drop" or "fill" an update skips it, and `get` gives its `fill_value` there. With
    `wrap_negative_indices=False`, negative integers are out of range.
    """

    def __init__(self, x: ArrayLike) -> None:
        self._array = x

    def __getitem__(self, index: Any) -> IndexedPart:
        return IndexedPart(self._array, index)


class IndexedPart:
    """`at(x)[index]`."""

    def __init__(self, array: ArrayLike, index: Any) -> None:
        self._array, self._index = array, index

    def get(self, *, fill_value: Any = None, **options: Unpack[IndexOptions]) -> ArrayLike:
        x = handle(read(self._array))
        fill = _usual_fill(x.dtype) if fill_value is None else fill_value
        part = get_item(*_within_range(x, self._index, fill, **options))
        return _result(part.copy() if isinstance(part, Array) else part)

    def set(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._changed(lambda x, index: set_item(x, index, value), options)

    def add(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._combined("add", value, options)

    def multiply(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._combined("multiply", value, options)

    mul = multiply

    def min(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._combined("min", value, options)

    def max(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._combined("max", value, options)

    def subtract(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._changed(lambda x, i: _ufunc_at(np.subtract, x, i, value), options)

    def divide(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._by_product(np.divide, value, options)

    def power(self, value: ArrayLike, **options: Unpack[IndexOptions]) -> ArrayLike:
        return self._by_product(np.power, value, options)

    def apply(self, func: Any, **options: Unpack[IndexOptions]) -> ArrayLike:
        if not isinstance(ufunc := getattr(func, "__wrapped__", func), np.ufunc):
            raise ArgumentError(
                f"at[...].apply takes a ufunc, such as np.exp, but got {func!r}."
                " For another function f, write x.at[index].set(f(x[index]))."
            )
        return self._changed(lambda x, index: _ufunc_at(ufunc, x, index), options)

    def _changed(self, change: Callable[[Array, Any], None], options: IndexOptions) -> ArrayLike:
        original = handle(read(self._array))
        result, index = _within_range(original, self._index, 1, **options)
        change(result, index)
        return _result(result if result is original else result[_cut(original.shape)].copy())

    def _combined(self, mode: str, value: ArrayLike, options: IndexOptions) -> ArrayLike:
        def change(x: Array, index: Any) -> None:
            promoted = common_dtype(x.dtype, promotion_kind(value))
            if is_inexact(promoted) and not is_inexact(x.dtype):
                # `set_item` would first cast the value to an integer, and 0.5 would become 0.
                _ufunc_at(getattr(np, SCATTER_MODES[mode]), x, index, value)
            else:
                set_item(x, index, value, mode)

        return self._changed(change, options)

    def _by_product(self, ufunc: np.ufunc, value: ArrayLike, options: IndexOptions) -> ArrayLike:
        """Dividing by two values in turn is dividing by their product, and powers are alike."""
        x = handle(read(self._array))
        ones = call_function(np.ones_like, (x, common_dtype(x.dtype, promotion_kind(value))), {})
        product = at(ones)[self._index].multiply(value, **options)
        return _result(call_ufunc(ufunc, "__call__", (x, product), {}))


def _ufunc_at(ufunc: np.ufunc, *args: Any) -> None:
    call_ufunc(ufunc, "at", args, {})


def _result(x: ArrayLike) -> ArrayLike:
    return expose(x) if context.trace.scope.is_plain and isinstance(x, Array) else x


def _cut(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def _usual_fill(dtype: DType) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if dtype.kind == "i" else np.iinfo(dtype).max
    return True if dtype.kind == "b" else math.nan


def _within_range(
    x: Array,
    index: Any,
    fill: Any,
    *,
    mode: str | None = None,
    wrap_negative_indices: bool = True,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> tuple[Array, Any]:
    """An array and an index to use in place of these, which treat stray integers as `mode` says.

    To drop them, their axis gets one more row, of `fill`, and they all point to that.
    """
    if mode not in (None, "promise_in_bounds", "clip", "drop", "fill"):
        raise ArgumentError(f'mode must be "clip", "drop", "fill" or None, but is {mode!r}.')
    if mode in (None, "promise_in_bounds") and wrap_negative_indices:
        return x, index
    items, extra_rows = list(index) if isinstance(index, tuple) else [index], [0] * x.ndim
    for place, axis in _integer_items(items, x.ndim).items():
        length, given = x.shape[axis], as_array(items[place])
        if given.dtype == np.uint64:
            given = traced_np.minimum(given, np.iinfo(INDEX).max)
        i = given.astype(INDEX)
        if wrap_negative_indices:
            i = traced_np.where(i < 0, i + length, i)
        if mode == "clip":
            items[place] = traced_np.clip(i, 0, length - 1)
        elif mode in ("drop", "fill"):
            items[place], extra_rows[axis] = traced_np.where((i < 0) | (i > length), length, i), 1
        else:  # Counted from the end, this is out of range too, and so raises.
            items[place] = traced_np.where(i < 0, i - length, i)
    if any(extra_rows):
        widths = [(0, n) for n in extra_rows]
        x = handle(read(traced_np.pad(x, widths, constant_values=np.array(fill, x.dtype))))
    return x, tuple(items)


def _integer_items(items: list[Any], rank: int) -> dict[int, int]:
    """For each integer or array of integers in an index, its place there and its axis."""
    widths = [int(item is not None and item is not ...) for item in items]
    arrays = {i: as_array(x) for i, x in enumerate(items) if widths[i] and type(x) is not slice}
    for place, array in arrays.items():
        widths[place] = array.ndim if array.dtype.kind == "b" else 1
    if sum(widths) > rank:
        return {}  # Indexing raises NumPy's error for that.
    widths = [rank - sum(widths) if item is ... else n for item, n in zip(items, widths)]
    return {place: sum(widths[:place]) for place, x in arrays.items() if x.dtype.kind in "iu"}
