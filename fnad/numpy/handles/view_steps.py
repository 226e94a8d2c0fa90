"""The ways in which a part is taken from an array, and a write to it is put back.

A view is a path of steps from its base. A write is such a path too, so `x.T[1][mask] = 0` is
three steps, put back from the last to the first.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fnad.core.lengths import is_fixed, value_of
from fnad.core.tracing import EVAL, Params, Tracer, context, resume
from fnad.core.types import DType, Shape, Value, broadcast_shapes
from fnad.numpy.handles.layout import Strides, reshaped_strides
from fnad.numpy.handles.plain import snapshot
from fnad.numpy.handles.reinterpret import reinterpreted
from fnad.numpy.handles.stretching import fitted_part
from fnad.primitives import arithmetic, gathering, logic, regions, shapes, slicing
from fnad.primitives.integers import as_length, greatest, least
from fnad.primitives.regions import Region
from fnad.primitives.slicing import Key

Path = tuple["ViewStep", ...]


class ViewStep:
    """One step from an array to a part of it."""

    # Whether `put` gives a buffer that nothing else refers to.
    gives_own_buffer = False
    # Whether the part of an array in C order is in C order too, gaps aside.
    keeps_order: ClassVar[bool] = False
    # Why NumPy would refuse a write through this view, if it would.
    refusal: ClassVar[str | None] = None
    # Whether the step is unknown until run time.
    is_traced = False

    def take(self, parent: Value) -> Value:
        raise NotImplementedError

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        """`parent`, with `child` in the place of what `take` gives."""
        raise NotImplementedError

    def strides(self, strides: Strides) -> Strides:
        """The view's strides, from the parent's."""
        raise NotImplementedError


@dataclass(slots=True)
class BasicIndex(ViewStep):
    key: Key
    gives_own_buffer = keeps_order = True

    def take(self, parent: Value) -> Value:
        part: Value = context.trace.apply(slicing.index, (parent,), {"key": self.key})
        return part

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return slicing.update(parent, child, key=self.key, mode="set", donate=donate)

    def strides(self, strides: Strides) -> Strides:
        return _strides_after(self.key, strides)

    def then(self, inner: Key) -> BasicIndex:
        """The one step that does this and then `inner`. This one must add no axes."""
        merged: list[int | range | None] = []
        remaining = iter(inner)
        for outer in self.key:
            if not isinstance(outer, range):
                merged.append(outer)
                continue
            while (item := next(remaining)) is None:
                merged.append(None)
            merged.append(outer[item] if isinstance(item, int) else outer[slicing.as_slice(item)])
        return BasicIndex((*merged, *remaining))


class Detach(ViewStep):
    """The last step of a view that was taken under `no_grad`. It stops the derivative."""

    keeps_order = True

    def take(self, parent: Value) -> Value:
        return shapes.stop_gradient(parent)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return child

    def strides(self, strides: Strides) -> Strides:
        return strides


@dataclass(eq=False)
class RunTimeIndex(ViewStep):
    """Indexing by integers and slices, where those or the array's own lengths are traced."""

    key: Region
    gives_own_buffer = keeps_order = is_traced = True

    def take(self, parent: Value) -> Value:
        return regions.take_region(parent, self.key)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return regions.put_region(parent, child, self.key, donate=donate)

    def strides(self, strides: Strides) -> Strides:
        return _strides_after(self.key, strides)

    def __eq__(self, other: object) -> bool:
        return type(other) is RunTimeIndex and regions.same_region(self.key, other.key)


def index_step(key: Region, shape: Shape) -> BasicIndex | RunTimeIndex:
    """The step that takes a region from an array of `shape`."""
    return BasicIndex(key) if regions.is_fixed_in(key, shape) else RunTimeIndex(key)


def _strides_after(key: Region, strides: Strides) -> Strides:
    remaining = iter(strides)
    pairs = [(item, 0 if item is None else next(remaining)) for item in key]
    return tuple(
        s * getattr(item, "step", 0) for item, s in pairs if item is None or hasattr(item, "step")
    )


@dataclass(eq=False)
class Take(ViewStep):
    """Indexing by arrays, into one of the shape `source`. A write combines by its `mode`."""

    indices: tuple[Value, ...]
    axes: Shape
    source: Shape
    mode: str = "set"
    # No position occurs twice.
    distinct: bool = False

    def __post_init__(self) -> None:
        self.is_traced = any(isinstance(position, Tracer) for position in self.indices)
        self.gives_own_buffer = self.mode in ("set", "add")

    @property
    def shape(self) -> Shape:
        """That of the part."""
        rest = [n for axis, n in enumerate(self.source) if axis not in self.axes]
        return (*broadcast_shapes(*[positions.shape for positions in self.indices]), *rest)

    def take(self, parent: Value) -> Value:
        return gathering.gather(parent, *self.indices, axes=self.axes)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        params: Params = {"axes": self.axes, "mode": self.mode}
        if not self.gives_own_buffer:
            return gathering.scatter_combine(parent, child, *self.indices, **params)
        params |= {"distinct": True} if self.distinct else {}
        return gathering.scatter(parent, child, *self.indices, **params, donate=donate)


