"""Finds the C functions behind SciPy's special ufuncs, so that compiled loops can call them."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache, partial

from fnad.backends.llvm.builder import Value
from fnad.backends.llvm.elementary.arithmetic import in_double
from fnad.backends.llvm.elementary.library import on_each_lane
from fnad.core.primitive import PRIMITIVES
from fnad.primitives.special.scipy_ufuncs import ORIGINS, scipy_ufunc

# Prototypes of our own, as setting `restype` on `ctypes.pythonapi` would affect other libraries.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def scalar_address(primitive_name: str) -> int | None:
    """The address of `double f(double, ..., int skip_dispatch)` for a primitive, if it has one.

    It takes one double for each operand, and then Cython's `skip_dispatch`, for which pass an
    i32 0. It needs no GIL. It serves real operands only; widen float32 ones, as SciPy does.
    """
    origin = ORIGINS.get(PRIMITIVES[primitive_name])
    if origin is None or origin.result is not None:
        return None
    exports = importlib.import_module("scipy.special.cython_special").__pyx_capi__
    doubles = "double, " * scipy_ufunc(origin.function).nin
    wanted = f"double ({doubles}int __pyx_skip_dispatch)".encode()
    for name, capsule in exports.items():
        # Cython names each version of a generic function __pyx_fuse_0_1name, or the like.
        plain = name.removeprefix("__pyx_fuse").lstrip("_0123456789")
        if plain == origin.function and _capsule_name(capsule) == wanted:
            return int(_capsule_pointer(capsule, wanted))
    return None


def call_special(primitive_name: str, *operands: Value) -> Value:
    """Apply SciPy's function to each lane."""
    address = scalar_address(primitive_name)
    assert address

    def call(*doubles: Value) -> Value:
        function = doubles[0].function
        return function.call("double", address, *doubles, function.constant("i32", 0))

    return on_each_lane(primitive_name, partial(in_double, call), *operands)
