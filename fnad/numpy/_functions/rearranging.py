"""Copies with elements moved, repeated, added or removed."""

from __future__ import annotations

import inspect
import math
import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.lengths import is_fixed
from fnad.core.types import Shape, Value, is_inexact
from fnad.numpy._functions.elementwise import warn_of_dropped
from fnad.numpy._functions.joining import concatenate
from fnad.numpy._functions.polynomials import without_leading_zeros
from fnad.numpy._functions.views import along, array_and_axis, as_shape
from fnad.numpy.handles.convert import (
    ArrayLike,
    apply,
    as_array,
    concrete,
    is_traced,
    needs_primitives,
    wrap,
)
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives import regions, shapes, slicing


def _rotated(x: Value, *, axis: int, cut: int) -> Value:
    parts = [regions.slice_along(x, axis, span) for span in (slice(cut, None), slice(cut))]
    return slicing.concatenate(*parts, axis=axis)


def _paired(shift: Any, axis: Any) -> Iterable[tuple[Any, Any]]:
    if type(shift) is int and type(axis) is int:
        return [(shift, axis)]
    shifts, axes = np.broadcast_arrays(as_array(shift), axis)
    if shifts.ndim > 1:
        raise ShapeError("'shift' and 'axis' should be scalars or 1D sequences")
    return zip(shifts.ravel(), axes.ravel())


@implements(np.roll)
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> ArrayLike:
    x = as_array(a)
    if axis is None and x.ndim != 1:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    for steps, given in _paired(shift, 0 if axis is None else axis):
        axis = normalize_axis_index(given, x.ndim)
        length = x._shape[axis]
        if is_traced(steps) or not is_fixed(x._shape):
            positions = wrap(shapes.arange(length)) - cast(steps, int)
            x = x[along(axis, positions % np.maximum(x.shape[axis], 1))]
        elif cut := -int(steps) % max(length, 1):
            x = apply(_rotated, x, axis=axis, cut=cut)
    return x


def _spread(x: ArrayLike, before: Shape, after: Shape, merged: Shape) -> ArrayLike:
    """Reshape to `before`, broadcast to `after`, and reshape to `merged`."""
    if min(after, default=0) < 0:
        raise InvalidValueError("negative dimensions are not allowed")

    def spread(value: Value) -> Value:
        return shapes.reshaped(shapes.broadcasted(shapes.reshaped(value, before), after), merged)

    return apply(spread, x)


@implements(np.tile)
def tile(A: ArrayLike, reps: Any) -> ArrayLike:
    x, counts = as_array(A), as_shape(reps)
    extra = len(counts) - x.ndim
    pairs = list(zip((1,) * -extra + counts, (1,) * extra + x.shape))
    before = tuple(n for _, length in pairs for n in (1, length))
    return _spread(x, before, sum(pairs, ()), tuple(map(math.prod, pairs)))


@implements(np.repeat)
def repeat(a: ArrayLike, repeats: Any, axis: int | None = None) -> ArrayLike:
    x, axis = array_and_axis(a, axis)
    counts = concrete(repeats, "The shape of np.repeat's result")
    if counts.shape:
        return x[along(axis, np.repeat(np.arange(x.shape[axis]), _known_places(repeats, "repeat")))]
    head, count, tail = x.shape[: axis + 1], int(counts), x.shape[axis + 1 :]
    merged = shapes.replaced(x.shape, axis, x.shape[axis] * count)
    return _spread(x, (*head, 1, *tail), (*head, count, *tail), merged)


@implements(np.resize)
def resize(a: ArrayLike, new_shape: Any) -> ArrayLike:
    x, shape = as_array(a).ravel(), as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise InvalidValueError("all elements of `new_shape` must be non-negative")
    if x.size == 0:
        return np.zeros_like(x, shape=shape)
    size = math.prod(shape)
    return tile(x, -(-size // x.size))[:size].reshape(shape)


def _known_places(obj: Any, name: str) -> Any:
    return concrete(obj, f"The shape of np.{name}'s result") if needs_primitives([obj]) else obj


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> ArrayLike:
    x, axis = array_and_axis(arr, axis)
    positions = np.arange(x.shape[axis])
    if is_traced(obj) and np.ndim(obj) == 0:  # The shape is known: one element is deleted.
        kept = positions[:-1] + (positions[:-1] >= as_array(positions)[obj])
    else:
        kept = np.delete(positions, _known_places(obj, "delete"))
    return x[along(axis, kept)]


@implements(np.insert)
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> ArrayLike:
    x, axis = array_and_axis(arr, axis)
    new = as_array(cast(values, x.dtype))
    # Number all the elements, let NumPy insert the numbers, and gather by the result.
    old_numbers = np.arange(x.size).reshape(x.shape)
    new_numbers = np.arange(x.size, x.size + new.size).reshape(new.shape)
    numbers = np.insert(old_numbers, _known_places(obj, "insert"), new_numbers, axis)
    return concatenate((x, new), None)[numbers]


def _is_called_by(function: Any) -> bool:
    """By its name, as the code that is running may be a rewritten form of it."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(x for x in frames if not str(x.f_globals.get("__name__")).startswith("fnad."))
    is_named = caller.f_code.co_qualname == function.__qualname__
    return is_named and caller.f_globals is function.__globals__


@implements(np.trim_zeros, direct=True)
def trim_zeros(filt: ArrayLike, trim: Any = "fb", axis: Any = None) -> ArrayLike:
    x = as_array(filt)
    # A polynomial's leading coefficient that happens to be zero still has a derivative.
    if _is_called_by(np.poly1d.__init__):
        return without_leading_zeros(x)
    nonzero = concrete(x, "The shape of np.trim_zeros's result") != 0
    if x.ndim == 0:
        return filt
    options = {} if axis is None else {"axis": axis}
    shape = np.trim_zeros(nonzero, trim, **options).shape
    # What is cut from the front is what trimming the front alone would cut.
    rest = np.trim_zeros(nonzero, "f", **options).shape if "f" in trim.lower() else x.shape
    if shape != x.shape and is_inexact(x.dtype):
        warn_of_dropped(x, "trim_zeros drops an element", "If that is meant, cut it by an index.")
    return x[tuple(slice(n - left, n - left + kept) for n, left, kept in zip(x.shape, rest, shape))]
