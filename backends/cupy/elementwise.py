"""Elementwise operations. Operands are promoted here, so that dtypes are NumPy's and SciPy's."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from fnad.backends.cupy.adapters import computed_in, here, through_host
from fnad.backends.cupy.corrections import AT_THE_EDGES, FORMULAS, INACCURATE_IF_COMPLEX
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import PYTHON_SCALARS, DType, RealArray
from fnad.primitives import digits, logic
from fnad.primitives.elementwise import UFUNC_PRIMITIVES
from fnad.primitives.special.scipy_ufuncs import ORIGINS

_REPLACED: dict[Primitive, Rule] = FORMULAS | {
    digits.spacing: through_host(digits.spacing),
    logic.where: lambda xp, condition, x, y: xp.where(here(xp, condition), x, y),
}
# These are one call of a ufunc, which takes a scalar as a parameter of its kernel.
_TAKE_SCALARS = {*UFUNC_PRIMITIVES.values()}.difference(_REPLACED) | {logic.where}


def special_ufunc(name: str) -> Any:
    """CuPy's ufunc for one of SciPy's, or None. Its plain functions take other arguments."""
    function = getattr(importlib.import_module("cupyx.scipy.special"), name.lstrip("_"), None)
    return function if hasattr(function, "types") else None


def _special(primitive: Primitive, function: Any) -> Rule:
    name, result = ORIGINS[primitive]

    def forward(xp: Any, *args: RealArray) -> RealArray:
        # SciPy too works in double precision, and rounds once.
        wide = [x.astype(np.promote_types(x.dtype, float), copy=False) for x in args]
        out = function(*wide) if result is None else function(*wide)[result]
        return AT_THE_EDGES[name](xp, out, *wide) if name in AT_THE_EDGES else out

    return forward


def kernel(primitive: Primitive) -> Rule:
    """The kernel of a primitive that has a `signature`."""
    signature, takes_scalars = primitive.signature, primitive in _TAKE_SCALARS
    assert signature
    forward, on_host = _REPLACED.get(primitive, primitive.forward), through_host(primitive)
    kinds_on_host = "c" if primitive.name in INACCURATE_IF_COMPLEX else ""
    if primitive is UFUNC_PRIMITIVES[np.nextafter]:
        kinds_on_host = "V"  # The next bfloat16 is not the next float32.
    if primitive in ORIGINS:
        if (function := special_ufunc(ORIGINS[primitive].function)) is None:
            return on_host
        forward = _special(primitive, function)
        if not any("D" in loop for loop in function.types):
            kinds_on_host = "c"

    def promoted(xp: Any, x: RealArray, dtype: DType) -> RealArray:
        if type(x) in PYTHON_SCALARS:
            x = np.array(x, dtype)
        if type(x) is not xp.ndarray and not x.shape and takes_scalars:
            return x.astype(dtype).astype(computed_in(dtype))[()]
        return here(xp, x).astype(dtype, copy=False).astype(computed_in(dtype), copy=False)

    def run(xp: Any, *args: RealArray, **params: Any) -> RealArray:
        dtypes = signature(*[type(x) if type(x) in PYTHON_SCALARS else x.dtype for x in args])
        if dtypes[0].kind in kinds_on_host:
            return on_host(xp, *args, **params)
        operands = [promoted(xp, x, dtype) for x, dtype in zip(args, dtypes)]
        return forward(xp, *operands, **params).astype(dtypes[-1], copy=False)

    return run
