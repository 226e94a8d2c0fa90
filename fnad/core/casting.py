"""The cast. It is declared in `core` because staging inserts it, to make promotion explicit."""

from __future__ import annotations

from typing import Any

from fnad.core.primitive import Primitive
from fnad.core.traits import CHEAP, FIRST_OPERAND
from fnad.core.types import ArrayType, DType, RealArray, Value


def _forward(xp: Any, x: RealArray, *, dtype: DType) -> RealArray:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def _infer(x: ArrayType, *, dtype: DType) -> ArrayType:
    return ArrayType(x.shape, dtype)


def zigzag(x: Value) -> Value:
    """A function that is zero at each integer, changes sign there, and is straight around it."""
    return abs((x - 0.5) % 2 - 1) - 0.5


convert: Primitive = Primitive(
    "convert",
    forward=_forward,
    infer=_infer,
    vjp=lambda g, *_, dtype: [g],  # The engines cast each derivative to its value's dtype.
    jvp=lambda tangents, *_, dtype: tangents[0],
    batch=lambda _, x, *, dtype: convert(x, dtype=dtype),
    affine=lambda x, *, dtype: x,  # A result that does not fit the dtype loses its form.
    switch=lambda x, *, dtype: zigzag(x) if dtype.kind in "iu" else None,
    takes_run_time_lengths=True,
    linear=True,
    moves=FIRST_OPERAND,
    cost=CHEAP,
    recomputed=True,
)
