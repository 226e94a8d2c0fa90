"""Exponentials, logarithms and trigonometry. A slope is `(g, result, *operands)`.

Slopes are written so that they neither cancel nor overflow where the derivative does not.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive
from fnad.core.types import Value
from fnad.primitives.arithmetic import hypot, is_complex, sqrt
from fnad.primitives.families import elementwise, signature_of, ufunc
from fnad.primitives.logic import cast, where

_LN2, _LN10 = math.log(2), math.log(10)

exp: Primitive = ufunc(np.exp, lambda g, y, x: g * y)
exp2 = ufunc(np.exp2, lambda g, y, x: g * (_LN2 * y))
expm1 = ufunc(np.expm1, lambda g, y, x: g * exp(x))
log = ufunc(np.log, lambda g, y, x: g / x)
log2 = ufunc(np.log2, lambda g, y, x: g / _LN2 / x)
log10 = ufunc(np.log10, lambda g, y, x: g / _LN10 / x)
log1p = ufunc(np.log1p, lambda g, y, x: g / (1 + x))

sin: Primitive = ufunc(np.sin, lambda g, y, x: g * cos(x))
cos: Primitive = ufunc(np.cos, lambda g, y, x: -g * sin(x))
tan = ufunc(np.tan, lambda g, y, x: g * (sech_squared(1j * x) if is_complex(x) else 1 + y * y))
sinh: Primitive = ufunc(np.sinh, lambda g, y, x: g * cosh(x))
cosh: Primitive = ufunc(np.cosh, lambda g, y, x: g * sinh(x))
tanh: Primitive = ufunc(np.tanh, lambda g, y, x: g * sech_squared(x))


def _sech_squared_forward(xp: Any, x: Value) -> Value:
    decay = xp.exp(-2 * (xp.where(x.real < 0, -x, x) if x.dtype.kind == "c" else abs(x)))
    return 4 * decay / xp.square(1 + decay)


# The slope of tanh. As 1 - tanh², it would lose every digit in the tails.
sech_squared: Primitive = elementwise(
    "sech_squared",
    _sech_squared_forward,
    signature_of(np.tanh),
    lambda g, y, x: g * (-2 * y * tanh(x)),
)


def _root_of_one_minus_square(x: Value) -> Value:
    return sqrt((1 - x) * (1 + x))


def _root_of_one_plus_square(x: Value) -> Value:
    return sqrt(1 + 1j * x) * sqrt(1 - 1j * x) if is_complex(x) else hypot(x, 1)


def _over_squared_length(top: Value, x: Value, y: Value) -> Value:
    length = hypot(x, y)
    return top / length / length


arcsin = ufunc(np.arcsin, lambda g, y, x: g / _root_of_one_minus_square(x))
arccos = ufunc(np.arccos, lambda g, y, x: -g / _root_of_one_minus_square(x))
arctan = ufunc(np.arctan, lambda g, y, x: g / (1 + x * x))
arcsinh = ufunc(np.arcsinh, lambda g, y, x: g / _root_of_one_plus_square(x))
arccosh = ufunc(np.arccosh, lambda g, y, x: g / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = ufunc(np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x)))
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
