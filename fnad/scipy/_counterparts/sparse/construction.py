"""Making sparse matrices: from entries, from diagonals, from blocks, and from other formats."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

import fnad.numpy as fnp
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.scipy._counterparts.sparse.classes import CLASSES, FORMATS, replaces_methods
from fnad.scipy._counterparts.sparse.entries import (
    Entries,
    Matrix,
    assembled,
    filled,
    known,
    numbers_for,
    ones_like,
    rearranged,
    stored,
    with_values,
)
from fnad.transforms.frontend.runtime.calls import invoke


@replaces_each(*CLASSES)
def _construct(kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, **_: Any) -> Matrix:
    shape = known(shape)
    if type(arg1) is not tuple:
        matrix = rearranged(lambda numbers: kind(numbers, shape=shape), arg1)
    elif np.ndim(arg1[0]) == 0 == np.ndim(arg1[1]):
        return kind(known(arg1), dtype=dtype)
    elif len(arg1) == 2 and kind.__name__[:3] != "dia":
        data, (rows, columns) = fnp.asarray(arg1[0]), map(known, arg1[1])
        listed = sparse.coo_array((np.ones(data.shape), (rows, columns)), shape=shape)
        pattern = kind(listed)
        if pattern.format == "coo":  # It keeps its duplicates.
            matrix = with_values(pattern, data)
        else:
            matrix = assembled(pattern, listed.row, listed.col, data)
    else:
        data = fnp.asarray(arg1[0])
        matrix = filled(kind((numbers_for(data), *known(arg1[1:])), shape=shape), data.ravel())
    return _with_dtype(matrix, dtype)


@replaces_methods(*[f"to{name}" for name in FORMATS], "asformat", "copy", each=True)
@replaces_methods("transpose", "reshape", "getrow", "getcol", "sorted_indices", each=True)
def _moving(method: Any, matrix: Matrix, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ == "copy" and hasattr(matrix, "coords"):  # It keeps its duplicates.
        return filled(*stored(matrix))
    return rearranged(lambda numbers: method(numbers, *known(args), **kwargs), matrix)


@replaces_each(sparse.tril, sparse.triu)
def _triangle(function: Any, A: Any, **options: Any) -> Matrix:
    return rearranged(lambda numbers: function(numbers, **options), A)


def _with_dtype(matrix: Matrix, dtype: Any) -> Matrix:
    is_given = dtype is not None and type(dtype) is not object  # SciPy's default is a sentinel.
    return invoke(matrix.astype, dtype) if is_given else matrix


@replaces_each(sparse.diags, sparse.diags_array)
def _diagonals(function: Any, diagonals: Any, dtype: Any = None, **options: Any) -> Matrix:
    options = {name: known(value) for name, value in options.items()}
    is_one = np.ndim(options.get("offsets", 0)) == 0
    parts = [fnp.asarray(part) for part in ([diagonals] if is_one else diagonals)]
    firsts = np.cumsum([1, *(part.size for part in parts)])
    numbers = list(map(numbers_for, parts, firsts))
    pattern = function(numbers[0] if is_one else numbers, **options)
    return _with_dtype(filled(pattern, fnp.concatenate([part.ravel() for part in parts])), dtype)


@replaces(sparse.spdiags)
def _stored_diagonals(data: Any, **options: Any) -> Matrix:
    data, options = fnp.asarray(data), {name: known(value) for name, value in options.items()}
    return filled(sparse.spdiags(numbers_for(data), **options), data.ravel())


@replaces_each(sparse.hstack, sparse.vstack)
def _stack(function: Any, blocks: Any, format: Any = None, dtype: Any = None) -> Matrix:
    return _with_dtype(rearranged(lambda *each: function(each, format), *blocks), dtype)


@replaces(sparse.block_diag)
def _block_diagonal(mats: Any, format: Any = None, dtype: Any = None) -> Matrix:
    kind = (
        sparse.coo_array if any(isinstance(x, sparse.sparray) for x in mats) else sparse.coo_matrix
    )
    join = lambda *each: sparse.block_diag(list(map(kind, each)), format)
    return _with_dtype(rearranged(join, *mats), dtype)


@replaces_each(sparse.bmat, sparse.block_array)
def _blocks(function: Any, blocks: Any, format: Any = None, dtype: Any = None) -> Matrix:
    present = [block for row in blocks for block in row if block is not None]
    is_array = any(isinstance(block, sparse.sparray) for block in present)

    def join(*numbers: Matrix) -> Matrix:
        given = (
            x if is_array or isinstance(x, sparse.spmatrix) else sparse.coo_matrix(x)
            for x in numbers
        )
        grid = [[None if block is None else next(given) for block in row] for row in blocks]
        return function(grid, format=format)

    return _with_dtype(rearranged(join, *present), dtype)


@replaces(sparse.kron)
def _kronecker(A: Any, B: Any, format: Any = None) -> Matrix:
    a, b = Entries.of(A), Entries.of(B)
    rows = np.add.outer(a.rows.astype(np.int64) * b.shape[0], b.rows).ravel()
    columns = np.add.outer(a.columns.astype(np.int64) * b.shape[1], b.columns).ravel()
    patterns = [
        ones_like(x) if sparse.issparse(x) else ones_like(own.pattern).toarray()
        for x, own in ((A, a), (B, b))
    ]
    pattern = sparse.kron(*patterns, format=format or "csr")
    return assembled(pattern, rows, columns, fnp.outer(a.values, b.values).ravel())


@replaces(sparse.kronsum)
def _kronecker_sum(A: Any, B: Any, format: Any = None) -> Matrix:
    is_array = any(isinstance(x, sparse.sparray) for x in (A, B))
    of_a, of_b = (
        (sparse.eye_array if is_array else sparse.eye)(x.shape[0], dtype=bool) for x in (A, B)
    )
    first, second = _kronecker(of_b, A), _kronecker(B, of_a)
    return invoke(invoke(first.__add__, second).asformat, format)
