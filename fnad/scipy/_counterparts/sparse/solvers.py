"""The solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

import fnad.numpy as fnp
from fnad.core.errors import ShapeError
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.scipy._counterparts.solving import COUNT, as_root, in_double, type_of, underivable
from fnad.scipy._counterparts.sparse.entries import Entries, numbered, picked, rearranged
from fnad.scipy._counterparts.sparse.factors import Factors, solved
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import (
    LinearSystem,
    at_root,
    conjugated,
    transposed,
    with_derivative_of,
    without_derivative,
)
from fnad.transforms.custom.traced_function import TracedFunction, traced_function
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.frontend.runtime.scipy_calls import public_name

Operator = Entries | TracedFunction


@replaces(linalg.spsolve)
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> ArrayLike:
    if sparse.issparse(b) and b.shape[1:] not in ((), (1,)):
        raise unsupported("scipy.sparse.linalg.spsolve with a sparse matrix as `b`")
    a, b = Entries.of(A), Entries.of(b).dense() if sparse.issparse(b) else fnp.asarray(b)
    a = Entries(a.pattern, a.values.astype(np.result_type(a.values.dtype, b.dtype, np.float32)))
    return Factors(a, permc_spec=permc_spec).solve(b[:, 0] if b.shape[1:] == (1,) else b)


@replaces(linalg.splu)
def _splu(A: Any, **options: Any) -> Factors:
    return Factors(Entries.of(A), is_strict=True, **options)


@replaces(linalg.spilu)
def _spilu(A: Any, **options: Any) -> Factors:
    a, name = Entries.of(A), "scipy.sparse.linalg.spilu"
    message = f"{name} has no derivative in its matrix. Use it as a preconditioner, or use splu."
    values = without_derivative(name, a.values, message, a.values)
    return Factors(Entries(a.pattern, values), linalg.spilu, is_strict=True, **options)


@replaces(linalg.factorized)
def _factorized(A: Any) -> Any:
    return _splu(A).solve


@replaces(linalg.SuperLU.solve, by_name=False)
def _solve_with_constant(lu: Any, rhs: ArrayLike, trans: str = "N") -> ArrayLike:
    name, rhs = "SuperLU.solve", fnp.asarray(rhs)
    dtype = lu.solve(np.zeros(lu.shape[0], np.float32)).dtype

    def inverse(trans: str) -> Any:
        return lambda b: on_host(name, lambda b: lu.solve(b, trans), type_of(b), b)

    system = LinearSystem(name, None, inverse("N"), inverse("H"))
    return solved(system, rhs.astype(dtype, casting="same_kind"), trans)


@replaces(linalg.spsolve_triangular)
def _triangular(
    A: Any, b: Any, lower: bool = True, unit_diagonal: bool = False, **_: Any
) -> ArrayLike:
    def triangle(numbers: Any) -> Any:
        return (
            sparse.tril(numbers, -unit_diagonal) if lower else sparse.triu(numbers, +unit_diagonal)
        )

    a, b = Entries.of(rearranged(triangle, A)), in_double(b)
    places = np.arange(a.shape[0] * unit_diagonal)
    rows, columns = np.append(a.rows, places), np.append(a.columns, places)
    pattern = sparse.coo_array((np.ones(len(rows)), (rows, columns)), a.shape)
    values = fnp.concatenate([a.values, np.ones(len(places), b.dtype)])
    options = {"permc_spec": "NATURAL", "diag_pivot_thresh": 0}
    return Factors(Entries(pattern, values), is_strict=True, **options).solve(b)


@replaces(linalg.norm)
def _norm(x: Any, ord: Any = None) -> ArrayLike:
    numbers, values = numbered(x)
    listed = numbers.tocoo()
    sizes = Entries(listed, fnp.abs(picked([values], [1], listed.data)))
    if ord in (None, "fro"):
        return fnp.linalg.norm(sizes.values)
    if ord not in (1, np.inf):
        raise unsupported(f"scipy.sparse.linalg.norm with ord={ord}")
    sizes = sizes.transpose() if ord == 1 else sizes
    return fnp.max(sizes @ np.ones(sizes.shape[1]))


def _operator(A: Any, name: str, x: ArrayType) -> Operator:
    if isinstance(A, linalg.LinearOperator):
        return traced_function(lambda x: fnp.asarray(result_of(A.matvec, x)), name, x)
    return Entries.of(A)


def _applied(x: ArrayLike, a: Operator, *_: Any) -> ArrayLike:
    return a @ x if isinstance(a, Entries) else a(x)


def _adjoint(a: Operator, name: str, x: ArrayType) -> Operator:
    if isinstance(a, Entries):
        return a.adjoint()
    return traced_function(lambda y: conjugated(transposed(a), y), name, x)


def _iterate(solver: Any, b: ArrayLike, a: Operator, m: Operator | None, options: Any) -> Any:
    def as_scipys(operator: Operator, b: Any) -> Any:
        if isinstance(operator, Entries):
            return operator.as_scipys().tocsr()
        return linalg.LinearOperator((len(b), len(b)), operator, dtype=b.dtype)

    def run(b: Any, a: Operator, m: Operator | None, options: Any) -> Any:
        return solver(as_scipys(a, b), b, M=m and as_scipys(m, b), **options)

    return on_host(public_name(solver), run, (type_of(b), COUNT), b, a, m, options)


@replaces_each(linalg.bicgstab, linalg.cg, linalg.cgs, linalg.gcrotmk, linalg.gmres, linalg.lgmres)
@replaces_each(linalg.minres, linalg.tfqmr)
def _krylov(solver: Any, A: Any, b: Any, M: Any = None, **options: Any) -> Any:
    name, b = public_name(solver), fnp.ravel(b)
    if options.get("shift"):
        raise unsupported(f"{name} with `shift`")
    if A.shape != (len(b), len(b)):
        raise ShapeError(f"Shapes of A {A.shape} and b {b.shape} are incompatible")
    x = ArrayType(b.shape, np.result_type(A.dtype, b.dtype, np.float32))
    a, m, b = _operator(A, name, x), None if M is None else _operator(M, name, x), b.astype(x.dtype)
    # A derivative's right-hand side has a scale of its own, which an absolute tolerance ignores.
    again = {
        k: v for k, v in options.items() if k not in ("x0", "atol", "callback", "callback_type")
    }
    if not isinstance(tolerance := again.get("rtol", 1e-5), float) or tolerance <= 0:
        again["rtol"] = fnp.maximum(tolerance, np.finfo(x.dtype).eps ** 0.75)

    def inverse(r: ArrayLike, a: Operator, m: Operator | None, options: Any) -> ArrayLike:
        found, info = _iterate(solver, r, a, m, options)
        return fnp.where(info == 0, found, np.nan)

    def adjoint_inverse(r: ArrayLike, a: Operator, m: Operator | None, options: Any) -> ArrayLike:
        if solver in (linalg.cg, linalg.minres):  # They are for Hermitian matrices.
            return inverse(r, a, m, options)
        return inverse(r, _adjoint(a, name, x), m and _adjoint(m, name, x), options)

    found, info = _iterate(solver, b, a, m, options)
    found = LinearSystem(name, _applied, inverse, adjoint_inverse).attach(found, b, a, m, again)
    unless_failed = lambda x, info: x * fnp.where(info == 0, 1, np.nan)
    return with_derivative_of(name, found, unless_failed, found, info), info


def _times(matrix: Entries | None, v: ArrayLike) -> ArrayLike:
    return v if matrix is None else matrix @ v


@replaces(linalg.eigsh)
def _eigsh(
    A: Any, k: int = 6, M: Any = None, return_eigenvectors: bool = True, **options: Any
) -> Any:
    name = "scipy.sparse.linalg.eigsh"
    if any(isinstance(x, linalg.LinearOperator) for x in (A, M, *options.values())):
        raise unsupported(f"{name} with a LinearOperator")
    a, m = Entries.of(A), None if M is None else Entries.of(M)
    dtype = np.result_type(a.values.dtype, np.float32)

    def run(a: Entries, m: Entries | None, options: Any) -> Any:
        solve = functools.partial(
            linalg.eigsh, a.as_scipys().tocsr(), k, m and m.as_scipys().tocsr()
        )
        values, vectors = solve(**options)
        if not return_eigenvectors:  # They then come in another order, so the vectors follow that.
            alone = solve(return_eigenvectors=False, **options)
            return alone, vectors[:, np.argsort(values)[np.argsort(np.argsort(alone))]]
        return values, vectors

    like = ArrayType((k,), np.finfo(dtype).dtype), ArrayType((a.shape[0], k), dtype)
    values, vectors = on_host(name, run, like, a, m, options)
    if dtype.kind == "c":
        vectors = underivable(name, "complex eigenvectors", vectors, a, m)
    else:
        pairs = fnp.vstack([vectors, values])
        vectors = vmap(lambda pair: as_root(name, pair, True, _eigenpair, a, m), 1, 1)(pairs)[:-1]

    # An eigenvalue has no slope in its vector, so that its own derivative needs no solve.
    def masses(m: ArrayLike, v: ArrayLike) -> ArrayLike:
        return fnp.sum(fnp.conj(v) * _times(m, v), 0).real

    residual = lambda w, a, m, v: w * masses(m, v) - fnp.sum(fnp.conj(v) * (a @ v), 0).real
    solve = lambda w, r, a, m, v: r / masses(m, v)
    values = at_root(name, values, residual, solve, a, m, stationary=[vectors])
    return (values, vectors) if return_eigenvectors else values


def _eigenpair(pair: ArrayLike, a: Entries, m: Entries | None) -> ArrayLike:
    """Zero for an eigenvector of unit length, followed by its eigenvalue."""
    v, weighted = pair[:-1], _times(m, pair[:-1])
    return fnp.append(a @ v - pair[-1] * weighted, (1 - v @ weighted) / 2)
