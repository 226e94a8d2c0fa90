"""Convolution and correlation of two sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.numpy._functions.products import in_common_dtype
from fnad.numpy.handles.convert import ArrayLike, apply, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.primitives import signals


def _span(a: ArrayLike, v: ArrayLike, mode: Any, *, leans_right: bool = False) -> range:
    """The part of the full convolution that `mode` asks for."""
    if a.ndim != 1 or v.ndim != 1 or not (a.size and v.size):
        raise ShapeError(f"both arrays must be 1-D and not empty, not {a.shape} and {v.shape}")
    short, long = sorted([len(a), len(v)])
    middle = (short - 1 + leans_right) // 2
    if mode in ("valid", 0):
        return range(short - 1, long)
    if mode in ("same", 1):
        return range(middle, middle + long)
    if mode in ("full", 2):
        return range(long + short - 1)
    raise InvalidValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: Any = "full") -> ArrayLike:
    a, v = (x if x.ndim else x.reshape(1) for x in map(as_array, in_common_dtype(a, v)))
    return apply(signals.convolve, a, v, span=_span(a, v, mode))


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: Any = "valid") -> ArrayLike:
    a, v = in_common_dtype(a, v)
    span = _span(a, v, mode, leans_right=a.size < v.size)
    return apply(signals.convolve, a, v[::-1].conj(), span=span)
