"""The ways in which a view is taken from its base, and a write to it is put back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fnad.core.tracing import Tracer
from fnad.core.types import Shape, Value
from fnad.numpy._layout import Strides, reshaped_strides
from fnad.primitives import arithmetic, gathering, shapes, slicing
from fnad.primitives.slicing import Key


class Step:
    """One step from an array to a view of it."""

    # Whether `put` gives a buffer that nothing else refers to.
    gives_own_buffer: ClassVar[bool] = False
    # Why NumPy would refuse a write through this view, if it would.
    refusal: ClassVar[str | None] = None
    # Whether the step is unknown until run time.
    is_traced = False

    def take(self, parent: Value) -> Value:
        raise NotImplementedError

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        """`parent`, with `child` in the place of what `take` gives."""
        raise NotImplementedError

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        """The view's strides, from the parent's shape and strides."""
        raise NotImplementedError


@dataclass(slots=True)
class Index(Step):
    key: Key
    gives_own_buffer = True

    def take(self, parent: Value) -> Value:
        return slicing.index(parent, key=self.key)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return slicing.update(parent, child, key=self.key, mode="set", donate=donate)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        remaining = iter(strides)
        pairs = [(item, 0 if item is None else next(remaining)) for item in self.key]
        return tuple(s * getattr(item, "step", 0) for item, s in pairs if not isinstance(item, int))

    def then(self, inner: Key) -> Index | None:
        """One step for both, so that a write to a view of a view costs only its own size."""
        if None in self.key:
            return None
        merged: list[int | range | None] = []
        remaining = iter(inner)
        for outer in self.key:
            if not isinstance(outer, range):
                merged.append(outer)
                continue
            while (item := next(remaining)) is None:
                merged.append(None)
            merged.append(outer[item] if isinstance(item, int) else outer[slicing.as_slice(item)])
        return Index((*merged, *remaining))


@dataclass
class Take(Step):
    """Indexing by traced integers."""

    indices: tuple[Value, ...]
    axes: Shape
    gives_own_buffer = True

    def __post_init__(self) -> None:
        self.is_traced = any(isinstance(position, Tracer) for position in self.indices)

    def take(self, parent: Value) -> Value:
        return gathering.gather(parent, *self.indices, axes=self.axes)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        params = {"axes": self.axes, "mode": "set", "donate": donate}
        return gathering.scatter(parent, child, *self.indices, **params)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return tuple(stride for axis, stride in enumerate(strides) if axis not in self.axes)


@dataclass(slots=True)
class Transpose(Step):
    axes: Shape

    def take(self, parent: Value) -> Value:
        return shapes.transposed(parent, self.axes)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return shapes.transposed(child, shapes.inverse_permutation(self.axes))

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return tuple(strides[axis] for axis in self.axes)


@dataclass(slots=True)
class Reshape(Step):
    shape: Shape

    def take(self, parent: Value) -> Value:
        return shapes.reshaped(parent, self.shape)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return shapes.reshaped(child, parent.shape)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        result = reshaped_strides(shape, strides, self.shape)
        assert result is not None, "only a reshape that NumPy does without a copy is a step"
        return result


@dataclass(slots=True)
class Broadcast(Step):
    shape: Shape
    refusal = "a broadcast array is read-only"

    def take(self, parent: Value) -> Value:
        return shapes.broadcasted(parent, self.shape)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        kept = [0 if n == 1 else stride for n, stride in zip(shape, strides)]
        return (0,) * (len(self.shape) - len(shape)) + tuple(kept)


@dataclass(slots=True)
class ComplexPart(Step):
    imaginary: bool

    def take(self, parent: Value) -> Value:
        return arithmetic.imag(parent) if self.imaginary else arithmetic.real(parent)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        other = ComplexPart(not self.imaginary).take(parent)
        return arithmetic.make_complex(*((other, child) if self.imaginary else (child, other)))

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return tuple(2 * stride for stride in strides)


@dataclass(slots=True)
class Diagonal(Step):
    """The diagonal becomes the last axis."""

    offset: int
    axes: tuple[int, int]
    refusal = "a diagonal is read-only"

    def take(self, parent: Value) -> Value:
        starts = max(-self.offset, 0), max(self.offset, 0)
        length = min(parent.shape[axis] - start for axis, start in zip(self.axes, starts))
        positions = [np.arange(start, start + length) for start in starts]
        part = gathering.gather(parent, *positions, axes=self.axes)
        return shapes.move_axis(part, 0, part.ndim - 1)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        rest = [stride for axis, stride in enumerate(strides) if axis not in self.axes]
        return (*rest, sum(strides[axis] for axis in self.axes))


@dataclass(slots=True)
class Windows(Step):
    """`axis` counts the windows, and a new last axis runs through each."""

    axis: int
    length: int
    refusal = "overlapping windows are read-only"

    def take(self, parent: Value) -> Value:
        starts = np.arange(parent.shape[self.axis] - self.length + 1)
        positions = arithmetic.add(starts[:, None], np.arange(self.length))
        part = gathering.gather(parent, positions, axes=(self.axis,))
        rest = range(2, part.ndim)
        return shapes.transposed(part, (*rest[: self.axis], 0, *rest[self.axis :], 1))

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return (*strides, strides[self.axis])
