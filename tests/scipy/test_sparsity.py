"""`sparse_jacobian` and `sparse_hessian`, against the dense ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, signal, sparse

import fnad
from fnad.errors import DtypeError
from fnad.transforms.sparsity.colouring import column_colours, long_rows
from tests.oracles import assert_same

N = 12
X = 0.5 + np.sin(np.arange(N)) ** 2
BANDED = np.eye(N) + np.eye(N, k=2)
PAIRS = np.array([[0, 3], [3, 7], [5, 0], [11, 2]])
CHAIN = sparse.csr_array(BANDED)


def stencil(x):
    u = x.reshape(3, 4)
    r = u.copy()
    r[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] * u[1:-1, 2:]
    return r


def by_elements(x):
    r = np.zeros(N)
    for i in range(N - 1):
        flux = np.tanh(x[i + 1] - x[i])
        r[i] += flux
        r[i + 1] -= flux
    return r


def upwind(x):
    r = np.zeros(N)
    for i in range(1, N - 1):
        if x[i] > 1:
            r[i] = x[i] * x[i - 1]
        else:
            r[i] = x[i] * x[i + 1]
    return r


def in_steps(x):
    for _ in range(2):
        x = np.sin(x + np.roll(x, 1))
    return x


def iterated(x):
    y = x.copy()
    while np.max(np.abs(y * y - x)) > 1e-12:
        y = (y + x / y) / 2
    return y


def edges(x):
    r = np.zeros(N)
    np.add.at(r, PAIRS[:, 0] // 4, x[PAIRS[:, 0]] * x[PAIRS[:, 1]])
    return r


def triangle(x):
    return np.array([x[max(i - 1, 0) : i + 1].sum() for i in range(N)])


# Each with the count of the entries that some point makes nonzero.
FUNCTIONS = [
    (np.sin, N),
    (stencil, 10 + 2 * 4),
    (by_elements, 3 * N - 2),
    (upwind, 3 * (N - 2)),
    (in_steps, 3 * N),
    (iterated, N),
    (edges, 7),
    (triangle, 2 * N - 1),
    (lambda x: BANDED @ x**2, 2 * N - 2),
    (lambda x: CHAIN @ x**2, 2 * N - 2),
    (lambda x: (x.reshape(3, 4) @ x[:4]) * [1, 0, 1], 4 + 8),
    (lambda x: np.append(x * x[0], x.sum()), 3 * N - 1),
    (lambda x: np.where(np.arange(N) % 2, x, x[::-1]), N),
    (lambda x: np.where(x > 1, x, x[::-1]), 2 * N),
    (lambda x: x * fnad.stop_gradient(x.sum()) * np.floor(x[0] + 1), N),
    (lambda x: np.cumsum(x[:4]), 10),
    (lambda x: np.convolve(x, [1.0, 2, 3], "valid") ** 2, 3 * (N - 2)),
    (lambda x: signal.convolve2d(x.reshape(3, 4), np.ones((2, 2)), "valid"), 24),
    (lambda x: x.reshape(3, 4).max(1), N),
    (lambda x: np.sort(x[:3]), 9),
    (lambda x: np.linalg.solve(np.diag(x[:2]) + 1, x[2:4]), 8),
    (lambda x: np.fft.fft(x[:3]), 9),
    (lambda x: x[x > 1].sum(), N),
    (lambda x: np.ones(2), 0),
]


@pytest.mark.parametrize(("f", "count"), FUNCTIONS)
def test_the_pattern_is_exact_and_holds_at_every_point(f, count):
    jacobian = fnad.sparse_jacobian(f)
    for x in (X, X[::-1].copy()):
        found = jacobian(x)
        assert type(found) is sparse.csr_array and found.nnz == count
        columns = [fnad.jvp(f, (x,), (unit,))[1].ravel() for unit in np.eye(N)]
        assert_same(found.toarray(), np.stack(columns, 1))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_a_hessian():
    found = fnad.sparse_hessian(rosenbrock)(X)
    assert found.nnz == 3 * N - 2
    assert_same(found.toarray(), optimize.rosen_hess(X))


def test_it_is_traced_once_and_each_result_is_its_own():
    calls = []

    def f(t, y):
        calls.append(None)
        return t * np.diff(y)

    jacobian = fnad.sparse_jacobian(f, argnums=1)
    jacobian(0.0, X).eliminate_zeros()
    assert jacobian(2.0, X + 1).toarray().tolist() == (2 * np.diff(np.eye(N), axis=0)).tolist()
    assert len(calls) == 1


def test_index_arrays_decide_the_pattern_whether_passed_or_captured():
    order = np.arange(5000)[::-1].copy()
    captured, passed = fnad.sparse_jacobian(lambda x: x[order]), fnad.sparse_jacobian(np.take)
    for _ in range(2):
        for found in (captured(np.ones(5000)), passed(np.ones(5000), order)):
            assert found.indices.tolist() == order.tolist()
        order[:] = np.roll(order, 1)


def test_it_composes_with_other_transforms():
    f = lambda x: x**3 - by_elements(x)
    newton = lambda x: sparse.linalg.spsolve(fnad.sparse_jacobian(f)(x), x).sum()
    dense = lambda x: np.linalg.solve(fnad.jacfwd(f)(x), x).sum()
    assert_same(fnad.jit(fnad.grad(newton))(X), fnad.grad(dense)(X), 1e-7)


def test_it_goes_straight_into_scipys_solvers():
    residuals = lambda x: np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])
    fit = optimize.least_squares(residuals, X, fnad.sparse_jacobian(residuals))
    options = {"jac": fnad.grad(rosenbrock), "hess": fnad.sparse_hessian(rosenbrock)}
    least = optimize.minimize(rosenbrock, X, method="trust-constr", **options)
    assert np.allclose([fit.x, least.x], 1, atol=1e-4)
    heat = lambda t, u: 500 * np.diff(np.pad(u, 1), 2) - u**3
    ends = [
        integrate.solve_ivp(heat, (0, 0.01), X, "BDF", rtol=1e-8, atol=1e-9, jac=jac).y[:, -1]
        for jac in (fnad.sparse_jacobian(heat, 1), None)
    ]
    assert_same(*ends, 1e-6)


@given(st.integers(0, 999))
def test_columns_of_one_colour_share_no_row(seed):
    pattern = sparse.random_array((9, 14), density=0.2, rng=seed, format="csr").astype(bool)
    assert (pattern @ np.eye(14, dtype=int)[column_colours(pattern)]).max() <= 1


def test_an_arrow_needs_three_passes():
    arrow = np.eye(50, dtype=bool)
    arrow[0] = arrow[:, 0] = True
    is_long = long_rows(pattern := sparse.csr_array(arrow))
    assert is_long.nonzero()[0].tolist() == [0] and column_colours(pattern[~is_long]).max() == 1


def test_integers_are_refused():
    with pytest.raises(DtypeError, match="astype"):
        fnad.sparse_jacobian(np.sin)(np.arange(3))
