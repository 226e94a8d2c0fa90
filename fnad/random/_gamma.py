"""The gamma distribution, and those that are made of gamma samples.

A small shape gives samples that underflow, so ratios are taken of their logarithms.
"""

from __future__ import annotations

from numpy.typing import DTypeLike

from fnad.core.types import BOOL, ArrayType, Shape, Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import sqrt
from fnad.primitives.elementary import exp, expit, log
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import full_like, stop_gradient
from fnad.random._arguments import ShapeLike, as_key, as_shape, float_dtype, positive, sample_shape
from fnad.random._boundary import compiled, sampler
from fnad.random._implicit import gamma_drift
from fnad.random._keys import pair
from fnad.random._noise import open_unit, random_sign, standard_normal
from fnad.random._rejection import first_accepted, log1p_minus


def _marsaglia_tsang(key: Value, a: Value, shape: Shape) -> Value:
    """Gamma samples for a ≥ 1 ("A simple method for generating gamma variables", 2000)."""
    d = a - 1 / 3

    def propose(first: Value, second: Value) -> tuple[Value, Value]:
        z = standard_normal(key, shape, stream=first)
        y = z / (3 * sqrt(d))
        # The paper's z² / 2 + d (1 - v + log v) for v = (1 + y)³, with the 1 - v cancelled.
        log_chance = z * z / 2 + d * (3 * log1p_minus(y) - y * y * (3 + y))
        rejected = (y <= -1) | (log(open_unit(key, shape, second)) > log_chance)
        return d * ((1 + y) * (1 + y) * (1 + y)), rejected

    return first_accepted(propose, full_like(ArrayType(shape, BOOL), True))


@compiled
def _gamma_and_log(key: Value, a: Value, *, shape: Shape) -> tuple[Value, Value]:
    """Gamma samples, and their logarithms. For a < 1, Gamma(a) is Gamma(a + 1) U**(1 / a)."""
    fixed = stop_gradient(a)
    raised = _marsaglia_tsang(key, where(fixed < 1, fixed + 1, fixed), shape)
    log_factor = where(fixed < 1, log(open_unit(key, shape)) / fixed, 0)
    log_sample = log(raised) + log_factor
    drift = gamma_drift(a, log_sample)
    return raised * exp(log_factor + drift), log_sample + drift


def standard_gamma(key: Value, a: Value, shape: Shape) -> Value:
    return _gamma_and_log(key, a, shape=shape)[0]


def log_gamma(key: Value, a: Value, shape: Shape) -> Value:
    return _gamma_and_log(key, a, shape=shape)[1]


def _log_mean_square(key: Value, df: Value, shape: Shape) -> Value:
    """The logarithm of a chi-square sample over its degrees of freedom."""
    return log_gamma(key, df / 2, shape) - log(df / 2)


def power_exponential(key: Value, p: Value, shape: Shape) -> tuple[Value, Value]:
    """Samples with a density proportional to exp(-|x|**p), as their signs and log(|x|**p)."""
    size_key, sign_key = pair(key)
    return random_sign(sign_key, shape), log_gamma(size_key, 1 / p, shape)


@sampler
def gamma(
    key: ArrayLike, a: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Gamma samples, with a density proportional to `x**(a - 1) * exp(-x)`.

    Divide them by a rate if there is one. For a small `a` they underflow to 0: see `loggamma`.
    """
    a = positive(a, "`a` of gamma")
    x = standard_gamma(as_key(key), a, sample_shape(shape, a=a.shape))
    return cast(x, float_dtype(dtype, "gamma"))


@sampler
def loggamma(
    key: ArrayLike, a: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """The logarithms of the samples of `gamma`, accurate also where those underflow."""
    a = positive(a, "`a` of loggamma")
    x = log_gamma(as_key(key), a, sample_shape(shape, a=a.shape))
    return cast(x, float_dtype(dtype, "loggamma"))


@sampler
def chisquare(
    key: ArrayLike, df: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Chi-square samples with `df` degrees of freedom."""
    df = positive(df, "`df` of chisquare")
    x = 2 * standard_gamma(as_key(key), df / 2, sample_shape(shape, df=df.shape))
    return cast(x, float_dtype(dtype, "chisquare"))


@sampler
def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """Beta samples, with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    a, b = positive(a, "`a` of beta"), positive(b, "`b` of beta")
    shape, (a_key, b_key) = sample_shape(shape, a=a.shape, b=b.shape), pair(as_key(key))
    x = expit(log_gamma(a_key, a, shape) - log_gamma(b_key, b, shape))
    return cast(x, float_dtype(dtype, "beta"))


@sampler
def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """Samples of the F distribution, with `dfnum` and `dfden` degrees of freedom."""
    dfnum, dfden = positive(dfnum, "`dfnum` of f"), positive(dfden, "`dfden` of f")
    shape = sample_shape(shape, dfnum=dfnum.shape, dfden=dfden.shape)
    top_key, bottom_key = pair(as_key(key))
    x = exp(_log_mean_square(top_key, dfnum, shape) - _log_mean_square(bottom_key, dfden, shape))
    return cast(x, float_dtype(dtype, "f"))


@sampler
def t(
    key: ArrayLike, df: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Samples of Student's t distribution, with `df` degrees of freedom."""
    df = positive(df, "`df` of t")
    shape, (normal_key, scale_key) = sample_shape(shape, df=df.shape), pair(as_key(key))
    x = standard_normal(normal_key, shape) * exp(-_log_mean_square(scale_key, df, shape) / 2)
    return cast(x, float_dtype(dtype, "t"))


@sampler
def generalized_normal(
    key: ArrayLike, p: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None
) -> Value:
    """Samples with a density proportional to `exp(-abs(x)**p)`."""
    p = positive(p, "`p` of generalized_normal")
    shape = sample_shape(as_shape(shape) or None, p=p.shape)
    signs, log_powers = power_exponential(as_key(key), p, shape)
    return cast(signs * exp(log_powers / p), float_dtype(dtype, "generalized_normal"))
