"""Parts of arrays whose place or length is known only at run time.

The run-time integers are stored as scalars, and a part is then a view like any other.
"""

from __future__ import annotations

from collections.abc import Sequence

from fnad.backends.compiler.block import Block, lowers
from fnad.backends.compiler.extents import (
    form_of_length,
    integer,
    require,
    scalar,
    sized,
    stored_scalar,
)
from fnad.backends.compiler.indices import (
    Extent,
    Index,
    Lookup,
    Position,
    index_of,
    weighted_sum,
    whole,
)
from fnad.backends.compiler.lazy import Lazy, scalar_array
from fnad.backends.compiler.loop_ir import Counter
from fnad.backends.compiler.lowering.elementwise import mapped
from fnad.backends.compiler.lowering.gathering import is_below, wrapped_position
from fnad.backends.compiler.lowering.movement import (
    can_add,
    write_in_place,
)
from fnad.backends.compiler.scalar_ir import Apply
from fnad.core.affine import LONGEST_AXIS, Affine
from fnad.core.errors import IndexingError
from fnad.core.program import Constant, Node, Var
from fnad.core.staging import axis_length
from fnad.core.types import BOOL, INDEX, Shape
from fnad.primitives.arithmetic import add, multiply
from fnad.primitives.integers import position
from fnad.primitives.logic import bitwise_and, bitwise_or, equal, where
from fnad.primitives.regions import dynamic_index, dynamic_update
from fnad.primitives.shapes import iota


@lowers(axis_length)
def _length(block: Block, node: Node, x: Lazy) -> Lazy:
    length, form = x.shape[node.params["axis"]], node.outputs[0].form
    if isinstance(length, Extent):
        block.extents[form], block.scalars[form] = length, length.value
    return scalar_array(integer(length))


@lowers(iota)
def _iota(block: Block, node: Node, *_: Lazy) -> Lazy:
    return Lazy(sized(block, node.params["shape"], node.inputs), INDEX, lambda p, _: Counter(p[0]))


@lowers(position)
def _position(block: Block, node: Node, *_: Lazy) -> Lazy:
    checked = lambda index, size: wrapped_position(node, index, size, node.params["axis"])
    return block.store(mapped(block, node, checked, 4))


def _misfit(count: int, start: int, size: int) -> IndexingError:
    return IndexingError(f"{count} elements from {start} do not fit an axis of {size}")


def _surely_fits(block: Block, start: Var, length: int, step: int, size: int) -> bool:
    count, room = form_of_length(block, length), form_of_length(block, size)
    if count is None or room is None:
        return False
    ends: list[Affine] = [start.form, start.form + (count - 1) * step]
    low, high = ends if step > 0 else ends[::-1]
    # If the span is empty this may be one past the end, which is never read.
    return low.low >= 0 and (high - room).high < 0


def _start(block: Block, start: Var, length: int, step: int, size: int) -> Index:
    """Where a span starts, once it is checked to fit an axis of `size`."""
    reach = 0 if isinstance(length, Extent) else max((length - 1) * -step, 0)
    if _surely_fits(block, start, length, step, size):
        if isinstance(start, Constant):
            return Index(int(start.value))
        # A span that ends within the axis starts there too, or if it is empty one step before.
        low, high = max(start.form.low, -abs(step)), start.form.high
        # Neighbouring positions share one scalar, so that it shows when two are the same.
        base = scalar(block, start, -low)
        return weighted_sum([(index_of(Lookup(base, high - low + 1)), 1)], low)
    first, count, room = scalar(block, start), integer(length), integer(size)
    steps_taken = Apply(add, INDEX, count, integer(-1))
    last = Apply(add, INDEX, first, Apply(multiply, INDEX, steps_taken, integer(step)))
    fits = is_below(steps_taken, integer(LONGEST_AXIS // abs(step) + 1))
    for end in (first, last):
        fits = Apply(bitwise_and, BOOL, fits, is_below(end, room))
    is_empty = Apply(equal, BOOL, count, integer(0))
    require(block, Apply(bitwise_or, BOOL, fits, is_empty), _misfit, count, first, room)
    # The code for a GPU goes on after a failed check, and an empty span may start anywhere.
    safe = stored_scalar(block, Apply(where, INDEX, fits, first, integer(reach)))
    return index_of(Lookup(safe, LONGEST_AXIS))


def _template(block: Block, node: Node, x: Lazy, operands: Sequence[Var]) -> tuple[Shape, Position]:
    """The shape of a region, and where its elements are in `x`."""
    steps = node.params["steps"]
    shape = sized(block, node.params["shape"], operands)
    kept = iter(zip(whole(shape), shape))
    template = []
    for start, step, size in zip(operands, steps, x.shape):
        along, length = (Index(0), 1) if step is None else next(kept)
        first = _start(block, start, length, step or 1, size)
        template.append(weighted_sum([(first, 1), (along, step or 1)]))
    return shape, tuple(template)


@lowers(dynamic_index)
def _dynamic_index(block: Block, node: Node, x: Lazy, *_: Lazy) -> Lazy:
    shape, template = _template(block, node, x, node.inputs[1:])
    return x.reindexed(shape, template)


@lowers(dynamic_update)
def _dynamic_update(block: Block, node: Node, x: Lazy, part: Lazy, *_: Lazy) -> Lazy | None:
    if node.params["mode"] == "add" and not can_add(block, x):
        return None
    shape, template = _template(block, node, x, node.inputs[2:])
    return write_in_place(block, node, shape, template)
