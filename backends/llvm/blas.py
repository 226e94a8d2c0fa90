"""Finds the BLAS and LAPACK routines that SciPy exports for Cython, for generated code to call."""

from __future__ import annotations

import ctypes
import importlib
from typing import Any

from fnad.backends.llvm.python_api import api_address


def routine_address(name: str) -> int:
    """The address of a routine such as "dgemm" or "dpotrf".

    It takes every argument by pointer, with 32-bit integers and no hidden string lengths.
    """
    for library in ("cython_blas", "cython_lapack"):
        if capsule := _exports(library).get(name):
            get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
            get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            signature = get_name(api_address("PyCapsule_GetName"))(capsule)
            return int(get_pointer(api_address("PyCapsule_GetPointer"))(capsule, signature))
    raise LookupError(f"SciPy exports no BLAS or LAPACK routine named {name!r}.")


def _exports(library: str) -> Any:
    return importlib.import_module(f"scipy.linalg.{library}").__pyx_capi__
