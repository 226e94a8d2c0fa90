"""The traced array that users touch: a mutable handle on an immutable value.

A write gives the handle a new value. A view keeps its base and the steps from it, and takes them
again when the base has changed. `_methods` gives these classes the interface of `ndarray`.
"""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.core.tracing import EVAL, Tracer, context, resume
from fnad.core.types import DType, Shape, Value
from fnad.numpy import _layout
from fnad.numpy._layout import Order, Strides
from fnad.numpy._plain import snapshot
from fnad.numpy._steps import Index, Step, Transpose
from fnad.primitives import shapes

# Given the current value and whether it may be overwritten, an edit returns the new value.
Edit = Callable[[Value, bool], Value]


class Kind(enum.Enum):
    """What a handle would be outside a transform."""

    ARRAY = "an ndarray"
    SCALAR = "a NumPy scalar, which `+=` rebinds"
    WEAK = "a Python number, which adopts the other operand's dtype"


ARRAY, SCALAR, WEAK = Kind


class Array:
    """An array inside a transform. It is *known* while its value is a real array."""

    _kind = ARRAY
    _order: Order = None
    _steps: tuple[Step, ...] = ()
    # Why writes are refused, if they are.
    _refusal: str | None = None
    # Counts writes, so that views can tell when they are stale.
    _version = 0
    # Nothing else refers to the value's memory, so a write need not copy it.
    _owned = False
    # Code outside fnad may hold the value's memory: reads must copy, and writes go through.
    _foreign = False

    def __init__(self, value: Value) -> None:
        self._value = value
        self._made_in = context.trace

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
            value = self._value = value.trace.release(value)
        return value

    def _read(self) -> Value:
        """The current value, for keeps."""
        if self._foreign:
            return snapshot(self._value)
        self._owned = False
        return self._peek()

    def _strides(self) -> Strides | None:
        """The strides that NumPy would have, in elements, or None if they are unknown."""
        if self._foreign:
            return tuple(stride // self.dtype.itemsize for stride in self._value.strides)
        order = self._order
        return None if isinstance(order, str) else _layout.dense_strides(self.shape, order)

    def _is_contiguous(self) -> bool:
        """Whether NumPy would surely hold it in C order, without gaps."""
        strides, shape = self._strides(), self.shape
        return strides is not None and _layout.is_dense(shape, strides)

    def _expose(self) -> Value:
        """The real array of a known handle, for code that may keep it or write to it."""
        value = self._peek()
        if self._kind is not ARRAY or self._foreign:
            return value
        if self._refusal:
            return _read_only(value)
        self._value = value if self._owned else _layout.copy_in_order(value, self._order)
        self._foreign, self._owned = True, False
        self._version += 1
        return self._value

    def _write(self, edit: Edit, *, traced: bool, gives_own_buffer: bool) -> None:
        """Change this array and so its base. `traced` says whether `edit` brings in tracers."""
        root, steps = self._root, self._steps
        traced = traced or isinstance(root._peek(), Tracer) or any(s.is_traced for s in steps)
        self._check_writable(traced)
        donate = root._owned or root._foreign
        with resume(context.trace if traced else EVAL):
            chain = [root._value]
            for step in steps:
                chain.append(step.take(chain[-1]))
            value = edit(chain.pop(), donate)
            for step in reversed(steps):
                value = step.put(chain.pop(), value, donate)
        if root._foreign:
            root._value[...] = value
        else:
            root._value = value
            root._owned = gives_own_buffer or any(step.gives_own_buffer for step in steps)
        root._version += 1

    def _check_writable(self, traced: bool) -> None:
        root = self._root
        refusal = self._refusal
        if root._made_in.scope is not context.trace.scope and (
            traced or not root._made_in.scope.finished
        ):
            name = context.trace.scope.name
            refusal = refusal or f"it was made outside {name}, where the write could not be seen"
        if root._foreign and not refusal:
            if not getattr(root._value.flags, "writeable", True):
                refusal = "it is read-only"
            elif traced and (root._value.base is not None or sys.getrefcount(root._value) > 2):
                refusal = "it shares memory with a plain array, which cannot hold traced values"
            elif traced:
                root._foreign = False
        if refusal:
            problem = f"Cannot write to this array: {refusal}."
            raise MutationError(at_user_line(problem, "Write to a copy: x = x.copy()."))


class View(Array):
    """An array that shares the memory of another."""

    # For a reshape that NumPy might have copied: the base's version at the time.
    _doubtful_since: int | None = None

    def __init__(self, parent: Array, step: Step) -> None:
        root = self._base = parent._root
        self._steps = (*parent._steps, step)
        if parent is not root:
            last = parent._steps[-1]
            if type(last) is Index and type(step) is Index and (both := last.then(step.key)):
                self._steps = (*parent._steps[:-1], both)
            self._doubtful_since = parent._doubtful_since
        self._refusal = parent._refusal or step.refusal
        value = _take(parent._peek(), (step,))
        self._type = value.shape, value.dtype
        self._remember(value)
        strides = parent._strides()
        if strides is not None:
            strides = step.strides(parent.shape, strides)
        self._known_strides = strides
        if parent._order is not None or type(step) is Transpose:
            self._order = (
                _layout.unknown_unless_flat(value.shape)
                if strides is None
                else _layout.order_from_strides(value.shape, strides)
            )

    @property
    def shape(self) -> Shape:
        return self._type[0]  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        return self._type[1]  # type: ignore[no-any-return]

    @property
    def _root(self) -> Array:
        return self._base

    def _remember(self, value: Value) -> None:
        root = self._base
        self._value = None if root._foreign else value
        self._version = -1 if root._foreign else root._version

    def _peek(self) -> Value:
        root = self._base
        if self._doubtful_since not in (None, root._version):
            problem = "This reshaped array's base has changed, and NumPy may have copied or not."
            raise MutationError(at_user_line(problem, "Call .copy() before reshaping."))
        if self._version == root._version:
            return super()._peek()
        value = _take(root._peek(), self._steps)
        self._remember(value)
        return value

    def _read(self) -> Value:
        value, root = self._peek(), self._base
        if root._foreign and not isinstance(value, Tracer):
            return snapshot(value)
        if root._owned and 2 * self.size <= root.size:
            # Copying a small part keeps the base's next write from copying the whole.
            return shapes.copy(value) if isinstance(value, Tracer) else value.copy()
        root._owned = False
        return value

    def _strides(self) -> Strides | None:
        return self._known_strides

    def _expose(self) -> Value:
        value = _take(self._base._expose(), self._steps)
        return _read_only(value) if self._refusal else value

    def _doubt(self) -> None:
        """Note that NumPy might have made a copy here, so that no write goes either way."""
        self._doubtful_since = self._base._version
        self._refusal = self._refusal or "NumPy may or may not have copied it when reshaping"


def _take(value: Value, steps: tuple[Step, ...]) -> Value:
    """Follow `steps`. What is known stays known, even under jit."""
    for step in steps:
        if isinstance(value, Tracer):
            value = step.take(value)
        elif step.is_traced:
            value = step.take(snapshot(value))
        else:
            with resume(EVAL):
                value = step.take(value)
    return value


def _read_only(array: Value) -> Value:
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array
