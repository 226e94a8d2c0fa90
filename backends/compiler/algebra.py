"""Identities that keep NumPy's infinities, NaNs and signed zeros."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.backends.compiler import complex_parts
from fnad.backends.compiler.complex_parts import Maker
from fnad.core.casting import convert
from fnad.core.lengths import is_fixed
from fnad.core.primitive import Primitive
from fnad.core.tracing import Params, Tracer
from fnad.core.types import RealArray, Value, broadcast_shapes
from fnad.primitives import arithmetic, elementary, logic, shapes, sorting, sums
from fnad.primitives.masks import without_nan

_SORTS = (sorting.sort, sorting.argsort, sorting.partition, sorting.argpartition)


def rewrite(
    primitive: Primitive, args: Sequence[Value], params: Params, maker: Maker
) -> Value | None:
    """A cheaper way to the same result, or None."""
    if primitive in (shapes.copy, shapes.stop_gradient):
        return args[0]
    if not any(isinstance(arg, Tracer) for arg in args):
        return None
    if (primitive.signature or primitive is convert) and _surely_broadcast(args):
        sources = [_before_broadcast(arg, maker) for arg in args]
        if any(source is not arg for source, arg in zip(sources, args)):
            shape = broadcast_shapes(*[arg.shape for arg in args])
            if math.prod(shape):
                return shapes.broadcasted(primitive(*sources, **params), shape)
    is_rearrangement = primitive in (shapes.reshape, shapes.transpose, shapes.broadcast)
    if is_rearrangement and len(args) == 1 and is_fixed(args[0].shape):
        source = _before_broadcast(args[0], maker)
        if source is not args[0] and (not source.shape or primitive is shapes.broadcast):
            return shapes.broadcasted(source, primitive.infer(args[0], **params).shape)
    if primitive in _SORTS and params["axis"] != args[0].ndim - 1:
        return _along_last_axis(primitive, args[0], **params)
    if primitive is sums.reduce_sum and (terms := _without_test(args[0], maker)) is not None:
        return without_nan(primitive(terms, **params))
    if any(arg.dtype.char in "FD" for arg in args):
        return complex_parts.rewrite(primitive, args, params, maker)
    rule = _RULES.get(primitive)
    return rule(*args) if rule and args[-1].dtype.char in "bhilqBHILQfd" else None


def _without_test(terms: Value, maker: Maker) -> Value | None:
    """The terms of a derivative's sum or norm, if their test for NaN can wait for the total."""
    made = maker(terms)
    if made and made[0] is arithmetic.square:
        inner = _without_test(made[1][0], maker)
        return None if inner is None else arithmetic.square(inner)
    return made[1][0] if made and made[0] is without_nan else None


def _along_last_axis(primitive: Primitive, x: Value, *, axis: int, **params: Any) -> Value:
    """The routines that sort take contiguous lines, and a transposition fuses."""
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    result = primitive(shapes.transpose(x, axes=order), axis=x.ndim - 1, **params)
    return shapes.transpose(result, axes=shapes.inverse_permutation(order))


def _surely_broadcast(args: Sequence[Value]) -> bool:
    """Whether no run-time lengths need a check, which a rewrite might lose."""
    if all(is_fixed(x.shape) for x in args):
        return True
    shape = broadcast_shapes(*[x.shape for x in args])
    pairs = (pair for x in args for pair in zip(reversed(x.shape), reversed(shape)))
    return all(n == 1 or shapes.same_length(n, m) for n, m in pairs)


def _before_broadcast(value: Value, maker: Maker) -> Value:
    made = maker(value)
    is_broadcast = made and made[0] is shapes.broadcast and _surely_broadcast([made[1][0], value])
    return made[1][0] if made and is_broadcast else value


def without_repetition(array: RealArray) -> RealArray:
    """A smaller array that broadcasts to this constant, if its strides or bits show one."""
    core = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    first = core.flat[0]
    if core.dtype.itemsize <= 8 and first.tobytes() == core.flat[-1].tobytes():
        bits = f"u{core.dtype.itemsize}"
        return first if (core.view(bits) == first.view(bits)).all() else core
    return core


def _number(value: Value) -> float | None:
    return None if isinstance(value, Tracer) or value.shape else value.item()


def _multiply(x: Value, y: Value) -> Value | None:
    return x if _number(y) == 1 else y if _number(x) == 1 else None


def _divide(x: Value, y: Value) -> Value | None:
    """Division by a power of two, as a product. That is exact, because the reciprocal is."""
    divisor = _number(y)
    if divisor and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:
        return arithmetic.multiply(x, y.dtype.type(1 / divisor))
    return None


def _where(condition: Value, x: Value, y: Value) -> Value | None:
    if (chosen := _number(condition)) is None or not _surely_broadcast([x, y]):
        return None
    return shapes.broadcasted(x if chosen else y, broadcast_shapes(x.shape, y.shape))


def _by_squaring(x: Value, exponent: int) -> Value:
    if exponent <= 1:
        return x if exponent else shapes.full_like(x, 1)
    half = arithmetic.square(_by_squaring(x, exponent // 2))
    return half * x if exponent % 2 else half


def _power(x: Value, y: Value) -> Value | None:
    """A fixed power by products and roots, where their roundings add up to less than 4 ulp."""
    exponent = _number(y)
    if exponent is None or (x.dtype.kind != "f" and exponent < 0):
        return None
    if x.dtype.kind != "f" or exponent in range(6):
        return _by_squaring(x, int(exponent))
    if exponent in (-1, -2):
        return _by_squaring(1 / x, -int(exponent))
    if exponent == 0.5:
        return arithmetic.sqrt(x)
    if exponent in (-1.5, -0.5, 1.5, 2.5):
        # Unlike sqrt, pow treats -inf as inf and -0.0 as 0.0.
        x = logic.where(x == -math.inf, math.inf, x + 0.0)
        whole = _by_squaring(x if exponent > 0 else 1 / x, int(abs(exponent)))
        return whole * arithmetic.sqrt(x) if exponent > 0 else whole / arithmetic.sqrt(x)
    if x.dtype == np.float32 and exponent in range(-32, 33):
        wide = logic.cast(x, np.dtype(np.float64))
        base = wide if exponent > 0 else 1 / wide
        return logic.cast(_by_squaring(base, abs(int(exponent))), x.dtype)
    return None


_RULES: dict[Primitive, Callable[..., Value | None]] = {
    arithmetic.multiply: _multiply,
    arithmetic.divide: _divide,
    elementary.power: _power,
    arithmetic.over_length: lambda x, length: x / arithmetic.nonzero(length),
    logic.where: _where,
}
