"""The Cholesky, LU and QR factorisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.errors import LinAlgError
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.types import ArrayType, RealArray, Value
from fnad.primitives.arithmetic import is_complex
from fnad.primitives.linalg import elimination
from fnad.primitives.linalg.matrices import (
    adjoint,
    checked_square,
    columns,
    dot,
    fold_onto_lower,
    hermitian_from_lower,
    identity_instead,
    identity_like,
    lower_half,
    matrix_primitive,
    on_diagonal,
    own_errors,
    require_matrices,
    rows,
    stacked_like,
    swapped,
    tril,
    triu,
)
from fnad.primitives.linalg.solves import over_upper, solve, solve_lower, swap_rows
from fnad.primitives.logic import where
from fnad.primitives.shapes import full_like, or_zeros, stop_gradient
from fnad.primitives.slicing import concatenate

NOT_DEFINITE = "Matrix is not positive definite"
SINGULAR = "Singular matrix"


def _cholesky_forward(xp: Any, a: RealArray) -> RealArray:
    with own_errors():
        return xp.linalg.cholesky(a)


def _cholesky_jvp(tangents: Sequence[Value], factor: Value, _: Value) -> Value:
    half_way = solve_lower(factor, hermitian_from_lower(tangents[0]))
    return dot(factor, lower_half(solve_lower(factor, adjoint(half_way))))


def _cholesky_vjp(g: Value, _: Any, factor: Value, a: Value) -> list[Value]:
    half_way = solve_lower(factor, lower_half(dot(adjoint(factor), tril(g))), adjoint=True)
    return [fold_onto_lower(solve_lower(factor, adjoint(half_way), adjoint=True))]


# The lower factor, from the lower triangle.
cholesky = matrix_primitive(
    "cholesky",
    forward=_cholesky_forward,
    infer=checked_square,
    jvp=_cholesky_jvp,
    vjp=_cholesky_vjp,
    safe_operands=identity_instead,
)


def cholesky_factor(a: Value, *, lower: bool) -> Value:
    """The lower factor from the lower triangle, or the upper one from the upper."""
    a = checked_square(a)
    return cholesky(a) if lower else swapped(cholesky(swapped(a)))


def _lu_forward(xp: Any, a: RealArray, *, strict: bool) -> list[RealArray]:
    factors, pivots = elimination.factor(xp, a)
    if strict and not factors.diagonal(0, -2, -1).all():
        raise LinAlgError(SINGULAR)
    return [factors, pivots]


def _lu_type(a: ArrayType, *, strict: bool) -> list[ArrayType]:
    require_matrices(a)
    return [a, stacked_like(a, min(a.shape[-2:]), dtype=elimination.PIVOT)]


def _square_factors(factors: Value) -> tuple[Value, Value]:
    """L and U, each made square with more of the identity."""
    m, n = factors.shape[-2:]
    lower = tril(factors, -1) if m == n else _padded(tril(columns(factors, 0, m), -1), m, m)
    upper = triu(rows(factors, 0, n))
    if m < n:
        upper = concatenate(
            upper, rows(identity_like(stacked_like(factors, n, n)), m), axis=upper.ndim - 2
        )
    return where(on_diagonal(m, m), 1, lower), upper


def _padded(x: Value, m: int, n: int) -> Value:
    """`x` in the corner of zeros of shape (m, n)."""
    if extra := n - x.shape[-1]:
        x = concatenate(x, full_like(stacked_like(x, x.shape[-2], extra), 0), axis=x.ndim - 1)
    if extra := m - x.shape[-2]:
        x = concatenate(x, full_like(stacked_like(x, extra, n), 0), axis=x.ndim - 2)
    return x


def _lu_jvp(
    tangents: Sequence[Value], out: Sequence[Value], a: Value, **_: Any
) -> list[Value | None]:
    lower, upper = _square_factors(out[0])
    change = swap_rows(out[1], tangents[0], undo=False)
    change = over_upper(solve_lower(lower, change, unit=True), upper)
    return [dot(lower, tril(change, -1)) + dot(triu(change), upper), None]


def _lu_vjp(gs: Sequence[Value], _: Any, out: Sequence[Value], a: Value, **__: Any) -> list[Value]:
    lower, upper = _square_factors(out[0])
    g = tril(dot(adjoint(lower), gs[0]), -1) + triu(dot(gs[0], adjoint(upper)))
    g = solve_lower(lower, over_upper(g, upper, adjoint=True), adjoint=True, unit=True)
    return [swap_rows(out[1], g, undo=True)]


# L and U in one matrix, and the pivots. If `strict`, a singular matrix raises.
lu = matrix_primitive(
    "lu",
    forward=_lu_forward,
    infer=_lu_type,
    jvp=_lu_jvp,
    vjp=_lu_vjp,
    kind=MultiResultPrimitive,
    safe_operands=identity_instead,
)


def solve_square(a: Value, b: Value, *, adjoint: bool = False, strict: bool = False) -> Value:
    """Solve `a x = b`. Unless `strict`, a singular matrix gives infinities and NaN."""
    return solve(a, *lu(stop_gradient(a), strict=strict), b, adjoint=adjoint)


def inverse(a: Value, **options: bool) -> Value:
    return solve_square(a, identity_like(a), **options)


def _qr_forward(xp: Any, a: RealArray, *, complete: bool) -> list[RealArray]:
    return list(xp.linalg.qr(a, "complete" if complete else "reduced"))


def _qr_type(a: ArrayType, *, complete: bool) -> list[ArrayType]:
    require_matrices(a)
    m, n = a.shape[-2:]
    inner = m if complete else min(m, n)
    return [stacked_like(a, m, inner), stacked_like(a, inner, n)]


def _rotation(x: Value) -> Value:
    """The skew-Hermitian matrix that leaves of `x` an upper triangle with a real diagonal."""
    half = lower_half(x) if is_complex(x) else tril(x, -1)
    return half - adjoint(half)


def _reflections(q: Value) -> tuple[Value, Value, Value]:
    """`(z, top, mix)`, such that Householder's further columns of `q` are `z @ mix` + constant."""
    k = q.shape[-1]
    z = q - identity_like(q)
    top = rows(z, 0, k)
    return z, top, solve_square(top, adjoint(rows(z, k)), adjoint=True)


