"""Singular matrices, ties and zeros: the right derivative or NaN, never a wrong number."""

import itertools

import numpy as np
import pytest
from numpy import linalg as la

import fnad
from tests.linalg.matrices import definite, mostly_complex, of_rank, real_and_complex, slow, square
from tests.oracles import assert_same, check_function, normal

both_modes = pytest.mark.parametrize("jacobian", [fnad.jacfwd, fnad.jacrev])


@pytest.mark.parametrize(
    ("order", "shape"),
    [(None, (3,)), (3, (3,)), (1.5, (3,)), ("fro", (2, 2)), (2, (2, 2)), ("nuc", (2, 2))],
)
def test_a_norm_at_zero_has_gradient_zero_and_no_second_derivative(order, shape):
    norm, zero = lambda x: la.norm(x, order), np.zeros(shape)
    for inner in (fnad.jacfwd, fnad.jacrev):
        assert_same(inner(norm)(zero), zero)
        assert_same(fnad.jit(inner(lambda x: norm(x) ** 2))(zero), zero)
        for outer in (fnad.jacfwd, fnad.jacrev):
            with np.errstate(all="ignore"):
                assert np.isnan(outer(inner(norm))(zero)).any()


def test_pairwise_distances_include_a_point_and_itself():
    total = lambda x: la.norm(x[:, None] - x, axis=-1).sum()
    check_function(total, normal(4, 3))


@mostly_complex
@pytest.mark.parametrize(
    ("n", "rank"), [(1, 0), (2, 1), (3, 1), (3, 2), slow(4, 0), (4, 1), (4, 2), (4, 3), slow(4, 4)]
)
def test_det_has_all_derivatives_at_every_rank(n, rank, dtype):
    fnad.check_grads(la.det, [of_rank(rank, n, n, dtype)], order=3)


def test_det_gradient_is_the_cofactors_in_a_mixed_stack():
    stack = np.stack(
        [np.ones((4, 4)), np.diag([1.0, 0, 2, 3]), square(), np.diag([1e-200] * 2 + [1, 1])]
    )
    minors = np.empty_like(stack)
    for i, j in itertools.product(range(4), repeat=2):
        minors[:, i, j] = (-1) ** (i + j) * la.det(np.delete(np.delete(stack, i, 1), j, 2))
    got = fnad.jit(fnad.vmap(fnad.grad(la.det)))(stack)
    assert_same(got, minors)
    np.testing.assert_allclose(got[3], minors[3], rtol=1e-10)


def tied(values, dtype=float, rotated=False):
    q = la.qr(normal(len(values), len(values), dtype=dtype)).Q if rotated else np.eye(len(values))
    return (q * values @ q.conj().T).astype(dtype)


def top_projector(vectors):
    return np.outer(vectors[:, -1], vectors[:, -1].conj())


UNUSED_TIES = {
    "eigh": lambda a: top_projector(la.eigh(a)[1]),
    "eigh_reordered": lambda a: top_projector(2 * la.eigh(a)[1].T[np.array([0, 2])].T),
    "eigenvalues": lambda a: np.sum(la.eigh(a)[0] ** 2),
    "svd": lambda a: (lambda u, s, vh: s[0] * np.outer(u[:, 0], vh[0]))(*la.svd(a)),
    "singular_values": lambda a: np.sum(la.svd(a)[1] ** 2),
    "eig": lambda a: (lambda w, v: abs(v[:, np.argmax(w.real)]) ** 2)(*la.eig(a)),
}


@real_and_complex
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("values", [[1.0, 1.0, 4.0], [0.0, 0.0, 4.0]])
@pytest.mark.parametrize("name", UNUSED_TIES)
def test_ties_that_the_result_does_not_use(name, values, rotated, dtype):
    if name == "eig" and not rotated:
        function = lambda a: UNUSED_TIES[name](a)[2]  # abs has a kink in the others.
    else:
        function = UNUSED_TIES[name]
    fnad.check_grads(function, [tied(values, dtype, rotated)], order=1)


def test_unused_ties_under_jit_and_vmap():
    slope = fnad.grad(lambda a: UNUSED_TIES["eigh"](a)[0, 2])
    stack = np.stack([tied([1.0, 1.0, 4.0]), tied([2.0, 2.0, 3.0])])
    want = np.zeros((2, 3, 3))
    want[:, 2, 0] = 1 / 3, 1
    assert_same(fnad.jit(fnad.vmap(slope))(stack), want)
    total = lambda a: fnad.vmap(fnad.jit(UNUSED_TIES["eigh"]))(a)[:, 0, 2].sum()
    assert_same(fnad.grad(total)(stack), want)


