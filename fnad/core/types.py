"""The abstract type of a value: its shape and dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fnad.core.errors import ShapeError

# An immutable array: a backend's array, a NumPy scalar or a `Tracer`. Elementwise primitives also
# take Python scalars, which are weak as in NumPy.
Value: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = "np.dtype[Any]"

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int64)
PYTHON_SCALARS = frozenset({bool, int, float, complex})


@dataclass(slots=True, unsafe_hash=True)  # Never changed, but `frozen` is slow to construct.
class ArrayType:
    """The shape and dtype of an array, without its data."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def type_of(value: Value) -> ArrayType:
    """The type of an array or scalar. A Python scalar counts as its default dtype."""
    if type(value) in PYTHON_SCALARS:
        return ArrayType((), np.dtype(type(value)))
    return ArrayType(value.shape, value.dtype)


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is real floating point. NumPy gives bfloat16 the kind "V"."""
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def is_inexact(dtype: DType) -> bool:
    """Whether values of `dtype` have derivatives."""
    return dtype.kind in "fc" or is_float(dtype)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or is_float(dtype)


def widened(dtype: DType) -> DType:
    """The dtype to accumulate in: float32 for float16 and bfloat16, else `dtype` itself."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and is_float(dtype) else dtype


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule."""
    result: Shape = ()
    for shape in shapes:
        if shape and shape != result:
            try:
                result = np.broadcast_shapes(result, shape) if result else shape
            except ValueError:
                listed = " ".join(map(str, shapes))
                message = f"operands could not be broadcast together with shapes {listed}"
                raise ShapeError(message) from None
    return result
