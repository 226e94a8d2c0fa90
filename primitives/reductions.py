"""Reductions over axes, and running ones along an axis. They keep their operand's dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.primitive import Masked, Primitive, Rule
from fnad.core.types import INDEX, ArrayType, RealArray, Shape, Shaped, Value, widened
from fnad.primitives.families import linear, require_axes
from fnad.primitives.logic import cast, isfinite, isnan, where
from fnad.primitives.shapes import (
    broadcasted,
    full_like,
    inverse_permutation,
    replaced,
    reshaped,
    shifted,
    transposed,
)
from fnad.primitives.slicing import concatenate, slice_along


def _reduced_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    require_axes(axes, x)
    return ArrayType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)


def _extreme_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    reduced = _reduced_type(x, axes=axes)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"zero-size array to a reduction which has no identity: shape {x.shape}")
    return reduced


@lru_cache(maxsize=1024)
def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def spread(reduced: Value, x: Shaped, *, axes: Shape) -> Value:
    """Repeat a reduction's result over the shape of its operand `x`."""
    if reduced.shape and max(axes, default=0) >= len(axes):  # Leading axes broadcast as they are.
        reduced = reshaped(reduced, kept_shape(x.shape, axes))
    return broadcasted(reduced, x.shape)


def _summed(method: Rule, x: RealArray, axes: Any) -> RealArray:
    """Half precision is accumulated in float32: in float16, 2048 + 1 is 2048."""
    return method(axes, widened(x.dtype)).astype(x.dtype, copy=False)


reduce_sum: Primitive = linear(
    "sum",
    forward=lambda xp, x, *, axes: _summed(x.sum, x, axes),
    infer=_reduced_type,
    transpose=spread,
    batch=lambda _, x, *, axes: reduce_sum(x, axes=shifted(axes)),
)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sum `x` over the axes that broadcasting from `shape` would add."""
    if x.shape == shape:
        return x
    axes = _added_axes(shape, x.shape)
    return reshaped(reduce_sum(x, axes=axes) if axes else x, shape)


@lru_cache(maxsize=1024)
def _added_axes(source: Shape, target: Shape) -> Shape:
    padded = (1,) * (len(target) - len(source)) + source
    return tuple([axis for axis, n in enumerate(padded) if n != target[axis]])


def reduction(name: str, *, forward: Rule, infer: Rule, weigh: Rule) -> Primitive:
    """A reduction, given `weigh(g, out, x, axes)`: `g`, broadcast, times each element's slope."""

    def vjp(g: Value, _: Any, out: Value, x: Value, *, axes: Shape) -> list[Value]:
        return [weigh(reshaped(g, kept_shape(x.shape, axes)), out, x, axes)]

    def jvp(tangents: Sequence[Value], out: Value, x: Value, *, axes: Shape) -> Value:
        terms = weigh(tangents[0], out, x, axes)
        return reduce_sum(terms.value if type(terms) is Masked else terms, axes=axes)

    primitive: Primitive = Primitive(
        name,
        forward=forward,
        infer=infer,
        vjp=vjp,
        jvp=jvp,
        mask_vjp=lambda mask, _, out, x, *, axes: [spread(mask, x, axes=axes)],
        batch=lambda _, x, *, axes: primitive(x, axes=shifted(axes)),
    )
    return primitive


def _share_among_ties(g: Value, out: Value, x: Value, axes: Shape) -> Masked:
    kept = kept_shape(x.shape, axes)
    chosen = (x == reshaped(out, kept)) | isnan(x)
    if type(chosen) is np.ndarray and np.count_nonzero(chosen) == out.size:
        return Masked(where(chosen, g, 0), chosen)
    count = reduce_sum(cast(chosen, widened(x.dtype)), axes=axes)
    return Masked(where(chosen, g * reshaped(cast(1 / count, x.dtype), kept), 0), chosen)


reduce_max = reduction(
    "max", forward=lambda xp, x, *, axes: x.max(axes), infer=_extreme_type, weigh=_share_among_ties
)
reduce_min = reduction(
    "min", forward=lambda xp, x, *, axes: x.min(axes), infer=_extreme_type, weigh=_share_among_ties
)


