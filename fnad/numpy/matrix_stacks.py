"""What NumPy's and SciPy's linear algebra share: dtypes, broadcasting and checks on values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, LinAlgError, ShapeError
from fnad.core.types import DType, Value, broadcast_shapes, is_inexact, real_dtype
from fnad.numpy.handles.convert import ArrayLike, apply
from fnad.primitives import logic, shapes
from fnad.primitives.linalg.matrices import as_column, require_matrices
from fnad.primitives.linalg.solves import as_more_columns
from fnad.primitives.sums import reduce_sum


def result_dtype(*operands: ArrayLike) -> DType:
    """The dtype that `numpy.linalg` gives for these operands."""
    dtypes = [x.dtype if is_inexact(x.dtype) else np.dtype(float) for x in operands]
    for dtype in dtypes:
        if dtype.char not in "fdFD":
            raise DtypeError(f"array type {dtype} is unsupported in linalg")
    return np.result_type(*dtypes)


def in_double(function: Callable[..., Any], *operands: ArrayLike, **params: Any) -> Any:
    """Apply a function of values as `numpy.linalg` would: in double precision, then rounded."""

    def widened(*values: Value) -> Any:
        dtype = result_dtype(*values)
        working = np.promote_types(dtype, float)
        result = function(*[logic.cast(x, working) for x in values], **params)

        def rounded(x: Value) -> Value:
            targets = {"f": real_dtype(dtype), "c": np.result_type(dtype, 1j)}
            return logic.cast(x, targets.get(x.dtype.kind, x.dtype))

        return list(map(rounded, result)) if isinstance(result, list | tuple) else rounded(result)

    return apply(widened, *operands)


def require_ndim(ndim: int, *arrays: ArrayLike) -> None:
    for x in arrays:
        if x.ndim != ndim:
            raise LinAlgError(f"{x.ndim}-dimensional array given. Array must have {ndim} axes")


def guarded(x: Value, wrong: Value, error: str, message: str) -> Value:
    """`x`, unless anything in `wrong` is true: then the class that `error` names is raised."""
    holds = logic.invert(reduce_sum(wrong, axes=tuple(range(wrong.ndim))))
    return logic.require(x, holds, error=error, message=message)


def solve_stacks(
    solver: Callable[..., Value], system: Sequence[Value], b: Value, **params: Any
) -> Value:
    """`solver(*system, b)`, where `b` is a vector or else broadcasts with the matrices.

    `system` is a stack of matrices and whatever goes with each. Right-hand sides that share a
    matrix are solved together.
    """
    a, is_vector = system[0], b.ndim == 1
    require_matrices(a, square=True)
    b = as_column(b) if is_vector else b
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ShapeError(f"a matrix of shape {a.shape} does not fit a right-hand side of {b.shape}")
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b = shapes.broadcasted(b, stack + b.shape[-2:])
    own = (1,) * (b.ndim - a.ndim) + a.shape[:-2]
    shared = [axis for axis, n in enumerate(own) if n == 1]
    kept = tuple(n for n in own if n != 1)
    system = [shapes.reshaped(x, kept + x.shape[a.ndim - 2 :]) for x in system]
    x = as_more_columns(lambda rhs: solver(*system, rhs, **params), b, shared)
    return shapes.reshaped(x, x.shape[:-1]) if is_vector else x
