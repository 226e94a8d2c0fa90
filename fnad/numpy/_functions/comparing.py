"""Tests of closeness, equality and the kind of a number."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import DtypeError
from fnad.core.types import broadcast_shapes
from fnad.numpy._functions.elementwise import as_operand, warn_of_dropped
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete
from fnad.numpy.handles.dispatch import implements


@implements(np.isclose)
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> ArrayLike:
    x, y, rtol, atol = map(as_operand, (a, b, rtol, atol))
    y = y * 1.0
    with np.errstate(invalid="ignore"):
        close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> ArrayLike:
    return _verdict(isclose(a, b, rtol, atol, equal_nan))


def _verdict(agreements: ArrayLike) -> ArrayLike:
    """Whether all hold: a Python bool, as NumPy gives, unless that is unknown until run time."""
    verdict = np.all(agreements)
    return bool(verdict) if type(verdict) is np.bool_ else verdict


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> ArrayLike:
    try:
        x, y = as_array(a1), as_array(a2)
    except DtypeError:  # An array that is not numeric equals no numeric one.
        return False
    if x.shape != y.shape:
        return False
    return _verdict((x == y) | (np.isnan(x) & np.isnan(y)) if equal_nan else x == y)


@implements(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> ArrayLike:
    try:
        x, y = as_array(a1), as_array(a2)
        broadcast_shapes(x.shape, y.shape)
    except (DtypeError, ValueError):
        return False
    return _verdict(x == y)


def _infinity_test(original: Any, infinity: float) -> None:
    @implements(original)
    def test(x: ArrayLike, out: Any = None) -> ArrayLike:
        if (x := as_array(x)).dtype.kind == "c":
            raise DtypeError(f"{original.__name__} is ambiguous for {x.dtype} values")
        return x == infinity


_infinity_test(np.isposinf, np.inf)
_infinity_test(np.isneginf, -np.inf)


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> ArrayLike:
    return as_array(x).imag != 0


@implements(np.isreal)
def isreal(x: ArrayLike) -> ArrayLike:
    return as_array(x).imag == 0


@implements(np.real_if_close, direct=True)
def real_if_close(a: ArrayLike, tol: float = 100) -> ArrayLike:
    x = as_array(a)
    if x.dtype.kind != "c":
        return x
    limit = tol * np.finfo(x.dtype).eps if tol > 1 else tol
    cure = "Take .real if the imaginary part is known to vanish."
    is_close = concrete(np.all(abs(x.imag) < limit), "The dtype of np.real_if_close", cure)
    if is_close:
        warn_of_dropped(x, "real_if_close drops the imaginary part", cure)
    return x.real if is_close else x
