"""Bits packed into bytes, and unpacked again."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, InvalidValueError
from fnad.numpy._functions.views import array_and_axis
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.dispatch import implements


def _shifts(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise InvalidValueError("'order' must be either 'little' or 'big'")
    return np.arange(8, dtype=np.uint8)[:: 1 if bitorder == "little" else -1]


def _with_length(rows: ArrayLike, length: int) -> ArrayLike:
    """Cut the last axis short, or lengthen it with zeros."""
    missing = max(length - rows.shape[-1], 0)
    return np.pad(rows[..., :length], [(0, 0)] * (rows.ndim - 1) + [(0, missing)])


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> ArrayLike:
    x, axis = array_and_axis(a, axis)
    if x.dtype.kind not in "biu":
        raise DtypeError("Expected an input array of integer or boolean data type")
    rows, count = np.moveaxis(x != 0, axis, -1), -(-x.shape[axis] // 8)
    bits = _with_length(rows, 8 * count).reshape(*rows.shape[:-1], count, 8)
    return np.moveaxis((bits << _shifts(bitorder)).sum(-1, np.uint8), -1, axis)


@implements(np.unpackbits)
def unpackbits(
    a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> ArrayLike:
    x, axis = array_and_axis(a, axis)
    if x.dtype != np.uint8:
        raise DtypeError("Expected an input array of unsigned byte data type")
    rows, total = np.moveaxis(x, axis, -1), 8 * x.shape[axis]
    length = total if count is None else count if count >= 0 else total + count
    if length < 0:
        raise InvalidValueError("-count larger than number of elements")
    bits = ((rows[..., None] >> _shifts(bitorder)) & 1).reshape(*rows.shape[:-1], total)
    return np.moveaxis(_with_length(bits, length), -1, axis)
