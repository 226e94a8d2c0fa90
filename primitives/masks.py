"""Structural zeros: derivatives that are zero by construction, whatever multiplies them.

In `where(x > 0, sqrt(x), 0)` the branch that is not taken gets the cotangent 0, and the root's rule
multiplies that by an infinite slope. The NaN is an accident, unlike that of `sqrt(x) ** 2` at zero.

In either mode, a derivative is a linear computation from its seed, between `begin_derivative` and
`end_derivative`. Each value in there has a *mask*, of the elements that the seed reaches, and a NaN
outside the mask becomes zero. Nothing else changes, so a derivative that has no NaN without masks
needs none. Masks are worked out below all transforms, whose rules therefore know nothing of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeGuard, TypeVar

import numpy as np

from fnad.core.errors import MasksNeeded
from fnad.core.primitive import Primitive, Rule
from fnad.core.program import Constant, Node, Program, Var
from fnad.core.staging import StagedTracer, StagingTrace
from fnad.core.tracing import EVAL, Params, Tracer, context, resume
from fnad.core.traits import CHEAP, FIRST_OPERAND
from fnad.core.types import (
    BOOL,
    ArrayType,
    DType,
    Operand,
    RealArray,
    Value,
    is_inexact,
    is_integer_scalar,
    type_of,
)
from fnad.primitives.elementwise import elementwise
from fnad.primitives.logic import (
    bitwise_and,
    bitwise_or,
    cast,
    equal,
    invert,
    isfinite,
    isinf,
    isnan,
    not_equal,
    where,
)
from fnad.primitives.shapes import broadcasted, copy, full_like, reshaped, stop_gradient
from fnad.primitives.sums import kept_shape, reduce_sum

# None for a value that is no part of a derivative, and True if the seed reaches every element.
Mask: TypeAlias = "Value | Literal[True] | None"
Derivative = TypeVar("Derivative", bound="Value | None")


class Masked(Tracer):
    """A value inside a derivative, with its mask. It belongs to the root of the stack."""

    __slots__ = ("mask", "owns_mask", "value")

    def __init__(self, value: Value, mask: Value | Literal[True], owns_mask: bool = False) -> None:
        self.trace, self.value, self.mask, self.owns_mask = EVAL, value, mask, owns_mask
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value

    def apply_at_root(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if context.trace is EVAL:
            return apply_masked(primitive, args, params)
        with resume(EVAL):
            return apply_masked(primitive, args, params)


def with_mask(value: Value, mask: Mask) -> Value:
    """`value` as a part of a derivative, unless `mask` is None. The mask may broadcast."""
    if mask is None or not is_inexact(value.dtype):
        return value
    return Masked(value, mask if mask is True else broadcasted(mask, value.shape))


def values_and_masks(args: Sequence[Any]) -> tuple[list[Any], list[Mask]]:
    return (
        [x.value if type(x) is Masked else x for x in args],
        [x.mask if type(x) is Masked else None for x in args],
    )


def apply_masked(primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
    """One operation under the current trace, on operands that may be `Masked`."""
    values, masks = values_and_masks(args)
    if primitive.with_masks:
        return primitive.with_masks(masks, *values, **params)
    if primitive.inlines and isinstance(params["program"], Program):
        return replay_masked(params["program"], args)
    if all(mask is None for mask in masks):
        return context.trace.apply(primitive, values, params)
    if primitive.linear and primitive.moves:
        return _moved(primitive, args, values, masks, params)
    out = context.trace.apply(primitive, values, params)
    if primitive.linear and primitive.signature:
        return _summed(out, values, masks)
    return [with_mask(y, True) for y in out] if primitive.multiple_results else with_mask(out, True)


def replay_masked(program: Program, args: Sequence[Value]) -> list[Value]:
    """A program under the current trace, on arguments that may be `Masked`."""
    trace = context.trace

    def hidden(var: Var, x: Value) -> Value:
        # Programs that differ only in constants share compiled code, so those must not be read.
        is_hidden = type(var) is Constant and not is_integer_scalar(var.type)
        return StagedTracer(trace, var) if is_hidden and isinstance(trace, StagingTrace) else x

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        out = apply_masked(node.primitive, list(map(hidden, node.inputs, operands)), node.params)
        return out if node.primitive.multiple_results else [out]

    return list(map(hidden, program.outputs, program.interpret(args, visit)))


def _moved(
    primitive: Primitive, args: Sequence[Any], values: list[Any], masks: list[Mask], params: Params
) -> Value:
    """Each element of the result is an operand's or a sum of theirs, and so is that of its mask."""
    moved = range(len(args))[primitive.moves or slice(0)]
    if all(masks[i] is True for i in moved):
        return with_mask(context.trace.apply(primitive, values, params), True)
    # The masks come first, as the operation may overwrite an operand.
    given = [as_array(masks[i], x) if i in moved else None for i, x in enumerate(values)]
    out: Value = context.trace.apply(primitive, values, params)
    if not is_inexact(out.dtype):
        return out
    owns_mask = type(args[0]) is Masked and args[0].owns_mask
    if params.get("donate") and not owns_mask:
        given[0] = copy(as_array(given[0], out))
    mask = primitive.jvp(given, out, *values, **params)  # type: ignore[misc]
    owns_mask = primitive.overwrites or (primitive.rearranges and owns_mask)
    return Masked(out, broadcasted(mask if owns_mask else _own(mask, masks), out.shape), owns_mask)


