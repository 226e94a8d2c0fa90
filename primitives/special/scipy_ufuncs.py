"""What the special functions share: SciPy's ufuncs as primitives, and tools for their slopes.

SciPy is imported when one of them is first used.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.core.errors import UnsupportedError
from fnad.core.primitive import Primitive, Rule
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer
from fnad.core.traits import COSTLY
from fnad.core.types import PYTHON_SCALARS, DType, RealArray, Value
from fnad.primitives.elementwise import Promotion, elementwise, signature_of
from fnad.primitives.logic import cast, isinf, where
from fnad.primitives.masks import absorbed


class Origin(NamedTuple):
    """The SciPy ufunc behind a primitive, and which result it takes if there are several."""

    function: str
    result: int | None


ORIGINS: dict[Primitive, Origin] = {}
UFUNC_MODULE = "scipy.special._ufuncs"


@functools.cache
def scipy_ufunc(name: str) -> np.ufunc:
    """The ufunc itself: `scipy.special` may wrap it, or keep it private behind a function."""
    function: np.ufunc = getattr(importlib.import_module(UFUNC_MODULE), name)
    return function


@functools.cache
def _signature(name: str) -> Promotion:
    return signature_of(scipy_ufunc(name))


def special(
    name: str,
    *derivatives: Rule | str,
    origin: Origin | None = None,
    widen: bool = True,
    expand: Rule | None = None,
    logarithmic: bool = False,
) -> Primitive:
    """The primitive for SciPy's ufunc `name`.

    `derivatives` holds, for each operand, `derivative(out, *args)`, or the operand's name if that
    derivative is lacking. With `widen` it is worked out in double precision, as SciPy's values are.
    A function is `logarithmic` if its slope in the first operand grows as a logarithm where that is
    zero. Any zero that it then meets in the chain rule outweighs it, as that of a probability does.
    """
    function, result = origin = origin or Origin(name, None)

    def forward(xp: Any, *args: RealArray) -> RealArray:
        out = scipy_ufunc(function)(*args)  # A device's backend looks it up in `ORIGINS`.
        return out if result is None else out[result]

    def slope(derivative: Rule | str, g: Value, out: Value, *args: Value) -> Value:
        if isinstance(derivative, str):
            raise lacking(function, derivative)
        dtypes = signature(*[type(x) if type(x) in PYTHON_SCALARS else x.dtype for x in args])
        dtypes = tuple(map(widened, dtypes)) if widen else dtypes
        args = tuple(map(cast, args, dtypes))
        with np.errstate(all="ignore"):  # SciPy's functions do not warn either.
            factor = derivative(out if out.dtype == dtypes[-1] else primitive(*args), *args)
            term = g * factor
            if logarithmic and derivative is derivatives[0] and isinstance(term, Tracer):
                term = absorbed(term, where(isinf(factor) & (args[0] == 0), factor, 1))
            return cast(term, out.dtype)

    signature: Promotion = lambda *kinds: _signature(function)(*kinds)
    slopes = [functools.partial(slope, derivative) for derivative in derivatives]
    primitive = elementwise(name, forward, signature, *slopes, cost=COSTLY, expand=expand)
    ORIGINS[primitive] = origin
    return primitive


def widened(dtype: DType) -> DType:
    """At least double precision, if `dtype` is inexact."""
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


def lacking(function: str, operand: str, what: str = "derivative") -> UnsupportedError:
    """The error for a derivative that we do not have."""
    name = function.lstrip("_").removeprefix("riemann_")
    problem = f"The {what} of scipy.special.{name} in `{operand}` is not supported."
    cure = f"Keep `{operand}` constant, or give it a rule with fnad.custom_function."
    return UnsupportedError(at_user_line(problem, cure))


def patched(value: Value, condition: Value, patch: Callable[..., Value], *args: Value) -> Value:
    """`value`, but `patch(*args)` where `condition` holds. That is skipped if it never does."""
    if not isinstance(condition, Tracer) and not condition.any():
        return value
    return where(condition, patch(*args), value)


def polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """By Horner's rule. There are at least two coefficients, and the lowest power comes first."""
    *lower, second, highest = coefficients
    return functools.reduce(lambda total, c: total * x + c, reversed(lower), highest * x + second)
