"""Matrices with a pattern: diagonal, triangular, Vandermonde."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fnad.core.errors import ShapeError
from fnad.numpy._functions.views import diagonal
from fnad.numpy.handles.convert import ArrayLike, apply, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives import logic


@implements(np.diag, direct=True)
def diag(v: ArrayLike, k: int = 0) -> ArrayLike:
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ShapeError("Input must be 1- or 2-d.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> ArrayLike:
    x, k = as_array(v).ravel(), operator.index(k)
    matrix = np.zeros_like(x, shape=(x.size + abs(k),) * 2)
    matrix[np.arange(x.size) + max(-k, 0), np.arange(x.size) + max(k, 0)] = x
    return matrix


def _triangle(m: ArrayLike, k: Any, compare: Any) -> ArrayLike:
    x = as_array(m)
    if x.ndim == 0:
        raise TypeError("a triangle needs an array with at least one axis")
    rows, columns = np.arange(x.shape[-2:][0])[:, None] + k, np.arange(x.shape[-1])
    # The mask is computed by primitives, so that jit fuses it rather than storing a matrix.
    keep = lambda x, rows, columns: logic.where(compare(rows, columns), x, x.dtype.type(0))
    return apply(keep, x, rows, columns)


@implements(np.tril)
def tril(m: ArrayLike, k: Any = 0) -> ArrayLike:
    return _triangle(m, k, logic.greater_equal)


@implements(np.triu)
def triu(m: ArrayLike, k: Any = 0) -> ArrayLike:
    return _triangle(m, k, logic.less_equal)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> ArrayLike:
    x = as_array(x)
    if x.ndim != 1:
        raise ShapeError("x must be a one-dimensional array or sequence.")
    x = cast(x, np.promote_types(x.dtype, int))
    factors = np.ones_like(x, shape=(len(x), len(x) if N is None else N))
    factors[:, 1:] = x[:, None]
    powers = np.cumprod(factors, axis=1)
    return powers if increasing else powers[:, ::-1]
