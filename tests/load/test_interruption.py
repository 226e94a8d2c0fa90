"""An exception or Ctrl-C, wherever it comes, leaves fnad as good as new."""

import contextlib
import functools
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnad
from fnad.core.tracing import EVAL, context
from tests.llvm.isolated import needs_linux, run_isolated

X = np.array([0.5, 1.0])
# Of the functions that a first call goes through, one in this many is interrupted.
STRIDE = 12


def assert_clean():
    assert context.trace is EVAL
    assert context.source is None
    assert type(fnad.numpy.zeros(2)) is np.ndarray
    assert fnad.grad(lambda x: x * x)(3.0) == 6


def in_a_block(block):
    def wrap(f):
        def call(x):
            with block():
                return f(x)

        return call

    return wrap


def as_a_backward_rule(f):
    identity = fnad.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (f(g),))
    return lambda x: fnad.vjp(identity, x)[1](x)[0]


WRAPPERS = {
    "jit": fnad.jit,
    "vmap": fnad.vmap,
    "forward": fnad.jacfwd,
    "reverse": fnad.jacrev,
    "checkpoint": lambda f: fnad.jacrev(fnad.checkpoint(f)),
    "autocast": lambda f: fnad.autocast(f, np.float16),
    "scan": lambda f: lambda x: fnad.lax.map(f, x),
    "cond": lambda f: fnad.jit(lambda x: fnad.lax.cond(x[0] > 0, f, np.cos, x)),
    "incremental": fnad.incremental,
    "rule": as_a_backward_rule,
    "tape": in_a_block(fnad.Tape),
    "no_grad": in_a_block(fnad.no_grad),
    "debug_nans": in_a_block(fnad.debug_nans),
}


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("name", WRAPPERS)
def test_the_function_raises(name, error):
    errors = [error]

    def sine(x):
        y = np.sin(x)
        if errors:
            raise errors.pop()
        return y

    function = WRAPPERS[name](sine)
    with pytest.raises(error):
        function(X)
    assert_clean()
    assert_allclose(function(X), WRAPPERS[name](np.sin)(X))


@contextlib.contextmanager
def interrupting(chosen):
    """Raise where Python would for Ctrl-C: on entering a function, the first that is `chosen`."""

    def on_call(frame, event, _):
        if frame.f_globals.get("__name__", "").startswith("fnad.") and chosen(frame):
            sys.settrace(earlier)
            raise KeyboardInterrupt

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)


def calls_in(action):
    codes = []
    with interrupting(lambda frame: codes.append(frame.f_code)):
        action()
    return codes


def interrupt(action, place):
    calls = itertools.count()
    with contextlib.suppress(KeyboardInterrupt), interrupting(lambda _: next(calls) == place):
        action()


def make_gradient():
    return fnad.jit(fnad.grad(lambda x: np.sum(fnad.lax.map(np.sin, x))))


def check_interruptions(make, choose):
    """Interrupt the first call of a new `make()` at each place that is chosen among the calls."""
    want = make()(X)
    places = choose(calls_in(functools.partial(make(), X)))
    assert places
    for place in places:
        function = make()
        interrupt(functools.partial(function, X), place)
        assert_clean()
        with ThreadPoolExecutor(1) as pool:  # Which would wait for any lock that this one kept.
            assert_allclose(pool.submit(function, X).result(60), want)


@pytest.mark.parametrize("name", ["jit", "vmap", "reverse", "checkpoint", "scan", "incremental"])
def test_ctrl_c_on_the_way_out_of_a_trace(name):
    check_interruptions(
        lambda: WRAPPERS[name](np.sin),
        lambda codes: [i for i, code in enumerate(codes) if code.co_name == "__exit__"],
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_in_tracing_or_compiling():
    last_calls = lambda codes: sorted({code: i for i, code in enumerate(codes)}.values())
    check_interruptions(make_gradient, lambda codes: last_calls(codes)[::STRIDE])


def stop_endless_loops():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    lax = fnad.lax
    loops = [
        lambda x, n: lax.while_loop(lambda x: n > 1, np.sin, x),
        lambda x, n: lax.fori_loop(0, n, lambda _, x: x + 1, x),
        lambda x, n: lax.fori_loop(
            0, n, lambda _, x: lax.fori_loop(0, 99, lambda i, x: x + i, x), x
        ),
    ]
    for loop, x in itertools.product(map(fnad.jit, loops), [np.ones(1), np.ones(1 << 17)]):
        want = loop(x, 1)
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            loop(x, 1 << 60)
        assert_allclose(loop(x, 1), want)


@pytest.mark.slow
def test_ctrl_c_stops_an_endless_compiled_loop():
    run_isolated(stop_endless_loops)


def stop_a_long_kernel():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    all_pairs = fnad.jit(lambda x: np.sin(x[:, None] - x).sum())
    for _ in range(2):  # The first signal may come while it compiles.
        threading.Timer(2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            all_pairs(np.ones(5_000_000))
    assert all_pairs(np.ones(3)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_stops_a_kernel_that_would_take_hours(threads):
    run_isolated(stop_a_long_kernel, FNAD_NUM_THREADS=threads)


def compile_with_memory_full():
    import resource

    x = np.ones(20_000)
    fnad.jit(np.sin)(x)
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**21, hard))
    total = fnad.jit(lambda x: np.tanh(x).sum())
    with pytest.raises(MemoryError):
        total(x)
    resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    assert_allclose(total(x), np.tanh(x).sum())


@pytest.mark.slow
@needs_linux
def test_compiling_with_memory_full_raises_and_can_be_tried_again():
    run_isolated(compile_with_memory_full, FNAD_NUM_THREADS="2")
