"""Forward mode's knowledge of the elements of a differentiated array that are constants.

A clamp, a `where` or a write puts constants among values that vary. Their tangents are zero by
construction, and must stay so where the next slope is infinite, as in `sqrt(maximum(x, 0))`.
Reverse mode has `Masked` for that. Here a mask is worked out only when such a slope is met.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive
from fnad.core.tracing import Params
from fnad.core.traits import ALL_OPERANDS
from fnad.core.types import BOOL, ArrayType, Value, is_inexact, type_of
from fnad.primitives.logic import bitwise_and, bitwise_or, equal, isnan, where
from fnad.primitives.shapes import broadcasted, full_like

# Constants are followed through this many operations, which bounds the time and the memory.
_MOST_STEPS = 16


@dataclass(eq=False)
class PartlyConstant:
    """The record of an operation whose result has some constant elements and some that vary.

    `sources` has an item for each operand: its own record, or else whether it has a tangent.
    """

    primitive: Primitive
    sources: Sequence[PartlyConstant | bool]
    # A clamp keeps its operands and result. Any other operation keeps only indices and conditions,
    # and for the rest the types of their masks.
    args: Sequence[Any]
    params: Params
    out: Any
    # The number of operations that `moving` has to go through.
    steps: int
    # Whether the operation's own slope can be infinite or NaN.
    is_singular: bool
    # Whether a constant is known to be infinite, after which any slope may be.
    has_infinity: bool

    @property
    def needs_mask(self) -> bool:
        """Whether the last operation may have turned a zero tangent into NaN."""
        return self.is_singular or (self.has_infinity and not self.primitive.linear)

    def moving(self) -> Value:
        """A mask of the elements that may have a tangent."""
        masks = list(map(_operand_mask, self.sources, self.args))
        args = self.args
        if self.primitive is where:
            mask = where(args[0], *[False if each is None else each for each in masks[1:]])
        elif self.primitive.signature:
            if _is_clamp(self.primitive):
                wins = [bitwise_or(equal(x, self.out), isnan(self.out)) for x in args]
                masks = [m if m is None else bitwise_and(m, win) for m, win in zip(masks, wins)]
            mask = functools.reduce(bitwise_or, [each for each in masks if each is not None])
        else:  # It `moves` elements, so its JVP rule takes masks as it does tangents.
            params = {key: param for key, param in self.params.items() if key != "donate"}
            mask = self.primitive.jvp(masks, self.out, *args, **params)  # type: ignore[misc]
        return broadcasted(mask, self.out.shape)


def partly_constant(
    primitive: Primitive,
    sources: Sequence[PartlyConstant | bool],
    args: Sequence[Value],
    params: Params,
    out: Value,
) -> PartlyConstant | None:
    """The record of an operation, if some elements of its result may be constants."""
    if not primitive.moves and (True in sources or not primitive.signature):
        return None
    earlier = [source for source in sources if isinstance(source, PartlyConstant)]
    mixed = primitive.moves or ALL_OPERANDS
    constants = [x for x, source in zip(args[mixed], sources[mixed]) if not source]
    if not (earlier or constants):
        return None
    steps = 1 + sum(source.steps for source in earlier)
    if steps > _MOST_STEPS or not is_inexact(out.dtype):
        return None
    has_infinity = any(source.has_infinity for source in earlier)
    has_infinity = has_infinity or (bool(primitive.moves) and any(map(_is_infinite, constants)))
    is_singular = any(each.order == 1 and each.fits_dtype(args) for each in primitive.singular)
    *kept, result = (*args, out) if _is_clamp(primitive) else map(_mask_type, (*args, out))
    return PartlyConstant(
        primitive, sources, kept, params, result, steps, is_singular, has_infinity
    )


def _operand_mask(source: PartlyConstant | bool, x: Value | ArrayType) -> Value | None:
    if isinstance(source, PartlyConstant):
        return source.moving()
    return full_like(_mask_type(x), True) if source else None


def _is_clamp(primitive: Primitive) -> bool:
    """Whether it chooses between its operands by their values, which must then be kept."""
    return bool(primitive.moves) and not primitive.linear


def _mask_type(x: Value | ArrayType) -> Value | ArrayType:
    """The type of a mask for `x`, unless `x` is an index or a condition, and so is needed."""
    return ArrayType(type_of(x).shape, BOOL) if is_inexact(type_of(x).dtype) else x


def _is_infinite(x: Value) -> bool:
    return isinstance(x, float | np.generic | np.ndarray) and bool(np.isinf(x).any())
