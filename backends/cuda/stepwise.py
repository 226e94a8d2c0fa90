"""Runs a program whose lengths are known only at run time, for which no GPU code is generated."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType

from fnad.backends import execution
from fnad.core.program import Node, Program, replay
from fnad.core.tracing import EVAL, resume
from fnad.core.types import RealArray
from fnad.primitives.control import Loop, loop


def run_stepwise(program: Program, xp: ModuleType, *args: RealArray) -> list[RealArray]:
    """One operation at a time. The body of a loop is compiled if its own shapes are fixed."""

    def visit(node: Node, operands: list[RealArray]) -> Sequence[RealArray]:
        if node.primitive is not loop:
            return replay(node, operands)
        it = Loop.of(node)
        return it.interpret(xp, operands, functools.partial(execution.run, it.body))

    with resume(EVAL):
        return program.interpret(args, visit)
