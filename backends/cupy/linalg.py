"""Linear algebra through cuSOLVER and cuBLAS, and Fourier transforms through cuFFT."""

from __future__ import annotations

import importlib
import math
import warnings
from typing import Any

import numpy as np

from fnad.backends.cupy.adapters import placed, through_host
from fnad.core.errors import LinAlgError
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import RealArray, type_of
from fnad.primitives.fft import fft
from fnad.primitives.linalg import (
    determinants,
    elimination,
    factorisations,
    functions,
    solves,
    spectra,
)


def _scipy_linalg() -> Any:
    """Imported on use, as it loads cuBLAS, which elementwise work can do without."""
    return importlib.import_module("cupyx.scipy.linalg")


def _lu(xp: Any, a: RealArray, *, strict: bool) -> list[RealArray]:
    # CuPy needs a call for each matrix, and the forward rule a step for each row. Take the fewer.
    if math.prod(a.shape[:-2]) > min(a.shape[-2:]):
        return factorisations.lu.forward(xp, a, strict=strict)  # type: ignore[no-any-return]
    factors = xp.empty(a.shape, a.dtype)
    pivots = xp.empty((*a.shape[:-2], min(a.shape[-2:])), elimination.PIVOT)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for at in np.ndindex(a.shape[:-2]):
            factors[at], pivots[at] = _scipy_linalg().lu_factor(a[at], check_finite=False)
    if strict and not factors.diagonal(0, -2, -1).all():
        raise LinAlgError(factorisations.SINGULAR)
    return [factors, pivots]


def _triangular_solve(
    xp: Any, a: RealArray, b: RealArray, *, lower: bool, adjoint: bool, unit: bool
) -> RealArray:
    if adjoint:
        a, lower = a.swapaxes(-1, -2).conj(), not lower
    return _scipy_linalg().solve_triangular(a, b, lower=lower, unit_diagonal=unit)


def _swap_rows(xp: Any, pivots: RealArray, b: RealArray, *, undo: bool) -> RealArray:
    """The swaps must be made in order, so the host composes them into one permutation."""
    pivots = xp.asnumpy(pivots)
    shape = (*b.shape[:-1], 1)
    rows = np.arange(math.prod(shape)).reshape(shape)
    order = solves.swap_rows.forward(np, pivots, rows, undo=undo)
    return b.reshape(rows.size, b.shape[-1])[xp.asarray(order[..., 0])]


def _solve(
    xp: Any, a: RealArray, factors: RealArray, pivots: RealArray, b: RealArray, *, adjoint: bool
) -> RealArray:
    x = b if adjoint else _swap_rows(xp, pivots, b, undo=False)
    for lower in (not adjoint, adjoint):
        x = _triangular_solve(xp, factors, x, lower=lower, adjoint=adjoint, unit=lower)
    return _swap_rows(xp, pivots, x, undo=True) if adjoint else x


def _expm(xp: Any, a: RealArray) -> RealArray:
    return functions.expm_of_each(_expm_by_squaring, xp, a)


def _expm_by_squaring(a: RealArray) -> RealArray:
    """CuPy gives exp(m) expm(a - m I), where m is the mean of the diagonal.

    For a stiff matrix one factor underflows and the other overflows, so m is first made small.
    """
    squarings = max(math.frexp(abs((a.diagonal() / len(a)).sum().item()))[1], 0)
    power = _scipy_linalg().expm(a * 2.0**-squarings)
    for _ in range(squarings):
        power = power @ power
    return power


def _fft(xp: Any, x: RealArray, *, kind: str, n: int, axis: int, norm: str) -> RealArray:
    if kind == "irfft":  # NumPy ignores these imaginary parts, and cuFFT requires them to be zero.
        x = x.copy()
        for frequency in (0,) if n % 2 else (0, n // 2):
            x.imag[(*[slice(None)] * axis, frequency)] = 0
    return fft.forward(xp, x, kind=kind, n=n, axis=axis, norm=norm)


def _library_call(primitive: Primitive, forward: Rule) -> Rule:
    on_gpu, on_host = placed(forward), through_host(primitive)

    def kernel(xp: Any, *args: RealArray, **params: Any) -> RealArray:
        primitive.infer(*map(type_of, args), **params)  # The libraries do not check shapes.
        if not all(x.size for x in args):
            return on_host(xp, *args, **params)
        # Without this, a factorisation that fails gives rubbish.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return on_gpu(xp, *args, **params)

    return kernel


def _with_lapack_phases(primitive: Primitive) -> Rule:
    """The derivative of a complex vector relies on its phase, which cuSOLVER does not promise."""
    on_gpu, on_host = _library_call(primitive, primitive.forward), through_host(primitive)

    def kernel(xp: Any, a: RealArray, **params: Any) -> RealArray:
        has_phases = a.dtype.kind == "c" and params["vectors"] not in (False, "none")
        return (on_host if has_phases else on_gpu)(xp, a, **params)

    return kernel


_AS_THEY_ARE = (
    determinants.cofactors,
    determinants.det,
    determinants.slogdet,
    factorisations.cholesky,
    factorisations.qr,
)
_FORWARD_RULES: dict[Primitive, Rule] = {
    **{primitive: primitive.forward for primitive in _AS_THEY_ARE},
    factorisations.lu: _lu,
    solves.triangular_solve: _triangular_solve,
    solves.swap_rows: _swap_rows,
    solves.solve: _solve,
    functions.expm: _expm,
    fft: _fft,
}

KERNELS = {primitive: _library_call(primitive, rule) for primitive, rule in _FORWARD_RULES.items()}
KERNELS |= {primitive: _with_lapack_phases(primitive) for primitive in (spectra.eigh, spectra.svd)}
KERNELS[spectra.eig] = through_host(spectra.eig)  # Its vectors always have phases.
