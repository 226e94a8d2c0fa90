"""The loss of a classifier."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.types import INDEX, Value, is_inexact
from fnad.nn._activations import below_maximum
from fnad.nn._operands import (
    checked_labels,
    real_operand,
    result,
    setting,
)
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.elementary import exp, log
from fnad.primitives.gathering import gather
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import move_axis, reshaped
from fnad.primitives.sums import reduce_sum
from fnad.transforms.boundary import incoming


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    axis: int = -1,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
    ignore_index: int | None = None,
) -> ArrayLike:
    """The negative log-likelihood of `labels` under `softmax(logits, axis)`.

    `labels` holds class numbers, in the shape of `logits` less `axis`, or else probabilities, in
    the shape of `logits`. `label_smoothing` moves that share of each target to the uniform
    distribution. Labels equal to `ignore_index` have no loss, and do not count in the mean. The
    loss of half-precision logits is float32.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', but is {reduction!r}.")
    logits, labels = real_operand(logits, "cross_entropy")[0], incoming(labels)
    axis, last = normalize_axis_index(axis, logits.ndim), logits.ndim - 1
    shifted = below_maximum(move_axis(logits, axis, last), (last,))
    shape, classes = shifted.shape[:-1], shifted.shape[-1]
    soft = is_inexact(labels.dtype)
    if labels.shape != (logits.shape if soft else shape):
        raise ShapeError(
            f"For logits of shape {logits.shape} with classes on axis {axis}, cross_entropy needs"
            f" integer labels of shape {shape} or probabilities of shape {logits.shape}, but got"
            f" {labels.dtype} of shape {labels.shape}."
        )
    normaliser = log(reduce_sum(exp(shifted), axes=(last,)))
    counted = None
    if soft:
        if ignore_index is not None:
            raise ArgumentError("ignore_index needs integer labels, but these are probabilities.")
        target = move_axis(cast(real_operand(labels, "cross_entropy")[0], logits.dtype), axis, last)
        losses = _expectation(target, normaliser, shifted)
    else:
        if ignore_index is not None:
            labels = cast(labels, INDEX)
            counted = labels != ignore_index
            labels = where(counted, labels, 0)
        losses = normaliser - _at_labels(shifted, checked_labels(labels, classes, "cross_entropy"))
    if not (type(label_smoothing) in (int, float) and label_smoothing == 0):
        share = setting(label_smoothing, logits.dtype, "label_smoothing", 0, 1)
        losses = (1 - share) * losses + _expectation(share / classes, normaliser, shifted)
    return result(_reduced(losses, counted, reduction), logits.dtype)


def _at_labels(x: Value, labels: Value) -> Value:
    rows = reshaped(x, (labels.size, x.shape[-1]))
    picked = gather(rows, np.arange(labels.size), reshaped(labels, (labels.size,)), axes=(0, 1))
    return reshaped(picked, labels.shape)


def _expectation(probability: Value, normaliser: Value, logits: Value) -> Value:
    """The sum of each class's loss times its probability, where `0 * inf` counts as zero."""
    surprise = reshaped(normaliser, (*normaliser.shape, 1)) - logits
    finite = where((probability == 0) & (surprise == math.inf), 0, surprise)
    return reduce_sum(probability * finite, axes=(surprise.ndim - 1,))


def _reduced(losses: Value, counted: Value | None, reduction: str) -> Value:
    if counted is not None:
        losses = where(counted, losses, 0)
    if reduction == "none":
        return losses
    axes = tuple(range(losses.ndim))
    count: Any = losses.size
    if counted is not None:
        count = cast(reduce_sum(cast(counted, INDEX), axes=axes), losses.dtype)
    total = reduce_sum(losses, axes=axes)
    return total / count if reduction == "mean" else total
