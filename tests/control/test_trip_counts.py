"""Reverse mode of loops whose count is known only at run time, and of very long ones."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fnad
import fnad.numpy as fnp
from fnad import lax
from tests.control import python_lax
from tests.control.test_growth import peak_bytes
from tests.llvm.isolated import needs_linux, run_isolated
from tests.oracles import assert_same


def halving(lax, x, **options):
    return lax.while_loop(
        lambda v: v @ v > 0.1, lambda v: fnp.sin(v) * 0.8 + v[::-1] * 0.05, x, **options
    ).sum()


def triangle(lax, x, **options):
    inner = lambda i, s: lax.fori_loop(0, i, lambda j, s: fnp.tanh(s + x[j] * x[i]), s, **options)
    return lax.fori_loop(0, (x > 0).sum(), inner, x[0], **options)


def nested_searches(lax, x, **options):
    root = lambda a: lax.while_loop(lambda r: abs(r * r - a) > 1e-13, lambda r: (r + a / r) / 2, a)
    step = lambda c: (c[0] + 1, c[1] + root(2 + x[c[0] % 3] ** 2))
    return lax.while_loop(lambda c: c[1] < 7, step, (0, x[1]), **options)[1]


def in_a_branch(lax, x, **options):
    branch = lambda k, s: s + lax.cond(x[k] > 0, lambda: halving(lax, x * s), lambda: s * x[k])
    return lax.fori_loop(0, 3, branch, 1.0 + 0 * x[0], **options)


def with_rows(lax, x, **options):
    step = lambda c, row: (fnp.sin(c + row), c * row)
    last, ys = lax.scan(step, x[0], fnp.concatenate([x, x**2, x]), reverse=True, **options)
    return last + ys @ np.arange(9.0)


POINTS = np.array([[1.5, 0.7, 2.0], [0.1, -0.1, 0.2], [-1.0, 1.2, 0.4]])


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"checkpoint": True}, marks=pytest.mark.slow, id="checkpoint")]
)
@pytest.mark.parametrize("program", [halving, triangle, nested_searches, in_a_branch, with_rows])
def test_derivatives_need_no_bound(program, options):
    ours, plain = lambda x: program(lax, x, **options), lambda x: program(python_lax, x)
    gradients = np.array(list(map(fnad.grad(plain), POINTS)))
    for run in (fnad.jit(fnad.grad(ours)), fnad.grad(fnad.jit(ours)), fnad.grad(ours)):
        assert_same(np.array(list(map(run, POINTS))), gradients, 1e-7)
    assert_same(fnad.jit(fnad.vmap(fnad.grad(ours)))(POINTS), gradients, 1e-7)
    assert_same(fnad.jit(fnad.grad(lambda xs: fnad.vmap(ours)(xs).sum()))(POINTS), gradients, 1e-7)
    for second in (fnad.hessian, lambda f: fnad.jacrev(fnad.grad(f))):
        assert_same(fnad.jit(second(ours))(POINTS[0]), fnad.hessian(plain)(POINTS[0]), 1e-6)


def test_a_loose_bound_costs_no_memory():
    loose = fnad.grad(lambda x: halving(lax, x, max_steps=10**12))
    assert peak_bytes(loose, POINTS[0]) < 20_000
    assert_same(fnad.jit(loose)(POINTS[0]), fnad.grad(lambda x: halving(python_lax, x))(POINTS[0]))


def simulation(state, steps, **options):
    return lax.fori_loop(0, steps, lambda _, u: u + 1e-5 * fnp.sin(u), state, **options).sum()


def outgrow_memory():
    import resource

    state = np.linspace(0.1, 1, 100_000)
    gradient = fnad.jit(fnad.grad(simulation))
    want = gradient(state, 10)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, -1))
    with pytest.raises(MemoryError, match="checkpoint=True"):
        gradient(state, 10**9)
    assert_same(gradient(state, 10), want)


@needs_linux
def test_residuals_that_outgrow_a_limit_raise_and_the_process_lives():
    run_isolated(outgrow_memory)


@pytest.mark.parametrize("steps", [10**7, np.int64(10**7)], ids=["fixed", "at run time"])
def test_residuals_beyond_the_free_memory_are_refused_at_once(steps):
    gradient = fnad.jit(fnad.grad(simulation), static_argnums=[1] * (type(steps) is int))
    with pytest.raises(MemoryError, match="GiB more memory"):
        gradient(np.ones(100_000), steps)


@pytest.mark.slow
def test_a_checkpointed_loop_takes_memory_for_the_root_of_its_steps():
    """The 100,000 states would take 32 GB. The flow of u' = sin u has a known derivative."""
    state, steps = np.linspace(0.1, 3, 40_000), 100_000
    gradient = fnad.jit(fnad.grad(lambda u: simulation(u, steps, checkpoint=True)))
    tracemalloc.start()
    try:
        found, peak = gradient(state), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * steps**0.5 * state.nbytes
    last = 2 * np.arctan(np.e * np.tan(state / 2))
    np.testing.assert_allclose(found, np.sin(last) / np.sin(state), 1e-4)
