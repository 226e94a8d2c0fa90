"""Elementwise functions that are composed of the primitives."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError
from fnad.core.source import warn_at_user_line
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import BOOL, PYTHON_SCALARS, is_inexact
from fnad.numpy.handles.convert import (
    ArrayLike,
    as_array,
    is_traced,
    needs_primitives,
    promotion_kind,
    read,
)
from fnad.numpy.handles.dispatch import call_numpy, implements
from fnad.numpy.handles.ufuncs import cast, elementwise, implements_ufunc, promote
from fnad.primitives import arithmetic, digits, logic, signals

# The default of a parameter for which None has a meaning.
MISSING: Any = object()


def require(
    x: ArrayLike, holds: ArrayLike, message: str, error: str = "InvalidValueError"
) -> ArrayLike:
    """`x`, having checked that `holds` is true throughout. Under jit the check waits for values."""
    return elementwise(logic.require, as_array(x), as_array(holds), error=error, message=message)


def has_value(x: ArrayLike) -> bool:
    """Whether `concrete` would succeed: neither jit nor vmap hides the value of `x`."""
    return not isinstance(without_derivatives(as_array(x)._peek()), Tracer)


def warn_of_dropped(part: ArrayLike, what: str, cure: str) -> None:
    """NumPy drops a part that is zero here, and so drops any derivative that it has."""
    if np.size(part) and is_traced(part):
        message = f"{what}, and with it any derivative that it has. {cure}"
        warn_at_user_line(message)


def is_surely_false(condition: ArrayLike) -> bool:
    """Whether `condition` is known to hold nowhere, so that eager code can skip a special case."""
    value = without_derivatives(read(condition))
    return not (isinstance(value, Tracer) or value.any())


def as_operand(x: ArrayLike) -> ArrayLike:
    """`x` as something with arithmetic. Unlike `as_array`, it leaves a Python number weak."""
    return x if np.isscalar(x) else as_array(x)


def as_inexact(x: ArrayLike) -> ArrayLike:
    """`x` as an array, with integers and booleans as float64."""
    x = as_array(x)
    return x if is_inexact(x.dtype) else cast(x, float)


def _as_inputs_of(ufunc: np.ufunc, *operands: ArrayLike) -> list[ArrayLike]:
    """The operands in the dtypes that `ufunc` computes in."""
    kinds = [BOOL if kind is bool else kind for kind in map(promotion_kind, operands)]
    return list(map(cast, operands, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))))


def _composed(*ufuncs: np.ufunc) -> Any:
    """Register a function for `ufuncs`. It gets operands that are promoted already."""
    register = implements_ufunc(*ufuncs)
    return lambda body: register(lambda *operands: body(*_as_inputs_of(ufuncs[0], *operands)))


@implements(np.where, direct=True)
def where(condition: ArrayLike, x: ArrayLike = MISSING, y: ArrayLike = MISSING, /) -> ArrayLike:
    if x is MISSING and y is MISSING:
        return np.nonzero(as_array(condition))
    if y is MISSING:
        raise InvalidValueError("either both or neither of x and y should be given")
    if not needs_primitives((condition, x, y)):
        return call_numpy(np.where, (condition, x, y), {}, pure=True)
    return elementwise(logic.where, cast(condition, bool), x, y)


@implements_ufunc(np.sign)
def sign(x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    if x.dtype.kind == "c":
        # One infinite part alone gives the direction, even beside a NaN.
        across, up = np.isinf(x.real), np.isinf(x.imag)
        axis = where(across, np.sign(x.real), 0) + 1j * where(up, np.sign(x.imag), 0)
        x = where(across ^ up, axis, x)
        return elementwise(arithmetic.over_length, x, abs(x))
    return elementwise(arithmetic.sign, x)


@implements_ufunc(np.logical_not)
def logical_not(x: ArrayLike) -> ArrayLike:
    return np.invert(cast(x, bool))


def _logical(original: np.ufunc, bitwise: np.ufunc) -> None:
    implements_ufunc(original)(lambda x, y: bitwise(cast(x, bool), cast(y, bool)))


_logical(np.logical_and, np.bitwise_and)
_logical(np.logical_or, np.bitwise_or)
_logical(np.logical_xor, np.bitwise_xor)


def _ignoring_nan(original: np.ufunc, extreme: np.ufunc) -> None:
    _composed(original)(lambda x, y: where(np.isnan(y), x, where(np.isnan(x), y, extreme(x, y))))


_ignoring_nan(np.fmax, np.maximum)
_ignoring_nan(np.fmin, np.minimum)

_composed(np.positive)(lambda x: x.copy("K") if x.ndim else x[()])
_composed(np.fabs)(np.absolute)
_composed(np.float_power)(np.power)
_composed(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
_composed(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
_composed(np.heaviside)(lambda x, at_zero: where(x == 0, at_zero, np.maximum(np.sign(x), 0)))


@implements_ufunc(np.divmod)
def divmod(x: ArrayLike, y: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    return elementwise(arithmetic.floor_divide, x, y), elementwise(arithmetic.remainder, x, y)


@implements_ufunc(np.modf)
def modf(x: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    (x,) = _as_inputs_of(np.modf, x)
    return np.fmod(where(np.isinf(x), np.sign(x), x), 1), np.trunc(x)


@implements_ufunc(np.frexp)
def frexp(x: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    (x,) = _as_inputs_of(np.frexp, x)
    exponent = elementwise(digits.exponent, x)
    return np.ldexp(x, -exponent), exponent


@implements(np.clip, direct=True)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = MISSING,
    a_max: ArrayLike = MISSING,
    out: Any = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
    **options: Any,
) -> ArrayLike:
    if (a_min is MISSING) != (a_max is MISSING):
        raise ArgumentError("clip() takes both a_min and a_max, or neither. None is no bound.")
    if a_min is not MISSING and (min is not None or max is not None):
        raise ArgumentError("clip() takes either a_min and a_max, or min and max.")
    low, high = (min, max) if a_min is MISSING else (a_min, a_max)
    options = options if out is None else {"out": out, **options}
    if not needs_primitives((a, low, high, tuple(options.values()))) and out is None:
        return call_numpy(np.clip, (a, low, high), options, pure=True)
    x = as_array(a)
    if x.dtype.kind in "iu":  # A Python integer beyond the dtype's range is no bound.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if high is None:
        return np.positive(x, **options) if low is None else np.maximum(x, low, **options)
    if low is None:
        return np.minimum(x, high, **options)
    # Both steps work in the dtype of all three operands, which the first two may not give.
    if options.get("dtype") is not None:
        conversion = {name: options[name] for name in ("dtype", "casting") if name in options}
        return np.minimum(np.maximum(x, low, **conversion), high, **options)
    high_keeps_precision = is_inexact(x.dtype) and type(high) in PYTHON_SCALARS
    if not high_keeps_precision:
        x, low, high = promote(x, low, high)
    return np.minimum(np.maximum(x, low), high, **options)


def _by_parts(function: Any, z: ArrayLike) -> ArrayLike:
    return elementwise(arithmetic.make_complex, function(z.real), function(z.imag))


@implements(np.round, np.around)
def round(a: ArrayLike, decimals: int = 0, out: Any = None) -> ArrayLike:
    x, decimals = as_array(a), operator.index(decimals)
    if x.dtype.kind == "c":
        return _by_parts(lambda part: round(part, decimals), x)
    if x.dtype.kind in "iu":
        return x if decimals >= 0 else cast(round(cast(x, float), decimals), x.dtype)
    if not decimals:
        return np.rint(x)
    if x.dtype.kind == "b":
        raise DtypeError("booleans cannot be rounded to a number of decimals")
    scale = float(f"1e{abs(decimals)}")
    return np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale


@implements(np.fix)
def fix(x: ArrayLike, out: Any = None) -> ArrayLike:
    return np.trunc(as_array(x))


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> ArrayLike:
    z = as_array(z)
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.sinc)
def sinc(x: ArrayLike) -> ArrayLike:
    return elementwise(signals.sinc, as_inexact(x), order=0)


@implements(np.nan_to_num, direct=True)
def nan_to_num(
    x: ArrayLike,
    copy: bool | None = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike = None,
    neginf: ArrayLike = None,
) -> ArrayLike:
    def replaced(part: ArrayLike) -> ArrayLike:
        largest = np.nextafter(part.dtype.type(np.inf), part.dtype.type(0))
        result = part
        for is_bad, given, default in (
            (np.isnan(part), nan, 0),
            (part == np.inf, posinf, largest),
            (part == -np.inf, neginf, -largest),
        ):
            result = where(is_bad, cast(default if given is None else given, part.dtype), result)
        return result

    result = as_array(x).copy("K") if copy else as_array(x)
    if is_inexact(result.dtype):
        result[...] = _by_parts(replaced, result) if result.dtype.kind == "c" else replaced(result)
    return result if result.ndim else result[()]
