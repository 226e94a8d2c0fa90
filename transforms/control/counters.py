"""Computes a carry that only counts from the loop's index, so that it need not be saved."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fnad.core.program import Constant, Program, split
from fnad.core.types import INDEX, Value, is_integer_scalar
from fnad.primitives.arithmetic import add
from fnad.primitives.control import Loop
from fnad.transforms.control.programs import build


def with_counters_from_index(it: Loop, args: Sequence[Value]) -> tuple[Loop, Sequence[Value]]:
    """A loop and operands that give the same results."""
    makers = {node.outputs[0]: node for node in it.body.nodes if node.primitive is add}
    increments = {}
    for operand, result in it.carry_positions():
        counter, node = it.body.inputs[operand], makers.get(it.body.outputs[result])
        if node and is_integer_scalar(counter.type) and counter in node.inputs and not it.reverse:
            other = node.inputs[node.inputs[0] is counter]
            if isinstance(other, Constant) and counter.type.dtype == INDEX:
                increments[operand] = other.value
    if not increments:
        return it, args

    def step(index: Value, *rest: Value) -> list[Value]:
        firsts, own = split(rest, len(increments))
        inputs = [index, *own]
        for first, (operand, increment) in zip(firsts, increments.items()):
            inputs[operand] = first + index * increment
        return it.body(*inputs)

    first, *rest = it.body.input_types
    body: Program = build(step, [first] * (1 + len(increments)) + rest)
    counting = replace(it, body=body, n_consts=it.n_consts + len(increments))
    return counting, [args[0], *(args[operand] for operand in increments), *args[1:]]
