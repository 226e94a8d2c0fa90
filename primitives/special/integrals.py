"""Exponential, trigonometric and elliptic integrals, and hypergeometric functions.

A derivative is `(result, *operands)`.
"""

from __future__ import annotations

import math

from fnad.core.primitive import Primitive
from fnad.core.types import Value
from fnad.primitives.arithmetic import maximum, square
from fnad.primitives.elementary import cos, cosh, exp, sin, sinh
from fnad.primitives.logic import where
from fnad.primitives.special.scipy_ufuncs import Origin, patched, polynomial, special

_SINHC_SERIES = [1 / math.factorial(2 * k + 1) for k in range(9)]


def _exp_over(x: Value) -> Value:
    """exp(x) / x, which is finite a little further than exp(x)."""
    root = exp(0.5 * x)
    return root / x * root


def _over_argument(top: Value, x: Value, sign: int) -> Value:
    """sin(x) / x or sinh(x) / x, given the numerator and the sign of x² in its series."""
    return patched(top / x, abs(x) < 0.5, lambda: polynomial(sign * square(x), _SINHC_SERIES))


def _expn_derivative(y: Value, n: Value, x: Value) -> Value:
    return where(n < 1, -y - y / x, -expn(maximum(n - 1, 0), x))


special("expi", lambda y, x: _exp_over(x))
special("exp1", lambda y, x: _exp_over(-x))
expn: Primitive = special("expn", "n", _expn_derivative)

special("sici_si", lambda y, x: _over_argument(sin(x), x, -1), origin=Origin("sici", 0))
special("sici_ci", lambda y, x: cos(x) / x, origin=Origin("sici", 1))
special("shichi_shi", lambda y, x: _over_argument(sinh(x), x, 1), origin=Origin("shichi", 0))
special("shichi_chi", lambda y, x: cosh(x) / x, origin=Origin("shichi", 1))


def _next_term(upper: Value) -> Value:
    """An upper parameter in the derivative. At zero the series has ended, and stays ended."""
    return where(upper == 0, upper, upper + 1)


hyp0f1: Primitive = special("hyp0f1", "v", lambda y, v, z: hyp0f1(v + 1, z) / v)
hyp1f1: Primitive = special(
    "hyp1f1", "a", "b", lambda y, a, b, x: a / b * hyp1f1(_next_term(a), b + 1, x)
)
hyp2f1: Primitive = special(
    "hyp2f1",
    "a",
    "b",
    "c",
    lambda y, a, b, c, z: a * b / c * hyp2f1(_next_term(a), _next_term(b), c + 1, z),
)


def _elliptic(closed_form: Value, m: Value, scale: float, a: float) -> Value:
    """The closed forms cancel at m = 0, where the hypergeometric series converges quickly."""
    return patched(closed_form, abs(m) < 0.25, lambda: scale * math.pi * hyp2f1(a, 1.5, 2, m))


ellipk: Primitive = special(
    "ellipk", lambda k, m: _elliptic(0.5 * (ellipe(m) / (1 - m) - k) / m, m, 1 / 8, 1.5)
)
ellipe: Primitive = special(
    "ellipe", lambda e, m: _elliptic(0.5 * (e - ellipk(m)) / m, m, -1 / 8, 0.5)
)
