"""An array that shares the memory of another."""

from __future__ import annotations

from typing import Any

from fnad.backends.placement import copied
from fnad.core.errors import InvalidValueError
from fnad.core.tracing import Tracer, context
from fnad.core.types import DType, RealArray, Shape, Value
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import Array, as_numbers, one_tuple, size_to_resize
from fnad.numpy.handles.handle import Handle, adopted, direct_path
from fnad.numpy.handles.layout import Strides
from fnad.numpy.handles.plain import read_only_view, snapshot
from fnad.numpy.handles.view_steps import Detach, Path, Reshape, ViewStep, follow
from fnad.primitives import shapes

# The `_version` of a view that has no cached value. No base ever has it.
_STALE = -1


class ArrayView(Array):
    """It keeps its base and the steps from it, and takes them again when the base has changed.

    `_value` is only a cache, which holds while `_version` is that of the base.
    """

    def __init__(self, parent: Handle, step: ViewStep) -> None:
        self._base = root = parent._root
        self._path, value = parent._part(step)
        if context.trace.scope.tracks_arrays:
            value = adopted(value)
            self._path += (Detach(),) * context.trace.scope.stops_gradients
        self._own_shape, self._dtype, self._base_shape = value.shape, value.dtype, root._value.shape
        self._cache(value)
        if refusal := parent._refusal or step.refusal:
            self._refusal = refusal
        if type(value.shape) is not tuple:
            self._order = layout.UNKNOWN
        elif parent._order is not None or not step.keeps_order:
            if (strides := self._strides()) is None:
                self._order = layout.unknown_unless_flat(value.shape)
            else:
                self._order = layout.order_from_strides(value.shape, strides)

    @property
    def _shape(self) -> Shape:
        return self._own_shape

    @property
    def shape(self) -> Shape:
        shape = self._own_shape
        return shape if type(shape) is tuple else as_numbers(shape)

    @shape.setter
    def shape(self, shape: Any) -> None:
        vars(self).update({"_order": None} | vars(self.reshape(shape, copy=False)))

    @property
    def dtype(self) -> DType:
        return self._dtype

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        if size_to_resize(shape) != self.size:
            raise InvalidValueError("cannot resize this array: it does not own its data")
        self.shape = one_tuple(shape)

    @property
    def _root(self) -> Handle:
        return self._base

    @property
    def _steps(self) -> Path:  # type: ignore[override]
        """The path, behind a step that undoes any later `base.shape = ...`."""
        now, then = self._base._value.shape, self._base_shape
        return self._path if now == then else (Reshape(now, then), *self._path)

    def _cache(self, value: Value) -> None:
        root = self._base
        if root._exposed:  # Outside code may write to it without changing the version.
            self._drop_cache()
        else:
            self._value, self._version = value, root._version

    def _drop_cache(self) -> None:
        self._value, self._version = None, _STALE  # type: ignore[assignment]

    def _peek(self) -> Value:
        root = self._base
        value = self._value
        if isinstance(value, Tracer) and value.trace.finished:
            self._remember_released(value)
            self._drop_cache()
        elif self._version == root._version:
            return value
        direct = context.trace.staged and direct_path(root, self._steps, self._shape, None)
        value = follow(root._peek(), direct or self._steps)
        # A value taken under an inner transform or `no_grad` is wrong for the code after it.
        if root._made_in.owner is context.trace.owner and not context.trace.scope.stops_gradients:
            self._cache(value)
        return value

    def _read(self) -> Value:
        value, root = self._peek(), self._base
        if root._exposed and not isinstance(value, Tracer):
            frozen: Value = snapshot(value)
            return frozen
        if root._owned and 2 * value.size <= root._value.size and context.trace is root._made_in:
            # Copying a small part keeps the base's next write from copying the whole.
            return shapes.copy(value) if isinstance(value, Tracer) else copied(value)
        root._owned = False
        return value

    def _strides(self) -> Strides | None:
        strides = self._base._strides() if type(self._shape) is tuple else None
        for step in self._steps:
            strides = None if strides is None else step.strides(strides)
        return strides

    def _expose(self) -> RealArray:
        value = follow(self._base._expose(), self._steps)
        return read_only_view(value) if self._refusal else value
