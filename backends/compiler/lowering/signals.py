"""Convolution of sequences, as a sum over a window that slides by index arithmetic."""

from __future__ import annotations

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.indices import Guard, Index, Position, scaled, weighted_sum
from fnad.backends.compiler.lazy import BufferView, Lazy, broadcast_position, either
from fnad.backends.compiler.lowering.elementwise import has_operation
from fnad.backends.compiler.lowering.movement import shifted_along
from fnad.backends.compiler.lowering.reductions import as_dtype, from_zero, reduced
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal
from fnad.backends.compiler.stages import Request
from fnad.core.program import Node
from fnad.core.types import widened
from fnad.primitives.arithmetic import add, multiply
from fnad.primitives.signals import convolve


def _part(block: Block, long: Lazy, short: Lazy, lead: tuple[int, ...], span: range) -> Lazy:
    """The elements `span` of the full convolution."""
    zero = Literal(long.dtype.type(0))

    def term(position: Position, guard: Guard) -> Expr:
        *line, place, step = position
        tap = scaled(step, -1, short.shape[-1] - 1)
        source = weighted_sum([(place, 1), (step, 1)], span.start - short.shape[-1] + 1)

        def product(inside: Guard) -> Expr:
            pairs = ((long, source), (short, tap))
            factors = [x.at(broadcast_position((*line, i), x.shape), inside) for x, i in pairs]
            return Apply(multiply, long.dtype, *factors)

        in_bounds = source, scaled(source, -1, long.shape[-1] - 1)
        return either(in_bounds, guard, product, lambda: zero)

    terms = Lazy((*lead, len(span), short.shape[-1]), long.dtype, term, [long, short], 1)
    return from_zero(reduced(block, terms, (len(lead) + 1,), add))


@lowers(convolve)
def _convolve(block: Block, node: Node, a: Lazy, v: Lazy) -> Lazy | None:
    if not has_operation(block, add, a, v):
        return None
    result, span = node.outputs[0], node.params["span"]
    operands = [as_dtype(block.view(var), widened(a.dtype)) for var in node.inputs]
    short, long = sorted(operands, key=lambda x: x.shape[-1])
    buffer = block.buffer_for(result)
    # Only the two ends need to look out for the bounds of the sequence.
    cuts = span.start, short.shape[-1] - 1, long.shape[-1], span.stop
    for piece in filter(None, map(range, cuts, cuts[1:])):
        sums = as_dtype(_part(block, long, short, result.type.shape[:-1], piece), a.dtype)
        assignment = shifted_along(len(sums.shape) - 1, Index(piece.start - span.start), sums)
        block.add_stage(Request(sums.shape, buffer, assignment), sums)
    return BufferView.of(buffer)
