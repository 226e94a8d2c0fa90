"""The methods that change a sparse matrix in place."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

import fnad.numpy as fnp
from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.numpy.handles.convert import ArrayLike, is_traced, read
from fnad.numpy.matrix import DenseMatrix
from fnad.scipy._counterparts.sparse import arithmetic
from fnad.scipy._counterparts.sparse.classes import replaces_methods
from fnad.scipy._counterparts.sparse.entries import (
    PIECES,
    Entries,
    Matrix,
    filled,
    known,
    numbered,
    numbers_for,
    picked,
    rearranged,
)
from fnad.transforms.frontend.state.places import Attribute
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.sparse_matrices import is_sparse


def _become(matrix: Matrix, new: Matrix) -> None:
    session = current_session()
    if session.provisional_depth and (session.is_old(matrix) or not is_sparse(matrix)):
        session.refuse_effect("A change to a sparse matrix")
    if not is_sparse(matrix) and session.reads and session.reads.is_outside(matrix):
        problem = f"A {matrix.format.upper()} matrix from outside jit cannot keep traced entries."
        raise MutationError(at_user_line(problem, "Write to a copy of it."))
    if new is not matrix:
        for name in [name for name in vars(matrix) if name.startswith("_has_")]:
            delattr(matrix, name)  # What SciPy had found out about the old pattern.
        for name, value in vars(new).items():
            session.write(Attribute(matrix, name), value)


def _write(matrix: Matrix, value: Any, write: Callable[[Matrix, Any], None]) -> None:
    """`write(matrix, value)`, by doing that to the numbers of the entries."""
    value = Entries.of(value).dense() if sparse.issparse(value) else value
    piece = fnp.asarray(value).astype(matrix.dtype)
    if is_sparse(matrix):
        numbers, values = numbered(matrix)
        numbers, starts, pieces = numbers.copy(), [1], [values]
    else:
        _become(matrix, matrix if PIECES in vars(matrix) else filled(*numbered(matrix)))
        numbers, starts, pieces = getattr(matrix, PIECES)
    first = starts[-1] + pieces[-1].size
    new = numbers_for(piece, first)
    new = new if is_traced(piece) else np.where(read(piece) != 0, new, 0)
    write(numbers, new[()])
    if is_sparse(matrix):
        _become(matrix, filled(numbers, fnp.concatenate([values, piece.ravel()])))
    else:  # Assembly writes once for each element, so this must not cost the whole matrix.
        starts.append(first)
        pieces.append(piece.ravel())
        write(matrix, np.where(new, np.nan, 0)[()])


@replaces_methods("__setitem__")
def _set_item(matrix: Matrix, key: Any, value: Any) -> None:
    key = known(key)
    _write(matrix, value, lambda target, new: target.__setitem__(key, new))


@replaces_methods("__getitem__")
def _get_item(matrix: Matrix, key: Any) -> Any:
    key = known(key)
    if PIECES in vars(matrix):
        numbers, starts, pieces = getattr(matrix, PIECES)
        if not sparse.issparse(found := numbers[key]):
            return picked(pieces, starts, found)[()]
        listed = found.tocsr()
        values = picked(pieces, starts, listed.data)
        listed.data = np.arange(1.0, listed.nnz + 1)
        return filled(listed.asformat(found.format), values)

    is_matrix = False

    def select(numbers: Matrix) -> Any:
        nonlocal is_matrix
        is_matrix = isinstance(found := numbers[key], np.matrix)
        return found

    result = rearranged(select, matrix)
    return DenseMatrix(result) if is_matrix else result


@replaces_methods("setdiag")
def _set_diagonal(matrix: Matrix, values: ArrayLike, k: int = 0) -> None:
    _write(matrix, values, lambda target, new: target.setdiag(new, known(k)))


@replaces_methods("sum_duplicates", "sort_indices")
def _make_canonical(matrix: Matrix) -> None:
    numbers, values = numbered(matrix)
    numbers = numbers.copy()
    numbers.sum_duplicates()
    _become(matrix, filled(numbers, values))


@replaces_methods("eliminate_zeros", "prune")
def _keep_pattern(matrix: Matrix) -> None:
    """A traced entry that is zero may have a derivative, and so stays."""


@replaces_methods("__imul__", "__itruediv__", "__iadd__", "__isub__", each=True)
def _in_place(method: Any, matrix: Matrix, other: Any) -> Any:
    """SciPy scales in place, and adds in place only to a LIL matrix."""
    operations = {"mul": arithmetic.multiply, "truediv": arithmetic.divide}
    if sparse.issparse(other):
        is_list = matrix.format == "lil"
        operations = {"add": arithmetic.add, "sub": arithmetic.subtract} if is_list else {}
    elif fnp.ndim(other):
        operations = {}
    if not (operation := operations.get(method.__name__[3:-2])):
        return NotImplemented
    with warnings.catch_warnings(action="ignore", category=sparse.SparseEfficiencyWarning):
        _become(matrix, rearranged(lambda x: x.asformat(matrix.format), operation(matrix, other)))
    return matrix
