"""Mirrors a NumPy module, reaching the calls that NumPy's own hooks cannot."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from fnad.core.tracing import context
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.dispatch import call_function
from fnad.numpy.handles.selected import Selected
from fnad.numpy.handles.ufuncs import DIRECT_UFUNCS, call_ufunc, of_handle

_UFUNC_METHODS = frozenset({"accumulate", "at", "outer", "reduce", "reduceat"})


class Ufunc:
    """A ufunc that also takes lists of traced values."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__doc__ = ufunc, ufunc.__doc__
        self._unary = DIRECT_UFUNCS.get(ufunc) if ufunc.nin == 1 else None

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if context.trace.scope.is_plain:
            return self.__wrapped__(*inputs, **kwargs)
        if self._unary and len(inputs) == 1 and type(inputs[0]) is Array and not kwargs:
            return of_handle(self._unary, inputs[0])
        if Selected in map(type, inputs):
            return self.__wrapped__(*inputs, **kwargs)
        return call_ufunc(self.__wrapped__, "__call__", inputs, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in _UFUNC_METHODS:
            return lambda *inputs, **kwargs: call_ufunc(self.__wrapped__, name, inputs, kwargs)
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is getattr(other, "__wrapped__", other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return Ufunc, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _mirror_function(original: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        if context.trace.scope.is_plain:
            return original(*args, **kwargs)
        return call_function(original, args, kwargs)

    function.__module__, function.__qualname__ = module, name
    return function


def mirror(source: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module `__getattr__` that finds names in `source`, and keeps them in `namespace`."""

    def find(name: str) -> Any:
        if name.startswith("_") and name not in source.__all__:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        member = getattr(source, name)
        if isinstance(member, np.ufunc):
            member = Ufunc(member)
        elif callable(member) and hasattr(member, "__name__") and not isinstance(member, type):
            member = _mirror_function(member, namespace["__name__"], name)
        namespace[name] = member
        return member

    return find
