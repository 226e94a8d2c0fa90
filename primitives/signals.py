"""Convolution, and the sinc function with its derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.primitive import Primitive
from fnad.core.traits import COSTLY
from fnad.core.types import ArrayType, DType, RealArray, Shaped, Value, broadcast_shapes
from fnad.primitives.elementary import cos, sin
from fnad.primitives.elementwise import elementwise, signature_of
from fnad.primitives.families import add_all, require_same_dtype
from fnad.primitives.logic import cast, where
from fnad.primitives.masks import Mask, as_array, in_all, restricted
from fnad.primitives.reductions import flipped
from fnad.primitives.shapes import align_ranks


def _convolve_type(a: ArrayType, v: ArrayType, *, span: range) -> ArrayType:
    require_same_dtype("convolve", a, v)
    short, long = sorted(x.shape[-1] if x.ndim else 0 for x in (a, v))
    if span.step != 1 or not 0 <= span.start < short or not long <= span.stop < long + short:
        raise ShapeError(f"the convolution of {a} and {v} has no part {span} around its middle")
    return ArrayType((*broadcast_shapes(a.shape[:-1], v.shape[:-1]), len(span)), a.dtype)


def _convolve_lines(xp: Any, long: RealArray, short: RealArray, span: range) -> RealArray:
    before, after = len(short) - 1 - span.start, span.stop - len(long)
    # Padding spares the work outside `span`, but its zeros would turn infinities into NaNs.
    if before == after == len(short) - 1 or not xp.isfinite(short).all():
        return xp.convolve(long, short)[span.start : span.stop]
    if before or after:
        long = xp.concatenate([xp.zeros(before, long.dtype), long, xp.zeros(after, long.dtype)])
    return xp.convolve(long, short, "valid")


def _convolve_forward(xp: Any, a: RealArray, v: RealArray, *, span: range) -> RealArray:
    long, short = (a, v) if a.shape[-1] >= v.shape[-1] else (v, a)
    if a.ndim == v.ndim == 1:
        return _convolve_lines(xp, long, short, span)
    if short.shape[-1] * len(span) <= 512:  # A line has too little work to be worth a call.
        return convolve_by_taps(xp, long, short, span=span)
    lead = broadcast_shapes(a.shape[:-1], v.shape[:-1])
    out = xp.empty((*lead, len(span)), a.dtype)
    long, short = (xp.broadcast_to(x, lead + x.shape[-1:]) for x in (long, short))
    for line in np.ndindex(lead):
        out[line] = _convolve_lines(xp, long[line], short[line], span)
    return out


def convolve_by_taps(xp: Any, a: RealArray, v: RealArray, *, span: range) -> RealArray:
    """All lines at once, with a step for each element of the shorter operand."""
    long, short = (a, v) if a.shape[-1] >= v.shape[-1] else (v, a)
    out = xp.zeros((*broadcast_shapes(a.shape[:-1], v.shape[:-1]), len(span)), a.dtype)
    for tap in range(short.shape[-1]):
        start, stop = max(span.start, tap), min(span.stop, tap + long.shape[-1])
        product = short[..., tap, None] * long[..., start - tap : stop - tap]
        out[..., start - span.start : stop - span.start] += product
    return out


def _convolve_vjp(
    g: Value, needs: Sequence[bool], _: Any, a: Value, v: Value, *, span: range
) -> list[Value | None]:
    def cotangent(x: Value, other: Value) -> Value:
        start = other.shape[-1] - 1 - span.start
        return convolve(g, flipped(other, other.ndim - 1), span=range(start, start + x.shape[-1]))

    return [cotangent(a, v) if needs[0] else None, cotangent(v, a) if needs[1] else None]


def _convolve_jvp(
    tangents: Sequence[Value | None], _: Any, a: Value, v: Value, *, span: range
) -> Value | None:
    pairs = [(tangents[0], v), (a, tangents[1])]
    return add_all([convolve(x, y, span=span) for x, y in pairs if x is not None and y is not None])


# The elements `span` of the full convolution along the last axis. The other axes broadcast.
# `span` covers at least the positions where the operands overlap wholly.
def _convolve_with_masks(masks: Sequence[Mask], a: Value, v: Value, *, span: range) -> Value:
    out = convolve(a, v, span=span)
    if all(mask is None or mask is True for mask in masks):
        return restricted(out, in_all(masks))
    flags = [as_array(True if mask is None else mask, x) for mask, x in zip(masks, (a, v))]
    counts = convolve(*[cast(x, np.dtype(np.float32)) for x in flags], span=span)
    return restricted(out, counts > 0)


convolve: Primitive = Primitive(
    "convolve",
    forward=_convolve_forward,
    infer=_convolve_type,
    vjp=_convolve_vjp,
    with_masks=_convolve_with_masks,
    jvp=_convolve_jvp,
    batch=lambda batched, *args, span: convolve(*align_ranks(batched, args), span=span),
)


def _sinc_of(xp: Any, y: Any, order: int) -> Any:
    """A derivative of f = sin(y) / y. Differentiating y f n times gives y f[n] + n f[n-1] = sin[n].

    That recurrence is stable upwards where |y| > n, and downwards elsewhere. `xp` is an array
    module for a real `y`, or has primitives of the same names for a traced one.
    """
    if not order:
        return xp.where(y == 0, 1, xp.sin(y) / xp.where(y == 0, 1, y))
    sine, cosine = xp.sin(y), xp.cos(y)
    sines = (sine, cosine, -sine, -cosine)
    is_near = abs(y) <= order
    near, far = xp.where(is_near, y, 0), xp.where(is_near, order, y)
    upwards = downwards = 0
    for n in range(order + 1):
        upwards = (sines[n % 4] - n * upwards) / far
    for n in range(3 * order + 20, order, -1):
        downwards = (sines[n % 4] - near * downwards) * (1 / n)
    return math.pi**order * xp.where(is_near, downwards, upwards)


def _sinc_dtype(x: Shaped, order: int) -> DType:
    """The value is computed as NumPy does, and derivatives in double precision."""
    if order < 0:
        raise InvalidValueError(f"sinc has no derivative of order {order}")
    return np.promote_types(x.dtype, float) if order else x.dtype


def _sinc_forward(xp: Any, x: RealArray, *, order: int) -> RealArray:
    return _sinc_of(xp, math.pi * x.astype(_sinc_dtype(x, order)), order).astype(x.dtype)


def _sinc_expand(x: Value, *, order: int) -> Value:
    traced = SimpleNamespace(sin=sin, cos=cos, where=where)
    return cast(_sinc_of(traced, math.pi * cast(x, _sinc_dtype(x, order)), order), x.dtype)


# The derivative of sin(πx) / (πx) of some `order`, for inexact `x`.
sinc: Primitive = elementwise(
    "sinc",
    _sinc_forward,
    signature_of(np.sin),
    vjp=lambda g, _, out, x, *, order: [g * sinc(x, order=order + 1)],
    jvp=lambda tangents, out, x, *, order: tangents[0] * sinc(x, order=order + 1),
    expand=_sinc_expand,
    cost=COSTLY,
)
