"""Where a function jumps or has a kink, for integrators to find.

The derivative of an integral has a term for each jump that moves. Differentiating the integrand
alone would miss it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fnad.core.program import Node, Program, Var, replay
from fnad.core.types import ArrayType, Operand, Value
from fnad.primitives import control
from fnad.primitives.logic import cast
from fnad.primitives.shapes import full_like, reshaped, stop_gradient
from fnad.primitives.slicing import concatenate
from fnad.transforms.control.programs import Flags, build, per_program
from fnad.transforms.custom.primitive import custom_call
from fnad.transforms.frontend.flow.folding import without_effects

_DOUBLE = np.dtype(float)


@per_program
def switches_of(program: Program, varying: Flags) -> Program:
    """From the same inputs to a vector, one of whose elements changes sign at each such place.

    Only those count that the `varying` inputs move. In a branch that is not taken they are NaN.
    Those in a loop of unknown length, or in a function with a rule of its own, are not seen.
    """

    def collect(*args: Value) -> list[Value]:
        found: list[Value] = [np.zeros(0)]
        moving: set[Var] = {var for var, flag in zip(program.inputs, varying) if flag}

        def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
            if not moving.isdisjoint(node.inputs):
                moving.update(node.outputs)
                found.extend(_of_node(node, operands, tuple(x in moving for x in node.inputs)))
            # A search that hides its key from derivatives still switches when that key moves.
            return operands if node.primitive is stop_gradient else replay(node, operands)

        without_effects(program).interpret(args, visit)
        return [concatenate(*[cast(reshaped(x, (x.size,)), _DOUBLE) for x in found], axis=0)]

    return build(collect, program.input_types)


def _of_node(node: Node, operands: list[Value], varying: Flags) -> list[Value]:
    if node.primitive is control.cond:
        return _of_branches(node.params["branches"], operands, varying)
    if node.primitive is control.loop:
        return _of_loop(control.Loop.of(node), operands, varying)
    if node.primitive.inlines and node.primitive is not custom_call:
        return switches_of(node.params["program"], varying)(*operands)
    is_real = node.has_fixed_shapes and all(x.dtype.kind == "f" for x in operands)
    switch = node.primitive.switch
    value = switch(*operands, **node.params) if switch and is_real else None
    return [] if value is None else [value]


def _of_branches(branches: control.Branches, operands: list[Value], varying: Flags) -> list[Value]:
    each = [switches_of(branch, varying[1:]) for branch in branches]
    sizes = [switches.output_types[0].size for switches in each]

    def among_all(chosen: int, *args: Value) -> list[Value]:
        parts = [full_like(ArrayType((size,), _DOUBLE), math.nan) for size in sizes]
        parts[chosen] = each[chosen](*args)[0]
        return [concatenate(*parts, axis=0)]

    padded = [build(functools.partial(among_all, i), b.input_types) for i, b in enumerate(each)]
    return control.cond(*operands, branches=tuple(padded)) if any(sizes) else []


def _of_loop(loop: control.Loop, operands: list[Value], varying: Flags) -> list[Value]:
    """A row for each step. Any carry may come to vary."""
    flags = loop.inputs(varying)._replace(counter=False, carries=[True] * loop.n_carries)
    switches = switches_of(loop.body, tuple(flags.flat()))
    if loop.length is None or not switches.output_types[0].size:
        return []

    def step(*args: Value) -> list[Operand]:
        carries = loop.outputs(without_effects(loop.body)(*args)).carries
        return [np.True_, *carries, *switches(*args)]

    return replace(loop, body=build(step, loop.body.input_types), n_joined=0)(*operands)[-1:]
