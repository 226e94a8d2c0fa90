"""`numpy.linalg`: systems, inverses, determinants and products."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, LinAlgError, ShapeError
from fnad.core.types import Value
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import ArrayLike, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.matrix_stacks import in_double, require_ndim, solve_stacks
from fnad.primitives.linalg import determinants, factorisations, matrices, solves
from fnad.primitives.shapes import stop_gradient

_SlogdetResult = np.linalg._linalg.SlogdetResult


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> ArrayLike:
    def of_values(a: Value, b: Value) -> Value:
        factors = factorisations.lu(stop_gradient(matrices.checked_square(a)), strict=True)
        return solve_stacks(solves.solve, [a, *factors], b, adjoint=False)

    return in_double(of_values, a, b)


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> ArrayLike:
    return in_double(lambda x: factorisations.inverse(matrices.checked_square(x), strict=True), a)


@implements(np.linalg.det)
def det(a: ArrayLike) -> ArrayLike:
    return in_double(lambda x: determinants.det(matrices.checked_square(x)), a)


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Any:
    return _SlogdetResult(*in_double(lambda x: determinants.slogdet(matrices.checked_square(x)), a))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> ArrayLike:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    size = math.prod(shape)
    if a.size != size**2:
        raise LinAlgError(f"the first {b.ndim} axes of shape {a.shape} must be as big as the rest")
    return solve(a.reshape(size, size), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> ArrayLike:
    if ind <= 0:
        raise InvalidValueError(f"Invalid ind argument: {ind} is not positive")
    a = as_array(a)
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.matrix_power, direct=True)
def matrix_power(a: ArrayLike, n: int) -> ArrayLike:
    a = as_array(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"Last 2 dimensions of the array must be square, not {a.shape}")
    exponent = operator.index(n)
    if exponent == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    result = base = a if exponent > 0 else inv(a)
    for bit in f"{abs(exponent):b}"[1:]:
        result = result @ result
        result = result @ base if bit == "1" else result
    return result


def _cheapest_split(lengths: Sequence[int]) -> Callable[[int, int], tuple[int, int]]:
    """For the product of matrices `start` to `stop`: its least cost, and where to split it."""

    @functools.cache
    def best(start: int, stop: int) -> tuple[int, int]:
        ends = lengths[start] * lengths[stop]
        options = [
            (best(start, at)[0] + best(at, stop)[0] + ends * lengths[at], at)
            for at in range(start + 1, stop)
        ]
        return min(options, default=(0, start))

    return best


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[ArrayLike], *, out: Any = None) -> ArrayLike:
    factors = list(map(as_array, arrays))
    if len(factors) < 2:
        raise InvalidValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return traced_np.dot(*factors)
    first, *middle, last = factors
    require_ndim(2, *middle, *[x for x in (first, last) if x.ndim != 1])
    inner = [x.shape[0] for x in factors[1:]]
    best = _cheapest_split([math.prod(first.shape[:-1]), *inner, math.prod(last.shape[1:])])

    def product(start: int, stop: int) -> ArrayLike:
        at = best(start, stop)[1]
        return factors[start] if at == start else product(start, at) @ product(at, stop)

    return product(0, len(factors))


@implements(np.linalg.outer)
def outer(x1: ArrayLike, x2: ArrayLike, /) -> ArrayLike:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ShapeError(f"Input arrays must be one-dimensional, not {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


@implements(np.linalg.cross)
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ArrayLike:
    x1, x2 = as_array(x1), as_array(x2)
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ShapeError(f"Both arrays must hold vectors of 3, not {x1.shape} and {x2.shape}")
    return np.cross(x1, x2, axis=axis)


@implements(np.linalg.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> ArrayLike:
    return np.vecdot(as_array(x1), as_array(x2), axis=axis)  # type: ignore[call-overload]


@implements(np.linalg.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> ArrayLike:
    return as_array(x1) @ as_array(x2)


@implements(np.linalg.diagonal, direct=True)
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> ArrayLike:
    return np.diagonal(as_array(x), offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> ArrayLike:
    return np.trace(as_array(x), offset, -2, -1, dtype)
