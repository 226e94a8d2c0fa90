"""Medians and quantiles, of all elements or of those that are not NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, IndexingError, InvalidValueError, ShapeError
from fnad.core.types import Shape, is_inexact
from fnad.numpy._functions.elementwise import require, where
from fnad.numpy._functions.reductions import as_axes, mean
from fnad.numpy._functions.sorting import argsort, sort, take_along
from fnad.numpy._functions.statistics import aligned_weights
from fnad.numpy.handles.array import WEAK
from fnad.numpy.handles.convert import ArrayLike, as_array, kind_of
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives.sums import kept_shape

# From the number of samples and a quantile to a position among the sorted samples.
Locator = Callable[[Any, ArrayLike], ArrayLike]


def _plotting_position(alpha: float, beta: float) -> Locator:
    """A continuous method of Hyndman and Fan (1996)."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Any, q: ArrayLike) -> ArrayLike:
    return np.rint(n * q) - 1


# The methods that pick one sample.
_DISCRETE: dict[str, Locator] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
# The methods that interpolate between two.
_CONTINUOUS: dict[str, Locator] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: 0.5 * (np.ceil(n * q - 1) + np.floor(n * q)),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _as_rows(x: ArrayLike, axes: Shape) -> ArrayLike:
    """`x` with `axes` merged into one, which comes last."""
    moved, rank = np.moveaxis(x, axes, range(-len(axes), 0)), x.ndim - len(axes)
    return moved.reshape(*moved.shape[:rank], math.prod(moved.shape[rank:]))


def _sample_counts(rows: ArrayLike, skips_nan: bool) -> tuple[ArrayLike, Any, ArrayLike]:
    """For sorted rows: them with skipped NaNs zeroed, their sample counts, and which give NaN."""
    if not is_inexact(rows.dtype):
        return rows, rows.shape[-1], None
    if not skips_nan:
        return rows, rows.shape[-1], np.isnan(rows[..., -1:]).any(-1, keepdims=True)
    is_present = ~np.isnan(rows)
    count = is_present.sum(-1, keepdims=True)
    return where(is_present, rows, 0), count, count == 0


def _pick(rows: ArrayLike, count: Any, position: ArrayLike) -> ArrayLike:
    return take_along(rows, cast(np.maximum(np.minimum(position, count - 1), 0), np.int64))


def _median(original: Any, *, skips_nan: bool) -> None:
    @implements(original)
    def median(
        a: ArrayLike,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> ArrayLike:
        x = as_array(a)
        if 0 in x._shape:
            return mean(x, axis, keepdims=keepdims)
        axes = as_axes(axis, x.ndim, strict=True)
        rows, count, is_nan = _sample_counts(sort(_as_rows(x, axes)), skips_nan)
        if not np.ndim(count):
            result = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1, keepdims=True)
        else:
            middles = _pick(rows, count, (count - np.array([1, 0])) // 2)
            is_distinct = (count % 2 == 0) | np.array([True, False])
            result = mean(middles, -1, keepdims=True, where=is_distinct)
        result = result if is_nan is None else where(is_nan, np.nan, result)
        return result.reshape(kept_shape(x.shape, axes) if keepdims else rows.shape[:-1])


_median(np.median, skips_nan=False)
_median(np.nanmedian, skips_nan=True)


def _interpolated(
    rows: ArrayLike, count: Any, position: ArrayLike, fraction_dtype: Any
) -> ArrayLike:
    below = np.floor(position)
    # At the very end, the slope in the quantile is that of the last piece.
    below = where((position == count - 1) & (count > 1), below - 1, below)
    low, high = _pick(rows, count, below), _pick(rows, count, below + 1)
    fraction, rest = (cast(f, fraction_dtype) for f in (position - below, 1 - (position - below)))
    rise = high - low
    return where(fraction < 0.5, low + rise * fraction, high - rise * rest)


def _unweighted(rows: ArrayLike, count: Any, q: ArrayLike, method: str, is_weak: bool) -> ArrayLike:
    if method not in _DISCRETE | _CONTINUOUS:
        known = ", ".join(_CONTINUOUS | _DISCRETE)
        raise InvalidValueError(f"{method!r} is not a valid method. Use one of: {known}")
    size = count if type(count) is int else cast(count, np.result_type(q.dtype, 1.0))
    position = (_DISCRETE | _CONTINUOUS)[method](size, q)
    if method in _DISCRETE or (method == "linear" and not is_inexact(q.dtype)):
        return _pick(rows, count, position)
    dtype = np.result_type(rows.dtype, 1.0) if is_weak else position.dtype
    return _interpolated(rows, count, position, dtype)


def _weighted_position(weights: ArrayLike, q: ArrayLike, is_nan: ArrayLike) -> ArrayLike:
    """The first sample of any weight at which the weights so far reach the share `q`."""
    so_far = np.cumsum(require(weights, ~(weights < 0), "Weights must be non-negative."), -1, float)
    total = so_far[..., -1:] if is_nan is None else where(is_nan, 1, so_far[..., -1:])
    message = "Weights included NaN, inf or were all zero."
    shares = so_far / require(total, np.isfinite(total) & (total > 0), message)
    shares = cast(shares, q.dtype if is_inexact(q.dtype) else float)[..., None, :]
    return ((shares < q[:, None]) | (shares == 0)).sum(-1)


def _quantile(original: Any, *, whole: int, skips_nan: bool) -> None:
    @implements(original)
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike = None,
    ) -> ArrayLike:
        x, shares = as_array(a), as_array(q).ravel()
        if x.dtype.kind == "c":
            raise DtypeError("a must be an array of real numbers")
        if as_array(q).ndim > 2:
            raise ShapeError("q must be a scalar or 1d")
        message = f"{original.__name__} needs q in the range [0, {whole}], not {{}}"
        shares = require(shares, (shares >= 0) & (shares <= whole), message)
        shares = shares / whole if whole != 1 else shares
        if skips_nan and not x.size:
            return mean(x, axis, keepdims=keepdims)
        axes = as_axes(axis, x.ndim, strict=True)
        rows = _as_rows(x, axes)
        if not rows.shape[-1]:
            raise IndexingError(f"an empty axis has no quantiles: the shape is {x.shape}")
        ascending, count, is_nan = _sample_counts(sort(rows), skips_nan)
        if weights is None:
            result = _unweighted(ascending, count, shares, method, kind_of(q) is WEAK)
        elif method != "inverted_cdf":
            raise InvalidValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        else:
            weights = _as_rows(np.broadcast_to(aligned_weights(weights, x, axis), x.shape), axes)
            weights = where(np.isnan(rows), 0, weights) if skips_nan else weights
            weights = take_along(weights, argsort(rows))
            result = _pick(ascending, count, _weighted_position(weights, shares, is_nan))
        result = result if is_nan is None else where(is_nan, np.nan, result)
        rest = kept_shape(x.shape, axes) if keepdims else rows.shape[:-1]
        return np.moveaxis(result, -1, 0).reshape(as_array(q).shape + rest)


_quantile(np.quantile, whole=1, skips_nan=False)
_quantile(np.percentile, whole=100, skips_nan=False)
_quantile(np.nanquantile, whole=1, skips_nan=True)
_quantile(np.nanpercentile, whole=100, skips_nan=True)
