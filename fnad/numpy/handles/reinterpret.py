"""The bytes of a value read as another dtype, as by `ndarray.view`."""

from __future__ import annotations

import sys

import numpy as np

from fnad.core.types import DType, Value, real_dtype
from fnad.primitives import arithmetic, logic, regions, shapes, slicing, sums


def reinterpreted(x: Value, dtype: DType) -> Value:
    """`x.view(dtype)`. Only between complex numbers and their parts does a derivative pass."""
    if x.dtype == dtype:
        return x
    shape = x.shape and (*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize)
    x = shapes.reshaped(x, (x.size, 1))
    if x.dtype.kind == "c":
        x = slicing.concatenate(arithmetic.real(x), arithmetic.imag(x), axis=1)
    if x.dtype != (part := real_dtype(dtype)):
        words = logic.bitcast(x, dtype=np.dtype(f"u{x.dtype.itemsize}"))
        x = logic.bitcast(_regrouped(words, np.dtype(f"u{part.itemsize}")), dtype=part)
    if dtype.kind == "c":
        pairs = shapes.reshaped(x, (x.size // 2, 2))
        x = arithmetic.make_complex(
            *[regions.slice_along(pairs, 1, slice(i, i + 1)) for i in (0, 1)]
        )
    return shapes.reshaped(x, shape)


def _regrouped(words: Value, dtype: DType) -> Value:
    """Unsigned integers split into narrower ones, or joined into wider ones."""
    if words.dtype == dtype:
        return words
    narrow, wide = sorted([words.dtype, dtype], key=lambda each: each.itemsize)
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)
    shifts = shifts if sys.byteorder == "little" else shifts[::-1]
    if dtype == narrow:
        return logic.cast(logic.right_shift(shapes.reshaped(words, (words.size, 1)), shifts), dtype)
    groups = shapes.reshaped(logic.cast(words, dtype), (words.size // shifts.size, shifts.size))
    return sums.reduce_sum(logic.left_shift(groups, shifts), axes=(1,))
