"""The parts of `scipy.linalg` that `numpy.linalg` has too, with SciPy's arguments and results."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import linalg

import fnad.numpy as fnp
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike, apply
from fnad.numpy.handles.known import unsupported
from fnad.primitives.linalg import factorisations, solves
from fnad.scipy._counterparts.matrix_equations import adjoint, in_lapack_dtype
from fnad.scipy._counterparts.registry import checked, replaces, replaces_each
from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.custom.host import on_host


def _given(a: Any, check_finite: bool) -> ArrayLike:
    (a,) = in_lapack_dtype(a)
    return (
        checked(a, fnp.isfinite(a).all(), "array must not contain infs or NaNs")
        if check_finite
        else a
    )


@replaces(linalg.inv)
def _inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> ArrayLike:
    return fnp.linalg.inv(_given(a, check_finite))


@replaces(linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> ArrayLike:
    a = _given(a, check_finite)
    return fnp.linalg.det(a.astype(np.result_type(a.dtype, float)))


@replaces(linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> ArrayLike:
    return fnp.linalg.norm(_given(a, check_finite), ord, axis, keepdims)


def _phases(vectors: ArrayLike, function: Any, *args: Any) -> ArrayLike:
    """What turns each column into SciPy's, which another LAPACK routine may give another sign."""
    theirs = on_host("scipy.linalg", function, ArrayType(vectors.shape, vectors.dtype), *args)
    overlap = fnp.sum(fnp.conj(stop_gradient(vectors)) * theirs, -2, keepdims=True)
    return fnp.where(overlap == 0, 1, fnp.sign(overlap))


@replaces_each(linalg.eigh, linalg.eigvalsh)
def _eigh(
    function: Any,
    a: Any,
    b: Any = None,
    lower: bool = True,
    check_finite: bool = True,
    **options: Any,
) -> Any:
    if options.get("subset_by_value") is not None or options.get("type", 1) != 1:
        raise unsupported(f"scipy.linalg.{function.__name__} with `subset_by_value` or `type`")
    given = [_given(x, check_finite) for x in in_lapack_dtype(*([a] if b is None else [a, b]))]
    a, *others = (x if lower else adjoint(x) for x in given)
    if others:  # With b = L Lᴴ, this is the ordinary problem for L⁻¹ a L⁻ᴴ.
        inverse = fnp.linalg.inv(fnp.linalg.cholesky(others[0]))
        a = inverse @ (fnp.tril(a) + adjoint(fnp.tril(a, -1))) @ adjoint(inverse)
    first, last = (
        (0, a.shape[-1]) if options.get("subset_by_index") is None else options["subset_by_index"]
    )
    if function is linalg.eigvalsh or options.get("eigvals_only"):
        return fnp.linalg.eigvalsh(a)[..., first : last + 1]
    values, vectors = (x[..., first : last + 1] for x in fnp.linalg.eigh(a))
    vectors = adjoint(inverse) @ vectors if others else vectors
    return values, vectors * _phases(
        vectors, lambda *m: function(*m, lower=lower, **options)[1], *given
    )


@replaces_each(linalg.eigh_tridiagonal, linalg.eigvalsh_tridiagonal)
def _tridiagonal(
    function: Any, d: Any, e: Any, select: str = "a", select_range: Any = None, **options: Any
) -> Any:
    if select not in ("a", "i"):
        raise unsupported(f"scipy.linalg.{function.__name__} with select={select!r}")
    d, e = in_lapack_dtype(d, e)
    first, last = select_range if select == "i" else (0, len(d))
    values, vectors = (
        x[..., first : last + 1] for x in fnp.linalg.eigh(fnp.diag(d) + fnp.diag(e, -1))
    )
    if function is linalg.eigvalsh_tridiagonal or options.get("eigvals_only"):
        return values
    run = lambda d, e: function(d, e, select=select, select_range=select_range, **options)[1]
    return values, vectors * _phases(vectors, run, d, e)


