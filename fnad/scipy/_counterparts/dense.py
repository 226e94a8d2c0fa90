"""The solvers and factorisations of `scipy.linalg` that come down to one of our primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.linalg

from fnad.core.errors import InvalidValueError, ShapeError, UnsupportedError
from fnad.core.tracing import context
from fnad.core.types import ArrayType, Value, broadcast_shapes
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, map_handles, needs_primitives
from fnad.numpy.handles.dispatch import call_numpy
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.numpy.matrix_stacks import guarded, solve_stacks
from fnad.primitives import shapes, slicing
from fnad.primitives.arithmetic import conj
from fnad.primitives.linalg import factorisations, functions, matrices, solves
from fnad.primitives.linalg.elimination import PIVOT
from fnad.primitives.logic import cast, isfinite, where
from fnad.scipy._counterparts.registry import replaces

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _scipy_unless_traced(function: _Function) -> _Function:
    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        given = (args, tuple(kwargs.values()))
        if needs_primitives(given):
            results = function(*args, **kwargs)
            for result in results if isinstance(results, tuple) else (results,):
                if isinstance(result, Array):  # SciPy's may be in C or Fortran order.
                    result._order = unknown_unless_flat(result.shape)
            return map_handles(expose, results) if context.trace.scope.is_plain else results
        return call_numpy(original, args, kwargs)

    original = getattr(scipy.linalg, function.__name__)
    replaces(original, by_name=False)(function)
    return dispatch  # type: ignore[return-value]


def _in_lapack_dtype(
    function: Callable[..., Any], *operands: ArrayLike, check_finite: bool = False
) -> Any:
    """Apply a function of values to operands in the least dtype of LAPACK's that holds them."""

    def converted(*values: Value) -> Any:
        dtype = np.result_type(np.float32, *[x.dtype for x in values])
        dtype = {"g": np.dtype(float), "G": np.dtype(complex)}.get(dtype.char, dtype)
        *others, last = [cast(x, dtype) for x in values]
        for x in (*others, last) if check_finite else ():
            message = "array must not contain infs or NaNs"
            last = guarded(last, ~isfinite(x), "InvalidValueError", message)
        return function(*others, last)

    return apply(converted, *operands)


