"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError, ShapeError
from fnad.core.lengths import is_fixed, may_match
from fnad.numpy._functions.elementwise import (
    MISSING,
    as_inexact,
    as_operand,
    is_surely_false,
    require,
    where,
)
from fnad.numpy._functions.sorting import argsort, searchsorted
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import ArrayLike, as_array, needs_primitives, read
from fnad.numpy.handles.dispatch import call_numpy, implements
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives.shapes import replaced


def _cut(x: ArrayLike, axis: int, start: int | None, stop: int | None) -> ArrayLike:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _lying_along(line: ArrayLike, axis: int, ndim: int) -> ArrayLike:
    return line[(None,) * axis + (slice(None),) + (None,) * (ndim - 1 - axis)]


@implements(np.diff, direct=True)
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike = MISSING,
    append: ArrayLike = MISSING,
) -> ArrayLike:
    if n == 0:
        return a
    if not needs_primitives((a, prepend, append)):
        ends = {"prepend": prepend, "append": append}
        given = {name: end for name, end in ends.items() if end is not MISSING}
        return call_numpy(np.diff, (a, n, axis), given, pure=True)
    x = as_array(a)
    if n < 0:
        raise InvalidValueError(f"order must be non-negative but got {n}")
    if not x.ndim:
        raise ShapeError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, x.ndim)
    parts = [as_array(part) for part in (prepend, x, append) if part is not MISSING]
    if len(parts) > 1:
        edge = replaced(x.shape, axis, 1)
        x = traced_np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = _cut(x, axis, 1, None), _cut(x, axis, None, -1)
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> ArrayLike:
    x = as_array(ary).ravel()
    parts = [as_array(part) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return np.concatenate(parts, axis=None, dtype=x.dtype)


def _slopes_on_even_grid(y: ArrayLike, axis: int, step: ArrayLike, edge_order: int) -> list[Any]:
    def at(i: int) -> ArrayLike:
        return _cut(y, axis, i, i + 1 or None)

    inner = (_cut(y, axis, 2, None) - _cut(y, axis, None, -2)) / (2.0 * step)
    if edge_order == 1:
        return [(at(1) - at(0)) / step, inner, (at(-1) - at(-2)) / step]
    first = (2 * at(1) - 1.5 * at(0) - 0.5 * at(2)) / step
    return [first, inner, (1.5 * at(-1) - 2 * at(-2) + 0.5 * at(-3)) / step]


def _slopes_on_grid(y: ArrayLike, axis: int, grid: ArrayLike, edge_order: int) -> list[Any]:
    """The slopes of the parabolas through each three points, from their divided differences."""
    if not may_match((grid := as_array(grid))._shape, [y._shape[axis]]):
        raise ShapeError(f"distances of shape {grid.shape} do not fit axis {axis} of {y.shape}")
    steps = _lying_along(diff(as_inexact(grid)), axis, y.ndim)
    chords = diff(y, axis=axis) / steps
    before, after = _cut(steps, axis, None, -1), _cut(steps, axis, 1, None)
    bends = diff(chords, axis=axis) / (before + after)
    first, last = _cut(chords, axis, None, 1), _cut(chords, axis, -1, None)
    if edge_order != 1:
        first = first - _cut(bends * before, axis, None, 1)
        last = last + _cut(bends * after, axis, -1, None)
    return [first, _cut(chords, axis, None, -1) + bends * before, last]


@implements(np.gradient)
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Any = None, edge_order: int = 1) -> ArrayLike:
    y = as_array(f)
    y = cast(y, float) if y.dtype.kind in "iu" else y
    axes = range(y.ndim) if axis is None else normalize_axis_tuple(axis, y.ndim)
    spacings = list(map(as_operand, varargs or [1.0]))
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"gradient takes one spacing or {len(axes)}, not {len(spacings)}")
    if edge_order > 2:
        raise InvalidValueError("'edge_order' greater than 2 not supported")
    results = []
    for along, spacing in zip(axes, spacings):
        problem = f"a gradient needs {edge_order + 1} points"
        if not is_fixed([y._shape[along]]):
            y = require(y, y.shape[along] > edge_order, problem, "ShapeError")
        elif y.shape[along] <= edge_order:
            raise ShapeError(f"{problem}, but the shape is {y.shape}")
        slopes = _slopes_on_grid if np.ndim(spacing) else _slopes_on_even_grid
        results.append(cast(np.concatenate(slopes(y, along, spacing, edge_order), along), y.dtype))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> ArrayLike:
    y = as_array(y)
    along = normalize_axis_index(axis, y.ndim)
    if x is None:
        widths = as_operand(dx)
    elif (x := as_array(x)).ndim == 1:
        widths = _lying_along(diff(x), along, y.ndim)
    else:
        widths = diff(x, axis=axis)
    return (widths * (_cut(y, along, 1, None) + _cut(y, along, None, -1)) / 2.0).sum(axis)