@replaces_each(linalg.eig, linalg.eigvals)
def _eig(function: Any, a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = _given(a, check_finite)
    values, vectors = fnp.linalg.eig(a) if function is linalg.eig else (fnp.linalg.eigvals(a), None)
    values = values.astype(np.result_type(a.dtype, np.complex64))
    return values if vectors is None else (values, vectors)


@replaces(linalg.svd)
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    check_finite: bool = True,
    **options: Any,
) -> Any:
    found = fnp.linalg.svd(a := _given(a, check_finite), full_matrices, compute_uv)  # type: ignore[call-overload]
    if not compute_uv or options.get("lapack_driver", "gesdd") == "gesdd":
        return tuple(found) if compute_uv else found
    (u, s, vh), k = found, min(a.shape[-2:])
    run = lambda a: linalg.svd(a, full_matrices=False, **options)[0]
    phases = _phases(u[..., :k], run, a)

    def padded(n: int) -> ArrayLike:
        return fnp.concatenate([phases, fnp.ones((*phases.shape[:-1], n - k), phases.dtype)], -1)

    return u * padded(u.shape[-1]), s, vh * adjoint(padded(vh.shape[-2]))


@replaces(linalg.svdvals)
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> ArrayLike:
    return fnp.linalg.svdvals(_given(a, check_finite))


@replaces(linalg.qr)
def _qr(
    a: Any,
    overwrite_a: bool = False,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if mode not in ("full", "economic", "r"):
        raise unsupported(f"scipy.linalg.qr with mode={mode!r}")
    a, order = _given(a, check_finite), []
    if pivoting:
        run = lambda a: linalg.qr(a, mode="r", pivoting=True)[1]
        order = [on_host("scipy.linalg.qr", run, ArrayType(a.shape[-1:], np.dtype(np.int32)), a)]
        a = a[:, order[0]]
    q, r = fnp.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r, *order) if mode == "r" else (q, r, *order)


@replaces(linalg.lu)
def _lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    a = _given(a, check_finite)
    (m, n), (both, pivots) = (
        a.shape[-2:],
        apply(functools.partial(factorisations.lu, strict=False), a),
    )
    identity = fnp.broadcast_to(fnp.eye(m, dtype=a.dtype), (*a.shape[:-2], m, m))
    p, k = apply(solves.swap_rows, pivots, identity, undo=True).real, min(m, n)
    lower, upper = fnp.tril(both[..., :k], -1) + identity[..., :k], fnp.triu(both[..., :k, :])
    return (p @ lower, upper) if permute_l else (p, lower, upper)


@replaces(linalg.pinv)
def _pinv(a: Any, rtol: Any = None, check_finite: bool = True) -> ArrayLike:
    a = _given(a, check_finite)
    return fnp.linalg.pinv(
        a, rtol=max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    )


@replaces(linalg.lstsq)
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = (_given(x, check_finite) for x in in_lapack_dtype(a, b))
    x, residues, rank, values = fnp.linalg.lstsq(
        a, b, np.finfo(a.dtype).eps if cond is None else cond
    )
    return x, residues[0] if b.ndim == 1 and residues.shape == (1,) else residues, rank, values


@replaces_each(linalg.circulant, linalg.hankel, linalg.toeplitz)
def _structured(function: Any, c: Any, r: Any = None) -> ArrayLike:
    """SciPy makes these from strides. Run on positions, it shows where each element goes."""
    c, r = fnp.asarray(c), None if r is None else fnp.asarray(r)
    if r is None and function is not linalg.circulant:
        r = fnp.conj(c) if function is linalg.toeplitz else fnp.zeros_like(c)
    parts = [c] if r is None else [c, r]
    places = [np.arange(x.size).reshape(x.shape) + i * c.size for i, x in enumerate(parts)]
    return fnp.concatenate([x.ravel() for x in parts])[function(*places)]
