"""Solves with the Jacobian of a function, which is kept sparse if it is large and can be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import fnad.numpy as fnp
from fnad.core.types import type_of
from fnad.numpy.handles.convert import ArrayLike, apply, read, wrap
from fnad.primitives.linalg import factorisations, solves
from fnad.primitives.shapes import stop_gradient
from fnad.scipy._counterparts.sparse.entries import Entries
from fnad.scipy._counterparts.sparse.factors import Factors
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.custom.operands import Blanks, program_of
from fnad.transforms.sparsity.compression import jacobian_entries, jacobian_pattern, linearised

# Below this size, or above this share of nonzeros, a dense factorisation is the faster.
_FEWEST_SPARSE_ROWS, _MOST_DENSITY = 150, 0.1


class Jacobian:
    """That of `function(x, *args)` in `x`, factorised. The function gives an array like `x`."""

    def __init__(self, function: Callable[..., Any], x: ArrayLike, *args: Any) -> None:
        (blanks, operands), n = Blanks.of(args), x.size
        program = program_of(function, blanks, type_of(read(x)))
        operands.append(read(x))
        self._solve: Callable[[ArrayLike], ArrayLike]
        if n >= _FEWEST_SPARSE_ROWS and jacobian_pattern(program).nnz <= _MOST_DENSITY * n * n:
            pattern = jacobian_pattern(program).tocoo()
            entries = Entries(pattern, wrap(jacobian_entries(program, operands)))
            self.diagonal, self._solve = entries.diagonal(), Factors(entries).solve
            return
        column = lambda seed: wrap(linearised(program)(*operands, read(seed))[1])
        matrix = vmap(column)(np.eye(n, dtype=x.dtype).reshape(n, *x.shape)).reshape(n, n).T
        self.diagonal = fnp.diagonal(matrix)
        if n == 1:
            self._solve = lambda b: b / matrix
        else:
            factors = apply(lambda a: factorisations.lu(stop_gradient(a), strict=False), matrix)
            self._solve = lambda b: apply(solves.solve, matrix, *factors, b, adjoint=False)

    def solve(self, r: ArrayLike) -> ArrayLike:
        """Apply the inverse to an array like `x`, or to each in a stack of them."""
        return self._solve(fnp.reshape(r, (-1, len(self.diagonal))).T).T.reshape(r.shape)
