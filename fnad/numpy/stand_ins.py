"""Stand-ins for the members of NumPy that are not functions, and have no hooks."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy as np

from fnad.core.tracing import context
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import as_array, is_traced, map_handles, needs_primitives
from fnad.numpy.handles.dispatch import call_function, call_numpy
from fnad.numpy.handles.known import expose, peek, unsupported


def _functions(module: str) -> Any:
    return importlib.import_module(f"fnad.numpy._functions.{module}")


class Brackets:
    """`r_`, `c_`, `mgrid` or `ogrid`."""

    def __init__(self, original: Any) -> None:
        self._original, self.__doc__ = original, original.__doc__

    def __getitem__(self, key: Any) -> Any:
        if context.trace.scope.is_plain:
            return self._original[key]
        items = key if isinstance(key, tuple) else (key,)
        parts = [(i.start, i.stop, i.step) if type(i) is slice else i for i in items]
        if not needs_primitives(parts):
            return call_numpy(self._original.__getitem__, (key,), {}, pure=True)
        if self._original in (np.r_, np.c_):
            return _functions("brackets").joined(self._original, items)
        return _functions("brackets").grid(self._original, key)


class vectorize(np.vectorize):
    __doc__ = np.vectorize.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.trace.scope.is_plain or not callable(self.pyfunc):
            return super().__call__(*args, **kwargs)
        return _functions("applying").call_vectorized(self, args, kwargs)


class ndenumerate(np.ndenumerate):
    __doc__ = np.ndenumerate.__doc__

    def __new__(cls, arr: Any) -> Any:
        if context.trace.scope.is_plain or not is_traced(arr):
            return np.ndenumerate(arr)
        x = as_array(arr)
        return zip(np.ndindex(x.shape), x.flat)


class nditer:
    __doc__ = np.nditer.__doc__

    def __new__(cls, op: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_traced(op):
            return np.nditer(map_handles(expose, op), *args, **kwargs)
        if args or kwargs or not isinstance(op, Array):
            raise unsupported("numpy.nditer with options or several operands")
        return iter(np.ravel(op, "K"))


class broadcast:
    __doc__ = np.broadcast.__doc__

    def __new__(cls, *args: Any) -> Any:
        return super().__new__(cls) if is_traced(args) else np.broadcast(*args)

    def __init__(self, *args: Any) -> None:
        arrays = np.broadcast_arrays(*map(as_array, args))
        self.iters, self.numiter = tuple(x.flat for x in arrays), len(arrays)
        self.shape, self.ndim, self.size = arrays[0].shape, arrays[0].ndim, arrays[0].size

    def __iter__(self) -> Any:
        return zip(*self.iters)


class _ScalarType(type):
    """Makes a subclass of a NumPy scalar type pass for that type, and convert traced arrays."""

    original: Any

    def __call__(cls, *args: Any) -> Any:
        may_be_traced = len(args) == 1 and isinstance(args[0], Array | list | tuple)
        if may_be_traced and not context.trace.scope.is_plain:
            x = call_function(np.asarray, (args[0], cls.original), {})
            return x if x.shape else x[()]
        return cls.original(*map_handles(peek, args))

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.original)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.original)

    def __eq__(cls, other: object) -> bool:
        return other is cls or bool(other == cls.original)

    def __hash__(cls) -> int:
        return hash(cls.original)


SCALAR_TYPES = frozenset(np.dtype(code).type for code in "?bhilqBHILQefdFD")


@functools.cache
def _converting(original: type) -> type:
    namespace = {"__module__": "numpy", "__slots__": (), "original": original}
    return _ScalarType(original.__name__, (original,), namespace)


def scalar_type(original: type) -> type:
    """What the name of a scalar type gives: outside a transform, the type itself."""
    return original if context.trace.scope.is_plain else _converting(original)


@functools.wraps(np.isdtype)
def isdtype(dtype: Any, kind: Any) -> bool:
    """NumPy knows a scalar type by its identity, which one of ours cannot share."""
    kinds = kind if type(kind) is tuple else (kind,)
    dtype, *originals = (x.original if type(x) is _ScalarType else x for x in (dtype, *kinds))
    return np.isdtype(dtype, tuple(originals))


STAND_INS: dict[str, Any] = {
    "isdtype": isdtype,
    "broadcast": broadcast,
    "vectorize": vectorize,
    "ndenumerate": ndenumerate,
    "nditer": nditer,
    **{name: Brackets(getattr(np, name)) for name in ("r_", "c_", "mgrid", "ogrid")},
}


_BY_ORIGINAL = {id(getattr(np, name)): stand_in for name, stand_in in STAND_INS.items()}


def for_class(original: type) -> Any:
    """What to call, with handles, in the place of one of NumPy's classes."""
    if original in SCALAR_TYPES:
        return scalar_type(original)
    plain = lambda *args, **kwargs: call_numpy(original, args, kwargs)
    return _BY_ORIGINAL.get(id(original), plain)


def for_brackets(original: Any) -> Brackets | None:
    found = _BY_ORIGINAL.get(id(original), original)
    return found if type(found) is Brackets else None
