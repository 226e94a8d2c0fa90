"""`numpy.linalg`: factorisations, and what is computed from singular values."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, LinAlgError
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import Value
from fnad.numpy.handles.convert import ArrayLike, as_array, read
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.matrix_stacks import guarded, in_double, require_ndim, result_dtype
from fnad.primitives.arithmetic import conj, real
from fnad.primitives.linalg import factorisations, solves, spectra
from fnad.primitives.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    checked_matrices,
    checked_square,
    columns,
    dot,
    hermitian_from_lower,
    identity_like,
    per_matrix,
    stacked_like,
)
from fnad.primitives.logic import cast, isfinite, where
from fnad.primitives.shapes import broadcasted, reshaped, stop_gradient
from fnad.primitives.sums import reduce_sum

_results: Any = np.linalg._linalg
_NOT_GIVEN: Any = np._NoValue

# Before 2.5, NumPy gives real eigenvalues a real dtype.
_EIG_IS_COMPLEX = np.lib.NumpyVersion(np.__version__) >= "2.5.0"


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> ArrayLike:
    return in_double(factorisations.cholesky_factor, a, lower=not upper)


def _reflectors(a: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    """A QR in LAPACK's packed form: R above the Householder vectors, and their scales."""
    packed = a.astype(np.promote_types(result_dtype(a), float))
    scales = np.zeros_like(packed, shape=(*a.shape[:-2], min(a.shape[-2:])))
    for k in range(scales.shape[-1]):
        column, rest = packed[..., k:, k : k + 1].copy(), packed[..., k:, k + 1 :]
        head, tail = column[..., :1, :], column[..., 1:, :]
        reflects = np.any(tail != 0, -2, keepdims=True) | (head.imag != 0)
        size = np.linalg.norm(np.where(reflects, column, 1), axis=-2, keepdims=True)
        image = np.where(reflects, -np.copysign(size, head.real), head)
        gap = np.where(reflects, head - image, 1)
        scale = np.where(reflects, -gap / np.where(reflects, image, 1), 0)
        vector = np.concatenate([np.ones_like(head), tail / gap], -2)
        rest -= scale.conj() * vector @ (vector.conj().mT @ rest)
        packed[..., k:, k : k + 1] = np.concatenate([image, vector[..., 1:, :]], -2)
        scales[..., k] = scale[..., 0, 0]
    return packed.astype(result_dtype(a)), scales.astype(result_dtype(a))


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    if mode in ("f", "full", "e", "economic"):
        warnings.warn(f"The mode {mode!r} is deprecated.", DeprecationWarning, stacklevel=2)
    elif mode not in ("reduced", "complete", "r", "raw"):
        raise InvalidValueError(f"Unrecognized mode {mode!r}")
    a = as_array(a)
    checked_matrices(stacked_like(a, *a.shape[-2:], dtype=result_dtype(a)))
    if mode in ("raw", "e", "economic"):
        packed, scales = _reflectors(a)
        return (packed.mT, scales) if mode == "raw" else packed
    q, r = in_double(factorisations.qr, a, complete=mode == "complete")
    return r if mode == "r" else _results.QRResult(q, r)


def _rounding_of(a: ArrayLike) -> dict[str, Any]:
    return {"rounded": True} if as_array(a).dtype.char in "fF" else {}


