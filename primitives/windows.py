"""Sliding windows along one axis, from slices: what convolution and pooling are made of."""

from __future__ import annotations

from typing import NamedTuple

from fnad.core.types import ArrayType, Value
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import copy, full_like, replaced, reshaped
from fnad.primitives.slicing import Key, concatenate, index, update


class Window(NamedTuple):
    """`size` taps sliding over `length` elements, which are padded `before` and `after`."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> int:
        return self.before + self.length + self.after

    @property
    def positions(self) -> int:
        return (self.padded_length - self.span) // self.stride + 1

    @property
    def leftover(self) -> int:
        """How many elements at the end of the padded axis lie beyond the last position."""
        return (self.padded_length - self.span) % self.stride

    @property
    def is_valid(self) -> bool:
        positive = min(self.size, self.stride, self.dilation) >= 1
        return positive and min(self.length, self.before, self.after) >= 0 and self.positions >= 1

    def reach(self, tap: int) -> range:
        """The elements of the padded axis that one tap visits."""
        start = tap * self.dilation
        return range(start, start + (self.positions - 1) * self.stride + 1, self.stride)


def _along(x: Value, axis: int, span: range) -> Key:
    return replaced(tuple(map(range, x.shape)), axis, span)


def _filled(x: Value, axis: int, length: int, fill: float) -> Value:
    return full_like(ArrayType(replaced(x.shape, axis, length), x.dtype), fill)


def padded(x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    if not (before or after):
        return x
    inside = _along(x, axis, range(before, before + x.shape[axis]))
    return update(_filled(x, axis, before + x.shape[axis] + after, fill), x, key=inside, mode="set")


def unfold(x: Value, axis: int, window: Window, tap_axis: int, fill: float = 0) -> Value:
    """What each tap sees at each position, with the taps on a new axis at `tap_axis <= axis`."""
    x = padded(x, axis, window.before, window.after, fill)
    x = reshaped(x, (*x.shape[:tap_axis], 1, *x.shape[tap_axis:]))
    seen = [index(x, key=_along(x, axis + 1, window.reach(tap))) for tap in range(window.size)]
    return concatenate(*seen, axis=tap_axis) if window.size > 1 else seen[0]


def fold(taps: Value, axis: int, window: Window, tap_axis: int) -> Value:
    """The transpose of `unfold`: each element is the sum over the taps that saw it."""
    total = copy(_filled(slice_along(taps, tap_axis, slice(1)), axis + 1, window.padded_length, 0))
    for tap in range(window.size):
        part, key = slice_along(taps, tap_axis, slice(tap, tap + 1)), window.reach(tap)
        total = update(total, part, key=_along(total, axis + 1, key), mode="add", donate=True)
    inside = _along(total, axis + 1, range(window.before, window.before + window.length))
    return index(total, key=replaced(inside, tap_axis, 0))
