"""The gamma and beta functions and their kin. A derivative is `(result, *operands)`."""

from __future__ import annotations

import math
from collections.abc import Callable

from fnad.core.primitive import Primitive
from fnad.core.types import Value
from fnad.primitives.arithmetic import is_complex, real, rint, square
from fnad.primitives.elementary import cos, log, log1p, power, sin
from fnad.primitives.logic import require, where
from fnad.primitives.special.scipy_ufuncs import Origin, patched, polynomial, special

# B(2), B(4), ... With these, Stirling's series is exact to double precision from `_SHIFT` on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 10


def _reduced_angle(x: Value) -> tuple[Value, Value]:
    """`(angle, sign)` with πx = angle + nπ and sign = (-1)^n, so that sin(πx) has exact zeros."""
    nearest = rint(real(x))
    return math.pi * (x - nearest), 1 - 2 * (nearest % 2)


def _trigamma(x: Value) -> Value:
    left = real(x) < 0
    z = where(left, 1 - x, x)
    if is_complex(x):  # SciPy's zeta takes only a real offset.
        inverse = 1 / (z + _SHIFT)
        right = inverse * (1 + inverse * (0.5 + inverse * polynomial(square(inverse), _BERNOULLI)))
        right = sum((square(1 / (z + k)) for k in range(_SHIFT)), right)
    else:
        right = hurwitz_zeta(2, z)
    return patched(right, left, lambda: square(math.pi / sin(_reduced_angle(x)[0])) - right)


def _rgamma_derivative(y: Value, x: Value) -> Value:
    """At the poles of gamma, the reflection formula avoids 0 * inf."""

    def reflected() -> Value:
        angle, sign = _reduced_angle(x)
        return sign * gamma(1 - x) * (cos(angle) - digamma(1 - x) * sin(angle) / math.pi)

    beside_pole = (real(x) < 0.5) & (abs(x - rint(real(x))) < 0.25)
    return patched(-y * digamma(x), beside_pole, reflected)


def _digamma_step(x: Value, step: Value) -> Value:
    """digamma(x + step) - digamma(x). A small step is factored out of the series."""

    def by_series() -> Value:
        near, far = 1 / (x + _SHIFT), 1 / (x + step + _SHIFT)
        # Horner's rule for the divided difference of the series in 1 / x².
        value: Value | float = 0.0
        slope: Value | float = 0.0
        for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
            value = value * square(near) + number / (2 * k)
            slope = slope * square(far) + value
        tail = log1p(step * near) + step * near * far * (0.5 + (near + far) * slope)
        return sum((step / (x + k) / (x + step + k) for k in range(_SHIFT)), tail)

    return patched(digamma(x + step) - digamma(x), abs(step) < x / 64, by_series)


def _over_gamma(
    y: Value, derivative: Value, x: Value, sign: int, rest: Callable[[], tuple[Value, Value]]
) -> Value:
    """The `derivative` of `y = factor / gamma(x)`, corrected where `x` is a pole and `y` is zero.

    `sign` is the derivative of `x`. `rest()` gives the factor and its logarithmic derivative.
    """

    def by_product_rule() -> Value:
        factor, growth = rest()
        return sign * factor * _rgamma_derivative(y, x) + y * growth

    return patched(derivative, (x <= 0) & (x == rint(x)) & (y == 0), by_product_rule)


def _beta_derivative(y: Value, a: Value, b: Value) -> Value:
    rest = lambda: (gamma(a) * gamma(b), digamma(a))
    return _over_gamma(y, -y * _digamma_step(a, b), a + b, 1, rest)


def _binom_derivative_in_top(y: Value, n: Value, k: Value) -> Value:
    rest = lambda: (gamma(n + 1) * rgamma(k + 1), digamma(n + 1))
    derivative = _over_gamma(y, y * _digamma_step(n - k + 1, k), n - k + 1, 1, rest)
    return where((k < 0) & (k == rint(k)) & (y == 0), 0, derivative)


def _binom_derivative_in_bottom(y: Value, n: Value, k: Value) -> Value:
    derivative = y * _digamma_step(k + 1, n - 2 * k)
    for pole, other, sign in ((n - k + 1, k + 1, -1), (k + 1, n - k + 1, 1)):
        rest = lambda x=other, sign=sign: (gamma(n + 1) * rgamma(x), sign * digamma(x))
        derivative = _over_gamma(y, derivative, pole, sign, rest)
    return derivative


def _poch_derivative(y: Value, x: Value, m: Value) -> Value:
    # If both x and x + m are left of the last pole, y is a polynomial, which can be reflected.
    reflects = (x <= 0) & (x + m <= 0) & (m == rint(m))
    start = where(reflects, 1 - x - m, x)
    derivative = where(reflects, -y, y) * _digamma_step(start, m)
    return _over_gamma(y, derivative, start, 1, lambda: (gamma(x + m), digamma(x + m)))


def _zeta_derivative(x: Value, q: Value | float) -> Value:
    """Differentiates the Euler-Maclaurin sum, which cancels for x < 0."""
    message = "The derivative of scipy.special.zeta in `x` is not supported below 0, as at {}."
    x = require(x, ~(real(x) < 0), error="UnsupportedError", message=message)
    end = q + _SHIFT
    tail, tail_slope = end / (x - 1) + 0.5, -end / square(x - 1)
    rising, rising_slope = x / end, 1 / end
    for k, number in enumerate(_BERNOULLI, 1):
        weight = number / math.factorial(2 * k)
        tail, tail_slope = tail + weight * rising, tail_slope + weight * rising_slope
        for factor in (x + (2 * k - 1), x + 2 * k):
            rising, rising_slope = rising * factor / end, (rising_slope * factor + rising) / end
    head = sum(log(q + k) * power(q + k, -x) for k in range(_SHIFT))
    return power(end, -x) * (tail_slope - log(end) * tail) - head


gammaln = special("gammaln", lambda y, x: digamma(x))
loggamma = special("loggamma", lambda y, x: digamma(x))
gamma: Primitive = special("gamma", lambda y, x: y * digamma(x))
rgamma: Primitive = special("rgamma", _rgamma_derivative)
gammasgn = special("gammasgn")
digamma: Primitive = special("digamma", lambda y, x: _trigamma(x), origin=Origin("psi", None))

riemann_zeta = special(
    "riemann_zeta", lambda y, x: _zeta_derivative(x, 1.0), origin=Origin("_riemann_zeta", None)
)
hurwitz_zeta: Primitive = special(
    "hurwitz_zeta",
    lambda y, x, q: _zeta_derivative(x, q),
    lambda y, x, q: -x * hurwitz_zeta(x + 1, q),
    origin=Origin("_zeta", None),
)

betaln = special(
    "betaln", lambda y, a, b: -_digamma_step(a, b), lambda y, a, b: -_digamma_step(b, a)
)
beta = special("beta", _beta_derivative, lambda y, a, b: _beta_derivative(y, b, a))
binom = special("binom", _binom_derivative_in_top, _binom_derivative_in_bottom)
poch = special("poch", _poch_derivative, lambda y, x, m: y * digamma(x + m))
