"""CPython's C API: finds its functions, and emits calls to them."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fnad.backends.llvm.builder import IRFunction, IRValue
from fnad.backends.llvm.runtime.system import nanoseconds
from fnad.backends.llvm.symbols import Instance, locates

_NANOSECONDS_BETWEEN_SIGNAL_CHECKS = 50_000_000
_signal_check_due = ctypes.c_int64()


@locates
def _signal_check_due_address() -> int:
    return ctypes.addressof(_signal_check_due)


@locates
def api_address(name: str) -> int:
    """The address of a function of CPython's C API."""
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def capsule_name(capsule: object) -> bytes | None:
    """The name of a `PyCapsule`. For a function that Cython exports, it is the C signature."""
    # A prototype of our own, as setting `restype` on `ctypes.pythonapi` would affect everybody.
    prototype = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    name: bytes | None = prototype(api_address("PyCapsule_GetName"))(capsule)
    return name


def capsule_pointer(capsule: object) -> int:
    """The address that a `PyCapsule` holds."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(prototype(api_address("PyCapsule_GetPointer"))(capsule, capsule_name(capsule)))


def call_api(function: IRFunction, returns: str, name: str, *arguments: IRValue) -> IRValue:
    """Call a function of CPython's C API. Most need the GIL."""
    return function.call(returns, api_address(name), *arguments)


@contextmanager
def holding_gil(function: IRFunction) -> Iterator[None]:
    state = call_api(function, "i32", "PyGILState_Ensure")
    yield
    call_api(function, "void", "PyGILState_Release", state)


def call_python(
    function: IRFunction, callee: Callable[[int], object], argument: IRValue
) -> IRValue:
    """Call `callee` with a pointer or an i64, as an int. Returns whether it raised.

    It must run on the thread that Python called, which need not hold the GIL. An exception is left
    set, so the code must then return a failure.
    """
    module = function.module
    if "call_python" not in module.definitions:
        f = module.function("i1", ["ptr", "ptr"])
        result = f.variable(f.constant("ptr", 0))
        with holding_gil(f):
            number = call_api(f, "ptr", "PyLong_FromVoidPtr", f.parameters[1])
            with f.when(number.differs(0)):
                result.set(call_api(f, "ptr", "PyObject_CallOneArg", f.parameters[0], number))
            call_api(f, "void", "Py_DecRef", number)
            call_api(f, "void", "Py_DecRef", result.get())
        module.define("call_python", f, result.get().equals(0))
    address = argument if argument.type == "ptr" else argument.convert("inttoptr", "ptr")
    return function.call("i1", "call_python", function.symbol(Instance(callee)), address)


def check_signals(function: IRFunction) -> IRValue:
    """Run Python's signal handlers. Returns whether one raised, as `call_python` does.

    Waiting for the GIL can take milliseconds, so most calls only read the clock.
    """
    module = function.module
    if "check_signals" not in module.definitions:
        f = module.function("i1", [])
        due = f.constant("ptr", _signal_check_due_address())
        with f.when(nanoseconds(f) < due.atomic_load("i64")):
            f.leave(f.constant("i1", 0))
        with holding_gil(f):
            status = call_api(f, "i32", "PyErr_CheckSignals")
        due.atomic_store(nanoseconds(f) + _NANOSECONDS_BETWEEN_SIGNAL_CHECKS)
        module.define("check_signals", f, status.differs(0))
    return function.call("i1", "check_signals")
