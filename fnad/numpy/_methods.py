"""The attributes and methods of `ndarray`, most of them NumPy's functions by another name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.numpy._array import ARRAY, Array
from fnad.numpy._convert import as_array, expose, is_traced, require_known
from fnad.numpy._dispatch import call_function, unsupported
from fnad.numpy._indexing import assign
from fnad.numpy._protocols import NUMBER_CURE, extend

_SAME_AS_FUNCTION = (
    "all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min"
    " nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"
)


def _function(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: call_function(function, args, kwargs)


def _one_tuple(items: tuple[Any, ...]) -> Any:
    """The argument of a method that takes a tuple, or its items."""
    return items[0] if len(items) == 1 else items


def _part(function: Any) -> property:
    return property(function, lambda self, value: assign(function(self), value))


@extend
class Methods:
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = _part(np.real)
    imag = _part(np.imag)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)

    def __getattr__(self: Any, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if is_traced(self):
            raise unsupported(f"ndarray.{name}")
        return getattr(expose(self), name)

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

    def item(self: Any, *index: Any) -> Any:
        return require_known(self, ".item()", NUMBER_CURE).item(*index)

    def tolist(self: Any) -> Any:
        if not is_traced(self):
            return self._peek().tolist()
        return [row.tolist() for row in self] if self.shape else self


for _name in _SAME_AS_FUNCTION.split():
    setattr(Array, _name, _function(getattr(np, _name)))
