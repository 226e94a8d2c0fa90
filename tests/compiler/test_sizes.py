"""Programs whose code changes with their size give the plain run's answer on both sides."""

import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import fnad
from fnad.backends.compiler.plan_ir import Kernel, MatrixProduct, Reserve
from fnad.backends.llvm.runtime import heap
from tests.compiler.test_plans import plan_of, steps_of

rng = np.random.default_rng(0)
KERNELS = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "dense_kernels.py")["KERNELS"]


def check(function, *args, compiled=None, rtol=1e-11):
    ours, theirs = (fnad.tree.map(np.copy, args) for _ in range(2))
    got, expected = (compiled or fnad.jit(function))(*ours), function(*theirs)
    for a, b in zip(*map(fnad.tree.leaves, ([got, ours], [expected, theirs])), strict=True):
        np.testing.assert_allclose(a, b, rtol=rtol, atol=rtol * np.abs(b).max(initial=0))


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_dense_kernels(name):
    kernel, make_arguments = KERNELS[name]
    check(kernel, *make_arguments(), rtol=1e-5 if name.startswith("convolution") else 1e-9)


def prefix(x, n):
    x[:n] += np.sin(x[:n]).sum() / 1000
    return x[:n].max(initial=0.0), x[:n] @ x[:n]


def corner(a, n):
    return a[:n, :n].sum(axis=0), np.tanh(a[:n, 1:]).sum(axis=1), a[:, 0] @ a[:, :n]


@pytest.mark.parametrize(
    ("function", "shape", "lengths"),
    [
        (prefix, 500_000, [0, 1, 700, 8191, 40_003, 65_537, 500_000]),
        (corner, (700, 700), [0, 1, 17, 127, 129, 401, 700]),
    ],
)
def test_threads_share_loops_of_run_time_length(function, shape, lengths):
    x, compiled = rng.random(shape), fnad.jit(function)
    assert any(step.chunks for step in steps_of(Kernel, plan_of(function, x, np.int64(0)).steps))
    for n in lengths:
        check(function, x, np.int64(n), compiled=compiled)


def eliminate(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def test_an_update_that_reads_elsewhere_needs_no_temporary():
    a = rng.random((40, 40)) + 40 * np.eye(40)
    assert not steps_of(Reserve, plan_of(eliminate, a).steps)
    check(eliminate, a)


def overlapping(a):
    for k in range(len(a) - 2):
        a[k:, k:] -= 0.01 * np.outer(a[k:, k], a[k + 1, k:])
        a[k + 1 :] += 0.01 * a[k:-1]
        a[k, ::-1] += 0.1 * a[k]
        a.reshape(-1)[k + 5 : k + 45] += 0.01 * a[1]


def test_an_update_that_reads_what_it_writes_sees_the_old_values():
    check(overlapping, rng.random((40, 40)) / 10)


@pytest.mark.parametrize("sizes", [(30, 30), (1, 30), (30, 1), (1, 1), (1, 0), (0, 1), (0, 0)])
def test_a_run_time_length_of_one_stretches(sizes):
    def f(x, a, m, n):
        return np.sqrt(x[:m]) * x[5 : 5 + n], a[:, :m] + a[:, 2 : 2 + n]

    check(f, rng.random(40), rng.random((3, 40)), *map(np.int64, sizes))


def test_positions_that_might_stretch_are_checked():
    gather = fnad.jit(lambda x, first: x[np.where(first, 0, np.arange(30))])
    np.testing.assert_array_equal(gather(np.arange(1.0, 21), np.True_), np.ones(30))
    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        gather(np.arange(1.0, 21), np.False_)


@pytest.mark.parametrize("width", [3, 5, 9, 17, 40, 41])
def test_short_rows(width):
    def f(x):
        weights = np.exp(-np.sum((x[:, None] - x) ** 2, axis=-1))
        p = np.exp(x - x.max(axis=1, keepdims=True))
        return weights.sum(axis=0), p / p.sum(axis=1, keepdims=True)

    check(f, rng.random((70, width)))


@pytest.mark.parametrize("product", [lambda x: x @ x.T, lambda x: np.cov(x.T), lambda x: x.T @ x])
def test_a_symmetric_product_does_about_half_the_work(product):
    x = rng.random((401, 600))
    work = sum(step.work for step in steps_of(MatrixProduct, plan_of(product, x).steps))
    assert work < 0.8 * len(product(x)) * x.size
    check(product, x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("span", [None, (-0.7, 2.3), (0, 30)])
def test_uniform_bins_are_numpys_at_their_edges(dtype, span):
    edges = np.histogram_bin_edges(np.array([-0.7, 30], dtype), 37, span).astype(dtype)
    near = [np.nextafter(edges, way).astype(dtype) for way in (-np.inf, np.inf)]
    x = np.concatenate(
        [edges, *near, np.array([np.nan, np.inf] if span and "f" in dtype else [], dtype)]
    )
    count = lambda x: np.histogram(x, 37, span)[0]
    np.testing.assert_array_equal(fnad.jit(count)(x), count(x))


def test_the_gradient_of_a_triangular_nest_keeps_no_more_than_its_matrix(monkeypatch):
    def log_determinant(a):
        low = np.zeros(a.shape)
        for i in range(len(a)):
            for j in range(i):
                low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
            low[i, i] = np.sqrt(a[i, i] - low[i, :i] @ low[i, :i])
        return 2 * np.log(np.diag(low)).sum()

    monkeypatch.setattr(heap, "MOST_KEPT_BYTES", 0)
    a, compiled = np.cov(rng.normal(size=(200, 600))), fnad.jit(fnad.grad(log_determinant))
    slopes = compiled(a)
    np.testing.assert_allclose((slopes + slopes.T) / 2, np.linalg.inv(a), atol=1e-10)
    tracemalloc.start()
    compiled(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * a.nbytes
