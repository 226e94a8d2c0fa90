"""The cast. It is declared in `core` because staging inserts it, to make promotion explicit."""

from __future__ import annotations

from typing import Any

from fnad.core.primitive import Primitive
from fnad.core.traits import CHEAP, FIRST_OPERAND
from fnad.core.types import ArrayType, DType, RealArray


def _forward(xp: Any, x: RealArray, *, dtype: DType) -> RealArray:
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def _infer(x: ArrayType, *, dtype: DType) -> ArrayType:
    return ArrayType(x.shape, dtype)


convert: Primitive = Primitive(
    "convert",
    forward=_forward,
    infer=_infer,
    vjp=lambda g, *_, dtype: [g],  # The engines cast each derivative to its value's dtype.
    jvp=lambda tangents, *_, dtype: tangents[0],
    mask_vjp=lambda mask, *_, dtype: [mask],
    batch=lambda _, x, *, dtype: convert(x, dtype=dtype),
    affine=lambda x, *, dtype: x,  # A result that does not fit the dtype loses its form.
    takes_run_time_lengths=True,
    linear=True,
    moves=FIRST_OPERAND,
    cost=CHEAP,
    recomputed=True,
)
