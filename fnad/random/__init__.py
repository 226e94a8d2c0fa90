"""Random numbers as pure functions of a key, so that they can be compiled and batched.

A key is a plain array of two uint32. It gives the same samples in every release, and under every
transform. Use each key once, and get new ones from `split` or `fold_in`.

A distribution's parameters are arrays that broadcast to `shape`, which by default is their own.
The default dtypes are float64 and int64. A parameter outside its range raises `InvalidValueError`.
"""

from fnad.random._counts import binomial, geometric, multinomial, poisson
from fnad.random._gamma import beta, chisquare, f, gamma, generalized_normal, loggamma, t
from fnad.random._integers import bits, rademacher, randint
from fnad.random._keys import PRNGKey, fold_in, key, split
from fnad.random._multivariate import ball, dirichlet, multivariate_normal, orthogonal
from fnad.random._normal import (
    double_sided_maxwell,
    lognormal,
    maxwell,
    normal,
    truncated_normal,
    wald,
)
from fnad.random._quantiles import (
    cauchy,
    exponential,
    gumbel,
    laplace,
    logistic,
    pareto,
    rayleigh,
    triangular,
    uniform,
    weibull_min,
)
from fnad.random._selection import bernoulli, categorical, choice, permutation

__all__ = [
    "PRNGKey",
    "ball",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "dirichlet",
    "double_sided_maxwell",
    "exponential",
    "f",
    "fold_in",
    "gamma",
    "generalized_normal",
    "geometric",
    "gumbel",
    "key",
    "laplace",
    "loggamma",
    "logistic",
    "lognormal",
    "maxwell",
    "multinomial",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "triangular",
    "truncated_normal",
    "uniform",
    "wald",
    "weibull_min",
]
