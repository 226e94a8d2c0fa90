"""Cuts the outermost loop of a kernel into chunks for threads.

It ignores the number of threads, so that sums are rounded alike however many there are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.coalescing import CHUNK_ALIGNMENT
from fnad.backends.compiler.extents import integer
from fnad.backends.compiler.indices import Axis, are_fixed, index_of, longest
from fnad.backends.compiler.lazy import BufferView
from fnad.backends.compiler.loop_ir import Buffer
from fnad.backends.compiler.plan_ir import Target
from fnad.backends.compiler.scalar_ir import Apply, Expr
from fnad.backends.compiler.stages import Request, Stage, build_stage
from fnad.core.types import BOOL, INDEX
from fnad.primitives.arithmetic import add, multiply
from fnad.primitives.logic import bitwise_and, greater_equal

# The depth of the axis that numbers a kernel's chunks, beyond any loop's.
CHUNK_DEPTH = 100
_FEWEST_TERMS = 8


def sums_over(stage: Stage, depth: int) -> bool:
    """Whether the stage is a reduction into a new buffer, and `depth` is the first loop reduced."""
    if stage.in_place or not stage.stores[0].combine:
        return False
    this, above = 1 << depth, (1 << depth) - 1
    return stage.stores[0].depths & (above | this) == above


def _bytes_of_work(stage: Stage) -> int:
    """Of one iteration. Divided by the width of a vector, this counts vector additions."""
    return stage.cost * int(stage.writes[0].dtype.itemsize)


def _count(stages: Sequence[Stage], target: Target, length: Callable[[int], int]) -> int:
    """How many chunks are worth having, if each loop is as long as `length` says."""
    if not stages[0].axes or any(0 in stage.sequential for stage in stages):
        return 0
    iterations = {stage: math.prod(length(axis.extent) for axis in stage.axes) for stage in stages}
    work = sum(_bytes_of_work(stage) * iterations[stage] for stage in stages)
    count = min(work // target.vector_bytes // target.work_per_chunk, target.most_chunks)
    for stage in stages:
        if sums_over(stage, 0):  # Adding up the chunks' totals must stay a small part.
            results = math.prod(map(length, stage.writes[0].shape))
            terms = iterations[stage] * len(stage.stores) // results
            count = min(count, max(terms // target.terms_per_chunk, min(terms // _FEWEST_TERMS, 4)))
    return count


def _cut(stages: Sequence[Stage], count: int) -> tuple[Axis | None, int]:
    """The chunks and their length, which is 0 if only the run can tell."""
    if count < 2:
        return None, 0
    extent, count = stages[0].axes[0].extent, 2 ** int(math.log2(count))
    if not are_fixed([extent]):
        return Axis(CHUNK_DEPTH, count), 0
    is_innermost = all(len(stage.axes) == 1 for stage in stages)
    unit = CHUNK_ALIGNMENT if is_innermost or extent >= 4 * CHUNK_ALIGNMENT * count else 1
    length = unit * math.ceil(extent / (unit * count))
    count = math.ceil(extent / length)
    return (Axis(CHUNK_DEPTH, count), length) if count > 1 else (None, 0)


def chunks_for(stages: Sequence[Stage], block: Block) -> tuple[Axis | None, int, Expr | None]:
    """The chunks, their length, and any test at run time of whether there is enough work."""
    target, extents = block.target, [axis.extent for stage in stages for axis in stage.axes]
    totals = [stage for stage in stages if sums_over(stage, 0)]
    if are_fixed(extents) or not target.most_chunks_at_run_time:
        is_known = are_fixed(extents[:1]) and all(stage.writes[0].is_fixed for stage in totals)
        return *_cut(stages, _count(stages, target, int) if is_known else 0), None
    # The test needs a second copy of the kernel, and one row deep inside a nest is seldom long.
    if block.loop_depth > 1 and all(len(stage.axes) == 1 for stage in stages):
        return None, 0, None
    count = min(_count(stages, target, longest), target.most_chunks_at_run_time)
    chunks, length = _cut(stages, count)
    return chunks, length, chunks and _has_enough_work(stages, chunks, target)


def _has_enough_work(stages: Sequence[Stage], chunks: Axis, target: Target) -> Expr:
    def work_of(stage: Stage) -> Expr:
        factors = map(integer, [_bytes_of_work(stage), *(axis.extent for axis in stage.axes)])
        return reduce(partial(Apply, multiply, INDEX), factors)

    work = reduce(partial(Apply, add, INDEX), map(work_of, stages))
    least = 4 * target.work_per_chunk * target.vector_bytes
    rows = chunks.extent * _FEWEST_TERMS if any(sums_over(stage, 0) for stage in stages) else 2
    pairs = (work, least), (integer(stages[0].axes[0].extent), rows)
    tests = [Apply(greater_equal, BOOL, found, integer(needed)) for found, needed in pairs]
    return Apply(bitwise_and, BOOL, *tests)


def give_each_chunk_a_total(stage: Stage, chunks: Axis, block: Block) -> Stage:
    """Make `stage` reduce into a row for its chunk. Returns the stage that reduces the rows."""
    (result,), first = stage.writes, stage.stores[0]
    rows = Buffer((chunks.extent, *result.shape), result.dtype)
    by_speed = sorted(range(len(result.shape)), key=lambda axis: first.position[axis].depths)
    # Positions that run past the end of an axis are valid only in the result's own layout.
    order = result.order if result.merged else by_speed
    rows.lay_out([0, *(axis + 1 for axis in order)])
    rows.merged = result.merged
    block.locals.add(rows)
    row = index_of(chunks)
    stage.stores = [replace(s, buffer=rows, position=(row, *s.position)) for s in stage.stores]
    stage.writes = [rows]
    partial = BufferView.of(rows)
    assignment = lambda position: (position[1:], partial.at(position))
    request = Request(rows.shape, result, assignment, reduced=(0,), combine=first.combine)
    return build_stage(request, block.target, stage.nodes[-1:])
