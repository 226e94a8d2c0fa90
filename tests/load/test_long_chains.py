"""Nothing recurses over a graph: not to run it, to go back over it, or to free it."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnad

STEP = 1 + 1e-6


def with_a_tape(f, x):
    with fnad.Tape() as tape:
        x = tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


# Each gives the slope of a linear function, at 1.
MODES = {
    "reverse": lambda f, x: fnad.grad(f)(x),
    "forward": lambda f, x: fnad.jvp(f, [x], [x])[1],
    "linearize": lambda f, x: fnad.linearize(f, x)[1](x),
    "vmap": lambda f, x: fnad.vmap(f)(x[None])[0],
    "tape": with_a_tape,
    "jit": lambda f, x: fnad.jit(f)(x),
}
QUICK_MODES = {
    "jit of grad": lambda f, x: fnad.jit(fnad.grad(f))(x),
    "grad of jit": lambda f, x: fnad.grad(fnad.jit(f))(x),
    "checkpoint": lambda f, x: fnad.grad(fnad.checkpoint(f))(x),
    "graph": lambda f, x: fnad.trace(f, x)(x),
    "incremental": lambda f, x: fnad.incremental(f)(x),
}


def check_chain(mode, length):
    def chain(x):
        for _ in range(length):
            x = x * STEP
        return x

    assert_allclose(mode(chain, np.array(1.0)), STEP**length)
    gc.collect()


@pytest.mark.parametrize("name", MODES | QUICK_MODES)
def test_a_chain_beyond_the_recursion_limit(name):
    check_chain((MODES | QUICK_MODES)[name], 1500)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODES)
def test_a_chain_of_100_000_operations(name):
    """On a small stack, which freeing a linked structure would overflow."""
    earlier = threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check_chain, MODES[name], 100_000).result()
    finally:
        threading.stack_size(earlier)


@pytest.mark.parametrize("transform", [fnad.jit, lambda f: f], ids=["jit", "eager"])
def test_a_chain_of_views_and_writes(transform):
    def f(x):
        whole = view = x.copy()
        for _ in range(1201):
            view = view[::-1]
        view[0] *= 3
        return whole.sum()

    assert_allclose(transform(fnad.grad(f))(np.ones(2)), [1, 3])
