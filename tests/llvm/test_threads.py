import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fnad.backends.llvm.builder import IRModule, IRValue
from fnad.backends.llvm.runtime import cores, threads
from fnad.backends.llvm.runtime.engine import NativeCode, once
from tests.llvm.isolated import CAN_FORK_WITH_THREADS, run_isolated, succeeds_in_fork

TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
ROW = 5


def parallel_for(task, env, count):
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    signature(threads.parallel_for_address())(task, env, count)


@once
def tasks():
    """Tasks that count their runs: directly, by a nested loop, and through 512 KB of stack."""
    module = IRModule()
    f = module.function("void", ["ptr", "i64"])
    f.parameters[0].offset("i64", f.parameters[1]).atomic("add", f.constant("i64", 1))
    module.define("count", f, exported=True)

    f = module.function("void", ["ptr", "i64"])
    row = f.parameters[0].offset("i64", f.parameters[1] * ROW)
    count = IRValue(f, "ptr", "@count")
    f.call("void", threads.parallel_for_address(), count, row, f.constant("i64", ROW))
    module.define("nested", f, exported=True)

    f = module.function("void", ["ptr", "i64"])
    stack = f.allocate("i64", 1 << 16)
    with f.loop(0, 1 << 16, 64) as i:
        stack.offset("i64", i).atomic_store(i)
    f.call("void", "count", *f.parameters)
    module.define("deep", f, exported=True)
    return NativeCode(module)


def runs_each_once(count, task="count", width=1):
    runs = np.zeros(max(count, 0) * width + 2, np.int64)
    parallel_for(tasks().address(task), runs[1:].ctypes.data, count)
    return runs[0] == runs[-1] == 0 and np.all(runs[1:-1] == 1)


def check_every_index_runs_once():
    for count in [-1, *range(40), 10_000] * 20:
        assert runs_each_once(count)
    assert runs_each_once(9, "nested", ROW)
    assert runs_each_once(200, "deep")
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(runs_each_once, range(1000)))


def all_threads_take_part():
    """Each task waits for all the others, so this needs every worker awake."""
    barrier = threading.Barrier(threads.thread_count(), timeout=30)
    parallel_for(TASK(lambda env, index: barrier.wait()), None, barrier.parties)
    return not barrier.broken


def check_pool(size):
    assert threads.thread_count() == size
    check_every_index_runs_once()
    for _ in range(3):
        assert all_threads_take_part()
        time.sleep(0.02)  # the workers fall asleep
    if CAN_FORK_WITH_THREADS:
        assert succeeds_in_fork(lambda: runs_each_once(1000) and all_threads_take_part())
    assert all_threads_take_part()


def test_every_index_runs_once():
    check_every_index_runs_once()


@pytest.mark.parametrize("size", [1, 6])
def test_a_pool_sleeps_wakes_forks_and_exits(size):
    run_isolated(check_pool, size, FNAD_NUM_THREADS=str(size))


@pytest.mark.parametrize("text", ["0", "-2", "two", "1.5", "99999"])
def test_a_bad_thread_count_is_refused(monkeypatch, text):
    monkeypatch.setenv("FNAD_NUM_THREADS", text)
    with pytest.raises(ValueError, match="FNAD_NUM_THREADS"):
        threads.thread_count.__wrapped__()


@pytest.mark.parametrize(
    ("own", "launcher", "quota", "ranks", "expected"),
    [
        (8, 8, 99, 1, 8),
        (2, 8, 99, 1, 2),
        (8, 8, 3, 1, 3),
        (8, 8, 99, 4, 2),
        (2, 8, 99, 4, 2),
        (2, 2, 99, 4, 1),
    ],
)
def test_the_ranks_of_a_host_share_its_cores(monkeypatch, own, launcher, quota, ranks, expected):
    def affinity(process):
        return range(launcher if process else own)

    monkeypatch.delenv("FNAD_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", str(ranks))
    monkeypatch.setattr(os, "sched_getaffinity", affinity, raising=False)
    monkeypatch.setattr(os, "getppid", lambda: 1)
    monkeypatch.setattr(cores, "_container_quota", lambda: quota)
    assert threads.thread_count.__wrapped__() == expected
