"""Checks of what samplers are given. Those on values run with the program, so also under `jit`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError, ShapeError
from fnad.core.tracing import Tracer
from fnad.core.types import DType, Shape, Value, broadcast_shapes, is_float
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives import logic
from fnad.primitives.logic import cast, isfinite
from fnad.primitives.reductions import reduce_max
from fnad.primitives.shapes import reshaped, stop_gradient
from fnad.transforms.boundary import incoming

ShapeLike: TypeAlias = int | Sequence[int]
DOUBLE = np.dtype(np.float64)


def as_key(key: ArrayLike) -> Value:
    value = incoming(key)
    if value.shape != (2,) or value.dtype != np.uint32:
        batched = value.shape[-1:] == (2,) and value.dtype == np.uint32
        cure = "Use fnad.vmap for several keys." if batched else "Make one with fnad.random.key."
        raise ArgumentError(f"A key is a uint32[2], not {value.dtype}{list(value.shape)}. {cure}")
    return value


def as_shape(shape: Any) -> Shape:
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if min(sizes, default=0) < 0:
        raise ShapeError(f"negative dimensions are not allowed: {sizes}")
    return sizes


def sample_shape(shape: ShapeLike | None, /, **parameters: Shape) -> Shape:
    """`shape`, to which the shapes of the parameters must broadcast, or by default their own."""
    if shape is None:
        return broadcast_shapes(*parameters.values())
    shape = as_shape(shape)
    for name, own in parameters.items():
        if broadcast_shapes(shape, own) != shape:
            raise ShapeError(f"`shape` is {shape}, but `{name}` needs it to end with {own}.")
    return shape


def float_dtype(dtype: DTypeLike | None, name: str) -> DType:
    dtype = np.dtype(dtype)
    if not is_float(dtype) or dtype.itemsize > 8:
        raise DtypeError(f"{name} needs a floating-point dtype of up to 64 bits, not {dtype}.")
    return dtype


def integer_dtype(dtype: DTypeLike | None, name: str, cure: str) -> DType:
    dtype = np.dtype(np.int64 if dtype is None else dtype)
    if dtype.kind not in "iu":
        raise DtypeError(f"{name} needs an integer dtype, not {dtype}. {cure}")
    return dtype


def check_mode(mode: str | None) -> None:
    """JAX's `mode` chooses how precisely rare events are drawn. Here that is always "high"."""
    if mode not in (None, "low", "high"):
        raise InvalidValueError(f'`mode` must be "low" or "high", not {mode!r}.')


def require(x: Value, holds: Value, message: str) -> Value:
    """`x`, unless `holds` is false somewhere. The offending element replaces "{}" in `message`."""
    if not isinstance(holds, Tracer) and holds.all():
        return x
    return logic.require(x, holds, error="InvalidValueError", message=message)


def one_integer(x: ArrayLike, name: str) -> Value:
    if type(x) is int and not -(2**63) <= x < 2**64:
        raise InvalidValueError(f"`{name}` must fit in 64 bits, which {x} does not.")
    value = incoming(x)
    if value.shape or value.dtype.kind not in "iu":
        found = f"{value.dtype}{list(value.shape)}"
        raise DtypeError(f"`{name}` must be one integer, not {found}. For several, use fnad.vmap.")
    return value


def real(x: ArrayLike, name: str) -> Value:
    """`x` in its own floating-point dtype, or else as float64."""
    value = incoming(x)
    if value.dtype.kind == "c":
        raise DtypeError(f"{name} must be real, not {value.dtype}.")
    return value if is_float(value.dtype) else cast(value, DOUBLE)


# The rest give float64, which samplers compute in. `name` reads like "`a` of gamma".


def double(x: ArrayLike, name: str) -> Value:
    return cast(real(x, name), DOUBLE)


def finite(x: ArrayLike, name: str) -> Value:
    value = double(x, name)
    return require(value, isfinite(value), f"{name} must be finite, but is {{}}.")


def positive(x: ArrayLike, name: str) -> Value:
    value = double(x, name)
    holds = (value > 0) & isfinite(value)
    return require(value, holds, f"{name} must be positive and finite, but is {{}}.")


def nonnegative(x: ArrayLike, name: str, most: float = math.inf) -> Value:
    value = double(x, name)
    holds = (value >= 0) & (value <= most) & isfinite(value)
    allowed = "finite and not negative" if most == math.inf else f"from 0 to {most:g}"
    return require(value, holds, f"{name} must be {allowed}, but is {{}}.")


def along_last_axis(x: Value, name: str) -> int:
    """The length of the axis that holds the components of one vector."""
    if not x.shape or not x.shape[-1]:
        raise ShapeError(f"{name} needs a last axis that is not empty, but has shape {x.shape}.")
    return x.shape[-1]


def weights(p: ArrayLike, name: str) -> Value:
    """Probabilities along the last axis, up to a factor. No derivative passes through them."""
    value = stop_gradient(nonnegative(p, name))
    along_last_axis(value, name)
    largest = reshaped(reduce_max(value, axes=(value.ndim - 1,)), (*value.shape[:-1], 1))
    return value / require(largest, largest > 0, f"{name} must not be all zero.")
