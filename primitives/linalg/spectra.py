"""Eigenvalues and singular values, with their vectors.

A vector turns towards each other one at a rate divided by the gap between their values. At a tie
it has no derivative and gets NaN, which does no harm if nothing reads that vector: the rules keep
columns apart, so that the NaN falls outside the mask of the derivative.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, LinAlgError
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.types import ArrayType, Operand, RealArray, Value, real_dtype
from fnad.primitives.arithmetic import conj, imag, is_complex, real
from fnad.primitives.families import add_all
from fnad.primitives.linalg.factorisations import solve_square
from fnad.primitives.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    checked_square,
    columns,
    diagonal,
    diagonal_matrix,
    dot,
    fold_onto_lower,
    hermitian_from_lower,
    identity_instead,
    matrix_primitive,
    on_diagonal,
    own_errors,
    per_matrix,
    plus_adjoint,
    require_matrices,
    stacked_like,
)
from fnad.primitives.logic import bitwise_and, cast, equal, invert, where
from fnad.primitives.reductions import argmax, reduce_max
from fnad.primitives.shapes import full_like, or_zeros, stop_gradient
from fnad.primitives.slicing import concatenate
from fnad.primitives.sums import reduce_sum

NO_EIGENVALUES = "Eigenvalues did not converge"
NO_SVD = "SVD did not converge"

# Values closer than this many roundings of the largest are equal, for all that LAPACK can tell.
_TIE_ROUNDINGS = 8
# A difference that is under this many roundings of its terms has less than two good digits.
_NOISE_ROUNDINGS = 64


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _column_sums(x: Value) -> Value:
    return reduce_sum(x, axes=(x.ndim - 2,))


def _over(x: Value, gaps: Value, values: Value, wanted: Value | None = None) -> Value:
    """`x / gaps` where `wanted`, and 0 elsewhere. It is NaN where a gap is lost in rounding."""
    largest = per_matrix(reduce_max(abs(stop_gradient(values)), axes=(values.ndim - 1,)))
    lost = (gaps == 0) | ((abs(gaps) <= _TIE_ROUNDINGS * _epsilon(values) * largest) & (x != 0))
    gaps = where(lost, math.nan, gaps)
    with np.errstate(invalid="ignore"):
        return x / gaps if wanted is None else where(wanted, x / where(wanted, gaps, 1), 0)


def _off_diagonal(values: Value) -> Value:
    return invert(on_diagonal(values.shape[-1], values.shape[-1]))


def _over_gaps(x: Value, values: Value) -> Value:
    """`x[i, j] / (values[j] - values[i])` off the diagonal."""
    return _over(x, as_row(values) - as_column(values), values, _off_diagonal(values))


def _anchor(v: Value, row: Operand) -> Value:
    """The reciprocal of the element in each column that LAPACK keeps real, and zeros elsewhere.

    That element sets a complex vector's phase. A tiny one is noise, and is ignored.
    """
    places = bitwise_and(
        equal(np.arange(v.shape[-2])[:, None], row), abs(v) > _epsilon(v) ** (1 / 3)
    )
    return where(places, 1 / where(places, v, 1), 0)


def _spin(anchor: Value, dv: Value) -> Value:
    """The change of phase of each column that keeps its anchor real."""
    return as_row(-1j * imag(_column_sums(anchor * dv)))


def _spin_adjoint(anchor: Value, overlaps: Value) -> Value:
    return conj(anchor) * as_row(-1j * imag(overlaps))


def _eigh_forward(
    xp: Any, a: RealArray, *, vectors: bool, lower: bool, **_: Any
) -> list[RealArray]:
    with own_errors():
        triangle = "L" if lower else "U"
        return list(xp.linalg.eigh(a, triangle)) if vectors else [xp.linalg.eigvalsh(a, triangle)]


def _eigh_type(
    a: ArrayType, *, vectors: bool, lower: bool, rounded: bool = False
) -> list[ArrayType]:
    values = ArrayType(checked_square(a).shape[:-1], real_dtype(a.dtype))
    return [values, a] if vectors else [values]


def _eigh_jvp(
    tangents: Sequence[Value],
    out: Sequence[Value],
    a: Value,
    *,
    vectors: bool,
    lower: bool,
    **_: Any,
) -> list[Value]:
    w, v = out if vectors else eigh(a, vectors=True, lower=lower)
    moved = dot(hermitian_from_lower(tangents[0] if lower else adjoint(tangents[0])), v)
    dw = real(_column_sums(conj(v) * moved))
    if not vectors:
        return [dw]
    dv = dot(v, _over_gaps(dot(adjoint(v), moved), w))
    if is_complex(a):
        dv = dv + v * _spin(_anchor(v, 0 if lower else a.shape[-1] - 1), dv)
    return [dw, dv]


def _weighted_products(g: Any, left: Value, right: Value) -> Value:
    """The cotangent of a matrix from that of its values: `left @ diag(g) @ adjoint(right)`."""
    return dot(left * as_row(g), adjoint(right))


def _eigh_vjp(
    gs: Sequence[Any],
    _: Any,
    out: Sequence[Value],
    a: Value,
    *,
    vectors: bool,
    lower: bool,
    rounded: bool = False,
) -> list[Value]:
    w, v = out if vectors else eigh(a, vectors=True, lower=lower)
    if not vectors or gs[1] is None:
        total = _weighted_products(gs[0], v, v)
    else:
        g = gs[1]
        if is_complex(a):
            anchor = _anchor(v, 0 if lower else a.shape[-1] - 1)
            g = g + _spin_adjoint(anchor, _column_sums(conj(v) * g))
        turns = dot(adjoint(v), g)
        twist = _across_near_ties(turns - adjoint(turns), turns, w, gs[0] is not None, rounded)
        inner = _over_gaps(0.5 * twist, w)
        if gs[0] is not None:
            inner = inner + diagonal_matrix(gs[0])
        total = dot(v, inner, adjoint(v))
    return [fold_onto_lower(total) if lower else adjoint(fold_onto_lower(total))]


# The ascending eigenvalues of the Hermitian matrix that one triangle stands for, and its vectors.
# `rounded` says that the caller has them in single precision, and so gives cotangents no better.
eigh: MultiResultPrimitive = matrix_primitive(
    "eigh",
    forward=_eigh_forward,
    infer=_eigh_type,
    jvp=_eigh_jvp,
    vjp=_eigh_vjp,
    kind=MultiResultPrimitive,
    safe_operands=identity_instead,
)


def _reordered(xp: Any, w: RealArray, v: RealArray, wanted: RealArray) -> list[RealArray]:
    """The eigenpairs in the order of `wanted`: LAPACK may order values differently with vectors."""
    for at in np.ndindex(w.shape[:-1]):
        if not xp.array_equal(w[at], wanted[at]):
            distances, order = abs(wanted[at][:, None] - w[at]), []
            for row in distances:
                order.append(int(row.argmin()))
                distances[:, order[-1]] = math.inf
            v[at] = v[at][:, order]
    return [wanted, v]


def _eig_forward(xp: Any, a: RealArray, *, vectors: str) -> list[RealArray]:
    with own_errors():
        outs = [xp.linalg.eigvals(a)] if vectors == "none" else list(xp.linalg.eig(a))
        if vectors == "reordered":
            outs = _reordered(xp, outs[0], outs[1], xp.linalg.eigvals(a))
    return [x.astype(np.result_type(a.dtype, 1j)) for x in outs]


def _eig_type(a: ArrayType, *, vectors: str) -> list[ArrayType]:
    if vectors not in ("none", "all", "reordered"):
        raise InvalidValueError(f"unknown choice of eigenvectors {vectors!r}")
    dtype = np.result_type(checked_square(a).dtype, 1j)
    values = ArrayType(a.shape[:-1], dtype)
    return [values] if vectors == "none" else [values, ArrayType(a.shape, dtype)]


def _largest_anchor(v: Value) -> Value:
    """LAPACK makes the largest element real. Of those that tie, it chose the one that is."""
    sizes = abs(stop_gradient(v))
    return _anchor(v, as_row(argmax(where(imag(v) == 0, 2 * sizes, sizes), axis=v.ndim - 2)))


def _unless_defective(x: Value, w: Value, v: Value) -> Value:
    """`x`, with NaN for each value that ties with another and has the same vector.

    Such a value varies as a root of the perturbation, so it has no derivative, but the usual
    formula would give a finite number.
    """
    w, v, last = stop_gradient(w), stop_gradient(v), w.ndim - 1
    if not w.size:
        return x
    tolerance = _TIE_ROUNDINGS * _epsilon(w)
    largest = per_matrix(reduce_max(abs(w), axes=(last,)))
    tied = (abs(as_row(w) - as_column(w)) <= tolerance * largest) & _off_diagonal(w)
    defective = _column_sums(tied & (abs(dot(adjoint(v), v)) >= 1 - tolerance))
    return x * cast(where(defective, math.nan, 1), real_dtype(x.dtype))


def _eig_jvp(tangents: Sequence[Value], out: Sequence[Value], a: Value, **_: Any) -> list[Value]:
    w, v = out if len(out) > 1 else eig(a, vectors="reordered")
    inner = solve_square(v, dot(cast(tangents[0], v.dtype), v))
    dw = _unless_defective(diagonal(inner), w, v)
    if len(out) == 1:
        return [dw]
    dv = dot(v, _over_gaps(inner, w))
    stretch = as_row(real(_column_sums(conj(v) * dv)))
    return [dw, dv + v * (_spin(_largest_anchor(v), dv) - stretch)]


def _eig_vjp(gs: Sequence[Any], _: Any, out: Sequence[Value], a: Value, **__: Any) -> list[Value]:
    w, v = out if len(out) > 1 else eig(a, vectors="reordered")
    terms = []
    if gs[0] is not None:
        terms.append(diagonal_matrix(_unless_defective(gs[0], w, v)))
    if len(gs) > 1 and gs[1] is not None:
        g = gs[1]
        overlaps = _column_sums(conj(v) * g)
        g = g + _spin_adjoint(_largest_anchor(v), overlaps) - v * as_row(real(overlaps))
        terms.append(_over_gaps(dot(adjoint(v), g), conj(w)))
    return [solve_square(v, dot(sum(terms[1:], terms[0]), adjoint(v)), adjoint=True)]


# Eigenvalues and unit eigenvectors, complex even for a real matrix. `vectors` is "none", "all", or
# "reordered" for all of them in the order that "none" gives.
eig: MultiResultPrimitive = matrix_primitive(
    "eig",
    forward=_eig_forward,
    infer=_eig_type,
    jvp=_eig_jvp,
    vjp=_eig_vjp,
    kind=MultiResultPrimitive,
    safe_operands=identity_instead,
)


def _svd_forward(xp: Any, a: RealArray, *, vectors: str, **_: Any) -> list[RealArray]:
    finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    if not finite.all():  # LAPACK may never return from an infinity.
        if xp.isnan(a).any():
            raise LinAlgError(NO_SVD)
        outs = _svd_forward(xp, xp.where(finite, a, 0), vectors=vectors)
        return [xp.where(finite if x.ndim == a.ndim else finite[..., 0], x, math.nan) for x in outs]
    with own_errors():
        if vectors == "none":
            return [xp.linalg.svd(a, compute_uv=False)]
        u, s, vh = xp.linalg.svd(a, full_matrices=vectors == "full")
        return [s, u, vh]


def _svd_type(a: ArrayType, *, vectors: str, rounded: bool = False) -> list[ArrayType]:
    require_matrices(a)
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    values = stacked_like(a, k, dtype=real_dtype(a.dtype))
    match vectors:
        case "none":
            return [values]
        case "thin":
            return [values, stacked_like(a, m, k), stacked_like(a, k, n)]
        case "full":
            return [values, stacked_like(a, m, m), stacked_like(a, n, n)]
    raise InvalidValueError(f"unknown choice of singular vectors {vectors!r}")


def _thin(a: Value, out: Sequence[Value]) -> tuple[Value, Value]:
    """The left and right vectors that have singular values, as columns."""
    s, u, vh = out if len(out) > 1 else svd(a, vectors="thin")
    return columns(u, 0, s.shape[-1]), columns(adjoint(vh), 0, s.shape[-1])


def _over_sums(x: Value, s: Value) -> Value:
    """`x[i, j] / (s[i] + s[j])`. The diagonal changes phases, so it is 0 for real vectors."""
    return _over(x, as_row(s) + as_column(s), s, None if is_complex(x) else _off_diagonal(s))


def _over_values(x: Value, s: Value) -> Value:
    divisors = where(as_row(s) == 0, math.nan, as_row(s))
    with np.errstate(invalid="ignore"):
        return x / divisors


def _has_one_basis(further: Value) -> bool:
    """Whether the columns that complete a basis are fixed by the others, up to their sign."""
    return further.shape[-1] == 1 and not is_complex(further)


def _tall_svd_jvp(da: Value, s: Value, all_u: Value, v: Value) -> tuple[Value, Value, Value]:
    k = s.shape[-1]
    u, further, moved = columns(all_u, 0, k), columns(all_u, k), dot(da, v)
    inner = dot(adjoint(u), moved)
    together = _over_gaps(0.5 * plus_adjoint(inner), s)
    apart = _over_sums(0.5 * (inner - adjoint(inner)), s)
    du, dv = dot(u, together + apart), dot(v, together - apart)
    if u.shape[-2] > k:
        du = du + _over_values(moved - dot(u, inner), s)
    if is_complex(da):
        spin = _spin(_anchor(v, 0), dv)
        du, dv = du + u * spin, dv + v * spin
    if further.shape[-1]:
        of_further = -dot(_over_values(u, s), dot(adjoint(moved), further))
        of_further = of_further if _has_one_basis(further) else full_like(further, math.nan)
        du = concatenate(du, of_further, axis=u.ndim - 1)
    return real(diagonal(inner)), du, dv


def _svd_jvp(tangents: Sequence[Value], out: Sequence[Value], a: Value, **_: Any) -> list[Value]:
    if len(out) == 1:
        u, v = _thin(a, out)
        return [real(_column_sums(conj(u) * dot(tangents[0], v)))]
    s, u, v = out[0], out[1], adjoint(out[2])
    if a.shape[-2] < a.shape[-1]:
        ds, dv, du = _tall_svd_jvp(adjoint(tangents[0]), s, v, u)
    else:
        ds, du, dv = _tall_svd_jvp(tangents[0], s, u, v)
    return [ds, du, adjoint(dv)]


def _through_further_vectors(g: Value, s: Value, u: Value, further: Value) -> Value:
    """The cotangent of `a @ v`. It is NaN if it depends on which basis `further` happens to be."""
    matrix_axes = (u.ndim - 2, u.ndim - 1)
    total = -dot(further, _over_values(dot(adjoint(g), u), s))
    if _has_one_basis(further):
        return total
    overlap = dot(adjoint(further), g)
    twist, size = (
        reduce_max(abs(stop_gradient(x)), axes=matrix_axes) for x in (overlap - adjoint(overlap), g)
    )
    return total * where(per_matrix(twist > _epsilon(s) ** 0.5 * size), math.nan, cast(1, s.dtype))


def _across_near_ties(
    x: Value, terms: Value, values: Value, reads_values: bool, rounded: bool
) -> Value:
    """`x`, a difference of `terms` that is about to be divided by the gaps between `values`.

    Near a tie, a function that is smooth there leaves little of `x` but rounding. If it reads only
    the vectors, as `u @ vh` does, that is truly zero. Otherwise its digits are lost, and it is NaN.
    """
    values, axes = stop_gradient(values), (x.ndim - 2, x.ndim - 1)
    rounding = float(np.finfo(np.float32).eps) if rounded else _epsilon(values)
    size = per_matrix(reduce_max(abs(stop_gradient(terms)), axes=axes))
    gaps, level = abs(as_row(values) - as_column(values)), abs(as_row(values))
    is_noise = abs(x) < _NOISE_ROUNDINGS * rounding * size
    if reads_values:
        is_lost = is_noise & (gaps < _NOISE_ROUNDINGS * rounding * level) & (x != 0)
        return x * where(is_lost, math.nan, cast(1, values.dtype))
    return x - where(is_noise & (gaps < rounding**0.5 * level), stop_gradient(x), 0)


def _tall_svd_vjp(
    of_u: Value, gv: Value, s: Value, all_u: Value, v: Value, *near_ties: bool
) -> Value:
    k = s.shape[-1]
    u, gu = columns(all_u, 0, k), columns(of_u, 0, k)
    left = dot(adjoint(u), gu)
    if is_complex(u):
        gv = gv + _spin_adjoint(_anchor(v, 0), diagonal(left) + _column_sums(conj(v) * gv))
    right = dot(adjoint(v), gv)
    apart = _over_sums(left - right, s)
    twist = left + right - adjoint(left + right)
    together = _over_gaps(_across_near_ties(twist, abs(left) + abs(right), s, *near_ties), s)
    total = dot(u, 0.5 * (together + apart - adjoint(apart)))
    if u.shape[-2] > k:
        total = total + _over_values(gu - dot(u, left), s)
    if all_u.shape[-1] > k:
        total = total + _through_further_vectors(columns(of_u, k), s, u, columns(all_u, k))
    return dot(total, adjoint(v))


def _svd_vjp(
    gs: Sequence[Any], _: Any, out: Sequence[Value], a: Value, *, rounded: bool = False, **__: Any
) -> list[Value | None]:
    terms = [] if gs[0] is None else [_weighted_products(gs[0], *_thin(a, out))]
    if any(g is not None for g in gs[1:]):
        s, u, v = out[0], out[1], adjoint(out[2])
        of_u, of_v = or_zeros(gs[1], u), adjoint(or_zeros(gs[2], out[2]))
        if a.shape[-2] < a.shape[-1]:
            terms.append(adjoint(_tall_svd_vjp(of_v, of_u, s, v, u, bool(terms), rounded)))
        else:
            terms.append(_tall_svd_vjp(of_u, of_v, s, u, v, bool(terms), rounded))
    return [add_all(terms)]


# The descending singular values, then U and Vh unless `vectors` is "none": "thin" or "full".
# `rounded` is as for `eigh`.
svd: MultiResultPrimitive = matrix_primitive(
    "svd",
    forward=_svd_forward,
    infer=_svd_type,
    jvp=_svd_jvp,
    vjp=_svd_vjp,
    kind=MultiResultPrimitive,
    safe_operands=identity_instead,
)
