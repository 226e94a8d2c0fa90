"""Norms and condition numbers. At zero a norm has the gradient 0, and no second derivative."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fnad.core.errors import InvalidValueError, LinAlgError
from fnad.core.types import Shape, is_inexact, real_dtype
from fnad.numpy.handles.convert import ArrayLike, apply, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.numpy.matrix_stacks import in_double, result_dtype
from fnad.primitives.linalg.factorisations import inverse
from fnad.primitives.linalg.functions import length
from fnad.primitives.linalg.matrices import checked_square
from fnad.primitives.shapes import stop_gradient
from fnad.primitives.sums import kept_shape


def _inexact(x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    return x if is_inexact(x.dtype) else cast(x, float)


def _axes(x: ArrayLike, axis: Any) -> Shape:
    return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def _euclidean(x: ArrayLike, axes: Shape) -> ArrayLike:
    squares = np.square(x.real) + np.square(x.imag) if x.dtype.kind == "c" else np.square(x)
    total = np.sum(squares, axes)
    # The norm of nothing is a constant zero, and has no cusp.
    is_empty = any(type(x.shape[axis]) is int and not x.shape[axis] for axis in axes)
    return total if is_empty else elementwise(length, total)


def _root(total: ArrayLike, degree: float, x: ArrayLike, axes: Shape) -> ArrayLike:
    """`total ** (1 / degree)`. Where that is zero it has the cusp of the Euclidean norm of `x`."""
    zero = total == 0
    root = np.where(zero, 1, total) ** np.reciprocal(degree, dtype=total.dtype)
    with np.errstate(invalid="ignore"):
        return np.where(zero, _euclidean(x - apply(stop_gradient, x), axes), root)[()]


def _with_cusp(value: ArrayLike) -> ArrayLike:
    """A singular value, which at zero has the derivatives of the primitive `length`."""
    return np.where(value == 0, elementwise(length, value), value)[()]


def _vector_norm(x: ArrayLike, order: Any, axes: Shape) -> ArrayLike:
    if isinstance(order, str):
        raise InvalidValueError(f"Invalid norm order {order!r} for vectors")
    if order is None or order == 2:
        return _euclidean(x, axes)
    if order == 0:
        return np.sum(x != 0, axes, real_dtype(x.dtype))
    if order == 1:
        return np.sum(abs(x), axes)
    if order == np.inf:
        return np.max(abs(x), axes, initial=0)
    if order == -np.inf:
        return np.min(abs(x), axes)
    total = np.sum(abs(x) ** float(order), axes)
    return _root(total, float(order), x, axes) if order > 0 else total ** (1 / float(order))


def _matrix_norm(x: ArrayLike, order: Any, axes: Shape) -> ArrayLike:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    x = np.moveaxis(x, axes, (-2, -1))
    if order in (1, -1, np.inf, -np.inf):
        sums = np.sum(abs(x), -2 if abs(order) == 1 else -1)
        return np.max(sums, -1, initial=0) if order > 0 else np.min(sums, -1)
    if order not in (2, -2, "nuc"):
        raise InvalidValueError(f"Invalid norm order {order!r} for matrices.")
    s = np.linalg.svdvals(x)
    if order == -2:
        return _with_cusp(np.min(s, -1))
    return _with_cusp(np.sum(s, -1) if order == "nuc" else np.max(s, -1, initial=0))


def _with_axes(result: ArrayLike, x: ArrayLike, axes: Shape, keepdims: bool) -> ArrayLike:
    return result.reshape(kept_shape(x.shape, axes)) if keepdims else result


@implements(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ArrayLike:
    x = _inexact(x)
    axes = _axes(x, axis if axis is None or isinstance(axis, tuple) else int(axis))
    if len(axes) == 1 or (axis is None and ord is None):
        return _with_axes(_vector_norm(x, ord, axes), x, axes, keepdims)
    if len(axes) != 2:
        raise InvalidValueError("Improper number of dimensions to norm.")
    return _with_axes(_matrix_norm(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(
    x: ArrayLike, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> ArrayLike:
    x = _inexact(x)
    axes = _axes(x, axis)
    return _with_axes(_vector_norm(x, ord, axes), x, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> ArrayLike:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: ArrayLike, p: Any = None) -> ArrayLike:
    x = as_array(x)
    if 0 in x.shape[-2:]:
        raise LinAlgError("cond is not defined on empty arrays")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = np.linalg.svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            inverted = in_double(lambda a: inverse(checked_square(a)), x)
            inverted = np.where(
                np.isfinite(inverted).all((-2, -1), keepdims=True), inverted, np.nan
            )
            ratio = matrix_norm(x, ord=p) * matrix_norm(inverted, ord=p)
    singular = np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1))
    return cast(np.where(singular, np.inf, ratio), real_dtype(result_dtype(x)))[()]
