"""What solvers do beyond a smooth answer: failures, effects, jumps, and what is not covered."""

import functools
from unittest import mock

import numpy as np
import pytest
from scipy import integrate, linalg, ndimage, optimize, sparse, stats
from scipy.sparse import linalg as sparse_linalg

import fnad
from fnad.errors import DtypeError, FnadError, TracedValueError, UnsupportedError
from tests.oracles import assert_same
from tests.scipy.checks import X

both = pytest.mark.parametrize("compiled", [lambda f: f, fnad.jit], ids=["eager", "jit"])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
STATE = {}


def chain(x):
    return sparse.diags([-x[:5], 3 + x, -x[:5]], [-1, 0, 1], format="csc")


@both
def test_a_failure_raises_what_scipy_raises(compiled):
    f = lambda a: optimize.brentq(lambda u: u * u + a, -1, 1)
    with pytest.raises(ValueError, match="different signs"):
        compiled(fnad.grad(f))(1.0)


@both
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "f",
    [
        lambda a: optimize.fsolve(lambda u: u * u + a, 1.0)[0],
        lambda a: optimize.minimize(lambda u: np.cosh(u[0] - a), [9.0], options={"maxiter": 2}).x[
            0
        ],
        lambda a: optimize.brentq(lambda u: u / 9 + np.sign(u - a), -3, 3),
        lambda a: optimize.minimize_scalar(lambda u: abs(u - a) + u * u / 9).x,
        lambda a: sparse_linalg.cg(chain(X), a * X, maxiter=2)[0].sum(),
        lambda a: sparse_linalg.spsolve(sparse.diags([a, 0 * a]).tocsc(), np.ones(2)).sum(),
        lambda a: integrate.quad(lambda t: a / t, 0, 1)[0],
    ],
)
def test_where_there_is_no_solution_the_derivative_is_nan(compiled, f):
    value, slope = compiled(fnad.value_and_grad(f))(1.0)
    assert np.isnan(slope) and np.allclose(value, f(1.0), rtol=1e-3, atol=1e-3, equal_nan=True)


@both
def test_an_equation_that_blows_up(compiled):
    def f(a):
        path = integrate.solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], t_eval=[0.5, 2])
        return path.y[0, 0], path.status

    slope, status = compiled(fnad.grad(f, has_aux=True))(1.0)
    assert np.isnan(slope) and status == -1


@pytest.mark.parametrize("method", ["RK23", "RK45"])
@pytest.mark.parametrize(
    "options", [{}, {"max_step": 0.3, "first_step": 0.1, "atol": [1e-3, 1e-7]}]
)
def test_the_compiled_integrator_takes_scipys_steps(method, options):
    def f(mu):
        change = lambda t, y: [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)]
        times = np.linspace(9, 1, 7)
        path = integrate.solve_ivp(change, (9, 0), [0.3, 0], method, times, **options)
        return path.y, path.nfev, path.success

    for got, want in zip(fnad.jit(f)(-2.0), f(-2.0)):
        assert np.allclose(got, want, rtol=1e-9, atol=1e-11)
    assert "callback" not in str(fnad.trace(f, -2.0))


