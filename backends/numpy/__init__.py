"""The NumPy backend: quicker ways than the forward rules, where the cost of a call matters."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.backend import HOST
from fnad.core.types import Shape, Value
from fnad.primitives import arithmetic, contraction, elementary, families, logic, reductions, shapes

# Up to this size, filling an array is quicker than making a view with zero strides.
_LARGEST_FILLED = 2048

_MATRIX_PRODUCTS: dict[str, Any] = {
    "ij,jk->ik": np.matmul,
    "ik,jk->ij": lambda a, b: a @ b.T,
    "ij,ik->jk": lambda a, b: a.T @ b,
    "ij,j->i": np.matmul,
    "ij,i->j": lambda a, b: b @ a,
    "i,j->ij": np.multiply.outer,
    "j,jk->k": np.matmul,
    "k,jk->j": lambda a, b: b @ a,
    "j,k->jk": np.multiply.outer,
    "j,j->": np.matmul,
    ",j->j": np.multiply,
    "j,->j": np.multiply,
}


def _contract(a: Value, b: Value, *, spec: str) -> Value:
    if spec in _MATRIX_PRODUCTS and a.dtype.itemsize != 2:
        return _MATRIX_PRODUCTS[spec](a, b)
    return contraction.contract.forward(np, a, b, spec=spec)


def _sum(x: Value, *, axes: Shape) -> Value:
    if x.dtype.itemsize == 2:
        return reductions.reduce_sum.forward(np, x, axes=axes)
    return np.add.reduce(x, axes, x.dtype)


@np.errstate(over="ignore")
def _sech_squared(x: Value) -> Value:
    if x.dtype.char not in "fd":
        return elementary.sech_squared.forward(np, x)
    sech = 1 / np.cosh(x)
    return sech * sech


def _broadcast(x: Value, *, shape: Shape) -> Value:
    if math.prod(shape) > _LARGEST_FILLED or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out


def _by_operator(ufunc: np.ufunc, operation: Callable[..., Value]) -> Callable[..., Value]:
    """On float64 scalars an operator gives the ufunc's result in a tenth of its time."""
    scalar = np.float64

    def forward(x: Value, y: Value) -> Value:
        # Python's complex takes a float64 for a float, and would give a Python number.
        if type(x) is scalar or (type(y) is scalar and type(x) is not complex):
            return operation(x, y)
        return ufunc(x, y)

    return forward


HOST.override({primitive: ufunc for ufunc, primitive in families.UFUNC_PRIMITIVES.items()})
HOST.override(
    {
        arithmetic.add: _by_operator(np.add, operator.add),
        arithmetic.subtract: _by_operator(np.subtract, operator.sub),
        arithmetic.multiply: _by_operator(np.multiply, operator.mul),
        arithmetic.divide: _by_operator(np.divide, operator.truediv),
        contraction.contract: _contract,
        elementary.sech_squared: _sech_squared,
        logic.where: np.where,
        shapes.broadcast: _broadcast,
        shapes.reshape: lambda x, *, shape: x.reshape(shape),
        reductions.reduce_sum: _sum,
        reductions.reduce_max: lambda x, *, axes: np.maximum.reduce(x, axes),
        reductions.reduce_min: lambda x, *, axes: np.minimum.reduce(x, axes),
    }
)
