"""Polynomials as coefficients, from the highest power down."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, InvalidValueError, ShapeError, UnsupportedError
from fnad.numpy._functions.convolution import convolve
from fnad.numpy._functions.elementwise import as_inexact, has_value, require, warn_of_dropped
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete, is_traced
from fnad.numpy.handles.dispatch import implements


def _coefficients(p: ArrayLike) -> ArrayLike:
    if isinstance(p, np.poly1d):
        raise UnsupportedError("A poly1d cannot be combined with traced arrays: pass its .coeffs.")
    x = as_array(p)
    if x.ndim > 1:
        raise ShapeError(f"coefficients must be 1-D, not of shape {x.shape}")
    return x.ravel()


def _from_first(p: ArrayLike, is_kept: ArrayLike) -> ArrayLike:
    """The coefficients from the first that is kept, and at least the last."""
    return p[np.argmax([*concrete(is_kept, "A polynomial's degree")[:-1], True]) :]


def _whole(p: ArrayLike, is_first_kept: ArrayLike) -> ArrayLike:
    """All the coefficients, having checked that NumPy would not drop the first."""
    message = (
        "NumPy would drop the leading coefficient {}, and with it a derivative or the fixed shape."
        " Leave it out, or use np.polyval and np.convolve, which keep it."
    )
    return require(p, is_first_kept, message) if len(p) > 1 else p


def without_leading_zeros(p: ArrayLike) -> ArrayLike:
    """Known zeros are dropped. A traced one raises, as its derivative would be lost."""
    return _whole(p, np.any(p[:1])) if is_traced(p) else _from_first(p, p != 0)


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    result = np.zeros_like(x)
    for coefficient in as_array(p.coeffs if isinstance(p, np.poly1d) else p):
        result = result * x + coefficient
    return result


def _termwise(original: Any, combine: np.ufunc) -> None:
    @implements(original)
    def termwise(a1: ArrayLike, a2: ArrayLike) -> ArrayLike:
        pair = _coefficients(a1), _coefficients(a2)
        length = max(map(len, pair))
        return combine(*[np.concatenate([np.zeros(length - len(p), p.dtype), p]) for p in pair])


_termwise(np.polyadd, np.add)
_termwise(np.polysub, np.subtract)


@implements(np.polymul)
def polymul(a1: ArrayLike, a2: ArrayLike) -> ArrayLike:
    return convolve(*[without_leading_zeros(_coefficients(p)) for p in (a1, a2)])


@implements(np.polydiv)
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    rest, divisor = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    rest = rest.astype(np.result_type(rest, divisor))
    quotient = np.zeros_like(rest, shape=max(len(rest) - len(divisor) + 1, 1))
    steps, scale = len(rest) - len(divisor) + 1, 1.0 / divisor[0]
    for k in range(steps):
        quotient[k] = scale * rest[k]
        rest[k : k + len(divisor)] -= quotient[k] * divisor
    is_kept = ~(abs(rest) <= 1e-8)
    start = min(max(steps, 0), len(rest) - 1)
    if has_value(rest):
        kept = _from_first(rest, is_kept)
        what = "polydiv drops a leading coefficient of the remainder that is zero"
        warn_of_dropped(rest[start : -len(kept)], what, "To keep it, take u - np.convolve(q, v).")
        return quotient, kept
    return quotient, _whole(rest[start:], is_kept[start])


def _order(m: Any) -> int:
    if int(m) < 0:
        raise InvalidValueError(f"The order must not be negative, but is {m}")
    return int(m)


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> ArrayLike:
    result = _coefficients(p)
    for _ in range(_order(m)):
        result = result[:-1] * np.arange(len(result) - 1, 0, -1)
    return result


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike = None) -> ArrayLike:
    result, order, constants = _coefficients(p), _order(m), _coefficients(0.0 if k is None else k)
    if len(constants) == 1:
        constants = np.broadcast_to(constants, order)
    if len(constants) < order:
        raise ShapeError(f"k must be a scalar, or hold a constant for each of {order} integrals")
    for i in range(order):
        result = np.concatenate([result / np.arange(len(result), 0, -1), constants[i : i + 1]])
    return result


@implements(np.poly)
def poly(seq_of_zeros: ArrayLike) -> ArrayLike:
    given = as_array(seq_of_zeros)
    is_matrix = given.ndim == 2 and given.shape[0] == given.shape[1] > 0
    zeros = np.linalg.eigvals(given) if is_matrix else _coefficients(given)
    zeros = zeros.astype(np.mintypecode(zeros.dtype.char))
    if not len(zeros):
        return 1.0
    result = np.ones(1, zeros.dtype)
    nought = np.zeros(1, zeros.dtype)
    for zero in zeros:
        result = np.concatenate([result, nought]) - np.concatenate([nought, zero * result])
    if given.dtype.kind != "c":
        return result.real
    is_real = np.all(np.sort(zeros) == np.sort(zeros.conj()))
    if has_value(is_real):
        if is_real:
            what = "For conjugate roots poly drops the imaginary part"
            warn_of_dropped(result, what, "To keep it, multiply the factors out with np.convolve.")
        return result.real if is_real else result
    message = "For conjugate roots NumPy's poly gives a real array, which jit and vmap cannot."
    return require(result, ~is_real, message)


@implements(np.roots)
def roots(p: ArrayLike) -> ArrayLike:
    p = as_inexact(without_leading_zeros(_coefficients(p)))
    if len(p) < 2:
        return np.zeros(0)
    shift = np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)
    found = np.linalg.eigvals(np.concatenate([(-p[1:] / p[0])[None], shift]))
    if not has_value(p):
        return found
    if p.dtype.kind == "f" and not found.imag.any():
        found = found.real
    if p[-1] != 0:
        return found
    # NumPy lists the roots at zero last, as constants. Ours have derivatives, so we keep them and
    # only put them in NumPy's order.
    values, order = concrete(found, "The order of roots"), list[int]()
    for root in np.roots(concrete(p, "The order of roots")):
        order.append(next(i for i in np.argsort(abs(values - root)) if i not in order))
    return found[order]


@implements(np.polyfit)
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike = None,
    cov: bool | str = False,
) -> ArrayLike:
    x, y, terms = as_array(x) + 0.0, as_array(y) + 0.0, _order(deg) + 1
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise DtypeError(f"polyfit needs n > 0 points and n values or rows: {x.shape}, {y.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    per_column = (slice(None),) + (None,) * (y.ndim - 1)
    design = as_array(np.vander(x, terms))
    if w is not None:
        if (w := as_array(w)).shape != x.shape:
            raise DtypeError(f"polyfit needs a weight for each point: {w.shape}, {x.shape}")
        design = (design * w[:, None]).astype(design.dtype, casting="same_kind")
        y = (y * w[per_column]).astype(y.dtype, casting="same_kind")
    lengths = np.sqrt((design * design).sum(0))  # Columns of one length are better conditioned.
    design = design / lengths
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    coefficients = solution / lengths[per_column]
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if has_value(rank) and rank != terms:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return coefficients
    covariance = np.linalg.inv(design.T @ design) / np.outer(lengths, lengths)
    covariance = covariance[(slice(None), *per_column)]
    if cov == "unscaled":
        return coefficients, covariance
    if len(x) <= terms:
        raise InvalidValueError("scaling the covariance needs more points than coefficients")
    return coefficients, covariance * (residuals / (len(x) - terms))
