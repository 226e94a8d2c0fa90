"""The sum over axes, and broadcasting as its transpose. Every other family's rules use them."""

from __future__ import annotations

from typing import Any

from fnad.core.primitive import Primitive, Rule
from fnad.core.types import ArrayType, RealArray, Shape, Shaped, Value, widened
from fnad.primitives.families import linear, require_axes
from fnad.primitives.shapes import broadcasted, reshaped, shifted


def reduced_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    require_axes(axes, x)
    return ArrayType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if axis in axes else n for axis, n in enumerate(shape)])


def spread(reduced: Value, x: Shaped, *, axes: Shape) -> Value:
    """Repeat a reduction's result over the shape of its operand `x`."""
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


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sum `x` over the axes that broadcasting from `shape` would add."""
    if x.shape == shape:
        return x
    axes = _added_axes(shape, x.shape)
    return reshaped(reduce_sum(x, axes=axes) if axes else x, shape)


def _added_axes(source: Shape, target: Shape) -> Shape:
    padded = (1,) * (len(target) - len(source)) + source
    return tuple([axis for axis, n in enumerate(padded) if n == 1 and target[axis] != 1])
