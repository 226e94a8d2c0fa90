"""The loop-level IR: buffers, the scalars that depend on a position, and nests of loops."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fnad.backends.compiler.indices import (
    Axis,
    Extent,
    Guard,
    Index,
    Lookup,
    Position,
    are_fixed,
    extent_values,
    index_of,
    weighted_sum,
)
from fnad.backends.compiler.scalar_ir import Apply, Expr, reachable
from fnad.core.affine import LONGEST_AXIS
from fnad.core.primitive import Primitive
from fnad.core.types import BOOL, INDEX, DType, RealArray, Shape
from fnad.primitives.arithmetic import multiply


class Role(enum.Enum):
    """Where a buffer's memory is."""

    INPUT = "an argument, written only if a result replaces it"
    OUTPUT = "a result"
    CONSTANT = "`data`, never written"
    ARENA = "the plan's arena, at `offset`"
    HEAP = "a block that grows as it must, for a shape with an `Extent`; `offset` numbers it"
    STACK = "small, and used within one segment of the plan, so it can live in registers"
    WINDOW = "a slot of `parent`"
    PRIVATE = "within one kernel, reused by each iteration of its outer loops: some strides are 0"
    REGISTER = "none: each element is used only in the innermost iteration that stores it"


@dataclass(eq=False)
class Buffer:
    """An array in memory. Strides count elements.

    One with an `Extent` in its shape is in C order, and its strides and size are only guesses.
    """

    shape: Shape
    dtype: DType
    role: Role = Role.ARENA
    strides: tuple[int, ...] = ()
    # For an input or output, its number. In the arena, its place in bytes.
    offset: int = 0
    data: RealArray = None
    # Whether some position runs past the end of one axis into the next, as a reshape's does.
    merged: bool = False

    def __post_init__(self) -> None:
        self.is_fixed = are_fixed(self.shape)
        if not self.is_fixed and self.role is Role.ARENA:
            self.role = Role.HEAP
        # What `flat` needs to know at run time.
        self.row_lengths = extent_values(self.shape[1:])
        self._scaled_indices: dict[tuple[int, Index], Index] = {}
        self.lay_out(range(len(self.shape)))

    def lay_out(self, order: Iterable[int]) -> None:
        """Store the axes in `order`, slowest first. Those left out take no room."""
        strides, step = [0] * len(self.shape), 1
        for axis in reversed(list(order) if self.is_fixed else range(len(self.shape))):
            strides[axis], step = step, step * self.shape[axis]
        self.strides = tuple(strides)

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    @property
    def size(self) -> int:
        """The number of elements that are stored."""
        if 0 in self.shape:
            return 0
        return math.prod(n for n, stride in zip(self.shape, self.strides) if stride)

    @property
    def nbytes(self) -> int:
        return self.size * int(self.dtype.itemsize)

    def flat(self, position: Position) -> Index:
        """How many elements from the start of the buffer a position is."""
        if not self.row_lengths:
            return weighted_sum(zip(position, self.strides))
        return weighted_sum((self._scaled(axis, index), 1) for axis, index in enumerate(position))

    def _scaled(self, axis: int, index: Index) -> Index:
        """`index` times the stride of `axis`. Equal ones are one object, so they compare equal."""
        if (axis, index) not in self._scaled_indices:
            row, scaled = self.shape[axis + 1 :], index
            if (factors := extent_values(row)) and index != Index(0):
                product: Expr = Counter(index)
                for factor in factors:
                    product = Apply(multiply, INDEX, product, factor)
                scaled = index_of(Lookup(product, LONGEST_AXIS))
            fixed = math.prod(n for n in row if type(n) is not Extent)
            self._scaled_indices[axis, index] = weighted_sum([(scaled, fixed)])
        return self._scaled_indices[axis, index]


class BufferWindow(Buffer):
    """The slot `(counter + start) & mask` along the first axis of `parent`."""

    def __init__(self, parent: Buffer, counter: Buffer, start: int = 0, mask: int = -1) -> None:
        super().__init__(parent.shape[1:], parent.dtype, Role.WINDOW)
        self.parent, self.counter = parent, counter
        self.start, self.mask = start, mask


def _uses(indices: Iterable[Index]) -> tuple[list[Expr], int]:
    """The scalars that the indices look up, and a bit for each loop that they depend on."""
    lookups, depths = [], 0
    for index in indices:
        if index.terms:
            lookups += index.lookups
            depths |= index.depths
    return lookups, depths


class Load(Expr):
    """An element of a buffer. Where `guard` fails it is arbitrary, and memory is not touched."""

    __slots__ = ("buffer", "guard", "position")

    def __init__(self, buffer: Buffer, position: Position, guard: Guard = ()) -> None:
        lookups, depths = _uses(position + guard)
        super().__init__(buffer.dtype, lookups + buffer.row_lengths, depths)
        self.buffer, self.position, self.guard = buffer, position, guard


class Holds(Expr):
    """Whether every index of `guard` is non-negative."""

    __slots__ = ("guard",)

    def __init__(self, guard: Guard) -> None:
        super().__init__(BOOL, *_uses(guard))
        self.guard = guard


class Counter(Expr):
    """The value of an index."""

    __slots__ = ("index",)

    def __init__(self, index: Index) -> None:
        super().__init__(INDEX, *_uses([index]))
        self.index = index


@dataclass(eq=False)
class Store:
    """`buffer[position] = value`, or with `combine`, that primitive of the old value and `value`.

    Floating-point sums over loops that `position` does not depend on may be reordered.
    """

    buffer: Buffer
    position: Position
    value: Expr
    combine: Primitive | None = None

    def roots(self) -> list[Expr]:
        return [self.value, *_uses(self.position)[0], *self.buffer.row_lengths]

    @property
    def depths(self) -> int:
        """A bit for each loop that the position depends on."""
        return _uses(self.position)[1]


@dataclass(eq=False)
class ForLoop:
    """Unless it is `sequential`, its iterations are independent, except for stores that combine."""

    axis: Axis
    body: list[ForLoop | Store] = field(default_factory=list)
    sequential: bool = False

    @property
    def is_innermost(self) -> bool:
        return all(isinstance(statement, Store) for statement in self.body)


def stores_in(
    body: Sequence[ForLoop | Store], path: tuple[ForLoop, ...] = ()
) -> Iterator[tuple[Store, tuple[ForLoop, ...]]]:
    """Each store, with the loops around it."""
    for statement in body:
        if isinstance(statement, Store):
            yield statement, path
        else:
            yield from stores_in(statement.body, (*path, statement))


def exprs_in(body: Sequence[ForLoop | Store]) -> list[Expr]:
    """The distinct expressions that the statements evaluate."""
    return reachable(root for store, _ in stores_in(body) for root in store.roots())
