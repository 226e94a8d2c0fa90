"""The integers that a block learns at run time: lengths, starts, and the checks on them.

Each is stored once, in a scalar of its own that nothing overwrites. Integers with the same affine
form share it, so lengths that are known to be equal are one `Extent`, and need no check.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fnad.backends.compiler.block import Block
from fnad.backends.compiler.indices import Extent, are_fixed, extent_values
from fnad.backends.compiler.lazy import BufferView, Lazy, scalar_array
from fnad.backends.compiler.loop_ir import Buffer, Load
from fnad.backends.compiler.plan_ir import Reserve
from fnad.backends.compiler.scalar_ir import Apply, Check, Expr, Literal
from fnad.core.affine import Affine
from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.lengths import RUN_TIME, filled, without_values
from fnad.core.program import Constant, Node, Var, replay
from fnad.core.source import showing_line
from fnad.core.tracing import EVAL, resume
from fnad.core.types import BOOL, INDEX, ArrayType, DType, Shape
from fnad.primitives.arithmetic import add
from fnad.primitives.logic import equal, greater_equal

# A failed check hands at most this many integers to its error.
MOST_WITNESSES = 15


def integer(n: int) -> Expr:
    """A length, fixed or not, as a scalar."""
    return n.value if isinstance(n, Extent) else Literal(np.int64(n))


def new_scalar(block: Block, dtype: DType = INDEX) -> Buffer:
    buffer = Buffer((), dtype)
    block.locals.add(buffer)
    return buffer


def stored_scalar(block: Block, value: Expr) -> Load:
    buffer = new_scalar(block, value.dtype)
    block.store(scalar_array(value), buffer)
    return Load(buffer, ())


def scalar(block: Block, var: Var, offset: int = 0) -> Expr:
    """The value of an int64 scalar, plus `offset`."""
    if isinstance(var, Constant):
        return integer(int(var.value) + offset)
    if (form := var.form + offset) not in block.scalars:
        value = block.value(var).at(())
        shifted = Apply(add, INDEX, value, integer(offset)) if offset else value
        block.scalars[form] = stored_scalar(block, shifted)
    return block.scalars[form]


def extent(block: Block, var: Var) -> Extent:
    """The value of an int64 scalar, as a length. A negative one raises."""
    if var.form not in block.extents:
        value = scalar(block, var)
        if var.form.low < 0:
            error = lambda n: InvalidValueError(f"negative dimensions are not allowed, but got {n}")
            require(block, Apply(greater_equal, BOOL, value, integer(0)), error, value)
        stored = value if isinstance(value, Load) else stored_scalar(block, value)
        block.extents[var.form] = Extent(stored, var.form.high)
    return block.extents[var.form]


def sized(block: Block, shape: Shape, operands: Sequence[Var]) -> Shape:
    """An operation's parameter `shape`, whose run-time lengths are the last of `operands`."""
    lengths = operands[len(operands) - shape.count(RUN_TIME) :]
    return filled(shape, [extent(block, var) for var in lengths])


def form_of_length(block: Block, n: int) -> Affine | None:
    if not isinstance(n, Extent):
        return Affine(n)
    return next((form for form, known in block.extents.items() if known is n), None)


def checked(
    node: Node, value: Expr, holds: Expr, error: Callable[..., Exception], *witnesses: Expr
) -> Check:
    """A `Check` for an operation. Its code need not hand over witnesses that are known already."""
    source = node.source  # The code outlives the node, and must not keep its constants alive.

    def with_literals(*found: Any) -> Exception:
        given = iter(found)
        values = [w.value if isinstance(w, Literal) else next(given) for w in witnesses]
        return showing_line(error(*values), source)

    return Check(value, holds, with_literals, *[w for w in witnesses if type(w) is not Literal])


def require(block: Block, holds: Expr, error: Callable[..., Exception], *witnesses: Expr) -> None:
    """Raise `error(*witnesses)` unless `holds`, before any later step."""
    stored_scalar(block, checked(block.node, holds, holds, error, *witnesses))
    block.steps[-1].is_precondition = True


