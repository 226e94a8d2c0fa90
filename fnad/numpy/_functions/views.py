"""Functions that give a view of their argument where NumPy does."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fnad.core.errors import InvalidValueError, MutationError, ShapeError
from fnad.core.lengths import Length, is_fixed, value_of
from fnad.core.tracing import Tracer
from fnad.core.types import BOOL, INDEX, Shape, Value, broadcast_shapes
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import ARRAY, WEAK, as_numbers
from fnad.numpy.handles.convert import (
    ArrayLike,
    as_array,
    as_integer,
    handle,
    kind_of,
    read,
    view_or_copy,
)
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.handle import current_value
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.stretching import stretched_together
from fnad.numpy.handles.view import ArrayView
from fnad.numpy.handles.view_steps import (
    Broadcast,
    ComplexPart,
    Diagonal,
    Reshape,
    Transpose,
    Windows,
    follow,
)
from fnad.primitives import shapes
from fnad.primitives.integers import as_length, greatest, size_of
from fnad.primitives.logic import cast, require


def as_shape(shape: Any) -> Shape:
    """An integer, or a sequence of them, as a tuple."""
    if type(shape) is int or (type(shape) not in (tuple, list) and np.ndim(shape) == 0):
        return (operator.index(shape),)
    return tuple(map(operator.index, shape))


def as_lengths(shape: Any) -> Shape:
    """Like `as_shape`, for a function that can take lengths which are known only at run time."""
    if type(shape) is int or (type(shape) not in (tuple, list) and np.ndim(shape) == 0):
        shape = (shape,)
    return tuple([n if type(n) is int else as_length(as_integer(n)) for n in shape])


def as_new_shape(shape: Any) -> Shape:
    """`as_lengths`, with a check at run time that none is negative."""

    def checked(n: Value) -> int:
        message = "negative dimensions are not allowed, but got {}"
        return as_length(
            greatest(require(n, n >= 0, error="InvalidValueError", message=message), 0)
        )

    return tuple([checked(n.value) if isinstance(n, Length) else n for n in as_lengths(shape)])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The index that has `index` on `axis`, which is not negative."""
    return (*[slice(None)] * axis, index)


def array_and_axis(a: ArrayLike, axis: int | None) -> tuple[ArrayLike, int]:
    """A handle and a non-negative axis. With None for the axis, the handle is flattened."""
    x = as_array(a)
    x = x if x.ndim == 1 or (x.ndim and axis is not None) else ravel(x)
    return x, normalize_axis_index(axis or 0, x.ndim)


def with_rank(x: ArrayLike, rank: int) -> ArrayLike:
    """The handle `x`, or a view of it with leading axes added to reach `rank`."""
    return x if x.ndim >= rank else x[(None,) * (rank - x.ndim)]


