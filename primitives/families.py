"""Constructors that derive most of a primitive's rules from its kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError
from fnad.core.primitive import PRIMITIVES, Cotangent, Patch, Primitive, Rule
from fnad.core.types import BOOL, ArrayType, DType, Shaped, Value, broadcast_shapes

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
    name: str, forward: Rule, signature: Promotion, *slopes: Rule | None, **traits: Any
) -> Primitive:
    """An operation on each element, with NumPy's broadcasting and promotion.

    `slopes` holds, for each operand, `slope(g, out, *args)`: `g` times the partial derivative,
    or None where that is zero. The Jacobian is diagonal, so this is both the VJP and the JVP.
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
        rules |= {"vjp": _vjp_from(slopes), "jvp": jvp, "mask_vjp": same_mask}
    primitive = Primitive(name, signature=signature, **(rules | traits))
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


def linear(name: str, *, transpose: Rule, moves_elements: bool = True, **rules: Any) -> Primitive:
    """An operation that is linear in its first operand; any others are indices.

    `transpose(g, x, *indices, **params)` is the first operand's cotangent, from `x`'s type alone.
    If the operation only `moves_elements` or sums them, the same rule serves boolean masks.
    """

    def vjp(
        g: Value, _: Any, out: Value, x: Value, *indices: Value, **params: Any
    ) -> list[Cotangent | Patch]:
        return [transpose(g, x, *indices, **params), *[None] * len(indices)]

    def jvp(tangents: Sequence[Value], out: Value, _: Value, *rest: Value, **params: Any) -> Value:
        return primitive(tangents[0], *rest, **params)

    mask_vjp = vjp if moves_elements else None
    primitive = Primitive(name, vjp=vjp, jvp=jvp, mask_vjp=mask_vjp, linear=True, **rules)
    return primitive


def same_mask(mask: Value, needs: Sequence[bool], *_: Any, **__: Any) -> list[Value]:
    return [mask] * len(needs)


def add_all(terms: Sequence[Value | None]) -> Value | None:
    """The sum of derivatives, of which None is zero."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def align_ranks(batched: Sequence[bool], args: Sequence[Value]) -> list[Value]:
    """Insert axes after the batch axis, so that broadcasting lines up the rest."""
    rank = max(getattr(arg, "ndim", 0) - flag for arg, flag in zip(args, batched))

    def padded(x: Value) -> Value:
        missing = rank + 1 - x.ndim
        shape = (x.shape[0], *[1] * missing, *x.shape[1:])
        return PRIMITIVES["reshape"](x, shape=shape) if missing else x

    return [padded(arg) if flag else arg for arg, flag in zip(args, batched)]


def batch_size(batched: Sequence[bool], args: Sequence[Shaped]) -> int:
    return int(args[batched.index(True)].shape[0])


def require_same_dtype(name: str, *types: Shaped) -> None:
    if len({type_.dtype for type_ in types}) != 1:
        raise DtypeError(f"{name} needs one dtype, but got {', '.join(map(str, types))}")


def require_axes(axes: Sequence[int], type_: ArrayType) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < type_.ndim for axis in axes):
        raise np.exceptions.AxisError(f"axes {tuple(axes)} do not fit an array of type {type_}")
