"""The abstract type of a value: its shape and dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.lengths import Length, common_length, is_fixed, without_values

if TYPE_CHECKING:
    from fnad.core.tracing import Tracer

# An array that holds data, or a NumPy scalar. CuPy ships no types, so nothing more can be said.
RealArray: TypeAlias = Any
# What primitives take and give: an array that never changes, real or traced. What a user holds
# inside a transform is no value but a *handle*, and mypy refuses one in the place of the other.
Value: TypeAlias = "Tracer | np.ndarray[Any, Any]"
# Elementwise primitives also take numbers. Python's are weak in promotion, as they are in NumPy.
Operand: TypeAlias = "Value | np.generic[Any] | complex"
# Under `jit`, some of its integers may be `Length`s, which are known only at run time.
Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = "np.dtype[Any]"

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int64)
PYTHON_SCALARS = frozenset({bool, int, float, complex})


class Shaped(Protocol):
    """Anything with a shape and a dtype: a value, a handle or an `ArrayType`."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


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

    @property
    def declared(self) -> ArrayType:
        """This type as a program holds it, with no values for its run-time lengths."""
        return self if is_fixed(self.shape) else ArrayType(without_values(self.shape), self.dtype)

    def accepts(self, other: Shaped) -> bool:
        """Whether `other` can stand for it. A fixed length can stand for a run-time one."""
        pairs = zip(self.shape, other.shape)
        same_kind = self.dtype == other.dtype and self.ndim == len(other.shape)
        return same_kind and all(n == m or type(n) is Length for n, m in pairs)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def type_of(value: Shaped | complex) -> ArrayType:
    """The type of an array or scalar. A Python scalar counts as its default dtype."""
    if type(value) in PYTHON_SCALARS:
        return ArrayType((), np.dtype(type(value)))
    return ArrayType(value.shape, value.dtype)  # type: ignore[union-attr]


def stacked_type(type_: ArrayType, length: int) -> ArrayType:
    """The type of `length` such arrays, stacked along a new first axis."""
    return ArrayType((length, *type_.shape), type_.dtype)


def is_integer_scalar(x: Shaped) -> bool:
    """Whether it is one integer or boolean."""
    return not x.shape and x.dtype.kind in "biu"


def is_float(dtype: DType) -> bool:
    """Whether `dtype` is real floating point. NumPy gives bfloat16 the kind "V"."""
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def is_inexact(dtype: DType) -> bool:
    """Whether values of `dtype` have derivatives."""
    return dtype.kind in "fc" or is_float(dtype)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or is_float(dtype)


def native(dtype: DType) -> DType:
    """In this machine's byte order, which is the only one that values have."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def widened(dtype: DType) -> DType:
    """The dtype to accumulate in: float32 for float16 and bfloat16, else `dtype` itself."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and is_float(dtype) else dtype


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule. A run-time length is never stretched: it must be the other."""
    result: Shape = ()
    for shape in shapes:
        if shape and shape != result:
            try:
                result = _broadcast_pair(result, shape) if result else shape
            except ValueError:
                listed = " ".join(map(str, shapes))
                message = f"operands could not be broadcast together with shapes {listed}"
                raise ShapeError(message) from None
    return result


def _broadcast_pair(a: Shape, b: Shape) -> Shape:
    pairs = zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b)
    return tuple([n if m == 1 else m if n == 1 else common_length(n, m) for n, m in pairs])
