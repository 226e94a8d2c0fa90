"""Reductions over axes, and running ones along an axis. They keep their operand's dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.lengths import is_fixed
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import INDEX, ArrayType, Shape, Value, widened
from fnad.primitives.control import scan_values
from fnad.primitives.families import linear, require_axes
from fnad.primitives.integers import size_of
from fnad.primitives.logic import cast, isnan, where
from fnad.primitives.regions import concatenated, slice_along
from fnad.primitives.shapes import (
    arange,
    broadcasted,
    full_like,
    inverse_permutation,
    move_axis,
    replaced,
    reshaped,
    shifted,
    transposed,
)
from fnad.primitives.sums import dtype_for_adding, kept_shape, reduce_sum, reduced_type, summed


def _extreme_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    reduced = reduced_type(x, axes=axes)
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"zero-size array to a reduction which has no identity: shape {x.shape}")
    return reduced


def reduction(name: str, *, forward: Rule, infer: Rule, weigh: Rule) -> Primitive:
    """A reduction, given `weigh(g, out, x, axes)`: `g`, broadcast, times each element's slope."""

    def vjp(g: Value, _: Any, out: Value, x: Value, *, axes: Shape) -> list[Value]:
        return [weigh(reshaped(g, kept_shape(x.shape, axes)), out, x, axes)]

    def jvp(tangents: Sequence[Value], out: Value, x: Value, *, axes: Shape) -> Value:
        return reduce_sum(weigh(tangents[0], out, x, axes), axes=axes)

    primitive: Primitive = Primitive(
        name,
        forward=forward,
        infer=infer,
        vjp=vjp,
        jvp=jvp,
        batch=lambda _, x, *, axes: primitive(x, axes=shifted(axes)),
        takes_run_time_lengths=True,
        picks=weigh is _share_among_ties,
    )
    return primitive


def _share_among_ties(g: Value, out: Value, x: Value, axes: Shape) -> Value:
    kept = kept_shape(x.shape, axes)
    chosen = (x == reshaped(out, kept)) | isnan(x)
    if type(chosen) is np.ndarray and np.count_nonzero(chosen) == out.size:
        return where(chosen, g, 0)
    count = reduce_sum(cast(chosen, widened(x.dtype)), axes=axes)
    return where(chosen, g * reshaped(cast(1 / count, x.dtype), kept), 0)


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
    rows = reshaped(moved, (*moved.shape[:last], size_of(moved.shape[last:])))
    before = _delayed(cumprod(rows, axis=last), last, 1)
    after = flipped(_delayed(cumprod(flipped(rows, last), axis=last), last, 1), last)
    return g * transposed(reshaped(before * after, moved.shape), inverse_permutation(order))


reduce_prod = reduction(
    "prod",
    forward=lambda xp, x, *, axes: x.prod(axes, x.dtype),
    infer=reduced_type,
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
        takes_run_time_lengths=True,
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
    wide = cast(g, dtype_for_adding(g.dtype, g.shape[axis]))
    return cast(flipped(cumsum(flipped(wide, axis), axis=axis), axis), g.dtype)


cumsum: Primitive = linear(
    "cumsum",
    forward=lambda xp, x, *, axis: summed(x.cumsum, x, axis),
    infer=same_type_along,
    transpose=_sum_from_end,
    batch=lambda _, x, *, axis: cumsum(x, axis=axis + 1),
    takes_run_time_lengths=True,
)


def _delayed(x: Value, axis: int, fill: float) -> Value:
    """`x` moved one place along `axis`, with `fill` coming in."""
    start = full_like(ArrayType(replaced(x.shape, axis, 1), x.dtype), fill)
    return slice_along(concatenated([start, x], axis), axis, slice(-1))


def _linear_recurrence(factor: Value, term: Value, axis: int) -> Value:
    """y[i] = factor[i] * y[i - 1] + term[i], by doubling the reach of each element."""
    if not is_fixed(term.shape):
        return _recurrence_in_steps(factor, term, axis)
    factor = slice_along(factor, axis, slice(1, None))
    reach = 1
    while reach < term.shape[axis]:
        # `factor` holds the products of `reach` neighbours, for the elements from `reach` on.
        head = slice_along(term, axis, slice(reach))
        tail = slice_along(term, axis, slice(reach, None))
        earlier = slice_along(term, axis, slice(-reach))
        term = concatenated([head, tail + factor * earlier], axis)
        nearer = slice_along(factor, axis, slice(reach, None))
        factor = nearer * slice_along(factor, axis, slice(-reach))
        reach *= 2
    return term


def _recurrence_in_steps(factor: Value, term: Value, axis: int) -> Value:
    """The same as one loop over all the lines, each of which starts afresh."""
    last = term.ndim - 1
    is_later = broadcasted(arange(term.shape[axis]) > 0, move_axis(term, axis, last).shape)
    rows = [move_axis(factor, axis, last), move_axis(term, axis, last), is_later]

    def step(y: Value, factor: Value, term: Value, is_later: Value) -> list[Value]:
        return [where(is_later, factor * y + term, term)] * 2

    start = full_like(ArrayType((), term.dtype), 0)
    found = scan_values(step, [start], [reshaped(x, (size_of(x.shape),)) for x in rows])[1]
    return move_axis(reshaped(found, is_later.shape), last, axis)


def _cumprod_vjp(g: Value, _: Any, out: Value, x: Value, *, axis: int) -> list[Value]:
    later = _linear_recurrence(_delayed(flipped(x, axis), axis, 0), flipped(g, axis), axis)
    return [flipped(later, axis) * _delayed(out, axis, 1)]


def _cumprod_jvp(tangents: Sequence[Value], out: Value, x: Value, *, axis: int) -> Value:
    return _linear_recurrence(x, tangents[0] * _delayed(out, axis, 1), axis)


cumprod: Primitive = Primitive(
    "cumprod",
    forward=lambda xp, x, *, axis: x.cumprod(axis, x.dtype),
    infer=same_type_along,
    vjp=_cumprod_vjp,
    jvp=_cumprod_jvp,
    batch=lambda _, x, *, axis: cumprod(x, axis=axis + 1),
    takes_run_time_lengths=True,
)
