"""Determinants. A determinant is a polynomial, so it has all derivatives at singular matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.types import ArrayType, RealArray, Value, broadcast_shapes, real_dtype
from fnad.primitives.arithmetic import conj, imag, is_complex, real
from fnad.primitives.contraction import unused_labels
from fnad.primitives.elementary import exp, log
from fnad.primitives.families import add_all
from fnad.primitives.linalg import elimination
from fnad.primitives.linalg.factorisations import inverse, lu
from fnad.primitives.linalg.matrices import (
    checked_square,
    columns,
    diagonal,
    matrix_primitive,
    on_diagonal,
    per_matrix,
    require_matrices,
    rows,
    stacked_like,
    swapped,
)
from fnad.primitives.logic import cast, equal, where
from fnad.primitives.reductions import flipped, reduce_prod
from fnad.primitives.shapes import align_ranks, full_like, replaced
from fnad.primitives.slicing import concatenate
from fnad.primitives.sums import reduce_sum


def _cofactors_by_inverse(xp: Any, a: RealArray) -> RealArray:
    """The determinant times the inverse. From one LU, this is accurate however near to singular."""
    factors, pivots = elimination.factor(xp, a)
    n = a.shape[-1]
    identity = xp.broadcast_to(xp.eye(n, dtype=a.dtype), a.shape)
    solved = elimination.solve_factored(xp, factors, pivots, identity, adjoint=False)
    signed = xp.where(pivots == xp.arange(n), 1, -1).astype(a.dtype) * factors.diagonal(0, -2, -1)
    volume = signed.prod(-1)
    volume = xp.where(abs(volume) < np.finfo(a.dtype).tiny, math.nan, volume)
    return volume[..., None, None] * solved.swapaxes(-1, -2)


def _products_without(xp: Any, s: RealArray, count: int) -> RealArray:
    """On `count` new axes, the product of all of `s` but those elements; 0 if any are the same."""
    n, stack = s.shape[-1], s.shape[:-1]
    places = [xp.arange(n).reshape(replaced((1,) * count, axis, n)) for axis in range(count)]

    def total_without(terms: RealArray) -> RealArray:
        return terms.sum(-1).reshape(stack + (1,) * count) - sum(terms[..., at] for at in places)

    vanishes = total_without((s == 0).astype(int)) > 0
    for first, second in itertools.combinations(places, 2):
        vanishes = vanishes | (first == second)
    return xp.where(vanishes, 0, xp.exp(total_without(xp.log(xp.where(s == 0, 1, s)))))


def _cofactors_by_svd(xp: Any, a: RealArray, *directions: RealArray) -> RealArray:
    """Leibniz's formula in the bases of the SVD, where `a` is diagonal and most terms vanish."""
    finite = xp.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = xp.linalg.svd(xp.where(finite, a, 0))
    turned = [u.conj().swapaxes(-1, -2) @ t @ vh.conj().swapaxes(-1, -2) for t in directions]
    labels = unused_labels("", len(directions) + 1)
    weights = _products_without(xp, s, len(labels))
    total = 0
    for image in itertools.permutations(labels):
        sign = (-1) ** sum(i > j for i, j in itertools.combinations(image, 2))
        free, *pairs = map("".join, zip(labels, image))
        spec = ",".join(f"...{term}" for term in (labels, *pairs))
        term = xp.einsum(f"{spec}->...{''.join(dict.fromkeys(free))}", weights, *turned)
        if free[0] == free[1]:
            term = term[..., None] * xp.eye(a.shape[-1], dtype=s.dtype)
        total = total + sign * term
    orientation = xp.linalg.det(u @ vh)[..., None, None]
    return xp.where(finite, orientation * (u.conj() @ total @ vh.conj()), math.nan)


def _cofactors_forward(xp: Any, a: RealArray, *directions: RealArray) -> RealArray:
    with np.errstate(all="ignore"):
        if directions:
            return _cofactors_by_svd(xp, a, *directions)
        out = _cofactors_by_inverse(xp, a)
        failed = ~xp.isfinite(out).all((-2, -1))
        if failed.any():
            out[failed] = _cofactors_by_svd(xp, a[failed])
        return out


