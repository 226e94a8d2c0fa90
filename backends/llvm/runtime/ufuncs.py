"""Finds the C functions behind NumPy's and SciPy's ufuncs, for generated code to call."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache

import numpy as np

from fnad.backends.llvm.runtime.python_api import capsule_name, capsule_pointer
from fnad.primitives.special.scipy_ufuncs import ORIGINS, scipy_ufunc


@cache
def scalar_address(primitive_name: str) -> int | None:
    """The address of `double f(double, ..., int skip_dispatch)` for a primitive, if it has one.

    It takes one double for each operand, and then Cython's `skip_dispatch`, for which pass an
    i32 0. It needs no GIL. It serves real operands only; widen float32 ones, as SciPy does.
    """
    origin = next((o for primitive, o in ORIGINS.items() if primitive.name == primitive_name), None)
    if origin is None or origin.result is not None:
        return None
    exports = importlib.import_module("scipy.special.cython_special").__pyx_capi__
    doubles = "double, " * scipy_ufunc(origin.function).nin
    wanted = f"double ({doubles}int __pyx_skip_dispatch)".encode()
    for name, capsule in exports.items():
        # Cython names each version of a generic function __pyx_fuse_0_1name, or the like.
        plain = name.removeprefix("__pyx_fuse").lstrip("_0123456789")
        if plain == origin.function and capsule_name(capsule) == wanted:
            return capsule_pointer(capsule)
    return None


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, from NumPy's C headers."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


@cache
def fft_loop(name: str, types: str) -> tuple[int, int] | None:
    """The address of a transform's inner loop, and the `data` argument that it is called with.

    It is None if this version of NumPy keeps its transforms elsewhere.
    """
    ufunc = getattr(getattr(np.fft, "_pocketfft_umath", None), name, None)
    if not isinstance(ufunc, np.ufunc) or types not in ufunc.types:
        return None
    if ufunc.signature not in ("(n),()->(m)", "(m),()->(n)"):
        return None
    fields, number = _Ufunc.from_address(id(ufunc)), ufunc.types.index(types)
    return fields.functions[number], fields.data[number] if fields.data else 0
