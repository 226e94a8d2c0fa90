"""The passes from a simplified program to a plan, in order."""

from __future__ import annotations

import fnad.backends.compiler.lowering  # noqa: F401
from fnad.backends.compiler import memory
from fnad.backends.compiler.block import Block
from fnad.backends.compiler.fusion import fuse
from fnad.backends.compiler.lazy import BufferView
from fnad.backends.compiler.loop_ir import Buffer, Role
from fnad.backends.compiler.plan_ir import Plan, Target
from fnad.backends.compiler.pruning import prune
from fnad.core.program import Program


def make_plan(program: Program, target: Target) -> Plan:
    """The steps that compute a simplified `program`. Inputs and outputs are in C order."""
    program = prune(program)
    inputs, outputs = (
        [Buffer(t.shape, t.dtype, role, offset=number) for number, t in enumerate(types)]
        for role, types in ((Role.INPUT, program.input_types), (Role.OUTPUT, program.output_types))
    )
    block = Block(program, target)
    block.lower(list(map(BufferView.of, inputs)), dict(enumerate(outputs)))
    steps = fuse(block)
    segments = memory.cut_into_segments(steps) if target.has_stack else [steps]
    lifetimes = memory.find_lifetimes(steps)
    return Plan(inputs, outputs, segments, memory.place_in_arena(lifetimes), lifetimes)
