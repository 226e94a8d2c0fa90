"""Elementwise functions that are composed of the primitives."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError
from fnad.numpy._convert import ArrayLike, as_array, is_traced
from fnad.numpy._dispatch import call_numpy, implements
from fnad.numpy._ufuncs import cast, elementwise, implements_ufunc
from fnad.primitives import arithmetic, logic

_MISSING: Any = object()


@implements(np.where, direct=True)
def where(condition: ArrayLike, x: ArrayLike = _MISSING, y: ArrayLike = _MISSING, /) -> ArrayLike:
    if x is _MISSING and y is _MISSING:
        return np.nonzero(as_array(condition))
    if y is _MISSING:
        raise InvalidValueError("either both or neither of x and y should be given")
    if not is_traced((condition, x, y)):
        return call_numpy(np.where, (condition, x, y), {}, pure=True)
    return elementwise(logic.where, cast(condition, bool), x, y)


@implements_ufunc(np.positive)
def positive(x: ArrayLike) -> ArrayLike:
    return np.copy(as_array(x))[()]


@implements_ufunc(np.sign)
def sign(x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    if x.dtype.kind == "c":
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


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: Any = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
) -> ArrayLike:
    x = as_array(a)
    for bound, limit in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        if bound is not None:
            x = elementwise(
                arithmetic.maximum if limit is np.maximum else arithmetic.minimum, x, bound
            )
    return x
