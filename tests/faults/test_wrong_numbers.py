"""Places where the obvious way to compute gives a finite number that is far from the right one."""

import math

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fnad
from fnad import lax

MANY = 3_000_000
ones = lambda *shape: np.ones(shape, np.float32)

# Each is a mean over many uses of two weights, so its gradient is a half.
SHARED_WEIGHTS = {
    "a bias": lambda w: np.mean(ones(MANY, 2) + w),
    "a gather": lambda w: np.mean(w[np.arange(2 * MANY) % 2]),
    "a matrix product": lambda w: np.mean(ones(2 * MANY, 2) @ w) / 2,
    "an einsum": lambda w: np.mean(np.einsum("ij,j->ij", ones(MANY, 2), w)),
    "a running sum": lambda w: np.mean(np.cumsum(np.pad(w, (0, MANY)))) / 2,
    "a loop": lambda w: np.mean(lax.map(lambda x: w * x, ones(MANY))),
}


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(fnad.jit, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SHARED_WEIGHTS)
def test_a_single_precision_gradient_is_not_summed_term_by_term(name, wrap):
    slope = wrap(fnad.grad(SHARED_WEIGHTS[name]))(ones(2))
    assert slope.dtype == np.float32
    assert_allclose(slope, 0.5, 1e-3)


@pytest.mark.parametrize("x", [np.arange(1000.0), np.tile([1e200, 1e-200], 100)])
def test_a_compiled_product_overflows_only_where_numpys_does(x):
    assert_allclose(fnad.jit(np.prod)(x), np.prod(x))


@pytest.mark.parametrize("n", [2**63 - 1, -(2**63)])
def test_python_integers_at_the_ends_of_64_bits_do_not_wrap(n):
    steps = lambda n: [float(each) for each in (n + 1, n - 1, -n, abs(n))]
    compiled = fnad.jit(steps)
    assert compiled(5) == steps(5)
    assert compiled(n) == steps(n)


def test_round_of_a_python_float_is_pythons():
    assert fnad.grad(lambda x: x * round(x, 1))(0.45) == 0.5


class TestDerivativesThatABranchWouldDrop:
    @pytest.mark.parametrize(
        ("f", "x"),
        [
            (lambda u: np.polydiv(u, [1.0, 0, 1])[1].sum(), np.array([1.0, 2, 1, 5])),
            (lambda t: np.poly(np.array([1 + (2 + t) * 1j, 1 - 2j]))[1].imag, 0.0),
            (lambda t: np.real_if_close(1 + t * 1j).imag, 0.0),
            (lambda x: np.trim_zeros(x).sum(), np.array([0.0, 1.0])),
        ],
    )
    def test_where_numpy_picks_a_shape_or_dtype_by_values_it_warns(self, f, x):
        with pytest.warns(UserWarning, match="drops"):
            fnad.grad(f)(x)

    @pytest.mark.parametrize("seed", range(6))
    def test_a_perfect_correlation_has_its_curvature(self, seed):
        y = np.random.default_rng(seed).normal(size=4)
        unit = (centred := y - y.mean()) / (size := np.linalg.norm(centred))
        want = (0.25 + np.outer(unit, unit) - np.eye(4)) / (2 * size) ** 2
        assert_allclose(fnad.hessian(lambda x: np.corrcoef(x, y)[0, 1])(2 * y), want, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_the_nearest_rotation_to_one_that_is_nearly_exact_in_single_precision(seed):
    rng = np.random.default_rng(seed)
    a = np.linalg.qr(rng.normal(size=(3, 3)))[0] + 3e-6 * rng.normal(size=(3, 3))
    a, weights, direction = np.float32([a, *rng.normal(size=(2, 3, 3))])

    def score(a):
        u, _, vh = np.linalg.svd(a)
        return np.sum(weights * (u @ vh))

    exact = lambda t: np.sum(weights * scipy.linalg.polar(a.astype(float) + t * direction)[0])
    want = (exact(np.float64(1e-6)) - exact(np.float64(-1e-6))) / 2e-6
    assert_allclose(np.sum(fnad.grad(score)(a) * direction), want, atol=5e-3)


@pytest.mark.parametrize("logit", [np.float32(-1e7), -1e17])
def test_equal_logits_are_drawn_equally_however_large(logit):
    drawn = fnad.random.categorical(fnad.random.key(1), np.full(2, logit), shape=(40_000,))
    assert abs(drawn.mean() - 0.5) < 0.01


class TestSpecialFunctions:
    @pytest.mark.parametrize(("a", "b"), [(1e13, 1e13), (2e3, 3e3), (1e12, 5e4)])
    def test_the_beta_density_of_large_shapes(self, a, b):
        x = (a - math.sqrt(min(a, b))) / (a + b)
        with mpmath.workdps(60):
            exact = mpmath.mpf(x)
            want = exact ** (a - 1) * (1 - exact) ** (b - 1) / mpmath.beta(a, b)
        assert_allclose(fnad.grad(lambda x: special.betainc(a, b, x))(x), float(want), 1e-7)

    def test_the_gamma_density_of_a_large_shape(self):
        slope = fnad.grad(lambda x: special.gammainc(1e13, x))(1e13)
        assert_allclose(slope, (2e13 * np.pi) ** -0.5)

    def test_polynomials_of_negative_degree(self):
        assert_allclose(fnad.grad(lambda x: special.eval_legendre(-3, x))(0.3), 0.9)
        assert fnad.hessian(lambda z: special.hyp2f1(-1, 2, 1.5, z))(3.0) == 0


def test_a_mask_keeps_negative_powers_of_integers_out():
    def powers(base, n):
        y = base.copy()
        y[n > 0] **= n[n > 0]
        return y

    assert_array_equal(fnad.vmap(powers)(np.array([[2, 3]]), np.array([[-1, 2]])), [[2, 9]])


def test_no_index_is_checked_if_there_turn_out_to_be_none():
    x = np.arange(27.0).reshape(3, 3, 3)
    assert fnad.jit(lambda x, i: x[np.full((x < 0).sum(), i)].sum())(x, np.int64(7)) == 0
    total = lambda x, n: (x[:n] + np.arange(n)).sum()
    assert not fnad.vmap(fnad.vmap(total), chunk_size=2)(x, np.zeros((3, 3), int)).any()


class TestWhereDifferencesAreNoOracle:
    """The fuzzer reports programs of these kinds, as it checks slopes by finite differences."""

    def test_a_remainder_by_a_divisor_below_the_step(self):
        x, y = 0.69, np.float32(2e-4)
        assert fnad.grad(lambda y: np.fmod(np.float32(x), y))(y) == -(np.float32(x) // y)

    def test_a_chaotic_loop(self):
        def last(x, scan=lax.scan):
            step = lambda c, _: ((np.cos(c[0]) * c[1], c[1] + np.tanh(np.cos(c[0]) * c[1])), None)
            return scan(step, (x, x), length=20)[0][1]

        def in_python(step, carry, length):
            for _ in range(length):
                carry = step(carry, None)[0]
            return carry, None

        for x in 0.7, 1.9, -2.3:
            assert_allclose(fnad.grad(last)(x), last(x + 1e-60j, in_python).imag * 1e60, 1e-5)

    def test_the_norm_of_nothing_is_smooth(self):
        norms = lambda t: np.linalg.norm(t * np.ones((0, 2)), axis=0).sum()
        assert fnad.hessian(norms)(1.0) == fnad.jacfwd(fnad.jacfwd(norms))(1.0) == 0
