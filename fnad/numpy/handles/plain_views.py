"""Finds how one plain array is a view of another, and takes the same view of a handle.

NumPy keeps only a view's address and strides. A handle needs the steps that lead there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.core.types import RealArray
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.handle import READ_ONLY, forbid_writes
from fnad.numpy.handles.layout import Strides
from fnad.numpy.handles.view import ArrayView
from fnad.numpy.handles.view_steps import Take

# It takes one view, of a plain array or of a handle alike.
Viewing = Callable[[Any], Any]


def owner_of(array: RealArray) -> RealArray:
    """The outermost NumPy array whose memory `array` uses."""
    base = array.base
    while base is not None:
        array = base if issubclass(type(base), np.ndarray) else array
        # `as_strided` and `frombuffer` put an object of another type between the two arrays.
        behind = base.obj if type(base) is memoryview else getattr(base, "base", None)
        base = None if behind is base else behind  # An array of Cython's is its own base.
    return array


def address_of(array: RealArray) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def addresses_in(array: RealArray) -> RealArray:
    """The address of each element."""
    offsets = [n * stride for n, stride in zip(np.indices(array.shape, sparse=True), array.strides)]
    return sum(offsets, np.full(array.shape, address_of(array)))


def same_view(view: RealArray, whole: RealArray, stand_in: Array) -> Array | None:
    """What `view` is to `whole`, of the handle that stands for that. None if it reaches outside."""
    if view is whole:
        return stand_in
    for prepare in _preparations(view, whole):
        if (take := _slicing(view, prepare(whole))) is not None:
            result: Array = take(prepare(stand_in))
            break
    else:
        if (scattered := _by_positions(view, whole, stand_in)) is None:
            return None
        result = scattered
    if not view.flags.writeable:
        forbid_writes(result, READ_ONLY)
    return result


def _preparations(view: RealArray, whole: RealArray) -> Iterator[Viewing]:
    """Forms of `whole` that `view` may be a slice of."""
    if view.dtype == whole.dtype:
        yield lambda x: x
    axes = np.argsort(whole.strides, kind="stable")[::-1].tolist()
    strides = sorted((abs(s) for s, n in zip(view.strides, view.shape) if n > 1), reverse=True)
    if not whole.transpose(axes).flags.c_contiguous or whole.nbytes % view.itemsize or 0 in strides:
        return

    def flat(x: Any) -> Any:
        x = x.transpose(axes).reshape(-1)
        return x if x.dtype == view.dtype else x.view(view.dtype)

    yield flat
    # The view may have been taken of a reshaped part. Its strides then give that part's rows.
    ends = [*strides[1:-1], view.itemsize]
    if len(strides) > 1 and not any(outer % inner for outer, inner in zip(strides, ends)):
        shape = -1, *[outer // inner for outer, inner in zip(strides, ends)]
        low, high = np.lib.array_utils.byte_bounds(view)
        size = -((low - high) // strides[0]) * strides[0]
        if (start := min(low - address_of(whole), whole.nbytes - size)) >= 0:
            part = slice(start // view.itemsize, (start + size) // view.itemsize)
            yield lambda x: flat(x)[part].reshape(shape)


def _slicing(view: RealArray, whole: RealArray) -> Viewing | None:
    """The slices and the transposition that make `view` of `whole`, if there are such."""
    long = [axis for axis in range(whole.ndim) if whole.shape[axis] > 1 and whole.strides[axis] > 0]
    free = sorted(long, key=whole.strides.__getitem__, reverse=True)
    index: list[Any] = [0] * whole.ndim
    offset, taken = address_of(view) - address_of(whole), []
    for axis in free:
        index[axis], offset = divmod(offset, whole.strides[axis])
    if offset or not all(0 <= i < n for i, n in zip(index, whole.shape)):
        return None
    for stride, length in zip(view.strides, view.shape):
        if length == 1:
            continue
        fitting = [a for a in free if a not in taken and stride and not stride % whole.strides[a]]
        if not fitting:
            return None
        start, step = index[fitting[0]], stride // whole.strides[fitting[0]]
        if not 0 <= (last := start + (length - 1) * step) < whole.shape[fitting[0]]:
            return None
        stop = last + np.sign(step).item()
        index[fitting[0]] = slice(start, None if stop < 0 else stop, step)
        taken.append(fitting[0])
    order = [sorted(taken).index(axis) for axis in taken]
    new_axes = [None if length == 1 else slice(None) for length in view.shape]
    return lambda x: x[(*index, ...)].transpose(order)[(*new_axes, ...)]


@dataclass(eq=False)
class _Scattered(Take):
    """Any elements at all, as `as_strided` may pick them. Each use costs the view's whole size."""

    real_strides: Strides = ()

    def strides(self, strides: Strides) -> Strides:
        return self.real_strides


def _by_positions(view: RealArray, whole: RealArray, stand_in: Array) -> Array | None:
    if view.dtype != whole.dtype or not whole.shape:
        return None
    known, wanted = addresses_in(whole).ravel(), addresses_in(view)
    order = np.argsort(known)
    found = order[np.searchsorted(known, wanted, sorter=order).clip(max=known.size - 1)]
    if (known[found] != wanted).any():
        return None
    indices = tuple(map(np.asarray, np.unravel_index(found, whole.shape)))
    strides = tuple(stride // view.itemsize for stride in view.strides)
    axes = tuple(range(whole.ndim))
    return ArrayView(stand_in, _Scattered(indices, axes, whole.shape, real_strides=strides))
