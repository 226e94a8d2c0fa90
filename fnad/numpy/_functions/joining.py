"""Joining and rearranging arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import DtypeError, ShapeError
from fnad.numpy._convert import ArrayLike, apply, as_array
from fnad.numpy._dispatch import implements
from fnad.numpy._ufuncs import cast
from fnad.primitives import shapes


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> ArrayLike:
    parts = [as_array(part) if axis is not None else as_array(part).ravel() for part in arrays]
    if any(part.ndim == 0 for part in parts):
        raise ShapeError("zero-dimensional arrays cannot be concatenated")
    dtypes = {part.dtype for part in parts}
    dtype = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for source in dtypes:
        if not np.can_cast(source, dtype, casting):
            raise DtypeError(f"Cannot cast {source} to {dtype} according to the rule {casting!r}")
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    return apply(shapes.concatenate, *[cast(part, dtype) for part in parts], axis=axis)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ArrayLike:
    parts = list(map(as_array, arrays))
    if len(found := dict.fromkeys(part.shape for part in parts)) > 1:
        raise ShapeError(f"all input arrays must have the same shape, but got {list(found)}")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    widened = [part[(slice(None),) * axis + (None,)] for part in parts]
    return concatenate(widened, axis, dtype=dtype, casting=casting)


@implements(np.roll)
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> ArrayLike:
    x = as_array(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    for steps, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, x.ndim)
        if cut := -int(steps) % max(x.shape[along], 1):
            lead = (slice(None),) * along
            x = concatenate([x[(*lead, slice(cut, None))], x[(*lead, slice(cut))]], along)
    return x
