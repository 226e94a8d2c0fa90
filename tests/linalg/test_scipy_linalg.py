"""`fnad.scipy.linalg` against SciPy. On plain arrays it is SciPy, which the checks rely on."""

import inspect

import numpy as np
import pytest
import scipy.linalg

import fnad
from fnad.scipy import linalg as sla
from tests.linalg.matrices import definite, mostly_complex, square
from tests.oracles import assert_same, check_function, normal


@pytest.mark.parametrize("name", sla.__all__)
def test_signatures_are_scipys(name):
    def defaults(module):
        parameters = inspect.signature(getattr(module, name)).parameters
        return [(key, p.default) for key, p in parameters.items()]

    assert defaults(sla) == defaults(scipy.linalg)


def test_plain_arrays_give_scipys_own_result():
    result = sla.expm(square())
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, scipy.linalg.expm(square()))


@mostly_complex
@pytest.mark.parametrize("lower", [False, True])
def test_solve_reads_what_it_assumes(lower, dtype):
    structures = ["gen", "sym", "her", "pos", "diagonal", "tridiagonal", "lower triangular"]
    solutions = lambda a, b: [sla.solve(a, b, lower, assume_a=kind) for kind in structures]
    check_function(solutions, definite(dtype=dtype), normal(4, 2, dtype=dtype))


def test_solve_transposed_and_stacked():
    check_function(lambda a, b: sla.solve(a, b, transposed=True), square(2), normal(4))


@mostly_complex
@pytest.mark.parametrize("trans", [0, "T", 2])
def test_solve_triangular(trans, dtype):
    def solutions(a, b):
        flags = [(lower, unit) for lower in (False, True) for unit in (False, True)]
        return [sla.solve_triangular(a, b, trans, *pair) for pair in flags]

    check_function(solutions, definite(dtype=dtype), normal(4, dtype=dtype), order=2)


@mostly_complex
@pytest.mark.parametrize("lower", [False, True])
def test_cholesky_and_its_solve(lower, dtype):
    def results(a, b):
        factor = sla.cho_factor(a, lower)
        triangle = (np.tril if lower else np.triu)(factor[0])  # SciPy leaves the rest undefined.
        return sla.cholesky(a, lower), triangle, sla.cho_solve(factor, b)

    check_function(results, definite(dtype=dtype), normal(4, 2), order=2)


@mostly_complex
def test_lu_and_its_solve(dtype):
    def results(a, b):
        factors = sla.lu_factor(a)
        solutions = [sla.lu_solve(factors, b, trans) for trans in range(3)]
        return factors, solutions, sla.lu_factor(a[:2]), sla.lu_factor(a[:, :2])

    check_function(results, square(dtype=dtype), normal(4, dtype=dtype), order=2)


@mostly_complex
def test_expm(dtype):
    check_function(sla.expm, normal(2, 3, 3, dtype=dtype), order=2)
    check_function(sla.expm, np.zeros((2, 2), dtype), order=2)


def test_expm_derivative_along_a_huge_direction():
    a, direction = normal(3, 3), 1e30 * normal(3, 3, seed=1)
    want = scipy.linalg.expm_frechet(a, direction, compute_expm=False)
    assert_same(fnad.jvp(sla.expm, [a], [direction])[1], want)


def test_block_diag():
    blocks = lambda a, v: sla.block_diag(a, v, v[0], [[1, 2]], np.zeros((0, 2)))
    check_function(blocks, normal(2, 3), normal(2))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, int])
def test_results_have_scipys_dtypes(dtype):
    def results(a):
        solutions = sla.solve(a, a[0]), sla.solve_triangular(a, a), sla.cho_solve((a, True), a)
        return solutions, sla.cholesky(a), sla.lu_solve(sla.lu_factor(a), a), sla.expm(a - a.T)

    a = definite().astype(dtype)
    assert_same(fnad.jit(results)(a), results(a), rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: sla.solve(a, np.ones(2)), np.ones((2, 2))),
        (lambda a: sla.solve(a, np.ones(2)), np.diag([1, np.nan])),
        (lambda a: sla.solve(a, np.ones(2), assume_a="X"), np.eye(2)),
        (lambda a: sla.solve_triangular(a, np.ones(2)), np.diag([1.0, 0])),
        (lambda a: sla.cho_solve((a, True), np.ones(3)), np.eye(2)),
        (sla.cholesky, -np.eye(2)),
        (sla.lu_factor, np.diag([1, np.inf])),
        (sla.expm, np.ones((2, 3))),
    ],
)
def test_what_scipy_refuses_is_refused_alike(function, a):
    with pytest.raises(ValueError) as refusal:
        function(a)
    with pytest.raises(refusal.type):
        fnad.jit(function)(a)
    with pytest.raises(refusal.type):
        fnad.vjp(function, a)


@pytest.mark.parametrize("pivot", [-1, 2, 2**30])
def test_a_pivot_outside_the_matrix_raises(pivot):
    solve = lambda pivots, b: sla.lu_solve((np.eye(2), pivots), b)
    with pytest.raises(IndexError, match="pivot"):
        fnad.jit(solve)(np.array([pivot, 1]), np.ones(2))
    with pytest.raises(IndexError, match="pivot"):
        fnad.vjp(lambda b: solve(np.array([pivot, 1]), b), np.ones(2))
