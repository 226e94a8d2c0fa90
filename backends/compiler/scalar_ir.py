"""Scalar expressions: what the body of a loop computes. `loop_ir` adds those that read memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fnad.core.primitive import Primitive
from fnad.core.types import DType


class Expr:
    """A scalar. Equal expressions are the same object, so identity finds what can be shared."""

    __slots__ = ("depths", "dtype", "operands")

    def __init__(self, dtype: DType, operands: Sequence[Expr] = (), depths: int = 0) -> None:
        for operand in operands:
            depths |= operand.depths
        self.dtype, self.operands = dtype, operands
        self.depths: int = depths  # A bit for each loop that this depends on.


class Literal(Expr):
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        super().__init__(value.dtype)
        self.value = value


class Apply(Expr):
    """An elementwise primitive. Only `convert`, `bitcast` and `where` see 16-bit floats."""

    __slots__ = ("primitive",)

    def __init__(self, primitive: Primitive, dtype: DType, *operands: Expr) -> None:
        super().__init__(dtype, operands)
        self.primitive = primitive

    @property
    def name(self) -> str:
        """What code generators know the operation by."""
        return self.primitive.name


class Check(Expr):
    """`value` where `holds`. Elsewhere the plan raises `error(*witnesses)`.

    Code that cannot stop at once, as on a GPU, goes on with zero in its place.
    """

    __slots__ = ("error",)

    def __init__(
        self, value: Expr, holds: Expr, error: Callable[..., Exception], *witnesses: Expr
    ) -> None:
        super().__init__(value.dtype, (value, holds, *witnesses))
        self.error = error

    @property
    def witnesses(self) -> Sequence[Expr]:
        return self.operands[2:]


def reachable(roots: Iterable[Expr]) -> list[Expr]:
    """The distinct expressions under `roots`."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found:
                found[operand] = None
                pending.append(operand)
    return list(found)


def cost_of(exprs: Iterable[Expr]) -> int:
    """The work of evaluating each expression once, given its operands, in additions."""
    return sum(
        e.primitive.cost if isinstance(e, Apply) else not isinstance(e, Literal) for e in exprs
    )
