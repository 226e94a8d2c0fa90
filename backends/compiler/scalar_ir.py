"""Scalar expressions: what the body of a loop computes. `loop_ir` adds those that read memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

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
    """An elementwise primitive, by name. Only `convert` and `where` see 16-bit floats."""

    __slots__ = ("name",)

    def __init__(self, name: str, dtype: DType, *operands: Expr) -> None:
        super().__init__(dtype, operands)
        self.name = name


class Check(Expr):
    """`value` where `holds`. Elsewhere it is zero, and the plan then raises `error(witness)`."""

    __slots__ = ("error",)

    def __init__(
        self, value: Expr, holds: Expr, witness: Expr, error: Callable[[Any], Exception]
    ) -> None:
        super().__init__(value.dtype, (value, holds, witness))
        self.error = error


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


# Rough costs, in additions. Operations not listed are polynomials or library calls.
_SIMPLE = """
    absolute add bitcast bitwise_and bitwise_or bitwise_xor ceil complex conjugate convert copysign
    equal floor greater greater_equal imag invert isfinite isinf isnan left_shift less less_equal
    maximum minimum multiply negative not_equal right_shift rint sign signbit square subtract trunc
    where
"""
_COSTS = dict.fromkeys(_SIMPLE.split(), 1) | dict.fromkeys(["divide", "reciprocal", "sqrt"], 6)
COSTLY = 20


def cost_of_operation(name: str) -> int:
    return _COSTS.get(name, COSTLY)


def cost_of(exprs: Iterable[Expr]) -> int:
    return sum(
        cost_of_operation(e.name) if isinstance(e, Apply) else not isinstance(e, Literal)
        for e in exprs
    )