def test_a_state_of_rest_has_the_right_derivative_at_any_tolerance():
    f = lambda y0: integrate.solve_ivp(lambda t, y: -3 * y, (0, 2), [y0]).y[0, -1]
    assert np.isclose(fnad.grad(f)(0.0), np.exp(-6), rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_jump_that_moves_counts_in_the_derivative(method):
    def f(x):
        def change(t, y):
            return [-(x[1] if t < x[0] else 3) * y[0], 2.0 if y[1] < x[2] else 0.5]

        return integrate.solve_ivp(change, (0, 1), [1, 0], method, [1], **TIGHT).y.sum()

    exact = lambda x: np.exp(-x[1] * x[0] - 3 * (1 - x[0])) + x[2] + 0.5 * (1 - x[2] / 2)
    assert_same(fnad.grad(f)(X), fnad.grad(exact)(X), 1e-6)


def test_a_result_keeps_the_attributes_beside_its_tuple():
    test = lambda x: (lambda r: (r.pvalue, r.df))(stats.ttest_ind(x, X**2))
    assert_same(fnad.jit(test)(X), test(X))


def steps_in_a_loop(t, starts):
    total = 0.0
    for k in range(len(starts)):
        if t > starts[k]:
            total += k + 1
    return total


@both
@pytest.mark.parametrize(
    "steps", [steps_in_a_loop, fnad.jit(steps_in_a_loop), fnad.checkpoint(steps_in_a_loop)]
)
def test_a_jump_counts_from_inside_a_loop_or_a_compiled_helper(compiled, steps):
    f = lambda starts: integrate.quad(steps, 0, 2, args=(starts,), limit=500, epsabs=1e-6)[0]
    assert_same(compiled(fnad.grad(f))(X[:3]), -np.arange(1.0, 4), 1e-6)


@pytest.mark.slow
def test_a_large_stiff_system_is_not_made_dense():
    x = np.linspace(0, 1, 402)[1:-1]
    rate = 2 * 401**2 * (1 - np.cos(np.pi / 401))

    def f(k):
        heat = lambda u, t: k * np.diff(np.pad(u, 1), 2) * 401**2
        return integrate.odeint(heat, np.sin(np.pi * x), [0, 0.1], ml=1, mu=1)[1, 200]

    with mock.patch("numpy.eye", side_effect=AssertionError):
        slope = fnad.grad(f)(1.0)
    assert np.isclose(slope, -0.1 * rate * np.exp(-0.1 * rate) * np.sin(np.pi * x[200]), rtol=1e-5)


@pytest.mark.parametrize("p", [0.0, 0.3])
def test_an_integrand_with_a_jump_or_a_kink_needs_no_points(p):
    f = lambda p: integrate.quad(lambda t: np.abs(t - p) + (t > p) * t, -1, 1)[0]
    assert np.isclose(fnad.grad(f)(p), p, atol=1e-7)


def test_a_limit_moves_over_a_table_of_steps():
    rates = lambda t: np.array([1.0, 4, 2])[np.searchsorted([1, 2], t)]
    assert np.isclose(fnad.grad(lambda b: integrate.quad(rates, 0, b)[0])(2.6), 2)


def through_a_global(u):
    return u**3 - STATE["level"]


@both
def test_parameters_may_arrive_through_a_global_or_a_partial(compiled):
    def f(a):
        STATE["level"] = a
        own = functools.partial(lambda level, u: u - level, a)
        return optimize.brentq(through_a_global, 0, 9) + optimize.fsolve(own, 0.0)[0]

    assert np.isclose(compiled(fnad.grad(f))(8.0), 1 + 1 / 12)


@both
def test_a_solver_with_nothing_traced_is_scipys_own(compiled):
    untraceable = lambda u: ndimage.median_filter(u**2, 1).sum() - 4
    f = lambda a: a * optimize.fsolve(untraceable, [1.0])[0]
    assert np.isclose(compiled(fnad.grad(f))(1.0), 2)


def test_without_jit_a_callback_has_its_effects_as_in_the_plain_run():
    def f(a, log):
        def excess(u):
            log.append(float(u))
            return u**3 - a

        return optimize.brentq(excess, 0, 9)

    plain, traced = [], []
    assert np.isclose(fnad.grad(lambda a: f(a, traced))(8.0), 1 / 12) and f(8.0, plain)
    assert traced == plain


@both
def test_a_right_hand_side_may_fill_a_buffer(compiled):
    def f(k):
        buffer = np.empty(1)

        def change(y, t):
            buffer[0] = -k * y[0]
            return buffer

        return integrate.odeint(change, [1.0], [0, 1], **TIGHT)[1, 0]

    assert np.isclose(compiled(fnad.grad(f))(2.0), -np.exp(-2))


def test_a_result_comes_out_of_jit_and_names_a_field_that_it_lacks():
    fit = lambda a: optimize.minimize(lambda u: (u[0] - a) ** 2, [0.0])
    result = fnad.jit(fit)(2.0)
    assert (
        result.success and np.allclose(result.x, 2) and isinstance(result, optimize.OptimizeResult)
    )
    with pytest.raises(UnsupportedError, match="no `hess_inv`"):
        fnad.jit(lambda a: fit(a).hess_inv)(2.0)
    with pytest.raises(
        UnsupportedError, match=r"`hess_inv` of scipy\.optimize\.minimize has no deriv"
    ):
        fnad.grad(lambda a: fit(a).hess_inv.sum())(2.0)


@both
def test_the_backward_solve_reuses_the_factorisation(compiled):
    f = lambda x: sparse_linalg.spsolve(chain(x), sparse_linalg.spsolve(chain(x), X)) @ X
    module = sparse_linalg._dsolve.linsolve
    with mock.patch.object(module._superlu, "gstrf", wraps=module._superlu.gstrf) as factorise:
        compiled(fnad.grad(f))(X + np.random.default_rng().random())
    assert factorise.call_count == 1


def test_sparse_matrices_go_in_and_out_of_transforms():
    twice = fnad.jit(lambda a, v: (a @ v, 2 * a.T))
    for a in (chain(X), chain(2 * X), sparse.eye_array(6, format="coo")):
        product, doubled = twice(a, X)
        assert_same((product, doubled.toarray()), (a @ X, 2 * a.T.toarray()))
    assert twice.cache_info().misses == 2
    gradient = fnad.grad(lambda a: X @ (a @ X))(chain(X))
    assert_same(gradient.toarray(), np.outer(X, X) * (chain(X).toarray() != 0))


def test_jit_sees_changes_to_a_captured_matrix():
    a = chain(X)
    product = fnad.jit(lambda v: a @ v)
    for change in (lambda: None, lambda: a.data.fill(2), lambda: a.setdiag(7)):
        change()
        assert_same(product(X), a @ X)


def test_a_pattern_that_jit_hides_is_refused():
    f = lambda x, rows: sparse.csr_array((x, (rows, rows)), (6, 6)).sum()
    with pytest.raises(TracedValueError, match=r"pattern of a sparse matrix(?s:.*)close over"):
        fnad.jit(f)(X, np.arange(6))


def test_eigenvectors_have_scipys_signs():
    for seed in range(5):
        a = np.random.default_rng(seed).normal(size=(5, 5))
        assert_same(fnad.vjp(linalg.eigh, a)[0], linalg.eigh(a))


def test_a_complex_root_of_a_real_matrix_is_refused_under_jit():
    with pytest.raises(DtypeError, match=r"sqrtm has a complex result(?s:.*)astype\(complex\)"):
        fnad.jit(linalg.sqrtm)(-np.eye(2))


@both
def test_invalid_parameters_give_nan_as_in_scipy(compiled):
    f = lambda s: [
        stats.norm.logpdf(X, 0, s),
        stats.gamma.cdf(np.nan, 2 - s),
        stats.poisson.pmf(1, s),
    ]
    assert_same(compiled(lambda s: fnad.vjp(f, s)[0])(-1.0), f(-1.0))


NOT_COVERED = {
    "scipy.ndimage.median_filter": lambda x: ndimage.median_filter(x, 3).sum(),
    "scipy.linalg.schur": lambda x: linalg.schur(np.diag(x))[0].sum(),
    "scipy.sparse.linalg.lsqr": lambda x: sparse_linalg.lsqr(chain(X), x)[0].sum(),
    "scipy.optimize.brute": lambda x: optimize.brute(lambda u: (u[0] - x[0]) ** 2, [(0, 1)])[0],
}


@both
@pytest.mark.parametrize("name", NOT_COVERED)
def test_what_is_not_covered_is_named(compiled, name):
    with pytest.raises(FnadError, match=rf"^{name} is not covered(?s:.*)opaque=True"):
        compiled(fnad.grad(NOT_COVERED[name]))(X)


@both
def test_the_cure_for_that_works(compiled):
    @fnad.custom_function(opaque=True, out_like=lambda x: x)
    def median(ctx, x):
        return ndimage.median_filter(x, 3)

    gradient = compiled(fnad.grad(lambda x: x @ median(fnad.stop_gradient(x))))(X)
    assert_same(gradient, ndimage.median_filter(X, 3))


def test_fnad_scipy_serves_code_that_has_no_source():
    f = eval("lambda a: fnad.scipy.optimize.brentq(lambda u: u**3 - a, 0, 9)")
    assert np.isclose(fnad.grad(f)(8.0), 1 / 12) and np.isclose(f(8.0), 2)


@pytest.mark.slow
def test_a_triple_integral_over_a_wedge_that_grows():
    volume = lambda a: integrate.tplquad(lambda *_: 1.0, 0, 1, 0, 1, 0, lambda u, v: u * a**2)[0]
    assert fnad.jvp(volume, (3.0,), (1.0,)) == pytest.approx((4.5, 3.0))
