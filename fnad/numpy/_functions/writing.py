"""Functions that write into their first argument."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import DtypeError, InvalidValueError, ShapeError
from fnad.numpy._functions.rearranging import resize
from fnad.numpy._functions.selecting import as_positions, index_along_axis, with_mode
from fnad.numpy.handles.convert import ArrayLike, as_array, kind_of, promotion_kind
from fnad.numpy.handles.dispatch import as_mask, implements, target_of
from fnad.numpy.handles.indexing import assign, set_flat
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives.logic import common_dtype
from fnad.primitives.shapes import can_broadcast


@implements(np.copyto, direct=True)
def copyto(
    dst: ArrayLike, src: ArrayLike, casting: Any = "same_kind", where: ArrayLike = True
) -> None:
    x = target_of(dst, src, where)
    kind = promotion_kind(src)
    dtype = common_dtype(kind, x.dtype) if isinstance(kind, type) else kind
    if not np.can_cast(dtype, x.dtype, casting):
        raise DtypeError(f"Cannot cast {dtype} to {x.dtype} according to the rule {casting!r}")
    if where is not True:
        mask = as_array(as_mask(where))
        if not can_broadcast(mask.shape, x.shape):
            raise ShapeError(f"could not broadcast where mask of {mask.shape} into {x.shape}")
        src = np.where(mask, cast(src, x.dtype), x)
    assign(x, src)


@implements(np.put, direct=True)
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    x = target_of(a, ind, v)
    positions = with_mode(as_positions(ind).ravel(), x.size, mode)
    set_flat(x, positions, v)


@implements(np.put_along_axis, direct=True)
def put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    x = target_of(arr, indices, values)
    if axis is None:
        (positions,) = index_along_axis((x.size,), indices, 0)
        set_flat(x, positions, np.broadcast_to(as_array(values), positions.shape))
    else:
        x[index_along_axis(x.shape, indices, normalize_axis_index(axis, x.ndim))] = values


def _mask_for(x: ArrayLike, mask: ArrayLike) -> ArrayLike:
    flags = as_array(cast(mask, bool))
    if flags.size != x.size:
        raise ShapeError("mask and data must be the same size")
    return flags.reshape(x.shape)


def _values_for(x: ArrayLike, values: ArrayLike) -> ArrayLike:
    """Flat, in the dtype of `x`. NumPy casts an array only if that is safe."""
    is_array = hasattr(values, "dtype") and kind_of(values) is kind_of(x)
    if is_array and not np.can_cast(values.dtype, x.dtype):
        raise DtypeError(f"Cannot cast {values.dtype} to {x.dtype} according to the rule 'safe'")
    return as_array(cast(values, x.dtype)).ravel()


@implements(np.putmask, direct=True)
def putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    x = target_of(a, mask, values)
    flags, new = _mask_for(x, mask), _values_for(x, values)
    if new.size:
        assign(x, np.where(flags, resize(new, x.shape), x))


@implements(np.place, direct=True)
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    x = target_of(arr, mask, vals)
    flags, new = _mask_for(x, mask), _values_for(x, vals)
    if new.size:
        turn = (np.cumsum(flags).reshape(x.shape) - 1) % new.size
        assign(x, np.where(flags, new[turn], x))
    elif flags.any():
        raise InvalidValueError("Cannot insert from an empty array!")


@implements(np.fill_diagonal, direct=True)
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    x = target_of(a, val)
    if x.ndim < 2:
        raise ShapeError("array must be at least 2-d")
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ShapeError("All dimensions of input must be of equal length")
    width = x.shape[1]
    step = sum(width**power for power in range(x.ndim))
    end = x.size if wrap else min(x.size, width**x.ndim)
    set_flat(x, np.arange(0, end, step), val)
