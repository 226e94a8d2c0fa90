"""Reductions, positions of extremes, and running totals."""

from __future__ import annotations

import itertools
import math
from functools import partial, reduce
from typing import TypeVar

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.extents import integer, require_for_node
from fnad.backends.compiler.indices import Guard, Index, Position, extent_values, scaled
from fnad.backends.compiler.lazy import BufferView, Lazy, Uniform, either
from fnad.backends.compiler.loop_ir import Counter
from fnad.backends.compiler.lowering.elementwise import converted, has_operation, mapped, operation
from fnad.backends.compiler.scalar_ir import Apply, Check, Expr, Literal
from fnad.backends.compiler.stages import TINY_ARRAY, TINY_AXIS, Request
from fnad.core.errors import MasksNeeded
from fnad.core.primitive import Primitive
from fnad.core.program import Node, Var
from fnad.core.types import BOOL, INDEX, ArrayType, DType, Shape, is_inexact, real_dtype, widened
from fnad.primitives.arithmetic import add, imag, maximum, minimum, multiply
from fnad.primitives.logic import bitwise_and, bitwise_or, equal, not_equal, where
from fnad.primitives.masks import without_nan
from fnad.primitives.reductions import (
    argmax,
    argmin,
    cumprod,
    cumsum,
    reduce_max,
    reduce_min,
    reduce_prod,
)
from fnad.primitives.shapes import replaced
from fnad.primitives.sums import reduce_sum

T = TypeVar("T")

_COMBINERS = {reduce_sum: add, reduce_prod: multiply, reduce_max: maximum, reduce_min: minimum}
_RUNNING_COMBINERS = {cumsum: add, cumprod: multiply}
_EXTREMES = {argmax: maximum, argmin: minimum}


def as_dtype(x: Lazy, dtype: DType) -> Lazy:
    if x.dtype == dtype:
        return x
    return Lazy(x.shape, dtype, lambda p, g: converted(x.at(p, g), dtype), [x], 1)


def _without(items: tuple[T, ...], axes: Shape) -> tuple[T, ...]:
    return tuple([item for axis, item in enumerate(items) if axis not in axes])


def _spliced(position: Position, axes: Shape, values: tuple[int, ...]) -> Position:
    given, rest = dict(zip(axes, values)), iter(position)
    rank = len(position) + len(axes)
    return tuple(Index(given[axis]) if axis in given else next(rest) for axis in range(rank))


def reduced(
    block: Block, x: Lazy, axes: Shape, combine: Primitive, result: Var | None = None
) -> Lazy:
    """`x` reduced over `axes`, and stored where `result` belongs if it has a destination."""
    shape, lengths = _without(x.shape, axes), [x.shape[axis] for axis in axes]
    if 0 in lengths:
        return Uniform(shape, Literal(x.dtype.type(combine is multiply)))
    if math.prod(lengths) <= TINY_AXIS or x.size <= TINY_ARRAY:

        def element(position: Position, guard: Guard) -> Expr:
            picks = itertools.product(*map(range, lengths))
            terms = [x.at(_spliced(position, axes, pick), guard) for pick in picks]
            return reduce(partial(Apply, combine, x.dtype), terms)

        return Lazy(shape, x.dtype, element, [x], (math.prod(lengths) - 1) * (x.cost + 1))
    if result and block.has_destination(result) and result.type.dtype == x.dtype:
        buffer, chooses_layout = block.buffer_for(result), False
    else:
        buffer, chooses_layout = block.new_buffer(ArrayType(shape, x.dtype)), True
    assignment = lambda position: (_without(position, axes), x.at(position))
    block.add_stage(Request(x.shape, buffer, assignment, chooses_layout, axes, combine), x)
    return BufferView.of(buffer)


def from_zero(total: Lazy) -> Lazy:
    """NumPy's sums start from +0.0, which matters when every term is -0.0."""
    if isinstance(total, BufferView | Uniform) or total.dtype.kind != "f":
        return total
    zero = Literal(total.dtype.type(0))
    element = lambda p, g: Apply(add, total.dtype, total.at(p, g), zero)
    return Lazy(total.shape, total.dtype, element, [total], 1)


def _require_elements(block: Block, x: Lazy, axes: Shape) -> None:
    """An extreme of nothing raises."""
    for length in extent_values(x.shape[axis] for axis in axes):
        require_for_node(block, Apply(not_equal, BOOL, length, integer(0)))


