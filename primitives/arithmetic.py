"""Arithmetic, rounding, extremes and complex parts. A slope is `(g, result, *operands)`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fnad.core.casting import zigzag
from fnad.core.primitive import Masked, Primitive, Rule
from fnad.core.tracing import Tracer
from fnad.core.traits import ALL_OPERANDS, CHEAP, COSTLY, SLOW
from fnad.core.types import DType, RealArray, Shaped, Value, real_dtype, type_of
from fnad.primitives import affine_rules
from fnad.primitives.elementwise import elementwise, signature_of, ufunc
from fnad.primitives.logic import cast, isnan, signbit, where
from fnad.primitives.singular import NOWHERE, at, at_most, cusp


def _unchanged(g: Value, *_: Any) -> Value:
    return g


def _negated(g: Value, *_: Any) -> Value:
    return -g


add = ufunc(np.add, _unchanged, _unchanged, affine=operator.add, linear=True, cost=CHEAP)
subtract = ufunc(np.subtract, _unchanged, _negated, affine=operator.sub, linear=True, cost=CHEAP)
negative = ufunc(np.negative, _negated, affine=operator.neg, linear=True, cost=CHEAP)
multiply = ufunc(
    np.multiply,
    lambda g, z, x, y: g * y,
    lambda g, z, x, y: g * x,
    affine=affine_rules.product,
    cost=CHEAP,
    recomputed=True,
    singular=NOWHERE,
)
divide = ufunc(
    np.divide,
    lambda g, z, x, y: g / y,
    lambda g, z, x, y: -(g * z) / y,
    cost=SLOW,
    singular=at(0, operand=1),
)
reciprocal = ufunc(np.reciprocal, lambda g, y, x: -(g * y) * y, cost=SLOW, singular=at(0))
square = ufunc(
    np.square, lambda g, y, x: g * (2 * x), cost=CHEAP, recomputed=True, singular=NOWHERE
)
sqrt = ufunc(np.sqrt, lambda g, y, x: g / (2 * y), cost=SLOW, singular=at_most(0))
cbrt = ufunc(np.cbrt, lambda g, y, x: g / (3 * y * y), cost=COSTLY, singular=at(0))


def _at_multiples(x: Value, y: Value) -> Value:
    return zigzag(x / y)


floor = ufunc(np.floor, cost=CHEAP, switch=zigzag)
ceil = ufunc(np.ceil, cost=CHEAP, switch=zigzag)
trunc = ufunc(np.trunc, cost=CHEAP, switch=zigzag)
rint = ufunc(np.rint, cost=CHEAP, switch=lambda x: zigzag(x + 0.5))
floor_divide = ufunc(
    np.floor_divide, affine=affine_rules.quotient, cost=COSTLY, switch=_at_multiples
)
remainder = ufunc(
    np.remainder,
    _unchanged,
    lambda g, z, x, y: -g * floor_divide(x, y),
    affine=affine_rules.remainder,
    switch=_at_multiples,
    cost=COSTLY,
    singular=at(0, operand=1),
)
fmod = ufunc(
    np.fmod,
    _unchanged,
    lambda g, z, x, y: -g * rint((x - z) / y),
    switch=_at_multiples,
    cost=COSTLY,
    singular=at(0, operand=1),
)
nextafter = ufunc(np.nextafter, _unchanged, None, linear=True, cost=COSTLY)


def _extreme(function: np.ufunc, beats: Rule, affine: Rule) -> Primitive:
    """Ties share the derivative equally. The loser is masked, as `where` masks what it omits."""

    def share(g: Value, x: Value, y: Value) -> Masked:
        wins, ties = beats(x, y) | isnan(x), x == y
        return Masked(where(wins, g, where(ties, 0.5 * g, 0)), wins | ties)

    return ufunc(
        function,
        lambda g, z, x, y: share(g, x, y).value,
        lambda g, z, x, y: share(g, y, x).value,
        vjp=lambda g, needs, z, x, y: (
            share(g, x, y) if needs[0] else None,
            share(g, y, x) if needs[1] else None,
        ),
        affine=affine,
        switch=operator.sub,
        cost=CHEAP,
        recomputed=True,
        singular=NOWHERE,
        moves=ALL_OPERANDS,
    )


maximum = _extreme(np.maximum, operator.gt, affine_rules.maximum)
minimum = _extreme(np.minimum, operator.lt, affine_rules.minimum)


def is_complex(x: Shaped | complex) -> bool:
    return type_of(x).dtype.kind == "c"


def nonzero(x: Value) -> Value:
    """`x` with ones in place of its zeros, to divide by."""
    return where(x == 0, 1, x)


def _to_real(kind: Any) -> tuple[DType, DType]:
    return np.dtype(kind), real_dtype(np.dtype(kind))


def _to_complex(*kinds: Any) -> tuple[DType, DType, DType]:
    dtype = np.result_type(signature_of(np.add)(*kinds)[-1], np.complex64)
    return real_dtype(dtype), real_dtype(dtype), dtype


def _complex_forward(xp: Any, real_part: RealArray, imaginary_part: RealArray) -> RealArray:
    real_part, imaginary_part = xp.broadcast_arrays(real_part, imaginary_part)
    out = xp.empty(real_part.shape, _to_complex(real_part.dtype, imaginary_part.dtype)[-1])
    out.real, out.imag = real_part, imaginary_part
    return out


# Derivatives follow JAX: a cotangent pairs with a tangent as real(g * t). The engines take the
# real part of a derivative that belongs to a real value.
conjugate: Primitive = ufunc(np.conjugate, lambda g, y, x: conjugate(g), linear=True, cost=CHEAP)
imag = elementwise(
    "imag", lambda xp, x: x.imag, _to_real, lambda g, y, x: g * -1j, linear=True, cost=CHEAP
)
make_complex = elementwise(
    "complex",
    _complex_forward,
    _to_complex,
    _unchanged,
    lambda g, *_: g * 1j,
    linear=True,
    cost=CHEAP,
)


def real(x: Value) -> Value:
    return cast(x, real_dtype(x.dtype))


def conj(x: Value) -> Value:
    return conjugate(x) if is_complex(x) else x


# Of real numbers: the NumPy layer writes a complex sign as x / |x|.
sign = ufunc(np.sign, cost=CHEAP, switch=lambda x: x)
absolute = ufunc(
    np.absolute,
    lambda g, y, x: g * (direction(x, y) if is_complex(x) else sign(x)),
    switch=lambda x: x,
    cost=CHEAP,
    recomputed=True,
    singular=cusp(complex_only=True),
)
abs_squared = elementwise(
    "abs_squared",
    lambda xp, x: xp.square(xp.absolute(x)),
    signature_of(np.absolute),
    lambda g, y, x: (2 * g) * conj(x),
    expand=lambda x: square(absolute(x)),
    cost=COSTLY,
    singular=NOWHERE,
)
copysign = ufunc(
    np.copysign,
    lambda g, z, x, y: where(signbit(x) == signbit(y), g, -g),
    None,
    cost=CHEAP,
    singular=NOWHERE,
)

# `x / length`, and 0 where both are 0: the gradient of a norm. There the norm has no second
# derivative, and the slopes give NaN.
over_length: Primitive = elementwise(
    "over_length",
    lambda xp, x, length: x / xp.where(length == 0, 1, length),
    signature_of(np.divide),
    lambda g, z, x, length: g / where(length == 0, math.nan, length),
    lambda g, z, x, length: -(g / where(length == 0, math.nan, length)) * z,
    cost=COSTLY,
    singular=at(0, operand=1),
)


def direction(x: Value, length: Value) -> Value:
    """The derivative of a Euclidean `length` in its component `x`."""
    return over_length(conj(x), length)


def _cosine(length: Value, x: Value, y: Value) -> Value:
    """x / hypot(x, y). Under an outer transform it takes a form whose own slope does not cancel."""
    if not isinstance(length, Tracer):
        return over_length(x, length)
    x, y = cast(x, length.dtype), cast(y, length.dtype)
    larger = abs(x) > abs(y)
    tangent = where(larger, y, 0) / where(larger, x, 1)
    return where(larger, sign(x) / sqrt(1 + square(tangent)), over_length(x, length))


hypot = ufunc(
    np.hypot,
    lambda g, z, x, y: g * _cosine(z, x, y),
    lambda g, z, x, y: g * _cosine(z, y, x),
    cost=COSTLY,
    singular=cusp(),
)