def _cofactors_type(a: ArrayType, *directions: ArrayType) -> ArrayType:
    require_matrices(a, *directions, square=True)
    n = a.shape[-1]
    if any(t.shape[-1] != n for t in directions):
        raise ShapeError(f"the directions do not fit a matrix of shape {a.shape}")
    return ArrayType(broadcast_shapes(a.shape, *[t.shape for t in directions]), a.dtype)


def _cofactors_along(change: Value, position: int, args: tuple[Value, ...]) -> Value:
    """The derivative in one operand. Mixed derivatives commute, so it is its own transpose."""
    return cofactors(*(replaced(args, position, change) if position else (*args, change)))


# The gradient of the determinant of `a`, differentiated further along each of the other operands.
cofactors: Primitive = Primitive(
    "cofactors",
    forward=_cofactors_forward,
    infer=_cofactors_type,
    jvp=lambda tangents, _, *args: add_all(
        [_cofactors_along(t, i, args) for i, t in enumerate(tangents) if t is not None]
    ),
    vjp=lambda g, needs, _, *args: [
        _cofactors_along(g, i, args) if needed else None for i, needed in enumerate(needs)
    ],
    batch=lambda batched, *args: cofactors(*align_ranks(batched, args)),
)


def _cycled(a: Value, down: int, across: int) -> Value:
    a = concatenate(rows(a, down), rows(a, 0, down), axis=a.ndim - 2)
    return concatenate(columns(a, across), columns(a, 0, across), axis=a.ndim - 1)


def _det_gradient(a: Value) -> Value:
    """The cofactors, written out up to 3 by 3 so that they fuse."""
    match a.shape[-1]:
        case 1:
            return full_like(a, 1)
        case 2:
            opposite = flipped(flipped(a, a.ndim - 2), a.ndim - 1)
            return where(on_diagonal(2, 2), opposite, -opposite)
        case 3:
            return _cycled(a, 1, 1) * _cycled(a, 2, 2) - _cycled(a, 1, 2) * _cycled(a, 2, 1)
    return cofactors(a)


def _slogdet_from_lu(a: Value) -> list[Value]:
    factors, pivots = lu(a, strict=False)
    d, axes = diagonal(factors), (a.ndim - 2,)
    phases = d / abs(d) if is_complex(a) else where(d < 0, -1, cast(1, a.dtype))
    sign = reduce_prod(where(equal(pivots, np.arange(a.shape[-1])), phases, -phases), axes=axes)
    singular, size = reduce_sum(d == 0, axes=axes), reduce_sum(log(abs(d)), axes=axes)
    return [where(singular, 0, sign), where(singular, -math.inf, size)]


def _det_from_lu(a: Value) -> Value:
    sign, size = _slogdet_from_lu(a)
    return sign * exp(size)  # As in NumPy: a running product could overflow on the way.


det = matrix_primitive(
    "det",
    expand=_det_from_lu,
    forward=lambda xp, a: xp.linalg.det(a),
    infer=lambda a: stacked_like(checked_square(a)),
    jvp=lambda ts, _, a: reduce_sum(_det_gradient(a) * ts[0], axes=(a.ndim - 2, a.ndim - 1)),
    vjp=lambda g, _, out, a: [per_matrix(g) * conj(_det_gradient(a))],
)


def _slogdet_jvp(tangents: Sequence[Value], out: Sequence[Value], a: Value) -> list[Value | None]:
    of_log = reduce_sum(swapped(inverse(a)) * tangents[0], axes=(a.ndim - 2, a.ndim - 1))
    return [out[0] * (imag(of_log) * 1j) if is_complex(a) else None, real(of_log)]


def _slogdet_vjp(gs: Sequence[Value], _: Any, out: Sequence[Value], a: Value) -> list[Value | None]:
    turns = is_complex(a) and gs[0] is not None
    of_log = add_all([imag(conj(out[0]) * gs[0]) * 1j if turns else None, gs[1]])
    if of_log is None:
        return [None]
    return [per_matrix(of_log) * inverse(a, adjoint=True)]


slogdet = matrix_primitive(
    "slogdet",
    expand=_slogdet_from_lu,
    forward=lambda xp, a: list(xp.linalg.slogdet(a)),
    infer=lambda a: [stacked_like(checked_square(a)), stacked_like(a, dtype=real_dtype(a.dtype))],
    jvp=_slogdet_jvp,
    vjp=_slogdet_vjp,
    kind=MultiResultPrimitive,
)
