"""Stands in for the parts of `cupyx` that fnad uses."""

import contextlib
import contextvars
import importlib
import warnings
from types import SimpleNamespace

import numpy as np

from tests.devices.standin.arrays import contents, kernel, ufunc
from tests.devices.standin.cuda import traffic

_linalg_errors = contextvars.ContextVar("linalg", default="ignore")


@contextlib.contextmanager
def errstate(*, linalg=None):
    token = _linalg_errors.set(linalg or _linalg_errors.get())
    try:
        yield
    finally:
        _linalg_errors.reset(token)


def geterr():
    return {"linalg": _linalg_errors.get()}


def _scipy(name):
    return importlib.import_module(f"scipy.{name}")


@kernel
def _lu_factor(a, *, check_finite=True):
    if a.ndim != 2:
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    traffic.synchronisations += 1
    with warnings.catch_warnings(action="ignore"):
        factors, pivots = _scipy("linalg").lu_factor(a, check_finite=check_finite)
    if not factors.diagonal().all():
        warnings.warn("Diagonal number is exactly zero. Singular matrix.", RuntimeWarning, 2)
    return factors, pivots


@kernel
def _solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    """It takes stacks but does not broadcast them, and a zero on the diagonal is no error."""
    b = contents(b)
    if a.shape[:-1] != b.shape[:-1] or not b.size:
        raise ValueError("incompatible dimensions")
    (trsm,) = _scipy("linalg").get_blas_funcs(["trsm"], [a])
    out = np.empty_like(b)
    for at in np.ndindex(a.shape[:-2]):
        out[at] = trsm(1, a[at], b[at], lower=lower, trans_a=trans, diag=unit_diagonal)
    return out


@kernel
def _expm(a):
    if a.ndim != 2:
        raise ValueError("expected a square matrix")
    return _scipy("linalg").expm(a)


def _special(name, takes_complex):
    def function(*args):
        dtype = np.result_type(*args)
        if dtype.kind == "c" and not takes_complex:
            raise TypeError(f"Wrong type (({dtype},)) of arguments for cupyx_scipy_{name}")
        wide = dtype if dtype.char in "fdFD" else np.float64  # Even for float16.
        return getattr(_scipy("special"), name)(*[np.asarray(x, wide) for x in args])

    special = ufunc(function, name)
    special.types = [f"{char}->{char}" for char in ("fdFD" if takes_complex else "fd")]
    return special


REAL_SPECIAL = """
    beta betainc betaincinv betaln binom boxcox boxcox1p ellipk entr erf erfc erfcinv erfcx erfinv
    exp1 expi expit expn gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn i0 i0e i1 i1e
    j0 j1 k0 k0e k1 k1e kl_div log_ndtr logit ndtri poch pseudo_huber rel_entr y0 y1 zeta
"""
COMPLEX_SPECIAL = "exprel gamma log1p loggamma psi rgamma shichi sici xlog1py xlogy"

scipy = SimpleNamespace(
    linalg=SimpleNamespace(expm=_expm, lu_factor=_lu_factor, solve_triangular=_solve_triangular),
    special=SimpleNamespace(
        **{name: _special(name, False) for name in REAL_SPECIAL.split()},
        **{name: _special(name, True) for name in COMPLEX_SPECIAL.split()},
    ),
)
