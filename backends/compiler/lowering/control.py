"""Loops and conditions.

A carry that is written in parts stays in its buffer. Any other is copied over its old value if it
is small or changes its length, and else alternates between two buffers.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.extents import (
    assign,
    copied_extents,
    integer,
    new_scalar,
    require_equal,
    resizable_buffer,
    scalar,
    set_extent,
    stored_scalar,
)
from fnad.backends.compiler.fusion import fuse
from fnad.backends.compiler.indices import Extent, Index, Lookup, are_fixed, index_of, whole
from fnad.backends.compiler.lazy import BufferView, Lazy, Uniform, scalar_array
from fnad.backends.compiler.loop_ir import Buffer, BufferWindow, Load
from fnad.backends.compiler.lowering.movement import shifted_along, updates_in_place
from fnad.backends.compiler.overwriting import is_same_place, replace_all
from fnad.backends.compiler.plan_ir import Branch, Repeat, Reserve, Step
from fnad.backends.compiler.scalar_ir import Apply, Literal
from fnad.backends.compiler.stages import TINY_ARRAY, Request
from fnad.core.affine import LONGEST_AXIS
from fnad.core.lengths import RUN_TIME, is_fixed
from fnad.core.program import Node, Var
from fnad.core.types import BOOL, INDEX, ArrayType
from fnad.primitives.arithmetic import add, maximum
from fnad.primitives.control import Loop, cond, loop
from fnad.primitives.in_place import changed_operand
from fnad.primitives.logic import bitwise_and

# Up to this size, copying a new carry over the old one costs next to nothing.
_LARGEST_COPIED_BYTES = 2048


def _changed_in_place(block: Block, node: Node, result: int) -> int | None:
    """The position of the operand whose buffer should become a result's, if any."""
    type_ = node.outputs[result].type
    # With several run-time lengths, a reshape in the chain could trade one for another.
    if type_.size <= TINY_ARRAY or type_.shape.count(RUN_TIME) > 1:
        return None
    return changed_operand(block.program, node, result, updates_in_place)


class _Carries:
    """Where a loop's carries are at the start and at the end of each step, by result."""

    def __init__(self, block: Block, node: Node, counter: Buffer) -> None:
        self._counter, self._length = counter, Loop.of(node).length
        self._pairs: dict[int, Buffer] = {}
        self.current: dict[int, BufferView] = {}
        self.following: dict[int, Buffer] = {}
        self.resized: set[int] = set()
        for operand, result in Loop.of(node).carry_positions():
            initial, type_ = block.value(node.inputs[operand]), node.outputs[result].type
            if _changed_in_place(block, node, result) is not None:
                self.current[result] = _in_own_shape(
                    block, block.overwritable(node, operand, result)
                )
            elif not is_fixed(type_.shape):
                self.current[result] = assign(block, initial, resizable_buffer(block, type_))
                self.resized.add(result)
            elif type_.nbytes <= _LARGEST_COPIED_BYTES:
                self.current[result] = block.store(initial, block.new_buffer(initial))
            else:
                self._alternate(block, result, initial)

    def _alternate(self, block: Block, result: int, initial: Lazy) -> None:
        pair = self._pairs[result] = block.new_buffer(ArrayType((2, *initial.shape), initial.dtype))
        into_first = lambda position: ((Index(0), *position), initial.at(position))
        block.add_stage(Request(initial.shape, pair, into_first), initial)
        self.current[result] = BufferView.of(BufferWindow(pair, self._counter, start=1, mask=1))
        self.following[result] = BufferWindow(pair, self._counter, mask=1)

    def seen_by(self, body: Block) -> list[Lazy]:
        """The carries in a step. Their lengths are copies, which stay as the next are assigned."""
        return [
            view.reindexed(shape := copied_extents(body, view.shape), whole(shape), bijective=True)
            if result in self.resized
            else view
            for result, view in self.current.items()
        ]

    def final(self) -> list[Lazy]:
        if self._length is None:
            parity = Apply(bitwise_and, INDEX, Load(self._counter, ()), Literal(np.int64(1)))
            slot = index_of(Lookup(parity, 2))
        else:
            slot = Index(self._length % 2)
        results: dict[int, Lazy] = {i: view.after_write() for i, view in self.current.items()}
        for result, pair in self._pairs.items():
            shape = pair.shape[1:]
            results[result] = BufferView.of(pair).reindexed(shape, (slot, *whole(shape)))
        return list(results.values())


def _in_own_shape(block: Block, view: BufferView) -> BufferView:
    if is_same_place(view, BufferView.of(view.buffer)):
        return view
    return block.store(view, block.new_buffer(view))


