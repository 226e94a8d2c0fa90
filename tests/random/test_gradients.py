"""A sample keeps its quantile when a parameter moves."""

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import fnad
from fnad import random
from tests.oracles import assert_same
from tests.random.distributions import CONTINUOUS, INF

pytestmark = pytest.mark.filterwarnings("error")

KEY = random.key(5)
# Those of one underlying number. The others are differentiated through each gamma sample in them.
BY_QUANTILE = [
    *["chisquare", "gamma", "loggamma", "lognormal", "pareto", "rayleigh", "triangular"],
    *["truncated_normal", "wald", "weibull_min"],
]


def slopes(draw, parameters, position=0):
    """The samples, and their derivatives in one parameter."""
    tangents = [float(i == position) for i in range(len(parameters))]
    return fnad.jvp(draw, tuple(map(float, parameters)), tuple(tangents))


@pytest.mark.parametrize("name", BY_QUANTILE)
@pytest.mark.parametrize("case", [0, 1])
def test_against_differences_of_the_quantile_function(name, case):
    reference, parameters = CONTINUOUS[name].reference, CONTINUOUS[name].parameters[case]
    draw = lambda *p: getattr(random, name)(KEY, *p, shape=40)
    for position, step in enumerate(1e-5 * np.eye(len(parameters))):
        samples, got = slopes(draw, parameters, position)
        u = reference(*parameters).cdf(samples)
        want = (reference(*parameters + step).ppf(u) - reference(*parameters - step).ppf(u)) / 2e-5
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-8)
        total = fnad.grad(lambda *p: draw(*p).sum(), position)(*parameters)
        np.testing.assert_allclose(total, got.sum(), rtol=1e-12)


def exact_slope(a, log_x):
    """d(log x)/da, at a fixed value of the regularised incomplete gamma function."""
    with mpmath.workdps(40):
        a, x = mpmath.mpf(a), mpmath.exp(log_x)
        lower = lambda a: x**a * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6) / mpmath.gamma(a + 1)
        return float(-mpmath.diff(lower, a, h=a * 1e-15) * mpmath.gamma(a) / x**a)


@pytest.mark.parametrize("a", [1e-20, 1e-3, 0.1, 0.9, 1, 3, 30, 2e3, 9e4, 2e5])
def test_loggamma_against_mpmath(a):
    samples, got = slopes(lambda a: random.loggamma(KEY, a, 40), [a])
    for i in np.argsort(samples)[[0, 20, -1]]:
        assert got[i] == pytest.approx(exact_slope(a, samples[i]), rel=1e-9, abs=0)


def test_gamma_has_finite_slopes_at_the_ends_of_its_range():
    draw = lambda a: random.gamma(KEY, a, 40)
    assert not slopes(draw, [1e-200])[1].any()
    assert fnad.grad(lambda a: draw(a).sum())(1e-200) == 0
    np.testing.assert_allclose(slopes(draw, [1e200])[1], 1)
    assert fnad.grad(lambda a: draw(a).mean())(1e200) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("a", [0.4, 6.0])
def test_second_derivatives_of_gamma(a):
    draw = lambda a: random.gamma(KEY, a, 40)
    u, h = special.gammainc(a, draw(a)), 1e-4
    want = np.dot([1, -2, 1], [special.gammaincinv(a + s, u) for s in (-h, 0, h)]) / h**2
    np.testing.assert_allclose(fnad.jacfwd(fnad.jacfwd(draw))(a), want, rtol=1e-4, atol=1e-5)
    twice_reverse = fnad.grad(fnad.grad(lambda a: draw(a).sum()))
    assert twice_reverse(a) == pytest.approx(want.sum(), rel=1e-4)
    assert fnad.jit(twice_reverse)(a) == pytest.approx(want.sum(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statistic", "expectation", "at"),
    [
        (lambda a, n: random.beta(KEY, a, 2 * a + 1, n), lambda a: a / (3 * a + 1), 0.3),
        (
            lambda a, n: random.dirichlet(KEY, a ** np.arange(3), n)[:, 0],
            lambda a: 1 / (1 + a + a * a),
            0.7,
        ),
        (lambda a, n: random.t(KEY, a, n) ** 2, lambda a: a / (a - 2), 9.0),
        (lambda a, n: random.f(KEY, a / 2, a, n), lambda a: a / (a - 2), 9.0),
        (lambda a, n: random.generalized_normal(KEY, a, n) ** 2, stats.gennorm.var, 1.5),
        (lambda a, n: np.sum(abs(random.ball(KEY, 3, a, n)) ** a, 1), lambda a: 3 / (3 + a), 1.5),
        (lambda a, n: random.double_sided_maxwell(KEY, a, a, n) ** 2, lambda a: 4 * a * a, 2.0),
    ],
    ids=["beta", "dirichlet", "t", "f", "generalized_normal", "ball", "double_sided_maxwell"],
)
def test_gradients_are_unbiased(statistic, expectation, at):
    got = slopes(lambda a: statistic(a, 100_000), [at])[1]
    want = (expectation(at + 1e-6) - expectation(at - 1e-6)) / 2e-6
    assert abs(got.mean() - want) < 4 * stats.sem(got) < 0.1 * abs(want)
    assert fnad.grad(lambda a: statistic(a, 100_000).mean())(at) == pytest.approx(got.mean())


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(0, INF), (-INF, -30), (-INF, INF), (900, 901), (2e4, INF), (1e200, INF), (1, 1 + 1e-7)],
)
def test_truncated_normal_at_the_edges(lower, upper):
    draw = lambda lower, upper: random.truncated_normal(KEY, lower, upper, 20)
    u, bounds = random.uniform(KEY, 20), (float(lower), float(upper))
    for position, (bound, share) in enumerate(zip(bounds, (1 - u, u))):
        x, got = slopes(draw, bounds, position)
        # A bound moves the sample in the ratio of their densities.
        want = share * np.exp((x - bound) * (x + bound) / 2) if bound != 1e200 else 1
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-100)
        total = fnad.grad(lambda *bounds: draw(*bounds).sum(), position)(*bounds)
        assert total == pytest.approx(got.sum())


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_multivariate_normal(method):
    draw = lambda mean, cov: random.multivariate_normal(KEY, mean, cov, 3, method=method)
    fnad.check_grads(draw, (np.array([1.0, 2.0]), np.array([[2, 0.5], [0.5, 1]])))


def test_choice_passes_derivatives_to_the_entries_drawn():
    got = fnad.grad(lambda a: random.choice(KEY, a, 9).sum())(np.ones(4))
    assert_same(got, np.bincount(random.choice(KEY, 4, 9), minlength=4).astype(float))


@pytest.mark.slow
def test_counts_have_no_derivative():
    counts = lambda p: (
        random.binomial(KEY, 30, p) + random.poisson(KEY, p) + random.geometric(KEY, p)
    )
    assert fnad.grad(lambda p: p * counts(p))(0.4) == counts(0.4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma", "wald"])
def test_implicit_gradients_compose_with_jit_and_vmap(name):
    slope = fnad.grad(lambda a, key: getattr(random, name)(key, a, dtype=np.float32))
    shapes, keys = np.array([0.2, 3, 1e6], np.float32), random.split(KEY, 3)
    want = np.stack([slope(*pair) for pair in zip(shapes, keys)])
    assert want.dtype == np.float32
    assert_same(fnad.jit(fnad.vmap(slope))(shapes, keys), want)
    assert not fnad.trace(fnad.vmap(slope), shapes, keys).plan().fallbacks
