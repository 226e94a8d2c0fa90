"""Holds a transformed function to its plain run: its result, its errors, and what it changes."""

import copy

import numpy as np
import pytest

import fnad
from tests.oracles import assert_same

RUNS = {
    "jit": fnad.jit,
    "vjp": lambda f: lambda x, *rest: fnad.vjp(lambda x: f(x, *rest), x)[0],
    "jvp": lambda f: lambda x, *rest: fnad.jvp(lambda x: f(x, *rest), (x,), (x.copy(),))[0],
    "jit vjp": lambda f: fnad.jit(RUNS["vjp"](f)),
    "vjp jit": lambda f: RUNS["vjp"](fnad.jit(f)),
}
every_run = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
POINTS = np.array([[0.3, -1.2, 2.5, 0.7, -0.4, 1.9, 0.1], [-0.8, 0.6, -1.5, 2.2, 1.1, -0.3, 0.9]])


def assert_close(got, want, rtol=1e-10):
    """Like `assert_same`, but a merged branch may have a wider type than the one that was taken."""
    got, want = fnad.tree.leaves(got), fnad.tree.leaves(want)
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol, rtol)


def differences(f, x, step=1e-6):
    return np.array([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))])


def check(f, *rest, batches=True):
    """`f(x, *rest)` gives its plain values and slopes under each transform, from one trace."""
    total = lambda x: sum(np.sum(y) for y in fnad.tree.leaves(f(x, *copy.deepcopy(rest)))) * 1.0
    jitted, gradient = fnad.jit(f), fnad.jit(fnad.grad(total))
    for x in (*POINTS, POINTS[0] * 0.1):
        ours, theirs = (x.copy(), *copy.deepcopy(rest)), (x.copy(), *copy.deepcopy(rest))
        assert_close(jitted(*ours), f(*theirs))
        assert_same(ours, theirs, 1e-10)
        slopes = differences(total, x)
        assert_close(fnad.grad(total)(x.copy()), slopes, 1e-6)
        assert_close(gradient(x.copy()), slopes, 1e-6)
        assert_close(fnad.jvp(total, (x.copy(),), (np.ones_like(x),))[1], slopes.sum(), 1e-6)
    assert jitted.cache_info().misses == gradient.cache_info().misses == 1
    if batches:
        assert_close(fnad.vmap(total)(POINTS.copy()), np.array([total(x.copy()) for x in POINTS]))


def loops_of(f, *args):
    """For each Python loop of `f` in order, True if it is compiled, and else why it is not."""
    return [loop.is_compiled or loop.reason for loop in fnad.trace(f, *args).plan().loops]
