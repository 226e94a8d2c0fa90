"""Resizing by interpolation, one spatial axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fnad.core.errors import ArgumentError, InvalidValueError, ShapeError
from fnad.core.types import INDEX, Value
from fnad.nn._operands import real_operand, result
from fnad.nn._windows import PerAxis, per_axis, require_layout
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import add, multiply
from fnad.primitives.gathering import gather
from fnad.primitives.shapes import move_axis
from fnad.transforms.boundary import incoming

_Floats = NDArray[np.float64]


class _Filter(NamedTuple):
    """A sample's weight, as a function of its distance, which is at most `radius`."""

    rank: int
    radius: int
    weight: Callable[[_Floats], _Floats]


def _triangle(distance: _Floats) -> _Floats:
    return 1 - distance


def _cubic(distance: _Floats) -> _Floats:
    """Keys's cubic convolution kernel, with the slope at 1 that PyTorch and OpenCV choose."""
    slope = -0.75
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, slope * (distance - 1) * (distance - 2) ** 2)


_FILTERS = {
    "linear": _Filter(1, 1, _triangle),
    "bilinear": _Filter(2, 1, _triangle),
    "trilinear": _Filter(3, 1, _triangle),
    "bicubic": _Filter(2, 2, _cubic),
}
# Which point of an output pixel picks the input pixel: its start, or its centre.
_NEAREST = {"nearest": 0.0, "nearest-exact": 0.5}


def interpolate(
    x: ArrayLike,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal[
        "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"
    ] = "nearest",
    align_corners: bool | None = None,
) -> ArrayLike:
    """Resize the spatial axes of `x[batch, channels, ...]` to `size`, or by `scale_factor`.

    The nearest modes copy elements. The others blend them: "linear" on one axis, "bilinear" and
    "bicubic" on two, and "trilinear" on three. They align the outer edges of the corner pixels,
    or with `align_corners` their centres. Nothing is smoothed before it is shrunk.
    """
    x = incoming(x)
    if mode not in (modes := [*_NEAREST, *_FILTERS]):
        raise ArgumentError(f"interpolate: mode must be one of {modes}, but is {mode!r}.")
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise ShapeError(
            f"interpolate needs x[batch, channels, ...] with spatial axes that are not empty, but"
            f" x is {x.shape}."
        )
    grids = _grids(x.shape[2:], size, scale_factor)
    if mode in _NEAREST:
        if align_corners:
            raise ArgumentError(f"interpolate: align_corners has no meaning for mode {mode!r}.")
        for axis, grid in enumerate(grids, 2):
            x = _take(x, axis, grid.coordinates(_NEAREST[mode]))
        return result(x, x.dtype)
    require_layout(f"interpolate with mode {mode!r}", x, _FILTERS[mode].rank)
    x, dtype = real_operand(x, "interpolate")
    for axis, grid in enumerate(grids, 2):
        if align_corners:
            centres = np.linspace(0, x.shape[axis] - 1, grid.length)
        else:
            centres = grid.coordinates(0.5) - 0.5
        x = _blend(x, axis, centres, _FILTERS[mode])
    return result(x, dtype)


class _Grid(NamedTuple):
    """The output pixels along one axis. Each is `spacing` input pixels wide."""

    length: int
    spacing: Fraction

    def coordinates(self, offset: float) -> _Floats:
        """Where the point at `offset` within each pixel lies in the input."""
        # Dividing last keeps a point on the border of two pixels from rounding into the first.
        scaled: _Floats = (np.arange(self.length, dtype=float) + offset) * self.spacing.numerator
        return scaled / self.spacing.denominator


def _grids(lengths: Sequence[int], size: PerAxis | None, scale_factor: Any) -> list[_Grid]:
    rank = len(lengths)
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate needs either size or scale_factor, but not both.")
    if size is not None:
        sizes = per_axis(size, rank, "size")
        return [_Grid(new, Fraction(old, new)) for old, new in zip(lengths, sizes)]
    factors = list(map(float, scale_factor if np.iterable(scale_factor) else [scale_factor] * rank))
    if len(factors) != rank:
        raise ArgumentError(
            f"scale_factor must be a number or a sequence of {rank}, not {scale_factor}."
        )
    if not all(1 <= length * factor < math.inf for length, factor in zip(lengths, factors)):
        raise InvalidValueError(
            f"scale_factor must be finite and leave a pixel of {lengths}, but is {scale_factor}."
        )
    return [
        _Grid(math.floor(length * factor), Fraction(1 / factor).limit_denominator())
        for length, factor in zip(lengths, factors)
    ]


def _take(x: Value, axis: int, coordinates: _Floats) -> Value:
    """The pixels that hold `coordinates`. Beyond an edge, that is the pixel at the edge."""
    indices = np.clip(np.floor(coordinates), 0, x.shape[axis] - 1).astype(INDEX)
    return move_axis(gather(x, indices, axes=(axis,)), 0, axis)


def _blend(x: Value, axis: int, centres: _Floats, kernel: _Filter) -> Value:
    """The weighted sum of the pixels around each of `centres`."""
    terms = []
    for tap in range(1 - kernel.radius, 1 + kernel.radius):
        neighbours = np.floor(centres) + tap
        weights = kernel.weight(abs(centres - neighbours)).astype(x.dtype)
        if weights.any():  # Otherwise an axis that keeps its length would turn inf into NaN.
            weights = weights.reshape(-1, *[1] * (x.ndim - 1 - axis))
            terms.append(multiply(_take(x, axis, neighbours), weights))
    return functools.reduce(add, terms)
