"""NumPy's C API: the fields of its objects, and calls to its functions."""

from __future__ import annotations

import ctypes

import numpy as np

from fnad.backends.llvm.builder import IRFunction, IRValue, Record
from fnad.backends.llvm.runtime.layouts import (
    ARRAY,
    WRITEABLE,
    fields_of,
    numpy_slot,
    require_known_layouts,
)
from fnad.backends.llvm.runtime.python_api import call_api
from fnad.backends.llvm.symbols import Instance, locates
from fnad.core.types import DType

# From NumPy's C headers: the slots of the API.
_SLOTS = {
    "PyArray_Return": 76,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_Partition": 296,
    "PyArray_ArgPartition": 297,
    "PyDataType_GetArrFuncs": 365,
}
# Where a dtype's table of functions has its sorts: the default one, a heapsort, and a stable one.
_FIRST_SORT = {"sort": 33, "argsort": 36}
_STABLE = 2


@locates
def _address(name: str) -> int:
    return numpy_slot(_SLOTS[name])


def call_numpy(function: IRFunction, returns: str, name: str, *arguments: IRValue) -> IRValue:
    """Call a function of NumPy's C API, which needs the GIL."""
    return function.call(returns, _address(name), *arguments)


def array_fields(array: IRValue) -> Record:
    return fields_of(array, ARRAY)


def new_array(
    dtype: IRValue, ndim: IRValue, shape: IRValue, data: IRValue | None = None
) -> IRValue:
    """An array in C order, around `data` or else uninitialised. Null means an exception is set."""
    f = dtype.function
    null, flags = f.constant("ptr", 0), f.constant("i32", WRITEABLE if data else 0)
    call_api(f, "void", "Py_IncRef", dtype)
    arguments = dtype, ndim.convert("trunc", "i32"), shape, null, data or null, flags, null
    return call_numpy(f, "ptr", "PyArray_NewFromDescr", f.symbol(Instance(np.ndarray)), *arguments)


@locates
def sort_address(name: str, dtype: DType, *, stable: bool) -> int:
    """The routine behind `np.sort` or `np.argsort` for one line, or 0. It needs no GIL.

    They are `int sort(void *line, intp n, void *unused)` and `int argsort(void *line, intp *order,
    intp n, void *unused)`, and give a negative number if memory runs out.
    """
    require_known_layouts()
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object)
    functions = prototype(_address("PyDataType_GetArrFuncs"))(dtype)
    return int(functions[_FIRST_SORT[name] + _STABLE * stable])
