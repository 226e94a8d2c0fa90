"""Densities, distribution functions and quantiles, in their arguments and their parameters."""

import scipy.stats as _scipy

import fnad.scipy._counterparts.distributions
import fnad.scipy._counterparts.normal_family  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "bernoulli", "beta", "betabinom", "binom", "cauchy", "chi", "chi2", "dirichlet", "expon",
    "exponnorm", "f", "fisk", "gamma", "genextreme", "genpareto", "geom", "gumbel_l", "gumbel_r",
    "halfcauchy", "halfnorm", "invgamma", "invgauss", "laplace", "logistic", "lognorm",
    "loguniform", "lomax", "maxwell", "multivariate_normal", "nakagami", "nbinom", "norm", "pareto",
    "poisson", "rayleigh", "skewnorm", "t", "triang", "truncnorm", "uniform", "weibull_max",
    "weibull_min",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
