"""From random bits to the standard noises that all distributions are made of."""

from __future__ import annotations

import math

import numpy as np

from fnad.core.types import DType, Shape, Value, real_dtype
from fnad.primitives.arithmetic import make_complex
from fnad.primitives.elementary import log, log1p
from fnad.primitives.logic import bitcast, cast, where
from fnad.primitives.special.normal import erfinv
from fnad.random._arguments import DOUBLE
from fnad.random._keys import pair
from fnad.random._threefry import UINT64, WORD, counters, random_bits, threefry


def _layout(dtype: DType) -> tuple[int, int]:
    """The number of bits in the fraction of a float, and in the random word that supplies them."""
    return (int(np.finfo(dtype).nmant), 8 * dtype.itemsize) if dtype.kind == "f" else (7, 8)


def _from_fraction(fraction: Value, dtype: DType) -> Value:
    """The number in [1, 2) that has these bits as its fraction, less one."""
    one, unsigned = np.ones((), dtype), np.dtype(f"uint{8 * dtype.itemsize}")
    return bitcast(cast(fraction, unsigned) | one.view(unsigned)[()], dtype=dtype) - one[()]


def unit(key: Value, shape: Shape, dtype: DType = DOUBLE, stream: Value | int = 0) -> Value:
    """Uniform on [0, 1), in steps of the dtype's epsilon."""
    precision, width = _layout(dtype)
    return _from_fraction(random_bits(key, shape, width, stream) >> (width - precision), dtype)


def refined_unit(key: Value, shape: Shape, dtype: DType) -> Value:
    """`unit(key, shape, dtype)` as float64, with 29 or more further random bits at its end.

    A narrow dtype has too few values to draw a rare event: bfloat16 has 128.
    """
    if dtype == DOUBLE:
        return unit(key, shape)
    precision, width = _layout(dtype)
    first, second = (cast(word, UINT64) for word in threefry(key, 0, counters(shape)))
    # `unit` uses only `first ^ second`, which is independent of `second`.
    leading = ((first ^ second) & WORD >> (32 - width)) >> (width - precision)
    return _from_fraction((leading << 32 | second) << (32 - precision) >> 12, DOUBLE)


def open_unit(key: Value, shape: Shape, stream: Value | int = 0) -> Value:
    """Uniform on (0, 1), and symmetric: `1 - u` is exact, and is as likely as `u`."""
    return unit(key, shape, DOUBLE, stream) + 2.0**-53


def random_sign(key: Value, shape: Shape) -> Value:
    return where(unit(key, shape) < 0.5, 1.0, -1.0)


def standard_exponential(key: Value, shape: Shape) -> Value:
    return -log1p(-open_unit(key, shape))


def gumbel_from(u: Value) -> Value:
    """Standard Gumbel samples from uniform ones on [0, 1)."""
    return -log(-log(u + np.finfo(DOUBLE).tiny))


def _half_variance_normal(u: Value) -> Value:
    """The inverse error function of `u`, stretched to lie symmetrically inside (-1, 1)."""
    return erfinv(u * 2.0 + (float(np.finfo(u.dtype).eps) / 2 - 1))


def standard_normal(
    key: Value, shape: Shape, dtype: DType = DOUBLE, stream: Value | int = 0
) -> Value:
    if dtype.kind == "c":
        parts = [_half_variance_normal(unit(half, shape, real_dtype(dtype))) for half in pair(key)]
        return make_complex(*parts)
    is_half = dtype.itemsize == 2  # Its own uniforms would reach only 2.7 or 3.3 deviations.
    u = refined_unit(key, shape, dtype) if is_half else unit(key, shape, dtype, stream)
    return cast(math.sqrt(2) * _half_variance_normal(u), dtype)
