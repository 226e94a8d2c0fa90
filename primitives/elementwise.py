"""Constructors for operations on each element, which derive all rules from the slopes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import BOOL, ArrayType, DType, Value, broadcast_shapes
from fnad.primitives.families import add_all
from fnad.primitives.shapes import align_ranks

Promotion = Callable[..., tuple[DType, ...]]

# The primitive that does the work of each NumPy ufunc.
UFUNC_PRIMITIVES: dict[np.ufunc, Primitive] = {}


def signature_of(function: np.ufunc) -> Promotion:
    """The type promotion of a NumPy or SciPy ufunc."""

    @cache
    def resolve(*kinds: tuple[type, Any]) -> tuple[DType, ...]:
        operands = [BOOL if kind is bool else kind for _, kind in kinds]
        try:
            return function.resolve_dtypes((*operands, *[None] * function.nout))[: function.nin + 1]
        except TypeError as error:
            raise DtypeError(str(error)) from None

    # `float` and float64 compare equal, but promote differently.
    return lambda *kinds: resolve(*zip(map(type, kinds), kinds))


def elementwise(
    name: str,
    forward: Rule,
    signature: Promotion,
    *slopes: Rule | None,
    cost: int,
    **traits: Any,
) -> Primitive:
    """An operation on each element, with NumPy's broadcasting and promotion.

    `slopes` holds, for each operand, `slope(g, out, *args)`: `g` times the partial derivative,
    or None where that is zero. The Jacobian is diagonal, so this is both the VJP and the JVP.

    Every operation states its `cost`. One that is linear or has no derivative is `recomputed`.
    """

    def infer(*types: ArrayType, **_: Any) -> ArrayType:
        shape = broadcast_shapes(*[t.shape for t in types])
        return ArrayType(shape, signature(*[t.dtype for t in types])[-1])

    def jvp(tangents: Sequence[Value | None], out: Value, *args: Value, **_: Any) -> Value | None:
        pairs = zip(tangents, slopes)
        return add_all([slope(t, out, *args) for t, slope in pairs if slope and t is not None])

    def batch(batched: Sequence[bool], *args: Value, **params: Any) -> Value:
        return primitive(*align_ranks(batched, args), **params)

    rules: dict[str, Any] = {"forward": forward, "infer": infer, "batch": batch}
    if slopes:
        rules |= {"vjp": _vjp_from(slopes), "jvp": jvp}
    rules |= traits
    if "vjp" not in rules or rules.get("linear"):
        rules["recomputed"] = True
    primitive = Primitive(
        name, signature=signature, cost=cost, takes_run_time_lengths=True, **rules
    )
    return primitive


def _vjp_from(slopes: Sequence[Rule | None]) -> Rule:
    """Spelled out for one and two operands, as eager gradients spend much of their time here."""
    first, second = slopes[0], slopes[-1]
    if len(slopes) == 1 and first:
        return lambda g, needs, out, x, **_: (first(g, out, x),)
    if len(slopes) == 2 and first and second:
        return lambda g, needs, out, x, y, **_: (
            first(g, out, x, y) if needs[0] else None,
            second(g, out, x, y) if needs[1] else None,
        )
    return lambda g, needs, out, *args, **_: [
        slope(g, out, *args) if needed and slope else None for needed, slope in zip(needs, slopes)
    ]


def ufunc(function: np.ufunc, *slopes: Rule | None, **traits: Any) -> Primitive:
    """The `elementwise` primitive for a NumPy ufunc."""
    name = function.__name__
    signature = traits.pop("signature", signature_of(function))
    forward = lambda xp, *args: getattr(xp, name)(*args)
    UFUNC_PRIMITIVES[function] = elementwise(name, forward, signature, *slopes, **traits)
    return UFUNC_PRIMITIVES[function]
