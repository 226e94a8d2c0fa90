"""Integers that are all equally likely."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from fnad.core.errors import DtypeError, InvalidValueError
from fnad.core.tracing import Tracer
from fnad.core.types import DType, Value, is_inexact
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.logic import cast, where
from fnad.random._arguments import ShapeLike, as_key, as_shape, integer_dtype, require, sample_shape
from fnad.random._boundary import sampler
from fnad.random._keys import pair
from fnad.random._noise import random_sign
from fnad.random._threefry import UINT64, WORD, random_bits
from fnad.transforms.boundary import incoming


@sampler
def bits(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """Unsigned integers in which every bit is random, uint64 by default."""
    dtype = UINT64 if dtype is None else np.dtype(dtype)
    if dtype.kind != "u":
        raise DtypeError(f"bits needs an unsigned integer dtype, not {dtype}.")
    return random_bits(as_key(key), as_shape(shape), 8 * dtype.itemsize)


@sampler
def rademacher(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike | None = None) -> Value:
    """-1 or 1, with equal probability. The dtype may be floating-point too."""
    dtype = np.dtype(np.int64 if dtype is None else dtype)
    if dtype.kind != "i" and not is_inexact(dtype):
        raise DtypeError(f"rademacher needs a dtype that holds -1, not {dtype}.")
    return cast(random_sign(as_key(key), as_shape(shape)), dtype)


@sampler
def randint(
    key: ArrayLike,
    shape: ShapeLike,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
) -> Value:
    """Uniform integers from `minval` up to but not including `maxval`, int64 by default."""
    dtype = integer_dtype(dtype, "randint", "For floats, use uniform.")
    low, last = _closed_range(minval, maxval, dtype)
    shape = sample_shape(shape, minval=low.shape, maxval=last.shape)
    low, width = cast(low, UINT64), max(32, 8 * dtype.itemsize)
    span = cast(last, UINT64) - low + 1
    upper, lower = (random_bits(half, shape, width) for half in pair(as_key(key)))
    if width == 32:
        offset = (cast(upper, UINT64) << 32 | cast(lower, UINT64)) % span
    else:
        offset = _below(span, upper, lower)
    return cast(offset + low, dtype)


def _closed_range(minval: ArrayLike, maxval: ArrayLike, dtype: DType) -> tuple[Value, Value]:
    """The least and the greatest result of `randint`."""
    limits = np.iinfo(dtype)

    def within_dtype(bound: ArrayLike, name: str, excess: int) -> Value:
        message = f"`{name}` of randint is {{}}, which is out of bounds for {dtype}."
        least, most = limits.min + excess, limits.max + excess
        if type(bound) is int:
            if not least <= bound <= most:
                raise InvalidValueError(message.format(bound))
            return cast(bound - excess, dtype)
        value = incoming(bound)
        if value.dtype.kind not in "iu":
            raise DtypeError(f"`{name}` of randint must be an integer, not {value.dtype}.")
        own = np.iinfo(value.dtype)
        fits = (value >= max(least, own.min)) & (value <= min(most, own.max))
        value = cast(require(value, fits, message), dtype)
        return value - excess if excess else value

    low, last = within_dtype(minval, "minval", 0), within_dtype(maxval, "maxval", 1)
    return require(
        low, low <= last, "`minval` of randint is {}, which is not below `maxval`."
    ), last


def _below(span: Value, upper: Value, lower: Value) -> Value:
    """An integer below `span`, where 0 stands for 2**64, from 128 random bits."""
    narrow = span - 1 <= WORD
    modulus = where(narrow, span, 1)
    weight = (0 - modulus) % modulus  # 2**64 % modulus
    remainder = (upper % modulus * weight + lower % modulus) % modulus
    if not isinstance(narrow, Tracer) and narrow.all():
        return remainder
    # That product overflows for a wide span, so take the integer part of span * bits / 2**128.
    fraction = upper * span
    carry = fraction + _high_product(lower, span) < fraction
    scaled = _high_product(upper, span) + cast(carry, UINT64)
    return where(narrow, remainder, where(span == 0, lower, scaled))


def _high_product(x: Value, y: Value) -> Value:
    """The upper half of the 128-bit product."""
    (x1, x0), (y1, y0) = ((word >> 32, word & WORD) for word in (x, y))
    middle = x1 * y0 + (x0 * y0 >> 32)
    return x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & WORD) >> 32)
