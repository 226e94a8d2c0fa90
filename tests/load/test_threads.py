import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnad
from tests.llvm.isolated import run_isolated

THREADS = 8


def on_every_thread(work):
    """Start together, and switch between the threads far more often than Python would."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def start(number):
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(start, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def softmax_rows(x, w):
    y = np.exp(np.sort(x @ w, axis=1))  # A product, a library call, and scratch memory.
    return y / y.sum(axis=1, keepdims=True)


def call_one_and_trace_others(rounds):
    shared, w = [], np.random.default_rng(0).uniform(size=(16, 64))

    def work(number):
        shared.append(fnad.jit(softmax_rows))
        rng = np.random.default_rng(number)
        for _ in range(rounds):
            for rows in [2, 2, 600, 600, 3 + number % 2] * 4:
                x = rng.uniform(size=(rows, 16))
                assert_allclose(shared[0](x, w), softmax_rows(x, w))
            scale, v = rng.uniform(), rng.uniform(size=3)
            own = lambda v, scale=scale: fnad.lax.fori_loop(0, 2, lambda _, y: y * scale, v * v)
            transform = [fnad.jit, lambda f: f][number % 2]
            assert_allclose(transform(fnad.vmap(fnad.grad(own)))(v), 2 * v * scale**2)

    on_every_thread(work)
    assert shared[0].cache_info().size == 4


def test_eight_threads_call_one_function_and_trace_others():
    call_one_and_trace_others(rounds=1)


@pytest.mark.slow
def test_the_same_as_the_first_use_of_fnad_in_a_process():
    run_isolated(call_one_and_trace_others, 3)


def test_threads_never_share_the_scratch_memory_of_a_call():
    """With no GIL, the launcher's steps interleave too. Sizes differ, so blocks are replaced."""
    compiled = fnad.jit(lambda x: np.sum(np.cumsum(x)[::-1] * x))

    def work(number):
        x = np.full(3000 + 2000 * (number % 2), number + 1.0)
        return {compiled(x) for _ in range(500)} == {compiled.__wrapped__(x)}

    assert all(on_every_thread(work))


def test_threads_differentiate_one_compiled_function():
    shared = fnad.jit(lambda x: np.sum(np.sin(x) ** 2))
    xs = np.random.default_rng(0).uniform(size=(THREADS, 5))
    assert_allclose(on_every_thread(lambda i: fnad.grad(shared)(xs[i])), np.sin(2 * xs))


def test_an_error_reaches_only_the_thread_that_caused_it():
    x, pick = np.arange(40_000.0), fnad.jit(lambda x, i: np.sqrt(x + x[i]).sum())
    want = pick(x, 1)

    def work(number):
        for _ in range(30):
            if number % 2:
                with pytest.raises(IndexError, match=str(50_000 + number)):
                    pick(x, 50_000 + number)
            else:
                assert pick(x, 1) == want

    on_every_thread(work)


def test_a_block_holds_only_on_its_own_thread():
    slope = lambda: fnad.grad(lambda x: np.where(x > 0, x * x, np.nan))(3.0)

    def paused(x):
        with fnad.no_grad(), fnad.debug_nans(), ThreadPoolExecutor(1) as pool:
            assert pool.submit(slope).result() == 6
        return x

    assert fnad.grad(paused)(1.0) == 1


def hungry_for_stack():
    """Loops with many small buffers, long rows, and the library routines."""

    def many_carries(xs):
        step = lambda _, xs: [np.tanh(a + b) for a, b in zip(xs, [*xs[1:], xs[0]])]
        return sum(fnad.lax.fori_loop(0, 3, step, list(xs)))

    def long_rows(x):
        for _ in range(4):
            x = np.exp(x - x.max(axis=1, keepdims=True))
            x = x / x.sum(axis=1, keepdims=True)
        return x

    def matrices(a):
        return np.linalg.solve(a @ a.T + np.eye(len(a)), np.linalg.cholesky(a.T @ a + np.eye(300)))

    rng = np.random.default_rng(0)
    cases = {many_carries: (40, 32), long_rows: (3, 200_000), matrices: (300, 300)}
    for function, shape in cases.items():
        x = rng.uniform(size=shape)
        assert_allclose(fnad.jit(function)(x), function(x), atol=1e-8)


def on_a_thread(stack_bytes):
    threading.stack_size(stack_bytes)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hungry_for_stack).result()


@pytest.mark.slow
@pytest.mark.parametrize("stack_bytes", [0, 512 << 10], ids=["default", "small"])
def test_compiled_code_fits_the_stack_of_a_thread(stack_bytes):
    run_isolated(on_a_thread, stack_bytes, OPENBLAS_NUM_THREADS="1")
