"""Puts a traced program into the form that users see: flat, with shared work done once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from fnad.core.program import Node, Program, replay
from fnad.core.staging import stage
from fnad.core.trees import exact_key
from fnad.core.types import Value
from fnad.transforms.control.call import call


def tidied(program: Program) -> Program:
    """`program` with calls of jitted functions opened up, and repeated operations merged."""
    # The operands are kept so that their ids stay theirs.
    seen: dict[Hashable, tuple[Sequence[Value], Sequence[Value]]] = {}

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.primitive is call:
            return node.params["program"].interpret(operands, visit)  # type: ignore[no-any-return]
        if node.has_effects:
            return replay(node, operands)
        params = exact_key(tuple(node.params.items()))
        key = node.primitive, params, *map(_identity, operands)
        if key not in seen:
            seen[key] = replay(node, operands), operands
        return seen[key][0]

    return stage(lambda *args: program.interpret(args, visit), program.input_types, "trace")[0]


def _identity(value: Value) -> Hashable:
    return exact_key(value) if isinstance(value, np.generic) else id(value)
