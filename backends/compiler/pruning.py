"""Removes dead code, reaching into loops and branches for their unused results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from fnad.core.program import Node, Program, Var

Flags = Sequence[bool]


def prune(program: Program, wanted: Flags | None = None) -> Program:
    """`program` with only the `wanted` outputs, and only the work that they need."""
    outputs = list(program.outputs if wanted is None else compress(program.outputs, wanted))
    live, kept = set(outputs), []
    for node in reversed(program.nodes):
        used = [var in live for var in node.outputs]
        if any(used) or node.has_effects:
            narrow = _NARROWERS.get(node.primitive.name)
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
    params, first = dict(node.params), node.params["n_consts"]
    count = params.get("n_carries", len(used))
    tests = [prune(params["cond"])] if "cond" in params else []
    while True:  # A carry is needed if one that is needed depends on it.
        body = prune(params["body"], used)
        inputs = _used_inputs(body, *tests)
        carries = [a or b for a, b in zip(used[:count], inputs[first:])]
        if carries == used[:count]:
            break
        used = carries + used[count:]
    inputs[first : first + count] = carries
    params |= {"body": _taking(body, inputs), "n_consts": sum(inputs[:first])}
    params |= {"cond": _taking(tests[0], inputs)} if tests else {"n_carries": sum(carries)}
    operands, results = _kept(node.inputs, inputs), _kept(node.outputs, used)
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


_NARROWERS = {"scan": _narrow_loop, "while": _narrow_loop, "cond": _narrow_cond}