def _qr_jvp(tangents: Sequence[Value], out: Sequence[Value], a: Value, **_: Any) -> list[Value]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    q, r, da = columns(out[0], 0, k), rows(out[1], 0, k), tangents[0]
    scaled = over_upper(columns(da, 0, k), columns(r, 0, k))
    inside = dot(adjoint(q), scaled)
    rotation = _rotation(inside)
    dq = scaled + dot(q, rotation - inside)
    dr = triu(dot(adjoint(q), da) - dot(rotation, r))
    if out[0].shape[-1] > k:
        z, top, mix = _reflections(q)
        change = adjoint(rows(dq, k)) - dot(adjoint(rows(dq, 0, k)), mix)
        further = dot(dq, mix) + dot(z, solve_square(top, change, adjoint=True))
        dq, dr = concatenate(dq, further, axis=a.ndim - 1), _padded(dr, m, n)
    return [dq, dr]


def _through_further_columns(g: Value, q: Value) -> Value:
    """The cotangent of the columns `q` that the further columns of a complete Q add."""
    k = q.shape[-1]
    further = columns(g, k)
    z, top, mix = _reflections(q)
    bottom = adjoint(solve_square(top, dot(adjoint(z), further)))
    return dot(further, adjoint(mix)) + concatenate(-dot(mix, bottom), bottom, axis=q.ndim - 2)


def _qr_vjp(gs: Sequence[Any], _: Any, out: Sequence[Value], a: Value, **__: Any) -> list[Value]:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    q, r = columns(out[0], 0, k), rows(out[1], 0, k)
    gq, gr = map(or_zeros, gs, out)
    gq, gr = columns(gq, 0, k), triu(rows(gr, 0, k))
    if out[0].shape[-1] > k and gs[0] is not None:
        gq = gq + _through_further_columns(gs[0], q)
    inside = dot(adjoint(q), gq)
    of_rotation = inside - dot(gr, adjoint(r))
    of_scaled = gq + dot(q, lower_half(of_rotation - adjoint(of_rotation)) - inside)
    of_first = over_upper(of_scaled, columns(r, 0, k), adjoint=True)
    return [dot(q, gr) + _padded(of_first, m, n)]


qr: MultiResultPrimitive = matrix_primitive(
    "qr",
    forward=_qr_forward,
    infer=_qr_type,
    jvp=_qr_jvp,
    vjp=_qr_vjp,
    kind=MultiResultPrimitive,
)
