"""Layer, group and batch normalisation."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.types import Shape, Value
from fnad.nn._operands import (
    group_count,
    promoted,
    real_operand,
    require_shape,
    result,
    setting,
    sum_over,
)
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import add, sqrt
from fnad.primitives.logic import cast
from fnad.primitives.shapes import reshaped


def _moments(x: Value, axes: Shape) -> tuple[Value, Value]:
    """The mean and the variance. Centring first avoids cancellation when the mean is large."""
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    mean = sum_over(x, axes) / count
    centred = x - mean
    return mean, sum_over(centred * centred, axes) / count


def _standardised(x: Value, axes: Shape, eps: float) -> Value:
    mean, variance = _moments(x, axes)
    return (x - mean) * (1 / sqrt(variance + setting(eps, x.dtype, "eps", 0)))


def _per_channel(vector: Value, x: Value, axis: int, name: str) -> Value:
    """`vector`, ready to broadcast along `axis` of `x`."""
    require_shape(vector, (x.shape[axis],), f"For x of shape {x.shape}, {name}")
    shape = [length if i == axis else 1 for i, length in enumerate(x.shape)]
    return reshaped(cast(vector, x.dtype), shape)


def layer_norm(
    x: ArrayLike,
    normalized_shape: int | Sequence[int] | None = None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> ArrayLike:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes of `x`.

    `normalized_shape` is the shape of those axes, and of `weight` and `bias`. By default it is
    that of the last axis.
    """
    x, weight, bias = promoted(x, weight, bias)
    x, dtype = real_operand(x, "layer_norm")
    shape = x.shape[-1:] if normalized_shape is None else _as_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ShapeError(f"layer_norm: x has shape {x.shape}, which does not end with {shape}.")
    y = _standardised(x, tuple(range(x.ndim - len(shape), x.ndim)), eps)
    if weight is not None:
        y = y * cast(require_shape(weight, shape, "layer_norm's weight"), x.dtype)
    if bias is not None:
        y = y + cast(require_shape(bias, shape, "layer_norm's bias"), x.dtype)
    return result(y, dtype)


def _as_shape(shape: int | Sequence[int]) -> Shape:
    try:
        return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    except TypeError:
        raise ArgumentError(
            "layer_norm's second argument is `normalized_shape`, which must be integers known when"
            " tracing. Pass `weight` and `bias` by name."
        ) from None


def group_norm(
    x: ArrayLike,
    num_groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> ArrayLike:
    """Normalise each example of `x[batch, channels, ...]` within `num_groups` groups of channels.

    `weight` and `bias` then scale and shift each channel. With a group for each channel, this is
    instance normalisation.
    """
    x, weight, bias = promoted(x, weight, bias)
    x, dtype = real_operand(x, "group_norm")
    groups = group_count(num_groups, "num_groups")
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise ShapeError(
            f"group_norm needs x[batch, channels, ...] whose channels split evenly into"
            f" num_groups={groups}, but x is {x.shape}."
        )
    grouped = reshaped(x, (x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    y = reshaped(_standardised(grouped, (2,), eps), x.shape)
    if weight is not None:
        y = y * _per_channel(weight, x, 1, "group_norm's weight")
    if bias is not None:
        y = y + _per_channel(bias, x, 1, "group_norm's bias")
    return result(y, dtype)


def batch_norm(
    x: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """Normalise each channel along `axis`, and return `(y, running_mean, running_var)`.

    In `training` it uses the statistics of `x`, and moves the running ones the fraction `momentum`
    towards its mean and unbiased variance; they may be None. Otherwise it uses the running ones,
    and returns them unchanged. `weight` and `bias` then scale and shift each channel.
    """
    x, weight, bias = promoted(x, weight, bias)
    x, dtype = real_operand(x, "batch_norm")
    if x.ndim < 2:
        raise ShapeError(f"batch_norm needs a batch axis and a channel axis, but x is {x.shape}.")
    axis = normalize_axis_index(axis, x.ndim)
    others, channels = tuple(i for i in range(x.ndim) if i != axis), (x.shape[axis],)

    def per_channel(vector: Value, name: str) -> Value:
        return _per_channel(vector, x, axis, f"batch_norm's {name}")

    def running(
        given: ArrayLike | None, name: str, measured: Value | None
    ) -> tuple[Value, ArrayLike | None]:
        """The statistic to normalise with, and the running one to return."""
        if given is None:
            if measured is None:
                raise ArgumentError(f"batch_norm needs {name} unless training=True.")
            return measured, None
        old, old_dtype = real_operand(given, "batch_norm")
        stored = per_channel(old, name)
        if measured is None:
            return stored, result(old, old_dtype, old)
        estimate = measured * (count / (count - 1)) if name == "running_var" else measured
        step = setting(momentum, old.dtype, "momentum", 0, 1)
        updated = add((1 - step) * old, step * reshaped(estimate, channels))
        return measured, result(updated, old_dtype)

    count = math.prod(x.shape[i] for i in others)
    if training and count < 2:
        raise ShapeError(f"To train, batch_norm needs two values a channel, but x is {x.shape}.")
    mean, variance = _moments(x, others) if training else (None, None)
    mean, new_mean = running(running_mean, "running_mean", mean)
    variance, new_variance = running(running_var, "running_var", variance)
    gain = 1 if weight is None else per_channel(weight, "weight")
    y = (x - mean) * (gain / sqrt(variance + setting(eps, x.dtype, "eps", 0)))
    if bias is not None:
        y = y + per_channel(bias, "bias")
    return result(y, dtype), new_mean, new_variance
