"""The passes from a simplified program to a plan, in order."""

from __future__ import annotations

import fnad.backends.compiler.lowering  # noqa: F401
from fnad.backends.compiler import memory
from fnad.backends.compiler.block import Block
from fnad.backends.compiler.extents import assign, resizable_buffer
from fnad.backends.compiler.fusion import fuse
from fnad.backends.compiler.indices import Extent
from fnad.backends.compiler.lazy import BufferView, Lazy
from fnad.backends.compiler.loop_ir import Buffer, Load, Role
from fnad.backends.compiler.plan_ir import Export, Plan, Target
from fnad.backends.compiler.pruning import prune
from fnad.core.lengths import RUN_TIME, filled, is_fixed
from fnad.core.program import Program
from fnad.core.types import INDEX, ArrayType


def make_plan(program: Program, target: Target) -> Plan:
    """The steps that compute a simplified `program`. Inputs and outputs are in C order."""
    program = prune(program)
    inputs, outputs = _inputs(program.input_types), _outputs(program.output_types)
    fixed = {i: outputs[i] for i, t in enumerate(program.output_types) if is_fixed(t.shape)}
    block = Block(program, target)
    results = block.lower(list(map(BufferView.of, inputs[: len(program.inputs)])), fixed)
    exports = [
        Export.of(_given_away(block, value, type_), outputs[i])
        for i, (value, type_) in enumerate(zip(results, program.output_types))
        if i not in fixed
    ]
    block.locals -= {buffer for step in exports for buffer in step.reads}
    steps = [*fuse(block), *exports]
    segments = memory.cut_into_segments(steps) if target.has_stack else [steps]
    lifetimes, on_heap = (memory.find_lifetimes(steps, role) for role in (Role.ARENA, Role.HEAP))
    sizes = memory.place_in_arena(lifetimes), memory.place_on_heap(on_heap)
    return Plan(inputs, outputs, segments, *sizes, lifetimes)


def _inputs(types: list[ArrayType]) -> list[Buffer]:
    count = sum(type_.shape.count(RUN_TIME) for type_ in types)
    lengths = [Buffer((), INDEX, Role.INPUT, offset=len(types) + i) for i in range(count)]
    extents = (Extent(Load(buffer, ())) for buffer in lengths)
    shapes = [filled(type_.shape, extents) for type_ in types]
    pairs = enumerate(zip(shapes, types))
    return [Buffer(shape, t.dtype, Role.INPUT, offset=i) for i, (shape, t) in pairs] + lengths


def _outputs(types: list[ArrayType]) -> list[Buffer]:
    described = [t if is_fixed(t.shape) else ArrayType((1 + t.ndim,), INDEX) for t in types]
    return [Buffer(t.shape, t.dtype, Role.OUTPUT, offset=i) for i, t in enumerate(described)]


def _given_away(block: Block, value: Lazy, type_: ArrayType) -> Buffer:
    """A heap buffer that holds `value`, and that no other result uses."""
    is_whole = isinstance(value, BufferView) and value.is_whole and not value.buffer.is_fixed
    if not (is_whole and isinstance(value, BufferView) and value.buffer in block.writable):
        value = assign(block, value, resizable_buffer(block, type_))
    block.writable.remove(value.buffer)
    return value.buffer
