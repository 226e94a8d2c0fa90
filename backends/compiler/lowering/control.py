"""Loops and conditions. A carry stays in one buffer, or alternates between two if it is large."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.fusion import fuse
from fnad.backends.compiler.indices import Index, Lookup, index_of, whole
from fnad.backends.compiler.lazy import BufferView, Lazy, Uniform
from fnad.backends.compiler.loop_ir import Buffer, BufferWindow, Load
from fnad.backends.compiler.lowering.movement import updates_in_place
from fnad.backends.compiler.plan_ir import Branch, Repeat, Step
from fnad.backends.compiler.scalar_ir import Apply, Literal
from fnad.backends.compiler.stages import Request
from fnad.core.program import Node, Program, Var
from fnad.core.types import BOOL, INDEX, ArrayType
from fnad.primitives.control import cond, scan, while_loop
from fnad.primitives.logic import bitwise_and

# Up to this size, copying a new carry over the old one costs next to nothing.
_LARGEST_COPIED_BYTES = 2048


def _origin(program: Program, var: Var) -> int | None:
    """The position of the input from which `var` is made by in-place updates, if there is one."""
    for node in reversed(program.nodes):
        if var in node.outputs:
            number = _changed_operand(node, node.outputs.index(var))
            if number is None:
                return None
            var = node.inputs[number]
    return next((i for i, other in enumerate(program.inputs) if other is var), None)


def _changed_operand(node: Node, result: int) -> int | None:
    """The position of the operand that can be updated in place to give a result, if any."""
    if node.primitive is cond:
        origins = {_origin(branch, branch.outputs[result]) for branch in node.params["branches"]}
        origin = origins.pop() if len(origins) == 1 else None
        return None if origin is None else origin + 1
    if node.primitive in (scan, while_loop):
        body, own = node.params["body"], node.params["n_consts"] + result
        is_carry = result < _carry_count(node)
        return own if is_carry and _origin(body, body.outputs[result]) == own else None
    return 0 if updates_in_place(node) or node.primitive.rearranges else None


def _carry_count(node: Node) -> int:
    return int(node.params["n_carries"]) if node.primitive is scan else len(node.outputs)


class _Carries:
    """Where a loop's carries are at the start and at the end of each iteration."""

    def __init__(self, block: Block, node: Node, counter: Buffer) -> None:
        self._counter = counter
        self._length = node.params["length"] if node.primitive is scan else None
        self._pairs: dict[int, Buffer] = {}
        self.current: list[BufferView] = []
        self.following: dict[int, Buffer] = {}
        first = node.params["n_consts"]
        for number in range(_carry_count(node)):
            initial = block.value(node.inputs[first + number])
            if node.outputs[number].type.nbytes <= _LARGEST_COPIED_BYTES:
                self.current.append(block.store(initial, block.new_buffer(initial)))
            elif _changed_operand(node, number) is not None:
                self.current.append(_in_own_shape(block, block.overwritable(node, first + number)))
            else:
                self._alternate(block, number, initial)

    def _alternate(self, block: Block, number: int, initial: Lazy) -> None:
        pair = self._pairs[number] = block.new_buffer(ArrayType((2, *initial.shape), initial.dtype))
        into_first = lambda position: ((Index(0), *position), initial.at(position))
        block.add_stage(Request(initial.shape, pair, into_first), initial)
        self.current.append(BufferView.of(BufferWindow(pair, self._counter, mask=1)))
        self.following[number] = BufferWindow(pair, self._counter, start=1, mask=1)

    def final(self) -> list[Lazy]:
        if self._length is None:
            parity = Apply(bitwise_and, INDEX, Load(self._counter, ()), Literal(np.int64(1)))
            slot = index_of(Lookup(parity, 2))
        else:
            slot = Index(self._length % 2)
        results: list[Lazy] = [view.after_write() for view in self.current]
        for number, pair in self._pairs.items():
            both: Lazy = BufferView.of(pair)
            if slot.terms:  # The slot is known only at run time, which a view cannot express.
                both = Lazy(pair.shape, pair.dtype, both.at, [both, BufferView.of(self._counter)])
            shape = pair.shape[1:]
            results[number] = both.reindexed(shape, (slot, *whole(shape)))
        return results


def _replace(block: Block, places: Mapping[int, BufferView], results: Sequence[Lazy]) -> None:
    """Copy results over the old values in `places`. Those that read an old one are stored first."""
    changed = {v.buffer: results[i] for i, v in places.items() if not _is_same_place(results[i], v)}
    for buffer, new in changed.items():
        if not changed.keys().isdisjoint(new.buffers):
            changed[buffer] = block.store(new)
    for buffer, new in changed.items():
        block.store(new, buffer, in_place=True)


def _in_own_shape(block: Block, view: BufferView) -> BufferView:
    if _is_same_place(view, BufferView.of(view.buffer)):
        return view
    return block.store(view, block.new_buffer(view))


def _is_same_place(value: Lazy, view: BufferView) -> bool:
    return (
        isinstance(value, BufferView)
        and (value.buffer, value.shape) == (view.buffer, view.shape)
        and value.buffer.flat(value.template) == view.buffer.flat(view.template)
    )


