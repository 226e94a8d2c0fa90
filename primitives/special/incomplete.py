"""The incomplete gamma and beta functions, and their inverses.

A derivative is `(result, *operands)`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fnad.core.traits import COSTLY
from fnad.core.types import RealArray, Value
from fnad.primitives.elementary import exp, log, power
from fnad.primitives.elementwise import elementwise, signature_of
from fnad.primitives.logic import where
from fnad.primitives.singular import at_most, outside
from fnad.primitives.special.entropy import xlog1py, xlogy
from fnad.primitives.special.gamma import betaln, digamma, gammaln, rgamma
from fnad.primitives.special.scipy_ufuncs import lacking, patched, special

# Beyond this shape the sums are too long, and an expansion in 1 / a is good to ten digits.
_LARGEST_SUMMED = 1e7

# Shape parameters must be positive, and at the ends of its support a density may be 0 or infinite.
_GAMMA_EDGES = at_most(0) + at_most(0, operand=1)
_QUANTILE_EDGES = at_most(0) + outside(0, 1, operand=1)
_BETA_EDGES = at_most(0) + at_most(0, operand=1) + outside(0, 1, operand=2)


def _gamma_density(a: Value, x: Value) -> Value:
    density = where(x == math.inf, 0, exp(xlogy(a - 1, x) - x - gammaln(a)))
    return patched(density, x == 0, lambda: power(x, a - 1) * exp(-x) * rgamma(a))


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    log_scale = betaln(a, b)
    density = exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - log_scale)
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


def _second_shape_derivative(*_: Value) -> Value:
    raise lacking("gammainc", "a", "second derivative")


# The derivative of `gammainc(a, x)` in `a`, which SciPy lacks.
gammainc_in_shape = elementwise(
    "gammainc_in_shape",
    _shape_derivative_forward,
    signature_of(np.hypot),
    _second_shape_derivative,
    lambda g, y, a, x: g * (_gamma_density(a, x) * (log(x) - digamma(a))),
    cost=COSTLY,
    singular=_GAMMA_EDGES,
)

gammainc = special(
    "gammainc",
    lambda p, a, x: gammainc_in_shape(a, x),
    lambda p, a, x: _gamma_density(a, x),
    singular=_GAMMA_EDGES,
)
gammaincc = special(
    "gammaincc",
    lambda q, a, x: -gammainc_in_shape(a, x),
    lambda q, a, x: -_gamma_density(a, x),
    singular=_GAMMA_EDGES,
)


def _quantile_in_shape(x: Value, a: Value, _: Value) -> Value:
    return where(x == 0, 0, -gammainc_in_shape(a, x) / _gamma_density(a, x))


special(
    "gammaincinv",
    _quantile_in_shape,
    lambda x, a, p: 1 / _gamma_density(a, x),
    singular=_QUANTILE_EDGES,
)
gammainccinv = special(
    "gammainccinv",
    _quantile_in_shape,
    lambda x, a, q: -1 / _gamma_density(a, x),
    singular=_QUANTILE_EDGES,
)

special("betainc", "a", "b", lambda p, a, b, x: _beta_density(a, b, x), singular=_BETA_EDGES)
special("betaincc", "a", "b", lambda q, a, b, x: -_beta_density(a, b, x), singular=_BETA_EDGES)
special("betaincinv", "a", "b", lambda x, a, b, p: 1 / _beta_density(a, b, x), singular=_BETA_EDGES)
special(
    "betainccinv", "a", "b", lambda x, a, b, q: -1 / _beta_density(a, b, x), singular=_BETA_EDGES
)


def _student_density(df: Value, t: Value) -> Value:
    return exp(-xlog1py(0.5 * (df + 1), t * t / df) - betaln(0.5 * df, 0.5) - 0.5 * log(df))


special("stdtr", "df", lambda p, df, t: _student_density(df, t), singular=at_most(0))
special("stdtrit", "df", lambda t, df, p: 1 / _student_density(df, t), singular=_QUANTILE_EDGES)