def test_the_hessian_of_an_eigenvalue_above_a_tie():
    top = fnad.grad(lambda a: la.eigvalsh(a)[-1])
    fnad.check_grads(top, [tied([1.0, 1.0, 4.0])], order=1)


@both_modes
@pytest.mark.parametrize("rotated", [False, True])
def test_vectors_at_a_tie_give_nan_even_if_their_cotangent_is_zero(jacobian, rotated):
    def logarithm(a):
        w, v = la.eigh(a)
        return (v * np.log(w) @ v.T)[1, 0]

    assert np.isnan(jacobian(logarithm)(tied([1.0, 1.0, 1.0 + rotated], rotated=rotated))).any()


@real_and_complex
def test_further_singular_vectors_count_only_as_a_subspace(dtype):
    def projector(a):
        further = la.svd(a).U[:, 2:]
        return further @ further.conj().T

    a = normal(5, 2, dtype=dtype)
    fnad.check_grads(projector, [a], order=2, modes=["rev"])
    fnad.check_grads(lambda a: la.svd(a).U[:, :2], [a], order=1)
    one = lambda a: la.svd(a).U[0, 3].real
    assert np.isnan(fnad.grad(one)(a)).any()
    assert np.isnan(fnad.jvp(one, [a], [a])[1])


def test_unread_columns_of_a_complete_q_do_no_harm():
    slope = lambda mode: fnad.grad(lambda a: la.qr(a, mode).Q[:, :2].sum())(np.eye(4, 2))
    assert_same(slope("complete"), slope("reduced"))


@real_and_complex
@pytest.mark.parametrize(("m", "n"), [(5, 4), (4, 6)])
def test_pinv_and_lstsq_at_constant_low_rank(m, n, dtype):
    def solutions(left, right, b):
        a = left @ right
        return la.pinv(a, 1e-10), la.pinv(a, rtol=None), la.lstsq(a, b, 1e-12)[:3]

    args = normal(m, 2, dtype=dtype), normal(2, n, dtype=dtype), normal(m, dtype=dtype)
    check_function(solutions, *args, order=2, static_shape=False)


def test_pinv_needs_no_gaps_between_singular_values():
    check_function(lambda a: (la.pinv(a), la.pinv(a, 1e-3)), np.eye(4, 3), order=2)


def test_pinv_that_truncates():
    a = np.stack([tied([0.3, 0.5, 2.0, 3.0], rotated=True), definite()])
    check_function(lambda a: la.pinv(a, [0.3, 0.01]), a, order=2)


def test_residuals_at_low_rank_are_nan_where_they_cannot_be_empty():
    a, b = of_rank(1, 4, 2), normal(4)
    x, _, rank, s = la.lstsq(a, b)
    assert_same(fnad.jit(la.lstsq)(a, b), (x, np.array([np.nan]), rank, s))


def test_lanes_that_a_batched_cond_skips_do_not_raise():
    def risky(a):
        return la.cholesky(a) + la.inv(a) + la.eigh(a)[0] + la.svdvals(a) + la.eigvals(a).real

    careful = fnad.vmap(lambda a: fnad.lax.cond(a[0, 0] > 0, risky, np.ones_like, a))
    stack = np.stack([2 * np.eye(2), np.zeros((2, 2)), np.full((2, 2), np.nan)])
    want = np.stack([risky(stack[0]), np.ones((2, 2)), np.ones((2, 2))])
    assert_same(careful(stack), want)
    assert_same(fnad.jit(careful)(stack), want)


@pytest.mark.parametrize("jacobian", [fnad.grad, fnad.jacfwd, lambda f: fnad.jit(fnad.grad(f))])
def test_a_defective_eigenvalue_gives_nan_only_if_it_is_used(jacobian):
    a = np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]])
    assert np.isnan(jacobian(lambda a: np.linalg.eigvals(a).prod().real)(a)).any()
    np.testing.assert_allclose(
        jacobian(lambda a: np.linalg.eigvals(a).real.max())(a), np.diag([0, 0, 1]), atol=1e-12
    )
