"""The compiled filters and interpolation of `scipy.ndimage`, which each write to an `output`."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.ndimage import _nd_image, _ni_support

import fnad.numpy as fnp
from fnad import lax
from fnad.core.lengths import is_fixed
from fnad.numpy.handles.convert import ArrayLike, shape_of
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.correlation import valid_convolution
from fnad.scipy._counterparts.registry import replaces
from fnad.scipy._counterparts.solving import in_double, type_of
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import LinearSystem
from fnad.transforms.frontend.runtime.items import set_item
from fnad.transforms.frontend.runtime.operands import is_hidden


class Extension(enum.IntEnum):
    """How an image goes on beyond its edges, by the code that SciPy passes for a `mode`."""

    NEAREST, WRAP, REFLECT, MIRROR, CONSTANT, GRID_WRAP, GRID_CONSTANT = range(7)


_FILLED = Extension.CONSTANT, Extension.GRID_CONSTANT


def _folded(index: ArrayLike, n: int, mode: int) -> ArrayLike:
    """The position inside an axis that an integer position beyond it repeats."""
    if mode in (Extension.WRAP, Extension.GRID_WRAP):
        return index % n
    if mode == Extension.REFLECT:
        return fnp.minimum(index % (2 * n), 2 * n - 1 - index % (2 * n))
    if mode == Extension.MIRROR and n > 1:
        return fnp.minimum(index % (2 * n - 2), -index % (2 * n - 2))
    return fnp.clip(index, 0, n - 1)


def _extended(x: ArrayLike, index: ArrayLike, axis: int, mode: int, fill: Any) -> ArrayLike:
    n = x.shape[axis]
    values = fnp.take(x, _folded(index, n, mode), axis)
    is_inside = ((index >= 0) & (index < n)).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return fnp.where(is_inside, values, fill) if mode in _FILLED else values


def _store(output: Any, values: ArrayLike, *, rounds: bool = False) -> None:
    set_item(
        output,
        ...,
        fnp.trunc(values + fnp.copysign(0.5, values))
        if rounds and output.dtype.kind in "iu"
        else values,
    )


@replaces(_nd_image.correlate)
def _correlate(
    x: Any, weights: Any, output: Any, mode: int, fill: Any, origins: Sequence[int]
) -> None:
    x = in_double(x)
    for axis, (taps, origin) in enumerate(zip(weights.shape, origins)):
        if taps > 1:
            n, before = x.shape[axis], taps // 2 + origin
            edges = np.arange(-before, 0), np.arange(n, n + taps - 1 - before)
            left, right = (_extended(x, index, axis, mode, fill) for index in edges)
            x = fnp.concatenate([left, x, right], axis)
    _store(output, valid_convolution(x, fnp.flip(weights)))


@replaces(_nd_image.correlate1d)
def _correlate_1d(
    x: Any, weights: Any, axis: int, output: Any, mode: int, fill: Any, origin: int
) -> None:
    if is_fixed(shape_of(weights)):
        shape = [-1 if other == axis else 1 for other in range(x.ndim)]
        return _correlate(x, weights.reshape(shape), output, mode, fill, [origin] * x.ndim)
    # The width of a Gaussian kernel depends on its sigma.
    x, (taps,) = in_double(x), weights.shape
    index = np.arange(x.shape[axis]) - (taps // 2 + origin)
    add = lambda k, total: total + weights[k] * _extended(x, index + k, axis, mode, fill)
    return _store(output, lax.fori_loop(0, taps, add, fnp.zeros_like(x)))


def _gaussian_weights(sigma: Any, order: int, radius: Any) -> ArrayLike:
    sigma = fnp.maximum(sigma, 1e-15)
    z = fnp.arange(-radius, radius + 1) / sigma
    bell = fnp.exp(-0.5 * z * z)
    hermite, previous = fnp.ones_like(z), 0
    for k in range(order):
        hermite, previous = z * hermite - k * previous, hermite
    return bell / bell.sum() * hermite / sigma**order


@replaces(ndimage.gaussian_filter)
def _gaussian(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> ArrayLike:
    """SciPy's Python needs the width of the kernel, which under `jit` depends on a traced sigma."""
    x, is_given = fnp.array(input), isinstance(output, np.ndarray)
    dtype = x.dtype if output is None else output.dtype if is_given else output
    axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
    each = lambda given: (
        [given] * len(axes) if isinstance(given, str | None) or not fnp.ndim(given) else given
    )
    for axis, s, k, m, r in zip(axes, *map(each, (sigma, order, mode, radius)), strict=True):
        if is_hidden(s) or s > 1e-15:
            r = fnp.asarray(truncate * s + 0.5).astype(int)[()] if r is None else r
            code, previous, x = _ni_support._extend_mode_to_code(m), x, fnp.empty(x.shape, dtype)
            _correlate_1d(previous, _gaussian_weights(s, k, r), axis, x, code, cval, 0)
    if is_given:
        _store(output, x)
    return output if is_given else x.astype(dtype)


@replaces(ndimage.gaussian_filter1d)
def _gaussian_1d(input: Any, sigma: Any, axis: int = -1, **options: Any) -> ArrayLike:
    return _gaussian(input, sigma, axes=[axis], **options)