def _product_in_order(block: Block, node: Node, axes: Shape) -> Lazy:
    """Lanes of their own would overflow or underflow where NumPy's one running product does not."""
    x = block.value(node.inputs[0])
    if math.prod(x.shape[axis] for axis in axes) <= TINY_AXIS or x.size <= TINY_ARRAY:
        return reduced(block, as_dtype(x, widened(x.dtype)), axes, multiply)
    factors = as_dtype(block.cheap(node.inputs[0]), widened(x.dtype))
    ones = block.store(Uniform(_without(x.shape, axes), Literal(factors.dtype.type(1))))
    assignment = lambda position: (_without(position, axes), factors.at(position))
    return block.store_through(
        ones, x.shape, assignment, factors, combine=multiply, sequential=axes
    )


@lowers(*_COMBINERS)
def _reduce(block: Block, node: Node, x: Lazy) -> Lazy | None:
    combine = _COMBINERS[node.primitive]
    if not has_operation(block, combine, x, x):
        return None
    if combine in (maximum, minimum):
        _require_elements(block, x, node.params["axes"])
    if combine is multiply and is_inexact(x.dtype):
        return as_dtype(_product_in_order(block, node, node.params["axes"]), x.dtype)
    wide = as_dtype(x, widened(x.dtype))
    result = reduced(block, wide, node.params["axes"], combine, node.outputs[0])
    return as_dtype(from_zero(result) if combine is add else result, x.dtype)


@lowers(*_EXTREMES)
def _position_of_extreme(block: Block, node: Node, x: Lazy) -> Lazy | None:
    """Finds the extreme, and then the least position that holds it or a NaN."""
    axis, combine = node.params["axis"], _EXTREMES[node.primitive]
    if not has_operation(block, combine, x, x):
        return None
    _require_elements(block, x, (axis,))
    x = as_dtype(block.cheap(node.inputs[0]), widened(x.dtype))
    extreme = reduced(block, x, (axis,), combine)
    extreme = block.store(extreme) if extreme.cost else extreme
    beyond = integer(x.shape[axis])

    def candidate(position: Position, guard: Guard) -> Expr:
        value, best = x.at(position, guard), extreme.at(_without(position, (axis,)), guard)
        is_nan = Apply(not_equal, BOOL, value, value)
        wins = Apply(bitwise_or, BOOL, Apply(equal, BOOL, value, best), is_nan)
        return Apply(where, INDEX, wins, Counter(position[axis]), beyond)

    return reduced(block, Lazy(x.shape, INDEX, candidate, [x, extreme], 4), (axis,), minimum)


@lowers(*_RUNNING_COMBINERS)
def _running(block: Block, node: Node, x: Lazy) -> Lazy | None:
    axis, combine = node.params["axis"], _RUNNING_COMBINERS[node.primitive]
    if x.shape[axis] > block.target.longest_running_total:
        return None
    if not has_operation(block, combine, x, x):
        return None
    # The sequential loop cannot be vectorised, so its terms are computed in a loop of their own.
    terms = as_dtype(block.cheap(node.inputs[0]), widened(x.dtype))
    totals = BufferView.of(block.new_buffer(terms))

    def assignment(position: Position) -> tuple[Position, Expr]:
        previous, term = scaled(position[axis], 1, -1), terms.at(position)
        so_far = partial(totals.at, replaced(position, axis, previous))
        total = lambda guard: Apply(combine, terms.dtype, so_far(guard), term)
        return position, either((previous,), (), total, lambda: term)

    stored = block.store_through(totals, x.shape, assignment, terms, sequential=(axis,))
    return as_dtype(stored, x.dtype)


def _is_number(x: Expr) -> Expr:
    if x.dtype.kind != "c":
        return operation(equal, BOOL, x, x)
    parts = converted(x, real_dtype(x.dtype)), Apply(imag, real_dtype(x.dtype), x)
    return Apply(bitwise_and, BOOL, *map(_is_number, parts))


@lowers(without_nan)
def _without_nan(block: Block, node: Node, x: Lazy) -> Lazy:
    """Elements are tested as they are computed. Those that are stored already need not move."""
    checked = mapped(block, node, lambda each: Check(each, _is_number(each), MasksNeeded), 1)
    if x.cost or x.size <= max(TINY_ARRAY, TINY_AXIS):
        return checked
    part = widened(real_dtype(x.dtype))
    reduced(block, as_dtype(checked, part), tuple(range(len(x.shape))), maximum)
    block.steps[-1].is_precondition = True
    return x
