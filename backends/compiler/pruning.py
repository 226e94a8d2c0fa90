"""Removes dead code, reaching into loops and branches for their unused results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

from fnad.core.primitive import Primitive
from fnad.core.program import Node, Program, Var
from fnad.primitives.control import Loop, cond, loop

Flags = Sequence[bool]


def prune(program: Program, wanted: Flags | None = None) -> Program:
    """`program` with only the `wanted` outputs, and only the work that they need."""
    outputs = list(program.outputs if wanted is None else compress(program.outputs, wanted))
    live, kept = set(outputs), []
    for node in reversed(program.nodes):
        used = [var in live for var in node.outputs]
        if any(used) or node.has_effects:
            narrow = _NARROWERS.get(node.primitive)
            kept.append(narrow(node, used) if narrow else node)
            live.update(kept[-1].inputs)
    return Program(program.inputs, kept[::-1], outputs)


def _used_inputs(*programs: Program) -> list[bool]:
    used = ([var in program.last_uses for var in program.inputs] for program in programs)
    return list(map(any, zip(*used)))


def _taking(program: Program, inputs: Flags) -> Program:
    return Program(list(compress(program.inputs, inputs)), program.nodes, program.outputs)


def _kept(variables: Sequence[Var], flags: Flags) -> tuple[Var, ...]:
    return tuple(compress(variables, flags))


def _narrow_loop(node: Node, used: list[bool]) -> Node:
    it = Loop.of(node)
    wanted = it.outputs(used)._replace(status=True)
    while True:  # A carry is needed if one that is needed depends on it.
        body = prune(it.body, wanted.flat())
        read = it.inputs(_used_inputs(body))
        carries = [a or b for a, b in zip(wanted.carries, read.carries)]
        if carries == wanted.carries:
            break
        wanted = wanted._replace(carries=carries)
    inputs, outputs = read._replace(counter=True, carries=carries).flat(), wanted.flat()
    params = vars(it.with_body(_taking(body, inputs), inputs, outputs))
    operands, results = _kept(node.inputs, inputs), _kept(node.outputs, outputs)
    return replace(node, inputs=operands, params=params, outputs=results)


def _narrow_cond(node: Node, used: list[bool]) -> Node:
    branches = [prune(branch, used) for branch in node.params["branches"]]
    inputs = _used_inputs(*branches)
    return replace(
        node,
        inputs=_kept(node.inputs, [True, *inputs]),
        params=node.params | {"branches": tuple(_taking(branch, inputs) for branch in branches)},
        outputs=_kept(node.outputs, used),
    )


_NARROWERS: dict[Primitive, Callable[[Node, list[bool]], Node]] = {
    loop: _narrow_loop,
    cond: _narrow_cond,
}
