"""Variances, weighted averages and correlations."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError, ShapeError
from fnad.core.lengths import may_match
from fnad.core.types import is_inexact, widened
from fnad.numpy._functions import reductions
from fnad.numpy._functions.elementwise import is_surely_false, require
from fnad.numpy._functions.elementwise import where as choose
from fnad.numpy._functions.reductions import count_reduced
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, shape_of
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.primitives import arithmetic
from fnad.primitives.shapes import stop_gradient


def _warn_of_no_freedom(freedom: Any) -> None:
    if type(freedom) in (int, float) and freedom <= 0:
        warnings.warn("Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=2)


def degrees_lost(ddof: Any, correction: Any) -> Any:
    """The degrees of freedom to subtract, which NumPy takes as `ddof` or as `correction`."""
    if correction is not None and ddof != 0:
        raise ArgumentError("ddof and correction can't be provided simultaneously.")
    return ddof if correction is None else correction


@implements(np.var)
def var(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: Any = None,
) -> ArrayLike:
    x = as_array(a)
    if dtype is None and not is_inexact(x.dtype):
        dtype = float
    if dtype is None and (wide := widened(x.dtype)) != x.dtype:
        options = {"where": where, "mean": mean, "correction": correction}
        return cast(var(cast(x, wide), axis, None, None, ddof, keepdims, **options), x.dtype)
    if mean is None:
        mean = reductions.mean(x, axis, dtype, None, True, where=where)
    gaps = x - mean
    if where is not True:
        gaps = choose(where, gaps, 0)
    squares = gaps.real**2 + gaps.imag**2 if gaps.dtype.kind == "c" else np.square(gaps)
    total = reductions.sum(squares, axis, dtype, None, keepdims)
    freedom = count_reduced(x, axis, keepdims, where) - degrees_lost(ddof, correction)
    _warn_of_no_freedom(freedom)
    freedom = max(freedom, 0) if type(freedom) in (int, float) else np.maximum(freedom, 0)
    return reductions.divided(total, freedom)


def root_of_variance(variance: ArrayLike) -> ArrayLike:
    """The standard deviation. As for a norm, at zero it has gradient 0 and no second derivative."""
    vanishes = variance == 0
    if variance.dtype.kind in "iuc" or is_surely_false(vanishes):
        return cast(np.sqrt(variance), variance.dtype)
    return choose(vanishes, np.hypot(variance, 0), np.sqrt(variance + vanishes))


@implements(np.std)
def std(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike = None,
    correction: Any = None,
) -> ArrayLike:
    ddof = degrees_lost(ddof, correction)
    return root_of_variance(var(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean))


def aligned_weights(weights: ArrayLike, x: ArrayLike, axis: Any) -> ArrayLike:
    """Weights for all of `x`, or for its `axis`, in a shape that broadcasts against it."""
    weights = as_array(weights)
    if may_match(weights._shape, shape_of(x)):
        return weights.reshape(x.shape)  # That checks any run-time lengths.
    if axis is None:
        raise DtypeError("Axis must be specified when shapes of a and weights differ.")
    axes = normalize_axis_tuple(axis, x.ndim)
    if not may_match(weights._shape, [shape_of(x)[i] for i in axes]):
        raise ShapeError(f"weights of shape {weights.shape} do not fit axis {axis} of {x.shape}")
    padded = weights.reshape(tuple(x.shape[i] for i in axes) + (1,) * (x.ndim - len(axes)))
    return np.moveaxis(padded, range(len(axes)), axes)


@implements(np.average)
def average(
    a: ArrayLike,
    axis: Any = None,
    weights: ArrayLike = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> ArrayLike:
    x = as_array(a)
    if weights is None:
        result = reductions.mean(x, axis, keepdims=keepdims)
        total = cast(count_reduced(x, axis), result.dtype)[()]
    else:
        weights = aligned_weights(weights, x, axis)
        dtype = np.result_type(x.dtype if is_inexact(x.dtype) else float, weights.dtype)
        weights = cast(weights, dtype)
        total = reductions.sum(weights, axis, keepdims=keepdims)
        message = "Weights sum to zero, can't be normalized"
        total = require(total, total != 0, message, "ZeroWeightError")
        result = reductions.sum(x * weights, axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape)) if returned else result


def _variables(data: ArrayLike, rowvar: bool, name: str) -> ArrayLike:
    """A matrix with a row for each variable."""
    if data.ndim > 2:
        raise ShapeError(f"{name} has more than 2 dimensions")
    return data.reshape(1, data.size) if data.ndim < 2 else data if rowvar else data.T


def _sample_weights(weights: ArrayLike, count: int, name: str) -> ArrayLike:
    weights = cast(weights, float)
    if weights.shape != (count,):  # NumPy's choice of exception.
        raise RuntimeError(f"{name} of shape {weights.shape} do not fit {count} samples")
    return require(weights, ~(weights < 0), f"{name} cannot be negative")


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike = None,
    aweights: ArrayLike = None,
    *,
    dtype: Any = None,
) -> ArrayLike:
    if ddof is not None and ddof != int(ddof):
        raise InvalidValueError("ddof must be integer")
    ddof = int(not bias) if ddof is None else ddof
    data = _variables(as_array(m), rowvar, "m")
    if y is not None:
        y = as_array(y)
        data = np.concatenate([data, _variables(y, rowvar or y.shape[:1] == (1,), "y")])
    data = cast(data, np.result_type(data.dtype, float) if dtype is None else dtype)
    count = data.shape[1]
    weights = None
    if fweights is not None:
        weights = _sample_weights(fweights, count, "fweights")
        is_whole = weights == np.rint(weights)
        weights = require(weights, is_whole, "fweights must be integer", "DtypeError")
    if aweights is not None:
        aweights = _sample_weights(aweights, count, "aweights")
        weights = aweights if weights is None else weights * aweights
    gaps = cast(data - average(data, 1, weights, keepdims=True), data.dtype)
    total = count if weights is None else weights.sum()
    freedom = total - (ddof if aweights is None else ddof * (weights * aweights).sum() / total)
    _warn_of_no_freedom(freedom)
    products = gaps @ (gaps if weights is None else gaps * weights).T.conj()
    return reductions.divided(products, np.maximum(freedom, 0)).squeeze()


@implements(np.corrcoef)
def corrcoef(
    x: ArrayLike, y: ArrayLike = None, rowvar: bool = True, *, dtype: Any = None
) -> ArrayLike:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spreads = np.sqrt(c[np.diag_indices(len(c))].real)
    c = c / spreads[:, None] / spreads

    def bounded(part: ArrayLike) -> ArrayLike:
        """Only rounding can take it past 1, so the clipping must not count in derivatives."""
        return part - apply(stop_gradient, choose(abs(part) > 1, part - np.sign(part), 0))

    if c.dtype.kind == "c":
        return elementwise(arithmetic.make_complex, bounded(c.real), bounded(c.imag))
    return bounded(c)
