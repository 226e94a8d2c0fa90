"""Exponentials, logarithms, powers and trigonometry. A slope is `(g, result, *operands)`.

Slopes are written so that they neither cancel nor overflow where the derivative does not.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive, Rule
from fnad.core.tracing import Tracer
from fnad.core.types import PYTHON_SCALARS, Value
from fnad.primitives.arithmetic import (
    absolute,
    hypot,
    imag,
    is_complex,
    make_complex,
    real,
    sqrt,
    square,
)
from fnad.primitives.elementwise import elementwise, signature_of, ufunc
from fnad.primitives.logic import cast, isfinite, isinf, where

_LN2, _LN10 = math.log(2), math.log(10)

exp: Primitive = ufunc(np.exp, lambda g, y, x: g * y)
exp2 = ufunc(np.exp2, lambda g, y, x: g * (_LN2 * y))
expm1 = ufunc(np.expm1, lambda g, y, x: g * exp(x))
log = ufunc(np.log, lambda g, y, x: g / x)
log2 = ufunc(np.log2, lambda g, y, x: g / _LN2 / x)
log10 = ufunc(np.log10, lambda g, y, x: g / _LN10 / x)
log1p = ufunc(np.log1p, lambda g, y, x: g / (1 + x))


def _power_slope_in_base(g: Value, z: Value, x: Value, y: Value) -> Value:
    x = cast(x, z.dtype)
    if type(y) in PYTHON_SCALARS and not 0 < abs(y) < 0.5:
        return g * (y * _raised_to(x, y - 1)) if y else g * 0
    y = cast(y, z.dtype)
    # x**0 is flat, even where 1 / x is not finite. A traced y needs that factor for mixed slopes.
    flat = y == 0
    if isinstance(y, Tracer):
        flat = flat & (x == 0)
    # Subtracting 1 would round a small y, and x**error is far from 1 if x is huge or tiny.
    divides = (abs(y) < 0.5) & ~flat & (x != 0) & isfinite(x)
    lowered = power(x, where(flat | divides, 0, y - 1))
    return g * where(divides, y * z / where(divides, x, 1), y * lowered)


def _power_slope_in_exponent(g: Value, z: Value, x: Value, y: Value) -> Value:
    x = cast(x, z.dtype)
    return g * (z * log(where((x == 0) | (z == 0), 1, x)))


power: Primitive = ufunc(np.power, _power_slope_in_base, _power_slope_in_exponent)


def _raised_to(x: Value, exponent: complex) -> Value:
    """An inexact `x` to a fixed power."""
    return x if exponent == 1 else square(x) if exponent == 2 else power(x, exponent)


sin: Primitive = ufunc(np.sin, lambda g, y, x: g * cos(x))
cos: Primitive = ufunc(np.cos, lambda g, y, x: -g * sin(x))
tan = ufunc(np.tan, lambda g, y, x: g * (sech_squared(1j * x) if is_complex(x) else 1 + y * y))
sinh: Primitive = ufunc(np.sinh, lambda g, y, x: g * cosh(x))
cosh: Primitive = ufunc(np.cosh, lambda g, y, x: g * sinh(x))
tanh: Primitive = ufunc(np.tanh, lambda g, y, x: g * sech_squared(x))


def _sech_squared_forward(xp: Any, x: Value) -> Value:
    if x.dtype.kind == "c":
        decay = xp.exp(xp.where(x.real < 0, x, -x))
        return xp.square(2 * decay / (1 + decay * decay))
    with np.errstate(over="ignore"):  # An infinite cosh gives the right answer, 0.
        return xp.square(xp.reciprocal(xp.cosh(x)))


# The slope of tanh. As 1 - tanh², it would lose every digit in the tails.
sech_squared: Primitive = elementwise(
    "sech_squared",
    _sech_squared_forward,
    signature_of(np.tanh),
    lambda g, y, x: g * (-2 * y * tanh(x)),
)


def _over_one_minus_square(g: Value, x: Value, root: bool = False) -> Value:
    """g / (1 - x²), or over the root of that. The factors neither overflow nor cancel near ±1."""
    of: Rule = sqrt if root else lambda factor: factor
    # Subtracting keeps the sign of a zero imaginary part, which picks the side of a branch cut.
    factored = g / of(-(x - 1) if is_complex(x) else 1 - x) / of(x - -1)
    if not isinstance(x, Tracer):
        return factored
    # Near zero their slopes would cancel in a second derivative.
    small = absolute(x) < 0.5
    return where(small, g / of(1 - square(where(small, x, 0))), factored)


def _times_i(x: Value) -> Value:
    """Exact in the signs of zeros, as a complex product is not."""
    return make_complex(-imag(x), real(x))


def _arctan_slope(g: Value, _: Value, x: Value) -> Value:
    if is_complex(x):
        return _over_one_minus_square(g, _times_i(x))
    length = hypot(x, 1)
    return g / length / length


def _arcsinh_slope(g: Value, _: Value, x: Value) -> Value:
    return _over_one_minus_square(g, _times_i(x), root=True) if is_complex(x) else g / hypot(x, 1)


def _over_squared_length(top: Value, x: Value, y: Value) -> Value:
    length = hypot(x, y)
    return where(isinf(length), 0, cast(top, length.dtype)) / length / length


arcsin = ufunc(np.arcsin, lambda g, y, x: _over_one_minus_square(g, x, root=True))
arccos = ufunc(np.arccos, lambda g, y, x: _over_one_minus_square(-g, x, root=True))
arctan = ufunc(np.arctan, _arctan_slope)
arcsinh = ufunc(np.arcsinh, _arcsinh_slope)
arccosh = ufunc(np.arccosh, lambda g, y, x: g / sqrt(x - 1) / sqrt(x - -1))
arctanh = ufunc(np.arctanh, lambda g, y, x: _over_one_minus_square(g, x))
arctan2 = ufunc(
    np.arctan2,
    lambda g, z, y, x: g * _over_squared_length(x, x, y),
    lambda g, z, y, x: -g * _over_squared_length(y, x, y),
)


def _expit_forward(xp: Any, x: Value) -> Value:
    decay = xp.exp(-abs(x))
    return xp.where(x < 0, decay, 1) / (1 + decay)


expit: Primitive = elementwise(
    "expit",
    _expit_forward,
    signature_of(np.fabs),
    lambda g, y, x: g * (0.25 * sech_squared(0.5 * x)),
)


def _weight(z: Value, x: Value, y: Value, scale: float = 1) -> Value:
    """The share of `x` in log(exp(x) + exp(y)). Equal infinities share equally."""
    x, y = cast(x, z.dtype), cast(y, z.dtype)
    tied = (x == y) & (abs(x) == math.inf)
    gap = where(tied, 0, x) - where(tied, 0, y)
    return expit(gap if scale == 1 else scale * gap)


logaddexp = ufunc(
    np.logaddexp,
    lambda g, z, x, y: g * _weight(z, x, y),
    lambda g, z, x, y: g * _weight(z, y, x),
)
logaddexp2 = ufunc(
    np.logaddexp2,
    lambda g, z, x, y: g * _weight(z, x, y, _LN2),
    lambda g, z, x, y: g * _weight(z, y, x, _LN2),
)
