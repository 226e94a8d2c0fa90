"""Fuses stages into kernels.

Stages share their outermost loop if each iteration reads only what the same iteration wrote. That
rule is applied again at each depth. Sharing an outer loop keeps a row in the cache for all the
stages that use it, and sharing the innermost keeps an element in a register.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.chunking import chunks_for, give_each_chunk_a_total, sums_over
from fnad.backends.compiler.extents import new_scalar
from fnad.backends.compiler.indices import Axis, Index, Position, index_of, substitute
from fnad.backends.compiler.loop_ir import Buffer, ForLoop, Load, Role, Store, stores_in
from fnad.backends.compiler.plan_ir import Branch, Kernel, Reserve, Step, is_shared
from fnad.backends.compiler.scalar_ir import Apply, Literal, reachable
from fnad.backends.compiler.scheduling import Dependences, dependences, groups
from fnad.backends.compiler.stages import Stage, stage_of
from fnad.core.casting import convert
from fnad.core.types import INDEX, DType
from fnad.primitives.arithmetic import add, maximum, multiply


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
        fused += _steps(stages, before, own, block) if stages else group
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


def _steps(stages: list[Stage], before: Dependences, own: set[Buffer], block: Block) -> list[Step]:
    """The kernel of the stages. If only the run can tell whether threads pay, there are two."""
    chunks, length, has_enough_work = chunks_for(stages, block)
    if has_enough_work is None:
        return _kernels(stages, before, own, block, chunks, length)
    own = own - {stage.writes[0] for stage in stages if sums_over(stage, 0)}
    alone = _kernels(stages, before, own, block)
    shared = _kernels(stages, before, own, block, chunks, length)
    selector = new_scalar(block)
    test = stage_of((), [Store(selector, (), Apply(convert, INDEX, has_enough_work))])
    reads, writes = [selector, *alone[0].reads], alone[0].writes
    branch = Branch(selector, [alone, shared], reads=reads, writes=writes, nodes=alone[0].nodes)
    return [*_kernels([test], {test: {}}, set(), block), branch]


def _kernels(
    stages: list[Stage],
    before: Dependences,
    own: set[Buffer],
    block: Block,
    chunks: Axis | None = None,
    length: int = 0,
) -> list[Step]:
    """One kernel, and after it those that add up its chunks' partial results."""
    sums = [stage for stage in stages if sums_over(stage, 0)]
    totals = [give_each_chunk_a_total(stage, chunks, block) for stage in sums] if chunks else []
    rows = [stage.writes[0] for stage in sums if chunks]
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
    after = [_steps(list(g), independent, set(), block) for g in groups(totals, independent, 0)]
    room = [Reserve.of(buffer) for buffer in rows if not buffer.is_fixed]
    return [*room, kernel, *(step for steps in after for step in steps)]


def _nest(stages: list[Stage], before: Dependences, depth: int) -> Iterator[ForLoop | Store]:
    """The statements at `depth` for stages that share the loops above. All share the outermost."""
    runs = groups(stages, before, depth) if depth and len(stages) > 1 else [stages]
    for run in runs:
        if depth == len(run[0].axes):
            yield from (store for stage in run for store in stage.stores)
            continue
        yield from (part for s in run if sums_over(s, depth) for part in _initialisation(s, depth))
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
