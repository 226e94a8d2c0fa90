import ctypes
import gc
import pickle
import signal
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fnad.backends.llvm.builder import IRModule
from fnad.backends.llvm.runtime.engine import NativeCode
from fnad.backends.llvm.runtime.launcher import HUGE_BYTES, WASTEFUL_CALLS, make_launcher
from fnad.backends.llvm.runtime.python_api import call_python, check_signals

F64 = np.dtype("float64")
either_gil = pytest.mark.parametrize("release_gil", [False, True])


def launcher(body, inputs=(), outputs=(), arena_bytes=0, release_gil=False, keep=None):
    """`body(f, table)` writes the entry, and returns its failure flag or None."""
    module = IRModule()
    f = module.function("i32", ["ptr"])
    failed = body(f, *f.parameters) or f.constant("i1", 0)
    module.define("entry", f, failed.convert("zext", "i32"), exported=True)
    code = NativeCode(module)
    entry = code.address("entry")
    return make_launcher(entry, inputs, outputs, arena_bytes, (code, keep), release_gil)


def nothing(f, table):
    return None


def calling(callee, **options):
    """A launcher whose entry passes its table to `callee`."""
    return launcher(lambda f, table: call_python(f, callee, table), keep=callee, **options)


def pointers(table, count):
    return list((ctypes.c_void_p * count).from_address(table))


def double_and_sum(f, table):
    x, doubled, total, arena = (table.offset("ptr", i).load("ptr") for i in range(4))
    arena.store(f.constant("double", 0))
    with f.loop(0, 6000) as i:
        value = x.offset("double", i).load("double")
        doubled.offset("double", i).store(value * 2)
        arena.atomic_store(arena.atomic_load("double") + value)
    total.store(arena.load("double"))


@either_gil
def test_results_are_fresh_arrays_and_scalars_on_any_thread(release_gil):
    spec = ((2, 3000), F64)
    run = launcher(double_and_sum, [spec], [spec, ((), F64)], 8, release_gil)
    inputs = [np.arange(6000.0).reshape(2, 3000) + n for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: run([x]), inputs))
    for x, (doubled, total) in zip(inputs, results):
        np.testing.assert_array_equal(doubled, 2 * x, strict=True)
        assert doubled.flags.owndata and doubled.flags.writeable
        assert type(total) is np.float64 and total == x.sum()


def test_only_plain_matching_arrays_are_taken():
    run, good = launcher(nothing, [((2, 3), F64)]), np.ones((2, 3))
    assert run([good]) == run([np.broadcast_to(good, (2, 3))]) == []
    refused = [
        np.ones((3, 2)),
        np.ones((2, 3, 1)),
        np.ones(2),
        np.ones((3, 2)).T,
        np.ones((2, 6))[:, ::2],
        np.zeros(49, np.uint8)[1:].view(F64).reshape(2, 3),
        good.astype(np.int64),
        good.astype(F64.newbyteorder()),
        np.ma.array(good),
        good.tolist(),
        np.float64(1),
        None,
    ]
    assert [run([x]) for x in refused] == [None] * len(refused)
    assert run([]) is run([good, good]) is run((good,)) is None


def test_equal_dtypes_need_not_be_identical():
    from ml_dtypes import bfloat16

    run = launcher(nothing, [((1,), np.dtype("l")), ((1,), F64), ((), np.dtype(bfloat16))])
    twin = "q" if np.dtype("q") == np.dtype("l") else "i"  # A long has 32 bits on Windows.
    arrays = [np.ones(1, twin), np.ones(1), np.ones((), bfloat16)]
    assert run(arrays) == run(pickle.loads(pickle.dumps(arrays))) == []
    assert run([*arrays[:2], np.zeros((), "V2")]) is run([*arrays[:2], np.ones((), "e")]) is None


def test_the_table_holds_thousands_of_inputs_then_outputs_then_the_arena():
    arrays, seen = [np.ones(n % 3) for n in range(5000)], []
    inputs = [(x.shape, F64) for x in arrays]
    run = calling(lambda t: seen.extend(pointers(t, 5002)), inputs=inputs, outputs=[((2,), F64)])
    results = run(arrays)
    assert seen[:-1] == [x.ctypes.data for x in arrays + results]
    assert seen[-1] % 64 == 0


def test_the_arena_is_reused_but_not_by_a_nested_call():
    arenas = []
    inner = calling(lambda table: arenas.extend(pointers(table, 1)), arena_bytes=1000)
    outer = calling(lambda table: (arenas.extend(pointers(table, 1)), inner([])), arena_bytes=1000)
    for run in (inner, inner, outer):
        run([])
    assert arenas[0] == arenas[1] == arenas[2]
    assert abs(arenas[3] - arenas[2]) >= 1000


@pytest.fixture
def bytes_held():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_a_huge_arena_is_kept_only_while_in_use(bytes_held):
    huge, small = launcher(nothing, arena_bytes=2 * HUGE_BYTES), launcher(nothing)
    huge([])
    assert bytes_held() < HUGE_BYTES
    huge([])
    assert bytes_held() > HUGE_BYTES
    for _ in range(WASTEFUL_CALLS):
        small([])
    assert bytes_held() < HUGE_BYTES


@pytest.mark.parametrize(
    "options", [{"arena_bytes": 1 << 70}, {"outputs": [((3,), F64), ((1 << 58,), F64)]}]
)
def test_an_impossible_size_raises(options):
    with pytest.raises(MemoryError):
        launcher(nothing, **options)([])
    assert launcher(nothing, arena_bytes=100)([]) == []


@either_gil
def test_an_exception_propagates_and_frees_the_outputs(release_gil, bytes_held):
    run = calling(lambda table: {}["key"], outputs=[((1 << 22,), F64)], release_gil=release_gil)
    with pytest.raises(KeyError, match="key"):
        run([])
    assert bytes_held() < 1 << 24


def test_calls_keep_no_references():
    dtype = np.dtype("float64", metadata={"own": "object"})
    x, result = np.ones(3, dtype), object()
    run = calling(
        lambda table: result, inputs=[((3,), dtype)], outputs=[((3,), dtype), ((), dtype)]
    )
    before = [sys.getrefcount(item) for item in (x, dtype, result)]
    for _ in range(100):
        run([x])
        run([x[1:]])
    assert [sys.getrefcount(item) for item in (x, dtype, result)] == before


def test_a_launcher_keeps_its_code_alive_and_no_longer():
    kept = np.ones(1)
    reference, run = weakref.ref(kept), launcher(nothing, keep=kept)
    del kept
    gc.collect()
    assert reference() is not None
    del run
    assert reference() is None


@either_gil
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that takes no GIL")
def test_a_signal_stops_an_endless_loop(release_gil):
    def endless(f, table):
        with f.repeat() as stop_if:
            stop_if(check_signals(f))
        return f.constant("i1", 1)

    run = launcher(endless, release_gil=release_gil)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            run([])
    finally:
        signal.signal(signal.SIGVTALRM, previous)