def _hermitian_spectrum(a: ArrayLike, triangle: str, vectors: bool) -> Any:
    if triangle.upper() not in ("L", "U"):
        raise InvalidValueError("UPLO argument must be 'L' or 'U'")
    lower = triangle.upper() == "L"
    params = {"vectors": vectors, "lower": lower, **_rounding_of(a)}
    return in_double(lambda x: spectra.eigh(checked_square(x), **params), a)


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    return _results.EighResult(*_hermitian_spectrum(a, UPLO, vectors=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> ArrayLike:
    return _hermitian_spectrum(a, UPLO, vectors=False)[0]


def _spectrum(a: Value, vectors: str) -> list[Value]:
    message = "Array must not contain infs or NaNs"
    a = guarded(checked_square(a), ~isfinite(a), "LinAlgError", message)
    results = spectra.eig(a, vectors=vectors)
    known = without_derivatives(results[0])
    if a.dtype.kind == "c" or _EIG_IS_COMPLEX or isinstance(known, Tracer) or known.imag.any():
        return list(results)
    return [real(x) for x in results]


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Any:
    """Under jit and vmap, where a dtype cannot depend on values, the results are always complex."""
    return _results.EigResult(*in_double(_spectrum, a, vectors="all"))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> ArrayLike:
    return in_double(_spectrum, a, vectors="none")[0]


@implements(np.linalg.svd)
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if not hermitian:
        vectors = "none" if not compute_uv else "full" if full_matrices else "thin"
        params = {"vectors": vectors, **_rounding_of(a)}
        s, *bases = in_double(lambda x: spectra.svd(checked_matrices(x), **params), a)
        return _results.SVDResult(bases[0], s, bases[1]) if compute_uv else s
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1]
    w, v = eigh(a)
    order = np.argsort(abs(w))[..., ::-1]
    w, v = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    return _results.SVDResult(v, abs(w), np.where(np.signbit(w)[..., None, :], -v, v).conj().mT)


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> ArrayLike:
    return svd(x, compute_uv=False)


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: ArrayLike, tol: ArrayLike = None, hermitian: bool = False, *, rtol: ArrayLike = None
) -> ArrayLike:
    if tol is not None and rtol is not None:
        raise InvalidValueError("`tol` and `rtol` can't be both set.")
    a = as_array(A)
    if a.ndim < 2:
        return np.any(a != 0).astype(int)
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        rtol = max(a.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else as_array(rtol)
        tol = np.max(s, -1, initial=0) * rtol
    return np.sum(s > as_array(tol)[..., None], -1)


def _inverse_factors(s: Value, u: Value, vh: Value, kept: Value) -> tuple[Value, Value]:
    """Two matrices whose product is the pseudo-inverse."""
    return where(as_row(kept), adjoint(vh) / as_row(where(kept, s, 1)), 0), adjoint(u)


def _least_norm(a: Value, b: Value, cutoff: Value, noise: float) -> tuple[Value, Value]:
    """`pinv(a) @ b` and the rank, without the singular values below `cutoff` times the largest.

    If all those dropped are below `noise`, the derivative is that of an exact pseudo-inverse, which
    holds even for repeated singular values. Otherwise it goes through the singular vectors.
    """
    s, u, vh = spectra.svd(stop_gradient(a), vectors="thin")
    largest, last = columns(s, 0, 1), s.ndim - 1
    kept = s > as_column(cutoff) * largest
    x = solves.least_squares(a, *_inverse_factors(s, u, vh, kept), b)
    known = without_derivatives(cutoff)
    if isinstance(known, Tracer) or (known > noise).any():
        truncated = per_matrix(reduce_sum(~kept & (s > noise * largest), axes=(last,)))
        s, u, vh = spectra.svd(where(truncated, a, stop_gradient(a)), vectors="thin")
        left, right = _inverse_factors(s, u, vh, kept)
        x = where(truncated, dot(left, dot(right, b)), x)
    return x, reduce_sum(cast(kept, np.dtype(np.int32)), axes=(last,))


def _noise_level(a: ArrayLike) -> float:
    """The ratio to the largest singular value below which one is only rounding error."""
    return float(10 * max(a.shape[-2:], default=1) * np.finfo(result_dtype(a)).eps)


@implements(np.linalg.pinv)
def pinv(
    a: ArrayLike, rcond: ArrayLike = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN
) -> ArrayLike:
    a = as_array(a)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise InvalidValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else rtol
    if rcond is None:
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    if 0 in a.shape[-2:]:
        return a.mT
    cutoff, noise = read(rcond), _noise_level(a)

    def of_value(x: Value) -> Value:
        x = hermitian_from_lower(checked_square(x)) if hermitian else checked_matrices(x)
        x = broadcasted(x, np.broadcast_shapes(x.shape[:-2], cutoff.shape) + x.shape[-2:])
        if x.shape[-2] > x.shape[-1]:  # Keeps the identity small.
            return adjoint(of_value(adjoint(x)))
        identity = identity_like(stacked_like(x, x.shape[-2], x.shape[-2]))
        return _least_norm(x, identity, cutoff, noise)[0]

    return in_double(of_value, a)


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike = None) -> Any:
    """Under jit and vmap, the residuals of a tall `a` that lacks full rank are NaN, not empty."""
    a, b = as_array(a), as_array(b)
    require_ndim(2, a, *[b] * (b.ndim != 1))
    m, n = a.shape
    if b.shape[0] != m:
        raise LinAlgError(f"Incompatible dimensions: {a.shape} and {b.shape}")
    epsilon, noise = np.finfo(float).eps, _noise_level(a)
    rcond = epsilon * max(m, n) if rcond is None else rcond
    cutoff = read(np.where((rcond <= 0) | (rcond >= 1), epsilon / 2, rcond))  # As LAPACK has it.

    def of_values(a: Value, b: Value) -> list[Value]:
        targets = as_column(b) if b.ndim == 1 else b
        x, rank = _least_norm(a, targets, cutoff, noise)
        misses = targets - dot(a, x)
        residuals = where(rank == n, reduce_sum(real(conj(misses) * misses), axes=(0,)), np.nan)
        known = without_derivatives(rank)
        if m <= n or (not isinstance(known, Tracer) and known != n):
            residuals = columns(residuals, 0, 0)
        return [reshaped(x, (n, *b.shape[1:])), residuals, rank, *spectra.svd(a, vectors="none")]

    return in_double(of_values, a, b)
