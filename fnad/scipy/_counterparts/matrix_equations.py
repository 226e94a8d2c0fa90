"""The parts of `scipy.linalg` whose results solve an equation, and take derivatives from that."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

import fnad.numpy as fnp
from fnad.core.errors import ShapeError
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike, apply
from fnad.numpy.handles.known import unsupported
from fnad.primitives.linalg.functions import expm
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.transforms.autodiff.derivatives import jvp
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import LinearSystem, at_root


def in_lapack_dtype(*arrays: Any) -> list[ArrayLike]:
    """In the least dtype of LAPACK's that holds them all."""
    given = list(map(fnp.asarray, arrays))
    dtype = np.result_type(np.float32, *[x.dtype for x in given])
    return [x.astype(dtype, copy=False) for x in given]


def _matrices(*arrays: Any) -> list[ArrayLike]:
    matrices = in_lapack_dtype(*map(fnp.atleast_2d, arrays))
    if any(x.ndim > 2 for x in matrices):
        raise unsupported("A stack of matrices, unlike fnad.vmap over one,")
    return matrices


def adjoint(a: ArrayLike) -> ArrayLike:
    return fnp.conj(a).mT


def _by_scipy(function: Any, *args: Any, like: ArrayLike) -> ArrayLike:
    name = f"scipy.linalg.{getattr(function, 'func', function).__name__}"
    return on_host(name, function, ArrayType(like.shape, like.dtype), *args)


def _banded_product(x: ArrayLike, band: ArrayLike, upper: int) -> ArrayLike:
    n, x = len(x), fnp.asarray(x)
    columns = fnp.pad(
        band.reshape(*band.shape, *[1] * (x.ndim - 1)) * x,
        [(0, 0), (len(band), len(band))] + [(0, 0)] * (x.ndim - 1),
    )
    return sum(row[len(band) + upper - k :][:n] for k, row in enumerate(columns))


def _banded_adjoint(band: ArrayLike, upper: int) -> ArrayLike:
    """Each diagonal becomes the one opposite. The corners outside the matrix wrap round."""
    return fnp.conj(fnp.stack([fnp.roll(row, k - upper) for k, row in enumerate(band)][::-1]))


@replaces(linalg.solve_banded)
def solve_banded(l_and_u: Any, ab: Any, b: Any, check_finite: bool = True, **_: Any) -> ArrayLike:
    (lower, upper), (band, b) = map(int, l_and_u), in_lapack_dtype(ab, b)
    if band.shape != (lower + upper + 1, len(b)):
        raise ShapeError(f"A band of shape {band.shape} does not fit {l_and_u} and {len(b)} rows.")

    def inverse(widths: Any, arranged: Callable[..., Any], is_checked: bool = False) -> Any:
        solve = functools.partial(linalg.solve_banded, widths, check_finite=is_checked)
        return lambda b, band: _by_scipy(solve, arranged(band, upper), b, like=b)

    same, product = lambda band, _: band, lambda x, band: _banded_product(x, band, upper)
    inverses = inverse((lower, upper), same), inverse((upper, lower), _banded_adjoint)
    x = inverse((lower, upper), same, check_finite)(b, band)
    return LinearSystem("scipy.linalg.solve_banded", product, *inverses).attach(x, b, band)


@replaces(linalg.solveh_banded)
def _solveh_banded(
    ab: Any, b: Any, lower: bool = False, check_finite: bool = True, **_: Any
) -> ArrayLike:
    half, b = in_lapack_dtype(ab, b)

    def product(x: ArrayLike, half: ArrayLike) -> ArrayLike:
        other = _banded_adjoint(half, 0 if lower else len(half) - 1)
        above, below = (other, half) if lower else (half, other)
        return _banded_product(
            x, fnp.vstack([above[:-1], above[-1].real, below[1:]]), len(half) - 1
        )

    def inverse(b: ArrayLike, half: ArrayLike, is_checked: bool = False) -> ArrayLike:
        solve = functools.partial(linalg.solveh_banded, lower=lower, check_finite=is_checked)
        return _by_scipy(solve, half, b, like=b)

    system = LinearSystem("scipy.linalg.solveh_banded", product, inverse, inverse)
    return system.attach(inverse(b, half, check_finite), b, half)


def _of_any_values(solver: Any) -> Any:
    """SciPy refuses NaN, which a derivative may well hold."""

    @functools.wraps(solver)
    def solve(*args: Any) -> Any:
        return (
            solver(*args)
            if all(np.isfinite(x).all() for x in args)
            else np.full_like(args[-1], np.nan)
        )

    return solve


