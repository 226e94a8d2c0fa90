"""`numpy.linalg` against NumPy's values, and finite differences of them."""

import numpy as np
import pytest
from numpy import linalg as la

import fnad
from tests.linalg.matrices import definite, mostly_complex, real_and_complex, slow, square
from tests.oracles import assert_same, check_function, normal

ON_SQUARE = {
    "inv": la.inv,
    "det": la.det,
    "slogdet": la.slogdet,
    "cholesky": la.cholesky,
    "cholesky_upper": lambda a: la.cholesky(a, upper=True),
    "eigh": la.eigh,
    "eigh_upper": lambda a: la.eigh(a, "U"),
    "eigvalsh": la.eigvalsh,
    "powers": lambda a: [la.matrix_power(a / 10, n) for n in (-2, 0, 1, 5)],
    "svd_hermitian": lambda a: la.svd(a - 12 * np.eye(a.shape[-1], dtype="f"), hermitian=True),
    "pinv_hermitian": lambda a: la.pinv(a, hermitian=True),
    "solve": lambda a: la.solve(a, a[..., :2] ** 2),
}
ON_ANY = {
    "qr": la.qr,
    "qr_complete": lambda a: la.qr(a, "complete"),
    "svd": lambda a: la.svd(a, full_matrices=False),
    "svdvals": la.svdvals,
    "pinv": la.pinv,
}
EVERY = ON_SQUARE | ON_ANY

with_numpy_2_4 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.0",
    reason="older NumPy has no rank for an empty matrix, and complex condition numbers",
)


@mostly_complex
@pytest.mark.parametrize("name", ON_SQUARE)
def test_functions_of_square_matrices(name, dtype):
    check_function(ON_SQUARE[name], definite(2, dtype=dtype), order=2)


@real_and_complex
@pytest.mark.parametrize("shape", [slow((3, 3)), (2, 4, 3), slow((7, 2)), slow((3, 4)), (2, 7)])
@pytest.mark.parametrize("name", ON_ANY)
def test_functions_of_any_matrices(name, shape, dtype):
    a = normal(*shape, dtype=dtype)
    assert_same(fnad.vjp(ON_ANY[name], a)[0], ON_ANY[name](a))
    fnad.check_grads(ON_ANY[name], [a], order=2)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, int])
def test_results_have_numpys_dtypes(dtype):
    a = (10 * definite()).astype(dtype)  # Scaled, or as integers its singular values would tie.
    every = lambda a: {name: function(a) for name, function in EVERY.items()}
    assert_same(fnad.jit(every)(a), every(a))


@with_numpy_2_4
@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (3, 0), (0, 3)])
def test_empty_matrices_and_stacks(shape):
    functions = [*(EVERY if shape[-1] == shape[-2] else ON_ANY).values(), la.svd, la.matrix_rank]
    check_function(lambda a: [f(a) for f in functions], np.zeros(shape))


def test_single_precision_is_computed_in_double_as_numpy_does():
    hilbert = (1 / np.add.outer(np.arange(7), np.arange(1, 8))).astype(np.float32)
    assert_same(fnad.jit(la.inv)(hilbert), la.inv(hilbert))


def test_results_are_numpys_named_tuples():
    for function in (la.eigh, la.eig, la.svd, la.qr, la.slogdet):
        assert type(fnad.jit(function)(definite())) is type(function(definite()))


@pytest.mark.parametrize(
    ("stack", "right"),
    [((), (4,)), ((4,), (4,)), ((), (3, 4, 2)), ((2, 1), (3, 4, 1)), ((40,), (4, 2)), ((), (4, 0))],
)
def test_solve_broadcasts(stack, right):
    check_function(la.solve, square(*stack), normal(*right))


def test_solve_factorises_once_for_all_derivatives_and_right_hand_sides(monkeypatch):
    from fnad.primitives.linalg import elimination

    shapes, factor = [], elimination.factor
    monkeypatch.setattr(
        elimination, "factor", lambda xp, a: shapes.append(a.shape) or factor(xp, a)
    )
    fnad.hessian(lambda a: np.sum(la.solve(a, normal(5, 4, 2)) ** 2))(square())
    assert shapes == [(4, 4)]


@pytest.mark.parametrize("seed", [0, slow(1), slow(2)])
@real_and_complex
def test_eig(seed, dtype):
    a = normal(2, 4, 4, dtype=dtype, seed=seed)
    check_function(la.eig, a, order=2)
    check_function(la.eigvals, a)


def test_eigvals_keeps_its_order_where_eig_has_another():
    a, direction = normal(200, 200), normal(200, 200, seed=1)
    values, slopes = fnad.jvp(la.eigvals, [a], [direction])
    assert_same(values, la.eigvals(a))
    moved = la.eigvals(a + 1e-6 * direction)
    assert abs((values + 1e-6 * slopes)[:, None] - moved).min(1).max() < 1e-6


def test_real_eigenvalues_are_complex_only_where_values_are_unknown():
    a = definite() + definite().T
    check_function(la.eig, a, static_shape=False)
    assert_same(fnad.jit(la.eig)(a), [x.astype(complex) for x in la.eig(a)])
    assert fnad.vmap(la.eigvals)(a[None]).dtype == complex


