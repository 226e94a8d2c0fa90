"""Arrays that are not stored, but say how to compute the element at any position.

Fusing a producer into its consumer is then nothing more than asking for that element.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from fnad.backends.compiler.indices import (
    ZERO,
    Extent,
    Guard,
    Index,
    Position,
    are_fixed,
    substitute,
    weighted_sum,
    whole,
)
from fnad.backends.compiler.loop_ir import Buffer, Holds, Load, Role
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal
from fnad.core.program import Node
from fnad.core.types import DType, Shape
from fnad.primitives.logic import where

Element = Callable[[Position, Guard], Expr]


class Lazy:
    """`at(position, guard)` is an element. The position need be valid only where `guard` holds."""

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        element: Element,
        parts: Sequence[Lazy] = (),
        cost: int = 0,
    ) -> None:
        """`element` reads `parts`, and does `cost` additions' worth of work of its own."""
        self.shape, self.dtype, self._element = shape, dtype, element
        self.cost: int = cost + sum(part.cost for part in dict.fromkeys(parts))
        self.depth: int = 1 + max((part.depth for part in parts), default=0)
        self.buffers: dict[Buffer, None] = {b: None for part in parts for b in part.buffers}
        # The operations whose work is done when this is stored.
        self.nodes: dict[Node, None] = {node: None for part in parts for node in part.nodes}
        self._elements: dict[tuple[Position, Guard], Expr] = {}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, position: Position, guard: Guard = ()) -> Expr:
        key = position, guard
        if key not in self._elements:
            self._elements[key] = self._element(position, guard)
        return self._elements[key]

    def reindexed(self, shape: Shape, template: Position, *, bijective: bool = False) -> Lazy:
        """The array whose element at `whole(shape)` is this one's at `template`."""
        return Lazy(shape, self.dtype, lambda p, g: self.at(substitute(template, p), g), [self])

    def broadcast(self, shape: Shape) -> Lazy:
        if shape == self.shape:
            return self
        return self.reindexed(shape, broadcast_position(whole(shape), self.shape))


def broadcast_position(position: Position, shape: Shape) -> Position:
    """Where an operand of `shape` is read for the result at `position`."""
    own = position[len(position) - len(shape) :]
    return tuple([ZERO if n == 1 else index for n, index in zip(shape, own)]) if 1 in shape else own


def scalar_array(value: Expr) -> Lazy:
    """An array without axes. What `value` reads must not change while the array is in use."""
    return Lazy((), value.dtype, lambda position, guard: value)


class Uniform(Lazy):
    """The same number everywhere."""

    def __init__(self, shape: Shape, literal: Literal) -> None:
        super().__init__(shape, literal.dtype, lambda position, guard: literal)
        self.literal = literal

    def reindexed(self, shape: Shape, template: Position, *, bijective: bool = False) -> Lazy:
        return Uniform(shape, self.literal)


class BufferView(Lazy):
    """Elements of a buffer, until its next write. If `bijective`, each is seen exactly once."""

    def __init__(
        self, shape: Shape, template: Position, bijective: bool, buffer: Buffer, contents: Lazy
    ) -> None:
        element = lambda position, guard: contents.at(substitute(template, position), guard)
        super().__init__(shape, buffer.dtype, element)
        self.template, self.bijective = template, bijective
        self.buffer, self._contents = buffer, contents
        self.buffers = {buffer: None}

    @staticmethod
    def of(buffer: Buffer) -> BufferView:
        def load(position: Position, guard: Guard) -> Expr:
            if guard and not _is_outside(buffer, position):
                return itself.at(position)
            if buffer.role is Role.CONSTANT and not guard and not any(i.terms for i in position):
                return Literal(buffer.data.reshape(-1)[buffer.flat(position).offset])
            return Load(buffer, position, guard)

        contents = Lazy(buffer.shape, buffer.dtype, load)
        itself: Lazy = weakref.proxy(contents)  # A cycle would keep a constant's data alive.
        return BufferView(buffer.shape, whole(buffer.shape), True, buffer, contents)

    def reindexed(self, shape: Shape, template: Position, *, bijective: bool = False) -> BufferView:
        composed = substitute(self.template, template)
        return BufferView(
            shape, composed, bijective and self.bijective, self.buffer, self._contents
        )

    def after_write(self) -> BufferView:
        """The same view of what the buffer holds after a write."""
        return BufferView.of(self.buffer).reindexed(
            self.shape, self.template, bijective=self.bijective
        )

    @property
    def strides(self) -> tuple[int, ...]:
        """They are guesses if those of its buffer are."""
        flat = weighted_sum(zip(self.template, self.buffer.strides))
        return tuple(map(flat.scale_of, range(len(self.shape))))

    @property
    def lookups(self) -> list[Expr]:
        """The scalars that say where in its buffer it starts."""
        return [value for index in self.template for value in index.lookups]

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its buffer, in C order."""
        if not (are_fixed(self.shape) and self.buffer.is_fixed):
            return self.shape == self.buffer.shape and self.template == whole(self.shape)
        in_order = Buffer(self.shape, self.dtype).flat(whole(self.shape))
        return self.size == self.buffer.size and self.buffer.flat(self.template) == in_order

    def reshaped(self, shape: Shape) -> BufferView | None:
        """A view in another shape, if the strides allow one."""
        if not (are_fixed(self.shape) and self.buffer.is_fixed):
            return None
        model = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        try:
            strides = model.reshape(shape, copy=False).strides
        except ValueError:
            return None
        buffer = self.buffer
        parts: list[list[tuple[Index, int]]] = [[] for _ in buffer.shape]
        for index, stride in zip(whole(shape), strides):
            if index.terms and stride:
                fitting = (a for a in buffer.order if buffer.shape[a] > 1)
                axis = next(a for a in fitting if stride % buffer.strides[a] == 0)
                parts[axis].append((index, stride // buffer.strides[axis]))
        buffer.merged = True
        starts = substitute(self.template, (ZERO,) * len(self.shape))
        template = tuple(weighted_sum([*p, (start, 1)]) for p, start in zip(parts, starts))
        return BufferView(shape, template, self.bijective, buffer, self._contents)


def _is_outside(buffer: Buffer, position: Position) -> bool:
    bounds = map(Index.bounds, position)
    return any(
        low < 0 or high >= n or type(n) is Extent for (low, high), n in zip(bounds, buffer.shape)
    )


def split_template(source: Shape, target: Shape) -> Position | None:
    """The template of a reshape that only splits axes, which needs no division. Else None."""
    pieces = [(index, n) for index, n in zip(whole(target), target) if n > 1]
    template = []
    for length in reversed(source):
        parts, covered = [], 1
        while covered < length:
            index, n = pieces.pop()
            parts.append((index, covered))
            covered *= n
        if covered != length:
            return None
        template.append(weighted_sum(parts))
    return tuple(reversed(template))


def either(
    conditions: Guard, guard: Guard, inside: Callable[[Guard], Expr], outside: Callable[[], Expr]
) -> Expr:
    """`inside` where all `conditions` are non-negative, else `outside`.

    Conditions that the bounds of the loops decide are left out of the expression.
    """
    bounds = [condition.bounds() for condition in conditions]
    if any(high < 0 for _, high in bounds):
        return outside()
    open_ = tuple([condition for condition, (low, _) in zip(conditions, bounds) if low < 0])
    if not open_:
        return inside(guard)
    chosen = inside(guard + open_)
    return Apply(where, chosen.dtype, Holds(open_), chosen, outside())