@functools.lru_cache(maxsize=512)
def _completed(shape: Shape, size: int) -> Shape:
    """`shape` with its -1 worked out."""
    known = math.prod(n for n in shape if n >= 0)
    if sum(n < 0 for n in shape) > 1:
        raise ShapeError("can only specify one unknown dimension")
    result = tuple(size // max(known, 1) if n < 0 else n for n in shape)
    if math.prod(result) != size or (known == 0 and result != shape):
        raise ShapeError(f"cannot reshape array of size {size} into shape {shape}")
    return result


def _completed_at_run_time(shape: Shape, source: Shape) -> Shape:
    """Likewise, where a length is traced. Compiled code checks that the sizes agree."""
    if sum(n < 0 for n in shape) > 1:
        raise ShapeError("can only specify one unknown dimension")
    size, known = (value_of(size_of([n for n in each if n >= 0])) for each in (source, shape))
    if min(shape, default=0) >= 0:
        return shape
    message = "cannot reshape an array into a shape with an unknown dimension and a length of {}"
    known = require(cast(known, INDEX), cast(known > 0, BOOL), error="ShapeError", message=message)
    return tuple(as_length(size // greatest(known, 1)) if n < 0 else n for n in shape)


def _reads_in_fortran_order(x: ArrayLike, order: str | None) -> bool:
    order = (order or "C").upper()
    if order not in "CFAK":
        raise InvalidValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order in "AK" and x._order == layout.UNKNOWN:
        raise MutationError(f"order={order!r} depends on a layout that is unknown: use 'C' or 'F'")
    return order == "F" or (order == "A" and not x._is_contiguous() and x.T._is_contiguous())


@implements(np.reshape, direct=True)
def reshape(
    a: ArrayLike, /, shape: Any, order: str | None = "C", *, copy: bool | None = None
) -> ArrayLike:
    x = as_array(a)
    shape, source = as_lengths(shape), x._shape
    is_usual = type(source) is tuple and is_fixed(shape)
    shape = _completed(shape, x.size) if is_usual else _completed_at_run_time(shape, source)
    if order == "K":
        raise InvalidValueError("order 'K' is not permitted for reshaping")
    if order != "C" and _reads_in_fortran_order(x, order):
        return reshape(x.T, as_numbers(shape[::-1]), copy=copy).T
    strides = x._strides() if is_usual else None
    if not copy and strides is None:
        if shapes.same_shape(*[tuple(n for n in each if n != 1) for each in (source, shape)]):
            return ArrayView(x, Reshape(source, shape))
        return view_or_copy(x, follow(read(x), (Reshape(source, shape),)))
    if not copy and layout.reshaped_strides(x.shape, strides, shape) is not None:
        return _like(ArrayView(x, Reshape(x.shape, shape)), a)
    if copy is False:
        raise InvalidValueError("Unable to avoid creating a copy while reshaping.")
    return handle(follow(read(x), (Reshape(source, shape),)))


@implements(np.ravel, direct=True)
def ravel(a: ArrayLike, order: str | None = "C") -> ArrayLike:
    x = as_array(a)
    if _reads_in_fortran_order(x, order):
        x = x.T
    elif order == "K" and x._order:
        x = transpose(x, x._order)
    if x._strides() is None:
        if x.ndim == 1 and not x._steps:
            return x[...]
        return view_or_copy(x, read(reshape(x, -1, copy=True)))
    return reshape(x, -1, copy=None if x._is_contiguous() else True)


@implements(np.transpose, direct=True)
def transpose(a: ArrayLike, axes: Any = None) -> ArrayLike:
    x = as_array(a)
    axes = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(as_shape(axes), x.ndim)
    if len(axes) != x.ndim:
        raise ShapeError(f"axes {axes} don't match an array of shape {x.shape}")
    return _like(ArrayView(x, Transpose(tuple(axes))), a)


@implements(np.swapaxes, direct=True)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> ArrayLike:
    x = as_array(a)
    axes = list(range(x.ndim))
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return transpose(x, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, direct=True)
def matrix_transpose(x: ArrayLike, /) -> ArrayLike:
    if np.ndim(x := as_array(x)) < 2:
        raise ShapeError(f"Input array must be at least 2-dimensional, but it is {x.ndim}")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, direct=True)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> ArrayLike:
    x = as_array(a)
    # NumPy works out the permutation, on an array whose lengths are its axes' numbers.
    return transpose(x, np.moveaxis(np.empty(range(x.ndim), bool), source, destination).shape)


@implements(np.rollaxis, direct=True)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> ArrayLike:
    x = as_array(a)
    return transpose(x, np.rollaxis(np.empty(range(x.ndim), bool), axis, start).shape)


@implements(np.flip, direct=True)
def flip(m: ArrayLike, axis: Any = None) -> ArrayLike:
    x = as_array(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


@implements(np.flipud, direct=True)
def flipud(m: ArrayLike) -> ArrayLike:
    return flip(m, 0)


@implements(np.fliplr, direct=True)
def fliplr(m: ArrayLike) -> ArrayLike:
    return flip(m, 1)


@implements(np.rot90, direct=True)
def rot90(m: ArrayLike, k: int = 1, axes: Any = (0, 1)) -> ArrayLike:
    x = as_array(m)
    first, second = normalize_axis_tuple(axes, x.ndim)
    turns = operator.index(k % 4)
    x = flip(x, [(), second, (first, second), first][turns])
    return swapaxes(x, first, second) if turns % 2 else x


def _each(views: list[ArrayLike]) -> Any:
    return views[0] if len(views) == 1 else tuple(views)


@implements(np.atleast_1d, direct=True)
def atleast_1d(*arys: ArrayLike) -> Any:
    return _each([with_rank(x, 1) for x in map(as_array, arys)])


@implements(np.atleast_2d, direct=True)
def atleast_2d(*arys: ArrayLike) -> Any:
    return _each([with_rank(x, 2) for x in map(as_array, arys)])


@implements(np.atleast_3d, direct=True)
def atleast_3d(*arys: ArrayLike) -> Any:
    return _each([x if x.ndim > 2 else with_rank(x, 2)[..., None] for x in map(as_array, arys)])


@implements(np.expand_dims, direct=True)
def expand_dims(a: ArrayLike, axis: Any) -> ArrayLike:
    x = as_array(a)
    rank = x.ndim + len(as_shape(axis))
    new = normalize_axis_tuple(as_shape(axis), rank)
    return x[(*[None if i in new else slice(None) for i in range(rank)], ...)]


@implements(np.squeeze, direct=True)
def squeeze(a: ArrayLike, axis: Any = None) -> ArrayLike:
    x = as_array(a)
    ones = [i for i, n in enumerate(x.shape) if n == 1]
    dropped = ones if axis is None else normalize_axis_tuple(axis, x.ndim)
    if not set(dropped) <= set(ones):
        raise ShapeError("cannot select an axis to squeeze out which has size not equal to one")
    return _like(x[(*[0 if i in dropped else slice(None) for i in range(x.ndim)], ...)], a)


@implements(np.broadcast_to, direct=True)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> ArrayLike:
    x = as_array(array)
    return ArrayView(x, Broadcast(x._shape, as_new_shape(shape)))


@implements(np.broadcast_arrays, direct=True)
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[ArrayLike, ...]:
    arrays = list(map(as_array, args))
    values = (
        stretched_together(list(map(current_value, arrays)))
        if not all(is_fixed(x._shape) for x in arrays)
        else arrays
    )
    shape = broadcast_shapes(*[x.shape for x in values])
    return tuple(
        x if shapes.same_shape(x._shape, shape) else broadcast_to(x, as_numbers(shape))
        for x in arrays
    )


@implements(np.diagonal, direct=True)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ArrayLike:
    x = as_array(a)
    if x.ndim < 2:
        raise ShapeError("diag requires an array of at least two dimensions")
    first, second = normalize_axis_tuple((axis1, axis2), x.ndim)
    return ArrayView(x, Diagonal(operator.index(offset), (first, second)))


@implements(np.lib.stride_tricks.sliding_window_view, direct=True)
def sliding_window_view(
    x: ArrayLike,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> ArrayLike:
    if writeable:
        raise unsupported("The keyword `writeable` of sliding_window_view")
    x, lengths = as_array(x), as_shape(window_shape)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)
    if len(axes) != len(lengths):
        raise ShapeError(f"window_shape has {len(lengths)} elements, for {len(axes)} axes")
    for axis, length in zip(axes, lengths):
        if not 0 <= length <= x.shape[axis]:
            raise ShapeError(f"a window of {length} does not fit an axis of {x.shape[axis]}")
        x = ArrayView(x, Windows(axis, length))
    return x


def _like(result: ArrayLike, a: ArrayLike) -> ArrayLike:
    """`result`, as a scalar if it has no axes and the argument was a scalar."""
    return result if result.ndim or kind_of(a) is ARRAY else result[()]


def _part_like(part: ArrayLike, val: ArrayLike) -> ArrayLike:
    """The parts of a Python number are Python numbers."""
    if kind_of(val) is not WEAK:
        return _like(part, val)
    part = part.astype(int) if part.dtype.kind == "b" else part
    value = read(part)
    return handle(value, WEAK) if isinstance(value, Tracer) else value.item()


@implements(np.real, direct=True)
def real(val: ArrayLike) -> ArrayLike:
    x = as_array(val)
    return _part_like(ArrayView(x, ComplexPart(imaginary=False)) if x.dtype.kind == "c" else x, val)


@implements(np.imag, direct=True)
def imag(val: ArrayLike) -> ArrayLike:
    x = as_array(val)
    if x.dtype.kind == "c":
        return _part_like(ArrayView(x, ComplexPart(imaginary=True)), val)
    return _part_like(broadcast_to(x.dtype.type(0), x.shape), val)
