"""A pool of native threads, which generated code calls without the GIL.

Each thread has a slot, where the caller posts a contiguous share of the indices. A thread claims
indices from its own slot and then from the others, so all the work gets done even if a worker
wakes late or never.

Three orderings matter on a processor that reorders memory accesses, as Arm does:

- A slot's task is written before `remaining` is released, and read after a claim has acquired it.
- A task's results are written before its thread counts down `pending`, which the caller acquires.
- The caller writes `remaining` and then reads `asleep`, and a worker does the reverse. Release and
  acquire would let both read the old value, and the worker sleep on, so each has a full fence.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue, Record
from fnad.backends.llvm.runtime.cores import thread_count
from fnad.backends.llvm.runtime.engine import NativeCode, host, once
from fnad.backends.llvm.runtime.python_api import call_api
from fnad.backends.llvm.runtime.system import at_fork, nanoseconds, offer_core, starting_threads
from fnad.backends.llvm.symbols import locates

__all__ = ["in_parallel", "parallel_for_address", "thread_count"]

_SPIN_NANOSECONDS = 500_000
_PAUSES_BETWEEN_YIELDS = 256

# The pool's memory is a row of cache lines, each written by different threads.
_LINE = 128
_CONTROL_LINE, _PENDING_LINE, _FIRST_SLOT_LINE = range(3)
_CONTROL = {"busy": "i64", "started": "i64", "caller_core": "i64"}
_SLOT = {
    "remaining": "i64",  # the share still unclaimed is range(stop - remaining, stop)
    "stop": "i64",
    "task": "ptr",
    "env": "ptr",
    "asleep": "i64",
    "alarm": "ptr",  # a lock of CPython's, which is a semaphore on every platform
    "handle": "i64",  # the thread, or 0 if the system refused it
}
_CORE_SET_BYTES = 128


@locates
def parallel_for_address() -> int:
    """The address of `void parallel_for(ptr task, ptr env, i64 count)`.

    It runs `void task(ptr env, i64 index)` for each index in `range(count)`, and returns when all
    are done. While the pool is busy, as in a nested call, the caller runs them alone.
    """
    return _pool().address("parallel_for")


def in_parallel(function: IRFunction, task: str, pointers: Sequence[IRValue], count: int) -> None:
    """Emit a `parallel_for` of the module's function `task`, whose `env` lists `pointers`."""
    arguments = function.array_of(pointers), function.constant("i64", count)
    function.call("void", parallel_for_address(), IRValue(function, "ptr", f"@{task}"), *arguments)


@once
def _pool() -> NativeCode:
    module, threads = IRModule(), thread_count()
    for define in (_define_wake, _define_work, _define_worker, _define_start):
        define(module, threads)
    _define_parallel_for(module, threads)
    _define_reset(module, threads)
    code = NativeCode(module, optimise=False)
    at_fork(after_in_child=ctypes.CFUNCTYPE(None)(code.address("reset")))
    return code


def _line(function: IRFunction, index: IRValue | int) -> IRValue:
    pool = function.static("pool", (_FIRST_SLOT_LINE + thread_count()) * _LINE)
    return pool.offset("i8", index * _LINE)


def _slot(thread: IRValue) -> Record:
    return Record(_line(thread.function, thread + _FIRST_SLOT_LINE), _SLOT)


def _has_work(slot: Record) -> IRValue:
    return slot.address("remaining").atomic_load("i64") > 0


@contextmanager
def _spinning(function: IRFunction) -> Iterator[None]:
    """Run the enclosed check for some microseconds, then offer the core to other threads."""
    with function.loop(0, _PAUSES_BETWEEN_YIELDS):
        yield
        if host().is_arm:
            function.call_external("void", "llvm.aarch64.isb", function.constant("i32", 15))
        else:
            function.call_external("void", "llvm.x86.sse2.pause")
    offer_core(function)


def _define_wake(module: IRModule, threads: int) -> None:
    """`wake(thread)` wakes a worker that is asleep with work in its slot."""
    f = module.function("void", ["i64"])
    (thread,) = f.parameters
    slot = _slot(thread)
    asleep = slot.address("asleep")
    with (
        f.when(thread < threads),
        f.when(asleep.atomic_load("i64").differs(0) & _has_work(slot)),
        f.when(asleep.atomic("xchg", f.constant("i64", 0)).differs(0)),
    ):
        call_api(f, "void", "PyThread_release_lock", slot["alarm"])
    module.define("wake", f)


def _define_work(module: IRModule, threads: int) -> None:
    """`work(thread)` runs tasks until none is left to claim."""
    f = module.function("void", ["i64"])
    (thread,) = f.parameters
    for child in (1, 2):  # waking is slow, so it spreads down a tree
        f.call("void", "wake", thread * 2 + child)
    done = f.variable(f.constant("i64", 0))
    with f.loop(0, threads) as distance:
        slot = _slot((thread + distance) % threads)
        with f.repeat() as stop_if:
            stop_if(~_has_work(slot))
            remaining = slot.address("remaining").atomic("sub", f.constant("i64", 1))
            stop_if(remaining <= 0)
            # The loop can't end before this claim is reported, so the slot now stays as it is.
            f.call("void", slot["task"], slot["env"], slot["stop"] - remaining)
            done.set(done.get() + 1)
    with f.when(done.get() > 0):
        _line(f, _PENDING_LINE).atomic("sub", done.get())
    module.define("work", f)


