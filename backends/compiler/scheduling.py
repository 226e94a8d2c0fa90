"""Orders steps by their dependences, gathering the stages that can share a loop."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar, cast

from fnad.backends.compiler.indices import Axis, Position, weighted_sum
from fnad.backends.compiler.loop_ir import Buffer, Role
from fnad.backends.compiler.plan_ir import Reserve, Step, walk
from fnad.backends.compiler.stages import Stage

S = TypeVar("S", bound=Step)
# For each step, the steps that must come first. Each maps to whether that is only because one of
# the two reads what the other writes, in which case they might share a loop.
Dependences = dict[Step, dict[Step, bool]]

# A kernel stops growing here, so that compile time stays linear in the size of the program.
_MOST_COST, _MOST_STAGES = 1200, 48
# A stage that shares a loop with deeper nests is not vectorised. If it is costly, that pays only
# when their rows are at least this long.
_LONG_ROW = 128
# In iterations: see `_urgency`, and `Target.fewest_huge_rows`.
_SMALL_STAGE, _HUGE_ROW = 4096, 8192


def dependences(steps: Sequence[Step]) -> Dependences:
    found: Dependences = {}
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    readers: dict[Buffer, list[Step]] = defaultdict(list)
    last_effect: list[Step] = []
    last_precondition: list[Step] = []
    fallible: list[Step] = []
    writes_arguments = any(b.role is Role.INPUT for step in steps for b in step.writes)
    for step in steps:
        before = found[step] = {w: True for buffer in step.reads for w in writers[buffer]}
        first = [*last_precondition, *(last_effect if step.has_effects else ())]
        for buffer in step.writes:
            # Stages that are not in place fill separate parts of a new buffer.
            if not isinstance(step, Stage) or step.in_place:
                before |= dict.fromkeys(readers.pop(buffer, []), True)
                first += writers.pop(buffer, [])
            first += [writer for writer in writers[buffer][:1] if type(writer) is Reserve]
            writers[buffer].append(step)
            # A write to an argument would have to be undone if it overtook a step that fails.
            first += fallible if buffer.role is Role.INPUT else ()
        for buffer in step.reads:
            readers[buffer].append(step)
        before |= dict.fromkeys(first, False)
        last_effect = [step] if step.has_effects else last_effect
        last_precondition = [step] if step.is_precondition else last_precondition
        if writes_arguments and any(each.may_fail for each in walk([step])):
            fallible.append(step)
        before.pop(step, None)
    return found


def _same_row(buffer: Buffer, written: Position, read: Position, axis: Axis) -> bool:
    """Whether what is read in an iteration of `axis` can only have been written in that one."""
    for dimension, (index, other) in enumerate(zip(written, read)):
        if index == other and len(index.terms) == 1 and index.terms[0][0] == axis:
            return not buffer.merged or _stays_in_row(buffer, written, read, dimension)
    return False


def _stays_in_row(buffer: Buffer, written: Position, read: Position, dimension: int) -> bool:
    if written == read or not buffer.is_fixed:
        return written == read
    row = buffer.strides[dimension]
    faster = [a for a, stride in enumerate(buffer.strides) if stride < row]
    spans = [
        weighted_sum((p[a], buffer.strides[a]) for a in faster).bounds() for p in (written, read)
    ]
    slower_agree = all(written[a] == read[a] for a in range(len(read)) if a not in faster)
    return slower_agree and all(low >= 0 and high < row for low, high in spans)


def _can_share_loop(earlier: Stage, later: Stage, depth: int) -> bool:
    """Whether each reads, of what the other writes, only the part of the same iteration."""
    return all(
        _same_row(store.buffer, store.position, load.position, earlier.axes[depth])
        for writer, reader in ((earlier, later), (later, earlier))
        for store in writer.stores
        for load in reader.loads.get(store.buffer, ())
    )


def _loop_key(step: Step, depth: int, fewest_huge_rows: int) -> object:
    """Steps can share their loop at `depth` only if their keys are equal. None means no loop."""
    if not isinstance(step, Stage) or depth in step.sequential:
        return step
    if (
        fewest_huge_rows
        and step.iterations(1) >= _HUGE_ROW
        and step.axes[0].extent < fewest_huge_rows
    ):
        return step.axes, step.stores[0].depths
    return step.axes[depth] if depth < len(step.axes) else None


class _Group(list[Step]):
    """A growing run of steps that share their loop at `depth`."""

    def __init__(self, depth: int, before: Dependences) -> None:
        self._depth, self._before = depth, before
        self._members: set[Step] = set()
        self._cost = 0
        self._has_costly_scalars = self._has_short_rows = False

    @property
    def is_full(self) -> bool:
        return self._depth == 0 and (self._cost > _MOST_COST or len(self) >= _MOST_STAGES)

    def _hazards(self, stage: Stage) -> tuple[bool, bool]:
        """With `stage` added: whether it has costly scalar code, and whether it has short rows."""
        row = stage.iterations(self._depth + 1)
        costly_scalars = self._has_costly_scalars or (row == 1 and stage.is_costly)
        return costly_scalars, self._has_short_rows or 1 < row < _LONG_ROW

    def admits(self, stage: Stage) -> bool:
        if self._depth >= len(stage.axes):
            return True
        return not all(self._hazards(stage)) and all(
            may_share and _can_share_loop(earlier, stage, self._depth)
            for earlier, may_share in self._before[stage].items()
            if earlier in self._members and isinstance(earlier, Stage)
        )

    def add(self, step: Step) -> None:
        self.append(step)
        self._members.add(step)
        if isinstance(step, Stage):
            self._cost += step.cost
            self._has_costly_scalars, self._has_short_rows = self._hazards(step)


def _urgency(step: Step, depth: int) -> int:
    """Small stages go first, so that a large stage that needs one can still join its neighbours."""
    if isinstance(step, Reserve):
        return 0
    count = step.iterations(depth) if isinstance(step, Stage) else _SMALL_STAGE
    return 0 if count == 1 else 1 if count < _SMALL_STAGE else 2


def groups(
    steps: Sequence[S], before: Dependences, depth: int, fewest_huge_rows: int = 0
) -> Iterator[list[S]]:
    """The steps in a valid order, in runs that share their loop at `depth`."""
    numbers: dict[Step, int] = {step: number for number, step in enumerate(steps)}
    followers: dict[Step, list[Step]] = defaultdict(list)
    waiting: dict[Step, int] = dict.fromkeys(steps, 0)
    for step in steps:
        for earlier in before[step]:
            if earlier in numbers:
                followers[earlier].append(step)
                waiting[step] += 1
    ready: list[tuple[int, int]] = []
    by_loop: dict[object, list[int]] = defaultdict(list)

    def make_ready(step: Step) -> None:
        heapq.heappush(ready, (_urgency(step, depth), numbers[step]))
        heapq.heappush(by_loop[_loop_key(step, depth, fewest_huge_rows)], numbers[step])

    def take(step: Step, group: _Group) -> None:
        del waiting[step]
        group.add(step)
        for follower in followers[step]:
            waiting[follower] -= 1
            if not waiting[follower]:
                make_ready(follower)

    for step in steps:
        if not waiting[step]:
            make_ready(step)
    while ready:
        first = steps[heapq.heappop(ready)[1]]
        if first not in waiting:
            continue
        group, refused = _Group(depth, before), list[int]()
        take(first, group)
        candidates = by_loop[_loop_key(first, depth, fewest_huge_rows)]
        while candidates and not group.is_full and len(refused) < _MOST_STAGES:
            step = steps[heapq.heappop(candidates)]
            if isinstance(step, Stage) and step in waiting:
                if group.admits(step):
                    take(step, group)
                else:
                    refused.append(numbers[step])
        for number in refused:
            heapq.heappush(candidates, number)
        yield cast("list[S]", group)
