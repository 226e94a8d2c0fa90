"""Convolution and pooling, on images laid out as (batch, channels, height, width)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import fnad.transforms.control  # noqa: F401  (A large convolution is a scan.)
from fnad.core.errors import ArgumentError, InvalidValueError, ShapeError
from fnad.core.types import Value
from fnad.nn._operands import promoted, real_operand, require_shape, result
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import divide
from fnad.primitives.convolution import convolution
from fnad.primitives.reductions import reduce_max, reduce_sum
from fnad.primitives.shapes import reshaped
from fnad.primitives.slicing import slice_along
from fnad.primitives.windows import Window, padded, unfold

_Pair = int | Sequence[int]


def _pair(value: Any, name: str, least: int = 1) -> list[int]:
    """A setting for the height and for the width."""
    try:
        both = list(map(operator.index, value if np.iterable(value) else [value] * 2))
    except TypeError:
        both = []
    if len(both) != 2:
        raise ArgumentError(f"{name} must be one or two integers known when tracing, not {value}.")
    if min(both) < least:
        raise InvalidValueError(f"{name} must be at least {least}, but is {value}.")
    return both


def _windows(
    name: str, x: Value, size: _Pair, stride: _Pair, dilation: _Pair, padding: _Pair | str
) -> list[Window]:
    if x.ndim != 4:
        raise ShapeError(f"{name} needs x[batch, channels, height, width], but x is {x.shape}.")
    settings = _pair(size, "The kernel size"), _pair(stride, "stride"), _pair(dilation, "dilation")
    bare = [Window(*fields, 0, 0) for fields in zip(x.shape[2:], *settings)]
    if padding == "same":
        if any(window.stride > 1 for window in bare):
            raise InvalidValueError(f"padding='same' needs a stride of 1, but it is {stride}.")
        return [w._replace(before=(w.span - 1) // 2, after=w.span // 2) for w in bare]
    margins = _pair(0 if padding == "valid" else padding, "padding", least=0)
    return [w._replace(before=margin, after=margin) for w, margin in zip(bare, margins)]


def _require_room(name: str, x: Value, windows: Sequence[Window]) -> None:
    if any(window.positions < 1 for window in windows):
        raise ShapeError(
            f"{name}: the kernel spans {tuple(w.span for w in windows)}, which is larger than the"
            f" padded input, {tuple(w.padded_length for w in windows)}. x has shape {x.shape}."
        )


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: _Pair = 1,
    padding: _Pair | Literal["same", "valid"] = 0,
    dilation: _Pair = 1,
    groups: int = 1,
) -> ArrayLike:
    """Correlate `x[batch, inputs, height, width]` with `weight[outputs, inputs / groups, h, w]`.

    `stride`, `padding` (with zeros) and `dilation` are one number, or one for each image axis.
    With `groups`, the channels are split into that many separate convolutions.
    """
    x, weight, bias = promoted(x, weight, bias)
    if weight.ndim != 4:
        raise ShapeError(f"conv2d needs weight[outputs, inputs, h, w], but it is {weight.shape}.")
    windows = _windows("conv2d", x, weight.shape[2:], stride, dilation, padding)
    (outputs, inputs), groups = weight.shape[:2], operator.index(groups)
    if groups < 1 or outputs % groups or x.shape[1] != inputs * groups:
        raise ShapeError(
            f"conv2d: x of shape {x.shape} and weight of shape {weight.shape} do not fit with"
            f" groups={groups}, which must divide the {outputs} output channels, and make"
            f" {x.shape[1]} input channels from {inputs} a group."
        )
    _require_room("conv2d", x, windows)
    y = convolution(
        reshaped(x, (x.shape[0], groups, inputs, *x.shape[2:])),
        reshaped(weight, (groups, outputs // groups, *weight.shape[1:])),
        wanted="output",
        windows=tuple(map(tuple, windows)),
    )
    y = reshaped(y, (x.shape[0], outputs, *y.shape[3:]))
    if bias is not None:
        y = y + reshaped(require_shape(bias, (outputs,), "conv2d's bias"), (outputs, 1, 1))
    return result(y, y.dtype)


def _pooling_windows(
    name: str, x: Value, size: _Pair, stride: Any, padding: _Pair, dilation: _Pair, ceil_mode: bool
) -> list[Window]:
    stride = size if stride is None else stride
    windows = _windows(name, x, size, stride, dilation, _pair(padding, "padding", least=0))
    if any(window.before > window.size // 2 for window in windows):
        raise InvalidValueError(f"{name}: padding {padding} is over half the kernel size {size}.")
    windows = list(map(_rounded_up, windows)) if ceil_mode else windows
    _require_room(name, x, windows)
    return windows


def _rounded_up(window: Window) -> Window:
    """Pad for one more position if elements are left over, unless it would start past them."""
    missing = -window.leftover % window.stride
    starts_inside = window.positions * window.stride < window.before + window.length
    return window._replace(after=window.after + missing) if starts_inside else window


def _with_taps(x: Value, axis: int, window: Window, fill: float) -> tuple[Value, int]:
    """`x` with `axis` made into positions and taps, and the axis of the taps."""
    if window.dilation > 1 or (window.positions > 1 and window.stride != window.size):
        return unfold(x, axis, window, axis, fill), axis
    # Windows that lie side by side need no copy, and no operation for each tap.
    x = padded(x, axis, window.before, window.after, fill)
    x = slice_along(x, axis, slice(window.positions * window.size))
    tiled = (*x.shape[:axis], window.positions, window.size, *x.shape[axis + 1 :])
    return reshaped(x, tiled), axis + 1


def max_pool2d(
    x: ArrayLike,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    dilation: _Pair = 1,
    ceil_mode: bool = False,
) -> ArrayLike:
    """The largest element of each window. Ties share the gradient equally.

    `stride` is `kernel_size` by default. `ceil_mode` keeps a last window that hangs over the edge.
    """
    x, dtype = real_operand(x, "max_pool2d")
    down, across = _pooling_windows(
        "max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode
    )
    x, column_taps = _with_taps(x, 3, across, -math.inf)
    x, row_taps = _with_taps(x, 2, down, -math.inf)
    return result(reduce_max(x, axes=(row_taps, column_taps + 1)), dtype)


def avg_pool2d(
    x: ArrayLike,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> ArrayLike:
    """The mean of each window, counting the zeros of `padding` if `count_include_pad`.

    `stride` is `kernel_size` by default. `ceil_mode` keeps a last window that hangs over the edge.
    """
    x, dtype = real_operand(x, "avg_pool2d")
    windows = _pooling_windows("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    counts = []
    for axis, window in enumerate(windows, 2):
        x, taps = _with_taps(x, axis, window, 0)
        x = reduce_sum(x, axes=(taps,))
        margin = window.before if count_include_pad else 0
        starts = np.array(window.reach(0)) - window.before
        counts.append(
            np.minimum(starts + window.size, window.length + margin) - np.maximum(starts, -margin)
        )
    return result(divide(x, np.outer(*counts).astype(x.dtype)), dtype)
