"""The normal distribution, whole and truncated, and those that are made of normal samples."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from fnad.core.types import DType, Shape, Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import maximum, minimum, sqrt
from fnad.primitives.elementary import exp, expm1, log, log1p, logaddexp
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import stop_gradient
from fnad.primitives.special.normal import log_ndtr, ndtri_exp
from fnad.primitives.special.scipy_ufuncs import patched
from fnad.primitives.sums import reduce_sum
from fnad.random._arguments import (
    ShapeLike,
    as_key,
    as_shape,
    double,
    finite,
    float_dtype,
    nonnegative,
    positive,
    require,
    sample_shape,
)
from fnad.random._boundary import sampler
from fnad.random._implicit import wald_drift
from fnad.random._keys import pair
from fnad.random._noise import open_unit, random_sign, standard_normal

# No sample lies this far beyond a truncated normal's mode, so a bound can be moved in to there.
_UNREACHED = 40
# An interval this narrow, or this far out, has its mass where the distribution function has few
# digits to tell points apart. But there the density is exponential, to eight digits or more.
_NARROW, _FAR = 1e-5, 1e4


def normal_dtype(dtype: DTypeLike | None, name: str) -> DType:
    return np.dtype(dtype) if np.dtype(dtype).kind == "c" else float_dtype(dtype, name)


@sampler
def normal(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Standard normal samples, float64 by default. Complex ones have a total variance of 1."""
    return standard_normal(as_key(key), as_shape(shape), normal_dtype(dtype, "normal"))


@sampler
def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """Samples whose logarithm is normal, with a mean of 0 and the deviation `sigma`."""
    sigma = nonnegative(sigma, "`sigma` of lognormal")
    z = standard_normal(as_key(key), sample_shape(shape, sigma=sigma.shape))
    return cast(exp(sigma * z), float_dtype(dtype, "lognormal"))


@sampler
def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """Standard normal samples, given that they lie from `lower` to `upper`.

    The bounds may be infinite, or far out in a tail. Rounding can give a bound itself.
    """
    lower, upper = (double(bound, "A bound of truncated_normal") for bound in (lower, upper))
    u = open_unit(as_key(key), sample_shape(shape, lower=lower.shape, upper=upper.shape))
    message = "`lower` of truncated_normal is {}, which is not below `upper`."
    lower = require(lower, lower < upper, message)
    mirrored = lower < -upper
    low, high = where(mirrored, -upper, lower), where(mirrored, -lower, upper)
    x = _truncated_quantile(where(mirrored, 1 - u, u), low, high)
    return cast(where(mirrored, -x, x), float_dtype(dtype, "truncated_normal"))


def _truncated_quantile(u: Value, low: Value, high: Value) -> Value:
    """For `low >= -high`, so that any tail is the upper one, whose area keeps all its digits."""
    low, high = maximum(low, -_UNREACHED), minimum(high, maximum(low, 0) + _UNREACHED)
    exponential = (high - low < _NARROW) | (low > _FAR)
    ends = where(exponential, 0, low), where(exponential, 1, high)
    log_area = logaddexp(log1p(-u) + log_ndtr(-ends[0]), log(u) + log_ndtr(-ends[1]))
    x = patched(-ndtri_exp(log_area), exponential, _exponential_quantile, u, low, high)
    # Rounding may have crossed a bound. `maximum` would split the derivative at a tie.
    return where(x < low, low, where(x > high, high, x))


def _exponential_quantile(u: Value, low: Value, high: Value) -> Value:
    """For a density proportional to exp(-low * x), from `low` to `high`."""
    flat = abs(low * (high - low)) < 1e-8
    rate = where(flat, 1, low)
    return low + where(flat, u * (high - low), -log1p(u * expm1(-rate * (high - low))) / rate)


def _maxwell(key: Value, shape: Shape) -> Value:
    z = standard_normal(key, (*shape, 3))
    return sqrt(reduce_sum(z * z, axes=(len(shape),)))


@sampler
def maxwell(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Maxwell samples: the length of a vector of three standard normals."""
    return cast(_maxwell(as_key(key), as_shape(shape)), float_dtype(dtype, "maxwell"))


@sampler
def double_sided_maxwell(
    key: ArrayLike,
    loc: ArrayLike,
    scale: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
) -> Value:
    """`loc + scale * x`, where `x` is a sample of `maxwell` with a random sign."""
    loc = finite(loc, "`loc` of double_sided_maxwell")
    scale = nonnegative(scale, "`scale` of double_sided_maxwell")
    shape = sample_shape(as_shape(shape) or None, loc=loc.shape, scale=scale.shape)
    size_key, sign_key = pair(as_key(key))
    x = loc + scale * random_sign(sign_key, shape) * _maxwell(size_key, shape)
    return cast(x, float_dtype(dtype, "double_sided_maxwell"))


@sampler
def wald(
    key: ArrayLike, mean: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Inverse Gaussian samples, with the given `mean` and the variance `mean**3`."""
    mean = positive(mean, "`mean` of wald")
    shape, (normal_key, side_key) = sample_shape(shape, mean=mean.shape), pair(as_key(key))
    # Michael, Schucany and Haas (1976): (x - mean)² / (mean² x) is a squared normal. Of the two
    # solutions, mean / ratio and mean * ratio, the first has the odds `ratio`.
    fixed, z = stop_gradient(mean), standard_normal(normal_key, shape)
    half = fixed * z * z / 2
    ratio = 1 + half + sqrt(half) * sqrt(2 + half)
    x = where(open_unit(side_key, shape) <= ratio / (1 + ratio), fixed / ratio, fixed * ratio)
    return cast(x * exp(wald_drift(mean, log(x))), float_dtype(dtype, "wald"))
