"""Operations that move elements. Most become index arithmetic, and the rest write in place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.extents import (
    fitted,
    integer,
    require_for_node,
    sized,
)
from fnad.backends.compiler.indices import (
    Guard,
    Index,
    Position,
    are_fixed,
    extent_values,
    scaled,
    substitute,
    weighted_sum,
    whole,
)
from fnad.backends.compiler.lazy import (
    BufferView,
    Lazy,
    Uniform,
    either,
    split_template,
)
from fnad.backends.compiler.loop_ir import Buffer
from fnad.backends.compiler.lowering.elementwise import has_operation, total
from fnad.backends.compiler.overwriting import reads_in_step
from fnad.backends.compiler.plan_ir import Barrier
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal
from fnad.backends.compiler.stages import TINY_ARRAY, TINY_AXIS, Assignment, Request
from fnad.core.casting import convert
from fnad.core.program import Node, Program, Var
from fnad.core.types import BOOL, Shape
from fnad.primitives.arithmetic import add, multiply
from fnad.primitives.control import barrier
from fnad.primitives.in_place import writes
from fnad.primitives.logic import equal
from fnad.primitives.shapes import broadcast, inverse_permutation, replaced, reshape, transpose
from fnad.primitives.slicing import Key, concatenate, index, key_shape, update

# A piece that a condition selects is computed for the other elements too, so it must be cheap.
MOST_COST_OF_PIECE = 8
_MOST_COST_OF_BASE = 60

_DOUBLE = np.dtype(np.float64)


@lowers(broadcast)
def _broadcast(block: Block, node: Node, *_: Lazy) -> Lazy:
    return cheap_part(block, node.inputs[0], sized(block, node.params["shape"], node.inputs))


@lowers(transpose)
def _transpose(block: Block, node: Node, x: Lazy) -> Lazy:
    shape = tuple(x.shape[axis] for axis in node.params["axes"])
    template = tuple(whole(shape)[axis] for axis in inverse_permutation(node.params["axes"]))
    return x.reindexed(shape, template, bijective=True)


@lowers(reshape)
def _reshape(block: Block, node: Node, x: Lazy, *_: Lazy) -> Lazy:
    shape = sized(block, node.params["shape"], node.inputs)
    # In a branch that is not taken, an operand of run-time length may have any size.
    if not are_fixed(x.shape + shape) or math.prod(x.shape) != math.prod(shape):
        return _reshape_at_run_time(block, x, shape)
    template = split_template(x.shape, shape)
    if template is not None:
        return x.reindexed(shape, template, bijective=True)
    if isinstance(x, Uniform):
        return Uniform(shape, x.literal)
    if isinstance(x, BufferView) and (view := x.reshaped(shape)):
        return view
    result = block.contiguous(x).reshaped(shape)
    assert result is not None
    return result


def _size(shape: Shape) -> Expr:
    """In floating point, so that a product of huge lengths cannot wrap round to the right size."""
    size: Expr = Literal(np.float64(1))
    for length in shape:
        size = Apply(multiply, _DOUBLE, size, Apply(convert, _DOUBLE, integer(length)))
    return size


def _reshape_at_run_time(block: Block, x: Lazy, shape: Shape) -> Lazy:
    old, new = ([n for n in each if n != 1] for each in (x.shape, shape))
    if old != new:
        require_for_node(block, Apply(equal, BOOL, _size(x.shape), _size(shape)))
    if len(old) == len(new) and sum(map(operator.ne, old, new)) <= 1 and 0 not in old:
        # Only axes of length 1 come and go. The operand's own extents keep it the same array.
        if list(map(type, old)) == list(map(type, new)) and len(extent_values(old)) == 1:
            own = iter(old)
            shape = tuple(n if n == 1 else next(own) for n in shape)
        kept = (index for index, n in zip(whole(shape), shape) if n != 1)
        template = tuple(Index(0) if n == 1 else next(kept) for n in x.shape)
        return x.reindexed(shape, template, bijective=True)
    if isinstance(x, Uniform) or not x.size:
        return Uniform(shape, Literal(x.dtype.type(0)) if not isinstance(x, Uniform) else x.literal)
    if len(old) > 1:
        stored = block.contiguous(x)
        stored.buffer.merged = True
        x = stored.reshaped((x.size,)) or stored
    # Positions along the one long axis, or else along the last, now run through all the elements.
    axis = max((i for i, n in enumerate(x.shape) if n != 1), default=0)
    layout, start = Buffer(shape, x.dtype), (Index(0),) * len(x.shape)
    if not layout.row_lengths:
        return x.reindexed(shape, replaced(start, axis, layout.flat(whole(shape)))[: len(start)])
    element = lambda p, guard: x.at(replaced(start, axis, layout.flat(p))[: len(start)], guard)
    return block.store(Lazy(shape, x.dtype, element, [x]))


def _selected(key: Key, position: Position) -> Position:
    """Where `x[key]` has its element at `position`, in `x`."""
    counters = iter(position)
    source = []
    for item in key:
        if item is None:
            next(counters)
        elif isinstance(item, int):
            source.append(Index(item))
        else:
            source.append(scaled(next(counters), item.step, item.start))
    return tuple(source)


@lowers(index)
def _index(block: Block, node: Node, x: Lazy) -> Lazy:
    shape = node.outputs[0].type.shape
    template = _selected(node.params["key"], whole(shape))
    return x.reindexed(shape, template, bijective=x.size == node.outputs[0].type.size)


def shifted_along(axis: int, start: Index, piece: Lazy) -> Assignment:
    """Puts `piece` into a longer array, from `start` along `axis`."""
    return lambda p: (replaced(p, axis, weighted_sum([(p[axis], 1), (start, 1)])), piece.at(p))


def _is_wasteful(piece: Lazy, size: int) -> bool:
    """Whether computing `piece` for all of `size` elements would cost much more than storing it."""
    return piece.cost > MOST_COST_OF_PIECE and 4 * piece.size < 3 * size


@lowers(concatenate)
def _concatenate(block: Block, node: Node, *operands: Lazy) -> Lazy:
    axis, result = node.params["axis"], node.outputs[0].type
    parts = [x for x in operands if x.size]
    starts = np.cumsum([0, *(x.shape[axis] for x in parts)]).tolist()
    unrolled = result.shape[axis] <= TINY_AXIS or result.size <= TINY_ARRAY
    wasteful = any(_is_wasteful(x, result.size) for x in parts)
    if not unrolled and (len(parts) > 3 or wasteful):
        buffer = block.buffer_for(node.outputs[0])
        for x, start in zip(parts, starts):
            block.add_stage(Request(x.shape, buffer, shifted_along(axis, Index(start), x)), x)
        return BufferView.of(buffer)

    def element(position: Position, guard: Guard, number: int = len(parts) - 1) -> Expr:
        """Looks through the parts up to `number`, from the last."""
        own = scaled(position[axis], 1, -starts[number])
        before_end = scaled(position[axis], -1, starts[number + 1] - 1)
        if before_end.bounds()[0] < 0 and number < len(parts) - 1:
            own_guard = (*guard, before_end)
        else:
            own_guard = guard
        read = partial(parts[number].at, replaced(position, axis, own))
        if number == 0:
            return read(own_guard)
        return either((own,), own_guard, read, lambda: element(position, guard, number - 1))

    return Lazy(result.shape, result.dtype, element, parts, len(parts))


def updates_in_place(node: Node, program: Program) -> bool:
    """Whether an update or scatter is better done in its operand's buffer, if that is free."""
    if node.primitive is not update:
        return writes(node)
    is_set = node.params["mode"] == "set" and node.outputs[0].type.size > TINY_ARRAY
    return _changes_little(node) or (is_set and not _reads_neighbours(node, program))


