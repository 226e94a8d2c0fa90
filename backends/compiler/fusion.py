"""Fuses stages into kernels.

Stages share their outermost loop if each iteration reads only what the same iteration wrote. That
rule is applied again at each depth. Sharing an outer loop keeps a row in the cache for all the
stages that use it, and sharing the innermost keeps an element in a register.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.coalescing import CHUNK_ALIGNMENT
from fnad.backends.compiler.indices import Axis, Index, Position, are_fixed, index_of, substitute
from fnad.backends.compiler.lazy import BufferView
from fnad.backends.compiler.loop_ir import Buffer, ForLoop, Load, Role, Store, stores_in
from fnad.backends.compiler.plan_ir import Kernel, Reserve, Step, Target, is_shared
from fnad.backends.compiler.scalar_ir import Literal, reachable
from fnad.backends.compiler.scheduling import Dependences, dependences, groups
from fnad.backends.compiler.stages import Request, Stage, build_stage
from fnad.core.types import DType
from fnad.primitives.arithmetic import add, maximum, multiply

# The depth of the axis that numbers a kernel's chunks, beyond any loop's.
CHUNK_DEPTH = 100


def fuse(block: Block) -> list[Step]:
    """The block's steps, with its stages gathered into kernels."""
    steps = _without_unread(block.steps, block.locals)
    before = dependences(steps)
    grouped = list(groups(steps, before, 0, block.target.fewest_huge_rows))
    users = Counter(buffer for group in grouped for buffer in _buffers_in(group))
    fused: list[Step] = []
    for group in grouped:
        stages = [step for step in group if isinstance(step, Stage)]
        own = {b for stage in stages for b in stage.writes if users[b] == 1 and b in block.locals}
        fused += _kernels(stages, before, own, block) if stages else group
    return [step for step in fused if type(step) is not Reserve or is_shared(step.writes[0])]


def _buffers_in(steps: Sequence[Step]) -> set[Buffer]:
    used = (
        (*step.reads, *step.writes) if type(step) is not Reserve else step.reads for step in steps
    )
    return {buffer for buffers in used for buffer in buffers}


def _without_unread(steps: Sequence[Step], own: set[Buffer]) -> list[Step]:
    """Drop the stages that fill one of the block's `own` buffers if nothing reads it."""
    needed: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        if (
            not isinstance(step, Stage | Reserve)
            or step.writes[0] in needed
            or step.writes[0] not in own
            # A gather from a broadcast array ignores its indices, but a bad one must still raise.
            or (isinstance(step, Stage) and step.may_fail)
        ):
            needed.update(step.reads, step.writes)
            kept.append(step)
    return kept[::-1]


def _kernels(
    stages: list[Stage], before: Dependences, own: set[Buffer], block: Block
) -> list[Step]:
    """One kernel, and after it those that add up its chunks' partial results."""
    chunks, length = _chunking(stages, block.target)
    sums = [stage for stage in stages if _sums_over(stage, 0)]
    totals = [_give_each_chunk_a_total(stage, chunks, block) for stage in sums] if chunks else []
    body = list(_nest(stages, before, 0))
    _make_private(body, own, block.target.most_private_bytes)
    kernel = Kernel(
        body,
        cost=sum(stage.cost * stage.iterations() for stage in stages),
        reads=list({b: None for stage in stages for b in stage.reads if is_shared(b)}),
        writes=list({b: None for stage in stages for b in stage.writes if is_shared(b)}),
        nodes=list({node: None for stage in stages for node in stage.nodes}),
    )
    if chunks:
        outermost = body[-1]  # Any statements before it reset the totals.
        assert isinstance(outermost, ForLoop)
        kernel.chunks, kernel.chunked, kernel.chunk_length = chunks, outermost, length
    independent: Dependences = {total: {} for total in totals}
    after = [_kernels(list(g), independent, set(), block) for g in groups(totals, independent, 0)]
    return [kernel, *(step for steps in after for step in steps)]


def _sums_over(stage: Stage, depth: int) -> bool:
    """Whether the stage is a reduction into a new buffer, and `depth` is the first loop reduced."""
    if stage.in_place or not stage.stores[0].combine:
        return False
    this, above = 1 << depth, (1 << depth) - 1
    return stage.stores[0].depths & (above | this) == above