def _outside_buffers(
    step: Step, blocks: Sequence[Block], counter: Buffer | None = None
) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that the steps within `step` read and write, less the locals of `blocks`."""

    def outside(buffers: list[Buffer]) -> list[Buffer]:
        seen = [
            b.parent if isinstance(b, BufferWindow) and b.counter is counter else b for b in buffers
        ]
        return [b for b in dict.fromkeys(seen) if not any(b in block.locals for block in blocks)]

    within = [inner for steps in step.blocks for inner in steps]
    reads = [buffer for inner in within for buffer in inner.reads]
    writes = [buffer for inner in within for buffer in inner.writes]
    return outside(reads), outside(writes)


def _lower_body(
    block: Block, node: Node, carries: _Carries, inputs: Sequence[Lazy], ys: Sequence[Buffer]
) -> Block:
    body = Block(node.params["body"], block.target, block)
    body.invariants = set(body.program.inputs[: node.params["n_consts"]])
    body.writable |= {view.buffer for view in carries.current}
    results = body.lower(inputs, carries.following | dict(enumerate(ys, len(carries.current))))
    in_place = {i: view for i, view in enumerate(carries.current) if i not in carries.following}
    _replace(body, in_place, results)
    return body


def _slices(block: Block, xs: Lazy, counter: Buffer, start: int, step: int) -> Lazy:
    if isinstance(xs, Uniform):
        return Uniform(xs.shape[1:], xs.literal)
    stored = block.contiguous(xs)
    if stored.buffer.shape != xs.shape:
        stored = block.store(xs, block.new_buffer(xs))
    return BufferView.of(BufferWindow(stored.buffer, counter, start, step))


@lowers(scan)
def _scan(block: Block, node: Node, *operands: Lazy) -> Sequence[Lazy]:
    length, first, count = (node.params[name] for name in ("length", "n_consts", "n_carries"))
    if length == 0:
        empty = [BufferView.of(block.buffer_for(y)) for y in node.outputs[count:]]
        return [*operands[first : first + count], *empty]
    counter = block.new_buffer(ArrayType((), INDEX))
    carries = _Carries(block, node, counter)
    direction = (length - 1, -1) if node.params["reverse"] else (0, 1)
    consts = list(map(block.cheap, node.inputs[:first]))
    scanned = node.inputs[first + count :]
    xs = [_slices(block, block.value(var), counter, *direction) for var in scanned]
    ys = list(map(block.buffer_for, node.outputs[count:]))
    windows = [BufferWindow(buffer, counter, *direction) for buffer in ys]
    body = _lower_body(block, node, carries, [*consts, *carries.current, *xs], windows)
    _repeat(block, node, Repeat(counter, fuse(body), length, reads=(), writes=()), [body])
    return [*carries.final(), *map(BufferView.of, ys)]


@lowers(while_loop)
def _while(block: Block, node: Node, *_: Lazy) -> Sequence[Lazy]:
    counter, flag = block.new_buffer(ArrayType((), INDEX)), block.new_buffer(ArrayType((), BOOL))
    carries = _Carries(block, node, counter)
    inputs = [*map(block.cheap, node.inputs[: node.params["n_consts"]]), *carries.current]
    test = Block(node.params["cond"], block.target, block)
    test.lower(inputs, {0: flag})
    body = _lower_body(block, node, carries, inputs, ())
    step = Repeat(counter, fuse(body), None, fuse(test), flag, reads=(), writes=())
    _repeat(block, node, step, [test, body])
    return carries.final()


def _repeat(block: Block, node: Node, step: Repeat, inner: Sequence[Block]) -> None:
    reads, writes = _outside_buffers(step, inner, step.counter)
    step.reads, step.writes = reads, [*writes, step.counter]
    step.nodes, step.has_effects = [node], node.has_effects
    block.steps.append(step)


@lowers(cond)
def _cond(block: Block, node: Node, index: Lazy, *_: Lazy) -> Sequence[Lazy]:
    selector = block.contiguous(index).buffer
    changed: dict[int, BufferView] = {}  # By operand.
    in_place: dict[int, BufferView] = {}  # By result.
    for i, var in enumerate(node.outputs):
        number = _changed_operand(node, i) if var.type.nbytes > _LARGEST_COPIED_BYTES else None
        if number and number not in changed and node.inputs[number].type == var.type:
            changed[number] = in_place[i] = _in_own_shape(block, block.overwritable(node, number))
    operands = [changed.get(i) or block.cheap(var) for i, var in enumerate(node.inputs) if i]
    fresh = {i: block.buffer_for(var) for i, var in enumerate(node.outputs) if i not in in_place}
    inner = [Block(program, block.target, block) for program in node.params["branches"]]
    for branch in inner:
        branch.writable |= {view.buffer for view in in_place.values()}
        _replace(branch, in_place, branch.lower(operands, fresh))
    results = [fresh.get(i) or in_place[i].buffer for i in range(len(node.outputs))]
    step = Branch(selector, list(map(fuse, inner)), reads=(), writes=results, nodes=[node])
    reads = _outside_buffers(step, inner)[0]
    step.reads, step.has_effects = [selector, *reads], node.has_effects
    block.steps.append(step)
    return list(map(BufferView.of, results))
