"""Plain arrays on their way into a transform: which are accepted, and how they are frozen."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from fnad.backends.placement import copied, device_of
from fnad.backends.registry import is_on_device, sparse_backend_of
from fnad.core.errors import DtypeError, UnsupportedError
from fnad.core.source import at_user_line
from fnad.core.types import RealArray, is_numeric, native
from fnad.numpy.handles.foreign import has_own_meaning, labelling_of

# The numeric dtypes in native byte order that most arrays have. They need no further checks.
USUAL_DTYPES = frozenset(map(np.dtype, "?bhilBHILfdFD"))
_LARGEST_ALWAYS_COPIED = 4096
_snapshots: weakref.WeakValueDictionary[int, RealArray] = weakref.WeakValueDictionary()


def is_real_array(x: object) -> bool:
    """Whether `x` is a backend's array. `isinstance` would be true of a traced array too."""
    return issubclass(type(x), np.ndarray) or is_on_device(x)


def to_plain(x: Any) -> RealArray:
    """`x` as a numeric array or NumPy scalar in native byte order, copied only if it must be."""
    kind = type(x)
    if kind is not np.ndarray and not issubclass(kind, np.generic):
        if is_on_device(x):
            return x
        refuse_sparse_on_device(x)
        _refuse_if_meaning_is_lost(kind)
        x = np.asarray(x)
    if not is_numeric(x.dtype):
        problem = f"A {kind.__name__} of dtype {x.dtype} cannot take part in a traced computation."
        raise DtypeError(at_user_line(problem, "Use numbers or booleans."))
    return x if x.dtype.isnative else x.astype(native(x.dtype))


def refuse_sparse_on_device(x: Any) -> None:
    """Raise if `x` is such a matrix, which the front end has not turned into one of SciPy's."""
    if sparse_backend_of(x):
        problem = f"A {type(x).__name__} on a GPU cannot meet a traced array in this way."
        cure = "Pass it as an argument of fnad.jit, or use SciPy's matrix, from fnad.device_get."
        raise UnsupportedError(at_user_line(problem, cure))


def _refuse_if_meaning_is_lost(kind: type) -> None:
    is_subclass = issubclass(kind, np.ndarray) and not issubclass(kind, np.memmap)
    if (
        is_subclass
        or (has_own_meaning(kind) and not labelling_of(kind))
        or kind.__module__.startswith("scipy.sparse")
    ):
        problem = f"A {kind.__name__} would lose its meaning in a traced computation."
        cure = "Take its numbers first: np.asarray(x), x.filled(value), x.magnitude or x.toarray()."
        raise UnsupportedError(at_user_line(problem, cure))


def snapshot(array: RealArray) -> RealArray:
    """A copy that later writes to `array` cannot reach. Repeated uses of a large one share it."""
    if type(array) is not np.ndarray:
        return array if issubclass(type(array), np.generic) else copied(array)
    if array.size <= _LARGEST_ALWAYS_COPIED:
        return array.copy("K")
    if 0 in array.strides:
        distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return np.broadcast_to(distinct.copy(), array.shape)
    frozen = _snapshots.get(id(array))
    if frozen is None or not same_bits(frozen, array):
        frozen = _snapshots[id(array)] = array.copy("K")
        frozen.flags.writeable = False
    return frozen


def is_writeable(array: RealArray) -> bool:
    return getattr(array.flags, "writeable", True)  # CuPy has no such flag.


def read_only_view(array: RealArray) -> RealArray:
    """`array` behind a view that refuses writes, if its library has such views."""
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array


def _bytes_of(array: RealArray) -> RealArray:
    return array.ravel().view(np.uint8)


def same_bits(a: RealArray, b: RealArray) -> bool:
    """Whether two real arrays of one type are identical, down to NaNs and the signs of zeros."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if is_on_device(a):
        with device_of(a).selected():
            return device_of(a) == device_of(b) and bool((_bytes_of(a) == _bytes_of(b)).all())
    if a.dtype.itemsize > 8:
        return bool(a.tobytes() == b.tobytes())
    bits = f"u{a.dtype.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
