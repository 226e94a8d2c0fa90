"""The samplers with parameters to try, and for those of one variable, SciPy's distribution."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import stats

from fnad import random

INF = np.inf


class Family(NamedTuple):
    reference: object  # Takes the sampler's parameters, and gives SciPy's distribution.
    parameters: list  # The first two are ordinary, and the rest are the edges.


def _triangular(left, mode, right):
    return stats.triang((mode - left) / (right - left), left, right - left)


def _two_sided_maxwell(loc, scale):
    cdf = lambda x: (1 + np.sign(x - loc) * stats.maxwell.cdf(abs(x - loc) / scale)) / 2
    return SimpleNamespace(cdf=cdf)


CONTINUOUS = {
    "beta": Family(stats.beta, [(2.0, 3.5), (0.5, 0.8), (0.02, 40), (1e6, 3e6), (1, 1e12)]),
    "cauchy": Family(stats.cauchy, [()]),
    "chisquare": Family(stats.chi2, [(3.0,), (1.2,), (0.1,), (1e7,)]),
    "double_sided_maxwell": Family(_two_sided_maxwell, [(1.0, 2.0), (-3.0, 0.1)]),
    "exponential": Family(stats.expon, [()]),
    "f": Family(stats.f, [(3.0, 7.0), (1.0, 1.5), (0.1, 50), (1e6, 1e5)]),
    "gamma": Family(stats.gamma, [(2.5,), (0.4,), (1,), (0.999,), (0.03,), (80,), (1e6,)]),
    "generalized_normal": Family(stats.gennorm, [(1.5,), (0.6,), (2,), (40,)]),
    "gumbel": Family(stats.gumbel_r, [()]),
    "laplace": Family(stats.laplace, [()]),
    "loggamma": Family(stats.loggamma, [(2.5,), (0.4,), (1e-3,), (1e-30,), (1e5,)]),
    "logistic": Family(stats.logistic, [()]),
    "lognormal": Family(stats.lognorm, [(0.7,), (2.0,), (1e-6,)]),
    "maxwell": Family(stats.maxwell, [()]),
    "pareto": Family(stats.pareto, [(3.0,), (0.5,), (1e6,)]),
    "rayleigh": Family(lambda scale: stats.rayleigh(0, scale), [(2.0,), (0.3,), (1e-200,)]),
    "t": Family(stats.t, [(4.0,), (1.0,), (0.1,), (1e15,)]),
    "triangular": Family(_triangular, [(-1.0, 0.5, 3.0), (0.0, 0.9, 1.0), (0, 0, 1), (2, 5, 5)]),
    "truncated_normal": Family(
        stats.truncnorm,
        [
            *[(-1.0, 2.0), (-3.0, 0.5), (-INF, INF), (0, INF), (-INF, -2), (8, 9), (-41, -40)],
            *[(100, INF), (-INF, -9000), (20_000, INF), (3, 3 + 2e-5), (3, 3 + 5e-6)],
        ],
    ),
    "wald": Family(stats.invgauss, [(0.7,), (3.0,), (1e-6,), (1e12,)]),
    "weibull_min": Family(
        lambda scale, power: stats.weibull_min(power, 0, scale), [(2.0, 1.5), (0.5, 0.4), (1, 1e4)]
    ),
}

DISCRETE = {
    "binomial": Family(
        stats.binom,
        [
            *[(12, 0.3), (200, 0.85), (1, 0.5), (19, 0.5), (20, 0.5), (21, 0.52), (100, 0.1)],
            *[(10**12, 3e-12), (10**12, 1 - 2e-11), (10**9, 0.4), (10**14, 0.5)],
        ],
    ),
    "geometric": Family(stats.geom, [(0.3,), (0.9,), (1e-12,)]),
    "poisson": Family(stats.poisson, [(3.5,), (60.0,), (0.01,), (9.99,), (10,), (31.5,), (1e6,)]),
}

FAMILIES = CONTINUOUS | DISCRETE

COV = np.array([[2, 0.5], [0.5, 1]])
P = np.array([0.2, 0.5, 0.3])


def family_call(name):
    draw = lambda key, *parameters: getattr(random, name)(key, *parameters, shape=(5,))
    return draw, FAMILIES[name].parameters[0], FAMILIES[name].parameters[:2][-1]


# A function of a key and parameters, and two sets of those.
CALLS = {name: family_call(name) for name in FAMILIES} | {
    "ball": (lambda key, p: random.ball(key, 3, p, 2), (2.0,), (1.0,)),
    "bits": (lambda key: random.bits(key, (3,)), (), ()),
    "choice": (lambda key, a: random.choice(key, a, (5,), axis=1), (COV,), (-COV,)),
    "choice weighted": (lambda key, p: random.choice(key, 3, (5,), p=p), (P,), (P[::-1],)),
    "choice distinct": (lambda key, a: random.choice(key, a, (2,), False), (P,), (-P,)),
    "choice both": (lambda key, p: random.choice(key, 3, (2,), False, p), (P,), (P[::-1],)),
    "dirichlet": (random.dirichlet, (P,), (9 * P,)),
    "multinomial": (random.multinomial, (9, P), (900, P[::-1])),
    "multivariate_normal": (
        lambda *args: random.multivariate_normal(*args),
        (P[:2], COV),
        (P[1:], 3 * COV),
    ),
    "orthogonal": (lambda key: random.orthogonal(key, 3), (), ()),
    "rademacher": (lambda key: random.rademacher(key, (9,)), (), ()),
}
