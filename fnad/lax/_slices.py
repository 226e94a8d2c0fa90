"""Slices of a fixed size whose starts may be traced, and are moved so that the slice fits."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import DtypeError, ShapeError
from fnad.core.lengths import Length, value_of
from fnad.core.types import INDEX, Shape, Value, type_of
from fnad.numpy.handles.convert import ArrayLike, promotion_kind, read_as
from fnad.primitives.integers import Integer, folded, greatest, least, select
from fnad.primitives.logic import cast, common_dtype
from fnad.primitives.regions import Region, put_region, span, take_region
from fnad.primitives.shapes import replaced, reshaped
from fnad.transforms.boundary import incoming, outgoing
from fnad.transforms.control.bodies import scalar
from fnad.transforms.tracebacks import entry_point


def _region(
    shape: Shape, starts: Sequence[ArrayLike], sizes: Shape, allow_negative: bool | Sequence[bool]
) -> Region:
    wraps = [allow_negative] * len(shape) if isinstance(allow_negative, bool) else allow_negative
    fits = (type(n) is Length or 0 <= size <= n for size, n in zip(sizes, shape))
    if not (len(starts) == len(sizes) == len(wraps) == len(shape) and all(fits)):
        raise ShapeError(
            f"A slice of shape {sizes} with {len(starts)} start indices does not fit an array of"
            f" shape {shape}. It needs a start and a size for each axis."
        )
    return tuple(map(span, map(_clamped, starts, sizes, shape, wraps), sizes))


def _clamped(start: ArrayLike, size: int, length: int, wraps: bool) -> Integer:
    value = scalar(start, "iu", "The start of a slice")
    if value.dtype == np.uint64:
        value = least(value, np.uint64(np.iinfo(INDEX).max))
    position, end = folded(cast(value, INDEX)), value_of(length)
    if wraps:
        position = position + select(position < 0, end, 0)
    return folded(greatest(least(position, end - size), 0))


def _along(x: Value, axis: int, start: ArrayLike) -> list[ArrayLike]:
    return [start if each == axis else 0 for each in range(x.ndim)]


def _sliced(
    x: Value, starts: Sequence[ArrayLike], sizes: Shape, allow_negative: bool | Sequence[bool]
) -> Value:
    return take_region(x, _region(x.shape, starts, sizes, allow_negative))


def _updated(
    x: Value, part: Value, starts: Sequence[ArrayLike], allow_negative: bool | Sequence[bool]
) -> ArrayLike:
    region = _region(x.shape, starts, part.shape, allow_negative)
    return outgoing([put_region(x, part, region)], held=[x, part])[0]


def _part_for(x: Value, update: ArrayLike) -> Value:
    """A Python number adopts the array's dtype. Any other update must have it."""
    kind = promotion_kind(update)
    if (common_dtype(x.dtype, kind) if isinstance(kind, type) else kind) != x.dtype:
        raise DtypeError(
            f"An update of {type_of(x)} must have its dtype, but is {type_of(incoming(update))}."
            " Convert it with .astype."
        )
    return read_as(update, x.dtype)


@entry_point
def dynamic_slice(
    operand: ArrayLike,
    start_indices: Sequence[ArrayLike],
    slice_sizes: Sequence[int],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> ArrayLike:
    """A copy of the part of `operand` that has the shape `slice_sizes`, from `start_indices` on.

    A negative start counts from the end, if `allow_negative_indices`. A slice that would leave the
    array is moved back inside it, whereas NumPy's `x[i : i + n]` would be cut short.
    """
    x, sizes = incoming(operand), tuple(map(operator.index, slice_sizes))
    return outgoing([_sliced(x, start_indices, sizes, allow_negative_indices)], held=[x])[0]


@entry_point
def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> ArrayLike:
    """`dynamic_slice` along one axis."""
    x = incoming(operand)
    axis = normalize_axis_index(axis, x.ndim)
    sizes = replaced(x.shape, axis, operator.index(slice_size))
    part = _sliced(x, _along(x, axis, start_index), sizes, allow_negative_indices)
    return outgoing([part], held=[x])[0]


@entry_point
def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> ArrayLike:
    """`dynamic_slice_in_dim` of size 1. Without `keepdims`, that axis is dropped."""
    part = dynamic_slice_in_dim(
        operand, index, 1, axis, allow_negative_indices=allow_negative_indices
    )
    return part if keepdims else part.squeeze(axis)[()]


@entry_point
def dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Sequence[ArrayLike],
    *,
    allow_negative_indices: bool | Sequence[bool] = True,
) -> ArrayLike:
    """A copy of `operand` with `update` at `start_indices`, which are as in `dynamic_slice`."""
    x = incoming(operand)
    return _updated(x, _part_for(x, update), start_indices, allow_negative_indices)


@entry_point
def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> ArrayLike:
    """`dynamic_update_slice` along one axis."""
    x = incoming(operand)
    starts = _along(x, normalize_axis_index(axis, x.ndim), start_index)
    return _updated(x, _part_for(x, update), starts, allow_negative_indices)


@entry_point
def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> ArrayLike:
    """`dynamic_update_slice_in_dim`, for an `update` that may lack that axis."""
    x = incoming(operand)
    part, axis = _part_for(x, update), normalize_axis_index(axis, x.ndim)
    if part.ndim == x.ndim - 1:
        part = reshaped(part, (*part.shape[:axis], 1, *part.shape[axis:]))
    return _updated(x, part, _along(x, axis, index), allow_negative_indices)
