"""Special functions made of exp and log, exact at their removable singularities.

A derivative is `(result, *operands)`.
"""

from __future__ import annotations

import math

from fnad.core.types import Value
from fnad.primitives.arithmetic import hypot, is_complex, square
from fnad.primitives.elementary import exp, log, log1p, power
from fnad.primitives.logic import isnan, where
from fnad.primitives.special.scipy_ufuncs import Origin, patched, polynomial, special

_SERIES_RADIUS = 0.5
_EXPREL_SLOPE_SERIES = [(k + 1) / math.factorial(k + 2) for k in range(16)]


def _ratio(x: Value, y: Value) -> Value:
    """x / y, and 0 along all of x = 0."""
    return x / where((x == 0) & (y == 0), 1, y)


def _log_ratio(x: Value, y: Value) -> Value:
    """log(x / y), also where the quotient would overflow or round to 1."""
    close = abs(x - y) < 0.5 * y
    return patched(log(x) - log(y), close, lambda: log1p((x - y) / y))


def _exprel_derivative(y: Value, x: Value) -> Value:
    series = lambda: polynomial(x, _EXPREL_SLOPE_SERIES)
    return patched((exp(x) - y) / x, abs(x) < _SERIES_RADIUS, series)


def _boxcox_derivative_in_power(y: Value, log_x: Value, exponent: Value) -> Value:
    scaled = exponent * log_x
    series = lambda: square(log_x) * polynomial(scaled, _EXPREL_SLOPE_SERIES)
    closed_form = (where(scaled == -math.inf, 0, log_x * exp(scaled)) - y) / exponent
    return patched(closed_form, abs(scaled) < _SERIES_RADIUS, series)


def _pseudo_huber_derivative_in_delta(y: Value, delta: Value, r: Value) -> Value:
    length = hypot(delta, r)
    excess = r * _ratio(r, length + delta)  # length - delta
    return excess * _ratio(excess, length)


def _pseudo_huber_derivative_in_residual(y: Value, delta: Value, r: Value) -> Value:
    """The smaller operand stays outside the quotient, so that this cannot underflow."""
    length = hypot(delta, r)
    return where(abs(r) < delta, r * _ratio(delta, length), delta * _ratio(r, length))


def _times_log(x: Value, y: Value, logarithm: Value) -> Value:
    return where((x == 0) & ~isnan(y), 0, x * logarithm)


def _logit_expanded(p: Value) -> Value:
    return where(p < 0.25, log(p / (1 - p)), log1p((2 * p - 1) / (1 - p)))


def any_log1p(x: Value) -> Value:
    return accurate_log1p(x) if is_complex(x) else log1p(x)


logit = special("logit", lambda y, p: 1 / (p * (1 - p)), expand=_logit_expanded)
xlogy = special(
    "xlogy",
    lambda z, x, y: log(y),
    lambda z, x, y: _ratio(x, y),
    widen=False,
    expand=lambda x, y: _times_log(x, y, log(y)),
    logarithmic=True,
)
xlog1py = special(
    "xlog1py",
    lambda z, x, y: any_log1p(y),
    lambda z, x, y: _ratio(x, 1 + y),
    expand=lambda x, y: _times_log(x, y, any_log1p(y)),
)
entr = special(
    "entr",
    lambda y, x: -1 - log(x),
    widen=False,
    expand=lambda x: where(x < 0, -math.inf, _times_log(-x, x, log(x))),
    logarithmic=True,
)
rel_entr = special(
    "rel_entr",
    lambda z, x, y: 1 + _log_ratio(x, y),
    lambda z, x, y: -_ratio(x, y),
    logarithmic=True,
)
kl_div = special(
    "kl_div",
    lambda z, x, y: _log_ratio(x, y),
    lambda z, x, y: where((x == 0) & (y == 0), 1, (y - x) / y),
    logarithmic=True,
)
pseudo_huber = special(
    "pseudo_huber", _pseudo_huber_derivative_in_delta, _pseudo_huber_derivative_in_residual
)

exprel = special("exprel", _exprel_derivative)
boxcox = special(
    "boxcox",
    lambda y, x, exponent: power(x, exponent - 1),
    lambda y, x, exponent: _boxcox_derivative_in_power(y, log(x), exponent),
)
boxcox1p = special(
    "boxcox1p",
    lambda y, x, exponent: power(1 + x, exponent - 1),
    lambda y, x, exponent: _boxcox_derivative_in_power(y, log1p(x), exponent),
)

# NumPy's complex log1p loses the real part near zero, and SciPy's does not.
accurate_log1p = special("accurate_log1p", lambda y, x: 1 / (1 + x), origin=Origin("log1p", None))
lambertw = special(
    "lambertw", lambda w, *_: exp(-w) / (1 + w), "k", "tol", origin=Origin("_lambertw", None)
)
