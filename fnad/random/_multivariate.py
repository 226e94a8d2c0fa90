"""Random vectors and matrices. `shape` is that of the batch, and their own axes follow it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.types import Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import maximum, sqrt
from fnad.primitives.elementary import exp, log
from fnad.primitives.linalg.factorisations import cholesky
from fnad.primitives.logic import cast, where
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import reshaped, stop_gradient
from fnad.primitives.slicing import concatenate
from fnad.random._arguments import (
    DOUBLE,
    ShapeLike,
    along_last_axis,
    as_key,
    as_shape,
    finite,
    float_dtype,
    positive,
    require,
    sample_shape,
)
from fnad.random._boundary import call, calls, sampler
from fnad.random._gamma import log_gamma, power_exponential
from fnad.random._keys import pair
from fnad.random._noise import standard_exponential, standard_normal
from fnad.random._normal import normal_dtype

# How far below zero single precision may round an eigenvalue, relative to the largest.
_ROUNDING = 1e-5
# How far from symmetric a covariance may be, relative to its largest entry. This must also allow
# for finite differences, which move one entry without its mirror image.
_ASYMMETRY = 1e-3


def _log_softmax(x: Value) -> Value:
    x = x - stop_gradient(call(np.max, x, axis=-1, keepdims=True))
    return x - log(call(np.sum, exp(x), axis=-1, keepdims=True))


def _as_row(x: Value) -> Value:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


@sampler
def dirichlet(
    key: ArrayLike, alpha: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Vectors that sum to 1, with a density proportional to `prod(x**(alpha - 1))`.

    They lie along the last axis of `alpha`, and that axis is added to `shape`.
    """
    alpha = positive(alpha, "`alpha` of dirichlet")
    size = along_last_axis(alpha, "`alpha` of dirichlet")
    logs = log_gamma(as_key(key), alpha, (*sample_shape(shape, alpha=alpha.shape[:-1]), size))
    return cast(exp(_log_softmax(logs)), float_dtype(dtype, "dirichlet"))


def _root_from_eigenpairs(vectors: Value, values: Value) -> Value:
    largest = call(np.max, abs(values), axis=-1, keepdims=True)
    message = "`cov` of multivariate_normal must be positive semidefinite."
    values = require(values, values >= -_ROUNDING * largest, message)
    return vectors * _as_row(sqrt(maximum(values, 0)))


def _root_by_eigh(cov: Value) -> Value:
    values, vectors = calls(np.linalg.eigh, cov)
    return _root_from_eigenpairs(vectors, values)


def _root_by_svd(cov: Value) -> Value:
    left, values, right = calls(np.linalg.svd, cov, full_matrices=False)
    # A singular value is an eigenvalue if its two vectors agree. Else one is negative.
    cosines = call(np.sum, left * call(np.matrix_transpose, right), axis=-2)
    return _root_from_eigenpairs(left, where(cosines > 1 - _ROUNDING, values, -values))


_ROOTS: dict[str, Callable[[Value], Value]] = {
    "cholesky": cholesky,
    "eigh": _root_by_eigh,
    "svd": _root_by_svd,
}


def _root(cov: Value, method: str) -> Value:
    """A matrix that gives `cov` when it is multiplied by its own transpose."""
    if method not in _ROOTS:
        raise InvalidValueError(f"`method` must be one of {list(_ROOTS)}, not {method!r}.")
    transposed = call(np.matrix_transpose, cov)
    largest = call(np.max, abs(cov), axis=(-2, -1), keepdims=True)
    message = "`cov` of multivariate_normal must be symmetric."
    cov = require(cov, abs(cov - transposed) <= _ASYMMETRY * largest, message)
    return _ROOTS[method]((cov + transposed) / 2)


@sampler
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
) -> Value:
    """Normal vectors with the given `mean` and covariance. The axis of `mean` is added to `shape`.

    `method` says how `cov` is factorised. "cholesky" raises `LinAlgError` for a singular one, which
    "eigh" and "svd" accept.
    """
    mean = finite(mean, "`mean` of multivariate_normal")
    cov = finite(cov, "`cov` of multivariate_normal")
    size = along_last_axis(mean, "`mean` of multivariate_normal")
    if cov.shape[-2:] != (size, size):
        raise ShapeError(f"`cov` has shape {cov.shape}, but must end with {(size, size)}.")
    shape = sample_shape(shape, mean=mean.shape[:-1], cov=cov.shape[:-2])
    z = standard_normal(as_key(key), (*shape, size))
    x = mean + call(lambda root, z: np.einsum("...ij,...j->...i", root, z), _root(cov, method), z)
    return cast(x, float_dtype(dtype, "multivariate_normal"))


@sampler
def orthogonal(
    key: ArrayLike,
    n: int,
    shape: ShapeLike = (),
    dtype: DTypeLike | None = None,
    m: int | None = None,
) -> Value:
    """Uniformly distributed orthogonal matrices, or for a complex dtype, unitary ones.

    Each has `n` rows and `m` columns, by default `n`. Whichever are fewer are orthonormal.
    """
    dtype, (n, m) = normal_dtype(dtype, "orthogonal"), as_shape((n, n if m is None else m))
    wide = np.dtype(complex) if dtype.kind == "c" else DOUBLE
    z = standard_normal(as_key(key), (*as_shape(shape), max(n, m), min(n, m)), wide)
    q, r = calls(np.linalg.qr, z)
    # LAPACK's choice of signs would favour some matrices. The Q whose R is positive is uniform.
    diagonal = call(np.linalg.diagonal, r)
    q = q * _as_row(diagonal / abs(diagonal))
    return cast(call(np.matrix_transpose, q) if n < m else q, dtype)


@sampler
def ball(
    key: ArrayLike, d: int, p: ArrayLike = 2, shape: ShapeLike = (), dtype: DTypeLike | None = None
) -> Value:
    """Points of `d` coordinates, uniform in the unit ball of the `p`-norm."""
    p, (d,) = positive(p, "`p` of ball"), as_shape((d,))
    shape, p = sample_shape(as_shape(shape) or None, p=p.shape), reshaped(p, (*p.shape, 1))
    # Barthe, Guédon, Mendelson and Naor (2005): scale d samples of exp(-|x|**p) so that their
    # powers, together with one exponential sample, sum to 1.
    direction_key, slack_key = pair(as_key(key))
    signs, log_powers = power_exponential(direction_key, p, (*shape, d))
    log_slack = log(standard_exponential(slack_key, (*shape, 1)))
    shares = _log_softmax(concatenate(log_powers, log_slack, axis=len(shape)))
    x = signs * exp(slice_along(shares, len(shape), slice(d)) / p)
    return cast(x, float_dtype(dtype, "ball"))
