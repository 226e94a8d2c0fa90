"""The attributes and methods of `ndarray`, most of them NumPy's functions by another name."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.tracing import without_derivatives
from fnad.core.types import is_numeric, real_dtype
from fnad.numpy.handles.array import ARRAY, Array, View
from fnad.numpy.handles.convert import as_array, expose, is_traced, require_known
from fnad.numpy.handles.dispatch import call_function, unsupported
from fnad.numpy.handles.indexing import assign, set_flat
from fnad.numpy.handles.memory import Flags, FlatIterator, known_strides, reshape_in_place
from fnad.numpy.handles.protocols import NUMBER_CURE, extend, python_number
from fnad.numpy.handles.view_steps import Reinterpret, Transpose

_SAME_AS_FUNCTION = (
    "all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min"
    " nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)


def _function(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: call_function(function, args, kwargs)


def _one_tuple(items: tuple[Any, ...]) -> Any:
    """The argument of a method that takes a tuple, or its items."""
    return items[0] if len(items) == 1 else items


def _transposed(x: Array) -> Any:
    return View(x, Transpose(tuple(range(x.ndim))[::-1])) if x._kind is ARRAY else x


def _part(function: Any) -> property:
    return property(function, lambda self, value: assign(function(self), value))


def _of_known_only(name: str) -> property:
    """An attribute that we lack. A `__getattr__` for these would slow the lookup of all others."""

    def get(self: Any) -> Any:
        if not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if is_traced(self):
            raise unsupported(f"{self.__class__.__name__}.{name}")
        return getattr(expose(self), name)

    return property(get)


@extend
class Methods:
    T = property(_transposed)
    mT = property(np.matrix_transpose)
    real = _part(np.real)
    imag = _part(np.imag)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    flags = property(Flags)
    flat = property(FlatIterator, lambda self, value: set_flat(self, np.arange(self.size), value))
    strides = property(lambda self: tuple(n * self.itemsize for n in known_strides(self)))
    base = property(lambda self: None if self._root is self else self._root)
    device = property(lambda self: getattr(without_derivatives(self._peek()), "device", "cpu"))

    def astype(
        self: Any,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            np.empty(0, self.dtype).astype(dtype, casting=casting)
        result = call_function(np.array, (self, dtype), {"order": order, "copy": copy or None})
        return result if self._kind is ARRAY else result[()]

    def copy(self: Any, order: str = "C") -> Any:
        return np.copy(self, order) if self._kind is ARRAY else self.__copy__()  # type: ignore[call-overload]

    def reshape(self: Any, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, _one_tuple(shape), **kwargs)

    def transpose(self: Any, *axes: Any) -> Any:
        return np.transpose(self, _one_tuple(axes) if axes else None)

    def flatten(self: Any, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        return np.clip(self, min, max, out, **kwargs)

    def conjugate(self: Any) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def fill(self: Any, value: Any) -> None:
        assign(self, as_array(value).reshape(()))

    def compress(self: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
        return np.compress(condition, self, axis, out)

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        assign(self, np.sort(self, operator.index(axis), *args, **kwargs))

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        assign(self, np.partition(self, kth, operator.index(axis), *args, **kwargs))

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        reshape_in_place(self, _one_tuple(shape), resize=True)

    def setflags(self: Any, write: bool | None = None) -> None:
        if write is not None:
            self.flags.writeable = write

    def view(self: Any, dtype: Any = None, type: Any = None) -> Any:
        if inspect.isclass(dtype) and issubclass(dtype, np.ndarray):
            dtype, type = None, dtype
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if type not in (None, np.ndarray) or not (is_numeric(dtype) and dtype.isnative):
            if is_traced(self):
                raise unsupported(f"A view as {dtype if type is None else type.__name__}")
            return expose(self).view(dtype, type or np.ndarray)
        value = self._peek()
        if real_dtype(dtype) != real_dtype(self.dtype) and without_derivatives(value) is not value:
            require_known(self, f"A view as {dtype}", "Call fnad.stop_gradient first.")
        if dtype.itemsize != self.itemsize:
            if self.ndim == 0 or self.shape[-1] * self.itemsize % dtype.itemsize:
                raise ShapeError(f"the last axis of {self.shape} does not divide into {dtype}")
            if self.shape[-1] > 1 and self.size and known_strides(self)[-1] != 1:
                raise InvalidValueError("To change the item size, the last axis must be contiguous")
        view: Any = View(as_array(self), Reinterpret(self.dtype, dtype))
        return view if self._kind is ARRAY else view[()]

    def byteswap(self: Any, inplace: bool = False) -> Any:
        width = real_dtype(self.dtype).itemsize
        backwards = self.flatten().view(np.uint8).reshape(-1, width)[:, ::-1]
        swapped = backwards.flatten().view(self.dtype).reshape(self.shape)
        if inplace:
            assign(self, swapped)
        return self if inplace else swapped

    def to_device(self: Any, device: Any, /, *, stream: Any = None) -> Any:
        if device != self.device:
            raise InvalidValueError(f"Cannot move a traced array from {self.device} to {device}")
        return self

    def item(self: Any, *index: Any) -> Any:
        return require_known(self, ".item()", NUMBER_CURE).item(*index)

    def tolist(self: Any) -> Any:
        if not is_traced(self):
            return self._peek().tolist()
        return [row.tolist() for row in self] if self.shape else python_number(self[()])


for _class in (Array, View):
    _class.shape = _class.shape.setter(reshape_in_place)  # type: ignore[attr-defined,method-assign]
for _name in _SAME_AS_FUNCTION.split():
    setattr(Array, _name, _function(getattr(np, _name)))
for _name in {*dir(np.ndarray), *dir(np.float64), *dir(np.int64), *dir(int)} - {*dir(Array)}:
    if not _name.startswith("_"):
        setattr(Array, _name, _of_known_only(_name))
