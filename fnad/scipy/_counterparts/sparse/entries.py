"""Takes a sparse matrix apart into its pattern and its values, and puts one together."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

import fnad.numpy as fnp
from fnad.core import trees
from fnad.core.errors import ShapeError
from fnad.core.types import RealArray
from fnad.numpy.handles.at import at
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete, is_traced, read
from fnad.numpy.handles.known import unsupported
from fnad.transforms.frontend.runtime.scipy_calls import read_field
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.sparse_matrices import is_sparse, with_data

Matrix: TypeAlias = Any
# A LIL or DOK matrix has no array for its entries. Traced ones are kept under this attribute, as
# `(a matrix of their numbers, the first number of each piece, the pieces)`. SciPy's own are NaN.
PIECES = "_fnad_pieces"


def known(x: Any) -> Any:
    """Indices or a shape, as plain values."""
    if type(x) in (tuple, list):
        return type(x)(map(known, x))
    if type(x) is slice:
        return slice(*known((x.start, x.stop, x.step)))
    cure = "Make it from constants or sizes, and close over index arrays rather than pass them."
    is_array = isinstance(x, np.ndarray | np.generic) or is_traced(x)
    return concrete(x, "The pattern of a sparse matrix", cure)[()] if is_array else x


def numbers_for(array: ArrayLike, first: int = 1) -> RealArray:
    """A number for each element, as floats, which every routine of SciPy's takes."""
    return np.arange(first, first + array.size, dtype=float).reshape(array.shape)


def _counting(matrix: Matrix) -> Matrix:
    return with_data(matrix, numbers_for(matrix.data))


def stored(matrix: Matrix) -> tuple[Matrix, ArrayLike]:
    """The matrix with the numbers 1, 2, ... for what it stores, and those values, flattened."""
    fields = {name: read_field(matrix, name) for name in list(vars(matrix)) if name[:5] != "_has_"}
    if PIECES in fields:
        numbers, _, pieces = fields[PIECES]
        rows = numbers.tocsr()
        return _counting(rows), picked(pieces, fields[PIECES][1], rows.data)
    if not is_sparse(matrix):
        return stored(matrix.tocsr())
    return _counting(matrix), as_array(fields["data"]).ravel()


def picked(pieces: Sequence[ArrayLike], starts: Sequence[int], numbers: RealArray) -> ArrayLike:
    """The values with these numbers. The number 0 is for a zero."""
    numbers = np.asarray(numbers).astype(np.int64)
    used = (
        np.unique([bisect.bisect(starts, n) - 1 for n in numbers.flat if n])
        if len(pieces) > numbers.size
        else np.arange(len(pieces))
    )
    if not used.size:
        return np.zeros(numbers.shape, pieces[0].dtype)
    firsts, parts = np.take(starts, used), [pieces[k] for k in used.tolist()]
    sizes = [part.size for part in parts]
    values = fnp.concatenate(parts) if len(parts) > 1 else parts[0]
    if not values.size:
        return np.zeros(numbers.shape, values.dtype)
    which = np.searchsorted(firsts, numbers, "right") - 1 if len(used) > 1 else 0
    places = numbers - (firsts - np.cumsum([0, *sizes[:-1]]))[which]
    if numbers.all():
        is_in_order = (
            places.size == values.size and (places.ravel() == np.arange(places.size)).all()
        )
        return values.reshape(places.shape) if is_in_order else values[places]
    return fnp.where(numbers > 0, values[np.where(numbers > 0, places, 0)], 0)


def filled(numbers: Matrix, values: ArrayLike) -> Any:
    """What `numbers` is with `values[k - 1]` for each number `k`. It may be dense, or a scalar."""
    if not sparse.issparse(numbers):
        return picked([values], [1], numbers)[()]
    if is_sparse(numbers):
        return with_values(numbers, picked([values], [1], numbers.data))
    matrix = (numbers.tocsr() * np.nan).astype(values.dtype).asformat(numbers.format)
    setattr(matrix, PIECES, (numbers, [1], [values]))
    current_session().note_birth(matrix)
    return matrix


def with_values(pattern: Matrix, data: ArrayLike) -> Matrix:
    """A new matrix with these entries. It is an ordinary one of SciPy's if they are known."""
    data = as_array(data).copy()
    matrix = with_data(with_data(pattern, np.empty(data.shape, bool)).copy(), None)
    matrix.data = data if is_traced(data) else np.array(read(data))
    current_session().note_birth(matrix)
    return matrix


def assembled(pattern: Matrix, rows: RealArray, columns: RealArray, values: ArrayLike) -> Matrix:
    """A matrix like `pattern`, which has no duplicates, with each value added at its place."""
    numbers = _counting(pattern if is_sparse(pattern) else pattern.tocsr())
    slots = np.asarray(sparse.csr_array(numbers)[rows, columns] if len(rows) else [], np.int64) - 1
    sums = at(np.zeros(numbers.data.size, values.dtype))[slots].add(values)
    return filled(numbers.asformat(pattern.format), sums)