def _chunking(stages: list[Stage], target: Target) -> tuple[Axis | None, int]:
    """How to cut the outermost loop into chunks for threads, and their length.

    This ignores the number of threads, so that sums are rounded alike however many there are.
    """
    if not stages[0].axes or any(0 in stage.sequential for stage in stages):
        return None, 0
    totals = [stage.writes[0] for stage in stages if _sums_over(stage, 0)]
    if not (are_fixed([stages[0].axes[0].extent]) and all(buffer.is_fixed for buffer in totals)):
        return None, 0
    work = sum(stage.cost * stage.iterations() * stage.writes[0].dtype.itemsize for stage in stages)
    count = min(work // target.vector_bytes // target.work_per_chunk, target.most_chunks)
    for stage in stages:
        if _sums_over(stage, 0):  # Adding up the chunks' totals must stay a small part.
            terms = stage.iterations() * len(stage.stores) // stage.writes[0].size
            count = min(count, max(terms // target.terms_per_chunk, min(terms // 8, 4)))
    if count < 2:
        return None, 0
    extent = stages[0].axes[0].extent
    is_innermost = all(len(stage.axes) == 1 for stage in stages)
    unit = CHUNK_ALIGNMENT if is_innermost or extent >= 4 * CHUNK_ALIGNMENT * count else 1
    length = unit * math.ceil(extent / (unit * 2 ** int(math.log2(count))))
    count = math.ceil(extent / length)
    return (Axis(CHUNK_DEPTH, count), length) if count > 1 else (None, 0)


def _give_each_chunk_a_total(stage: Stage, chunks: Axis, block: Block) -> Stage:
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


def _nest(stages: list[Stage], before: Dependences, depth: int) -> Iterator[ForLoop | Store]:
    """The statements at `depth` for stages that share the loops above. All share the outermost."""
    runs = groups(stages, before, depth) if depth and len(stages) > 1 else [stages]
    for run in runs:
        if depth == len(run[0].axes):
            yield from (store for stage in run for store in stage.stores)
            continue
        yield from (part for s in run if _sums_over(s, depth) for part in _initialisation(s, depth))
        body = list(_nest(run, before, depth + 1))
        yield ForLoop(run[0].axes[depth], body, sequential=depth in run[0].sequential)


def identity(store: Store, dtype: DType) -> Literal:
    """The value that leaves another unchanged when `store` combines them."""
    combine = store.combine
    if combine in (add, multiply):
        return Literal(dtype.type(combine is multiply))
    low, high = (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    bound = low if combine is maximum else high
    return Literal(dtype.type(complex(bound, bound) if dtype.kind == "c" else bound))


def _initialisation(stage: Stage, depth: int) -> list[ForLoop | Store]:
    """Statements that reset what the loop at `depth` is about to reduce into."""
    first = stage.stores[0]
    kept = [axis for axis in stage.axes[depth:] if first.depths >> axis.depth & 1]
    renamed = [Axis(depth + i, axis.extent) for i, axis in enumerate(kept)]
    counters = {axis.depth: index_of(new) for axis, new in zip(kept, renamed)}

    def moved(index: Index) -> Index:
        own = {atom.depth: index_of(atom) for atom, _ in index.terms if isinstance(atom, Axis)}
        return substitute((index,), own | counters)[0]

    start = identity(first, first.buffer.dtype)
    body: list[ForLoop | Store] = [
        Store(s.buffer, tuple(map(moved, s.position)), start) for s in stage.stores
    ]
    for axis in reversed(renamed):
        body = [ForLoop(axis, body)]
    return body


def _make_private(body: list[ForLoop | Store], buffers: set[Buffer], room: int) -> None:
    """Shrink the buffers that only this kernel uses to what one iteration needs."""
    accesses: dict[Buffer, list[tuple[Store | Load, tuple[ForLoop, ...]]]] = {}
    for store, path in stores_in(body) if buffers else ():
        for access in (store, *reachable(store.roots())):
            if isinstance(access, Store | Load) and access.buffer in buffers:
                accesses.setdefault(access.buffer, []).append((access, path))
    for buffer, uses in accesses.items():
        paths = [path for _, path in uses]
        shared = sum(all(loop is loops[0] for loop in loops) for loops in zip(*paths))
        side_by_side = all(len(path) == shared for path in paths)
        innermost = side_by_side and (not shared or paths[0][-1].is_innermost)
        if innermost and _is_forwarded([access for access, _ in uses]):
            buffer.role = Role.REGISTER
            continue
        # Lanes of a vectorised loop run together, so they cannot share an element.
        outer_depth = shared - 1 if innermost and shared else shared
        outer = (1 << outer_depth) - 1
        positions = [access.position for access, _ in uses]
        kept = [axis for axis in buffer.order if not _is_fixed_in_iteration(positions, axis, outer)]
        size = math.prod(buffer.shape[axis] for axis in kept) * buffer.dtype.itemsize
        if buffer.is_fixed and size <= room and (len(kept) < len(buffer.shape) or not shared):
            buffer.lay_out(kept)
            buffer.role, room = Role.PRIVATE, room - size


def _is_forwarded(accesses: list[Store | Load]) -> bool:
    """Whether each load can take its value straight from a store before it."""
    stored: set[Position] = set()
    for access in accesses:
        if isinstance(access, Store):
            if access.combine or any(index.lookups for index in access.position):
                return False
            stored.add(access.position)
        elif access.position not in stored:
            return False
    return True


def _is_fixed_in_iteration(positions: list[Position], axis: int, outer_loops: int) -> bool:
    index = positions[0][axis]
    is_outer = bool(index.terms) and not index.depths & ~outer_loops and not index.lookups
    return is_outer and all(position[axis] == index for position in positions)
