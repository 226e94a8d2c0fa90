import numpy as np
from scipy import special, stats

POINTS, LEVELS = np.array([-0.9, 0.45, 0.8, 1.7, 2.6]), np.array([0.03, 0.4, 0.93])
COUNTS = np.array([-1, 0, 1, 2.5, 3, 7])

# Each with its shapes, given three positive numbers.
CONTINUOUS = {
    **dict.fromkeys(["norm", "expon", "uniform", "gumbel_r", "gumbel_l"], lambda s: ()),
    **dict.fromkeys(["cauchy", "laplace"], lambda s: ()),
    **dict.fromkeys(["logistic", "rayleigh", "halfnorm", "halfcauchy", "maxwell"], lambda s: ()),
    **dict.fromkeys(
        ["lognorm", "gamma", "t", "chi2", "weibull_min", "pareto", "invgamma"], lambda s: [2 * s[1]]
    ),
    **dict.fromkeys(
        ["invgauss", "skewnorm", "nakagami", "chi", "exponnorm", "lomax", "fisk"], lambda s: [s[1]]
    ),
    **dict.fromkeys(["weibull_max", "genextreme", "genpareto", "triang"], lambda s: [s[2]]),
    **dict.fromkeys(["beta", "f", "loguniform"], lambda s: [s[0], 3 * s[1]]),
    "truncnorm": lambda s: [-s[0], s[1]],
}
DISCRETE = {
    **dict.fromkeys(["bernoulli", "geom"], lambda s: [s[0]]),
    "poisson": lambda s: [3 * s[0]],
    "binom": lambda s: [7, s[0]],
    "nbinom": lambda s: [2 * s[1], s[0]],
    "betabinom": lambda s: [7, s[0], s[1]],
}


def finite(y):
    return np.where(np.isfinite(y), y, np.where(y < 0, -9, 9))


def continuous(name):
    def case(x):
        frozen = getattr(stats, name)(*CONTINUOUS[name](x), loc=0.1 * x[5], scale=x[4])
        methods = frozen.pdf, frozen.logpdf, frozen.cdf, frozen.logcdf, frozen.sf, frozen.logsf
        return [finite(method(POINTS * x[3])) for method in methods], frozen.ppf(LEVELS * x[3])

    case.__name__ = name
    return case


def discrete(name):
    def case(x):
        dist, shapes = getattr(stats, name), DISCRETE[name](x)
        methods = dist.pmf, dist.logpmf, dist.cdf, dist.logcdf, dist.sf, dist.logsf
        return [finite(method(COUNTS, *shapes)) for method in methods], dist.ppf(LEVELS, *shapes)

    case.__name__ = name
    return case


def covariance(x):
    return np.diag(x[:3]) + 0.2 * np.outer(x[3:], x[3:])


def moments(x):
    dists = stats.gamma(x[0], scale=x[1]), stats.lognorm(x[2], x[3]), stats.poisson(x[4])
    return [(each.mean(), each.var(), each.std()) for each in dists], dists[0].interval(0.9)


def censored(x):
    edges = np.array([-np.inf, -1, 0.5, np.inf])
    return np.diff(stats.norm.cdf(edges, x[0], x[1])), stats.gamma.cdf(edges, x[2], scale=x[3])


CASES = [
    *map(continuous, CONTINUOUS),
    *map(discrete, DISCRETE),
    lambda x: stats.norm.logpdf(POINTS[:, None], x[:3], scale=x[3:]),
    lambda x: [
        stats.t.isf(0.1, df=5 * x[0]),
        stats.gamma.pdf(x=x[1], a=x[:3]),
        stats.norm(1, 2).cdf(x),
    ],
    moments,
    censored,
    lambda x: stats.multivariate_normal.logpdf(np.eye(3), x[:3], covariance(x)),
    lambda x: stats.multivariate_normal(cov=covariance(x)).pdf(np.ones(3)),
    lambda x: [
        stats.multivariate_normal(x[:2], x[2]).logpdf(x[3:5]),
        stats.multivariate_normal.pdf(x, 1, 2),
    ],
    lambda x: [
        stats.dirichlet.logpdf(x[:3] / x[:3].sum(), x[3:]),
        stats.dirichlet(x[:3]).pdf([0.2, 0.3, 0.5]),
    ],
    lambda x: [
        f(3 * x[0], x[1:3])
        for f in (special.jv, special.yv, special.iv, special.kv, special.ive, special.kve)
    ],
]
