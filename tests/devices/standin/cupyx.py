"""Stands in for the parts of `cupyx` that fnad uses."""

import contextlib
import contextvars
import importlib
import warnings
from types import SimpleNamespace

import numpy as np

from tests.devices.standin.arrays import adopt, contents, kernel, ufunc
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
    shift = a.diagonal().mean()
    with np.errstate(all="ignore"):
        return _scipy("linalg").expm(a - shift * np.eye(len(a), dtype=a.dtype)) * np.exp(shift)


def _nan_where_zero(out, a, b):
    return np.where((a + b <= 0) & ((a + b) % 1 == 0) & (a % 1 != 0), np.nan, out)


# What CuPy's kernels give in place of SciPy's result, `out`.
_DEPARTURES = {
    "beta": _nan_where_zero,
    "betaln": _nan_where_zero,
    "expi": lambda out, x: np.where(x == np.inf, np.nan, out),
    "exprel": lambda out, x: np.where(np.isnan(x), 1, np.where(x == np.inf, np.nan, out)),
    "gammainc": lambda out, a, x: np.where((x == 0) & np.isnan(a), 0, out),
    "gammaincc": lambda out, a, x: np.where((x == 0) & np.isnan(a), 1, out),
    "gammasgn": lambda out, x: np.where(x == 0, 1, out),
    "log1p": lambda out, z: np.log(1 + z) if np.iscomplexobj(z) else out,
    "pseudo_huber": lambda out, d, r: np.where(
        (d > 0) & (r != 0), d * d * (np.sqrt(1 + (r / d) ** 2) - 1), out
    ),
    "xlog1py": lambda out, x, y: np.where(
        x == 0, 0, x * np.log(1 + y) if np.iscomplexobj(y) else out
    ),
}


def _special(name, takes_complex):
    def function(*args):
        dtype = np.result_type(*args)
        if dtype.kind == "c" and not takes_complex:
            raise TypeError(f"Wrong type (({dtype},)) of arguments for cupyx_scipy_{name}")
        wide = dtype if dtype.char in "fdFD" else np.float64  # Even for float16.
        args = [np.asarray(x, wide) for x in args]
        out = getattr(_scipy("special"), name)(*args)
        return _DEPARTURES[name](out, *args) if name in _DEPARTURES else out

    special = ufunc(function, name)
    special.types = [f"{char}->{char}" for char in ("fdFD" if takes_complex else "fd")]
    return special


REAL_SPECIAL = """
    beta betainc betaincinv betaln binom boxcox boxcox1p ellipk entr erf erfc erfcinv erfcx erfinv
    exp1 expi expit expn gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn i0 i0e i1 i1e
    j0 j1 k0 k0e k1 k1e kl_div log_ndtr logit ndtri poch pseudo_huber rel_entr y0 y1 zeta
"""
COMPLEX_SPECIAL = "exprel gamma log1p loggamma psi rgamma shichi sici xlog1py xlogy"


class _Sparse:
    """Has no arithmetic: fnad only takes such a matrix apart, and makes one from SciPy's."""

    __array_priority__ = 101

    def __init__(self, arg1):
        if arg1.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self._pattern = getattr(_scipy("sparse"), type(self).__name__)(arg1, copy=True)
        self.data = adopt(self._pattern.data.copy())
        self.shape, self.dtype, self.format = arg1.shape, arg1.dtype, self._pattern.format

    def get(self):
        matrix = self._pattern.copy()
        matrix.data = self.data.get()
        return matrix


_SPARSE = [
    f"{form}_{kind}" for form in ("coo", "csc", "csr", "dia") for kind in ("array", "matrix")
]

scipy = SimpleNamespace(
    sparse=SimpleNamespace(
        **{
            name: type(name, (_Sparse,), {"__module__": f"cupyx.scipy.sparse._{name[:3]}"})
            for name in _SPARSE
        }
    ),
    linalg=SimpleNamespace(expm=_expm, lu_factor=_lu_factor, solve_triangular=_solve_triangular),
    special=SimpleNamespace(
        **{name: _special(name, False) for name in REAL_SPECIAL.split()},
        **{name: _special(name, True) for name in COMPLEX_SPECIAL.split()},
    ),
)
