"""The error function and the normal distribution. A derivative is `(result, *operands)`."""

from __future__ import annotations

import math

from fnad.core.types import Value
from fnad.primitives.arithmetic import copysign, is_complex, real, sqrt, square
from fnad.primitives.elementary import cos, exp, log1p, sin
from fnad.primitives.logic import where
from fnad.primitives.special.scipy_ufuncs import Origin, patched, polynomial, special

_ERF_SCALE = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_ROOT_HALF = math.sqrt(0.5)

# From here on, the asymptotic series is exact to double precision.
_FAR = 12
_ODD_FACTORIALS = [float(math.prod(range(1, 2 * k, 2))) for k in range(1, 15)]


def _tail_series(x: Value, sign: int) -> Value:
    """The sum of (2k - 1)!! (sign / 2x²)^k from k = 1: what is left once the leading 1 cancels."""
    ratio = 0.5 * sign * square(1 / where(abs(x) > _FAR, x, _FAR))
    return ratio * polynomial(ratio, _ODD_FACTORIALS)


def _erfcx_derivative(y: Value, x: Value) -> Value:
    # On the left there is also a term in exp(x²), unless that vanishes.
    far = (abs(x) > _FAR) & ((real(x) >= 0) | (real(square(x)) < -(_FAR**2)))
    return patched(2 * x * y - _ERF_SCALE, far, lambda: _ERF_SCALE * _tail_series(x, -1))


def _dawsn_derivative(y: Value, x: Value) -> Value:
    far = (real(square(x)) if is_complex(x) else square(x)) > _FAR**2
    return patched(1 - 2 * x * y, far, lambda: -_tail_series(x, 1))


def _density(x: Value) -> Value:
    return exp(-0.5 * x * x) / _ROOT_TWO_PI


def normal_cdf(x: Value) -> Value:
    """SciPy's `ndtr`, in a form that compiles."""
    return 0.5 * erfc(-_ROOT_HALF * x)


def _density_over_cdf(x: Value) -> Value:
    """Both underflow on the left, where erfcx holds their ratio."""
    left = real(x) < 0
    top = where(left, 2 / _ROOT_TWO_PI, _density(where(left, 0, x)))
    return top / where(left, erfcx(-_ROOT_HALF * where(left, x, 0)), normal_cdf(x))


def _scaled_exp(scale: float, x: Value) -> Value:
    """`scale * exp(x)`, where a small `scale` may save it from overflow."""
    return exp(x + math.log(scale))


# A least-squares fit of erfinv(x) / s in s / 3 - 1, where s² = -log(1 - x²), to about five digits.
_INVERSE_GUESS = (
    0.9442723,
    0.05840943,
    -0.0382679,
    0.006848791,
    0.0292298,
    -0.04547057,
    0.009266556,
    0.03651368,
    -0.02189045,
    -0.01110344,
    0.008843495,
)


def _erfinv_expanded(x: Value) -> Value:
    """A guess, corrected by the Taylor series of the inverse around it."""
    size, s = abs(x), sqrt(-log1p(-x * x))
    y = s * polynomial(s / 3 - 1, _INVERSE_GUESS)
    step = where(size < 0.5, size - erf(y), erfc(y) - (1 - size)) * _scaled_exp(
        1 / _ERF_SCALE, y * y
    )
    terms = (y, 1, y, (1 + 4 * y * y) / 3, y * (7 + 12 * y * y) / 6)
    return copysign(where(size == 1, math.inf, polynomial(step, terms)), x)


erf = special("erf", lambda y, x: _ERF_SCALE * exp(-x * x), widen=False)
erfc = special("erfc", lambda y, x: -_ERF_SCALE * exp(-x * x), widen=False)
erfcx = special("erfcx", _erfcx_derivative)
erfi = special("erfi", lambda y, x: _ERF_SCALE * exp(x * x))
dawsn = special("dawsn", _dawsn_derivative)
wofz = special("wofz", lambda y, z: -1j * _erfcx_derivative(y, -1j * z))
erfinv = special("erfinv", lambda y, x: _scaled_exp(1 / _ERF_SCALE, y * y), expand=_erfinv_expanded)
erfcinv = special("erfcinv", lambda y, x: -_scaled_exp(1 / _ERF_SCALE, y * y))

log_ndtr = special("log_ndtr", lambda y, x: _density_over_cdf(x))
ndtri = special("ndtri", lambda y, p: _ROOT_TWO_PI * exp(0.5 * y * y))
ndtri_exp = special("ndtri_exp", lambda y, log_p: 1 / _density_over_cdf(y))
owens_t = special(
    "owens_t",
    lambda t, h, a: -0.5 * _density(h) * erf(_ROOT_HALF * a * h),
    lambda t, h, a: _density(h) * _density(a * h) / (1 + a * a),
)

special("fresnel_s", lambda y, x: sin(math.pi / 2 * x * x), origin=Origin("fresnel", 0))
special("fresnel_c", lambda y, x: cos(math.pi / 2 * x * x), origin=Origin("fresnel", 1))
