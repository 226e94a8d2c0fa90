"""Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").

It is written in integer operators, so the compiler fuses it with whatever uses the bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.types import Shape, Value
from fnad.primitives.arithmetic import add
from fnad.primitives.logic import cast
from fnad.primitives.shapes import reshaped
from fnad.primitives.slicing import slice_along

UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_WORD = 0xFFFFFFFF

# Up to this many counters, Python's integers beat a hundred calls of NumPy.
_LARGEST_LOOP = 16
# So many counters at a time keep NumPy's temporaries in the cache.
_CHUNK = 32768


def _rounds(
    k0: Value, k1: Value, x0: Value, x1: Value, wrapped: Callable[[Value], Value] = lambda x: x
) -> tuple[Value, Value]:
    """The cipher after its first key injection. `wrapped` reduces modulo 2**32."""
    schedule = (k0, k1, k0 ^ k1 ^ _PARITY)
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = wrapped((x1 << distance | x1 >> (32 - distance)) ^ x0)
        x0 = wrapped(x0 + schedule[group % 3])
        x1 = wrapped(x1 + (schedule[(group + 1) % 3] + group))
    return x0, x1


def threefry(key: Value, high: int, low: Value) -> tuple[Value, Value]:
    """The two random words for each 64-bit counter, whose `low` words are an array."""
    on_host = type(key) is np.ndarray and isinstance(low, np.ndarray | np.generic)
    if on_host and low.size <= _LARGEST_LOOP:
        k0, k1 = key.tolist()
        starts = [(high + k0, (count + k1) & _WORD) for count in low.ravel().tolist()]
        pairs = np.array([_rounds(k0, k1, *start, _WORD.__and__) for start in starts], UINT32)
        return pairs.ravel()[::2].reshape(low.shape), pairs.ravel()[1::2].reshape(low.shape)
    if on_host and low.size > _CHUNK:
        words, counts = np.empty((2, low.size), UINT32), low.ravel()
        for start in range(0, low.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            words[0, part], words[1, part] = threefry(key, high, counts[part])
        return words[0].reshape(low.shape), words[1].reshape(low.shape)
    k0, k1 = (
        key if on_host else (reshaped(slice_along(key, 0, slice(i, i + 1)), ()) for i in (0, 1))
    )
    with np.errstate(over="ignore"):  # NumPy's scalars warn when they wrap around.
        return _rounds(k0, k1, k0 + high if high else k0, k1 + low if on_host else add(k1, low))


def counters(shape: Shape) -> Value:
    """Each element's position, in C order."""
    if math.prod(shape) > _WORD:
        raise ShapeError(f"One key gives fewer than 2**32 samples, not {shape}. Split the key.")
    return np.arange(math.prod(shape), dtype=UINT32).reshape(shape)


def random_bits(key: Value, shape: Shape, width: int) -> Value:
    """Unsigned integers of `width` random bits."""
    first, second = threefry(key, 0, counters(shape))
    if width == 64:
        return cast(first, UINT64) << 32 | cast(second, UINT64)
    return cast(first ^ second, np.dtype(f"uint{width}"))
