"""The terms in which a primitive states its traits. `Primitive` says what each trait means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from fnad.core.types import Operand, RealArray, type_of

# The `cost` of one element, in additions: an instruction or two, a division, or a polynomial or
# library call.
CHEAP, SLOW, COSTLY = 1, 6, 20

# The operands whose elements a primitive `moves`.
FIRST_OPERAND, ALL_OPERANDS = slice(1), slice(None)

# The result, in the place of an operand's position.
RESULT = -1


@dataclass(frozen=True)
class Singularity:
    """Elements at which a derivative of an elementwise primitive may be infinite or NaN.

    `test` finds them from the data of one `operand`, or of the `RESULT`. Flagging too many elements
    only costs time. Overflow does not count, nor does an operand that is not finite itself.
    """

    operand: int
    test: Callable[[RealArray], RealArray]
    _: KW_ONLY
    # The lowest order of derivative that is affected. At a cusp it is 2: the slope is taken as 0.
    order: int = 1
    complex_only: bool = False
    # `unless(*args)` rules it out from what is known when tracing.
    unless: Callable[..., bool] | None = None

    def fits_dtype(self, args: Sequence[Operand]) -> bool:
        """Whether operands of this dtype have it."""
        return not self.complex_only or type_of(args[0]).dtype.kind == "c"
