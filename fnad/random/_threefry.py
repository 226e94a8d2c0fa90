"""Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").

It is written in integer operators, so the compiler fuses it with whatever uses the bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.types import RealArray, Shape, Value
from fnad.primitives.logic import cast
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import reshaped

UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
WORD = 0xFFFFFFFF

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA

# Up to this many counters, Python's integers are faster than a hundred calls of NumPy.
_LARGEST_LOOP = 16
# NumPy takes this many counters at a time, so that its temporaries stay in the cache.
_CHUNK = 32768

# Python's integers, or values of uint32.
_Word = TypeVar("_Word", int, "Value")


def _cipher(
    k0: _Word, k1: _Word, x0: _Word, x1: _Word, wrapped: Callable[[_Word], _Word] = lambda x: x
) -> tuple[_Word, _Word]:
    """Encrypt the counter `(x0, x1)`. `wrapped` reduces modulo 2**32, as uint32 does by itself."""
    schedule = (k0, k1, k0 ^ k1 ^ _PARITY)
    x0, x1 = x0 + k0, wrapped(x1 + k1)
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = wrapped((x1 << distance | x1 >> (32 - distance)) ^ x0)
        x0 = wrapped(x0 + schedule[group % 3])
        x1 = wrapped(x1 + (schedule[(group + 1) % 3] + group))
    return x0, x1


def _on_host(key: RealArray, high: int, low: RealArray) -> tuple[Value, Value]:
    if low.size <= _LARGEST_LOOP:
        k0, k1 = key.tolist()
        pairs = [_cipher(k0, k1, high, count, WORD.__and__) for count in low.ravel().tolist()]
        words = np.array(pairs, UINT32).reshape(-1, 2).T
    else:
        words, counts = np.empty((2, low.size), UINT32), low.ravel()
        with np.errstate(over="ignore"):  # NumPy's scalars warn when they wrap around.
            for start in range(0, low.size, _CHUNK):
                part = slice(start, start + _CHUNK)
                words[0, part], words[1, part] = _cipher(key[0], key[1], high, counts[part])
    return words[0].reshape(low.shape), words[1].reshape(low.shape)


def threefry(key: Value, high: Value | int, low: Value) -> tuple[Value, Value]:
    """Two random words for each 64-bit counter. Its `high` word is a scalar, and `low` an array."""
    if type(key) is np.ndarray and type(high) is int and isinstance(low, np.ndarray | np.generic):
        return _on_host(key, high, low)
    k0, k1 = (reshaped(slice_along(key, 0, slice(i, i + 1)), ()) for i in (0, 1))
    return _cipher(k0, k1, cast(high, UINT32), low)


def counters(shape: Shape) -> Value:
    """Each element's position, in C order."""
    if math.prod(shape) > WORD:
        raise ShapeError(f"One key gives fewer than 2**32 samples, not {shape}. Split the key.")
    return np.arange(math.prod(shape), dtype=UINT32).reshape(shape)


def random_bits(key: Value, shape: Shape, width: int, stream: Value | int = 0) -> Value:
    """Unsigned integers of `width` random bits. The streams of one key are independent."""
    first, second = threefry(key, stream, counters(shape))
    if width == 64:
        return cast(first, UINT64) << 32 | cast(second, UINT64)
    return cast(first ^ second, np.dtype(f"uint{width}"))