def _times_other_factors(g: Value, _: Value, x: Value, axes: Shape) -> Value:
    """`g` times the product of all other elements. Dividing the total would fail at zeros."""
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved, last = transposed(x, order), x.ndim - len(axes)
    rows = reshaped(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
    before = _delayed(cumprod(rows, axis=last), last, 1, 1)
    after = flipped(_delayed(cumprod(flipped(rows, last), axis=last), last, 1, 1), last)
    return g * transposed(reshaped(before * after, moved.shape), inverse_permutation(order))


reduce_prod = reduction(
    "prod",
    forward=lambda xp, x, *, axes: x.prod(axes, x.dtype),
    infer=_reduced_type,
    weigh=_times_other_factors,
)


def _position_type(x: ArrayType, *, axis: int) -> ArrayType:
    return ArrayType(_extreme_type(x, axes=(axis,)).shape, INDEX)


def _position_of(name: str) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        forward=lambda xp, x, *, axis: getattr(x, name)(axis),
        infer=_position_type,
        batch=lambda _, x, *, axis: primitive(x, axis=axis + 1),
    )
    return primitive


argmax = _position_of("argmax")
argmin = _position_of("argmin")


def same_type_along(x: ArrayType, *, axis: int) -> ArrayType:
    require_axes((axis,), x)
    return x


def flipped(x: Value, axis: int) -> Value:
    return slice_along(x, axis, slice(None, None, -1))


def _sum_from_end(g: Value, _: Any = None, *, axis: int) -> Value:
    return flipped(cumsum(flipped(g, axis), axis=axis), axis)


cumsum: Primitive = linear(
    "cumsum",
    forward=lambda xp, x, *, axis: _summed(x.cumsum, x, axis),
    infer=same_type_along,
    transpose=_sum_from_end,
    batch=lambda _, x, *, axis: cumsum(x, axis=axis + 1),
)


def _delayed(x: Value, axis: int, steps: int, fill: float) -> Value:
    """`x` moved `steps` places along `axis`, with `fill` coming in."""
    steps = min(steps, x.shape[axis])
    start = full_like(ArrayType(replaced(x.shape, axis, steps), x.dtype), fill)
    return concatenate(start, slice_along(x, axis, slice(x.shape[axis] - steps)), axis=axis)


def _linear_recurrence(factor: Value, term: Value, axis: int) -> Value:
    """y[i] = factor[i] * y[i - 1] + term[i], by doubling the reach of each element."""
    factor = slice_along(factor, axis, slice(1, None))
    reach = 1
    while reach < term.shape[axis]:
        # `factor` holds the products of `reach` neighbours, for the elements from `reach` on.
        head = slice_along(term, axis, slice(reach))
        tail = slice_along(term, axis, slice(reach, None))
        earlier = slice_along(term, axis, slice(-reach))
        term = concatenate(head, tail + factor * earlier, axis=axis)
        nearer = slice_along(factor, axis, slice(reach, None))
        factor = nearer * slice_along(factor, axis, slice(-reach))
        reach *= 2
    return term


def _cumprod_vjp(g: Value, _: Any, out: Value, x: Value, *, axis: int) -> list[Value]:
    # A NaN that only unused results depend on must not reach the elements before it.
    x = where(isfinite(x) | _sum_from_end(g != 0, axis=axis), x, 0)
    later = _linear_recurrence(_delayed(flipped(x, axis), axis, 1, 0), flipped(g, axis), axis)
    return [flipped(later, axis) * _delayed(out, axis, 1, 1)]


def _cumprod_jvp(tangents: Sequence[Value], out: Value, x: Value, *, axis: int) -> Value:
    return _linear_recurrence(x, tangents[0] * _delayed(out, axis, 1, 1), axis)


cumprod: Primitive = Primitive(
    "cumprod",
    forward=lambda xp, x, *, axis: x.cumprod(axis, x.dtype),
    infer=same_type_along,
    vjp=_cumprod_vjp,
    mask_vjp=lambda mask, *_, axis: [_sum_from_end(mask, axis=axis)],
    jvp=_cumprod_jvp,
    batch=lambda _, x, *, axis: cumprod(x, axis=axis + 1),
)
