"""Reductions over the rows that share an id, as in `jax.ops`."""

from __future__ import annotations

import math
import operator
from typing import Any

import fnad.numpy as np
from fnad.core.affine import limits
from fnad.core.errors import DtypeError, InvalidValueError, ShapeError
from fnad.core.types import DType
from fnad.numpy.handles.at import IndexedPart, at
from fnad.numpy.handles.convert import ArrayLike, concrete
from fnad.transforms.tracebacks import entry_point

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segments(data: ArrayLike, ids: ArrayLike, count: int | None, start: Any) -> IndexedPart:
    """The place of each row of `data`, in an array of `count` rows that are filled with `start`."""
    data, ids = np.asarray(data), np.asarray(ids)
    if ids.dtype.kind not in "iu":
        raise DtypeError(f"segment_ids must be integers, but are {ids.dtype}.")
    if ids.shape != data.shape[: ids.ndim]:
        raise ShapeError(f"Data of shape {data.shape} does not fit segment_ids of {ids.shape}.")
    if count is None:
        known = concrete(ids, "Counting the segments", "Pass num_segments.")
        count = int(known.max()) + 1 if known.size else 0
    elif operator.index(count) < 0:
        raise InvalidValueError(f"num_segments must not be negative, but is {count}.")
    return at(np.full((max(count, 0), *data.shape[ids.ndim :]), start, data.dtype))[ids]


def _extremes(dtype: DType) -> tuple[Any, Any]:
    return limits(dtype) if dtype.kind in "biu" else (-math.inf, math.inf)


def _options(mode: str | None) -> dict[str, Any]:
    return {"mode": mode or "drop", "wrap_negative_indices": False}


@entry_point
def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | None = None,
) -> ArrayLike:
    """Row `i` of the result is the sum of the rows of `data` whose `segment_ids` are `i`.

    `num_segments` is one more than the largest id by default, and must be given if the ids are
    hidden by `jit` or `vmap`. An id outside `range(num_segments)` is dropped, unless `mode` is
    "clip". JAX's hints `indices_are_sorted`, `unique_indices` and `bucket_size` change nothing.
    """
    return _segments(data, segment_ids, num_segments, 0).add(data, **_options(mode))


@entry_point
def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | None = None,
) -> ArrayLike:
    """As `segment_sum`, with products. An empty segment gives 1."""
    return _segments(data, segment_ids, num_segments, 1).multiply(data, **_options(mode))


@entry_point
def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | None = None,
) -> ArrayLike:
    """As `segment_sum`, with maxima. An empty segment gives -inf, or the least integer."""
    least = _extremes(np.asarray(data).dtype)[0]
    return _segments(data, segment_ids, num_segments, least).max(data, **_options(mode))


@entry_point
def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | None = None,
) -> ArrayLike:
    """As `segment_sum`, with minima. An empty segment gives inf, or the greatest integer."""
    greatest = _extremes(np.asarray(data).dtype)[1]
    return _segments(data, segment_ids, num_segments, greatest).min(data, **_options(mode))