def _system(solver: Any, product: Callable[..., Any]) -> LinearSystem:
    """For an equation whose adjoint is the same equation with the adjoints of its matrices."""

    def inverse(q: ArrayLike, *matrices: ArrayLike) -> ArrayLike:
        return _by_scipy(_of_any_values(solver), *matrices, q, like=q)

    adjoint_inverse = lambda q, *matrices: inverse(q, *map(adjoint, matrices))
    return LinearSystem(f"scipy.linalg.{solver.__name__}", product, inverse, adjoint_inverse)


_SYLVESTER = _system(linalg.solve_sylvester, lambda x, a, b: a @ x + x @ b)
_LYAPUNOV = _system(linalg.solve_continuous_lyapunov, lambda x, a: a @ x + x @ adjoint(a))
_STEIN = _system(linalg.solve_discrete_lyapunov, lambda x, a: x - a @ x @ adjoint(a))


@replaces_each(
    linalg.solve_sylvester, linalg.solve_continuous_lyapunov, linalg.solve_discrete_lyapunov
)
def _linear_equation(solver: Any, q: Any, method: Any = None, **matrices: Any) -> ArrayLike:
    *given, q = _matrices(*(matrices[name] for name in sorted(matrices)), q)
    system = next(
        each for each in (_SYLVESTER, _LYAPUNOV, _STEIN) if each.name.endswith(solver.__name__)
    )
    x = _by_scipy(functools.partial(solver, method=method) if method else solver, *given, q, like=q)
    return system.attach(x, q, *given)


def _continuous_riccati(x: Any, a: Any, b: Any, q: Any, r: Any, s: Any) -> tuple[Any, Any]:
    """The residual, and the matrix of the closed loop."""
    gain = fnp.linalg.solve(r, adjoint(b) @ x + adjoint(s))
    return adjoint(a) @ x + x @ a - (x @ b + s) @ gain + q, a - b @ gain


def _discrete_riccati(x: Any, a: Any, b: Any, q: Any, r: Any, s: Any) -> tuple[Any, Any]:
    gain = fnp.linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a + adjoint(s))
    return x - adjoint(a) @ x @ a + (adjoint(a) @ x @ b + s) @ gain - q, a - b @ gain


@replaces_each(linalg.solve_continuous_are, linalg.solve_discrete_are)
def _riccati(
    solver: Any, a: Any, b: Any, q: Any, r: Any, s: Any = None, balanced: bool = True
) -> ArrayLike:
    is_continuous, has_cross_term = solver is linalg.solve_continuous_are, s is not None
    equation, system = (
        (_continuous_riccati, _LYAPUNOV) if is_continuous else (_discrete_riccati, _STEIN)
    )
    matrices = _matrices(
        a, b, q, r, s if has_cross_term else fnp.zeros(fnp.atleast_2d(b).shape, bool)
    )
    run = functools.wraps(solver)(
        lambda *m: solver(*m[:4], s=m[4] if has_cross_term else None, balanced=balanced)
    )
    x = _by_scipy(run, *matrices, like=matrices[0])
    # Linearised, it is the Lyapunov equation of the closed loop.
    solve = lambda x, change, *matrices: system.solve(change, adjoint(equation(x, *matrices)[1]))
    return at_root(
        f"scipy.linalg.{solver.__name__}", x, lambda *args: equation(*args)[0], solve, *matrices
    )


@replaces(linalg.sqrtm)
def _sqrtm(A: Any) -> ArrayLike:
    (a,) = _matrices(A)
    root = _by_scipy(linalg.sqrtm, a, like=a)
    solve = lambda x, r, a: _SYLVESTER.solve(r, x, x)
    return at_root("scipy.linalg.sqrtm", root, lambda x, a: x @ x - a, solve, a)


def _logm_along(direction: ArrayLike, x: ArrayLike) -> ArrayLike:
    """The derivative of `logm` at `expm(x)`: a corner of the logarithm of a block matrix."""

    @_of_any_values
    def logm(x: Any, direction: Any) -> Any:
        a, n = linalg.expm(x), len(x)
        scale = np.abs(direction).max() / np.abs(a).max() or 1
        with warnings.catch_warnings(action="ignore"):  # It warns of errors as small as 1e-13.
            return linalg.logm(np.block([[a, direction / scale], [0 * a, a]]))[:n, n:] * scale

    return _by_scipy(logm, x, direction, like=direction)


_exponential = functools.partial(apply, expm)
_EXPONENTIAL_SLOPE = LinearSystem(
    "scipy.linalg.logm",
    lambda direction, x: jvp(_exponential, (x,), (direction,))[1],
    _logm_along,
    lambda direction, x: _logm_along(direction, adjoint(x)),
)


@replaces(linalg.logm)
def _logm(A: Any) -> ArrayLike:
    (a,) = _matrices(A)
    solve = lambda x, r, a: _EXPONENTIAL_SLOPE.solve(r, x)
    residual = lambda x, a: _exponential(x) - a
    return at_root("scipy.linalg.logm", _by_scipy(linalg.logm, a, like=a), residual, solve, a)
