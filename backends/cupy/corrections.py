"""NumPy's and SciPy's answers, for the elementwise functions whose CuPy kernels give others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive, Rule
from fnad.core.types import RealArray
from fnad.primitives import arithmetic
from fnad.primitives.elementwise import UFUNC_PRIMITIVES


def _divmod(xp: Any, x: RealArray, y: RealArray) -> tuple[RealArray, RealArray]:
    """From the exact remainder. CuPy floors the rounded quotient, so its 1.0 // 0.1 is 10."""
    rest = xp.fmod(x, y)
    borrows = (rest != 0) & (y != 0) & ((rest < 0) != (y < 0))
    quotient = xp.rint((x - rest) / y) - borrows
    return quotient, xp.where(borrows, rest + y, rest)


def _floor_divide(xp: Any, x: RealArray, y: RealArray) -> RealArray:
    if x.dtype.kind != "f":
        return xp.floor_divide(x, y)
    quotient, ratio = _divmod(xp, x, y)[0], x / y
    return xp.where(y == 0, ratio, xp.copysign(quotient, ratio))


def _remainder(xp: Any, x: RealArray, y: RealArray) -> RealArray:
    return xp.copysign(_divmod(xp, x, y)[1], y) if x.dtype.kind == "f" else xp.remainder(x, y)


def _fmod(xp: Any, x: RealArray, y: RealArray) -> RealArray:
    """CuPy's takes integers through doubles, which cannot hold them all."""
    if x.dtype.kind == "f":
        return xp.fmod(x, y)
    rest = xp.remainder(x, y)
    return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _logaddexp2(xp: Any, x: RealArray, y: RealArray) -> RealArray:
    """CuPy's adds the smaller term to 1 before it takes the logarithm, and so loses it."""
    gap = xp.where(x == y, 0, xp.absolute(x - y))  # Equal infinities have no difference.
    return xp.maximum(x, y) + xp.log1p(xp.exp2(-gap)) / math.log(2)


FORMULAS: dict[Primitive, Rule] = {
    arithmetic.floor_divide: _floor_divide,
    arithmetic.remainder: _remainder,
    arithmetic.fmod: _fmod,
    UFUNC_PRIMITIVES[np.logaddexp2]: _logaddexp2,
}

# CuPy computes these as exp(z) - 1 and log(1 + z), which lose most digits of a small z.
INACCURATE_IF_COMPLEX = frozenset({"expm1", "log1p", "accurate_log1p", "xlog1py"})


def _is_pole_of_gamma(xp: Any, x: RealArray) -> RealArray:
    return (x <= 0) & (x == xp.floor(x)) & xp.isfinite(x)


def _beta_vanishes(xp: Any, a: RealArray, b: RealArray) -> RealArray:
    """Whether only the denominator of gamma(a) gamma(b) / gamma(a + b) is infinite."""
    return _is_pole_of_gamma(xp, a + b) & ~_is_pole_of_gamma(xp, a) & ~_is_pole_of_gamma(xp, b)


def _keeping_nans(xp: Any, out: RealArray, x: RealArray, y: RealArray) -> RealArray:
    return xp.where(xp.isnan(x) | xp.isnan(y), math.nan, out)


def _unbounded(xp: Any, out: RealArray, x: RealArray) -> RealArray:
    return xp.where(xp.isnan(x) | (x == math.inf), x, out)


def _pseudo_huber(xp: Any, out: RealArray, delta: RealArray, r: RealArray) -> RealArray:
    """CuPy subtracts 1 from a root that is nearly 1, where `r` is small."""
    square = (r / delta) * (r / delta)
    is_small = (delta > 0) & (square < 1) & xp.isfinite(delta)
    return xp.where(is_small, r * r / (xp.sqrt(1 + square) + 1), out)


# By SciPy's name, what takes CuPy's result and then the real operands, and gives SciPy's result.
AT_THE_EDGES: dict[str, Rule] = {
    "beta": lambda xp, out, a, b: xp.where(_beta_vanishes(xp, a, b), 0, out),
    "betaln": lambda xp, out, a, b: xp.where(_beta_vanishes(xp, a, b), -math.inf, out),
    "expi": _unbounded,
    "exprel": _unbounded,
    "gammainc": _keeping_nans,
    "gammaincc": _keeping_nans,
    "gammasgn": lambda xp, out, x: xp.where(x == 0, xp.copysign(1, x), out),
    "pseudo_huber": _pseudo_huber,
    "xlog1py": _keeping_nans,
}
