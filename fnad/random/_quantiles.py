"""Distributions whose quantile function is elementary. A sample is that of a uniform number."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from fnad.core.types import Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import sign, sqrt
from fnad.primitives.elementary import exp, log, log1p, tan
from fnad.primitives.logic import cast, isinf, where
from fnad.random._arguments import (
    ShapeLike,
    as_key,
    as_shape,
    check_mode,
    finite,
    float_dtype,
    nonnegative,
    positive,
    real,
    require,
    sample_shape,
)
from fnad.random._boundary import sampler
from fnad.random._noise import gumbel_from, open_unit, standard_exponential, unit


@sampler
def uniform(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Value:
    """Uniform samples from `minval` up to `maxval`, differentiable in both. The default is float64.

    As in NumPy, rounding can give `maxval` itself, though never with the default bounds.
    """
    dtype = float_dtype(dtype, "uniform")
    u = unit(as_key(key), as_shape(shape), dtype)
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        return u
    low, high = (cast(real(bound, "A bound"), dtype) for bound in (minval, maxval))
    sample_shape(shape, minval=low.shape, maxval=high.shape)
    # The distance between finite bounds can overflow, but half of it cannot.
    scale = cast(where(isinf(high - low), 2, 1), dtype)
    low, high = low / scale, high / scale
    return (u * (high - low) + low) * scale


@sampler
def exponential(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Exponential samples with a mean of 1."""
    x = standard_exponential(as_key(key), as_shape(shape))
    return cast(x, float_dtype(dtype, "exponential"))


@sampler
def cauchy(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Standard Cauchy samples, with a density proportional to `1 / (1 + x**2)`."""
    u = open_unit(as_key(key), as_shape(shape))
    return cast(tan(math.pi * (u - 0.5)), float_dtype(dtype, "cauchy"))


@sampler
def laplace(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Standard Laplace samples, with the density `exp(-abs(x)) / 2`."""
    centred = 2 * open_unit(as_key(key), as_shape(shape)) - 1
    return cast(sign(centred) * log1p(-abs(centred)), float_dtype(dtype, "laplace"))


@sampler
def logistic(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Standard logistic samples, whose distribution function is `1 / (1 + exp(-x))`."""
    u = open_unit(as_key(key), as_shape(shape))
    return cast(log(u / (1 - u)), float_dtype(dtype, "logistic"))


@sampler
def gumbel(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None, mode: str | None = None
) -> Value:
    """Standard Gumbel samples, whose distribution function is `exp(-exp(-x))`.

    `mode` is accepted as in JAX, and has no effect.
    """
    check_mode(mode)
    return cast(gumbel_from(open_unit(as_key(key), as_shape(shape))), float_dtype(dtype, "gumbel"))


@sampler
def pareto(
    key: ArrayLike, b: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Pareto samples, with the density `b / x**(b + 1)` from 1 on."""
    b = positive(b, "`b` of pareto")
    x = exp(standard_exponential(as_key(key), sample_shape(shape, b=b.shape)) / b)
    return cast(x, float_dtype(dtype, "pareto"))


@sampler
def rayleigh(
    key: ArrayLike, scale: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Rayleigh samples: the length of a vector of two normals with the deviation `scale`."""
    scale = nonnegative(scale, "`scale` of rayleigh")
    u = open_unit(as_key(key), sample_shape(shape, scale=scale.shape))
    return cast(scale * sqrt(-2 * log(u)), float_dtype(dtype, "rayleigh"))


@sampler
def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
) -> Value:
    """Weibull samples, whose survival function is `exp(-(x / scale)**concentration)`."""
    scale = nonnegative(scale, "`scale` of weibull_min")
    power = positive(concentration, "`concentration` of weibull_min")
    shape = sample_shape(as_shape(shape) or None, scale=scale.shape, concentration=power.shape)
    x = scale * exp(log(standard_exponential(as_key(key), shape)) / power)
    return cast(x, float_dtype(dtype, "weibull_min"))


@sampler
def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """Samples whose density rises in a line from `left` to `mode`, and falls to `right`."""
    left, right = finite(left, "`left` of triangular"), finite(right, "`right` of triangular")
    mode = finite(mode, "`mode` of triangular")
    shape = sample_shape(shape, left=left.shape, mode=mode.shape, right=right.shape)
    left = require(left, left < right, "`left` of triangular is {}, which is not below `right`.")
    message = "`mode` of triangular is {}, which is not between `left` and `right`."
    mode = require(mode, (left <= mode) & (mode <= right), message)
    u, width = open_unit(as_key(key), shape), right - left
    peak = (mode - left) / width
    rises = u < peak
    distance = width * sqrt(where(rises, u * peak, (1 - u) * (1 - peak)))
    return cast(where(rises, left + distance, right - distance), float_dtype(dtype, "triangular"))
