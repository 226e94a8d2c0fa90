"""The sum over axes, and broadcasting as its transpose. Every other family's rules use them."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fnad.core.casting import convert
from fnad.core.lengths import Length
from fnad.core.primitive import Primitive, Rule
from fnad.core.tracing import context, runs_in_numpy
from fnad.core.types import ArrayType, DType, RealArray, Shape, Shaped, Value, widened
from fnad.primitives.families import linear, require_axes
from fnad.primitives.shapes import broadcasted, reshaped, shifted

# Adding this many terms in turn loses under four of the seven digits of single precision, at worst.
_LONGEST_PLAIN_SUM = 1024
_SINGLE = np.dtype(np.float32), np.dtype(np.complex64)


# Up to this size, filling an array is quicker than making a view with zero strides.
LARGEST_FILLED = 2048


def reduced_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    require_axes(axes, x)
    return ArrayType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction with `keepdims`."""
    kept = list(shape)
    for axis in axes:
        kept[axis] = 1
    return tuple(kept)


def spread(reduced: Value, x: Shaped, *, axes: Shape) -> Value:
    """Repeat a reduction's result over the shape of its operand `x`."""
    if runs_in_numpy(reduced) and math.prod(x.shape) <= LARGEST_FILLED:
        # An eager gradient does this often.
        filled = np.empty(x.shape, reduced.dtype)
        filled[...] = reduced.reshape(kept_shape(x.shape, axes))
        return filled
    if reduced.shape and max(axes, default=0) >= len(axes):  # Leading axes broadcast as they are.
        reduced = reshaped(reduced, kept_shape(x.shape, axes))
    return broadcasted(reduced, x.shape)


def summed(method: Rule, x: RealArray, axes: Any) -> RealArray:
    """Half precision is accumulated in float32: in float16, 2048 + 1 is 2048."""
    return method(axes, widened(x.dtype)).astype(x.dtype, copy=False)


reduce_sum: Primitive = linear(
    "sum",
    forward=lambda xp, x, *, axes: summed(x.sum, x, axes),
    infer=reduced_type,
    transpose=spread,
    batch=lambda _, x, *, axes: reduce_sum(x, axes=shifted(axes)),
    takes_run_time_lengths=True,
)


def dtype_for_adding(dtype: DType, terms: int) -> DType:
    """The dtype in which this many terms of a derivative can be added one after another."""
    is_long = type(terms) is Length or terms > _LONGEST_PLAIN_SUM
    return np.promote_types(dtype, np.float64) if is_long and dtype in _SINGLE else widened(dtype)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sum `x` over the axes that broadcasting from `shape` would add."""
    if x.shape == shape:
        return x
    is_fixed = type(shape) is type(x.shape) is tuple  # A `Length` can be no key of a cache.
    axes = (_added_to_fixed if is_fixed else _added_axes)(shape, x.shape)
    if is_fixed and x.size > _LONGEST_PLAIN_SUM and x.dtype in _SINGLE and not context.trace.staged:
        x = _summed_by_axes(x, axes)
    if is_fixed and x.dtype.itemsize > 2 and runs_in_numpy(x):  # An eager gradient does this often.
        total: np.ndarray[Any, Any] = np.add.reduce(x, axes, x.dtype)
        return total if total.shape == shape else total.reshape(shape)
    return reshaped(reduce_sum(x, axes=axes) if axes else x, shape)


def _summed_by_axes(x: Value, axes: Shape) -> Value:
    """Sum over one axis at a time, as NumPy adds one term after another along all but the last."""
    for axis in axes:
        length, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
        if (wide := dtype_for_adding(x.dtype, length)) != x.dtype and math.prod(after) > 1:
            total = convert(reduce_sum(convert(x, dtype=wide), axes=(axis,)), dtype=x.dtype)
        else:
            total = reduce_sum(x, axes=(axis,))
        x = reshaped(total, (*before, 1, *after))
    return x


def _added_axes(source: Shape, target: Shape) -> Shape:
    padded = (1,) * (len(target) - len(source)) + source
    return tuple([axis for axis, n in enumerate(padded) if n == 1 and target[axis] != 1])


_added_to_fixed = lru_cache(maxsize=1024)(_added_axes)
