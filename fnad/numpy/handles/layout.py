"""The memory layout that NumPy would give an array. It decides whether `reshape` is a view.

An `Order` lists the axes from the slowest to the fastest. None is C order, the usual case.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Final, Literal, TypeAlias

import numpy as np

from fnad.backends.placement import copied
from fnad.core.lengths import is_fixed
from fnad.core.types import RealArray, Shape

# For results whose layout in NumPy we do not model. Code that depends on it gets an error.
UNKNOWN: Final = "unknown"

Order: TypeAlias = Shape | Literal["unknown"] | None
Strides: TypeAlias = tuple[int, ...]

# A program has few distinct shapes and strides, and meets them again and again.
_cached = functools.lru_cache(maxsize=512)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n > 1]


@_cached
def order_from_strides(shape: Shape, strides: Strides) -> Order:
    axes = [axis for axis in _long_axes(shape) if strides[axis]]
    by_stride = sorted(axes, key=lambda axis: -abs(strides[axis]))
    if by_stride == axes or 0 in shape:
        return None
    return (*(axis for axis in range(len(shape)) if axis not in axes), *by_stride)


def order_of_real(array: RealArray) -> Order:
    return None if array.flags.c_contiguous else order_from_strides(array.shape, array.strides)


def unknown_unless_flat(shape: Shape) -> Order:
    """With at most one axis longer than 1 all orders are the same, so the order is known."""
    return UNKNOWN if len(_long_axes(shape)) > 1 or not is_fixed(shape) else None


def elementwise_order(shape: Shape, operands: Sequence[tuple[Shape, Order]]) -> Order:
    """A ufunc's result follows its operands' layout where they agree, and is in C order if not."""
    if not all(is_fixed(s) for s, _ in operands):
        return unknown_unless_flat(shape)
    votes = {(s, order) for s, order in operands if len(_long_axes(s)) > 1}
    if all(order is None for _, order in votes) or (shape, None) in votes:
        return None
    if len(votes) == 1 and (vote := votes.pop())[0] == shape:
        return vote[1]
    return UNKNOWN


@_cached
def dense_strides(shape: Shape, order: Shape | None) -> Strides:
    """The strides, in elements, of an array with no gaps."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@_cached
def is_dense(shape: Shape, strides: Strides) -> bool:
    """Whether these are the strides of C order, as far as they matter."""
    triples = zip(shape, strides, dense_strides(shape, None))
    return 0 in shape or all(n == 1 or stride == dense for n, stride, dense in triples)


def stand_in(shape: Shape, strides: Strides) -> RealArray:
    """An array to ask NumPy about layout. It has no data, and must never be read."""
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)


@_cached
def reshaped_strides(shape: Shape, strides: Strides, target: Shape) -> Strides | None:
    """The strides after a reshape, or None if NumPy would copy."""
    if is_dense(shape, strides):
        return dense_strides(target, None)
    try:
        return tuple(stand_in(shape, strides).reshape(target, copy=False).strides)
    except ValueError:
        return None


def copy_in_order(array: RealArray, order: Order) -> RealArray:
    """A copy that has memory of its own, laid out in `order`."""
    if not isinstance(order, tuple):
        return np.array(array) if isinstance(array, np.generic) else copied(array)
    return copied(copied(array.transpose(order)).transpose(np.argsort(order).tolist()), "K")
