"""Operations that move elements. Most become index arithmetic, and the rest write in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fnad.backends.compiler.block import Block, constant, lowers
from fnad.backends.compiler.indices import Guard, Index, Lookup, Position, index_of, scaled, whole
from fnad.backends.compiler.lazy import BufferView, Lazy, broadcast_position, either, split_template
from fnad.backends.compiler.lowering.elementwise import has_operation, total
from fnad.backends.compiler.plan_ir import Barrier
from fnad.backends.compiler.scalar_ir import Apply, Check, Expr, Literal
from fnad.backends.compiler.stages import TINY_ARRAY, TINY_AXIS, Assignment, Request
from fnad.core.program import Constant, Node, Var
from fnad.core.types import BOOL, INDEX, RealArray, Shape, broadcast_shapes
from fnad.primitives.arithmetic import add, maximum, minimum, multiply
from fnad.primitives.control import barrier
from fnad.primitives.gathering import gather, out_of_bounds, scatter, scatter_combine
from fnad.primitives.logic import bitcast, less, where
from fnad.primitives.shapes import broadcast, inverse_permutation, replaced, reshape, transpose
from fnad.primitives.slicing import Key, concatenate, index, key_shape, update

# A piece that a condition selects is computed for the other elements too, so it must be cheap.
_MOST_COST_OF_PIECE = 8
_MOST_COST_OF_BASE = 60

_SCATTER_COMBINERS = {"set": None, "add": add, "multiply": multiply, "min": minimum, "max": maximum}


@lowers(broadcast)
def _broadcast(block: Block, node: Node, x: Lazy) -> Lazy:
    x = block.spread_over(node.inputs[0], node.outputs[0].type.size)
    return x.broadcast(node.params["shape"])


@lowers(transpose)
def _transpose(block: Block, node: Node, x: Lazy) -> Lazy:
    shape = node.outputs[0].type.shape
    template = tuple(whole(shape)[axis] for axis in inverse_permutation(node.params["axes"]))
    return x.reindexed(shape, template, bijective=True)


@lowers(reshape)
def _reshape(block: Block, node: Node, x: Lazy) -> Lazy:
    shape = node.params["shape"]
    template = split_template(x.shape, shape)
    if template is not None or (not x.buffers and not x.cost):
        return x.reindexed(shape, template or (Index(0),) * len(x.shape), bijective=True)
    if isinstance(x, BufferView) and (view := x.reshaped(shape)):
        return view
    result = block.contiguous(x).reshaped(shape)
    assert result is not None
    return result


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


def shifted_along(axis: int, start: int, piece: Lazy) -> Assignment:
    """Puts `piece` into a longer array, from `start` along `axis`."""
    return lambda p: (replaced(p, axis, scaled(p[axis], 1, start)), piece.at(p))


def _is_wasteful(piece: Lazy, size: int) -> bool:
    """Whether computing `piece` for all of `size` elements would cost much more than storing it."""
    return piece.cost > _MOST_COST_OF_PIECE and 4 * piece.size < 3 * size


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
            block.add_stage(Request(x.shape, buffer, shifted_along(axis, start, x)), x)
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


def updates_in_place(node: Node) -> bool:
    """Whether an update or scatter changes so little that the rest should not be copied."""
    if node.primitive is not update:
        return node.primitive in (scatter, scatter_combine)
    key, size = node.params["key"], node.outputs[0].type.size
    return _is_strided(key) or (size > TINY_ARRAY and TINY_AXIS * math.prod(key_shape(key)) < size)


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


def _cheap_part(block: Block, var: Var, shape: Shape) -> Lazy:
    return block.spread_over(var, math.prod(shape)).broadcast(shape)


@lowers(update)
def _update(block: Block, node: Node, x: Lazy, part: Lazy) -> Lazy | None:
    key, adds = node.params["key"], node.params["mode"] == "add"
    region = key_shape(key)
    if adds and not (x.dtype.char in "FD" or has_operation(block, add, x, x)):
        return None
    if 0 in region:
        return x

    def join(old: Callable[[], Expr], new: Expr) -> Expr:
        return total(old(), new) if adds else new

    # Storing a base that is still being computed, only to change its edge, would cut a fusion.
    if updates_in_place(node) and not (0 < x.cost < _MOST_COST_OF_BASE and _is_edge(key, x.shape)):
        base = block.overwritable(node, 0)
        part = _cheap_part(block, node.inputs[1], region)

        def assignment(position: Position) -> tuple[Position, Expr]:
            place = _selected(key, position)
            return place, join(lambda: base.at(place), part.at(position))

        return block.store_through(base, region, assignment, part)
    if _is_wasteful(part, x.size) and x.size > TINY_ARRAY:
        block.cheap(node.inputs[1])
    part = _cheap_part(block, node.inputs[1], region)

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


def _checked_positions(block: Block, var: Var, axis: int, size: int) -> Lazy:
    """Positions along an axis, made non-negative. One out of range raises."""
    if isinstance(var, Constant):
        known: RealArray = var.value
        if ((-size <= known) & (known < size)).all():
            return constant(known % size)
    given = block.value(var)
    zero, length = Literal(np.int64(0)), Literal(np.int64(size))

    def element(position: Position, guard: Guard) -> Expr:
        raw = given.at(position, guard)
        negative = Apply(less, BOOL, raw, zero)
        wrapped = Apply(where, INDEX, negative, Apply(add, INDEX, raw, length), raw)
        unsigned = [Apply(bitcast, np.dtype(np.uint64), value) for value in (wrapped, length)]
        error = lambda witness: out_of_bounds(int(witness), axis, size)
        return Check(wrapped, Apply(less, BOOL, *unsigned), raw, error)

    return block.store(Lazy(given.shape, INDEX, element, [given], 4))


class _Positions:
    """Maps a position in the gathered or scattered part to one in the array."""

    def __init__(self, block: Block, node: Node, indices: Sequence[Var]) -> None:
        self._shape, axes = node.inputs[0].type.shape, node.params["axes"]
        self.leading = broadcast_shapes(*[var.type.shape for var in indices])
        self.arrays = {
            axis: _checked_positions(block, var, axis, self._shape[axis])
            for axis, var in zip(axes, indices)
        }
        rest = tuple(n for axis, n in enumerate(self._shape) if axis not in axes)
        self.part_shape = self.leading + rest

    def __call__(self, position: Position, guard: Guard = ()) -> Position:
        lead, rest = position[: len(self.leading)], iter(position[len(self.leading) :])

        def looked_up(axis: int) -> Index:
            array = self.arrays[axis]
            value = array.at(broadcast_position(lead, array.shape), guard)
            if isinstance(value, Literal):
                return Index(int(value.value))
            return index_of(Lookup(value, self._shape[axis]))

        axes = range(len(self._shape))
        return tuple(looked_up(axis) if axis in self.arrays else next(rest) for axis in axes)


@lowers(gather)
def _gather(block: Block, node: Node, x: Lazy, *indices: Lazy) -> Lazy | None:
    result = node.outputs[0].type
    if not (x.size and result.size):
        return None
    if result.size > x.size or x.cost > _MOST_COST_OF_PIECE:
        x = block.cheap(node.inputs[0])
    places = _Positions(block, node, node.inputs[1:])

    def element(position: Position, guard: Guard) -> Expr:
        return x.at(places(position, guard), guard)

    return Lazy(result.shape, result.dtype, element, [x, *places.arrays.values()], 2)


@lowers(scatter, scatter_combine)
def _scatter(block: Block, node: Node, x: Lazy, part: Lazy, *indices: Lazy) -> Lazy | None:
    combine = _SCATTER_COMBINERS[node.params["mode"]]
    if not all(array.size for array in (x, *indices)):
        return None
    if combine and not block.target.has_operation(combine.name, [x.dtype, x.dtype]):
        return None
    places = _Positions(block, node, node.inputs[2:])
    base = block.overwritable(node, 0)
    part = _cheap_part(block, node.inputs[1], places.part_shape)
    return block.store_through(
        base,
        places.part_shape,
        lambda position: (places(position), part.at(position)),
        part,
        combine=combine,
        sequential=tuple(range(len(places.leading))),
    )


@lowers(barrier)
def _barrier(block: Block, node: Node, *_: Lazy) -> Sequence[Lazy]:
    values = list(map(block.cheap, node.inputs))
    buffers = [buffer for value in values for buffer in value.buffers]
    block.steps.append(Barrier(reads=buffers, writes=buffers, nodes=[node]))
    return values
