"""Finds the arrays that a program changes by writing to parts of them.

Such an array can stay in one buffer, so that a step of a loop costs only what it touches. The
compiler reuses the buffer, and reverse mode can undo the writes rather than save the array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fnad.core.lengths import is_fixed
from fnad.core.program import Node, Program, Var
from fnad.primitives.control import Loop, cond, loop
from fnad.primitives.gathering import scatter_combine

# Whether an operation of a program counts as a write.
IsWrite = Callable[[Node, Program], bool]


class Link(NamedTuple):
    """One operation of a chain, which changes its `operand` in place to give its `result`."""

    node: Node
    operand: int
    result: int


class Chain(NamedTuple):
    """The operations that change an input of a program, at position `origin`, into an output."""

    origin: int
    links: list[Link]


def writes(node: Node) -> bool:
    """Whether the operation gives its first operand, with a part of it changed."""
    return node.primitive.overwrites or node.primitive is scatter_combine


def _any_write(node: Node, program: Program) -> bool:
    return writes(node)


def chain_to(program: Program, output: int, is_write: IsWrite = _any_write) -> Chain | None:
    """How an output comes from an input by writes and rearrangements alone, if it does."""
    var: Var = program.outputs[output]
    links = []
    for node in reversed(program.nodes):
        if var in node.outputs:
            result = node.outputs.index(var)
            if (operand := changed_operand(program, node, result, is_write)) is None:
                return None
            links.append(Link(node, operand, result))
            var = node.inputs[operand]
    return Chain(program.inputs.index(var), links[::-1]) if var in program.inputs else None


def changed_operand(
    program: Program, node: Node, result: int, is_write: IsWrite = _any_write
) -> int | None:
    """The position of the operand that can be changed in place to give a result, if any."""
    if node.primitive is loop:
        return carries_in_place(Loop.of(node), is_write).get(result)
    if node.primitive is cond:
        # A branch that makes a new array can copy that over the old, and only then pays for it.
        chains = (chain_to(branch, result, is_write) for branch in node.params["branches"])
        origins = [1 + chain.origin for chain in chains if chain]
        is_one_array = len({node.inputs[origin] for origin in origins}) == 1
        keeps_type = is_one_array and node.inputs[origins[0]].type == node.outputs[result].type
        is_resized = not is_fixed(node.outputs[result].type.shape) and len(origins) < len(
            node.params["branches"]
        )
        return origins[0] if keeps_type and not is_resized else None
    return 0 if is_write(node, program) or node.primitive.rearranges else None


def carries_in_place(it: Loop, is_write: IsWrite = _any_write) -> dict[int, int]:
    """The carries that a loop changes in place: from each one's result to its operand."""
    key = carries_in_place, is_write, it.n_consts, it.n_carries
    if key not in it.body.derived:
        it.body.derived[key] = {
            result: operand
            for operand, result in it.carry_positions()
            if (chain := chain_to(it.body, result, is_write)) and chain.origin == operand
        }
    found: dict[int, int] = it.body.derived[key]
    return found
