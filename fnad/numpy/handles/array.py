"""The traced array that users touch: a mutable handle on an immutable value.

A write gives the handle a new value. A view keeps its base and the steps from it, and takes them
again when the base has changed. `_methods` gives these classes the interface of `ndarray`.
"""

from __future__ import annotations

import enum
import math
import sys
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from fnad.backends.placement import copied, device_of, moved
from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.core.tracing import EVAL, Trace, Tracer, context, resume
from fnad.core.types import DType, Shape, Value
from fnad.numpy.handles import layout
from fnad.numpy.handles.layout import Order, Strides
from fnad.numpy.handles.plain import snapshot
from fnad.numpy.handles.view_steps import BasicIndex, Detach, Path, Reshape, ViewStep, extended
from fnad.primitives import shapes, slicing


class Kind(enum.Enum):
    """What a handle would be outside a transform."""

    ARRAY = "an ndarray"
    SCALAR = "a NumPy scalar, which `+=` rebinds"
    WEAK = "a Python number, which adopts the other operand's dtype"


ARRAY, SCALAR, WEAK = Kind
READ_ONLY = "it is read-only"
# An array that is updated on one tape after another must not keep all its values.
_MOST_RELEASED = 8


class Array:
    """An array inside a transform. It is *known* while its value is a real array."""

    _kind = ARRAY
    _order: Order = None
    _steps: Path = ()
    # Why writes are refused, if they are.
    _refusal: str | None = None
    # Counts writes, so that views can tell when they are stale.
    _version = 0
    # Nothing else refers to the value's memory, so a write need not copy it.
    _owned = False
    # Code outside fnad may hold the value's memory: reads must copy, and writes go through.
    _foreign = False
    # The arrays that NumPy might have made views of this one, or this one a view of, by id.
    _twins: weakref.WeakValueDictionary[int, Array] | None = None
    # Its values on tapes that have ended, oldest first.
    _released: tuple[Tracer, ...] = ()
    # For a result of `abs`, the value that it was taken of. It holds until the first write.
    _magnitude_of: Value | None = None

    def __init__(self, value: Value, kind: Kind = ARRAY, order: Order = None) -> None:
        trace = self._made_in = context.trace
        self._value = _adopted(value) if trace.scope.tracks_arrays else value
        self._kind, self._order = kind, order

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` sees, so that code takes the same branch as it does untraced."""
        if self._kind is ARRAY:
            return np.ndarray
        return type(self.dtype.type().item()) if self._kind is WEAK else self.dtype.type

    @property
    def shape(self) -> Shape:
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._value.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def _root(self) -> Array:
        return self

    def _peek(self) -> Value:
        """The current value, which a later write may overwrite."""
        value = self._value
        while isinstance(value, Tracer) and value.trace.finished:
            self._remember_released(value)
            value = self._value = value.trace.release(value)
        return value

    def _remember_released(self, tracer: Tracer) -> None:
        self._released = (*self._released, tracer)[-_MOST_RELEASED:]

    def _read(self) -> Value:
        """The current value, for keeps."""
        value, self._owned = self._value, False
        if isinstance(value, Tracer):
            return self._peek() if value.trace.finished else value
        return snapshot(value) if self._foreign else value

    def _part(self, step: ViewStep) -> tuple[Path, Value]:
        """The path from the base to a part of this array, and its value as `_peek` has it."""
        root, steps = self._root, self._steps
        if root._owned and context.trace is not root._made_in:
            root._owned = False  # An inner trace may keep the whole of what it takes a part from.
        path = extended(steps, step) if steps else (step,)
        # Unless the steps merged, go on from this view. A tape, which wants its uses, always does.
        if (path and path[-1] is step) or context.trace.scope.tracks_arrays:
            return path, _take(self._peek(), (step,))
        return path, _take(root._peek(), path)

    def _strides(self) -> Strides | None:
        """The strides that NumPy would have, in elements, or None if they are unknown."""
        if self._foreign:
            return tuple(stride // self.dtype.itemsize for stride in self._value.strides)
        order = self._order
        return None if isinstance(order, str) else layout.dense_strides(self.shape, order)

    def _is_contiguous(self) -> bool:
        """Whether NumPy would surely hold it in C order, without gaps."""
        strides, shape = self._strides(), self.shape
        return strides is not None and layout.is_dense(shape, strides)

    def _expose(self) -> Value:
        """The real array of a known handle, for code that may keep it or write to it."""
        value = self._peek()
        if self._kind is not ARRAY or self._foreign:
            return value
        if self._refusal or self._twins:
            return _read_only(value)
        if not (self._owned and value.base is None and layout.order_of_real(value) == self._order):
            value = layout.copy_in_order(value, self._order)
        self._value, self._foreign, self._owned = value, True, False
        self._version += 1
        return value

    def _write(self, part: Value, step: ViewStep | None = None) -> None:
        """Set all of this array, and so of its base, or what `step` takes. `part` broadcasts."""
        root, steps = self._root, self._steps
        path = steps if step is None else extended(steps, step) if steps else (step,)
        traced = isinstance(root._peek(), Tracer) or isinstance(part, Tracer)
        traced = traced or any(each.is_traced for each in path)
        self._check_writable(traced)
        donate = root._owned or root._foreign
        # A view that is written to piece by piece carries its own value from one write to the next.
        direct = bool(steps) and len(path) > len(steps) and path[-1] is step
        with resume(context.trace if traced else EVAL):
            if step is None or (
                type(step) is BasicIndex and not (path and path[-1].gives_own_buffer)
            ):
                shape = slicing.key_shape(step.key) if type(step) is BasicIndex else self.shape
                part = shapes.broadcasted(part, shape)
            parents = [root._value]
            for each in path[: -2 if direct else -1]:
                parents.append(each.take(parents[-1]))
            parents += [self._peek()] if direct else []
            values = [part]
            for each in reversed(path):
                values.append(each.put(parents.pop(), values[-1], donate))
        root._replace(values[-1], owned=any(each.gives_own_buffer for each in path))
        if direct and not (
            context.trace.scope.tracks_arrays or any(s.gives_own_buffer for s in steps)
        ):
            self._remember(values[1])

    def _replace(self, value: Value, *, owned: bool) -> None:
        """Give a base its new value."""
        if self._foreign:
            self._value[...] = moved(value, device_of(self._value))
        else:
            self._value = _adopted(value) if context.trace.scope.tracks_arrays else value
            self._owned = owned
        self._version += 1
        if self._twins:
            for twin in self._twins.values():
                if twin is not self:
                    twin._value, twin._twins = _Doubtful(twin.shape, twin.dtype), None
                    twin._version += 1
            self._twins = None

    def _check_writable(self, traced: bool) -> None:
        root = self._root
        refusal = self._refusal
        if root._made_in is not context.trace:
            scope, here = root._made_in.owner, context.trace.owner
            if scope is not here and (traced or not scope.finished) and not refusal:
                refusal = f"it was made outside {here.name}, where the write could not be seen"
        if root._foreign and not refusal:
            if not getattr(root._value.flags, "writeable", True):
                refusal = READ_ONLY
            elif traced and (root._value.base is not None or sys.getrefcount(root._value) > 2):
                refusal = "it shares memory with a plain array, which cannot hold traced values"
            elif traced:
                root._foreign = False
                root._version += 1
        if refusal:
            problem = f"Cannot write to this array: {refusal}."
            raise MutationError(at_user_line(problem, "Write to a copy: x = x.copy()."))

    def _twin(self, value: Value) -> Array:
        """An array that in NumPy may or may not be a view of this one, as the layout is unknown.

        All is well until one of the two is written to, and the other is then used.
        """
        root, twin = self._root, Array(value)
        twin._made_in, twin._refusal = root._made_in, self._refusal
        twin._order = layout.unknown_unless_flat(value.shape)
        twin._twins = root._twins = root._twins or weakref.WeakValueDictionary({id(root): root})
        twin._twins[id(twin)] = twin
        return twin


class View(Array):
    """An array that shares the memory of another."""

    def __init__(self, parent: Array, step: ViewStep) -> None:
        self._base = root = parent._root
        self._path, value = parent._part(step)
        if context.trace.scope.tracks_arrays:
            value = _adopted(value)
            self._path += (Detach(),) * context.trace.scope.stops_gradients
        self._type = value.shape, value.dtype, root._value.shape
        self._remember(value)
        if refusal := parent._refusal or step.refusal:
            self._refusal = refusal
        if parent._order is not None or not step.keeps_order:
            if (strides := self._strides()) is None:
                self._order = layout.unknown_unless_flat(value.shape)
            else:
                self._order = layout.order_from_strides(value.shape, strides)

    @property
    def shape(self) -> Shape:
        return self._type[0]  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._type[1]  # type: ignore[no-any-return]

    @property
    def _root(self) -> Array:
        return self._base

    @property
    def _steps(self) -> Path:  # type: ignore[override]
        now, then = self._base._value.shape, self._type[2]
        return self._path if now == then else (Reshape(now, then), *self._path)  # `x.shape = ...`

    def _remember(self, value: Value) -> None:
        root = self._base
        self._value = None if root._foreign else value
        self._version = -1 if root._foreign else root._version

    def _peek(self) -> Value:
        root = self._base
        value = self._value
        if isinstance(value, Tracer) and value.trace.finished:
            self._remember_released(value)
            self._value, self._version = None, -1
        elif self._version == root._version:
            return value
        value = _take(root._peek(), self._steps)
        # What an inner trace or a paused one takes must not outlive it.
        if root._made_in.owner is context.trace.owner and not context.trace.scope.stops_gradients:
            self._remember(value)
        return value

    def _read(self) -> Value:
        value, root = self._peek(), self._base
        if root._foreign and not isinstance(value, Tracer):
            return snapshot(value)
        if root._owned and 2 * value.size <= root.size and context.trace is root._made_in:
            # Copying a small part keeps the base's next write from copying the whole.
            return shapes.copy(value) if isinstance(value, Tracer) else copied(value)
        root._owned = False
        return value

    def _strides(self) -> Strides | None:
        strides = self._base._strides()
        for step in self._steps:
            strides = None if strides is None else step.strides(strides)
        return strides

    def _expose(self) -> Value:
        value = _take(self._base._expose(), self._steps)
        return _read_only(value) if self._refusal else value


class _Doubtful(Tracer):
    """Takes the place of a value that may or may not have been changed through its twin."""

    class _Refusing(Trace):
        finished = True

        def release(self, tracer: Tracer) -> Value:
            problem = "An array that NumPy may or may not have reshaped in place was written to."
            raise MutationError(at_user_line(problem, "Call .copy() before reshaping."))

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.trace, self.shape, self.dtype = self._Refusing("reshape"), shape, dtype


def _adopted(value: Value) -> Value:
    return context.trace.adopt(value) if isinstance(value, Tracer) else value


def _take(value: Value, steps: Path) -> Value:
    """Follow `steps`. What is known stays known, even under jit."""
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


def _read_only(array: Value) -> Value:
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array
