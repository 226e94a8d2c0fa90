"""Elementwise operations. Operands are promoted here, so that dtypes are NumPy's and SciPy's."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from fnad.backends.cupy.adapters import computed_in, here, through_host
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import PYTHON_SCALARS, DType, RealArray
from fnad.primitives import arithmetic, digits, logic
from fnad.primitives.elementwise import UFUNC_PRIMITIVES
from fnad.primitives.special.scipy_ufuncs import ORIGINS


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


_REPLACED: dict[Primitive, Rule] = {
    arithmetic.floor_divide: _floor_divide,
    arithmetic.remainder: _remainder,
    arithmetic.fmod: _fmod,
    digits.spacing: through_host(digits.spacing),
    logic.where: lambda xp, condition, x, y: xp.where(here(xp, condition), x, y),
}
# These are one call of a ufunc, which takes a scalar as a parameter of its kernel.
_TAKE_SCALARS = {*UFUNC_PRIMITIVES.values()}.difference(_REPLACED) | {logic.where}


def special_ufunc(name: str) -> Any:
    """CuPy's ufunc for one of SciPy's, or None. Its plain functions take other arguments."""
    function = getattr(importlib.import_module("cupyx.scipy.special"), name.lstrip("_"), None)
    return function if hasattr(function, "types") else None


def _special(primitive: Primitive) -> Rule:
    name, result = ORIGINS[primitive]
    function, on_host = special_ufunc(name), through_host(primitive)
    if function is None:
        return on_host
    takes_complex = any("D" in loop for loop in function.types)

    def forward(xp: Any, *args: RealArray) -> RealArray:
        if not takes_complex and any(x.dtype.kind == "c" for x in args):
            return on_host(xp, *args)
        # SciPy too works in double precision, and rounds once.
        out = function(*[x.astype(np.promote_types(x.dtype, float), copy=False) for x in args])
        return out if result is None else out[result]

    return forward


def kernel(primitive: Primitive) -> Rule:
    """The kernel of a primitive that has a `signature`."""
    signature, takes_scalars = primitive.signature, primitive in _TAKE_SCALARS
    assert signature
    forward = _REPLACED.get(primitive, primitive.forward)
    if primitive in ORIGINS:
        forward = _special(primitive)

    def promoted(xp: Any, x: RealArray, dtype: DType) -> RealArray:
        if type(x) in PYTHON_SCALARS:
            x = np.array(x, dtype)
        if type(x) is not xp.ndarray and not x.shape and takes_scalars:
            return x.astype(dtype).astype(computed_in(dtype))[()]
        return here(xp, x).astype(dtype, copy=False).astype(computed_in(dtype), copy=False)

    def run(xp: Any, *args: RealArray, **params: Any) -> RealArray:
        dtypes = signature(*[type(x) if type(x) in PYTHON_SCALARS else x.dtype for x in args])
        operands = [promoted(xp, x, dtype) for x, dtype in zip(args, dtypes)]
        return forward(xp, *operands, **params).astype(dtypes[-1], copy=False)

    return run