@implements(np.unwrap)
def unwrap(
    p: ArrayLike, discont: ArrayLike = None, axis: int = -1, *, period: ArrayLike = 2 * math.pi
) -> ArrayLike:
    x = as_array(p)
    jumps = diff(x, axis=axis)
    dtype = np.result_type(jumps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (jumps + half) % period - half
    # A jump of exactly half a period keeps its direction.
    wrapped = where((wrapped == -half) & (jumps > 0) & (2 * half == period), half, wrapped)
    is_small = abs(jumps) < (period / 2 if discont is None else discont)
    shifts = np.cumsum(where(is_small, 0, wrapped - jumps), axis)
    axis = normalize_axis_index(axis, x.ndim)
    parts = [_cut(x, axis, None, 1), _cut(x, axis, 1, None) + shifts]
    return np.concatenate(parts, axis, dtype=dtype, casting="unsafe")


def _as_real(x: ArrayLike) -> ArrayLike:
    if (x := as_array(x)).dtype.kind == "c":
        raise DtypeError(f"interp needs real coordinates, not {x.dtype}")
    return as_array(cast(x, float))


def _between_knots(x: ArrayLike, xp: ArrayLike, fp: ArrayLike) -> ArrayLike:
    """The interpolant at `x`. At a knot it has the slope of the next piece, if there is one."""
    knot = searchsorted(xp[1:], x, "right")
    neighbour = where(knot < xp.size - 1, knot + 1, xp.size - 2)
    x0, x1, f0, f1 = xp[knot], xp[neighbour], fp[knot], fp[neighbour]
    with np.errstate(invalid="ignore"):
        slope = (f1 - f0) / (x1 - x0 + (x1 == x0))
        line = slope * (x - x0) + f0
        if is_surely_false(fails := np.isnan(line)):
            return line
        # Infinite values can make the line NaN. Like NumPy, then use the other end or the knot.
        is_at_knot = (x == x0) | ((f0 == f1) & ~np.isnan(x))
        return where(fails, where(is_at_knot, f0, slope * (x - x1) + f1), line)


@implements(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike = None,
    right: ArrayLike = None,
    period: ArrayLike = None,
) -> ArrayLike:
    x, xp, fp = _as_real(x), _as_real(xp), as_array(fp)
    fp = cast(fp, complex if fp.dtype.kind == "c" else float)
    knots, heights = read(xp).shape, read(fp).shape
    if xp.ndim != 1 or not may_match(knots, heights) or 0 in knots:
        raise ShapeError(f"xp and fp must be 1-D, alike and not empty: {xp.shape}, {fp.shape}")
    if not is_fixed(knots + heights):
        fp = require(fp, xp.size == fp.size, "xp and fp must be equally long", "ShapeError")
    if period is not None:
        period = abs(require(period, period != 0, "period must be a non-zero value"))
        x, xp, left, right = x % period, xp % period, None, None
        order = argsort(xp)
        xp, fp = xp[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    inside = _between_knots(x, xp, fp) if knots[0] > 1 else fp[0]
    left = fp[0] if left is None else cast(left, fp.dtype)
    right = fp[-1] if right is None else cast(right, fp.dtype)
    return where(x < xp[0], left, where(x > xp[-1], right, inside))