def _at_least_2d(x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    return x if x.ndim >= 2 else x.reshape(1, x.size)


def _require_nonzero_diagonal(a: Value, b: Value) -> Value:
    return guarded(b, matrices.diagonal(a) == 0, "LinAlgError", "singular matrix")


def _transposition(trans: int | str) -> str:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InvalidValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return trans if isinstance(trans, str) else "NTC"[trans]


def _solve_with_factor(c: Value, b: Value, *, lower: bool) -> Value:
    for adjoint in (not lower, lower):
        b = solves.triangular_solve(c, b, lower=lower, adjoint=adjoint, unit=False)
    return b


def _as_assumed(a: Value, structure: str | None, lower: bool) -> Value:
    """The matrix that SciPy's `solve` sees, from the part that it reads."""
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "diagonal":
            return matrices.tril(matrices.triu(a))
        case "tridiagonal":
            return matrices.tril(matrices.triu(a, -1), 1)
        case "lower triangular":
            return matrices.tril(a)
        case "upper triangular":
            return matrices.triu(a)
        case "sym" | "symmetric":
            half = matrices.lower_half(a if lower else matrices.swapped(a))
            return half + matrices.swapped(half)
        case "her" | "hermitian":
            return matrices.hermitian_from_lower(a if lower else matrices.adjoint(a))
    raise InvalidValueError(f"{structure} is not a recognized matrix structure")


@_scipy_unless_traced
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> ArrayLike:
    """Solve `a @ x = b`. Only the part of `a` that `assume_a` and `lower` imply is read."""

    def of_values(a: Value, b: Value) -> Value:
        a, b = matrices.checked_square(a), b if b.ndim else shapes.reshaped(b, (1,))
        if transposed and a.dtype.kind == "c":
            raise UnsupportedError("SciPy's solve cannot transpose a complex matrix: pass a.T")
        if assume_a in ("pos", "positive definite"):
            factor = factorisations.cholesky_factor(a, lower=lower)
            return solve_stacks(_solve_with_factor, [factor], b, lower=lower)
        a = _as_assumed(a, assume_a, lower)
        factors = factorisations.lu(shapes.stop_gradient(a), strict=True)
        return solve_stacks(solves.solve, [a, *factors], b, adjoint=bool(transposed))

    return _in_lapack_dtype(of_values, _at_least_2d(a), b, check_finite=check_finite)


@_scipy_unless_traced
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> ArrayLike:
    """Solve `a @ x = b` with one triangle of `a`, or of its transpose ("T") or adjoint ("C")."""
    mode = _transposition(trans)
    options = {"lower": bool(lower), "adjoint": mode != "N", "unit": bool(unit_diagonal)}

    def of_values(a: Value, b: Value) -> Value:
        a = matrices.checked_square(conj(a) if mode == "T" else a)
        b = b if unit_diagonal else _require_nonzero_diagonal(a, b)
        return solve_stacks(solves.triangular_solve, [a], b, **options)

    return _in_lapack_dtype(of_values, a, b, check_finite=check_finite)


@_scipy_unless_traced
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> ArrayLike:
    """The upper Cholesky factor from the upper triangle of `a`, or the `lower` from the lower."""
    factor = functools.partial(factorisations.cholesky_factor, lower=lower)
    return _in_lapack_dtype(factor, _at_least_2d(a), check_finite=check_finite)


@_scipy_unless_traced
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[ArrayLike, bool]:
    """`(c, lower)` for `cho_solve`. One triangle of `c` is the factor, and the rest is of `a`."""

    def of_value(a: Value) -> Value:
        factor, n = factorisations.cholesky_factor(a, lower=lower), a.shape[-1]
        if lower:
            return where(matrices.in_lower(n, n), factor, a)
        return where(matrices.in_lower(n, n, -1), a, factor)

    return _in_lapack_dtype(of_value, _at_least_2d(a), check_finite=check_finite), lower


@_scipy_unless_traced
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> ArrayLike:
    """Solve `a @ x = b`, given a Cholesky factor of `a` and whether it is the lower one."""
    c, flags = c_and_lower  # For a stack, SciPy's `cho_factor` gives a flag for each matrix.
    if (lower := np.all(flags)) != np.any(flags):
        raise UnsupportedError("cho_solve takes a stack of lower or of upper factors, not both.")

    def of_values(c: Value, b: Value) -> Value:
        return solve_stacks(_solve_with_factor, [c], b, lower=bool(lower))

    return _in_lapack_dtype(of_values, c, b, check_finite=check_finite)


@_scipy_unless_traced
def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[ArrayLike, ArrayLike]:
    """`(lu, piv)` for `lu_solve`: L and U in one matrix, and the row that each was swapped with."""
    of_value = lambda a: factorisations.lu(matrices.checked_matrices(a), strict=False)
    factors, pivots = _in_lapack_dtype(of_value, a, check_finite=check_finite)
    return factors, pivots


def _solve_with_lu(factors: Value, pivots: Value, b: Value, *, adjoint: bool) -> Value:
    if adjoint:
        b = solves.solve_upper(factors, b, adjoint=True)
        b = solves.solve_lower(factors, b, adjoint=True, unit=True)
        return solves.swap_rows(pivots, b, undo=True)
    b = solves.solve_lower(factors, solves.swap_rows(pivots, b, undo=False), unit=True)
    return solves.solve_upper(factors, b)


@_scipy_unless_traced
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> ArrayLike:
    """Solve `a @ x = b` given `lu_factor(a)`, or with the transpose (1) or adjoint (2) of `a`."""
    mode = _transposition(trans)
    factors, b = _in_lapack_dtype(lambda *values: values, lu_and_piv[0], b)
    b = _in_lapack_dtype(lambda value: value, b, check_finite=check_finite)

    def of_values(factors: Value, pivots: Value, b: Value) -> Value:
        if pivots.shape != factors.shape[:-1] or pivots.dtype.kind not in "iu":
            raise ShapeError(f"{pivots.shape} {pivots.dtype} are not pivots for {factors.shape}")
        system = [conj(factors) if mode == "T" else factors, cast(pivots, PIVOT)]
        return solve_stacks(_solve_with_lu, system, b, adjoint=mode != "N")

    return apply(of_values, factors, lu_and_piv[1], b)


@_scipy_unless_traced
def expm(A: ArrayLike) -> ArrayLike:
    """The matrix exponential."""
    a = as_array(A)
    a = a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a
    a = a.astype(float) if a.dtype.kind in "biu" else a
    return _in_lapack_dtype(lambda x: functions.expm(matrices.checked_square(x)), a)


def _block_diagonal(*blocks: Value) -> Value:
    stack = broadcast_shapes(*[x.shape[:-2] for x in blocks])
    dtype, width = np.result_type(*[x.dtype for x in blocks]), sum(x.shape[-1] for x in blocks)
    strips, before = [], 0
    for block in blocks:
        m, n = block.shape[-2:]
        left, right = (
            shapes.full_like(ArrayType((*stack, m, gap), dtype), 0)
            for gap in (before, width - before - n)
        )
        middle = shapes.broadcasted(cast(block, dtype), (*stack, m, n))
        strips.append(slicing.concatenate(left, middle, right, axis=len(stack) + 1))
        before += n
    return slicing.concatenate(*strips, axis=len(stack))


@_scipy_unless_traced
def block_diag(*arrs: ArrayLike) -> ArrayLike:
    """The matrix with these blocks along its diagonal. A vector counts as a row."""
    return apply(_block_diagonal, *map(_at_least_2d, arrs))
