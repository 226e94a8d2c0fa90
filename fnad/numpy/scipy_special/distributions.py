"""The compiled functions behind `scipy.stats`, in terms of special functions that have rules."""

from __future__ import annotations

import math
from collections.abc import Callable

from fnad.core.types import Value
from fnad.primitives.arithmetic import floor
from fnad.primitives.elementary import exp, tan
from fnad.primitives.logic import where
from fnad.primitives.special.entropy import xlog1py, xlogy
from fnad.primitives.special.gamma import betaln
from fnad.primitives.special.incomplete import beta_density, betainc, betaincc, betaincinv


def _binomial_mass(k: Value, n: Value, p: Value) -> Value:
    return exp(xlogy(k, p) + xlog1py(n - k, -p) - betaln(k + 1, n - k + 1)) / (n + 1)


def _negative_binomial_mass(k: Value, n: Value, p: Value) -> Value:
    return exp(xlogy(n, p) + xlog1py(k, -p) - betaln(k + 1, n)) / (n + k)


def _cauchy_quantile(p: Value, loc: Value, scale: Value) -> Value:
    """Each tail is computed from its own probability, which keeps its digits."""
    tails = where(p < 0.5, -1 / tan(math.pi * p), 1 / tan(math.pi * (1 - p)))
    return loc + scale * where(abs(p - 0.5) < 0.25, tan(math.pi * (p - 0.5)), tails)


def _f_quantile(m: Value, n: Value, p: Value) -> Value:
    w = betaincinv(m / 2, n / 2, p)
    return n * w / (m * (1 - w))


FORMULAS: dict[str, Callable[..., Value]] = {
    "_beta_pdf": lambda x, a, b: beta_density(a, b, x),
    "_beta_ppf": lambda p, a, b: betaincinv(a, b, p),
    "_binom_cdf": lambda k, n, p: betaincc(floor(k) + 1, n - floor(k), p),
    "_binom_pmf": _binomial_mass,
    "_binom_sf": lambda k, n, p: betainc(floor(k) + 1, n - floor(k), p),
    "_cauchy_isf": lambda p, loc, scale: _cauchy_quantile(p, loc, -scale),
    "_cauchy_ppf": _cauchy_quantile,
    "_nbinom_cdf": lambda k, n, p: betainc(n, floor(k) + 1, p),
    "_nbinom_mean": lambda n, p: n * (1 - p) / p,
    "_nbinom_pmf": _negative_binomial_mass,
    "_nbinom_sf": lambda k, n, p: betaincc(n, floor(k) + 1, p),
    "_nbinom_variance": lambda n, p: n * (1 - p) / p**2,
    "_nbinom_skewness": lambda n, p: (2 - p) / (n * (1 - p)) ** 0.5,
    "_nbinom_kurtosis_excess": lambda n, p: 6 / n + p**2 / (n * (1 - p)),
    "fdtr": lambda m, n, x: betainc(m / 2, n / 2, m * x / (m * x + n)),
    "fdtrc": lambda m, n, x: betainc(n / 2, m / 2, n / (m * x + n)),
    "fdtri": _f_quantile,
}
