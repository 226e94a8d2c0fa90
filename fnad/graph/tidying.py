"""Puts a traced program into the form that users see: flat, with no operation repeated."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from fnad.core.program import Node, Program, replay
from fnad.core.staging import stage
from fnad.core.trees import exact_key
from fnad.core.types import Value
from fnad.transforms.control.call import call

# The results and operands of each operation. Keys hold the operands' ids, which Python could reuse
# if the operands were freed.
Seen = dict[Hashable, tuple[Sequence[Value], Sequence[Value]]]


def tidied(program: Program) -> Program:
    """`program` with calls of jitted functions inlined, and repeated operations merged."""
    visit = partial(_once, {})
    return stage(lambda *args: program.interpret(args, visit), program.input_types, "trace")[0]


def _once(seen: Seen, node: Node, operands: list[Value]) -> Sequence[Value]:
    if node.primitive is call:
        return node.params["program"].interpret(operands, partial(_once, seen))  # type: ignore[no-any-return]
    if node.has_effects:
        return replay(node, operands)
    params = exact_key(tuple(node.params.items()))
    key = node.primitive, params, *map(_identity, operands)
    if key not in seen:
        seen[key] = replay(node, operands), operands
    return seen[key][0]


def _identity(value: Value) -> Hashable:
    return exact_key(value) if isinstance(value, np.generic) else id(value)