@real_and_complex
@pytest.mark.parametrize("shape", [(4, 3), (2, 2, 3)])
def test_raw_and_r_modes_of_qr(shape, dtype):
    a = normal(*shape, dtype=dtype)
    check_function(lambda a: (la.qr(a, "raw"), la.qr(a, "r")), a, static_shape=False)


@pytest.mark.parametrize("shape", [(4, 3), (3, 4), (3, 3)])
def test_full_svd_with_at_most_one_further_vector(shape):
    check_function(la.svd, normal(*shape), order=2)


@mostly_complex
@pytest.mark.parametrize(("shape", "right"), [((5, 3), ()), ((3, 5), (2,)), ((3, 3), (1,))])
def test_lstsq(shape, right, dtype):
    check_function(la.lstsq, normal(*shape, dtype=dtype), normal(shape[0], *right), order=2)


@real_and_complex
def test_norms_of_vectors(dtype):
    def norms(x):
        orders = (None, 0, 1, 2, 3, 0.5, -2, np.inf, -np.inf)
        return (
            [la.norm(x, order, axis=1) for order in orders],
            [la.vector_norm(x, axis=(2, 0), ord=order, keepdims=True) for order in (1, 3)],
            [la.norm(x), la.norm(x, keepdims=True), la.norm(x[0, 0], 3), la.norm(x[0, 0, 0])],
        )

    check_function(norms, normal(2, 3, 4, dtype=dtype), order=2)


@with_numpy_2_4
@mostly_complex
def test_norms_and_conditions_of_matrices(dtype):
    orders = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    a = square(2, n=3, dtype=dtype)
    check_function(lambda x: [la.norm(x, order, (2, 0), keepdims=True) for order in orders], a)
    check_function(lambda x: [la.matrix_norm(x), *(la.cond(x, order) for order in orders)], a)


def test_norms_of_other_dtypes_and_of_nothing():
    norms = lambda x: [la.norm(x, order, axis=0) for order in (None, 0, 1, 3, np.inf)]
    for x in (np.arange(4), np.ones(3, np.float16), np.ones((2, 2), "F"), np.ones((0, 2))):
        assert_same(fnad.jit(norms)(x), norms(x))


def test_singular_matrices_have_infinite_condition_and_low_rank():
    a = np.stack([np.ones((2, 2)), np.eye(2), np.zeros((2, 2)), np.diag([1, 1e-3])])

    def measures(a):
        ranks = [la.matrix_rank(a, **given) for given in ({}, {"tol": 0.1}, {"rtol": [0.1] * 4})]
        return (
            ranks,
            la.cond(a, 1),
            la.cond(a[1:]),
            la.slogdet(a),
            la.matrix_rank(a, hermitian=True),
        )

    assert_same(fnad.jit(measures)(a), measures(a))


def test_products_and_tensor_systems():
    def products(a, v):
        return [
            la.multi_dot([v, a, a[:, :2], a[:2], v]),
            la.multi_dot([a[:2], a, v]),
            la.multi_dot([a, a]),
            la.outer(v, v[:2]),
            la.cross(v[:3], a[:, :3]),
            la.vecdot(a, v, axis=0),
            la.matmul(a, v),
            la.trace(a, offset=1),
            la.diagonal(a, offset=-1),
            la.tensorinv(a.reshape(4, 2, 2), 1),
            la.tensorsolve(a.reshape(2, 2, 4), v.reshape(2, 2)),
            la.tensorsolve(a.reshape(4, 2, 2), v.reshape(2, 2), axes=(0,)),
        ]

    check_function(products, square(), normal(4))


BAD = [
    (la.inv, np.ones((2, 2))),
    (la.inv, np.ones((20, 20))),
    (la.inv, np.ones((2, 3))),
    (la.det, np.ones(2)),
    (la.det, np.eye(2, dtype=np.float16)),
    (la.cholesky, -np.eye(2)),
    (la.cholesky, -np.eye(40)),
    (la.eig, np.diag([1, np.inf])),
    (la.svd, np.diag([1, np.nan])),
    (la.qr, np.ones(2)),
    (la.cond, np.ones((0, 0))),
    (lambda a: la.solve(a, np.ones(3)), np.eye(2)),
    (lambda a: la.lstsq(a, np.ones(3)), np.eye(2)),
    (lambda a: la.eigh(a, "X"), np.eye(2)),
    (lambda a: la.qr(a, "X"), np.eye(2)),
    (lambda a: la.norm(a, 3), np.eye(2)),
    (lambda a: la.norm(a, "fro"), np.ones(2)),
    (lambda a: la.norm(a, axis=(0, 0)), np.eye(2)),
    (lambda a: la.matrix_power(a, 0.5), np.eye(2)),
    (lambda a: la.pinv(a, 0.1, rtol=0.1), np.eye(2)),
]


@pytest.mark.parametrize(("function", "a"), BAD)
def test_what_numpy_refuses_is_refused_alike(function, a):
    with pytest.raises((ValueError, TypeError)) as refusal:
        function(a)
    with pytest.raises(refusal.type):
        fnad.jit(function)(a)
    with pytest.raises(refusal.type):
        fnad.vjp(function, a)