def _changes_little(node: Node) -> bool:
    key, size = node.params["key"], node.outputs[0].type.size
    return _is_strided(key) or (size > TINY_ARRAY and TINY_AXIS * math.prod(key_shape(key)) < size)


def _reads_neighbours(node: Node, program: Program) -> bool:
    """Whether an update's new part is a stencil of its own array, and so needs a second buffer."""
    base, part = node.inputs
    pending, seen = [part], {part}
    while pending:
        maker = program.makers.get(pending.pop())
        if maker is None or writes(maker) or maker.primitive.multiple_results:
            continue
        if base in maker.inputs and maker.params.get("key") != node.params["key"]:
            return True
        pending += (fresh := set(maker.inputs) - seen - {base})
        seen |= fresh
    return False


def _is_strided(key: Key) -> bool:
    return any(isinstance(span, range) and len(span) > 1 and abs(span.step) > 1 for span in key)


def _is_edge(key: Key, shape: Shape) -> bool:
    """Whether the key picks whole faces at one end of an axis, as a boundary condition does."""
    spans = [range(i, i + 1) if isinstance(i, int) else i for i in key if i is not None]
    cut = [(span, n) for span, n in zip(spans, shape) if len(span) < n]
    if len(cut) != 1 or _is_strided(key):
        return False
    ((span, n),) = cut
    return 0 in span or n - 1 in span


