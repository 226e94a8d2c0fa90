"""From the settings of a convolution or a pooling to one `Window` for each spatial axis.

Arrays are laid out as (batch, channels, *spatial axes).
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import ArgumentError, InvalidValueError, ShapeError
from fnad.core.types import Shaped
from fnad.primitives.windows import Window

# One integer for all spatial axes, or one for each.
PerAxis = int | Sequence[int]

SPATIAL_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> list[int]:
    """A setting as one integer for each of `rank` spatial axes."""
    try:
        numbers = list(map(operator.index, value if np.iterable(value) else [value] * rank))
    except TypeError:
        numbers = []
    if len(numbers) != rank:
        raise ArgumentError(
            f"{name} must be an integer or a sequence of {rank}, known when tracing, not {value}."
        )
    if any(number < least for number in numbers):
        raise InvalidValueError(f"{name} must be at least {least}, but is {value}.")
    return numbers


def require_layout(name: str, x: Shaped, rank: int) -> None:
    if len(x.shape) != rank + 2:
        raise ShapeError(
            f"{name} needs x[batch, channels, {SPATIAL_AXES[rank]}], but x is {x.shape}."
        )


def windows_over(
    x: Shaped, size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: PerAxis | str
) -> list[Window]:
    """The windows that slide over `x`. They may be too large for it: see `require_room`."""
    rank = len(x.shape) - 2
    settings = {"The kernel size": size, "stride": stride, "dilation": dilation}
    columns = [per_axis(value, rank, name) for name, value in settings.items()]
    bare = [Window._make((*fields, 0, 0)) for fields in zip(x.shape[2:], *columns)]
    named = padding if isinstance(padding, str) else None
    if named == "same":
        if any(window.stride > 1 for window in bare):
            raise InvalidValueError(f"padding='same' needs a stride of 1, but it is {stride}.")
        return [w._replace(before=(w.span - 1) // 2, after=w.span // 2) for w in bare]
    margins = per_axis(0 if named == "valid" else padding, rank, "padding", least=0)
    return [w._replace(before=margin, after=margin) for w, margin in zip(bare, margins)]


def require_room(name: str, x: Shaped, windows: Sequence[Window]) -> None:
    if any(window.positions < 1 for window in windows):
        raise ShapeError(
            f"{name}: the kernel spans {tuple(w.span for w in windows)}, which is larger than the"
            f" padded input, {tuple(w.padded_length for w in windows)}. x has shape {x.shape}."
        )