def numbered(matrix: Matrix) -> tuple[Matrix, ArrayLike]:
    """As `stored`, with duplicates summed first, so that SciPy never adds two numbers."""
    if not sparse.issparse(matrix):
        matrix = from_dense(matrix)
    numbers, values = stored(matrix)
    if numbers.ndim != 2:
        raise unsupported(f"A sparse array with {numbers.ndim} axes")
    if not getattr(numbers, "has_canonical_format", True):
        distinct = ones_like(numbers)
        if distinct.nnz < numbers.nnz:
            listed = numbers.tocoo()
            ordered = picked([values], [1], listed.data)
            return stored(assembled(distinct, listed.row, listed.col, ordered))
    return numbers.asformat(matrix.format), values


def ones_like(matrix: Matrix) -> Matrix:
    """Its pattern, with no duplicates, and with positive entries that cannot cancel."""
    if not is_sparse(matrix):
        return ones_like(stored(matrix)[0]).asformat(matrix.format)
    ones = with_data(matrix, np.ones(matrix.data.shape)).copy()
    if ones.format == "coo":
        return ones.tocsr().tocoo()
    if hasattr(ones, "sum_duplicates"):
        ones.sum_duplicates()
    return ones


def from_dense(array: ArrayLike) -> Matrix:
    """Each element of a traced array is an entry, as one that is zero may have a derivative."""
    array = fnp.atleast_2d(array)
    if not is_traced(array):
        return sparse.coo_array(read(array))
    return with_values(sparse.coo_array(np.ones(array.shape)), array.ravel())


def rearranged(operation: Callable[..., Any], *matrices: Matrix) -> Any:
    """`operation(*matrices)`, for an operation of SciPy's that only moves or drops entries."""
    shifted, values, first = [], [], 0
    for numbers, own in map(numbered, matrices):
        listed = numbers if is_sparse(numbers) else numbers.tocsr()
        shifted.append(with_data(listed, listed.data + first).asformat(numbers.format))
        values.append(own)
        first += own.size
    return filled(operation(*shifted), fnp.concatenate(values) if len(values) > 1 else values[0])


class Entries:
    """The rows, columns and values of a matrix. Values at the same place add up."""

    def __init__(self, pattern: sparse.coo_array, values: ArrayLike) -> None:
        self.pattern, self.values, self.shape = pattern, values, pattern.shape
        self.rows, self.columns = pattern.row, pattern.col

    @staticmethod
    def of(matrix: Matrix) -> Entries:
        numbers, values = stored(matrix if sparse.issparse(matrix) else from_dense(matrix))
        if numbers.ndim != 2:
            raise unsupported(f"A sparse array with {numbers.ndim} axes")
        listed = numbers.tocoo()
        return Entries(listed, picked([values], [1], listed.data))

    def transpose(self) -> Entries:
        return Entries(self.pattern.T, self.values)

    def adjoint(self) -> Entries:
        return Entries(self.pattern.T, fnp.conj(self.values))

    def __matmul__(self, x: ArrayLike) -> ArrayLike:
        """The product with a dense vector or matrix."""
        if x.ndim not in (1, 2) or len(x) != self.shape[1]:
            raise ShapeError(f"matmul: dimension mismatch of {self.shape} and {x.shape}")
        terms = fnp.reshape(self.values, (-1, *[1] * (x.ndim - 1))) * as_array(x)[self.columns]
        return at(fnp.zeros((self.shape[0], *x.shape[1:]), terms.dtype))[self.rows].add(terms)

    def dense(self) -> ArrayLike:
        return at(fnp.zeros(self.shape, self.values.dtype))[self.rows, self.columns].add(
            self.values
        )

    def diagonal(self, k: int = 0) -> ArrayLike:
        (on,) = np.nonzero(self.columns - self.rows == k)
        length = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        places = np.minimum(self.rows, self.columns)[on]
        return at(fnp.zeros(length, self.values.dtype))[places].add(self.values[on])

    def as_scipys(self) -> sparse.coo_array:
        """Once the values are plain."""
        return with_data(self.pattern, self.values)


class _Pattern:
    """Compared by identity, as a part of a pytree's structure. A sparse matrix has its own `==`."""

    def __init__(self, matrix: sparse.coo_array) -> None:
        self.matrix = matrix


trees.register_node(
    Entries,
    lambda entries: ([entries.values], _Pattern(entries.pattern), None),
    lambda pattern, values: Entries(pattern.matrix, *values),
    is_stand_in=True,
)
