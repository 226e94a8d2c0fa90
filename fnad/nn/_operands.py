"""How the functions of `fnad.nn` take arrays in, check them, and give results back.

They apply primitives to values directly, without going through `fnad.numpy`. Half precision is
widened to float32 on the way in, and rounded once on the way out.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.types import BOOL, INDEX, DType, Shape, Value, is_inexact, widened
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.logic import cast, require
from fnad.primitives.shapes import can_broadcast, reshaped
from fnad.primitives.sums import kept_shape, reduce_sum
from fnad.transforms.boundary import incoming, outgoing


def promoted(*operands: ArrayLike | None) -> list[Any]:
    """The operands as values of their common dtype. Those that are None stay so."""
    values = [None if x is None else incoming(x) for x in operands]
    dtype = np.result_type(*[value.dtype for value in values if value is not None])
    return [None if value is None else cast(value, dtype) for value in values]


def real_operand(x: ArrayLike, name: str) -> tuple[Value, DType]:
    """`x` in the dtype to compute in, and the dtype of the result. Integers become float64."""
    value = incoming(x)
    if value.dtype.kind == "c":
        raise DtypeError(f"{name} needs real numbers, but got {value.dtype}.")
    dtype = value.dtype if is_inexact(value.dtype) else np.dtype(float)
    return cast(value, widened(dtype)), dtype


def result(value: Value, dtype: DType, *operands: Value) -> ArrayLike:
    """`value` as the caller gets it, sharing no memory with `operands`."""
    return outgoing([cast(value, dtype)], held=operands)[0]


def setting(
    x: ArrayLike, dtype: DType, name: str, low: float = -math.inf, high: float = math.inf
) -> Value:
    """A scalar argument, such as `eps`. It may be traced, so its range is checked at run time."""
    value = incoming(x)
    if value.shape:
        raise ShapeError(f"{name} must be a number, but has shape {value.shape}.")
    message = f"{name} must be in [{low}, {high}], but is {{}}."
    holds = (value >= low) & (value <= high)
    value = cast(require(value, holds, error="InvalidValueError", message=message), dtype)
    # CuPy's operators take a NumPy scalar, but refuse a NumPy array even of no axes.
    return value[()] if type(value) is np.ndarray else value


def group_count(groups: int, name: str) -> int:
    try:
        return operator.index(groups)
    except TypeError:
        raise ArgumentError(
            f"{name} must be an integer known when tracing, not {groups}."
        ) from None


def mask_operand(mask: ArrayLike, shape: Shape, name: str) -> Value:
    value = incoming(mask)
    if value.dtype != BOOL:
        raise DtypeError(f"{name} must be boolean, True where to keep, but is {value.dtype}.")
    require_broadcast(value, shape, name)
    return value


def require_broadcast(x: Value, shape: Shape, name: str) -> None:
    if not can_broadcast(x.shape, shape):
        raise ShapeError(f"{name} has shape {x.shape}, which does not broadcast to {shape}.")


def require_shape(x: Value, shape: Shape, name: str) -> Value:
    if x.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, but has {x.shape}.")
    return x


def checked_labels(labels: Value, count: int, name: str) -> Value:
    """`labels` as indices of `count` classes."""
    if labels.dtype.kind not in "biu":
        raise DtypeError(f"{name} needs integer labels, but got {labels.dtype}.")
    labels = cast(labels, INDEX)
    message = f"{name}: label {{}} is out of range for {count} classes."
    return require(labels, (labels >= 0) & (labels < count), error="IndexingError", message=message)


def axes_of(x: Value, axis: Any) -> Shape:
    return tuple(range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim)))


def sum_over(x: Value, axes: Shape) -> Value:
    """The sum, keeping the reduced axes."""
    return reshaped(reduce_sum(x, axes=axes), kept_shape(x.shape, axes))
