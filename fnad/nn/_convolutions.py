"""Convolutions of every rank and their transposes, on the two-dimensional primitive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import fnad.transforms.control  # noqa: F401  (A large convolution is a scan.)
from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.types import Value
from fnad.nn._operands import group_count, promoted, require_shape, result
from fnad.nn._windows import (
    SPATIAL_AXES,
    PerAxis,
    per_axis,
    require_layout,
    require_room,
    windows_over,
)
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.convolution import convolution
from fnad.primitives.shapes import move_axis, reshaped
from fnad.primitives.windows import Window, padded, unfold

_Padding = PerAxis | Literal["same", "valid"]

_UNIT_WINDOW = Window(length=1, size=1, stride=1, dilation=1, before=0, after=0)


def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: _Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> ArrayLike:
    """Correlate `x[batch, inputs, length]` with `weight[outputs, inputs / groups, taps]`.

    The settings are those of `conv2d`.
    """
    return _conv(1, x, weight, bias, stride, padding, dilation, groups)


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: _Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> ArrayLike:
    """Correlate `x[batch, inputs, height, width]` with `weight[outputs, inputs / groups, h, w]`.

    `stride`, `padding` (with zeros) and `dilation` are one number, or one for each image axis.
    With `groups`, the channels are split into that many separate convolutions.
    """
    return _conv(2, x, weight, bias, stride, padding, dilation, groups)


def conv3d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: _Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> ArrayLike:
    """Correlate `x[batch, inputs, depth, height, width]` with a three-dimensional kernel.

    That is `weight[outputs, inputs / groups, d, h, w]`. The settings are those of `conv2d`.
    """
    return _conv(3, x, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> ArrayLike:
    """The transpose of `conv1d`, with `weight[inputs, outputs / groups, taps]`.

    The settings are those of `conv_transpose2d`.
    """
    return _conv_transpose(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> ArrayLike:
    """The transpose of `conv2d`, with `weight[inputs, outputs / groups, h, w]`. It upsamples.

    An axis of length `n` gets the length `(n - 1) * stride + (taps - 1) * dilation + 1`, less
    `padding` at both ends, plus `output_padding` at the far end.
    """
    return _conv_transpose(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


def _conv(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: PerAxis,
    padding: _Padding,
    dilation: PerAxis,
    groups: int,
) -> ArrayLike:
    name = f"conv{rank}d"
    x, weight, bias = promoted(x, weight, bias)
    _require_weight(name, weight, "outputs, inputs / groups", rank)
    require_layout(name, x, rank)
    windows = windows_over(x, weight.shape[2:], stride, dilation, padding)
    (outputs, inputs), groups = weight.shape[:2], group_count(groups, "groups")
    if groups < 1 or outputs % groups or x.shape[1] != inputs * groups:
        raise ShapeError(
            f"{name}: x of shape {x.shape} and weight of shape {weight.shape} do not fit with"
            f" groups={groups}, which must divide the {outputs} output channels, and make"
            f" {x.shape[1]} input channels from {inputs} a group."
        )
    require_room(name, x, windows)
    if rank == 3:
        y = _convolve_volumes(x, weight, windows, groups)
    else:
        y = _convolve(x, weight, windows, groups)
    return _with_bias(name, y, bias)


def _conv_transpose(
    rank: int,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    groups: int,
    dilation: PerAxis,
) -> ArrayLike:
    name = f"conv_transpose{rank}d"
    x, weight, bias = promoted(x, weight, bias)
    _require_weight(name, weight, "inputs, outputs / groups", rank)
    require_layout(name, x, rank)
    margins = per_axis(padding, rank, "padding", least=0)
    windows = windows_over(x, weight.shape[2:], stride, dilation, margins)
    groups = group_count(groups, "groups")
    if groups < 1 or x.shape[1] % groups or x.shape[1] != weight.shape[0]:
        raise ShapeError(
            f"{name}: x of shape {x.shape} and weight of shape {weight.shape} do not fit with"
            f" groups={groups}. The weight's first axis must have the {x.shape[1]} input channels,"
            " and groups must divide them."
        )
    extras = per_axis(output_padding, rank, "output_padding", least=0)
    if any(extra >= max(w.stride, w.dilation) for w, extra in zip(windows, extras)):
        raise InvalidValueError(
            f"{name}: output_padding {output_padding} must be less than the stride, {stride}, or"
            f" the dilation, {dilation}."
        )
    # The convolution that is transposed slides over the result, and has `x` for its output.
    windows = [
        w._replace(length=(w.length - 1) * w.stride + w.span - w.before - w.after + extra)
        for w, extra in zip(windows, extras)
    ]
    lengths = tuple(w.length for w in windows)
    if min(*lengths, *x.shape[2:]) < 1:
        raise ShapeError(
            f"{name}: x of shape {x.shape}, a kernel of size {weight.shape[2:]} and padding"
            f" {padding} give the size {lengths}. Neither x nor the result may have an empty"
            " spatial axis."
        )
    for axis, window in enumerate(windows, 2):
        # An output_padding of a stride or more makes room for positions that `x` does not have.
        x = padded(x, axis, 0, window.positions - x.shape[axis])
    return _with_bias(name, _convolve(x, weight, windows, groups, transpose=True), bias)


def _require_weight(name: str, weight: Value, channels: str, rank: int) -> None:
    if weight.ndim != rank + 2:
        raise ShapeError(
            f"{name} needs weight[{channels}, {SPATIAL_AXES[rank]}], but it is {weight.shape}."
        )


def _with_bias(name: str, y: Value, bias: Value | None) -> ArrayLike:
    if bias is not None:
        require_shape(bias, y.shape[1:2], f"{name}'s bias")
        y = y + reshaped(bias, (*bias.shape, *[1] * (y.ndim - 2)))
    return result(y, y.dtype)


def _convolve(
    x: Value, weight: Value, windows: Sequence[Window], groups: int, transpose: bool = False
) -> Value:
    """Convolve signals or images.

    A signal becomes an image of one column, as the primitive bounds its memory by cutting rows.
    """
    rank, (examples, channels) = len(windows), x.shape[:2]
    column = (1,) * (2 - rank)
    images = reshaped(x, (examples, groups, channels // groups, *x.shape[2:], *column))
    kernel = reshaped(weight, (groups, weight.shape[0] // groups, *weight.shape[1:], *column))
    both = tuple(map(tuple, [*windows, _UNIT_WINDOW][:2]))
    if transpose:
        y = convolution(kernel, images, wanted="input", windows=both)
    else:
        y = convolution(images, kernel, wanted="output", windows=both)
    return reshaped(y, (examples, groups * y.shape[2], *y.shape[3 : 3 + rank]))


def _convolve_volumes(x: Value, weight: Value, windows: Sequence[Window], groups: int) -> Value:
    """Along the depth, each position becomes an example, and each tap becomes a channel."""
    (examples, channels), (outputs, inputs), depth = x.shape[:2], weight.shape[:2], windows[0]
    slabs = move_axis(unfold(x, 2, depth, 2), 3, 1)  # [examples, positions, channels, taps, ...]
    images = reshaped(slabs, (examples * depth.positions, channels * depth.size, *x.shape[3:]))
    kernel = reshaped(weight, (outputs, inputs * depth.size, *weight.shape[3:]))
    y = _convolve(images, kernel, windows[1:], groups)
    return move_axis(reshaped(y, (examples, depth.positions, *y.shape[1:])), 1, 2)