def _summed(out: Value, values: Sequence[Value], masks: Sequence[Mask]) -> Value:
    """The result of an elementwise linear operation, such as a sum or a negation."""
    terms = [(x, m) for x, m in zip(values, masks) if m is not None or _is_term(x)]
    if len(terms) == 1 or all(m is None or m is True for m in masks):
        return with_mask(out, in_all(masks))
    reached = [as_array(m, x) for x, m in terms]
    mask = functools.reduce(bitwise_or, reached)
    finite = isfinite(out)
    if _can_be_seen(finite) and finite.all():
        return with_mask(out, _compact(mask))
    # An infinity outside a mask is one that a zero outweighs, whatever is added to it.
    counted = [bitwise_and(m, isinf(x)) for (x, _), m in zip(terms, reached)]
    return restricted(out, _compact(where(isinf(out), functools.reduce(bitwise_or, counted), mask)))


def _is_term(x: Operand) -> bool:
    """Whether an operand that has no mask is added, rather than an exponent or a flag."""
    return is_inexact(type_of(x).dtype)


def _own(mask: Value, others: Sequence[Mask]) -> Value:
    """A mask for a new array. It shares no memory with an operand's, which a write may change."""
    is_shared = not context.trace.staged and any(mask is other for other in others)
    return copy(mask) if is_shared and mask.shape else mask


def as_array(mask: Mask, x: Operand) -> Value:
    """The mask of `x`. What the seed does not reach at all counts wherever it is not zero."""
    if mask is None:
        return not_equal(x, 0)
    return full_like(ArrayType(type_of(x).shape, BOOL), True) if mask is True else mask


def _can_be_seen(x: Value) -> TypeGuard[RealArray]:
    return isinstance(x, np.ndarray | np.generic)


def restricted(x: Value, mask: Mask) -> Value:
    """`x` with this mask, and with zeros for the NaNs outside it."""
    if mask is None or mask is True:
        return with_mask(x, mask)
    nans = isnan(x)
    if not _can_be_seen(nans) or nans.any():
        x = where(bitwise_and(nans, invert(mask)), 0, x)
    return with_mask(x, mask)


def finite_outside(x: Value, mask: Value) -> Value:
    """`x` with zeros for what is not finite outside a mask, for a sum that it must not spoil."""
    return x if _can_be_seen(mask) and mask.all() else where(bitwise_or(mask, isfinite(x)), x, 0)


def in_all(masks: Sequence[Mask]) -> Mask:
    """The mask of a product."""
    arrays = [mask for mask in masks if mask is not None and mask is not True]
    if arrays:
        return _own(functools.reduce(bitwise_and, arrays), masks)
    return None if all(mask is None for mask in masks) else True


def anywhere_along(mask: Mask, axes: Sequence[int]) -> Mask:
    """The mask of a result that mixes the elements along these axes, which get length 1."""
    if mask is None or mask is True:
        return mask
    return reshaped(reduce_sum(mask, axes=tuple(axes)), kept_shape(mask.shape, tuple(axes)))


def _compact(mask: Value) -> Value | Literal[True]:
    return True if _can_be_seen(mask) and mask.all() else mask


