"""Puts new values in the place of old ones: a loop's carries, and arguments that are written to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.extents import ResizableBuffer, assign
from fnad.backends.compiler.indices import Position, substitute, whole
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
    """Whether each element of `part` reads nothing of `x` but the one that it replaces there."""
    if x.buffer not in part.buffers:
        return True
    place, exprs = substitute(x.template, template), reachable([part.at(whole(part.shape))])
    return all(e.position == place for e in exprs if isinstance(e, Load) and e.buffer is x.buffer)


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
