"""The incomplete gamma and beta functions, and their inverses.

A derivative is `(result, *operands)`.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive
from fnad.core.traits import COSTLY
from fnad.core.types import RealArray, Value
from fnad.primitives.arithmetic import nonzero, sqrt
from fnad.primitives.elementary import exp, log, log1p, power
from fnad.primitives.elementwise import elementwise, signature_of
from fnad.primitives.logic import where
from fnad.primitives.special.entropy import xlog1py, xlogy
from fnad.primitives.special.gamma import betaln, digamma, gammaln, rgamma
from fnad.primitives.special.parameters import slope_in
from fnad.primitives.special.scipy_ufuncs import patched, special

# Beyond this shape the sums are too long, and an expansion in 1 / a is good to ten digits.
_LARGEST_SUMMED = 1e7

# Shape parameters must be positive, and at the ends of its support a density may be 0 or infinite.


def _log_density_by_stirling(a: Value, x: Value) -> Value:
    """For a large shape, where the terms of the plain formula nearly cancel."""
    gap = (x - a) / a
    return a * (log1p(gap) - gap) + _stirling_scale(a) - log(x)


def _stirling_scale(a: Value) -> Value:
    """`a * log(a) - a - gammaln(a)`, for a large `a`."""
    return 0.5 * log(a / (2 * math.pi)) - (1 / 12 - 1 / (360 * a * a)) / a


def _gamma_density(a: Value, x: Value) -> Value:
    plain = xlogy(a - 1, x) - x - gammaln(a)
    logarithm = patched(plain, (a > 1000) & (x > 1), _log_density_by_stirling, a, x)
    density = where(x == math.inf, 0, exp(logarithm))
    return patched(density, x == 0, lambda: power(x, a - 1) * exp(-x) * rgamma(a))


def _log_beta_density_by_stirling(a: Value, b: Value, x: Value) -> Value:
    """For two large shapes. The gaps from the mean are relative, and their own terms cancel."""
    shift = x * b - (1 - x) * a
    first, second = shift / a, -shift / b
    peak = _stirling_scale(a) + _stirling_scale(b) - _stirling_scale(a + b) - log(x) - log1p(-x)
    return a * (log1p(first) - first) + b * (log1p(second) - second) + peak


def beta_density(a: Value, b: Value, x: Value) -> Value:
    log_scale = betaln(a, b)
    plain = xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_scale
    is_sharp = (a > 1000) & (b > 1000) & (x > 0) & (x < 1)
    density = exp(patched(plain, is_sharp, _log_beta_density_by_stirling, a, b, x))
    at_end = lambda: power(x, a - 1) * power(1 - x, b - 1) * exp(-log_scale)
    return patched(density, (x == 0) | (x == 1), at_end)


def _term_count(a: RealArray) -> int:
    return int(120 + 10 * math.sqrt(a.max()))


def _from_series(xp: Any, a: RealArray, x: RealArray) -> RealArray:
    """Differentiates the power series of P(a, x), DLMF 8.7.1, term by term."""
    term: RealArray = 1.0
    total = term
    harmonic = weighted = 0.0
    for n in range(1, _term_count(a)):
        term, harmonic = term * x / (a + n), harmonic + 1 / (a + n)
        total, weighted = total + term, weighted + term * harmonic
        if n % 8 == 0 and not (term > 1e-18).any():
            break
    return gammainc.forward(xp, a, x) * (xp.log(x) - digamma.forward(xp, a + 1) - weighted / total)


def _from_fraction(xp: Any, a: RealArray, x: RealArray) -> RealArray:
    """Differentiates Legendre's continued fraction for Q(a, x), from its tail upwards."""
    fraction, slope = math.inf, 0.0
    for n in range(_term_count(a), 0, -1):
        quotient = n * (a - n) / fraction
        slope = (n - quotient * slope) / fraction - 1
        fraction = x - a + (2 * n - 1) + quotient
    return -gammaincc.forward(xp, a, x) * (xp.log(x) - digamma.forward(xp, a) - slope / fraction)


def _from_expansion(xp: Any, a: RealArray, x: RealArray) -> RealArray:
    """The leading terms of Temme's uniform expansion, through the normal density."""
    gap = (x - a) / a
    # gap - log(1 + gap), wherever the density does not underflow.
    exponent = sum((-gap.clip(-0.1, 0.1)) ** k / k for k in range(2, 12))
    log_ratio = xp.where(gap == 0, 1, xp.log1p(gap.clip(-0.1, 0.1)) / gap)
    return -xp.exp(-a * exponent) / xp.sqrt(2 * math.pi * a) * log_ratio * (1 + 1 / (12 * a))