def _first(xp: Any, x: Any, *others: Any) -> Any:
    shape = np.broadcast_shapes(x.shape, *map(np.shape, others))
    return x if shape == x.shape else xp.broadcast_to(x, shape)


def _unmarked(x: Value, *others: Operand) -> Value:
    return broadcasted(x, absorbed.infer(*map(type_of, (x, *others))).shape)


def _own_dtypes(*kinds: Any) -> tuple[DType, ...]:
    return *map(np.dtype, kinds), np.dtype(kinds[0])


def _marker(
    name: str, with_masks: Rule, slope: Rule | None = None, forward: Rule = _first, **traits: Any
) -> Primitive:
    """An operation that gives its first operand, and only changes the mask."""
    traits.setdefault("expand", _unmarked)
    traits |= {"linear": slope is None, "recomputed": True, "moves": FIRST_OPERAND}
    slopes = slope or (lambda g, *_: g), None, None
    return elementwise(
        name, forward, _own_dtypes, *slopes, with_masks=with_masks, cost=CHEAP, **traits
    )


def _begin(masks: Sequence[Mask], x: Value, mask: Value) -> Value:
    return with_mask(_unmarked(x, mask), _compact(mask) if masks[0] is None else masks[0])


def _begin_forward(xp: Any, x: Value, mask: Value) -> Value:
    with resume(EVAL):
        return _begin([None], x, mask)


def _without_nan_forward(xp: Any, x: Value) -> Value:
    if xp.isnan(x).any():
        raise MasksNeeded
    return x


# Its operand. In compiled code that has no masks, this finds out whether they were needed.
without_nan = elementwise("without_nan", _without_nan_forward, _own_dtypes, cost=CHEAP)


def _absorb(masks: Sequence[Mask], product: Value, factor: Value, other: Any = None) -> Value:
    product = _unmarked(product, factor, *[] if other is None else [other])
    if masks[0] is None:
        return product
    absorbs = bitwise_or(equal(factor, 0), isinf(factor))
    if _can_be_seen(absorbs) and not absorbs.any():
        return with_mask(product, masks[0])
    if other is not None:
        absorbs = bitwise_and(absorbs, bitwise_and(not_equal(other, 0), isfinite(other)))
    return restricted(product, in_all([masks[0], invert(absorbs)]))


begin_derivative = _marker("begin_derivative", _begin, forward=_begin_forward, begins_masks=True)
end_derivative = _marker("end_derivative", lambda masks, x: x, expand=without_nan)

# `absorbed(product, factor, other)` is a term of the product rule: a derivative times `factor`. If
# that is zero or infinite, the result of the operation does not move with the `other` operand. If
# both are, as in `x * x`, the singularity may be real. So `other` is left out only if `factor` is
# a constant.
absorbed: Primitive = _marker("absorbed", _absorb, lambda g, out, _, *rest: absorbed(g, *rest))

# `derived(x, source)` is `x`, which is linear in `source` by a way that masks cannot follow.
derived = _marker("derived", lambda masks, x, source: _derive(x, source, masks))


def _derive(x: Value, source: Value, masks: Sequence[Mask]) -> Value:
    return restricted(_unmarked(x, source), in_all(masks))


stop_gradient.with_masks = lambda masks, x: with_mask(stop_gradient(x), masks[0])


def seeded(seed: Value | None) -> Value | None:
    """Begin a derivative. A zero in the seed is exact, as in all but one row of a Jacobian."""
    if seed is None:
        return None
    mask = not_equal(seed, 0)
    return begin_derivative(seed, np.True_ if _compact(mask) is True else mask)


def ended(derivative: Value | None) -> Value | None:
    """A derivative as an ordinary value again."""
    return end_derivative(derivative) if isinstance(derivative, Tracer) else derivative


def through_foreign_rule(
    rule: Callable[..., Sequence[Derivative]], derivatives: Sequence[Value]
) -> Sequence[Derivative]:
    """`rule(*derivatives)`, for code that must be given plain values, or may swallow a NaN."""
    sums = [
        cast(reduce_sum(x, axes=tuple(range(x.ndim))), np.dtype(np.float32))
        for x in derivatives
        if isinstance(x, Tracer)
    ]
    found = rule(*map(ended, derivatives))
    if not sums:
        return found
    source = sum(sums[1:], sums[0])
    return [None if x is None else derived(x, source) for x in found]  # type: ignore[misc]