def cheap_part(block: Block, var: Var, shape: Shape) -> Lazy:
    """The value of `var` broadcast to `shape`, stored first if that repeats its elements."""
    return fitted(block, block.spread_over(var, math.prod(shape)), shape)


def can_add(block: Block, x: Lazy) -> bool:
    return x.dtype.char in "FD" or has_operation(block, add, x, x)


def write_in_place(block: Block, node: Node, shape: Shape, template: Position) -> Lazy:
    """The result of an update, whose region has `shape` and is at `template` in the array."""
    x, var = block.value(node.inputs[0]), node.inputs[1]
    part = cheap_part(block, var, shape)
    if 0 in shape:
        return x
    in_step = isinstance(x, BufferView) and reads_in_step(part, x, template)
    base = block.overwritable(node, 0, in_step=var if in_step else None)
    part = block.value(var).broadcast(shape)

    def assignment(position: Position) -> tuple[Position, Expr]:
        place, new = substitute(template, position), part.at(position)
        return place, total(base.at(place), new) if node.params["mode"] == "add" else new

    return block.store_through(base, shape, assignment, part)


@lowers(update)
def _update(block: Block, node: Node, x: Lazy, part: Lazy) -> Lazy | None:
    key, adds = node.params["key"], node.params["mode"] == "add"
    region = key_shape(key)
    if adds and not can_add(block, x):
        return None
    if 0 in region:
        return x

    def join(old: Callable[[], Expr], new: Expr) -> Expr:
        return total(old(), new) if adds else new

    is_free = block.is_spare(node, 0) and not block.other_readers(*node.inputs)
    is_free = is_free and updates_in_place(node, block.program)
    # Storing a base that is still being computed, only to change its edge, would cut a fusion.
    cuts_fusion = 0 < x.cost < _MOST_COST_OF_BASE and _is_edge(key, x.shape)
    if is_free or (_changes_little(node) and not cuts_fusion):
        return write_in_place(block, node, region, _selected(key, whole(region)))
    if _is_wasteful(part, x.size) and x.size > TINY_ARRAY:
        block.cheap(node.inputs[1])
    part = cheap_part(block, node.inputs[1], region)

    def element(position: Position, guard: Guard) -> Expr:
        inner, conditions = _within(key, position)
        old = partial(x.at, position, guard)
        return either(conditions, guard, lambda g: join(old, part.at(inner, g)), old)

    return Lazy(x.shape, x.dtype, element, [x, part], 2)


def _within(key: Key, position: Position) -> tuple[Position, Guard]:
    """The position in `x[key]` of one in `x`, and the conditions for there being one."""
    counters = iter(position)
    inner, conditions = [], []
    for item in key:
        if item is None:
            inner.append(Index(0))
            continue
        span = range(item, item + 1) if isinstance(item, int) else item
        direction = 1 if span.step > 0 else -1
        own = scaled(next(counters), direction, -direction * span.start)
        conditions += [own, scaled(own, -1, len(span) - 1)]
        if not isinstance(item, int):
            inner.append(own if len(span) > 1 else Index(0))
    return tuple(inner), tuple(conditions)


@lowers(barrier)
def _barrier(block: Block, node: Node, *_: Lazy) -> Sequence[Lazy]:
    values = list(map(block.cheap, node.inputs))
    buffers = [buffer for value in values for buffer in value.buffers]
    block.steps.append(Barrier(reads=buffers, writes=buffers, nodes=[node]))
    return values
