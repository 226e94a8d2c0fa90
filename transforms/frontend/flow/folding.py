"""Applies a loop so that what would be known if it were unrolled is known all the same.

A counter, a clock or a table that the loop computes from constants may later be used as a size or a
key. So that part of the loop is run while tracing, and only the rest is staged.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fnad.backends.compiler.pruning import prune
from fnad.core.program import Constant, Node, Program, all_nodes, evaluate
from fnad.core.tracing import Tracer
from fnad.core.types import Value, type_of
from fnad.primitives.control import Loop, cond, loop
from fnad.transforms.control.counters import with_counters_from_index
from fnad.transforms.control.independent import at_once
from fnad.transforms.control.programs import build
from fnad.transforms.frontend.flow.effects import only_raises


def applied(it: Loop, args: list[Value], wanted: list[bool]) -> list[Value]:
    """The results of a loop. Those that are `wanted` are known if they can be."""
    is_traced = [isinstance(x, Tracer) for x in args]
    wanted = [it.may_leave_early, *wanted[1:]]
    chosen = [w and not traced for w, traced in zip(wanted, _of_loop(it, is_traced))]
    known = {}
    if any(chosen):
        part = prune(without_effects(build(it, map(type_of, args))), chosen)
        inputs = [var for var, traced in zip(part.inputs, is_traced) if not traced]
        operands = [x for x, traced in zip(args, is_traced) if not traced]
        found = evaluate(Program(inputs, part.nodes, part.outputs), *operands)
        known = dict(zip(compress(range(len(chosen)), chosen), found))
    if 0 in known:  # The number of steps.
        body = Program(it.body.inputs, it.body.nodes, [Constant(np.True_), *it.body.outputs[1:]])
        it, args = replace(it, body=body), [known[0], *args[1:]]
    if not (it.may_leave_early or isinstance(args[0], Tracer)):
        it = replace(it, length=max(int(args[0]), 0))
    return [known.get(i, result) for i, result in enumerate(_staged(it, args))]


def without_known_checks(it: Loop, args: list[Value]) -> Loop:
    """The loop, less its `raise` statements if known values decide them all. Those are run now.

    A graph can then be saved, which it cannot while it holds one of the user's exceptions.
    """
    effects = [node for node in all_nodes(it.body) if node.primitive.has_effects]
    if not (effects and all(map(only_raises, effects))):
        return it
    program = build(it, map(type_of, args))
    checks = prune(program, [False] * len(program.outputs))
    used = {var: x for var, x in zip(checks.inputs, args) if var in checks.last_uses}
    if any(isinstance(x, Tracer) for x in used.values()):
        return it
    evaluate(Program(list(used), checks.nodes, []), *used.values())
    return replace(it, body=without_effects(it.body))


def _staged(it: Loop, args: Sequence[Value]) -> list[Value]:
    has_rows = len(it.body.outputs) > 1 + it.n_carries
    if not (has_rows or it.may_leave_early) and (carries := at_once(it, args)) is not None:
        return [args[0], *carries]
    it, args = with_counters_from_index(it, args)
    return it(*args)


def dependent_outputs(program: Program, inputs: Sequence[bool]) -> list[bool]:
    """Which outputs depend on the flagged inputs, or on an effect."""
    flagged = set(compress(program.inputs, inputs))
    for node in program.nodes:
        flagged.update(
            compress(node.outputs, _of_node(node, [var in flagged for var in node.inputs]))
        )
    return [var in flagged for var in program.outputs]


def _of_node(node: Node, operands: list[bool]) -> list[bool]:
    if node.primitive is loop:
        return _of_loop(Loop.of(node), operands)
    if node.primitive is cond and not operands[0]:
        found = [dependent_outputs(branch, operands[1:]) for branch in node.params["branches"]]
        return list(map(any, zip(*found)))
    return [any(operands) or node.has_effects] * len(node.outputs)


def _of_loop(it: Loop, operands: list[bool]) -> list[bool]:
    inputs = it.inputs(operands)
    while True:
        outputs = it.outputs(dependent_outputs(it.body, inputs.flat()))
        carries = [a or b for a, b in zip(inputs.carries, outputs.carries)]
        if carries == inputs.carries:
            break
        inputs = inputs._replace(carries=carries)
    found = outputs._replace(carries=carries).flat()
    return [flag or outputs.status or inputs.counter for flag in found]


def without_effects(program: Program) -> Program:
    kept = (node for node in program.nodes if not node.primitive.has_effects)
    nodes = [
        replace(n, params=n.with_subprograms(without_effects)) if n.has_effects else n for n in kept
    ]
    return Program(program.inputs, nodes, program.outputs)
