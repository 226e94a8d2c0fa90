"""The errors that Python's numbers raise, where NumPy's would wrap round or give an infinity."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core.affine import Affine
from fnad.core.staging import form_of
from fnad.core.tracing import Tracer, without_derivatives
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, promotion_kind, read
from fnad.numpy.handles.known import concrete_value
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.primitives import affine_rules, logic

# Python's integers have no limit, and these operators can overflow ours. Each function estimates
# the result in floating point, so that an overflow can raise.
_GROWING: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "pow": np.power,
    "lshift": lambda x, count: x * np.exp2(count),
}
_DIVISIONS = ("truediv", "floordiv", "mod")
# Adding less than this goes unchecked, or every counter and index would pay for a test. It could
# overflow only a number that is within this distance of 2**63.
_LARGEST_UNCHECKED_STEP = 2**32


def is_near_overflow(number: int) -> bool:
    """Whether an unchecked step could take a Python integer past 64 bits, were it hidden."""
    return 2**63 - _LARGEST_UNCHECKED_STEP <= abs(number) <= 2**63


def required(x: ArrayLike, holds: ArrayLike, error: str, message: str) -> ArrayLike:
    """`x`, with a check at run time that raises the class of `fnad.errors` named by `error`."""
    return elementwise(logic.require, x, holds, error=error, message=message)


def real_numbers(operands: Sequence[Any]) -> list[Any] | None:
    """The Python numbers that scalars stand for, unless jit or vmap hides one of them."""
    values = [without_derivatives(x._peek()) if isinstance(x, Array) else x for x in operands]
    if any(isinstance(value, Tracer) for value in values):
        return None
    return [concrete_value(x, "").item() if hasattr(x, "dtype") else x for x in values]


def with_pythons_errors(name: str, operation: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`operation(*operands)`, for the operator `name` on what stand for Python numbers."""
    is_float_power = name == "pow" and float in map(promotion_kind, operands)
    if name in _DIVISIONS or is_float_power:
        if (numbers := real_numbers(operands)) is None:
            with np.errstate(all="ignore"):
                return (_power if is_float_power else _quotient)(operation, *operands)
        # Python's own operator raises its own error.
        if type(getattr(operator, name)(*numbers)) is complex:
            operands = [cast(operands[0], complex), operands[1]]
    result = operation(*operands)
    if name in _GROWING and result.dtype.kind == "i" and not _fits(name, operands):
        estimate = _GROWING[name](*[cast(x, float) for x in operands])
        message = "A Python integer outgrew 64 bits. Make it a float, or list it in static_argnums."
        result = required(result, abs(estimate) < 2.0**63, "IntegerOverflowError", message)
    return result


def _fits(name: str, operands: Sequence[Any]) -> bool:
    """Whether the ranges of two integers show that the result needs no check."""
    forms = [form_of(x if type(x) is int else read(x)) for x in operands]
    if name == "mul":
        return _magnitude(affine_rules.product(*forms)) < 2**63
    if name not in ("add", "sub"):
        return False
    small, large = sorted(map(_magnitude, forms))
    return small < _LARGEST_UNCHECKED_STEP or small + large < 2**63


def _magnitude(form: Affine) -> int:
    return max(-form.low, form.high)


def _quotient(operation: Callable[..., Any], x: Any, y: Any) -> Any:
    nonzero = np.not_equal(y, 0)
    if not isinstance(nonzero, Array) and nonzero:
        return operation(x, y)
    return required(operation(x, y), nonzero, "DivisionByZeroError", "division by zero")


def _power(operation: Callable[..., Any], x: Any, y: Any) -> Any:
    result = operation(x, y)
    if result.dtype.kind == "c":
        return result
    exponent = (real_numbers([y]) or [None])[0]
    if exponent is None or exponent < 0:
        message = "0.0 cannot be raised to a negative power"
        holds = np.not_equal(x, 0) | ~np.less(y, 0)
        result = required(result, holds, "DivisionByZeroError", message)
    if exponent is None or exponent % 1:
        message = (
            "A negative Python float to a fractional power is complex, but this result must be"
            " real. Write complex(x) ** y."
        )
        holds = ~np.isnan(result) | np.isnan(x) | np.isnan(y)
        result = required(result, holds, "InvalidValueError", message)
    holds = ~np.isinf(result) | np.isinf(x) | np.isinf(y)
    return required(result, holds, "FloatOverflowError", "Numerical result out of range")
