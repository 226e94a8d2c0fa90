"""`math` and `cmath` on traced numbers: NumPy's values, with Python's types and Python's errors."""

from __future__ import annotations

import cmath
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.numpy.handles.operators import python_integer, python_number
from fnad.numpy.handles.python_errors import real_numbers, required
from fnad.numpy.handles.ufuncs import cast
from fnad.transforms.frontend.runtime.calls import binds, invoke
from fnad.transforms.frontend.runtime.native_calls import Call
from fnad.transforms.frontend.runtime.operands import holds_traced, see

Function = Callable[..., Any]
# What an infinity from finite operands means to Python: a pole, or an overflow.
_POLE = "InvalidValueError", "math domain error"
_OVERFLOW = "FloatOverflowError", "math range error"


def _special(name: str) -> Function:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _norm(*coordinates: Any) -> Any:
    return functools.reduce(np.hypot, coordinates[1:], abs(coordinates[0]))


def _remainder(x: Any, y: Any) -> Any:
    return x - np.rint(x / y) * y


def _numpys(*names: str) -> dict[str, Function]:
    return {name: getattr(np, name) for name in names}


# These have a value for every operand.
_TOTAL = _numpys("asinh", "atan", "atan2", "tanh", "cbrt", "copysign", "degrees", "fabs", "radians")
_TOTAL |= _numpys("isfinite", "isinf", "isnan")
_TOTAL |= {"hypot": _norm, "erf": _special("erf"), "erfc": _special("erfc")}
# These give NaN outside their domain.
_PARTIAL = _numpys("sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "fmod")
_PARTIAL |= {"remainder": _remainder}
_WITH_POLES = _numpys("log2", "log10", "log1p", "atanh")
_WITH_POLES |= {"log": _log, "lgamma": _special("gammaln")}
_GROWING = _numpys("exp", "exp2", "expm1", "sinh", "cosh", "pow") | {"gamma": _special("gamma")}


def _register(
    original: Function,
    function: Function,
    dtype: type,
    *,
    infinity: Any = None,
    has_nans: bool = False,
) -> None:
    def on_traced(*args: Any) -> Any:
        operands = [invoke(dtype, x) for x in args]
        numbers = real_numbers(operands)
        if numbers is not None:
            original(*numbers)  # To raise Python's own error.
        with np.errstate(all="ignore"):
            result = function(*[cast(x, dtype) for x in operands])
        if numbers is None and (has_nans or infinity):
            result = _checked(result, operands, infinity, has_nans)
        return python_number(result)

    binds(original)(lambda *args: (on_traced, *map(see, args)) if holds_traced(args) else None)


def _checked(result: Any, operands: list[Any], infinity: Any, has_nans: bool) -> Any:
    def any_is(test: Function) -> Any:
        return functools.reduce(np.logical_or, map(test, operands))

    if has_nans:
        result = required(result, ~np.isnan(result) | any_is(np.isnan), *_POLE)
    if infinity:
        result = required(result, ~np.isinf(result) | any_is(np.isinf), *infinity)
    return result


for _name, _function in _TOTAL.items():
    _register(getattr(math, _name), _function, float)
for _name, _function in _PARTIAL.items():
    _register(getattr(math, _name), _function, float, has_nans=True)
for _name, _function in _WITH_POLES.items():
    _register(getattr(math, _name), _function, float, infinity=_POLE, has_nans=True)
for _name, _function in _GROWING.items():
    _register(
        getattr(math, _name),
        _function,
        float,
        infinity=_OVERFLOW,
        has_nans=_name in ("pow", "gamma"),
    )
for _name, _function in (_TOTAL | _PARTIAL | _WITH_POLES | _GROWING | {"phase": np.angle}).items():
    if hasattr(cmath, _name):
        _kind = _POLE if _name in _WITH_POLES else _OVERFLOW if _name in _GROWING else None
        _register(getattr(cmath, _name), _function, complex, infinity=_kind)


def _composed(original: Function) -> Callable[[Function], None]:
    """Register a function that is written in others."""

    def register(function: Function) -> None:
        @binds(original)
        def bind_composed(*args: Any, **kwargs: Any) -> Call | None:
            is_needed = holds_traced([args, kwargs])
            return (functools.partial(function, **kwargs), *args) if is_needed else None

    return register


def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    with np.errstate(all="ignore"):
        gap = np.abs(np.subtract(a, b))
    allowed = np.maximum(rel_tol * np.maximum(np.abs(a), np.abs(b)), abs_tol)
    return python_number(np.equal(a, b) | (np.isfinite(gap) & (gap <= allowed)))


_composed(math.isclose)(_isclose)
_composed(cmath.isclose)(_isclose)
_composed(math.fsum)(lambda values: python_number(np.sum(cast(invoke(np.asarray, values), float))))
_composed(math.dist)(
    lambda p, q: invoke(math.hypot, *[a - b for a, b in zip(see(p), see(q), strict=True)])
)
_composed(math.modf)(lambda x: tuple(map(python_number, np.modf(cast(x, float)))))
_composed(math.ldexp)(lambda x, n: python_number(np.ldexp(cast(x, float), n)))
_composed(math.gcd)(lambda *args: python_integer(functools.reduce(np.gcd, args, 0)))
_composed(math.lcm)(lambda *args: python_integer(functools.reduce(np.lcm, args, 1)))
_composed(cmath.polar)(lambda z: (abs(invoke(complex, z)), invoke(cmath.phase, z)))
_composed(cmath.rect)(
    lambda r, phi: invoke(complex, r * invoke(math.cos, phi), r * invoke(math.sin, phi))
)
