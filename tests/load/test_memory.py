"""Memory stays bounded, and comes back without waiting for the collector of cycles."""

import contextlib
import gc
import sys
import tracemalloc
import weakref

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import fnad
from fnad.backends.llvm.runtime.engine import NativeCode
from tests.llvm.isolated import run_isolated
from tests.load.test_interruption import WRAPPERS

LENGTH = 1 << 16


@contextlib.contextmanager
def without_collection():
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def array_bytes():
    in_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(t.size for t in tracemalloc.take_snapshot().filter_traces([in_numpy]).traces)


@pytest.mark.parametrize("name", [*WRAPPERS, "grad of jit", "jit of grad", "graph"])
def test_no_array_outlives_a_function_that_closed_over_it(name):
    wrap = WRAPPERS.get(name) or {
        "grad of jit": lambda f: fnad.jacrev(fnad.jit(f)),
        "jit of grad": lambda f: fnad.jit(fnad.jacrev(f)),
        "graph": lambda f: lambda x: fnad.trace(f, x)(x),
    }.get(name)

    def use():
        data = np.linspace(0, 1, LENGTH)
        wrap(lambda x: x * np.sum(np.sin(np.sum(x) * data)))(np.ones(2))

    use()
    with without_collection():
        tracemalloc.start()
        try:
            use()
            assert array_bytes() < LENGTH
        finally:
            tracemalloc.stop()


def test_native_code_goes_with_its_function(monkeypatch):
    f = lambda x: fnad.lax.fori_loop(0, 3, lambda _, x: np.sort(x[x.argsort()] @ np.eye(3)), x)
    fnad.jit(f)(np.ones(3))
    made, compile_ = weakref.WeakSet(), NativeCode.__init__
    monkeypatch.setattr(
        NativeCode, "__init__", lambda code, *a, **k: made.add(code) or compile_(code, *a, **k)
    )
    with without_collection():
        compiled = fnad.jit(f)
        compiled(np.ones(3))
        assert len(made) == 1
        del compiled
        assert not made


@pytest.mark.parametrize("wrap", [fnad.jit, fnad.grad, lambda f: fnad.grad(fnad.jit(f))])
def test_a_call_keeps_neither_its_arguments_nor_its_results(wrap):
    f, x = wrap(lambda x: np.sum(np.sin(x))), np.ones(LENGTH)
    with without_collection():
        results = [f(x), f(x)]
        references = [weakref.ref(a) for a in (x, *results) if a.shape]
        del x, results
        assert not any(reference() is not None for reference in references)


def growth(action, warm_up, count):
    """How many more Python objects and resident bytes there are after `count` more actions."""
    readings = []
    for numbers in (range(warm_up), range(warm_up, warm_up + count)):
        for number in numbers:
            action(number)
        gc.collect()
        readings.append((sys.getallocatedblocks(), psutil.Process().memory_info().rss))
    return np.diff(readings, axis=0)[0]


def repeat_calls():
    x = np.ones(500)
    pick = fnad.jit(lambda x, i: {"sorted": np.sort(x), "picked": x[i]})
    gradients = [fnad.grad(f) for f in (np.sum, fnad.jit(np.linalg.norm))]

    def call(number):
        with contextlib.suppress(IndexError):
            pick(x, number % 1000)
        gradients[number % 2](x)

    objects, resident = growth(call, 1000, 10_000)
    assert objects < 500 and resident < 1 << 20, (objects, resident)


@pytest.mark.slow
def test_memory_is_flat_over_10_000_calls():
    run_isolated(repeat_calls)


def use_fresh_closures_and_shapes():
    kept = fnad.jit(lambda x: x + 1)

    def call(number):
        x = np.ones(2 + number)
        if number % 2:
            assert_allclose(kept(x), 2)
        else:
            assert_allclose(fnad.jit(lambda y: x * y + number)(1.0), 1 + number)

    count = 1800
    objects, resident = growth(call, 200, count)
    # Small caches keyed by shape fill up, and llvmlite loses 1.5 KB in each compile.
    assert resident < 5000 * count, (objects, resident)
    assert kept.cache_info().size <= 64


@pytest.mark.slow
def test_thousands_of_fresh_closures_and_shapes():
    run_isolated(use_fresh_closures_and_shapes)


def test_fresh_closures_in_an_eager_loop_share_their_code(monkeypatch):
    power = lambda scale: fnad.lax.fori_loop(0, 3, lambda _, x: x * scale, 1.0)
    power(1.5)
    monkeypatch.delattr(NativeCode, "__init__")
    assert [power(scale) for scale in (2.0, 3.0)] == [8, 27]


IMPOSSIBLE = {
    "result": lambda x, n: np.broadcast_to(x, (n, n)) + 1,
    "intermediate": lambda x, n: np.sort(np.broadcast_to(x, (n, n)) + 1)[0, 0],
    "stacked results": lambda x, n: fnad.lax.scan(lambda c, _: (c, c), x, length=n * n)[1],
}


@pytest.mark.parametrize("length", [1 << 25, 1 << 29])
@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_an_impossible_allocation_raises_memory_error(name, length):
    compiled = fnad.jit(IMPOSSIBLE[name], static_argnums=1)
    eager = lambda x, n: fnad.jvp(lambda x: IMPOSSIBLE[name](x, n), [x], [x])
    for function in (compiled, compiled, eager):
        with pytest.raises(MemoryError):
            function(1.0, length)
    assert_allclose(compiled(1.0, 2), IMPOSSIBLE[name](np.float64(1), 2))
