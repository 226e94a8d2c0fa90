"""Exponentials, logarithms, powers and trigonometry. A slope is `(g, result, *operands)`.

Slopes are written so that they neither cancel nor overflow where the derivative does not.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive
from fnad.core.tracing import Tracer
from fnad.core.traits import COSTLY
from fnad.core.types import PYTHON_SCALARS, Operand, RealArray, Value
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

# A polynomial or a library call computes each of these.
_function = partial(ufunc, cost=COSTLY)

exp: Primitive = _function(np.exp, lambda g, y, x: g * y)
exp2 = _function(np.exp2, lambda g, y, x: g * (_LN2 * y))
expm1 = _function(np.expm1, lambda g, y, x: g * exp(x))
log = _function(np.log, lambda g, y, x: g / x)
log2 = _function(np.log2, lambda g, y, x: g / _LN2 / x)
log10 = _function(np.log10, lambda g, y, x: g / _LN10 / x)
log1p = _function(np.log1p, lambda g, y, x: g / (1 + x))


def _power_slope_in_base(g: Value, z: Value, x: Value, y: Value) -> Value:
    x = cast(x, z.dtype)
    if type(y) in PYTHON_SCALARS and not 0 < abs(y) < 0.5:
        return g * (y * _raised_to(x, y - 1)) if y else g * 0
    y = cast(y, z.dtype)
    # x**0 has slope 0, even where x**-1 is not finite. If y is traced, that factor is kept where
    # it is finite, because the mixed second derivative needs it.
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


def _is_polynomial(x: Operand, y: Operand) -> bool:
    return type(y) is int and y >= 0


def _raised_to(x: Value, exponent: Operand) -> Value:
    """An inexact `x` to a fixed power."""
    return x if exponent == 1 else square(x) if exponent == 2 else power(x, exponent)


power: Primitive = _function(np.power, _power_slope_in_base, _power_slope_in_exponent)

sin: Primitive = _function(np.sin, lambda g, y, x: g * cos(x))
cos: Primitive = _function(np.cos, lambda g, y, x: -g * sin(x))
tan = _function(np.tan, lambda g, y, x: g * (sech_squared(1j * x) if is_complex(x) else 1 + y * y))
sinh: Primitive = _function(np.sinh, lambda g, y, x: g * cosh(x))
cosh: Primitive = _function(np.cosh, lambda g, y, x: g * sinh(x))
tanh: Primitive = _function(np.tanh, lambda g, y, x: g * sech_squared(x))


def _sech_squared_forward(xp: Any, x: RealArray) -> RealArray:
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
    cost=COSTLY,
)


def _over_one_minus_square(g: Value, x: Value, root: bool = False) -> Value:
    """g / (1 - x²), or over the root of that. The factors neither overflow nor cancel near ±1."""
    of: Callable[[Value], Value] = sqrt if root else lambda factor: factor
    # Subtracting keeps the sign of a zero imaginary part, which picks the side of a branch cut.
    factored = g / of(-(x - 1) if is_complex(x) else 1 - x) / of(x - -1)
    if not isinstance(x, Tracer):
        return factored
    # Near zero, the slopes of the two factors would cancel in a second derivative.
    small = absolute(x) < 0.5
    return where(small, g / of(1 - square(where(small, x, 0))), factored)


def _times_i(x: Value) -> Value:
    """`1j * x`, keeping the signs of zeros, which a complex product would lose."""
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


arcsin = _function(np.arcsin, lambda g, y, x: _over_one_minus_square(g, x, root=True))
arccos = _function(np.arccos, lambda g, y, x: _over_one_minus_square(-g, x, root=True))
arctan = _function(np.arctan, _arctan_slope)
arcsinh = _function(np.arcsinh, _arcsinh_slope)
arccosh = _function(np.arccosh, lambda g, y, x: g / sqrt(x - 1) / sqrt(x - -1))
arctanh = _function(np.arctanh, lambda g, y, x: _over_one_minus_square(g, x))
arctan2 = _function(
    np.arctan2,
    lambda g, z, y, x: g * _over_squared_length(x, x, y),
    lambda g, z, y, x: -g * _over_squared_length(y, x, y),
)


def _expit_forward(xp: Any, x: RealArray) -> RealArray:
    decay = xp.exp(-abs(x))
    return xp.where(x < 0, decay, 1) / (1 + decay)


expit: Primitive = elementwise(
    "expit",
    _expit_forward,
    signature_of(np.fabs),
    lambda g, y, x: g * (0.25 * sech_squared(0.5 * x)),
    cost=COSTLY,
)


def _weight(z: Value, x: Value, y: Value, scale: float = 1) -> Value:
    """The share of `x` in log(exp(x) + exp(y)). Equal infinities share equally."""
    x, y = cast(x, z.dtype), cast(y, z.dtype)
    tied = (x == y) & (abs(x) == math.inf)
    gap = where(tied, 0, x) - where(tied, 0, y)
    return expit(gap if scale == 1 else scale * gap)


logaddexp = _function(
    np.logaddexp, lambda g, z, x, y: g * _weight(z, x, y), lambda g, z, x, y: g * _weight(z, y, x)
)
logaddexp2 = _function(
    np.logaddexp2,
    lambda g, z, x, y: g * _weight(z, x, y, _LN2),
    lambda g, z, x, y: g * _weight(z, y, x, _LN2),
)
