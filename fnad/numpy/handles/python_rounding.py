"""Python's `round` of a traced number to some digits."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fnad.numpy.handles.convert import ArrayLike, apply
from fnad.numpy.handles.operators import python_integer, python_number
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives.shapes import stop_gradient


def _halves(x: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    """Two parts of 26 bits, whose products are exact (Veltkamp)."""
    spread = x * (2.0**27 + 1)
    return (high := spread - (spread - x)), x - high


def _error_of_product(x: ArrayLike, y: ArrayLike) -> ArrayLike:
    """What `x * y` loses by rounding (Dekker)."""
    (a, b), (c, d) = _halves(x), _halves(y)
    return a * c - x * y + a * d + b * c + b * d


def python_round(number: ArrayLike, digits: int) -> Any:
    """Python rounds the exact number. NumPy scales it first, which can make a false tie."""
    digits = operator.index(digits)
    if number.dtype.kind != "f":
        if (unit := 10 ** max(-digits, 0)) > np.iinfo(np.int64).max:
            return python_integer(python_round(python_number(cast(number, float)), digits))
        quotient, rest = divmod(number + 0, unit)
        return python_number((quotient + (2 * rest + quotient % 2 > unit)) * unit)
    x, scale = apply(stop_gradient, cast(number, float)), float(f"1e{min(abs(digits), 308)}")
    with np.errstate(all="ignore"):
        if digits >= 0:
            scaled, excess = x * scale, _error_of_product(x, scale)
        else:
            scaled = x / scale
            excess = x - scaled * scale - _error_of_product(scaled, scale)
        is_false_tie = (abs(scaled - np.rint(scaled)) == 0.5) & (excess != 0)
        whole = np.where(is_false_tie, scaled + np.copysign(0.5, excess), np.rint(scaled))
        rounded = np.copysign(whole / scale if digits >= 0 else whole * scale, x)
        return python_number(np.where(abs(scaled) < 2.0**53, rounded, x)[()])
