"""The fields of CPython's and NumPy's objects that generated code reads, and a check of them.

They come from the C headers. A version that has moved one is refused before any code is loaded.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from fnad.backends.llvm.builder import IRValue, Record
from fnad.backends.llvm.runtime.python_api import capsule_pointer
from fnad.core.errors import UnsupportedError

# What follows an object's header. Each field takes a word, as it is padded to the next.
LIST = {"length": "i64", "items": "ptr", "capacity": "i64"}
ARRAY = {
    "data": "ptr",
    "ndim": "i32",
    "shape": "ptr",
    "strides": "ptr",
    "base": "ptr",
    "dtype": "ptr",
    "flags": "i32",
}
CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400
TYPE_OFFSET, TUPLE_ITEMS_OFFSET = object.__basicsize__ - 8, tuple.__basicsize__
# NumPy keeps the slots of its API, and its tables of functions, as long as it keeps this number.
NUMPY_ABI = 0x02000000


class UfuncFields(ctypes.Structure):
    """The start of `PyUFuncObject`."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
        ("ntypes", ctypes.c_int),
    )


def fields_of(instance: IRValue, layout: dict[str, str]) -> Record:
    """The fields that follow an object's header."""
    return Record(instance.offset("i8", object.__basicsize__), layout)


def numpy_slot(number: int) -> int:
    """An entry of the table of NumPy's C API."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return _word(capsule_pointer(capsule) + 8 * number)


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _read(instance: object, layout: dict[str, str]) -> dict[str, int]:
    start = id(instance) + object.__basicsize__
    types: Any = {"i32": ctypes.c_uint32, "i64": ctypes.c_uint64, "ptr": ctypes.c_uint64}
    fields = enumerate(layout.items())
    return {name: types[type_].from_address(start + 8 * i).value for i, (name, type_) in fields}


def _python_matches() -> bool:
    """A pointer is followed only once the fields around it have proved right."""
    items = [object(), object(), object()]
    pair, fields = tuple(items), _read(items, LIST)
    capacity = (items.__sizeof__() - list.__basicsize__) // 8
    return (
        _word(id(items) + TYPE_OFFSET) == id(list)
        and _word(id(pair) + TUPLE_ITEMS_OFFSET) == id(pair[0])
        and (fields["length"], fields["capacity"]) == (len(items), capacity)
        and _word(fields["items"] + 8) == id(items[1])
    )


def _numpy_matches() -> bool:
    base = np.zeros(15)
    array, ufunc = base.reshape(3, 5), UfuncFields.from_address(id(np.divmod))
    fields, flags = _read(array, ARRAY), CONTIGUOUS_AND_ALIGNED | WRITEABLE
    expected = {"data": array.ctypes.data, "ndim": 2, "base": id(base), "dtype": id(array.dtype)}
    return (
        ctypes.CFUNCTYPE(ctypes.c_uint)(numpy_slot(0))() == NUMPY_ABI
        and expected.items() <= fields.items()
        and fields["flags"] == array.flags.num == flags
        and _word(fields["shape"] + 8) == array.shape[1]
        and (ufunc.nin, ufunc.nout, ufunc.ntypes) == (2, 2, np.divmod.ntypes)
    )


@functools.cache
def require_known_layouts() -> None:
    """Raise unless generated code can read this interpreter's objects and this NumPy's."""
    is_cpython = sys.implementation.name == "cpython" and ctypes.sizeof(ctypes.c_void_p) == 8
    if not (is_cpython and _python_matches()):
        raise UnsupportedError(
            f"fnad cannot compile for this Python ({sys.version}), whose objects are not laid out"
            " as it expects. Use a 64-bit CPython from 3.11 to 3.15, or a newer fnad."
        )
    if not _numpy_matches():
        raise UnsupportedError(
            f"fnad cannot compile for NumPy {np.__version__}, whose C interface is not as it"
            " expects. Use NumPy 2.3 to 2.6, or a newer fnad."
        )