def _define_worker(module: IRModule, threads: int) -> None:
    f = module.function("ptr", ["ptr"])
    thread = f.parameters[0].convert("ptrtoint", "i64")
    slot = _slot(thread)
    idle_since = f.variable(nanoseconds(f))
    with f.repeat():
        with _spinning(f), f.when(_has_work(slot)):
            f.call("void", "work", thread)
            idle_since.set(nanoseconds(f))
        with f.when(nanoseconds(f) - idle_since.get() > _SPIN_NANOSECONDS):
            slot.address("asleep").atomic("xchg", f.constant("i64", 1))
            f.instruct("fence seq_cst")
            f.call("void", "wake", thread)  # in case work was posted just before
            call_api(f, "i32", "PyThread_acquire_lock", slot["alarm"], f.constant("i32", 1))
            idle_since.set(nanoseconds(f))
    module.define("worker", f, f.constant("ptr", 0))


def _define_start(module: IRModule, threads: int) -> None:
    """`start()` creates the workers. If the system refuses one, the others do its share."""
    f = module.function("void", [])
    with starting_threads(f) as start, f.loop(1, threads) as thread:
        _slot(thread)["alarm"] = alarm = call_api(f, "ptr", "PyThread_allocate_lock")
        with f.when(alarm.differs(0)):
            call_api(f, "i32", "PyThread_acquire_lock", alarm, f.constant("i32", 1))
            worker, argument = IRValue(f, "ptr", "@worker"), thread.convert("inttoptr", "ptr")
            _slot(thread)["handle"] = start(worker, argument)
    module.define("start", f)


def _keep_workers_off_this_core(control: Record, threads: int) -> None:
    """Let the workers run on any of the caller's cores but the one that it is on.

    If no core is idle, Linux wakes a thread on that of its waker, and the two then take turns.
    That is so for a while after each call to NumPy's BLAS, whose idle threads spin.
    """
    f = control.pointer.function
    core = f.call_external("i32", "sched_getcpu").convert("zext", "i64")
    with f.when(control["caller_core"].differs(core + 1) & (core < 8 * _CORE_SET_BYTES)):
        control["caller_core"] = core + 1
        cores, size = f.allocate("i8", _CORE_SET_BYTES), f.constant("i64", _CORE_SET_BYTES)
        error = f.call_external("i32", "sched_getaffinity", f.constant("i32", 0), size, cores)
        word = cores.offset("i64", core >> 6)
        word.store(word.load("i64") & ~(f.constant("i64", 1) << (core & 63)))
        with f.when(error.equals(0)), f.loop(1, threads) as thread:
            handle = _slot(thread)["handle"]
            with f.when(handle.differs(0)):  # An empty set is refused, and nothing changes.
                f.call_external("i32", "pthread_setaffinity_np", handle, size, cores)


def _define_parallel_for(module: IRModule, threads: int) -> None:
    f = module.function("void", ["ptr", "ptr", "i64"])
    task, env, count = f.parameters
    control, pending = Record(_line(f, _CONTROL_LINE), _CONTROL), _line(f, _PENDING_LINE)
    zero, one = f.constant("i64", 0), f.constant("i64", 1)
    sharers = count.intrinsic("smin", threads)
    with f.when(sharers > 1), f.when(control.address("busy").atomic("xchg", one).equals(0)):
        with f.when(control["started"].equals(0)):
            control["started"] = 1
            f.call("void", "start")
        if sys.platform == "linux":
            _keep_workers_off_this_core(control, threads)
        pending.atomic_store(count)
        with f.loop(0, sharers) as step:
            thread = sharers - 1 - step  # children before the parents that wake them
            slot, stop = _slot(thread), (thread + 1) * count / sharers
            slot["stop"], slot["task"], slot["env"] = stop, task, env
            slot.address("remaining").atomic_store(stop - thread * count / sharers)
        f.instruct("fence seq_cst")
        f.call("void", "work", zero)
        with f.repeat(), _spinning(f), f.when(pending.atomic_load("i64").equals(0)):
            control.address("busy").atomic_store(zero)
            f.leave()
    with f.loop(0, count) as index:
        f.call("void", task, env, index)
    module.define("parallel_for", f, exported=True)


def _define_reset(module: IRModule, threads: int) -> None:
    """`reset()` is for a forked child, which has no workers. Its first loop starts new ones."""
    f = module.function("void", [])
    size = f.constant("i64", (_FIRST_SLOT_LINE + threads) * _LINE)
    f.call_external("ptr", "memset", _line(f, 0), f.constant("i32", 0), size)
    module.define("reset", f, exported=True)
