"""Elementwise operations. They store nothing, but become part of their user's expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fnad.backends.compiler.block import ELEMENTWISE, Block, lowers
from fnad.backends.compiler.extents import checked, fitted
from fnad.backends.compiler.indices import Guard, Position, are_fixed
from fnad.backends.compiler.lazy import BufferView, Lazy, broadcast_position
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal
from fnad.core.casting import convert
from fnad.core.errors import InvalidValueError
from fnad.core.primitive import Primitive
from fnad.core.program import Node
from fnad.core.types import BOOL, DType, real_dtype, widened
from fnad.primitives.arithmetic import add, imag, make_complex, nextafter
from fnad.primitives.digits import spacing
from fnad.primitives.elementary import power
from fnad.primitives.logic import bitcast, failure, greater_equal, require, where

_LONGEST_POINT, _FEWEST_POINTS, _FEWEST_REUSES = 40, 64, 16


def converted(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else Apply(convert, dtype, value)


def operation(primitive: Primitive, dtype: DType, *operands: Expr) -> Expr:
    """16-bit floats are computed in float32, and then rounded."""
    wide = [converted(operand, widened(operand.dtype)) for operand in operands]
    return converted(Apply(primitive, widened(dtype), *wide), dtype)


def total(a: Expr, b: Expr) -> Expr:
    """`a + b`, also of complex numbers."""
    if a.dtype.kind != "c":
        return operation(add, a.dtype, a, b)
    part = real_dtype(a.dtype)
    real_sum = Apply(add, part, Apply(convert, part, a), Apply(convert, part, b))
    imag_sum = Apply(add, part, Apply(imag, part, a), Apply(imag, part, b))
    return Apply(make_complex, a.dtype, real_sum, imag_sum)


def has_operation(block: Block, primitive: Primitive, *operands: Lazy) -> bool:
    # A neighbour among wider floats would round back to the number itself.
    dtypes = [x.dtype if primitive in (nextafter, spacing) else widened(x.dtype) for x in operands]
    return block.target.has_operation(primitive.name, dtypes)


def _by_columns_if_reused(block: Block, x: Lazy, reads: int) -> Lazy:
    """A transposed copy of a list of short rows, such as points, that is read many times over.

    Loops over all pairs can then take a vector of points at a time, whatever their dimension.
    """
    if not (isinstance(x, BufferView) and len(x.shape) > 1 and are_fixed(x.shape)):
        return x
    *others, rows, columns = range(len(x.shape))
    is_tall = 1 < x.shape[columns] <= _LONGEST_POINT and x.shape[rows] >= _FEWEST_POINTS
    if not (is_tall and reads >= _FEWEST_REUSES * x.size and x.strides[rows] > 1):
        return x
    buffer = block.new_buffer(x)
    buffer.lay_out([*others, columns, rows])
    return block.store(x, buffer)


def mapped(block: Block, node: Node, combine: Callable[..., Expr], cost: int) -> Lazy:
    """The node's result, from `combine` of its operands' elements."""
    result = block.type_of(node.outputs[0])
    parts = [block.spread_over(var, result.size) for var in node.inputs]
    parts = [_by_columns_if_reused(block, x, result.size) for x in parts]
    for x in () if node.has_fixed_shapes else parts:
        fitted(block, x, result.shape)

    def element(position: Position, guard: Guard) -> Expr:
        return combine(*[x.at(broadcast_position(position, x.shape), guard) for x in parts])

    return Lazy(result.shape, result.dtype, element, parts, cost)


@lowers(ELEMENTWISE)
def _elementwise(block: Block, node: Node, *operands: Lazy) -> Lazy | None:
    primitive = node.primitive
    if node.params or not has_operation(block, primitive, *operands):
        return None
    combine = partial(operation, primitive, node.outputs[0].type.dtype)
    return mapped(block, node, combine, primitive.cost)


def _negative_exponent() -> Exception:
    return InvalidValueError("Integers to negative integer powers are not allowed.")


@lowers(power)
def _power(block: Block, node: Node, x: Lazy, y: Lazy) -> Lazy | Sequence[Lazy] | None:
    if y.dtype.kind != "i" or not has_operation(block, power, x, y):
        return _elementwise(block, node, x, y)

    def combine(base: Expr, exponent: Expr) -> Expr:
        is_allowed = Apply(greater_equal, BOOL, exponent, Literal(y.dtype.type(0)))
        return Apply(power, x.dtype, base, checked(node, exponent, is_allowed, _negative_exponent))

    return block.store(mapped(block, node, combine, power.cost))  # Now, as `_require` explains.


@lowers(where, bitcast)
def _on_bits(block: Block, node: Node, *_: Lazy) -> Lazy:
    return mapped(block, node, partial(Apply, node.primitive, node.outputs[0].type.dtype), 1)


@lowers(convert)
def _convert(block: Block, node: Node, x: Lazy) -> Lazy | None:
    dtype = node.params["dtype"]
    if not block.target.has_operation(convert.name, [widened(x.dtype), widened(dtype)]):
        return None
    return mapped(block, node, partial(converted, dtype=dtype), 1)


@lowers(require)
def _require(block: Block, node: Node, x: Lazy, holds: Lazy) -> Sequence[Lazy] | None:
    if x.dtype.itemsize > 8:
        return None
    error = partial(failure, node.params["error"], node.params["message"])
    # Store it now. Fused under another operation's guard, it would check arbitrary masked values.
    check = lambda value, holds: checked(node, value, holds, error, value)
    return [block.store(mapped(block, node, check, 1))]
