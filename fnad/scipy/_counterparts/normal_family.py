"""The skew, truncated and multivariate normal, whose formulas in SciPy cannot be followed."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.stats import _continuous_distns

import fnad.numpy as fnp
from fnad.numpy.handles.convert import ArrayLike, is_traced
from fnad.scipy._counterparts import dense
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.frontend.runtime.calls import invoke

_TRUNCATED = type(stats.truncnorm)


@replaces(type(stats.skewnorm)._cdf, by_name=False)
def _skew_normal_cdf(dist: Any, x: ArrayLike, a: ArrayLike) -> ArrayLike:
    """In the light tail Owen's formula cancels. What is left of his integral is then summed."""
    is_light = (a > 0) & (a * x < -2)
    squared, skew = fnp.where(is_light, x * x, 1)[..., None], fnp.where(is_light, a, 1)[..., None]
    nodes, weights = special.roots_laguerre(40)
    t = fnp.sqrt(skew**2 + 2 * nodes / squared)
    terms = fnp.exp(-squared * (1 + skew**2) / 2) / (np.pi * squared * t * (1 + t * t))
    return fnp.where(is_light, terms @ weights, special.ndtr(x) - 2 * special.owens_t(x, a))


def _log_tail(x: ArrayLike) -> ArrayLike:
    """`log_ndtr`, with no slope at an infinite limit."""
    is_finite = fnp.isfinite(x)
    return fnp.where(
        is_finite, special.log_ndtr(fnp.where(is_finite, x, 0)), fnp.where(x > 0, 0, -np.inf)
    )


@replaces(_continuous_distns._log_gauss_mass, by_name=False)
def _log_mass(a: ArrayLike, b: ArrayLike) -> ArrayLike:
    """Of the standard normal between two limits. Only its left tail has all its digits."""
    low, high = _log_tail(fnp.where(a > 0, -b, a)), _log_tail(fnp.where(a > 0, -a, b))
    share = low - high
    near, far = fnp.maximum(share, -1), fnp.where(share > -1, -1, share)
    return high + fnp.where(share > -1, fnp.log(-fnp.expm1(near)), fnp.log1p(-fnp.exp(far)))


@replaces_each(_TRUNCATED._logcdf, _TRUNCATED._logsf, by_name=False)
def _log_of_truncated_tail(
    method: Any, dist: Any, x: ArrayLike, a: ArrayLike, b: ArrayLike
) -> ArrayLike:
    tails = [_log_mass(*limits) - _log_mass(a, b) for limits in ((a, x), (x, b))]
    own, other = tails if method.__name__ == "_logcdf" else tails[::-1]
    return fnp.where(own > -0.1, fnp.log1p(-fnp.exp(fnp.where(own > -0.1, other, -1))), own)


@replaces_each(_TRUNCATED._ppf, _TRUNCATED._isf, by_name=False)
def _truncated_quantile(
    method: Any, dist: Any, q: ArrayLike, a: ArrayLike, b: ArrayLike
) -> ArrayLike:
    if method.__name__ == "_isf":
        return -_truncated_quantile(_TRUNCATED._ppf, dist, q, -b, -a)
    start, share = fnp.where(a < 0, a, -b), fnp.where(a < 0, fnp.log(q), fnp.log1p(-q))
    return fnp.where(a < 0, 1, -1) * special.ndtri_exp(
        fnp.logaddexp(_log_tail(start), share + _log_mass(a, b))
    )


def _whiten(factor: ArrayLike, x: ArrayLike) -> ArrayLike:
    flat = fnp.reshape(x, (-1, len(factor)))
    return dense.solve_triangular(factor, flat.T, lower=True, check_finite=False).T.reshape(x.shape)


@replaces(type(stats.multivariate_normal)._process_parameters)
def _normal_parameters(self: Any, mean: Any, cov: Any, allow_singular: bool = True) -> Any:
    """A Cholesky factor in the place of eigenvectors, which have no derivative where they tie."""
    if isinstance(cov, stats.Covariance):
        return invoke(self._process_parameters_Covariance, mean, cov)
    size, mean, cov = result_of(self._process_parameters_psd, None, mean, cov)
    if not is_traced(cov):
        return size, mean, self._process_parameters(None, np.asarray(cov), allow_singular)[2]
    factor = fnp.linalg.cholesky(cov)
    whiten, log_pdet = (
        functools.partial(_whiten, factor),
        2 * fnp.sum(fnp.log(fnp.diagonal(factor))),
    )
    fields = {
        "rank": np.int64(size),
        "shape": cov.shape,
        "covariance": cov,
        "_allow_singular": False,
    }
    return size, mean, SimpleNamespace(whiten=whiten, log_pdet=log_pdet, **fields)
