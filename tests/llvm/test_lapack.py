"""Compiled factorisations and solves, on both sides of the size up to which they are inline."""

import numpy as np
import pytest
import scipy.linalg
from numpy import linalg as la

import fnad
from fnad.backends.llvm.runtime import callbacks
from fnad.numpy.handles.convert import apply
from fnad.primitives.linalg import factorisations, spectra
from fnad.scipy import linalg as sla
from tests.linalg.matrices import definite, four_dtypes, slow, square
from tests.oracles import assert_same, normal


@pytest.fixture(autouse=True)
def _no_callbacks(monkeypatch):
    """Elementwise operations are not at issue here."""
    callback = callbacks.callback

    def refuse(node):
        assert node.primitive.signature, f"{node.primitive} calls back into Python"
        return callback(node)

    monkeypatch.setattr(callbacks, "callback", refuse)


def tolerance(dtype):
    return 2000 * float(np.finfo(dtype).eps)


@four_dtypes
@pytest.mark.parametrize(("n", "count"), [slow(1, 1), (3, 11), slow(16, 1), (17, 1), slow(37, 3)])
def test_solves(n, count, dtype):
    def solutions(a, h, b):
        unchecked = {"check_finite": False}
        factors = sla.lu_factor(a, **unchecked)
        return (
            factors,
            [sla.lu_solve(factors, b, trans, **unchecked) for trans in (0, 2)],
            [sla.cholesky(h, lower, **unchecked) for lower in (False, True)],
            sla.solve_triangular(h, b, "C", lower=True, **unchecked),
            sla.solve(a, b, transposed=a.dtype.kind == "f", **unchecked),
        )

    args = square(2, n=n, dtype=dtype), definite(2, n=n, dtype=dtype), normal(n, count, dtype=dtype)
    originals = [x.copy() for x in args]
    assert_same(fnad.jit(solutions)(*args), solutions(*args), tolerance(dtype))
    assert all(map(np.array_equal, args, originals))


@four_dtypes
@pytest.mark.parametrize(("m", "n"), [slow(1, 1), (5, 3), (3, 5), slow(70, 30), slow(30, 30)])
def test_orthogonal_factorisations_rebuild_the_matrix(m, n, dtype):
    k = min(m, n)

    def factors(a):
        return (
            [apply(factorisations.qr, a, complete=complete) for complete in (False, True)],
            [apply(spectra.svd, a, vectors=vectors) for vectors in ("thin", "full", "none")],
            apply(spectra.eigh, a[:, :k, :k], vectors=True, lower=False),
            apply(spectra.eigh, a[:, :k, :k], vectors=False, lower=True),
        )

    a = normal(2, m, n, dtype=dtype)
    qrs, (*svds, (values,)), (w, v), (lower_w,) = fnad.jit(factors)(a)
    same = lambda got, want: assert_same(got, want, tolerance(dtype))
    for q, r in qrs:
        same(q @ np.triu(r), a)
        same(r[:, :k], la.qr(a, "r"))
    for s, u, vh in svds:
        same(u[..., :k] * s[:, None] @ vh[:, :k], a)
    for basis in (qrs[1][0], *svds[1][1:]):
        same((basis @ basis.conj().mT)[1], np.eye(basis.shape[-1], dtype=dtype))
    same(values, la.svdvals(a))
    same(lower_w, la.eigvalsh(a[:, :k, :k]))
    same(np.triu(v * w[:, None] @ v.conj().mT, 1), np.triu(a[:, :k, :k], 1))


@pytest.mark.parametrize("n", [3, 4, 8])
def test_determinants_least_squares_and_their_gradients_are_native(n):
    def total(a):
        fitted = la.lstsq(a[:, :2], a[:, 2])[0]
        return la.det(a) + la.slogdet(a)[1] + la.norm(fitted) + la.pinv(a).sum()

    a = square(n=n)
    assert_same(fnad.jit(fnad.value_and_grad(total))(a), fnad.value_and_grad(total)(a))


@pytest.mark.parametrize("rank", [0, 3, 4])
def test_the_gradient_of_a_singular_determinant(rank):
    a = np.flip(np.triu(normal(5, 5)) * (np.arange(5) >= 5 - rank), 0)
    slope = fnad.grad(la.det)
    np.testing.assert_allclose(fnad.jit(slope)(a), slope(a), atol=1e-13)


def outcome(function, a):
    try:
        return np.isfinite(function(a)).all()
    except la.LinAlgError:
        return "raises"


@pytest.mark.parametrize("function", [la.inv, la.cholesky])
def test_the_same_borderline_matrices_raise_as_in_numpy(function):
    thin = np.random.default_rng(0).integers(-4, 5, (200, 4, 3)).astype(float)
    stack, compiled = thin @ thin.mT, fnad.jit(function)
    want = [outcome(function, a) for a in stack]
    assert {True, "raises"} == set(want)
    assert [outcome(compiled, a) for a in stack] == want
    eager = lambda a: fnad.vjp(function, np.stack([a] * 40))[0]
    assert [outcome(eager, a) for a in stack[:40]] == want[:40]


@pytest.mark.parametrize("n", [3, 30])
@pytest.mark.parametrize(
    "function",
    [la.inv, la.cholesky, la.det, la.pinv, lambda a: la.eigh(a)[1], lambda a: la.qr(a)[1]],
)
def test_nan_and_infinity_give_what_they_do_eagerly(function, n):
    compiled = fnad.jit(function)
    for bad, place in [(np.nan, (0, 0)), (np.inf, (0, 0)), (np.nan, (2, 1)), (-np.inf, (2, 1))]:
        a = definite(n=n)
        a[place] = bad
        with np.errstate(all="ignore"):
            assert outcome(compiled, a) == outcome(lambda a: fnad.vjp(function, a)[0], a)


def test_a_kalman_filter_in_a_compiled_loop():
    move, observe = square() / 6, normal(2, 4)

    def step(covariance, _, solve):
        predicted = move @ covariance @ move.T + np.eye(4)
        gain = solve(observe @ predicted @ observe.T + np.eye(2), observe @ predicted)
        return predicted - gain.T @ observe @ predicted, None

    ours = lambda s, b: sla.cho_solve(sla.cho_factor(s), b)
    got = fnad.jit(lambda p: fnad.lax.scan(lambda *x: step(*x, ours), p, None, length=20)[0])
    want = np.eye(4)
    for _ in range(20):
        want = step(want, None, scipy.linalg.solve)[0]
    assert_same(got(np.eye(4)), want)
