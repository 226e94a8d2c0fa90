"""The compiled parts of `scipy.interpolate`. Its classes are followed down to these."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import (
    _bsplines,
    _dierckx,
    _fitpack_impl,
    _interpolate,
    _ndbspline,
    _ppoly,
    _rgi,
    _rgi_cython,
)

import fnad.numpy as fnp
from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.types import ArrayType
from fnad.numpy.handles.at import at
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.matrix_equations import solve_banded
from fnad.scipy._counterparts.registry import checked, replaces
from fnad.scipy._counterparts.solving import in_double
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import with_derivative_of
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.frontend.runtime.items import set_item
from fnad.transforms.frontend.runtime.operands import is_hidden
from fnad.transforms.frontend.runtime.scipy_calls import read_field


def _interval(edges: ArrayLike, x: ArrayLike) -> ArrayLike:
    """For increasing edges. The first and the last interval reach out without end."""
    return fnp.searchsorted(edges[1:-1], x, "right")


def _unless_outside(y: ArrayLike, x: ArrayLike, lower: Any, upper: Any) -> ArrayLike:
    is_inside = (x >= fnp.minimum(lower, upper)) & (x <= fnp.maximum(lower, upper))
    return fnp.where(is_inside[:, None], y, np.nan)


# Piecewise polynomials. Their coefficients have the axes (power, interval, column).


# Since SciPy 1.18, the public class hands its work to this one.
_BSpline = getattr(_bsplines, "_BSpline", interpolate.BSpline)


@replaces(_interpolate._PPolyBase._ensure_c_contiguous, _BSpline._ensure_c_contiguous)
def _any_layout_serves(self: Any) -> None:
    pass


def _piecewise(
    c: ArrayLike, edges: ArrayLike, x: ArrayLike, nu: int, extrapolate: bool
) -> ArrayLike:
    c, edges, x = fnp.asarray(c), fnp.asarray(edges), fnp.asarray(x)
    way = fnp.sign(edges[-1] - edges[0])
    which = _interval(way * edges, way * x)
    offset, y = (x - edges[which])[:, None], fnp.zeros((*x.shape, c.shape[2]), c.dtype)
    for row, power in enumerate(range(len(c) - 1, nu - 1, -1)):
        y = c[row][which] * math.perm(power, nu) + (y * offset if row else 0)
    return y if extrapolate else _unless_outside(y, x, edges[0], edges[-1])


@replaces(_ppoly.evaluate, by_name=False)
def _evaluate(c: Any, edges: Any, x: Any, nu: int, extrapolate: bool, out: Any) -> None:
    if nu < 0:
        raise InvalidValueError("Order of derivative cannot be negative")
    set_item(out, ..., _piecewise(c, edges, x, nu, extrapolate))


def _continuous(c: ArrayLike, edges: ArrayLike, order: int) -> ArrayLike:
    """With the lowest coefficients changed, so that the derivatives up to `order` do not jump."""
    widths, rows = fnp.diff(edges)[:, None], list(fnp.asarray(c))
    for nu in range(order, -1, -1):
        powers = range(len(rows) - 1, nu, -1)
        gains = sum(row * math.comb(p, nu) * widths ** (p - nu) for row, p in zip(rows, powers))
        rows[-1 - nu] = rows[-1 - nu][0] + fnp.cumsum(gains, 0) - gains
    return fnp.stack(rows)


@replaces(_ppoly.fix_continuity, by_name=False)
def _fix_continuity(c: Any, edges: Any, order: int) -> None:
    set_item(c, ..., _continuous(c, edges, order))


@replaces(_ppoly.integrate, by_name=False)
def _integrate(c: Any, edges: Any, a: Any, b: Any, extrapolate: bool, out: Any) -> None:
    raised = fnp.concatenate([c / np.arange(len(c), 0, -1)[:, None, None], fnp.zeros_like(c[:1])])
    ends = _piecewise(
        _continuous(raised, edges, 0), edges, fnp.array([a, b], float), 0, extrapolate
    )
    set_item(out, ..., ends[1] - ends[0])


# B-splines.


def _basis(t: ArrayLike, k: int, x: ArrayLike, nu: int = 0) -> tuple[ArrayLike, ArrayLike]:
    """For each point, which `k + 1` B-splines are not zero there, and their derivatives `nu`."""
    t, x = fnp.asarray(t), fnp.asarray(x)
    first = _interval(t[k : len(t) - k], x)
    knots = [t[first + j] for j in range(2 * k + 1)]
    values = [fnp.ones_like(x) * (nu <= k)]
    for degree in range(1, k + 1):  # The Cox-de Boor recursion, whose last rounds differentiate.
        higher: list[Any] = [0] * (degree + 1)
        for j, value in enumerate(values):
            left, right = knots[k + 1 + j - degree], t[first + k + 1 + j]
            share = value / (right - left)
            falling, rising = (right - x, x - left) if degree <= k - nu else (-degree, degree)
            higher[j], higher[j + 1] = higher[j] + falling * share, rising * share
        values = higher
    return first[:, None] + np.arange(k + 1), fnp.stack(values, 1)


@replaces(_dierckx.evaluate_spline, by_name=False)
def _evaluate_spline(
    t: Any, c: Any, k: int, x: Any, nu: int, extrapolate: bool, out: Any = None
) -> Any:
    which, weights = _basis(t, k, x, nu)
    y = fnp.sum(weights[..., None] * fnp.asarray(c)[which], 1)
    y = y if extrapolate else _unless_outside(y, x, t[k], t[len(t) - k - 1])
    return y if out is None else set_item(out, ..., y)


@replaces(_fitpack_impl.splev)
def _splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    """Beyond its ends the spline goes on, is zero, raises or is constant, for `ext` from 0 to 3."""
    (t, c, k), x = tck, fnp.asarray(x, float)
    if not 0 <= der <= k or ext not in range(4):
        raise InvalidValueError(f"splev needs 0 <= der <= {k}, and an ext from 0 to 3.")
    if np.ndim(c[0]):  # It is a curve, with a spline for each coordinate.
        return [_splev(x, (t, each, k), der, ext) for each in c]
    is_inside = (x >= t[k]) & (x <= t[-k - 1])
    if ext == 2:
        x = checked(x, fnp.all(is_inside), "Found x value not in the domain")
    # FITPACK's derivatives take no notice of `ext=3`.
    points = _clamped(x, t, k) if ext == 3 and not der else x
    y = _tensor_product([t], fnp.asarray(c), [k], points[..., None], [der])
    return fnp.where(is_inside, y, 0) if ext == 1 else y


def _clamped(x: ArrayLike, t: ArrayLike, k: int) -> ArrayLike:
    return fnp.where(x < t[k], t[k], fnp.where(x > t[-k - 1], t[-k - 1], x))


@replaces(interpolate.BivariateSpline.__call__)
def _call_bivariate(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    (*knots, c), degrees = read_field(self, "tck")[:3], self.degrees
    points = [fnp.asarray(x, float), fnp.asarray(y, float)]
    if grid:
        problem = "x and y must be strictly increasing when `grid` is True"
        axes = [checked(p, fnp.all(fnp.diff(p) >= 0), problem) for p in map(fnp.ravel, points)]
        points = list(fnp.meshgrid(*axes, indexing="ij"))
    points = list(fnp.broadcast_arrays(*map(_clamped, points, knots, degrees)))
    c = fnp.reshape(c, [len(t) - k - 1 for t, k in zip(knots, degrees)])
    return _tensor_product(knots, c, degrees, fnp.stack(points, -1), [dx, dy])


def _not_a_knot(x: ArrayLike, k: int) -> ArrayLike:
    inner, skipped = (x, (k + 1) // 2) if k % 2 else ((x[1:] + x[:-1]) / 2, k // 2)
    return fnp.concatenate([fnp.full(k + 1, x[0]), inner[skipped:-skipped], fnp.full(k + 1, x[-1])])


def _coefficients(
    x: ArrayLike, y: ArrayLike, t: ArrayLike, k: int, ends: Any = ((), ())
) -> ArrayLike:
    """Of the spline through the rows of `y`. `ends` has pairs (order, value) of its derivatives."""
    conditions = [(x[:1], nu, fnp.broadcast_to(value, y[:1].shape)) for nu, value in ends[0]]
    conditions.append((x, 0, y))
    conditions += [(x[-1:], nu, fnp.broadcast_to(value, y[:1].shape)) for nu, value in ends[1]]
    rows = [_basis(t, k, points, int(nu)) for points, nu, _ in conditions]
    columns, weights = (fnp.concatenate(parts) for parts in zip(*rows))
    values, n = fnp.concatenate([value for *_, value in conditions]), len(t) - k - 1
    if len(values) != n:
        raise ShapeError(
            "The number of derivatives at boundaries does not match: expected"
            f" {n - len(x)}, got {len(ends[0])}+{len(ends[1])}"
        )
    band = at(fnp.zeros((2 * k + 1, n)))[k + np.arange(n)[:, None] - columns, columns].set(weights)
    return solve_banded((k, k), band, values.reshape(n, -1), check_finite=False).reshape(
        values.shape
    )


_NAMED_ENDS = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)], "not-a-knot": [], None: []}


@replaces(interpolate.make_interp_spline)
def _make_interp_spline(
    x: Any,
    y: Any,
    k: int = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Any:
    if bc_type == "periodic":
        raise unsupported("make_interp_spline with bc_type='periodic', unlike CubicSpline,")
    x, y, k = fnp.asarray(x, float), fnp.moveaxis(in_double(y), axis, 0), int(k)
    if x.shape != y.shape[:1]:
        raise ShapeError(f"Shapes of x {x.shape} and y {y.shape} are incompatible")
    y = checked(y, fnp.all(x[1:] > x[:-1]), "Expect x to be a 1D strictly increasing sequence.")
    if check_finite:
        y = checked(y, fnp.isfinite(y).all(), "Array must not contain infs or nans.")
    pair = [bc_type] * 2 if bc_type is None or isinstance(bc_type, str) else bc_type
    ends = [_NAMED_ENDS[end] if end is None or isinstance(end, str) else end for end in pair]
    if t is None and k < 2:
        t, c = fnp.concatenate([x[:k], x, x[-1:]]), y
    else:
        if t is None:
            padded = fnp.concatenate([fnp.full(k, x[0]), x, fnp.full(k, x[-1])])
            t = padded if any(map(len, ends)) else _not_a_knot(x, k)
        c = _coefficients(x, y, t := fnp.asarray(t, float), k, ends)
    return invoke(interpolate.BSpline.construct_fast, t, c, k, axis=axis % y.ndim)


# Grids.


@replaces(_rgi._check_points, by_name=False)
def _increasing_axes(points: Sequence[Any]) -> tuple[tuple[ArrayLike, ...], tuple[int, ...]]:
    """The axes, and which of them had to be reversed. One that `jit` hides must increase."""
    axes: list[ArrayLike] = []
    reversed_: list[int] = []
    for number, x in enumerate(fnp.asarray(each, float) for each in points):
        if not is_hidden(x) and x[0] > x[-1]:
            x, reversed_ = x[::-1], [*reversed_, number]
        problem = (
            f"The points in dimension {number} must be strictly ascending, or known and descending"
        )
        axes.append(checked(x, fnp.all(x[1:] > x[:-1]), problem))
    return tuple(axes), tuple(reversed_)


@replaces(_rgi._ndim_coords_from_arrays, by_name=False)
def _as_points(points: Any, ndim: int = -1) -> ArrayLike:
    """With the coordinates along the last axis. A tuple has an array for each coordinate."""
    if isinstance(points, tuple) and len(points) > 1:
        return fnp.stack(fnp.broadcast_arrays(*points), -1).astype(float)
    points = fnp.asarray(points[0] if isinstance(points, tuple) else points)
    return points.reshape(-1, max(ndim, 1)) if points.ndim == 1 else points


@replaces(_rgi_cython.find_indices, by_name=False)
def _find_indices(grid: Sequence[ArrayLike], points: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    def along(edges: ArrayLike, x: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        if len(edges) == 1:
            return fnp.full(x.shape, -1), 0 * x
        which = _interval(edges, x)
        return which, (x - edges[which]) / (edges[which + 1] - edges[which])

    indices, fractions = zip(*map(along, map(fnp.asarray, grid), fnp.asarray(points)))
    return fnp.stack(indices), fnp.stack(fractions)


@replaces(_rgi_cython.evaluate_linear_2d, by_name=False)
def _bilinear(values: Any, indices: Any, fractions: Any, grid: Any, out: Any) -> ArrayLike:
    values, (i, j), (u, v) = fnp.asarray(values), indices, fractions

    def line(i: ArrayLike) -> ArrayLike:
        return values[i, j] * (1 - v) + values[i, j + 1] * v

    return line(i) * (1 - u) + line(i + 1) * u


def _tensor_product(knots: Any, c: ArrayLike, degrees: Any, xi: Any, nu: Any = None) -> ArrayLike:
    xi, n = fnp.asarray(xi, float), len(knots)
    points, places, weights = xi.reshape(-1, n), [], 1
    for axis, (t, k) in enumerate(zip(knots, degrees)):
        which, own = _basis(t, int(k), points[:, axis], 0 if nu is None else int(nu[axis]))
        shape = (-1, *(k + 1 if other == axis else 1 for other in range(n)))
        places.append(which.reshape(shape))
        weights = weights * own.reshape(*shape, *[1] * (c.ndim - n))
    y = fnp.sum(weights * fnp.asarray(c)[tuple(places)], tuple(range(1, n + 1)))
    return y.reshape(xi.shape[:-1] + c.shape[n:])


@replaces(interpolate.NdBSpline.__call__)
def _call_nd(self: Any, xi: Any, nu: Any = None) -> ArrayLike:
    if not self.extrapolate:
        raise unsupported("NdBSpline with extrapolate=False")
    c = read_field(self, "_c" if "_c" in vars(self) else "c")
    return _tensor_product(self.t, c, self.k, xi, nu)


@replaces(_ndbspline.make_ndbspl)
def _make_nd(points: Any, values: Any, k: int = 3, **options: Any) -> Any:
    """SciPy solves for the coefficients iteratively, so they are not quite the exact ones."""
    name, points, values = (
        "RegularGridInterpolator",
        [fnp.asarray(x, float) for x in points],
        in_double(values),
    )

    def exact(points: Any, values: ArrayLike) -> ArrayLike:
        for axis, x in enumerate(points):
            along = _coefficients(x, fnp.moveaxis(values, axis, 0), _not_a_knot(x, k), k)
            values = fnp.moveaxis(along, 0, axis)
        return values

    run = lambda points, values: _ndbspline.make_ndbspl(tuple(points), values, k, **options).c
    c = on_host(name, run, ArrayType(values.shape, values.dtype), points, values)
    c = with_derivative_of(name, c, exact, points, values)
    return functools.partial(
        _tensor_product, [_not_a_knot(x, k) for x in points], c, [k] * len(points)
    )
