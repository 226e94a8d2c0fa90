"""LU factors and triangular solves on real arrays, which `numpy.linalg` does not expose.

SciPy's LAPACK takes one matrix at a time. A tall stack of small matrices, or a stack on a device,
is instead eliminated all at once, a row at a time. Nothing here raises for a singular matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.types import DType, RealArray

PIVOT = np.dtype(np.int32)

# Up to this many elements in a matrix, calling LAPACK costs more than the arithmetic.
_SMALL = 100


def doubtful_ratio(dtype: DType) -> float:
    """A pivot this small relative to its column might have been zero with other rounding."""
    return 1024 * float(np.finfo(dtype).eps)


def _suits_lapack(xp: Any, x: RealArray) -> bool:
    count, (m, n) = math.prod(x.shape[:-2]), x.shape[-2:]
    return xp is np and x.size > 0 and (m * max(m, n) > _SMALL or count < 8 * m)


def _routine(library: str, name: str, x: RealArray) -> Any:
    import scipy.linalg

    return getattr(getattr(scipy.linalg, library), "sdcz"["fdFD".index(x.dtype.char)] + name)


def _each(function: Callable[..., RealArray], *args: RealArray) -> RealArray:
    """Map a function that gives something of its last operand's type over the stack."""
    if args[-1].ndim == 2:
        return function(*args)
    out = np.empty(args[-1].shape, args[-1].dtype)
    for at in np.ndindex(out.shape[:-2]):
        out[at] = function(*[x[at] for x in args])
    return out


def _flat_copy(xp: Any, x: RealArray) -> RealArray:
    return xp.array(x, order="C").reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def _swap(xp: Any, stack: RealArray, row: int, others: RealArray) -> None:
    each = xp.arange(len(stack))
    stack[each, others], stack[:, row] = stack[:, row].copy(), stack[each, others]


def factor(xp: Any, a: RealArray) -> tuple[RealArray, RealArray]:
    """L and U in one matrix, and for each row in turn the row that it was swapped with."""
    steps = min(a.shape[-2:])
    pivots = xp.empty((*a.shape[:-2], steps), PIVOT)
    if _suits_lapack(xp, a):
        factors, left = np.empty(a.shape, a.dtype), list(np.ndindex(a.shape[:-2]))
    else:
        factors, left = _eliminate(xp, a, pivots), []
        # LAPACK redoes the nearly singular ones, so that we raise for the same matrices as NumPy.
        if xp is np and a.size:
            least = doubtful_ratio(a.dtype) * abs(a).max(-2)[..., :steps]
            left = list(zip(*(abs(factors.diagonal(0, -2, -1)) <= least).any(-1).nonzero()))
    for at in left:
        factors[at], pivots[at], _ = _routine("lapack", "getrf", a)(a[at])
    return factors, pivots


def _eliminate(xp: Any, a: RealArray, pivots: RealArray) -> RealArray:
    stack = _flat_copy(xp, a)
    with np.errstate(all="ignore"):
        for k in range(pivots.shape[-1]):
            column = stack[:, k:, k]
            chosen = k + (abs(column.real) + abs(column.imag)).argmax(1)
            pivots[..., k] = chosen.reshape(a.shape[:-2])
            _swap(xp, stack, k, chosen)
            column[:, 1:] /= xp.where(column[:, :1] == 0, 1, column[:, :1])
            stack[:, k + 1 :, k + 1 :] -= column[:, 1:, None] * stack[:, None, k, k + 1 :]
    return stack.reshape(a.shape)


def swap_rows(xp: Any, pivots: RealArray, b: RealArray, *, undo: bool) -> RealArray:
    stack = _flat_copy(xp, b)
    pivots = pivots.reshape(len(stack), pivots.shape[-1])
    for row in range(pivots.shape[1])[:: -1 if undo else 1]:
        _swap(xp, stack, row, pivots[:, row])
    return stack.reshape(b.shape)


def substitute(
    xp: Any, a: RealArray, b: RealArray, *, lower: bool, adjoint: bool, unit: bool
) -> RealArray:
    """Solve with one triangle of `a`."""
    if _suits_lapack(xp, b):
        trsm = _routine("blas", "trsm", a)
        # BLAS wants Fortran order, which the transposes have, so solve the transposed system.
        flags = {"side": 1, "lower": not lower, "trans_a": 2 * adjoint, "diag": unit}
        return _each(lambda matrix, rhs: trsm(1, matrix.T, rhs.T, **flags).T, a, b)
    if adjoint:
        a, lower = a.swapaxes(-1, -2).conj(), not lower
    x = xp.array(b, order="C")
    with np.errstate(all="ignore"):
        for k in range(a.shape[-1])[:: 1 if lower else -1]:
            if not unit:
                x[..., k, :] /= a[..., k, k, None]
            rest = slice(k + 1, None) if lower else slice(k)
            x[..., rest, :] -= a[..., rest, k, None] * x[..., None, k, :]
    return x


def solve_factored(
    xp: Any, factors: RealArray, pivots: RealArray, b: RealArray, *, adjoint: bool
) -> RealArray:
    if _suits_lapack(xp, b):
        getrs = _routine("lapack", "getrs", b)
        # SciPy shifts the pivots in place while it works, which other threads must not see.
        return _each(lambda *args: getrs(*args, trans=2 * adjoint)[0], factors, pivots.copy(), b)
    x = b if adjoint else swap_rows(xp, pivots, b, undo=False)
    for lower in (not adjoint, adjoint):
        x = substitute(xp, factors, x, lower=lower, adjoint=adjoint, unit=lower)
    return swap_rows(xp, pivots, x, undo=True) if adjoint else x