def _shape_derivative_forward(xp: Any, a: RealArray, x: RealArray) -> RealArray:
    dtype = xp.result_type(a, x, np.float16)
    a, x = xp.broadcast_arrays(xp.asarray(a, float), xp.asarray(x, float))
    out = xp.where((a > 0) & (x >= 0), 0.0, math.nan)
    inside = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    summed = inside & (a < _LARGEST_SUMMED)
    for method, chosen in (
        (_from_series, summed & (x < a + 1)),
        (_from_fraction, summed & (x >= a + 1)),
        (_from_expansion, inside & ~summed),
    ):
        if chosen.any():
            with np.errstate(all="ignore"):
                out[chosen] = method(xp, a[chosen], x[chosen])
    return out.astype(dtype)


def _rate(a: Value, score: Value) -> Value:
    """How fast a tail varies in a shape `a`, given the slope of the density's logarithm in that."""
    return abs(score) + 4 / a + 1 / sqrt(a)


def _second_shape_derivative(g: Value, y: Value, a: Value, x: Value) -> Value:
    slope = slope_in(lambda a: gammainc_in_shape(a, x), a, _rate(a, log(x) - digamma(a)))
    return g * where((x == 0) | (x == math.inf), 0, slope)


# The derivative of `gammainc(a, x)` in `a`, which SciPy lacks.
gammainc_in_shape: Primitive = elementwise(
    "gammainc_in_shape",
    _shape_derivative_forward,
    signature_of(np.hypot),
    _second_shape_derivative,
    lambda g, y, a, x: g * (_gamma_density(a, x) * (log(x) - digamma(a))),
    cost=COSTLY,
)

gammainc = special(
    "gammainc", lambda p, a, x: gammainc_in_shape(a, x), lambda p, a, x: _gamma_density(a, x)
)
gammaincc = special(
    "gammaincc", lambda q, a, x: -gammainc_in_shape(a, x), lambda q, a, x: -_gamma_density(a, x)
)


def _quantile_in_shape(x: Value, a: Value, _: Value) -> Value:
    return where(x == 0, 0, -gammainc_in_shape(a, x) / _gamma_density(a, x))


special("gammaincinv", _quantile_in_shape, lambda x, a, p: 1 / _gamma_density(a, x))
gammainccinv = special(
    "gammainccinv", _quantile_in_shape, lambda x, a, q: -1 / _gamma_density(a, x)
)


def _beta_in_shape(which: int, a: Value, b: Value, x: Value) -> Value:
    """The derivative of `betainc` in `a` or in `b`. Only the smaller tail has all its digits."""
    shape, is_left = (a, b)[which], x < a / (a + b)

    def smaller_tail(moved: Value) -> Value:
        shapes = (a, moved) if which else (moved, b)
        return where(is_left, betainc(*shapes, x), -betaincc(*shapes, x))

    score = (log1p(-x) if which else log(x)) - digamma(shape) + digamma(a + b)
    return where((x == 0) | (x == 1), 0, slope_in(smaller_tail, shape, _rate(shape, score)))


_beta_in_first, _beta_in_second = (functools.partial(_beta_in_shape, which) for which in (0, 1))


def _beta_tail(name: str, sign: int) -> Primitive:
    slopes = _beta_in_first, _beta_in_second, beta_density
    derivatives = [lambda _, *args, slope=slope: sign * slope(*args) for slope in slopes]
    return special(name, *derivatives)


def _beta_quantile(name: str, sign: int) -> Primitive:
    return special(
        name,
        lambda x, a, b, _: -_beta_in_first(a, b, x) / nonzero(beta_density(a, b, x)),
        lambda x, a, b, _: -_beta_in_second(a, b, x) / nonzero(beta_density(a, b, x)),
        lambda x, a, b, _: sign / beta_density(a, b, x),
    )


betainc, betaincc = _beta_tail("betainc", 1), _beta_tail("betaincc", -1)
betaincinv = _beta_quantile("betaincinv", 1)
_beta_quantile("betainccinv", -1)


def _student_density(df: Value, t: Value) -> Value:
    return exp(-xlog1py(0.5 * (df + 1), t * t / df) - betaln(0.5 * df, 0.5) - 0.5 * log(df))


def _student_in_freedom(df: Value, t: Value) -> Value:
    # With many degrees of freedom it hardly changes, so the step may grow with them.
    rate = 4 / df + (log1p(t * t / df) - t * t / (df + t * t)) / 2
    slope = slope_in(lambda df: stdtr(df, -abs(t)), df, rate)
    return where((abs(t) == math.inf) | (df == math.inf), 0, where(t < 0, slope, -slope))


stdtr: Primitive = special(
    "stdtr", lambda p, df, t: _student_in_freedom(df, t), lambda p, df, t: _student_density(df, t)
)
special(
    "stdtrit",
    lambda t, df, p: -_student_in_freedom(df, t) / _student_density(df, t),
    lambda t, df, p: 1 / _student_density(df, t),
)