def _outside_buffers(step: Step, blocks: Sequence[Block]) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that the steps within `step` read and write, less the locals of `blocks`."""
    counters = (step.counter, step.index) if isinstance(step, Repeat) else ()

    def outside(buffers: list[Buffer]) -> list[Buffer]:
        seen = [
            b.parent if isinstance(b, BufferWindow) and b.counter in counters else b
            for b in buffers
        ]
        return [b for b in dict.fromkeys(seen) if not any(b in block.locals for block in blocks)]

    within = [inner for steps in step.blocks for inner in steps]
    reads = [buffer for inner in within for buffer in inner.reads]
    writes = [buffer for inner in within for buffer in inner.writes]
    return outside(reads), outside(writes)


def _rows(block: Block, xs: Lazy, index: Buffer) -> Lazy:
    """The row of `xs` that a step reads. A window, unlike a view, can go to a library as it is."""
    shape = xs.shape[1:]
    if isinstance(xs, Uniform):
        return Uniform(shape, xs.literal)
    if isinstance(xs, BufferView) and not xs.is_whole and (xs.lookups or not are_fixed(xs.shape)):
        return xs.reindexed(shape, (index_of(Lookup(Load(index, ()), xs.shape[0])), *whole(shape)))
    stored = block.contiguous(xs)
    if stored.buffer.shape != xs.shape:
        stored = block.store(xs, block.new_buffer(xs))
    return BufferView.of(BufferWindow(stored.buffer, index))


def _append(body: Block, piece: Lazy, joined: Buffer) -> None:
    """Lengthen a resizable buffer by `piece`."""
    total = joined.shape[0]
    assert isinstance(total, Extent)
    start = stored_scalar(body, total.value)
    set_extent(body, total, Apply(add, INDEX, start, integer(piece.shape[0])))
    body.steps.append(Reserve.of(joined))
    assignment = shifted_along(0, index_of(Lookup(start, LONGEST_AXIS)), piece)
    body.add_stage(Request(piece.shape, joined, assignment), piece, in_place=True)


def _stack(block: Block, var: Var, rows: int) -> Buffer:
    if is_fixed(var.type.shape):
        return block.buffer_for(var)
    buffer = Buffer((rows, *var.type.shape[1:]), var.type.dtype)
    block.locals.add(buffer)
    block.writable.add(buffer)
    return buffer


def _empty(block: Block, type_: ArrayType) -> Buffer:
    nothing = Uniform((0, *type_.shape[1:]), Literal(type_.dtype.type(0)))
    return assign(block, nothing, resizable_buffer(block, type_)).buffer


@lowers(loop)
def _loop(block: Block, node: Node, *_: Lazy) -> Sequence[Lazy]:
    it = Loop.of(node)
    operands, results = it.inputs(node.inputs), it.outputs(node.outputs)
    step = Repeat(new_scalar(block), new_scalar(block), it.length, it.reverse, reads=(), writes=())
    rows: int | None = it.length
    if rows is None:
        count = Apply(maximum, INDEX, scalar(block, operands.counter), Literal(np.int64(0)))
        step.count = stored_scalar(block, count).buffer
        # A loop that may leave early makes room for each row as it comes to it.
        rows = Extent(Load(step.counter if it.may_leave_early else step.count, ()))
    for var in operands.xs:
        require_equal(block, block.value(var).shape[0], rows)
    carries = _Carries(block, node, step.counter)
    consts = list(map(block.cheap, operands.consts))
    xs = [_rows(block, block.value(var), step.index) for var in operands.xs]
    ys = [_stack(block, var, rows) for var in results.ys]
    joined = [_empty(block, var.type) for var in results.joined]

    body = Block(it.body, block.target, block)
    body.invariants = set(it.inputs(it.body.inputs).consts)
    body.writable |= {view.buffer for view in carries.current.values()}
    destinations = carries.following | {
        position: BufferWindow(buffer, step.index)
        for position, buffer in enumerate(ys, 1 + it.n_carries)
    }
    if it.may_leave_early:
        step.flag = destinations[0] = new_scalar(block, BOOL)
    index = BufferView.of(step.index)
    found = body.lower([index, *consts, *carries.seen_by(body), *xs], destinations)
    for piece, buffer in zip(it.outputs(found).joined, joined):
        _append(body, piece, buffer)
    replace_all(
        body, {i: v for i, v in carries.current.items() if i not in carries.following}, found
    )

    room = [Reserve.of(buffer) for buffer in ys if not are_fixed(buffer.shape)]
    step.body = [*room * it.may_leave_early, *fuse(body)]
    reads, writes = _outside_buffers(step, [body])
    step.reads = [*reads, step.count] if step.count else reads
    step.writes = list(dict.fromkeys([*writes, *ys, step.counter, step.index]))
    step.nodes, step.has_effects = [node], node.has_effects
    # After the loop this makes sure of some memory, even if there were no steps.
    block.steps += [step, *map(Reserve.copy, room)] if it.may_leave_early else [*room, step]
    steps = scalar_array(Load(step.counter, ()))
    return [steps, *carries.final(), *map(BufferView.of, [*ys, *joined])]


@lowers(cond)
def _cond(block: Block, node: Node, index: Lazy, *_: Lazy) -> Sequence[Lazy]:
    selector = block.contiguous(index).buffer
    changed: dict[int, BufferView] = {}  # By operand.
    places: dict[int, BufferView] = {}  # By result.
    fresh: dict[int, Buffer] = {}
    for i, var in enumerate(node.outputs):
        number = _changed_in_place(block, node, i)
        if number and number not in changed and block.is_spare(node, number):
            changed[number] = places[i] = _in_own_shape(block, block.overwritable(node, number, i))
        elif is_fixed(var.type.shape):
            fresh[i] = block.buffer_for(var)
        else:
            places[i] = BufferView.of(resizable_buffer(block, var.type))
    operands = [changed.get(i) or block.cheap(var) for i, var in enumerate(node.inputs) if i]
    inner = [Block(program, block.target, block) for program in node.params["branches"]]
    for branch in inner:
        branch.writable |= {view.buffer for view in changed.values()}
        replace_all(branch, places, branch.lower(operands, fresh))
    results = [fresh.get(i) or places[i].buffer for i in range(len(node.outputs))]
    step = Branch(selector, list(map(fuse, inner)), reads=(), writes=(), nodes=[node])
    reads, writes = _outside_buffers(step, inner)
    step.reads, step.writes = [selector, *reads], list(dict.fromkeys([*results, *writes]))
    step.has_effects = node.has_effects
    block.steps.append(step)
    return list(map(BufferView.of, results))
