"""Counting into bins. Derivatives flow to weights and to edges: counts are piecewise constant."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, InvalidValueError, ShapeError
from fnad.core.types import ArrayType, Value, is_inexact
from fnad.numpy._functions.elementwise import as_operand, has_value, require, where
from fnad.numpy._functions.sorting import searchsorted
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, concrete
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives import gathering, shapes


def _tally(weights: Value, *positions: Value, shape: tuple[int, ...]) -> Value:
    zeros = shapes.full_like(ArrayType(shape, weights.dtype), 0)
    return gathering.scatter(zeros, weights, *positions, axes=tuple(range(len(shape))), mode="add")


def _weights_for(weights: ArrayLike, shape: tuple[int, ...], dtype: Any = None) -> ArrayLike:
    """The weight of each sample, flat, or one count for all."""
    if weights is None:
        return np.intp(1)
    if (weights := as_array(weights)).shape != shape:
        raise ShapeError(f"weights of shape {weights.shape} do not fit samples of shape {shape}")
    return weights.ravel() if dtype is None else weights.ravel().astype(dtype, casting="safe")


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike = None, minlength: int = 0) -> ArrayLike:
    labels, length = as_array(x), operator.index(minlength)
    if labels.dtype.kind not in "biu" and labels.size:
        raise DtypeError(f"bincount needs integers, not {labels.dtype}")
    if labels.ndim != 1 or length < 0:
        raise ShapeError(f"bincount needs a 1-D array and minlength >= 0: {labels.shape}, {length}")
    labels = cast(labels, np.int64)
    labels = require(labels, labels >= 0, "bincount cannot count the negative value {}")
    if has_value(labels) or not length:
        cure = "Give a minlength above every value."
        values = concrete(labels, "The length of np.bincount's result", cure)
        length = max(length, int(values.max(initial=-1)) + 1)
    else:
        message = f"Under jit or vmap, bincount needs a minlength above {{}}, but it is {length}."
        labels = require(labels, labels < length, message)
    return apply(_tally, _weights_for(weights, labels.shape, float), labels, shape=(length,))


def _outer_edges(x: ArrayLike, span: Any) -> tuple[ArrayLike, ArrayLike]:
    if span is None:
        span = (x.min(), x.max()) if x.size else (0, 1)
    low, high = map(as_operand, span)
    is_valid = (low <= high) & np.isfinite(low) & np.isfinite(high)
    margin = require(low == high, is_valid, "A histogram needs a finite range with min <= max.")
    if has_value(margin):
        return (low - 0.5, high + 0.5) if margin else (low, high)
    return where(margin, low - 0.5, low), where(margin, high + 0.5, high)


def _edges(x: ArrayLike, bins: Any, span: Any, *, like_samples: bool) -> ArrayLike:
    """The edges for the flat samples `x`. With `like_samples`, computed ones follow its dtype."""
    if isinstance(bins, str):
        purpose, cure = f"The number of bins by the rule {bins!r}", "Give the number or the edges."
        known_span = None if span is None else tuple(concrete(span, purpose, cure))
        bins = len(np.histogram_bin_edges(concrete(x, purpose, cure), bins, known_span)) - 1
    if (edges := as_array(bins)).ndim > 1:
        raise ShapeError("`bins` must be 1d, when an array")
    if edges.ndim:
        return require(edges, ~np.any(edges[:-1] > edges[1:]), "`bins` must increase monotonically")
    if (count := operator.index(bins)) < 1:
        raise InvalidValueError("`bins` must be positive, when an integer")
    low, high = _outer_edges(x, span)
    dtype = np.result_type(low, high, x) if like_samples else np.result_type(low, high, 1.0)
    edges = as_array(np.linspace(low, high, count + 1))
    edges = cast(edges, dtype if is_inexact(dtype) else float)
    message = f"Too many bins for data range. Cannot create {count} finite-sized bins."
    return require(edges, np.all(edges[:-1] < edges[1:]), message) if like_samples else edges


def _bins_of(x: ArrayLike, edges: ArrayLike, *, is_uniform: bool) -> ArrayLike:
    """How many edges each sample has reached. The last bin includes its upper edge."""
    count = len(edges) - 1
    if not is_uniform:
        return searchsorted(edges, x, "right") - (x == edges[-1])
    # As in NumPy, arithmetic finds the bin, and its two edges mend any error of rounding.
    x, low, high = x.astype(edges.dtype), edges[0], edges[-1]
    is_inside = (x >= low) & (x <= high)
    wide = np.result_type(edges.dtype, float)
    offset = cast(where(is_inside, x, low), wide) / 2 - cast(low, wide) / 2
    span = cast(high, wide) / 2 - cast(low, wide) / 2
    guess = np.minimum((offset / span * count).astype(np.intp), count - 1)
    mended = guess + 1 - (x < edges[guess]) + ((x >= edges[1:][guess]) & (guess < count - 1))
    return where(is_inside, mended, 0)


def _binned(bins: Sequence[ArrayLike], edges: Sequence[ArrayLike], weights: ArrayLike) -> Any:
    """The total weight in each cell. A bin at each end of each axis takes the outliers."""
    totals = apply(_tally, weights, *bins, shape=tuple(len(e) + 1 for e in edges))
    return totals[(slice(1, -1),) * len(edges)]


def _density(totals: ArrayLike, edges: Sequence[ArrayLike]) -> ArrayLike:
    result = totals
    for axis, along in enumerate(edges):
        result = result / cast(np.diff(along), float).reshape(-1, *[1] * (len(edges) - axis - 1))
    return result / totals.sum()


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike = None
) -> ArrayLike:
    x = as_array(a)
    _weights_for(weights, x.shape)
    if isinstance(bins, str) and weights is not None:
        raise DtypeError("The number of bins cannot be estimated for weighted data")
    x = cast(x, np.uint8) if x.dtype == bool else x
    return _edges(x.ravel(), bins, range, like_samples=True)


@implements(np.histogram)
def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ArrayLike, ArrayLike]:
    x = as_array(a)
    edges = histogram_bin_edges(x, bins, range, weights)
    weights = _weights_for(weights, x.shape)
    # Single precision would lose the digits of a long running sum.
    wide = np.result_type(weights.dtype, float) if is_inexact(weights.dtype) else weights.dtype
    found = _bins_of(x.ravel(), edges, is_uniform=isinstance(bins, str) or not np.ndim(bins))
    totals = cast(_binned([found], [edges], cast(weights, wide)), weights.dtype)
    return _density(totals, [edges]) if density else totals, edges


@implements(np.histogramdd)
def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ArrayLike, list[ArrayLike]]:
    points = as_array(sample)
    if points.ndim > 2:
        raise ShapeError(f"the sample must have at most 2 dimensions, not shape {points.shape}")
    has_rows = hasattr(sample, "shape")
    columns = [points.ravel()] if points.ndim < 2 else list(points.T if has_rows else points)
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    spans = [None] * len(columns) if range is None else range
    if not len(bins) == len(spans) == len(columns):
        raise ShapeError(f"`bins` and `range` need an entry for each of {len(columns)} dimensions")
    edges = [_edges(*axis, like_samples=False) for axis in zip(columns, bins, spans)]
    found = [_bins_of(x, along, is_uniform=False) for x, along in zip(columns, edges)]
    totals = cast(_binned(found, edges, _weights_for(weights, columns[0].shape, float)), float)
    return _density(totals, edges) if density else totals, edges


@implements(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike = None,
) -> tuple[ArrayLike, ...]:
    if np.iterable(bins) and len(list(bins)) not in (1, 2):
        bins = [bins, bins]
    totals, edges = histogramdd(np.stack([as_array(x), y], 1), bins, range, density, weights)
    return totals, *edges