def require_equal(block: Block, a: int, b: int) -> None:
    """Check that two lengths which the current operation needs to be equal are."""
    if a != b:
        require_for_node(block, Apply(equal, BOOL, integer(a), integer(b)))


def require_for_node(block: Block, holds: Expr) -> None:
    """Check something of the current operation's lengths. Its own forward rule words the error."""
    operands = list(map(block.value, block.node.inputs))
    witnesses = [w for x in operands for w in _integers_of(x)]
    types = [
        ArrayType(tuple(RUN_TIME if type(n) is Extent else n for n in x.shape), x.dtype)
        for x in operands
    ]
    can_replay = len(witnesses) <= MOST_WITNESSES and not any(block.node.subprograms())
    error = functools.partial(_error_of, block.node, types if can_replay else None)
    require(block, holds, error, *witnesses if can_replay else ())


def _integers_of(x: Lazy) -> list[Expr]:
    return [x.at(())] if not x.shape and x.dtype == INDEX else extent_values(x.shape)


def _error_of(node: Node, types: Sequence[ArrayType] | None, *integers: int) -> Exception:
    def stand_in(type_: ArrayType, given: Iterator[int]) -> Any:
        if type_ == ArrayType((), INDEX):
            return np.int64(next(given))
        return np.broadcast_to(np.zeros((), type_.dtype), filled(type_.shape, given))

    given = map(int, integers)
    try:
        with resume(EVAL), np.errstate(all="ignore"):
            if types is not None:
                replay(node, [stand_in(type_, given) for type_ in types])
    except (ValueError, IndexError) as error:
        return error.with_traceback(None)
    return ShapeError(f"The run-time lengths of the operands of {node.primitive} disagree.")


def fitted(block: Block, x: Lazy, shape: Shape) -> Lazy:
    """`x` broadcast to `shape`. Only a length that is fixed at 1 stretches."""
    for own, wanted in zip(reversed(x.shape), reversed(shape)):
        if own != 1:
            require_equal(block, own, wanted)
    return x.broadcast(shape)


def common_shape(block: Block, arrays: Sequence[Lazy]) -> Shape:
    """The shape that arrays broadcast to."""
    rank = max(len(x.shape) for x in arrays)
    padded = [(1,) * (rank - len(x.shape)) + x.shape for x in arrays]
    shape = tuple(next((n for n in lengths if n != 1), 1) for lengths in zip(*padded))
    for x in arrays:
        fitted(block, x, shape)
    return shape


class ResizableBuffer(Buffer):
    """A buffer whose run-time lengths are its own, and are set each time it is assigned."""


def resizable_buffer(block: Block, type_: ArrayType) -> ResizableBuffer:
    extents = (Extent(Load(new_scalar(block), ())) for _ in type_.shape)
    buffer = ResizableBuffer(filled(without_values(type_.shape), extents), type_.dtype)
    block.locals.add(buffer)
    block.writable.add(buffer)
    return buffer


def set_extent(block: Block, length: Extent, value: Expr) -> None:
    """Change a length of a `ResizableBuffer`."""
    assert isinstance(length.value, Load)
    block.store(scalar_array(value), length.value.buffer, in_place=True)


def assign(block: Block, value: Lazy, buffer: Buffer) -> BufferView:
    """Replace what a buffer holds by `value`, which does not read it."""
    if isinstance(buffer, ResizableBuffer):
        for own, new in zip(buffer.shape, value.shape):
            if isinstance(own, Extent):
                set_extent(block, own, integer(new))
        block.steps.append(Reserve.of(buffer))
    return block.store(value, buffer, in_place=True)


def copied_extents(block: Block, shape: Shape) -> Shape:
    """`shape` as it is now, whatever is assigned later to the buffer that has it."""
    if are_fixed(shape):
        return shape
    return tuple(
        Extent(stored_scalar(block, n.value)) if isinstance(n, Extent) else n for n in shape
    )
