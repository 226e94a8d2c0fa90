"""Lets Ctrl-C stop a long kernel, on all of its threads.

Only the thread that Python called can run a signal's handler. It marks the kernel's status, which
the other threads watch.
"""

from __future__ import annotations

from fnad.backends.compiler.plan_ir import Kernel
from fnad.backends.llvm.builder import IRFunction, IRValue
from fnad.backends.llvm.runtime.python_api import call_api, check_signals
from fnad.backends.llvm.runtime.system import C_LONG

# The status of a kernel that a handler has stopped. Its exception is set already.
INTERRUPTED = -1
# This much work takes some tenths of a second.
_LEAST_LONG_WORK = 1 << 32


def may_take_long(kernel: Kernel) -> bool:
    return kernel.work >= _LEAST_LONG_WORK


def _thread(function: IRFunction) -> IRValue:
    ident = call_api(function, C_LONG, "PyThread_get_thread_ident")
    return ident if ident.type == "i64" else ident.convert("zext", "i64")


def note_calling_thread(status: IRValue) -> None:
    """Call this before the kernel. It borrows the place of a failed check's first witness."""
    status.offset("i64", 1).store(_thread(status.function))


def leave_on_signal(status: IRValue) -> None:
    function = status.function
    with function.when(status.atomic_load("i64").differs(0), rarely=True):
        function.leave(function.constant("i1", 1))
    is_caller = _thread(function).equals(status.offset("i64", 1).load("i64"))
    with function.when(is_caller), function.when(check_signals(function), rarely=True):
        status.atomic_store(function.constant("i64", INTERRUPTED))
        function.leave(function.constant("i1", 1))
