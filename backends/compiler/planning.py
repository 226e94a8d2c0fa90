"""The passes from a simplified program to a plan, in order."""

from __future__ import annotations

from collections.abc import Mapping

import fnad.backends.compiler.lowering  # noqa: F401
from fnad.backends.compiler import memory, rollback
from fnad.backends.compiler.block import Block
from fnad.backends.compiler.extents import assign, resizable_buffer
from fnad.backends.compiler.fusion import fuse
from fnad.backends.compiler.indices import Extent
from fnad.backends.compiler.lazy import BufferView, Lazy
from fnad.backends.compiler.loop_ir import Buffer, Load, Role
from fnad.backends.compiler.overwriting import replace_all
from fnad.backends.compiler.plan_ir import Export, Plan, Target
from fnad.backends.compiler.pruning import prune
from fnad.backends.protocol import NO_DONATIONS, Donations
from fnad.core.lengths import RUN_TIME, filled, is_fixed
from fnad.core.program import Program
from fnad.core.types import INDEX, ArrayType


def make_plan(program: Program, target: Target, donations: Donations = NO_DONATIONS) -> Plan:
    """The steps that compute a simplified `program`. Inputs and outputs are in C order."""
    program = prune(program)
    plan = _plan(program, target, donations, {})
    at_risk = rollback.arguments_at_risk(plan.steps) if donations else {}
    # The steps that protect an argument may reorder the rest, and so put another one at risk.
    protected: dict[int, int | None] = {}
    while at_risk.keys() - protected.keys():
        plan = _plan(program, target, donations, protected := at_risk | protected)
        at_risk = rollback.arguments_at_risk(plan.steps)
    return plan


def _plan(
    program: Program, target: Target, donations: Donations, protected: Mapping[int, int | None]
) -> Plan:
    inputs, types = _inputs(program.input_types), dict(enumerate(program.output_types))
    new = {i: type_ for i, type_ in types.items() if i not in donations}
    outputs = dict(zip(new, _outputs(list(new.values()))))
    fixed = {i: outputs[i] for i, type_ in new.items() if is_fixed(type_.shape)}
    block = Block(program, target)
    records = [
        rollback.UndoLog(block, inputs[i], entries)
        if entries
        else rollback.Backup(block, inputs[i])
        for i, entries in protected.items()
    ]
    given = list(map(BufferView.of, inputs[: len(program.inputs)]))
    block.writable |= {inputs[i] for i in donations.values()}
    results = block.lower(given, fixed)
    exports = [
        Export.of(_given_away(block, results[i], type_), outputs[i])
        for i, type_ in new.items()
        if i not in fixed
    ]
    replace_all(block, {result: given[i] for result, i in donations.items()}, results)
    block.locals -= {buffer for step in exports for buffer in step.reads}
    steps, undoing = [*fuse(block), *exports], Block(Program([], [], []), target)
    for record in records:
        record.undo(undoing)
    undo = fuse(undoing)
    segments = memory.cut_into_segments(steps, undo) if target.has_stack else [steps]
    lifetimes, on_heap = (memory.find_lifetimes(steps + undo, r) for r in (Role.ARENA, Role.HEAP))
    sizes = memory.place_in_arena(lifetimes), memory.place_on_heap(on_heap)
    return Plan(inputs, list(outputs.values()), segments, *sizes, lifetimes, undo)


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
