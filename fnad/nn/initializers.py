"""Starting values for parameters, as in `jax.nn.initializers`.

An initialiser is a function `init(key, shape, dtype=None)`, and gives float64 by default. The
default axes are JAX's, for weights `[..., inputs, outputs]`. The layers of `fnad.nn` take
`[outputs, inputs, ...]`: for those, pass `in_axis=1, out_axis=0`, or `column_axis=0`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

import fnad.numpy as np
from fnad import random
from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.types import DType, Shape, is_inexact, real_dtype, widened
from fnad.nn._operands import result, setting
from fnad.nn._windows import per_axis
from fnad.numpy.handles.convert import ArrayLike

__all__ = [
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

_Axes = int | Sequence[int]
_Dtype = DTypeLike | None
_Sampler = Callable[[ArrayLike, Shape, DType], ArrayLike]


class Initializer(Protocol):
    def __call__(self, key: ArrayLike, shape: Sequence[int], dtype: _Dtype = ...) -> ArrayLike: ...


def _initializer(sample: _Sampler, default_dtype: _Dtype) -> Initializer:
    """Half precision is sampled in float32 and then rounded, as it has too few values to draw."""

    def init(key: ArrayLike, shape: Sequence[int], dtype: _Dtype = default_dtype) -> ArrayLike:
        wanted = np.dtype(dtype)
        if not is_inexact(wanted):
            raise DtypeError(f"A random initialiser needs a floating-point dtype, not {wanted}.")
        lengths = tuple(per_axis(shape, np.size(shape), "shape", least=0))
        return sample(key, lengths, widened(wanted)).astype(wanted)

    return init


def _factor(number: ArrayLike, dtype: DType, name: str, least: float = -math.inf) -> ArrayLike:
    """A setting in the precision of the samples, so that it does not promote them."""
    return result(setting(number, real_dtype(dtype), name, least), real_dtype(dtype))


def zeros(key: ArrayLike, shape: Sequence[int], dtype: _Dtype = None) -> ArrayLike:
    """The initialiser that gives zeros. It does not read `key`."""
    return constant(0)(key, shape, dtype)


def ones(key: ArrayLike, shape: Sequence[int], dtype: _Dtype = None) -> ArrayLike:
    """The initialiser that gives ones. It does not read `key`."""
    return constant(1)(key, shape, dtype)


def constant(value: ArrayLike, dtype: _Dtype = None) -> Initializer:
    """An initialiser that broadcasts `value`."""

    def init(key: ArrayLike, shape: Sequence[int], dtype: _Dtype = dtype) -> ArrayLike:
        return np.full(shape, value, np.dtype(dtype))

    return init


def uniform(scale: ArrayLike = 0.01, dtype: _Dtype = None) -> Initializer:
    """An initialiser that is uniform from 0 to `scale`."""

    def sample(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
        return random.uniform(key, shape, dtype) * _factor(scale, dtype, "scale")

    return _initializer(sample, dtype)


def normal(stddev: ArrayLike = 0.01, dtype: _Dtype = None) -> Initializer:
    """An initialiser that is normal, with mean 0."""

    def sample(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
        return random.normal(key, shape, dtype) * _factor(stddev, dtype, "stddev", 0)

    return _initializer(sample, dtype)


def truncated_normal(
    stddev: ArrayLike = 0.01, dtype: _Dtype = None, lower: ArrayLike = -2.0, upper: ArrayLike = 2.0
) -> Initializer:
    """An initialiser that gives `stddev` times a standard normal between `lower` and `upper`.

    The truncation makes the standard deviation of the samples smaller than `stddev`.
    """

    def sample(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
        samples = random.truncated_normal(key, lower, upper, shape, dtype)
        return samples * _factor(stddev, dtype, "stddev", 0)

    return _initializer(sample, dtype)


def _in_polar_form(
    key: ArrayLike, shape: Shape, dtype: DType, squared_radius: Callable[[ArrayLike], ArrayLike]
) -> ArrayLike:
    """Complex samples with a uniform angle. `squared_radius` is a quantile function."""
    radial, angular = (random.uniform(k, shape, real_dtype(dtype)) for k in random.split(key))
    return np.sqrt(squared_radius(radial)) * np.exp(2j * math.pi * angular)


def _unit_uniform(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
    if dtype.kind == "c":
        return _in_polar_form(key, shape, dtype, lambda u: 2 * u)
    return random.uniform(key, shape, dtype, -1.0, 1.0) * math.sqrt(3)


def _unit_truncated_normal(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
    """A standard normal of magnitude below 2, scaled back up to a variance of 1."""
    if dtype.kind == "c":  # Its squared magnitude is exponential, and is cut at 4.
        mass, variance = -math.expm1(-4), 1 - 4 / math.expm1(4)
        return _in_polar_form(key, shape, dtype, lambda u: -np.log1p(-mass * u) / variance)
    mass, density = math.erf(math.sqrt(2)), math.exp(-2) / math.sqrt(2 * math.pi)
    return random.truncated_normal(key, -2, 2, shape, dtype) / math.sqrt(1 - 4 * density / mass)


_UNIT_VARIANCE: dict[str, _Sampler] = {
    "truncated_normal": _unit_truncated_normal,
    "normal": random.normal,
    "uniform": _unit_uniform,
}
_FANS: dict[str, Callable[[int, int], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}


def _fans(shape: Shape, in_axis: _Axes, out_axis: _Axes, batch_axis: _Axes) -> tuple[int, int]:
    """How many inputs reach each output, and how many outputs each input reaches."""
    try:
        inputs, outputs, batch = (
            normalize_axis_tuple(axes, len(shape)) for axes in (in_axis, out_axis, batch_axis)
        )
        normalize_axis_tuple(inputs + outputs + batch, len(shape))
    except ValueError:
        raise ShapeError(
            f"in_axis={in_axis}, out_axis={out_axis} and batch_axis={batch_axis} must be different"
            f" axes of the shape {shape}. For a bias, use zeros or normal."
        ) from None

    def size_without(axes: Shape) -> int:
        return math.prod(length for axis, length in enumerate(shape) if axis not in axes)

    return size_without(outputs + batch), size_without(inputs + batch)


def variance_scaling(
    scale: ArrayLike,
    mode: Literal["fan_in", "fan_out", "fan_avg", "fan_geo_avg"],
    distribution: Literal["truncated_normal", "normal", "uniform"],
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: _Dtype = None,
) -> Initializer:
    """An initialiser with mean 0 and the variance `scale / fan`.

    `mode` picks the fan: the number of inputs to a unit, of its outputs, or a mean of the two. Axes
    that are not named are taken for the window of a convolution, and count in both.
    """
    if mode not in _FANS:
        raise ArgumentError(f"mode must be one of {list(_FANS)}, but is {mode!r}.")
    if distribution not in _UNIT_VARIANCE:
        raise ArgumentError(
            f"distribution must be one of {list(_UNIT_VARIANCE)}, but is {distribution!r}."
        )

    def sample(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
        fan = _FANS[mode](*_fans(shape, in_axis, out_axis, batch_axis))
        variance = _factor(scale, dtype, "scale", 0) / max(fan, 1)
        return _UNIT_VARIANCE[distribution](key, shape, dtype) * np.sqrt(variance)

    return _initializer(sample, dtype)


def glorot_normal(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: _Dtype = None
) -> Initializer:
    """A truncated normal initialiser with the variance `2 / (fan_in + fan_out)`."""
    return variance_scaling(
        1.0, "fan_avg", "truncated_normal", in_axis, out_axis, batch_axis, dtype
    )


def glorot_uniform(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: _Dtype = None
) -> Initializer:
    """A uniform initialiser with the variance `2 / (fan_in + fan_out)`."""
    return variance_scaling(1.0, "fan_avg", "uniform", in_axis, out_axis, batch_axis, dtype)


def he_normal(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: _Dtype = None
) -> Initializer:
    """A truncated normal initialiser with the variance `2 / fan_in`, which suits `relu`."""
    return variance_scaling(2.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def he_uniform(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: _Dtype = None
) -> Initializer:
    """A uniform initialiser with the variance `2 / fan_in`, which suits `relu`."""
    return variance_scaling(2.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


def lecun_normal(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: _Dtype = None
) -> Initializer:
    """A truncated normal initialiser with the variance `1 / fan_in`."""
    return variance_scaling(1.0, "fan_in", "truncated_normal", in_axis, out_axis, batch_axis, dtype)


def lecun_uniform(
    in_axis: _Axes = -2, out_axis: _Axes = -1, batch_axis: _Axes = (), dtype: _Dtype = None
) -> Initializer:
    """A uniform initialiser with the variance `1 / fan_in`."""
    return variance_scaling(1.0, "fan_in", "uniform", in_axis, out_axis, batch_axis, dtype)


xavier_normal, xavier_uniform = glorot_normal, glorot_uniform
kaiming_normal, kaiming_uniform = he_normal, he_uniform


def orthogonal(scale: ArrayLike = 1.0, column_axis: int = -1, dtype: _Dtype = None) -> Initializer:
    """An initialiser that gives `scale` times a uniformly random orthogonal matrix.

    The axes other than `column_axis` together make its rows. If it is not square, its rows or its
    columns are orthonormal, whichever are fewer.
    """

    def sample(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
        if len(shape) < 2:
            raise ShapeError(f"orthogonal needs a shape of at least two axes, not {shape}.")
        axis = normalize_axis_index(column_axis, len(shape))
        others = shape[:axis] + shape[axis + 1 :]
        rows, columns = math.prod(others), shape[axis]
        q, r = np.linalg.qr(random.normal(key, (max(rows, columns), min(rows, columns)), dtype))
        q = q * np.sign(np.diagonal(r))  # LAPACK's choice of signs would bias the distribution.
        matrix = (q.T if rows < columns else q) * _factor(scale, dtype, "scale")
        return np.moveaxis(matrix.reshape(*others, columns), -1, axis)

    return _initializer(sample, dtype)


def delta_orthogonal(
    scale: ArrayLike = 1.0, column_axis: int = -1, dtype: _Dtype = None
) -> Initializer:
    """An initialiser of kernels `[*window, inputs, outputs]`: zero, but orthogonal at the centre.

    For the convolutions of `fnad.nn`, move the last two axes to the front, outputs first.
    """

    def sample(key: ArrayLike, shape: Shape, dtype: DType) -> ArrayLike:
        if len(shape) < 3 or shape[-2] > shape[-1] or 0 in shape[:-2]:
            raise ShapeError(
                "delta_orthogonal needs a shape [*window, inputs, outputs] with no more inputs"
                f" than outputs, not {shape}."
            )
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        margins = [((length - 1) // 2, length // 2) for length in shape[:-2]]
        return np.pad(matrix[(None,) * len(margins)], [*margins, (0, 0), (0, 0)])

    return _initializer(sample, dtype)
