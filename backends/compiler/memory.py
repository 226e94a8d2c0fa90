"""Places buffers: small ones on the stack, and the rest in one arena, reused by lifetime.

Those whose size is known only at run time take turns in blocks on the heap.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

from fnad.backends.compiler.loop_ir import Buffer, Role
from fnad.backends.compiler.plan_ir import Repeat, Step, storage, walk

_ALIGNMENT, _PAGE = 64, 4096
_STEPS_PER_SEGMENT = 100
_LARGEST_ON_STACK, _MOST_ON_STACK = 256, 500

Lifetimes = dict[Buffer, tuple[int, int]]


def _buffers_of(step: Step) -> list[Buffer]:
    return [storage(buffer) for buffer in (*step.reads, *step.writes)]


def _holds_a_loop(step: Step) -> bool:
    return any(isinstance(inner, Repeat) for inner in walk([step]))


def cut_into_segments(steps: Sequence[Step], rollback: list[Step]) -> list[list[Step]]:
    """Cut the steps into short runs. A loop's small buffers go on the stack if one run has them."""
    starts = range(0, len(steps), _STEPS_PER_SEGMENT)
    segments = [list(steps[start : start + _STEPS_PER_SEGMENT]) for start in starts]
    homes: dict[Buffer, set[int]] = {}
    for number, segment in enumerate([*segments, rollback]):
        for buffer in itertools.chain.from_iterable(map(_buffers_of, walk(segment))):
            homes.setdefault(buffer, set()).add(number)
    for segment in segments:
        in_loops = walk(list(filter(_holds_a_loop, segment)))
        candidates = {b: None for step in in_loops for b in _buffers_of(step)}
        small = [b for b in candidates if b.role is Role.ARENA and b.nbytes <= _LARGEST_ON_STACK]
        for buffer in [b for b in small if len(homes[b]) == 1][:_MOST_ON_STACK]:
            buffer.role = Role.STACK
    return segments


def find_lifetimes(steps: Sequence[Step], role: Role) -> Lifetimes:
    """Each buffer's first and last step. One from outside a loop or branch outlives all of it."""
    lifetimes: Lifetimes = {}
    _extend(lifetimes, steps, itertools.count(), 0)
    return {buffer: span for buffer, span in lifetimes.items() if buffer.role is role}


def _extend(lifetimes: Lifetimes, block: Sequence[Step], clock: Iterator[int], now: int) -> int:
    for step in block:
        start = now = next(clock)
        for inner in step.blocks:
            now = _extend(lifetimes, inner, clock, now)
        for buffer in _buffers_of(step):
            first, last = lifetimes.get(buffer, (start, now))
            lifetimes[buffer] = min(first, start), max(last, now)
    return now


def _events(lifetimes: Lifetimes) -> Iterator[tuple[bool, Buffer]]:
    """Each buffer's birth and death in time order, larger births first."""
    events = [(first, False, b) for b, (first, _) in lifetimes.items()]
    events += [(last, True, b) for b, (_, last) in lifetimes.items()]
    events.sort(key=lambda event: (*event[:2], -event[2].nbytes))
    return ((dies, buffer) for _, dies, buffer in events)


def place_in_arena(lifetimes: Lifetimes) -> int:
    """Give each buffer the tightest gap that holds it. Returns the size of the arena."""
    arena = _Arena()
    for dies, buffer in _events(lifetimes):
        if dies:
            arena.release(buffer.offset, _room_for(buffer))
        else:
            buffer.offset = arena.take(_room_for(buffer))
    return arena.top


def place_on_heap(lifetimes: Lifetimes) -> int:
    """Give each buffer a block that is free in its time. Returns the number of blocks."""
    free: list[int] = []
    count = 0
    for dies, buffer in _events(lifetimes):
        if dies:
            free.append(buffer.offset)
        else:
            buffer.offset, count = (free.pop(), count) if free else (count, count + 1)
    return count


def _room_for(buffer: Buffer) -> int:
    size = max(-(-buffer.nbytes // _ALIGNMENT), 1) * _ALIGNMENT
    # Arrays that lie whole pages apart and are read in step evict each other from the cache.
    return size if size % _PAGE else size + 5 * _ALIGNMENT


class _Arena:
    def __init__(self) -> None:
        self.top = 0
        self._gaps: list[tuple[int, int]] = []  # (start, stop), in order, none touching another

    def take(self, size: int) -> int:
        gaps = self._gaps
        fits = [(stop - start, i) for i, (start, stop) in enumerate(gaps) if stop - start >= size]
        if fits:
            _, i = min(fits)
            start, stop = gaps.pop(i)
            if start + size < stop:
                gaps.insert(i, (start + size, stop))
        else:
            start = gaps.pop()[0] if gaps and gaps[-1][1] == self.top else self.top
            self.top = start + size
        return start

    def release(self, start: int, size: int) -> None:
        gaps, stop = self._gaps, start + size
        i = bisect.bisect(gaps, (start, stop))
        if i < len(gaps) and gaps[i][0] == stop:
            stop = gaps.pop(i)[1]
        if i and gaps[i - 1][1] == start:
            i -= 1
            start = gaps.pop(i)[0]
        gaps.insert(i, (start, stop))
