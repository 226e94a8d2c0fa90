"""Keeps the promise that a call which raises leaves its arguments as they were.

Arguments are written in place. If something can still fail after such a write, the plan saves what
it is about to replace, and has steps that put it back. It keeps a log of single elements if
it writes only a few, as into a model's cache, and else a copy of the whole array.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.extents import integer, stored_scalar
from fnad.backends.compiler.indices import (
    ZERO,
    Extent,
    Lookup,
    Position,
    index_of,
    longest,
    weighted_sum,
)
from fnad.backends.compiler.lazy import BufferView, scalar_array
from fnad.backends.compiler.loop_ir import Buffer, Counter, Load, Role, stores_in
from fnad.backends.compiler.plan_ir import Barrier, Kernel, Repeat, Step, walk
from fnad.backends.compiler.scalar_ir import Apply, Expr
from fnad.backends.compiler.stages import Request
from fnad.core.affine import LONGEST_AXIS
from fnad.core.types import INDEX
from fnad.primitives.arithmetic import add, multiply

# An element in a log, with its position, costs about as much as this many in a copy.
_COST_OF_ENTRY = 4


def arguments_at_risk(steps: Sequence[Step]) -> dict[int, int | None]:
    """The inputs that are written before the last step that can fail.

    Each has the most entries that its log needs, or None if it is better copied.
    """
    failing = [i for i, step in enumerate(steps) if any(each.may_fail for each in walk([step]))]
    early = {b for step in steps[: max(failing, default=-1) + 1] for b in step.writes}
    counts: dict[Buffer, float] = defaultdict(int)
    for buffer, count in _writes(steps):
        counts[buffer] += count
    return {
        buffer.offset: int(count) if count * _COST_OF_ENTRY <= buffer.size else None
        for buffer, count in counts.items()
        if buffer.role is Role.INPUT and buffer in early
    }


def _writes(steps: Sequence[Step], repeats: float = 1) -> Iterator[tuple[Buffer, float]]:
    """Each store's buffer, and how often it runs at most."""
    for step in steps:
        for store, path in stores_in(step.body) if isinstance(step, Kernel) else ():
            yield store.buffer, repeats * math.prod(longest(loop.axis.extent) for loop in path)
        count = (step.length or math.inf) if isinstance(step, Repeat) else 1
        for block in step.blocks:
            yield from _writes(block, repeats * count)


class Backup:
    """A copy of a whole argument, made before anything else."""

    def __init__(self, block: Block, argument: Buffer) -> None:
        self._argument = argument
        self._copy = block.store(BufferView.of(argument), Buffer(argument.shape, argument.dtype))
        block.steps[-1].is_precondition = True

    def undo(self, block: Block) -> None:
        block.store(self._copy, self._argument, in_place=True)


class UndoLog:
    """The elements of an argument that have been replaced so far, and their flat positions."""

    def __init__(self, block: Block, argument: Buffer, most_entries: int) -> None:
        self._argument, self._count = argument, Buffer((), INDEX)
        self._values, self._places = (Buffer((most_entries,), t) for t in (argument.dtype, INDEX))
        block.store(scalar_array(integer(0)), self._count)
        block.steps[-1].is_precondition = True
        block.before_writes[argument] = self._note

    def _note(self, block: Block, request: Request) -> None:
        """Add the steps that enter in the log what `request` is about to replace."""
        argument, rows = self._argument, Buffer(request.shape, INDEX)
        start = stored_scalar(block, Load(self._count, ()))

        def entry(position: Position) -> Position:
            parts = index_of(Lookup(start, LONGEST_AXIS)), rows.flat(position)
            return (weighted_sum((part, 1) for part in parts),)

        values = lambda p: (entry(p), Load(argument, request.assignment(p)[0]))
        places = lambda p: (entry(p), Counter(argument.flat(request.assignment(p)[0])))
        block.add_stage(Request(request.shape, self._values, values), in_place=True)
        block.add_stage(Request(request.shape, self._places, places), in_place=True)
        added: Expr = integer(1)
        for length in request.shape:
            added = Apply(multiply, INDEX, added, integer(length))
        # The entries count only once they are complete, and the write waits for that.
        block.steps.append(Barrier(reads=[self._values, self._places], writes=[self._count]))
        block.store(scalar_array(Apply(add, INDEX, start, added)), self._count, in_place=True)
        block.steps.append(Barrier(reads=[self._count], writes=[argument]))

    def undo(self, block: Block) -> None:
        """The last entry goes first, so that an element written twice gets its oldest value."""
        argument, count = self._argument, Load(self._count, ())
        last = stored_scalar(block, Apply(add, INDEX, count, integer(-1)))

        def assignment(position: Position) -> tuple[Position, Expr]:
            entry = (weighted_sum([(index_of(Lookup(last, LONGEST_AXIS)), 1), (position[0], -1)]),)
            flat = index_of(Lookup(Load(self._places, entry), LONGEST_AXIS))
            return (*[ZERO] * (len(argument.shape) - 1), flat), Load(self._values, entry)

        request = Request((Extent(count),), argument, assignment, sequential=(0,))
        block.add_stage(request, in_place=True)
