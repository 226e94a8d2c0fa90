"""Puts new values in the place of old ones: a loop's carries, and arguments that are written to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.extents import ResizableBuffer, assign
from fnad.backends.compiler.indices import Index, Position, substitute, weighted_sum, whole
from fnad.backends.compiler.lazy import BufferView, Lazy
from fnad.backends.compiler.loop_ir import Buffer, Load
from fnad.backends.compiler.scalar_ir import reachable


def is_same_place(value: Lazy, view: BufferView) -> bool:
    return (
        isinstance(value, BufferView)
        and (value.buffer, value.shape) == (view.buffer, view.shape)
        and value.buffer.flat(value.template) == view.buffer.flat(view.template)
    )


def reads_in_step(part: Lazy, x: BufferView, template: Position) -> bool:
    """Whether `part` can be written straight to `template` in `x`, while it is computed.

    Each element may read the one that it replaces, and any that is not replaced at all.
    """
    if x.buffer not in part.buffers:
        return True
    place, exprs = substitute(x.template, template), reachable([part.at(whole(part.shape))])
    reads = (e.position for e in exprs if isinstance(e, Load) and e.buffer is x.buffer)
    return all(read == place or _never_meet(x.buffer, read, place) for read in reads)


def _never_meet(buffer: Buffer, first: Position, second: Position) -> bool:
    """Whether two positions differ, whichever iterations of the loops they are from."""
    if buffer.merged:
        first, second = (buffer.flat(first),), (buffer.flat(second),)

    def gap(a: Index, b: Index) -> tuple[int, int]:
        # A scalar from outside the loops is the same in both, and cancels.
        moving = tuple(term for term in b.terms if Index(0, (term,)).depths)
        steady = Index(b.offset, tuple(term for term in b.terms if term not in moving))
        (low, high), (least, most) = (
            weighted_sum([(a, 1), (steady, -1)]).bounds(),
            Index(0, moving).bounds(),
        )
        return low - most, high - least

    return any(low > 0 or high < 0 for low, high in map(gap, first, second))


def replace_all(block: Block, places: Mapping[int, BufferView], results: Sequence[Lazy]) -> None:
    """Copy results over the old values in `places`, first storing those that this would spoil."""
    changed = {v.buffer: results[i] for i, v in places.items() if not is_same_place(results[i], v)}
    overwritten: set[Buffer] = set()
    for buffer, new in changed.items():
        is_in_step = buffer not in new.buffers or (
            not isinstance(buffer, ResizableBuffer)
            and reads_in_step(new, BufferView.of(buffer), whole(new.shape))
        )
        if not (is_in_step and overwritten.isdisjoint(new.buffers)):
            changed[buffer] = block.store(new)
        overwritten.add(buffer)
    for buffer, new in changed.items():
        assign(block, new, buffer)
