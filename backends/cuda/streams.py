"""Spreads independent steps of a plan over a few streams, so that small kernels can overlap."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fnad.backends.compiler.loop_ir import Buffer, Role
from fnad.backends.compiler.plan_ir import Step, storage
from fnad.backends.environment import requested_count

MOST_STREAMS = 8


def stream_count() -> int:
    """How many streams a compiled function uses, the caller's included."""
    return requested_count("FNAD_NUM_STREAMS", MOST_STREAMS, "the current stream alone") or 1


class MemoryTouched(NamedTuple):
    """The memory that a step uses, and the part of it that it may write to."""

    used: frozenset[Buffer]
    written: frozenset[Buffer]

    def conflicts_with(self, other: MemoryTouched) -> bool:
        return _overlap(self.written, other.used) or _overlap(self.used, other.written)


def memory_touched(step: Step, launched: Iterable[Buffer]) -> MemoryTouched:
    """What its launches take beyond the step's own buffers is scratch memory, which they write."""
    read = frozenset(map(storage, step.reads))
    written = frozenset(map(storage, step.writes)) | (frozenset(map(storage, launched)) - read)
    return MemoryTouched(read | written, written)


def _overlap(some: Iterable[Buffer], others: frozenset[Buffer]) -> bool:
    """Buffers in the arena take over each other's memory, so their bytes are compared."""
    in_arena = [b for b in others if b.role is Role.ARENA]
    return any(
        any(a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes for b in in_arena)
        if a.role is Role.ARENA
        else a in others
        for a in some
    )


@dataclass(eq=False)
class Placed:
    """A step, the stream that it is queued on, and the steps on other streams that it waits for."""

    step: Step
    memory: MemoryTouched
    number: int
    stream: int
    after: list[Placed]
    is_awaited: bool = False


def schedule(touched: dict[Step, MemoryTouched], count: int) -> list[Placed]:
    """A step follows one that it needs, if that is last on its stream. Else it takes the idlest."""
    placed: list[Placed] = []
    queues: list[list[Placed]] = [[] for _ in range(count)]
    for step, memory in touched.items():
        latest = (
            next((x for x in reversed(queue) if x.memory.conflicts_with(memory)), None)
            for queue in queues
        )
        needed = [x for x in latest if x]
        idlest = min(range(count), key=lambda i: queues[i][-1].number if queues[i] else -1)
        stream = next((x.stream for x in needed if x is queues[x.stream][-1]), idlest)
        placed.append(
            Placed(step, memory, len(placed), stream, [x for x in needed if x.stream != stream])
        )
        queues[stream].append(placed[-1])
        for earlier in placed[-1].after:
            earlier.is_awaited = True
    return placed


def run_spread(
    placed: Sequence[Placed], streams: Sequence[Any], run: Callable[[Step], None]
) -> None:
    """The first stream is the caller's. To its other work, all seems to have been queued there."""
    own, others = streams[0], [streams[i] for i in {x.stream for x in placed} - {0}]
    for stream in others:
        stream.wait_event(own.record())
    events: dict[Placed, Any] = {}
    try:
        for each in placed:
            with streams[each.stream] as stream:
                for earlier in each.after:
                    stream.wait_event(events[earlier])
                run(each.step)
                if each.is_awaited:
                    events[each] = stream.record()
    finally:  # Even after an error, as the memory of the call goes back to the caller's pool.
        for stream in others:
            own.wait_event(stream.record())
