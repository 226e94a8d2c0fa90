"""Arithmetic, rounding, extremes and complex parts. A slope is `(g, result, *operands)`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.casting import zigzag
from fnad.core.primitive import Primitive, Rule
from fnad.core.tracing import Tracer
from fnad.core.traits import ALL_OPERANDS, CHEAP, COSTLY, SLOW
from fnad.core.types import PYTHON_SCALARS, DType, RealArray, Shaped, Value, real_dtype, type_of
from fnad.primitives import affine_rules
from fnad.primitives.elementwise import elementwise, signature_of, ufunc
from fnad.primitives.families import add_all
from fnad.primitives.logic import cast, isnan, signbit, where
from fnad.primitives.masks import Mask, absorbed, derived, in_all, restricted
from fnad.primitives.shapes import full_like


def _unchanged(g: Value, *_: Any) -> Value:
    return g


def _negated(g: Value, *_: Any) -> Value:
    return -g


add = ufunc(np.add, _unchanged, _unchanged, affine=operator.add, linear=True, cost=CHEAP)
subtract = ufunc(np.subtract, _unchanged, _negated, affine=operator.sub, linear=True, cost=CHEAP)
negative = ufunc(np.negative, _negated, affine=operator.neg, linear=True, cost=CHEAP)


def _absorbing(term: Value, factor: Value, other: Value, factor_moves: Any) -> Value:
    """A term of the product rule, masked where `factor` is zero or infinite."""
    if not isinstance(term, Tracer) or (
        type(factor) in PYTHON_SCALARS and 0 < abs(factor) < math.inf
    ):
        return term
    return absorbed(term, factor, other) if factor_moves else absorbed(term, factor)


def _multiply_vjp(g: Value, needs: Sequence[Any], _: Value, x: Value, y: Value) -> Any:
    if not isinstance(g, Tracer):  # An eager gradient spends much of its time here.
        return g * y if needs[0] else None, g * x if needs[1] else None
    return (
        _times_factor(g, y, x, needs[1]) if needs[0] else None,
        _times_factor(g, x, y, needs[0]) if needs[1] else None,
    )


def _times_factor(g: Value, factor: Value, other: Value, factor_moves: Any) -> Value:
    if type(factor) in PYTHON_SCALARS and factor == 0:
        # Code writes `0 * x` to tie a result to `x`, so a singularity behind that still shows.
        return derived(full_like(g, 0), g)
    return _absorbing(g * factor, factor, other, factor_moves)


def _multiply_jvp(tangents: Sequence[Value | None], _: Value, x: Value, y: Value) -> Value | None:
    dx, dy = tangents
    of_x = None if dx is None else _absorbing(dx * y, y, x, dy is not None)
    return add_all([of_x, None if dy is None else _absorbing(dy * x, x, y, dx is not None)])


multiply: Primitive = ufunc(
    np.multiply,
    vjp=_multiply_vjp,
    jvp=_multiply_jvp,
    with_masks=lambda masks, x, y: restricted(multiply(x, y), in_all(masks)),
    affine=affine_rules.product,
    cost=CHEAP,
    recomputed=True,
)


def _divide_with_masks(masks: Sequence[Mask], x: Value, y: Value) -> Value:
    has_derivative_below = masks[1] is not None
    return restricted(divide(x, y), in_all([masks[0], has_derivative_below or None]))


divide: Primitive = ufunc(
    np.divide,
    lambda g, z, x, y: g / y,
    lambda g, z, x, y: _absorbing(-(g * z) / y, z, y, True),
    with_masks=_divide_with_masks,
    cost=SLOW,
)
reciprocal = ufunc(np.reciprocal, lambda g, y, x: -(g * y) * y, cost=SLOW)
square = ufunc(np.square, lambda g, y, x: g * (2 * x), cost=CHEAP, recomputed=True)
sqrt = ufunc(np.sqrt, lambda g, y, x: g / (2 * y), cost=SLOW)
cbrt = ufunc(np.cbrt, lambda g, y, x: g / (3 * y * y), cost=COSTLY)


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
)
fmod = ufunc(
    np.fmod,
    _unchanged,
    lambda g, z, x, y: -g * rint((x - z) / y),
    switch=_at_multiples,
    cost=COSTLY,
)
nextafter = ufunc(np.nextafter, _unchanged, None, linear=True, cost=COSTLY)


def _extreme(function: np.ufunc, beats: Rule, affine: Rule) -> Primitive:
    """Ties share the derivative equally."""

    def share(g: Value, x: Value, y: Value) -> Value:
        return where(beats(x, y) | isnan(x), g, where(x == y, 0.5 * g, 0))

    return ufunc(
        function,
        lambda g, z, x, y: share(g, x, y),
        lambda g, z, x, y: share(g, y, x),
        affine=affine,
        switch=operator.sub,
        cost=CHEAP,
        recomputed=True,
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
)
abs_squared = elementwise(
    "abs_squared",
    lambda xp, x: xp.square(xp.absolute(x)),
    signature_of(np.absolute),
    lambda g, y, x: (2 * g) * conj(x),
    expand=lambda x: square(absolute(x)),
    cost=COSTLY,
)
copysign = ufunc(
    np.copysign, lambda g, z, x, y: where(signbit(x) == signbit(y), g, -g), None, cost=CHEAP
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
)
