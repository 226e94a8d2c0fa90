"""A traced `numpy.matrix`, which SciPy's sparse matrices give for `sum(axis)` and `todense()`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.errors import UnsupportedError
from fnad.core.source import at_user_line
from fnad.numpy.handles.convert import ArrayLike, as_array

MATRIX_OPERATORS = "add", "sub", "mul", "matmul", "truediv"
# For a matrix, each of these gives what it gives for the array.
_AS_FOR_ARRAYS = {np.diag, np.ndim, np.ravel, np.shape, np.trace, np.linalg.det, np.linalg.norm}
_AS_FOR_ARRAYS |= {np.linalg.eigvals, np.linalg.eigvalsh, np.linalg.slogdet}


def _array(x: Any) -> ArrayLike:
    return x.A if isinstance(x, DenseMatrix | np.matrix) else x


def _refusal(what: str) -> UnsupportedError:
    problem = f"{what} is not supported on a traced numpy.matrix."
    return UnsupportedError(at_user_line(problem, "Convert it with np.asarray first."))


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def apply(a: Any, b: Any) -> Any:
        is_sparse = any(type(x).__module__.startswith("scipy.") for x in (a, b))
        return NotImplemented if is_sparse else DenseMatrix(function(_array(a), _array(b)))

    return apply, lambda self, other: apply(other, self)


def _times(a: ArrayLike, b: ArrayLike) -> ArrayLike:
    return a * b if 0 in (np.ndim(a), np.ndim(b)) else np.atleast_2d(a) @ np.atleast_2d(b)


class DenseMatrix:
    """The arithmetic of `numpy.matrix`, and its ways back to an array. The rest is refused."""

    __array_ufunc__ = None
    ndim, stands_for_data = 2, True

    def __init__(self, array: ArrayLike) -> None:
        self.A = np.atleast_2d(as_array(array))
        self.shape, self.dtype = self.A.shape, self.A.dtype

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(_times)
    __matmul__, __rmatmul__ = _operators(operator.matmul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)

    def __neg__(self) -> DenseMatrix:
        return DenseMatrix(-self.A)

    @property
    def A1(self) -> ArrayLike:
        return self.A.ravel()

    @property
    def T(self) -> DenseMatrix:
        return DenseMatrix(self.A.T)

    def flatten(self) -> DenseMatrix:
        return DenseMatrix(self.A.flatten())

    ravel = flatten

    def sum(self, axis: int | None = None) -> Any:
        return self.A.sum() if axis is None else DenseMatrix(self.A.sum(axis, keepdims=True))

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if function is np.sum:
            return self.sum(*args[1:], **kwargs)
        if function is np.linalg.solve and not isinstance(args[1], DenseMatrix | np.matrix):
            return function(self.A, args[1])
        if function not in _AS_FOR_ARRAYS:
            raise _refusal(f"numpy.{function.__name__}")
        return function(*map(_array, args), **kwargs)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise _refusal("This use")

    def __getitem__(self, key: Any) -> Any:
        if np.ndim(element := self.A[key]):
            raise _refusal("Indexing that gives more than one element")
        return element
