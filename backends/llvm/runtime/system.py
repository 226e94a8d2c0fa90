"""All that differs between operating systems: the C library, threads, the clock, and forking.

Signals need nothing here. CPython notes them on every system, and generated code asks it.
"""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fnad.backends.llvm.builder import IRFunction, IRValue

# It has 32 bits on Windows.
C_LONG = f"i{8 * ctypes.sizeof(ctypes.c_long)}"

_STACK_BYTES = 4 << 20
_NANOSECONDS_IN_A_SECOND = 1_000_000_000

# `start(routine, argument)` emits the start of a thread, and gives its handle, or 0 if refused.
StartThread = Callable[[IRValue, IRValue], IRValue]

if sys.platform == "win32":
    _STACK_SIZE_IS_A_RESERVATION = 0x10000

    def _libraries() -> list[ctypes.CDLL]:
        return [ctypes.CDLL("ucrtbase"), ctypes.CDLL("kernel32")]

    def at_fork(**handlers: Callable[[], object]) -> None:
        """Windows cannot fork."""

    def yield_core() -> None:
        time.sleep(0)

    def peak_resident_bytes() -> int:
        import psutil

        return int(psutil.Process().memory_info().peak_wset)

    def nanoseconds(function: IRFunction) -> IRValue:
        """Read the monotonic clock."""
        count, frequency = function.allocate("i64"), function.allocate("i64")
        function.call_external("i32", "QueryPerformanceCounter", count)
        function.call_external("i32", "QueryPerformanceFrequency", frequency)
        ticks, per_second = count.load("i64"), frequency.load("i64")
        fraction = ticks % per_second * _NANOSECONDS_IN_A_SECOND / per_second
        return ticks / per_second * _NANOSECONDS_IN_A_SECOND + fraction

    def offer_core(function: IRFunction) -> None:
        function.call_external("i32", "SwitchToThread")

    @contextmanager
    def starting_threads(f: IRFunction) -> Iterator[StartThread]:
        null, size = f.constant("ptr", 0), f.constant("i64", _STACK_BYTES)
        flags = f.constant("i32", _STACK_SIZE_IS_A_RESERVATION)
        yield lambda routine, argument: f.call_external(
            "i64", "CreateThread", null, size, routine, argument, flags, null
        )

    def log_gamma(x: IRValue) -> IRValue:
        return x.function.call_external("double", "lgamma", x)

else:
    at_fork, yield_core = os.register_at_fork, os.sched_yield

    def _libraries() -> list[ctypes.CDLL]:
        return [ctypes.CDLL(None)]

    def peak_resident_bytes() -> int:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def nanoseconds(function: IRFunction) -> IRValue:
        """Read the monotonic clock."""
        now = function.allocate("i64", 2)
        clock = function.constant("i32", time.CLOCK_MONOTONIC)
        function.call_external("i32", "clock_gettime", clock, now)
        return now.load("i64") * _NANOSECONDS_IN_A_SECOND + now.offset("i64", 1).load("i64")

    def offer_core(function: IRFunction) -> None:
        function.call_external("i32", "sched_yield")

    @contextmanager
    def starting_threads(f: IRFunction) -> Iterator[StartThread]:
        attributes, blocked, previous, handle = (f.allocate("i64", 32) for _ in range(4))
        set_mask, size = f.constant("i32", signal.SIG_SETMASK), f.constant("i64", _STACK_BYTES)
        f.call_external("i32", "pthread_attr_init", attributes)
        f.call_external("i32", "pthread_attr_setstacksize", attributes, size)
        # New threads inherit this mask, which leaves signals to the threads that Python knows.
        f.call_external("i32", "sigfillset", blocked)
        f.call_external("i32", "pthread_sigmask", set_mask, blocked, previous)

        def start(routine: IRValue, argument: IRValue) -> IRValue:
            error = f.call_external("i32", "pthread_create", handle, attributes, routine, argument)
            return error.equals(0).select(handle.load("i64"), 0)

        yield start
        f.call_external("i32", "pthread_sigmask", set_mask, previous, f.constant("ptr", 0))
        f.call_external("i32", "pthread_attr_destroy", attributes)

    def log_gamma(x: IRValue) -> IRValue:
        # Plain lgamma writes the sign to a global, which threads would share.
        return x.function.call_external("double", "lgamma_r", x, x.function.allocate("i32"))


@functools.cache
def c_function(name: str) -> int | None:
    """The address of a function of the C library or the system, if there is one by that name."""
    found = (getattr(library, name) for library in _libraries() if hasattr(library, name))
    return next((ctypes.cast(function, ctypes.c_void_p).value for function in found), None)
