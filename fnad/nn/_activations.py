"""Activations, and the functions between logits, probabilities and labels."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import DtypeError, InvalidValueError
from fnad.core.types import Operand, Shape, Value
from fnad.nn._operands import axes_of, checked_labels, mask_operand, real_operand, result, sum_over
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives import elementary, logic
from fnad.primitives.arithmetic import nonzero
from fnad.primitives.elementary import exp, expit, expm1, log, logaddexp
from fnad.primitives.reductions import reduce_max
from fnad.primitives.shapes import reshaped, stop_gradient
from fnad.primitives.special.normal import erfc
from fnad.primitives.sums import kept_shape
from fnad.transforms.boundary import incoming

_Axis = int | tuple[int, ...] | None


def relu(x: ArrayLike) -> ArrayLike:
    """`max(x, 0)`, with the derivative 0 at 0."""
    x = incoming(x)
    if x.dtype.kind == "c":
        raise DtypeError(f"relu needs real numbers, but got {x.dtype}.")
    return result(logic.where(x <= 0, 0, x), x.dtype)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> ArrayLike:
    """`x` where it is not negative, and else `negative_slope * x`."""
    x, dtype = real_operand(x, "leaky_relu")
    return result(logic.where(x >= 0, x, x * logic.cast(incoming(negative_slope), x.dtype)), dtype)


def _elu(x: Value, alpha: Operand) -> Value:
    return logic.where(x > 0, x, expm1(logic.where(x > 0, 0, x)) * alpha)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> ArrayLike:
    """`x` where it is positive, and else `alpha * (exp(x) - 1)`."""
    x, dtype = real_operand(x, "elu")
    return result(_elu(x, logic.cast(incoming(alpha), x.dtype)), dtype)


def selu(x: ArrayLike) -> ArrayLike:
    """`elu`, with the scale and `alpha` that keep a standard normal's mean and variance."""
    x, dtype = real_operand(x, "selu")
    return result(_elu(x, 1.6732632423543772) * 1.0507009873554805, dtype)


def tanh(x: ArrayLike, /) -> ArrayLike:
    """The hyperbolic tangent."""
    x, dtype = real_operand(x, "tanh")
    return result(elementary.tanh(x), dtype)


def sigmoid(x: ArrayLike) -> ArrayLike:
    """`1 / (1 + exp(-x))`."""
    x, dtype = real_operand(x, "sigmoid")
    return result(expit(x), dtype)


def log_sigmoid(x: ArrayLike) -> ArrayLike:
    """The logarithm of `sigmoid`, which stays finite where that underflows."""
    x, dtype = real_operand(x, "log_sigmoid")
    return result(-logaddexp(-x, 0), dtype)


def softplus(x: ArrayLike) -> ArrayLike:
    """`log(1 + exp(x))`."""
    x, dtype = real_operand(x, "softplus")
    return result(logaddexp(x, 0), dtype)


def silu(x: ArrayLike) -> ArrayLike:
    """`x * sigmoid(x)`."""
    x, dtype = real_operand(x, "silu")
    return result(x * expit(x), dtype)


swish = silu


def gelu(x: ArrayLike, approximate: bool = True) -> ArrayLike:
    """`x` times the normal distribution function at `x`, by default in its tanh approximation."""
    x, dtype = real_operand(x, "gelu")
    if not approximate:
        return result(0.5 * x * erfc(-math.sqrt(0.5) * x), dtype)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    slope = math.sqrt(8 / math.pi)
    # Beyond ±100 the sigmoid is flat anyway, so capping x there only keeps x² from overflowing.
    bounded = logic.where(abs(x) < 100, x, 100)
    return result(x * expit(x * (slope + 0.044715 * slope * (bounded * bounded))), dtype)


def below_maximum(x: Value, axes: Shape, mask: Value | None = None) -> Value:
    """`x` less its largest element, so that `exp` cannot overflow, and -inf outside `mask`."""
    if mask is not None:
        x = logic.where(mask, x, -math.inf)
    if x.size == 0:
        return x
    largest = reshaped(reduce_max(stop_gradient(x), axes=axes), kept_shape(x.shape, axes))
    return x - logic.where(largest == -math.inf, 0, largest)


def probabilities(x: Value, axes: Shape, mask: Value | None) -> Value:
    """The softmax. Where every element is -inf or masked, it is zero."""
    weights = exp(below_maximum(x, axes, mask))
    return weights / nonzero(sum_over(weights, axes))


def softmax(x: ArrayLike, axis: _Axis = -1, where: ArrayLike | None = None) -> ArrayLike:
    """`exp(x)`, scaled to sum to 1 along `axis`. Elements outside `where` give 0."""
    x, dtype = real_operand(x, "softmax")
    mask = None if where is None else mask_operand(where, x.shape, "softmax's `where`")
    return result(probabilities(x, axes_of(x, axis), mask), dtype)


def log_softmax(x: ArrayLike, axis: _Axis = -1, where: ArrayLike | None = None) -> ArrayLike:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    x, dtype = real_operand(x, "log_softmax")
    mask = None if where is None else mask_operand(where, x.shape, "log_softmax's `where`")
    axes = axes_of(x, axis)
    shifted = below_maximum(x, axes, mask)
    return result(shifted - log(nonzero(sum_over(exp(shifted), axes))), dtype)


def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = None, axis: int = -1) -> ArrayLike:
    """Integer labels as vectors along a new `axis`: 1 at the label and 0 elsewhere.

    `dtype` is float64 by default. A label outside `range(num_classes)` raises.
    """
    count = operator.index(num_classes)
    if count < 0:
        raise InvalidValueError(f"one_hot: num_classes is {count}, which is negative.")
    labels = checked_labels(incoming(x), count, "one_hot")
    axis = normalize_axis_index(axis, labels.ndim + 1)
    classes = np.arange(count).reshape(count, *[1] * (labels.ndim - axis))
    labels = reshaped(labels, (*labels.shape[:axis], 1, *labels.shape[axis:]))
    return result(logic.equal(labels, classes), np.dtype(dtype))
