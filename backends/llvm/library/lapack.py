"""Factorisations and solves in native code, through the LAPACK that SciPy ships.

The factorisations make the calls that NumPy does, on copies in Fortran's order, so that signs and
phases are NumPy's. The solves need no copies: they work on the transposed system.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.library import lapack_small
from fnad.backends.llvm.library.call import CallSite, Routine
from fnad.backends.llvm.library.lapack_calls import Matrix, StackWriter, Workspace
from fnad.core.errors import LinAlgError
from fnad.core.primitive import Primitive
from fnad.core.types import real_dtype
from fnad.primitives.linalg import determinants, factorisations, solves, spectra
from fnad.primitives.linalg.elimination import PIVOT

# LAPACK counts in 32 bits, and a workspace may hold several such matrices.
_MOST_ELEMENTS = 2**28

Body = Callable[..., None]

ROUTINES: dict[Primitive, Routine] = {}


def _for_each_matrix(
    primitive: Primitive,
    error: Callable[[], Exception] | None = None,
    only_if: Callable[..., bool] = lambda *operands: True,
) -> Callable[[Body], Body]:
    """Register `body(writer, *operands, *results, **params)`, which does one matrix of a stack."""

    def register(body: Body) -> Body:
        def emit(call: CallSite) -> bool:
            if not call.node.has_fixed_shapes:
                return False
            types = [var.type for var in (*call.node.inputs, *call.node.outputs)]
            if any(t.size == 0 or math.prod(t.shape[-2:]) > _MOST_ELEMENTS for t in types):
                return False
            if not only_if(*types[: len(call.inputs)]):
                return False
            writer = StackWriter(call)
            with writer.each() as matrices:
                body(writer, *matrices, **call.node.params)
            writer.finish(error)
            return True

        ROUTINES[primitive] = emit
        return body

    return register


@contextmanager
def _unless_done_inline(inline: Callable[..., IRValue], a: Matrix, *outs: Matrix) -> Iterator[None]:
    if lapack_small.suits(a.dtype, a.m, a.n):
        with a.pointer.function.when(inline(a, *outs), rarely=True):
            yield
    else:
        yield


@_for_each_matrix(factorisations.cholesky, partial(LinAlgError, factorisations.NOT_DEFINITE))
def _cholesky(writer: StackWriter, a: Matrix, out: Matrix) -> None:
    with _unless_done_inline(lapack_small.cholesky, a, out):
        work = writer.scratch(a.n, a.n)
        with a.places(lower=True) as place:
            work[place] = a[place]
        writer.fail_if(writer.lapack("potrf", "L", a.n, work, a.n))
        out.fill(0)
        with out.places(lower=True) as (i, j):
            out[i, j] = (i >= j).select(work[i, j], 0)


@_for_each_matrix(factorisations.lu, partial(LinAlgError, factorisations.SINGULAR))
def _lu(writer: StackWriter, a: Matrix, out: Matrix, pivots: Matrix, *, strict: bool) -> None:
    with _unless_done_inline(lapack_small.lu, a, out, pivots):
        work = writer.fortran_copy(a)
        singular = writer.lapack("getrf", a.m, a.n, work, a.m, pivots)
        if strict:
            writer.fail_if(singular)
        out.assign(work)
        with writer.function.loop(0, pivots.n) as k:
            pivots[0, k] -= 1


def _swap(writer: StackWriter, pivots: Matrix, x: Matrix, *, undo: bool) -> None:
    with writer.function.loop(0, pivots.n) as step:
        row = pivots.n - 1 - step if undo else step
        other = pivots[0, row].convert("sext", "i64")
        writer.fail_if(other.compare("uge", x.m))
        with writer.function.loop(0, x.n) as j:
            x[row, j], x[other, j] = x[other, j], x[row, j]


def _substitute(
    writer: StackWriter, a: Matrix, x: Matrix, *, lower: bool, adjoint: bool, unit: bool
) -> None:
    triangle, diagonal = "U" if lower else "L", "U" if unit else "N"
    if lapack_small.suits(a.dtype, a.m, a.n):
        lapack_small.substitute(a, x, lower=lower, adjoint=adjoint, unit=unit)
    elif x.n == 1 and a.dtype.kind == "f":
        writer.blas("trsv", triangle, "N" if adjoint else "T", diagonal, a.n, a, a.n, x, 1)
    else:
        operation = "C" if adjoint else "N"
        writer.blas("trsm", "R", triangle, operation, diagonal, x.n, x.m, 1.0, a, a.n, x, x.n)


@_for_each_matrix(solves.swap_rows, solves.bad_pivot)
def _swap_rows(writer: StackWriter, pivots: Matrix, b: Matrix, x: Matrix, *, undo: bool) -> None:
    x.assign(b)
    _swap(writer, pivots, x, undo=undo)


@_for_each_matrix(solves.triangular_solve)
def _triangular_solve(writer: StackWriter, a: Matrix, b: Matrix, x: Matrix, **flags: bool) -> None:
    x.assign(b)
    _substitute(writer, a, x, **flags)


@_for_each_matrix(solves.solve, solves.bad_pivot)
def _solve(writer: StackWriter, *matrices: Matrix, adjoint: bool) -> None:
    _, factors, pivots, b, x = matrices
    x.assign(b)
    if not adjoint:
        _swap(writer, pivots, x, undo=False)
    for lower in (not adjoint, adjoint):
        _substitute(writer, factors, x, lower=lower, adjoint=adjoint, unit=lower)
    if adjoint:
        _swap(writer, pivots, x, undo=True)


@_for_each_matrix(
    determinants.cofactors,
    only_if=lambda a, *more: not more and lapack_small.suits(a.dtype, *a.shape[-2:]),
)
def _cofactors(writer: StackWriter, a: Matrix, out: Matrix) -> None:
    factors = replace(writer.scratch(a.n, a.n), fortran=False)
    pivots = writer.scratch(1, a.n, PIVOT)
    _lu(writer, a, factors, pivots, strict=False)
    lapack_small.upper_cofactors(factors, pivots, out)
    _substitute(writer, factors, out, lower=True, adjoint=True, unit=True)
    _swap(writer, pivots, out, undo=True)


@_for_each_matrix(factorisations.qr)
def _qr(writer: StackWriter, a: Matrix, q: Matrix, r: Matrix, *, complete: bool) -> None:
    k, space = min(a.m, a.n), Workspace(a.dtype)
    work, scales = writer.fortran_copy(a, q.n), writer.scratch(k)
    writer.lapack("geqrf", a.m, a.n, work, a.m, scales, space)
    r.assign(work, lambda i, j: i <= j)
    writer.lapack(
        "ungqr" if a.dtype.kind == "c" else "orgqr", a.m, q.n, k, work, a.m, scales, space
    )
    q.assign(work)


@_for_each_matrix(spectra.eigh, partial(LinAlgError, spectra.NO_EIGENVALUES))
def _eigh(
    writer: StackWriter, a: Matrix, w: Matrix, *bases: Matrix, vectors: bool, lower: bool, **_: bool
) -> None:
    name, kinds = ("heevd", [a.dtype, w.dtype]) if a.dtype.kind == "c" else ("syevd", [a.dtype])
    work, spaces = writer.fortran_copy(a), map(Workspace, [*kinds, PIVOT])
    job, triangle = "V" if vectors else "N", "L" if lower else "U"
    writer.fail_if(writer.lapack(name, job, triangle, a.n, work, a.n, w, *spaces))
    for basis in bases:
        basis.assign(work)


def _is_finite(writer: StackWriter, a: Matrix) -> IRValue:
    """Whether `a` has no infinity. A NaN makes the routine fail."""
    finite = writer.function.variable(writer.function.constant("i1", 1))
    with a.places() as place:
        x = a[place]
        writer.fail_if(x.differs(x).any())
        finite.set(finite.get() & ~x.intrinsic("fabs").equals(math.inf).any())
    return finite.get()


@_for_each_matrix(spectra.svd, partial(LinAlgError, spectra.NO_SVD))
def _svd(
    writer: StackWriter, a: Matrix, s: Matrix, *bases: Matrix, vectors: str, **_: bool
) -> None:
    finite = _is_finite(writer, a)  # LAPACK may never return from an infinity.
    with writer.function.when(~finite, rarely=True):
        for out in (s, *bases):
            out.fill(math.nan)
    with writer.function.when(finite):
        u, vh = [writer.scratch(x.m, x.n) for x in bases] or [writer.scratch(1)] * 2
        k, spaces = s.n, [writer.scratch(8 * s.n, 1, PIVOT)]
        if a.dtype.kind == "c":
            length = k * max(5 * k + 7, 2 * max(a.m, a.n) + 2 * k + 1) if bases else 7 * k
            spaces.insert(0, writer.scratch(length, 1, real_dtype(a.dtype)))
        job = {"none": "N", "thin": "S", "full": "A"}[vectors]
        operands = a.m, a.n, writer.fortran_copy(a), a.m, s, u, u.m, vh, vh.m
        writer.fail_if(writer.lapack("gesdd", job, *operands, Workspace(a.dtype), *spaces))
        for basis, work in zip(bases, (u, vh)):
            basis.assign(work)
