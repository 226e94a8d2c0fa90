"""Samples follow their distributions."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import fnad
from fnad import random
from tests.random.distributions import CONTINUOUS, DISCRETE, FAMILIES, INF

pytestmark = pytest.mark.filterwarnings("error")

KEY = random.key(18)
N = 20_000
# This file makes fewer than 500 tests of fit, so right samplers pass them all on 99% of keys.
LEVEL = 0.01 / 500


def cases(families):
    rows = [(name, p) for name, family in families.items() for p in family.parameters]
    return pytest.mark.parametrize(("name", "parameters"), rows, ids=str)


def assert_fits(samples, cdf):
    assert stats.kstest(samples, cdf).pvalue > LEVEL


def assert_counts_fit(samples, reference):
    """A chi-square test, on bins that get narrower towards both tails."""
    reach = -special.ndtri(20 / samples.size)
    edges = np.unique(reference.ppf(special.ndtr(np.linspace(-reach, reach, 60))))
    edges = edges[reference.sf(edges) * samples.size > 10]
    observed = np.bincount(np.searchsorted(edges, samples), minlength=len(edges) + 1)
    expected = np.diff(reference.cdf(edges), prepend=0, append=1) * samples.size
    assert stats.chisquare(observed, expected).pvalue > LEVEL


def assert_frequencies(samples, chances):
    """`chances` maps each possible row of `samples` to its probability."""
    rows, counts = np.unique(samples.reshape(len(samples), -1), axis=0, return_counts=True)
    found = dict(zip(map(tuple, rows.tolist()), counts))
    assert found.keys() <= chances.keys()
    observed = [found.get(row, 0) for row in chances]
    assert stats.chisquare(observed, len(samples) * np.array([*chances.values()])).pvalue > LEVEL


@cases(CONTINUOUS)
def test_continuous(name, parameters):
    samples = getattr(random, name)(KEY, *parameters, shape=N)
    assert_fits(samples, CONTINUOUS[name].reference(*parameters).cdf)


@cases(DISCRETE)
def test_discrete(name, parameters):
    samples = getattr(random, name)(KEY, *parameters, shape=N)
    assert_counts_fit(samples, DISCRETE[name].reference(*parameters))


@pytest.mark.slow
@cases({name: FAMILIES[name] for name in ("binomial", "gamma", "poisson")})
def test_rejection_samplers_with_millions_of_samples(name, parameters):
    samples = getattr(random, name)(KEY, *parameters, shape=4_000_000)
    assert_counts_fit(samples, FAMILIES[name].reference(*parameters))


@pytest.mark.parametrize(
    ("name", "parameters", "mean", "variance"),
    [
        ("gamma", (1e18,), 1e18, 1e18),
        ("gamma", (1e26,), 1e26, 1e26),
        ("poisson", (1e13,), 10**13, 1e13),
        ("poisson", (9e18,), 9 * 10**18, 9e18),
        ("binomial", (2**53 - 4, 0.75), 3 * 2**51 - 3, 3 * 2**49),
    ],
)
def test_huge_parameters_give_the_normal_limit(name, parameters, mean, variance):
    samples = getattr(random, name)(KEY, *parameters, shape=N)
    assert_fits((samples - mean) / variance**0.5, special.ndtr)


def test_huge_poisson_counts_have_random_last_digits():
    assert_frequencies(random.poisson(KEY, 1e18, N) % 8, {(k,): 1 / 8 for k in range(8)})


@pytest.mark.slow
def test_tiny_shapes_put_all_the_mass_in_a_corner():
    assert not random.gamma(KEY, 1e-30, N).any()
    assert_frequencies(random.beta(KEY, 1e-30, 3e-30, N), {(0,): 0.75, (1,): 0.25})
    assert_frequencies(random.dirichlet(KEY, [1e-30, 3e-30], N), {(0, 1): 0.75, (1, 0): 0.25})


@pytest.mark.parametrize(("lower", "upper"), [(-1e-20, 1e-20), (0, 1e-300), (-1e-9, -5e-10)])
def test_a_very_narrow_truncated_normal_is_uniform(lower, upper):
    samples = random.truncated_normal(KEY, lower, upper, N)
    assert_fits((samples - lower) / (upper - lower), stats.uniform.cdf)


@pytest.mark.parametrize("bound", [1e9, 1e200, np.finfo(float).max])
def test_a_very_far_truncated_normal_is_its_bound(bound):
    assert (random.truncated_normal(KEY, bound, INF, 50) == bound).all()
    assert (random.truncated_normal(KEY, -INF, -bound, 50) == -bound).all()


def test_certain_outcomes():
    assert not random.poisson(KEY, 0, N).any()
    assert (random.geometric(KEY, 1, N) == 1).all()
    for n, p in [(0, 0.4), (7, 0), (7, 1), (10**15, 0), (10**15, 1)]:
        assert (random.binomial(KEY, n, p, N) == n * p).all()


@pytest.mark.slow
def test_each_element_follows_its_own_parameter():
    rates = np.array([0.5, 400, 9, 11])
    for column, rate in zip(random.poisson(KEY, rates, (N, 4)).T, rates):
        assert_counts_fit(column, stats.poisson(rate))


@pytest.mark.parametrize(("name", "parameter"), [("gamma", 0.5), ("poisson", 12)])
def test_neighbours_are_independent(name, parameter):
    samples = getattr(random, name)(KEY, parameter, N)
    assert stats.spearmanr(samples[1:], samples[:-1]).pvalue > LEVEL


def test_signs_and_bits():
    assert_frequencies(random.rademacher(KEY, N), {(-1,): 0.5, (1,): 0.5})
    for dtype in (np.uint8, np.uint16, np.uint32, np.uint64):
        ones = np.unpackbits(random.bits(KEY, (N, 1), dtype).view(np.uint8), axis=1).sum(0)
        assert stats.chi2.sf(np.sum((ones - N / 2) ** 2 / (N / 4)), len(ones)) > LEVEL


def test_dirichlet():
    alpha = np.array([0.3, 2, 5])
    x = random.dirichlet(KEY, alpha, N)
    np.testing.assert_allclose(x.sum(1), 1)
    assert_fits(x[:, 0], stats.beta(0.3, 7).cdf)
    assert_fits(x[:, 1] / x[:, 1:].sum(1), stats.beta(2, 5).cdf)


@pytest.mark.slow
def test_multinomial():
    p = np.array([0.2, 0, 0.5, 0.3, 0])
    rows = [(a, 0, b, 4 - a - b, 0) for a in range(5) for b in range(5 - a)]
    chances = {row: stats.multinomial.pmf(row, 4, p) for row in rows}
    assert_frequencies(random.multinomial(KEY, 4, 3 * p, shape=(N, 5)), chances)
    many = random.multinomial(KEY, 10**9, p, shape=(N, 5))
    assert (many.sum(1) == 10**9).all() and not many[:, [1, 4]].any()
    assert_counts_fit(many[:, 3], stats.binom(10**9, 0.3))


@pytest.mark.parametrize("method", ["cholesky", "eigh", "svd"])
def test_multivariate_normal(method):
    mean, cov = np.array([1, -2, 0]), np.array([[2, 0.8, -1], [0.8, 1, 0], [-1, 0, 3]])
    x = random.multivariate_normal(KEY, mean, cov, N, method=method) - mean
    assert_fits(np.sum(x * np.linalg.solve(cov, x.T).T, 1), stats.chi2(3).cdf)
    assert_fits(x.sum(1) / cov.sum() ** 0.5, special.ndtr)


@pytest.mark.parametrize("method", ["eigh", "svd"])
def test_a_singular_covariance(method):
    direction = np.array([1, 2, -3])
    cov = np.outer(direction, direction)
    x = random.multivariate_normal(KEY, np.zeros(3), cov, N, method=method)
    np.testing.assert_allclose(x, np.outer(x[:, 0], direction), atol=1e-6)
    assert_fits(x[:, 0], special.ndtr)


@pytest.mark.parametrize(("n", "m"), [(3, None), (2, 3), (3, 1)])
def test_orthogonal(n, m):
    q = random.orthogonal(KEY, n, 3000, m=m)
    assert q.shape == (3000, n, m or n)
    gram = q @ q.mT if n < (m or n) else q.mT @ q
    np.testing.assert_allclose(gram - np.eye(gram.shape[-1]), 0, atol=1e-14)
    assert_fits(q[:, 0, 0], stats.uniform(-1, 2).cdf)  # As is any coordinate on a sphere.


def test_unitary():
    q = random.orthogonal(KEY, 2, 3000, np.complex64)
    assert q.dtype == np.complex64
    np.testing.assert_allclose(q @ q.conj().mT - np.eye(2), 0, atol=1e-6)
    assert_fits(np.angle(q[:, 0, 0]), stats.uniform(-np.pi, 2 * np.pi).cdf)


@pytest.mark.parametrize("p", [1, 2, 1e4])
def test_ball(p):
    x = random.ball(KEY, 2, p, N)
    largest = abs(x).max(1)
    assert_fits((largest * np.linalg.norm(x / largest[:, None], p, 1)) ** 2, stats.uniform.cdf)
    assert_fits(
        abs(x[:, 0]),
        {
            2: lambda y: 2 * stats.semicircular.cdf(y) - 1,
            1: stats.beta(1, 2).cdf,
            1e4: stats.uniform.cdf,
        }[p],
    )
    assert_frequencies(np.sign(x), dict.fromkeys(itertools.product([-1, 1], repeat=2), 0.25))


@pytest.mark.parametrize("p", [None, np.array([0, 2, 0, 5, 3, 0])], ids=["even", "weighted"])
@pytest.mark.parametrize("replace", [True, False])
def test_choice(p, replace):
    single = np.full(6, 1 / 6) if p is None else p / p.sum()
    chances = {
        (i, j): single[i] * single[j] / (1 if replace else 1 - single[i])
        for i, j in itertools.product(np.flatnonzero(single), repeat=2)
        if replace or i != j
    }
    draw = fnad.vmap(lambda key: random.choice(key, 6, 2, replace, p))
    assert_frequencies(draw(random.split(KEY, 5000)), chances)