@replaces(_nd_image.uniform_filter1d)
def _uniform(x: Any, size: int, axis: int, output: Any, mode: int, fill: Any, origin: int) -> None:
    sums = fnp.empty(x.shape)
    _correlate_1d(x, np.ones(size), axis, sums, mode, fill, origin)
    _store(output, sums / size)


@replaces(_nd_image.spline_filter1d)
def _prefilter(x: Any, order: int, axis: int, output: Any, mode: int) -> None:
    """The map from values to coefficients is symmetric, once a mirrored end counts half."""
    name, x = "scipy.ndimage.spline_filter1d", fnp.asarray(x, float)
    weights = np.ones(x.shape[axis])
    if mode not in (Extension.NEAREST, Extension.REFLECT, Extension.GRID_WRAP):
        weights[[0, -1]] = 0.5
    weights = weights.reshape(-1, *[1] * (x.ndim - 1 - axis))

    def run(x: Any) -> Any:
        _nd_image.spline_filter1d(x, order, axis, filtered := np.empty(x.shape), mode)
        return filtered

    def apply(x: ArrayLike) -> ArrayLike:
        return on_host(name, run, type_of(x), x)

    _store(output, LinearSystem(name, None, apply, lambda x: weights * apply(x / weights)).solve(x))


def _spline_weights(fraction: ArrayLike, order: int) -> list[ArrayLike]:
    """The values of the `order + 1` uniform B-splines that are not zero within a cell."""
    weights: list[Any] = [1.0]
    for degree in range(1, order + 1):
        pairs = enumerate(zip([0.0, *weights], [*weights, 0.0]))
        weights = [
            ((fraction + degree - j) * left + (j + 1 - fraction) * right) / degree
            for j, (left, right) in pairs
        ]
    return weights


def _taps(position: ArrayLike, n: int, order: int, mode: int) -> list[tuple[ArrayLike, ArrayLike]]:
    """The positions that are read along one axis, which may be beyond it, and their weights."""
    if mode == Extension.WRAP and n > 1:  # Here the first and the last point coincide.
        below = position + (n - 1) * (fnp.trunc(-position / (n - 1)) + 1)
        above = position - (n - 1) * fnp.trunc(position / (n - 1))
        position = fnp.where(position < 0, below, fnp.where(position > n - 1, above, position))
    if mode == Extension.MIRROR and order == 0 and n > 1:  # Ties round up after the mirroring.
        position = position % (2 * n - 2)
        position = fnp.where(position < n, position, 2 * n - 2 - position)
    start = position + 0.5 * (order % 2 == 0)
    cell = fnp.floor(start)
    first = fnp.clip(fnp.nan_to_num(cell), -(2**40), 2**40).astype(int) - order // 2
    return [(first + j, weight) for j, weight in enumerate(_spline_weights(start - cell, order))]


def _sampled(
    x: Any, coordinates: Sequence[ArrayLike], order: int, mode: int, fill: Any
) -> ArrayLike:
    x, total = fnp.asarray(x, float), 0.0
    of_splines = Extension.MIRROR if mode in (Extension.CONSTANT, Extension.WRAP) else mode
    axes = [
        [
            (_folded(index, n, of_splines), (index >= 0) & (index < n), weight)
            for index, weight in _taps(c, n, order, mode)
        ]
        for c, n in zip(coordinates, x.shape)
    ]
    for corner in itertools.product(*axes):
        places, are_inside, weights = zip(*corner)
        value = x[places]
        if mode == Extension.GRID_CONSTANT:
            value = fnp.where(math.prod(are_inside), value, fill)
        total = total + math.prod(weights) * value
    if mode != Extension.CONSTANT:
        return total
    return fnp.where(
        math.prod((c >= 0) & (c <= n - 1) for c, n in zip(coordinates, x.shape)), total, fill
    )


@replaces(_nd_image.geometric_transform)
def _transform(
    x: Any,
    mapping: Any,
    coordinates: Any,
    matrix: Any,
    offset: Any,
    output: Any,
    order: int,
    mode: int,
    fill: Any,
    padding: int,
    *_: Any,
) -> None:
    if mapping is not None:
        raise unsupported("scipy.ndimage.geometric_transform")
    if coordinates is None:
        grid = np.indices(output.shape, sparse=True)
        coordinates = [
            sum((a * index for a, index in zip(row, grid)), shift)
            for row, shift in zip(matrix, offset)
        ]
    positions = [fnp.asarray(c, float) + padding for c in coordinates]
    _store(output, _sampled(x, positions, order, mode, fill), rounds=True)


@replaces(_nd_image.zoom_shift)
def _zoom_shift(
    x: Any,
    zooms: Any,
    shifts: Any,
    output: Any,
    order: int,
    mode: int,
    fill: Any,
    padding: int,
    by_cells: bool,
) -> None:
    positions = []
    for axis, position in enumerate(np.indices(output.shape, float, sparse=True)):
        position = position if shifts is None else position + shifts[axis]
        if zooms is not None:
            position = (position + 0.5) * zooms[axis] - 0.5 if by_cells else position * zooms[axis]
        positions.append(position + padding)
    _store(output, _sampled(x, positions, order, mode, fill), rounds=True)
