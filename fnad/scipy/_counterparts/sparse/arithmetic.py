"""Sums, products, reductions and elementwise functions of sparse matrices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import fnad.numpy as fnp
from fnad.core.errors import InvalidValueError, ShapeError
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported
from fnad.numpy.matrix import DenseMatrix
from fnad.scipy._counterparts.sparse.classes import replaces_methods
from fnad.scipy._counterparts.sparse.entries import (
    Entries,
    Matrix,
    assembled,
    filled,
    known,
    numbered,
    ones_like,
    rearranged,
)


def mapped(matrix: Matrix, function: Callable[[ArrayLike], ArrayLike]) -> Matrix:
    """The matrix with a function applied to each entry."""
    numbers, values = numbered(matrix)
    return filled(numbers, function(values))


def _is_scalar(x: Any) -> bool:
    return not sparse.issparse(x) and not isinstance(x, DenseMatrix) and fnp.ndim(x) == 0


def _is_foreign(x: Any) -> bool:
    """Whether it has operators of its own for a matrix, as a `LinearOperator` does."""
    return getattr(type(x), "__array_ufunc__", ...) is None and not isinstance(x, DenseMatrix)


def _dense(x: Any) -> ArrayLike:
    return x.A if isinstance(x, DenseMatrix | np.matrix) else fnp.asarray(x)


def _dense_like(matrix: Matrix, array: ArrayLike) -> Any:
    return DenseMatrix(array) if isinstance(matrix, sparse.spmatrix) else array


@replaces_methods(
    *["arcsin", "arcsinh", "arctan", "arctanh", "ceil", "deg2rad", "expm1", "floor", "log1p"],
    *["rad2deg", "rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"],
    *["conjugate", "conj"],
    each=True,
)
def _elementwise(method: Any, matrix: Matrix, copy: bool = True) -> Matrix:
    return mapped(matrix, getattr(fnp, method.__name__))


@replaces_methods("__neg__", "__abs__", each=True)
def _unary(method: Any, matrix: Matrix) -> Matrix:
    return mapped(matrix, getattr(operator, method.__name__))


@replaces_methods("_real", "_imag", each=True)
def _part(method: Any, matrix: Matrix) -> Matrix:
    return mapped(matrix, getattr(fnp, method.__name__[1:]))


@replaces_methods("astype")
def _astype(matrix: Matrix, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Matrix:
    return mapped(matrix, lambda values: values.astype(dtype, casting=casting))


@replaces_methods("power")
def _power(matrix: Matrix, n: Any, dtype: Any = None) -> Matrix:
    return mapped(matrix, lambda values: values.astype(dtype or values.dtype) ** n)


@replaces_methods("__add__", "__radd__")
def add(matrix: Matrix, other: Any) -> Any:
    if _is_foreign(other):
        return NotImplemented
    if _is_scalar(other):
        if known(other) != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return mapped(matrix, lambda values: values)
    if not sparse.issparse(other):
        return _dense_like(matrix, Entries.of(matrix).dense() + _dense(other))
    a, b = Entries.of(matrix), Entries.of(other)
    places = np.concatenate([a.rows, b.rows]), np.concatenate([a.columns, b.columns])
    pattern = ones_like(matrix) + ones_like(other)
    return assembled(pattern, *places, fnp.concatenate([a.values, b.values]))


def _negated(x: Any) -> Any:
    return mapped(x, operator.neg) if sparse.issparse(x) else -x


@replaces_methods("__sub__")
def subtract(matrix: Matrix, other: Any) -> Any:
    return NotImplemented if _is_foreign(other) else add(matrix, _negated(other))


@replaces_methods("__rsub__")
def _subtract_from(matrix: Matrix, other: Any) -> Any:
    return add(_negated(matrix), other)


@replaces_methods("multiply")
def multiply(matrix: Matrix, other: Any) -> Matrix:
    if _is_scalar(other):
        return mapped(matrix, lambda values: values * other)
    a = Entries.of(matrix)
    if not sparse.issparse(other):
        factors = fnp.atleast_2d(_dense(other))
        if np.broadcast_shapes(factors.shape, a.shape) != a.shape:
            raise unsupported("Broadcasting a sparse matrix")
        at = [places if n > 1 else 0 for places, n in zip((a.rows, a.columns), factors.shape)]
        pattern = ones_like(matrix).tocoo()
        return assembled(pattern, a.rows, a.columns, a.values * factors[tuple(at)])
    if other.shape != a.shape:
        raise unsupported("Broadcasting a sparse matrix")
    pattern = ones_like(matrix).multiply(ones_like(other))
    shared = pattern.tocoo()
    lookup = lambda numbers: sparse.csr_array(numbers)[shared.row, shared.col]
    values = rearranged(lookup, matrix) * rearranged(lookup, other) if shared.nnz else a.values[:0]
    return assembled(pattern, shared.row, shared.col, values)


@replaces_methods("__truediv__")
def divide(matrix: Matrix, other: Any) -> Matrix:
    if sparse.issparse(other):
        raise unsupported("Dividing by a sparse matrix")
    return multiply(matrix, 1.0 / (other if _is_scalar(other) else _dense(other)))


def _sparse_product(left: Matrix, right: Matrix) -> Matrix:
    """One term for each pair of entries that meet."""
    pattern, a, b = ones_like(left) @ ones_like(right), Entries.of(left), Entries.of(right)
    by_row = np.argsort(b.rows, kind="stable")
    counts = np.bincount(b.rows, minlength=b.shape[0])
    partners = counts[a.columns]
    of_a = np.repeat(np.arange(len(partners)), partners)
    offsets = (np.cumsum(counts) - counts)[a.columns] - (np.cumsum(partners) - partners)
    of_b = by_row[offsets[of_a] + np.arange(len(of_a))]
    return assembled(pattern, a.rows[of_a], b.columns[of_b], a.values[of_a] * b.values[of_b])


@replaces_methods("__matmul__")
def matmul(matrix: Matrix, other: Any) -> Any:
    if _is_foreign(other):
        return NotImplemented
    if _is_scalar(other):
        raise InvalidValueError("Scalar operands are not allowed, use '*' instead")
    if sparse.issparse(other):
        return _sparse_product(matrix, other)
    product = Entries.of(matrix) @ _dense(other)
    return DenseMatrix(product) if isinstance(other, DenseMatrix | np.matrix) else product


@replaces_methods("__rmatmul__")
def _matmul_from_left(matrix: Matrix, other: Any) -> Any:
    if sparse.issparse(other):
        return matmul(other, matrix)
    product = (Entries.of(matrix).transpose() @ _dense(other).T).T
    return DenseMatrix(product) if isinstance(other, DenseMatrix | np.matrix) else product


@replaces_methods("dot")
def _dot(matrix: Matrix, other: Any) -> Any:
    return multiply(matrix, other) if _is_scalar(other) else matmul(matrix, other)


@replaces_methods("__mul__")
def _times(matrix: Matrix, other: Any) -> Any:
    return (_dot if isinstance(matrix, sparse.spmatrix) else multiply)(matrix, other)


@replaces_methods("__rmul__")
def _times_from_left(matrix: Matrix, other: Any) -> Any:
    is_product = isinstance(matrix, sparse.spmatrix) and not _is_scalar(other)
    return (_matmul_from_left if is_product else multiply)(matrix, other)


@replaces_methods("__pow__")
def _raised(matrix: Matrix, n: Any) -> Matrix:
    if not isinstance(matrix, sparse.spmatrix):
        return _power(matrix, n)
    if matrix.shape[0] != matrix.shape[1] or operator.index(n) < 0:
        raise ShapeError("a matrix power needs a square matrix, and an exponent of at least 0")
    return functools.reduce(matmul, [matrix] * n) if n else sparse.eye(matrix.shape[0])


@replaces_methods("toarray", "todense", each=True)
def _to_dense(method: Any, matrix: Matrix, order: Any = None) -> Any:
    array = Entries.of(matrix).dense()
    return array if method.__name__ == "toarray" else _dense_like(matrix, array)


@replaces_methods("diagonal")
def _diagonal(matrix: Matrix, k: int = 0) -> ArrayLike:
    return Entries.of(matrix).diagonal(known(k))


@replaces_methods("trace")
def _trace(matrix: Matrix, offset: int = 0) -> ArrayLike:
    return _diagonal(matrix, offset).sum()


@replaces_methods("sum", "mean", each=True)
def _total(method: Any, matrix: Matrix, axis: Any = None, dtype: Any = None) -> Any:
    entries, is_mean = Entries.of(matrix), method.__name__ == "mean"
    if axis is None:
        total = entries.values.sum(dtype=dtype)
        return total / (entries.shape[0] * entries.shape[1]) if is_mean else total
    axis = np.lib.array_utils.normalize_axis_index(axis, 2)
    totals = (entries if axis else entries.transpose()) @ np.ones(entries.shape[axis], bool)
    totals = totals / entries.shape[axis] if is_mean else totals
    totals = totals.astype(dtype or totals.dtype)
    return (
        DenseMatrix(fnp.expand_dims(totals, axis))
        if isinstance(matrix, sparse.spmatrix)
        else totals
    )


@replaces_methods("max", "min", each=True)
def _extreme(method: Any, matrix: Matrix) -> ArrayLike:
    numbers, values = numbered(matrix)
    entries = filled(numbers.tocoo().data, values)
    has_gaps = entries.size < numbers.shape[0] * numbers.shape[1]
    return getattr(fnp, method.__name__)(entries, **{"initial": 0} if has_gaps else {})
