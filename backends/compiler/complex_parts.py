"""Complex arithmetic as real arithmetic on the parts, which then fuses and vectorises."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fnad.core.casting import convert
from fnad.core.primitive import Primitive
from fnad.core.tracing import Params
from fnad.core.types import Value
from fnad.primitives import arithmetic, elementary, logic, sums
from fnad.primitives.arithmetic import imag, make_complex, real
from fnad.primitives.contraction import contract, parse
from fnad.primitives.logic import where
from fnad.primitives.shapes import broadcasted

# Tells which operation made a value, if that is known.
Maker = Callable[[Value], tuple[Primitive, Sequence[Value], Params] | None]
Parts = tuple[Value, Value]


def rewrite(
    primitive: Primitive, args: Sequence[Value], params: Params, maker: Maker
) -> Value | None:
    """The result of an operation that has a complex operand, or None to leave it as it is."""
    if primitive is imag or (primitive is convert and params["dtype"].kind == "f"):
        made = maker(args[0])
        if made and made[0] is make_complex:
            part = broadcasted(made[1][primitive is imag], args[0].shape)
            return part if primitive is imag else logic.cast(part, params["dtype"])
        return None
    rule = _RULES.get(primitive)
    if rule is None or (primitive is contract and _is_matrix_product(params["spec"])):
        return None
    result = rule(*[(real(x), imag(x)) if x.dtype.kind == "c" else x for x in args], **params)
    return make_complex(*result) if isinstance(result, tuple) else result


def _is_matrix_product(spec: str) -> bool:
    labels = parse(spec)
    return bool(labels.rows and labels.columns and labels.inner)


def _bilinear(product: Primitive) -> Callable[..., Parts]:
    def rule(z: Parts, w: Parts, **params: Any) -> Parts:
        (aa, ab), (ba, bb) = ([product(x, y, **params) for y in w] for x in z)
        return aa - bb, ab + ba

    return rule


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which scales by the larger part so that nothing overflows needlessly."""
    (a, b), (c, d) = z, w
    wide = abs(c) >= abs(d)
    large, small = where(wide, c, d), where(wide, d, c)
    is_zero = (c == 0) & (d == 0)
    ratio = where(is_zero, 0, small / large)
    scale = 1 / where(is_zero, 0, large + small * ratio)
    parts = where(wide, a + b * ratio, a * ratio + b), where(wide, b - a * ratio, b * ratio - a)
    return where(is_zero, a, parts[0]) * scale, where(is_zero, b, parts[1]) * scale


def _over_length(z: Parts, length: Parts) -> Parts:
    c, d = length
    return _divide(z, (where((c == 0) & (d == 0), 1, c), d))


def _exp(z: Parts) -> Parts:
    """As C's `cexp`, also at infinities. A large exp(x) is split in two, so as not to overflow."""
    x, y = z
    is_large = x > 80
    length = elementary.exp(where(is_large, 0.5 * x, x))
    rest = where(is_large, length, 1)
    y = where((x == -math.inf) & ~logic.isfinite(y), 0, y)
    across, up = length * elementary.cos(y) * rest, length * elementary.sin(y) * rest
    return where((x == math.inf) & logic.isnan(across), x, across), where(y == 0, y, up)


_multiply = _bilinear(arithmetic.multiply)

_RULES: dict[Primitive, Callable[..., Any]] = {
    arithmetic.add: lambda z, w: (z[0] + w[0], z[1] + w[1]),
    arithmetic.subtract: lambda z, w: (z[0] - w[0], z[1] - w[1]),
    arithmetic.negative: lambda z: (-z[0], -z[1]),
    arithmetic.conjugate: lambda z: (z[0], -z[1]),
    arithmetic.multiply: _multiply,
    arithmetic.square: lambda z: _multiply(z, z),
    arithmetic.divide: _divide,
    arithmetic.over_length: _over_length,
    arithmetic.absolute: lambda z: arithmetic.hypot(*z),
    elementary.exp: _exp,
    logic.equal: lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    logic.not_equal: lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    logic.isnan: lambda z: logic.isnan(z[0]) | logic.isnan(z[1]),
    where: lambda chosen, z, w: (where(chosen, z[0], w[0]), where(chosen, z[1], w[1])),
    sums.reduce_sum: lambda z, axes: tuple(sums.reduce_sum(x, axes=axes) for x in z),
    contract: _bilinear(contract),
}
