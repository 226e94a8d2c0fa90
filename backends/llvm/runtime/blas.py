"""Finds the BLAS and LAPACK routines that SciPy exports for Cython, for generated code to call."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from fnad.backends.llvm.runtime.engine import once
from fnad.backends.llvm.runtime.python_api import capsule_pointer
from fnad.backends.llvm.symbols import locates
from fnad.core.errors import UnsupportedError


@locates
def routine_address(name: str) -> int:
    """The address of a routine such as "dgemm" or "dpotrf".

    It takes every argument by pointer, with 32-bit integers and no hidden string lengths.
    """
    _require_32_bit_integers()
    for library in ("cython_blas", "cython_lapack"):
        if capsule := _exports(library).get(name):
            return capsule_pointer(capsule)
    raise LookupError(f"SciPy exports no BLAS or LAPACK routine named {name!r}.")


@once
def _require_32_bit_integers() -> None:
    """SciPy can be built with 64-bit ones. LAPACK then writes its version over all of a word."""
    version = [ctypes.c_int64(-1) for _ in range(3)]
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 3)
    prototype(capsule_pointer(_exports("cython_lapack")["ilaver"]))(*version)
    if version[0].value >= 0:
        raise UnsupportedError(
            "This SciPy was built with 64-bit integers in its LAPACK for Cython, and compiled code"
            " passes 32-bit ones. Install SciPy's wheel from PyPI, or conda-forge's package."
        )


@once
def _exports(library: str) -> Any:
    """Load the extension by itself if need be, in a tenth of the time that its package takes."""
    import scipy

    name = f"scipy.linalg.{library}"
    spec = PathFinder.find_spec(name, [os.path.join(path, "linalg") for path in scipy.__path__])
    if "scipy.linalg" in sys.modules or spec is None or spec.loader is None:
        return importlib.import_module(name).__pyx_capi__
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if "scipy.linalg" not in sys.modules:
        sys.modules.pop(name, None)  # or a later import would not bind it in its package
    return module.__pyx_capi__
