"""Straight-line code for small real matrices, where calling LAPACK costs more than the work.

The factorisations round differently from LAPACK. So they return whether the matrix was close to
failing, and then LAPACK has the last word: which matrices raise does not depend on jit.
"""

from __future__ import annotations

import functools

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.library.lapack_calls import Matrix
from fnad.core.types import DType
from fnad.primitives.linalg.elimination import doubtful_ratio

_LARGEST = 16
_LANES = 8


def suits(dtype: DType, m: int, n: int) -> bool:
    return dtype.kind == "f" and m == n <= _LARGEST


def _store_triangle(elements: dict[tuple[int, int], IRValue], out: Matrix) -> None:
    for i in range(out.n):
        for j in range(out.n):
            out[i, j] = elements.get((i, j), elements[0, 0].like(0))


def cholesky(a: Matrix, out: Matrix) -> IRValue:
    function = a.pointer.function
    factor: dict[tuple[int, int], IRValue] = {}
    doubtful = function.constant("i1", 0)
    for j in range(a.n):
        column = [a[i, j] for i in range(j, a.n)]
        least = column[0] * doubtful_ratio(a.dtype)
        for k in range(j):
            column = [x - factor[i, k] * factor[j, k] for i, x in enumerate(column, j)]
        doubtful |= column[0].compare("ule", least)
        factor[j, j] = column[0].intrinsic("sqrt")
        factor |= {(i, j): x / factor[j, j] for i, x in enumerate(column[1:], j + 1)}
    _store_triangle(factor, out)
    return doubtful


def _larger(x: IRValue, y: IRValue) -> IRValue:
    return (y > x).select(y, x)


def _lane(row: IRValue, k: int) -> IRValue:
    return row.lane(k) if row.lanes > 1 else row


def lu(a: Matrix, out: Matrix, pivots: Matrix) -> IRValue:
    """Each row is a vector in a register, so rows are swapped by selecting."""
    function, n = a.pointer.function, a.n
    rows = [a.run(i, 0, n) for i in range(n)]
    sizes = functools.reduce(_larger, [row.intrinsic("fabs") for row in rows])
    doubtful = function.constant("i1", 0)
    for k in range(n):
        size, chosen = _lane(rows[k], k).intrinsic("fabs"), function.constant("i32", k)
        for i in range(k + 1, n):
            other = rows[i].lane(k).intrinsic("fabs")
            size, chosen = _larger(size, other), (other > size).select(i, chosen)
        doubtful |= size.compare("ule", _lane(sizes, k) * doubtful_ratio(a.dtype))
        pivots[0, k], displaced = chosen, rows[k]
        for i in range(k + 1, n):
            swapped = chosen.equals(i)
            rows[k], rows[i] = swapped.select(rows[i], rows[k]), swapped.select(displaced, rows[i])
        for i in range(k + 1, n):
            ratio = (rows[i].lane(k) / rows[k].lane(k)).splat(n)
            rest = ratio.shuffle([j + n * (j > k) for j in range(n)], rows[i] - ratio * rows[k])
            rows[i] = rows[i].shuffle([j + n * (j >= k) for j in range(n)], rest)
        out.at(k, 0).store(rows[k])
    return doubtful


def upper_cofactors(factors: Matrix, pivots: Matrix, out: Matrix) -> None:
    """The cofactors of U, signed by the pivots. It adds a row at a time, and never divides."""
    function = factors.pointer.function
    volume, zero = (function.constant(factors.element, number) for number in (1, 0))
    for k in range(factors.n):
        volume = pivots[0, k].equals(k).select(volume, -volume)
    known: dict[tuple[int, int], IRValue] = {}
    for k in range(factors.n):
        border = {
            (k, i): -sum((known[j, i] * factors[j, k] for j in range(i, k)), zero) for i in range(k)
        }
        pivot = factors[k, k]
        known = {place: x * pivot for place, x in known.items()} | border | {(k, k): volume}
        volume = volume * pivot
    _store_triangle(known, out)


def substitute(a: Matrix, x: Matrix, *, lower: bool, adjoint: bool, unit: bool) -> None:
    """Solve in place with a triangle of `a`, for several columns at once."""
    order = range(a.n)[:: 1 if lower != adjoint else -1]

    def solve_columns(start: IRValue | int, count: int) -> None:
        solved: dict[int, IRValue] = {}
        for i in order:
            row = x.run(i, start, count)
            for k, known in solved.items():
                row = row - (a[k, i] if adjoint else a[i, k]).splat(count) * known
            solved[i] = row if unit else row / a[i, i].splat(count)
        for i, row in solved.items():
            x.at(i, start).store(row)

    whole = x.n - x.n % _LANES
    if whole:
        with a.pointer.function.loop(0, whole, _LANES) as start:
            solve_columns(start, _LANES)
    if whole < x.n:
        solve_columns(whole, x.n - whole)
