"""Gathers and scatters: positions that come from data, and the checks on them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from fnad.backends.compiler.block import Block, constant, lowers
from fnad.backends.compiler.extents import (
    checked,
    common_shape,
    integer,
    require,
    require_equal,
    stored_scalar,
)
from fnad.backends.compiler.indices import (
    Extent,
    Guard,
    Index,
    Lookup,
    Position,
    index_of,
    scaled,
    weighted_sum,
    whole,
)
from fnad.backends.compiler.lazy import (
    Lazy,
    broadcast_position,
    either,
)
from fnad.backends.compiler.loop_ir import Counter
from fnad.backends.compiler.lowering.movement import MOST_COST_OF_PIECE, cheap_part
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal
from fnad.core.affine import LONGEST_AXIS
from fnad.core.program import Constant, Node, Var
from fnad.core.types import BOOL, INDEX, RealArray, Shape
from fnad.primitives.arithmetic import add, maximum, minimum, multiply
from fnad.primitives.gathering import gather, scatter, scatter_combine
from fnad.primitives.integers import out_of_bounds
from fnad.primitives.logic import bitcast, less, less_equal, where

_SCATTER_COMBINERS = {"set": None, "add": add, "multiply": multiply, "min": minimum, "max": maximum}


def is_below(value: Expr, limit: Expr) -> Expr:
    """`0 <= value < limit`, as one comparison of unsigned numbers."""
    return Apply(less, BOOL, *[Apply(bitcast, np.dtype(np.uint64), x) for x in (value, limit)])


def wrapped_position(node: Node, index: Expr, size: Expr, axis: int) -> Expr:
    """A position along an axis, made non-negative. One out of range raises."""
    is_negative = Apply(less, BOOL, index, integer(0))
    wrapped = Apply(where, INDEX, is_negative, Apply(add, INDEX, index, size), index)
    error = lambda index, size: out_of_bounds(int(index), axis, int(size))
    return checked(node, wrapped, is_below(wrapped, size), error, index, size)


def _checked_positions(block: Block, var: Var, axis: int, size: int) -> Lazy:
    if isinstance(var, Constant) and not isinstance(size, Extent):
        known: RealArray = var.value
        if ((-size <= known) & (known < size)).all():
            return constant(known % size)
    given, node = block.value(var), block.node
    element = lambda position, guard: wrapped_position(
        node, given.at(position, guard), integer(size), axis
    )
    return block.store(Lazy(given.shape, INDEX, element, [given], 4))


class _Positions:
    """Maps a position in the gathered or scattered part to one in the array."""

    def __init__(self, block: Block, node: Node, indices: Sequence[Var]) -> None:
        self._shape, axes = block.value(node.inputs[0]).shape, node.params["axes"]
        self.leading = common_shape(block, list(map(block.value, indices)))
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


def _stretching_condition(positions: Lazy) -> Expr | None:
    """The scalar `c`, if the positions are `where(c, 0, arange(n))`.

    That is how a length which is known only at run time is broadcast, should it turn out to be 1.
    """
    each = positions.at(along := whole(positions.shape))
    if len(along) != 1 or not (isinstance(each, Apply) and each.primitive is where):
        return None
    condition, first, own = each.operands
    is_first = isinstance(first, Literal) and first.value == 0
    is_own = isinstance(own, Counter) and (own.index,) == along
    return condition if is_first and is_own and not condition.depths else None


def _stretched(block: Block, x: Lazy, axis: int, stretches: Expr, shape: Shape) -> Lazy:
    """Contiguous loads and a choice, which are several times as fast as a gather."""
    size, count = integer(x.shape[axis]), integer(shape[0])
    taken = Apply(where, INDEX, stretches, Apply(minimum, INDEX, count, integer(1)), count)
    error = lambda size: out_of_bounds(int(size), axis, int(size))
    require(block, Apply(less_equal, BOOL, taken, size), error, size)
    last = scaled(index_of(Lookup(stored_scalar(block, taken), LONGEST_AXIS)), 1, -1)

    def element(position: Position, guard: Guard) -> Expr:
        own, *rest = position
        along, first = (partial(x.at, (*rest[:axis], i, *rest[axis:])) for i in (own, Index(0)))
        is_taken = weighted_sum([(last, 1), (own, -1)])
        return either((is_taken,), guard, along, partial(first, (*guard, last)))

    return Lazy(shape, x.dtype, element, [x], x.cost + 2)


@lowers(gather)
def _gather(block: Block, node: Node, x: Lazy, *indices: Lazy) -> Lazy | None:
    result = block.type_of(node.outputs[0])
    if not (x.size and result.size):
        return None
    if result.size > x.size or x.cost > MOST_COST_OF_PIECE:
        x = block.cheap(node.inputs[0])
    if len(indices) == 1 and (stretches := _stretching_condition(indices[0])):
        return _stretched(block, x, node.params["axes"][0], stretches, result.shape)
    places = _Positions(block, node, node.inputs[1:])

    def element(position: Position, guard: Guard) -> Expr:
        return x.at(places(position, guard), guard)

    for own, wanted in zip(places.part_shape, result.shape):
        require_equal(block, own, wanted)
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
    part = cheap_part(block, node.inputs[1], places.part_shape)
    return block.store_through(
        base,
        places.part_shape,
        lambda position: (places(position), part.at(position)),
        part,
        combine=combine,
        sequential=tuple(range(len(places.leading))),
    )
