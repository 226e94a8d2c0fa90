"""Quicker ways than the forward rules, for primitives where the cost of a call matters."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from fnad.core.primitive import Primitive, Rule
from fnad.core.types import RealArray, Shape
from fnad.primitives import (
    arithmetic,
    contraction,
    elementary,
    elementwise,
    logic,
    reductions,
    shapes,
    sums,
)

# Up to this size, the cost of a call counts for more than the work.
_LARGEST_CHEAP = 512

# How to rearrange the operands of each spec for `@`. None if they suit it as they are.
_AS_MATRICES: dict[str, Callable[[RealArray, RealArray], tuple[RealArray, RealArray]] | None] = {
    **dict.fromkeys(contraction.MATMUL_SPECS.values()),
    "ik,jk->ij": lambda a, b: (a, b.T),
    "ij,ik->jk": lambda a, b: (a.T, b),
    **dict.fromkeys(("ij,i->j", "k,jk->j"), lambda a, b: (b, a)),
}
_OUTER_SPECS = frozenset({"i,j->ij", "j,k->jk", ",j->j", "j,->j"})


def _contract(a: RealArray, b: RealArray, *, spec: str) -> RealArray:
    if spec in _AS_MATRICES and a.itemsize != 2:
        if rearrange := _AS_MATRICES[spec]:
            a, b = rearrange(a, b)
        # `dot` has less overhead, but it treats a single element as a scale factor, and for a zero
        # factor it loses NaNs.
        return a.dot(b) if 1 < a.size <= _LARGEST_CHEAP and b.size > 1 else a @ b
    if spec in _OUTER_SPECS and a.itemsize != 2:
        return np.multiply.outer(a, b)
    return contraction.contract.forward(np, a, b, spec=spec)


def _sum(x: RealArray, *, axes: Shape) -> RealArray:
    if x.itemsize == 2:
        return sums.reduce_sum.forward(np, x, axes=axes)
    return np.add.reduce(x, axes, x.dtype)


@np.errstate(over="ignore")
def _sech_squared(x: RealArray) -> RealArray:
    if x.dtype.char not in "fd":
        return elementary.sech_squared.forward(np, x)
    if x.size <= _LARGEST_CHEAP:
        sech = np.reciprocal(np.cosh(x))
        return sech * sech
    # NumPy vectorises exp on more processors than it does cosh.
    decay = np.abs(x)
    np.exp(np.multiply(decay, -2, out=decay), out=decay)
    half = decay * 0.5
    half += 0.5
    return np.divide(decay, np.square(half, out=half), out=decay)


def _broadcast(x: RealArray, *lengths: RealArray, shape: Shape) -> RealArray:
    shape = shapes.real_shape(shape, lengths) if lengths else shape
    if math.prod(shape) > sums.LARGEST_FILLED or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)
    out[...] = x
    return out


def _reshape(x: RealArray, *lengths: RealArray, shape: Shape) -> RealArray:
    return x.reshape(shapes.real_shape(shape, lengths) if lengths else shape)


def _by_operator(ufunc: np.ufunc, operation: Callable[..., RealArray]) -> Callable[..., RealArray]:
    """On float64 scalars an operator gives the ufunc's result in a tenth of its time."""
    scalar = np.float64

    def forward(x: RealArray, y: RealArray) -> RealArray:
        # `complex * float64` runs Python's operator, which would give a Python number.
        if type(x) is scalar or (type(y) is scalar and type(x) is not complex):
            return operation(x, y)
        return ufunc(x, y)

    return forward


KERNELS: dict[Primitive, Rule] = {
    **{primitive: ufunc for ufunc, primitive in elementwise.UFUNC_PRIMITIVES.items()},
    arithmetic.add: _by_operator(np.add, operator.add),
    arithmetic.subtract: _by_operator(np.subtract, operator.sub),
    arithmetic.multiply: _by_operator(np.multiply, operator.mul),
    arithmetic.divide: _by_operator(np.divide, operator.truediv),
    contraction.contract: _contract,
    elementary.sech_squared: _sech_squared,
    logic.where: np.where,
    shapes.broadcast: _broadcast,
    shapes.reshape: _reshape,
    sums.reduce_sum: _sum,
    reductions.reduce_max: lambda x, *, axes: np.maximum.reduce(x, axes),
    reductions.reduce_min: lambda x, *, axes: np.minimum.reduce(x, axes),
}
