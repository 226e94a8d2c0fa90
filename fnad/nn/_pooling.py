"""Pooling, on images laid out as (batch, channels, height, width)."""

from __future__ import annotations

import math

import numpy as np

from fnad.core.errors import InvalidValueError
from fnad.core.types import Value
from fnad.nn._operands import real_operand, result
from fnad.nn._windows import PerAxis, per_axis, require_layout, require_room, windows_over
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import divide
from fnad.primitives.reductions import reduce_max
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import reshaped
from fnad.primitives.sums import reduce_sum
from fnad.primitives.windows import Window, padded, unfold


def _pooling_windows(
    name: str,
    x: Value,
    size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> list[Window]:
    stride = size if stride is None else stride
    require_layout(name, x, 2)
    windows = windows_over(x, size, stride, dilation, per_axis(padding, 2, "padding", least=0))
    if any(window.before > window.size // 2 for window in windows):
        raise InvalidValueError(f"{name}: padding {padding} is over half the kernel size {size}.")
    windows = list(map(_rounded_up, windows)) if ceil_mode else windows
    require_room(name, x, windows)
    return windows


def _rounded_up(window: Window) -> Window:
    """For `ceil_mode`: pad for one more window, unless that would hold nothing but padding."""
    missing = -window.leftover % window.stride
    starts_inside = window.positions * window.stride < window.before + window.length
    return window._replace(after=window.after + missing) if starts_inside else window


def _with_taps(x: Value, axis: int, window: Window, fill: float) -> tuple[Value, int]:
    """`x` with `axis` split into the windows and the taps within each, and the axis of the taps."""
    if window.dilation > 1 or (window.positions > 1 and window.stride != window.size):
        return unfold(x, axis, window, axis, fill), axis
    # Windows that neither overlap nor leave gaps are only a reshape, which copies nothing.
    x = padded(x, axis, window.before, window.after, fill)
    x = slice_along(x, axis, slice(window.positions * window.size))
    tiled = (*x.shape[:axis], window.positions, window.size, *x.shape[axis + 1 :])
    return reshaped(x, tiled), axis + 1


def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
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
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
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
