"""Densities, distribution functions and quantiles, in their arguments and their parameters."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.stats import *
from scipy.stats import bernoulli as bernoulli
from scipy.stats import beta as beta
from scipy.stats import betabinom as betabinom
from scipy.stats import binom as binom
from scipy.stats import cauchy as cauchy
from scipy.stats import chi as chi
from scipy.stats import chi2 as chi2
from scipy.stats import dirichlet as dirichlet
from scipy.stats import expon as expon
from scipy.stats import exponnorm as exponnorm
from scipy.stats import f as f
from scipy.stats import fisk as fisk
from scipy.stats import gamma as gamma
from scipy.stats import genextreme as genextreme
from scipy.stats import genpareto as genpareto
from scipy.stats import geom as geom
from scipy.stats import gumbel_l as gumbel_l
from scipy.stats import gumbel_r as gumbel_r
from scipy.stats import halfcauchy as halfcauchy
from scipy.stats import halfnorm as halfnorm
from scipy.stats import invgamma as invgamma
from scipy.stats import invgauss as invgauss
from scipy.stats import laplace as laplace
from scipy.stats import logistic as logistic
from scipy.stats import lognorm as lognorm
from scipy.stats import loguniform as loguniform
from scipy.stats import lomax as lomax
from scipy.stats import maxwell as maxwell
from scipy.stats import multivariate_normal as multivariate_normal
from scipy.stats import nakagami as nakagami
from scipy.stats import nbinom as nbinom
from scipy.stats import norm as norm
from scipy.stats import pareto as pareto
from scipy.stats import poisson as poisson
from scipy.stats import rayleigh as rayleigh
from scipy.stats import skewnorm as skewnorm
from scipy.stats import t as t
from scipy.stats import triang as triang
from scipy.stats import truncnorm as truncnorm
from scipy.stats import uniform as uniform
from scipy.stats import weibull_max as weibull_max
from scipy.stats import weibull_min as weibull_min