@dataclass(eq=False)
class Where(ViewStep):
    """The elements that a mask selects. Their number is unknown, so they can only be written."""

    mask: Value

    def __post_init__(self) -> None:
        self.is_traced = isinstance(self.mask, Tracer)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return logic.where(self.mask, shapes.broadcasted(child, parent.shape), parent)


@dataclass(slots=True)
class Transpose(ViewStep):
    axes: Shape

    def take(self, parent: Value) -> Value:
        return shapes.transposed(parent, self.axes)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return shapes.transposed(child, shapes.inverse_permutation(self.axes))

    def strides(self, strides: Strides) -> Strides:
        return tuple(strides[axis] for axis in self.axes)


@dataclass(slots=True)
class Reshape(ViewStep):
    source: Shape
    shape: Shape
    keeps_order = True

    def __post_init__(self) -> None:
        self.is_traced = not is_fixed(self.shape)

    def take(self, parent: Value) -> Value:
        return shapes.reshaped(parent, self.shape)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return shapes.reshaped(child, parent.shape)

    def strides(self, strides: Strides) -> Strides:
        result = reshaped_strides(self.source, strides, self.shape)
        assert result is not None, "only a reshape that NumPy does without a copy is a step"
        return result


@dataclass(slots=True)
class Broadcast(ViewStep):
    source: Shape
    shape: Shape
    keeps_order = True
    refusal = "a broadcast array is read-only"

    def __post_init__(self) -> None:
        self.is_traced = not is_fixed(self.shape)

    def take(self, parent: Value) -> Value:
        return shapes.broadcasted(fitted_part(parent, self.shape), self.shape)

    def strides(self, strides: Strides) -> Strides:
        kept = [0 if n == 1 else stride for n, stride in zip(self.source, strides)]
        return (0,) * (len(self.shape) - len(self.source)) + tuple(kept)


@dataclass(slots=True)
class ComplexPart(ViewStep):
    imaginary: bool
    keeps_order = True

    def take(self, parent: Value) -> Value:
        return arithmetic.imag(parent) if self.imaginary else arithmetic.real(parent)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        other = ComplexPart(not self.imaginary).take(parent)
        return arithmetic.make_complex(*((other, child) if self.imaginary else (child, other)))

    def strides(self, strides: Strides) -> Strides:
        return tuple(2 * stride for stride in strides)


@dataclass(slots=True)
class Reinterpret(ViewStep):
    """The same bytes as another dtype. The last axis makes up for a difference in size."""

    source: DType
    dtype: DType
    keeps_order = True

    def take(self, parent: Value) -> Value:
        return reinterpreted(parent, self.dtype)

    def put(self, parent: Value, child: Value, donate: bool) -> Value:
        return reinterpreted(child, self.source)

    def strides(self, strides: Strides) -> Strides:
        old, new = self.source.itemsize, self.dtype.itemsize
        return strides if old == new else (*[stride * old // new for stride in strides[:-1]], 1)


@dataclass(slots=True)
class Diagonal(ViewStep):
    """The diagonal becomes the last axis."""

    offset: int
    axes: tuple[int, int]
    refusal = "a diagonal is read-only"

    def take(self, parent: Value) -> Value:
        starts = max(-self.offset, 0), max(self.offset, 0)
        rooms = [value_of(parent.shape[axis]) - start for axis, start in zip(self.axes, starts)]
        along = shapes.arange(as_length(greatest(least(*rooms), 0)))
        positions = [along + start for start in starts]
        part = gathering.gather(parent, *positions, axes=self.axes)
        return shapes.move_axis(part, 0, part.ndim - 1)

    def strides(self, strides: Strides) -> Strides:
        rest = [stride for axis, stride in enumerate(strides) if axis not in self.axes]
        return (*rest, sum(strides[axis] for axis in self.axes))


@dataclass(slots=True)
class Windows(ViewStep):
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

    def strides(self, strides: Strides) -> Strides:
        return (*strides, strides[self.axis])


def extended(path: Path, step: ViewStep) -> Path:
    """`path` and then `step`, indexing as early as it can, so that a part costs only its size."""
    last = path[-1] if path else None
    if type(step) is Transpose:
        if type(last) is Transpose:
            return extended(path[:-1], Transpose(tuple(last.axes[axis] for axis in step.axes)))
        if list(step.axes) == sorted(step.axes):
            return path
    elif type(step) is BasicIndex:
        if type(last) is BasicIndex and None not in last.key:
            return (*path[:-1], last.then(step.key))
        if type(last) is Transpose and None not in step.key:
            key = tuple(step.key[i] for i in shapes.inverse_permutation(last.axes))
            kept = [axis for axis in last.axes if type(key[axis]) is range]
            rest = Transpose(tuple(map(sorted(kept).index, kept)))
            return extended(extended(path[:-1], BasicIndex(key)), rest)
    return (*path, step)


def follow(value: Value, steps: Path) -> Value:
    """The part of `value` that `steps` lead to. What is known stays known, even under jit."""
    for step in steps:
        if isinstance(value, Tracer):
            value = step.take(value)
        elif step.is_traced:
            value = step.take(snapshot(value))
        elif type(step) is BasicIndex and type(value) is np.ndarray:
            value = value[slicing.numpy_key(step.key)]
        else:
            with resume(EVAL):
                value = step.take(value)
    return value
