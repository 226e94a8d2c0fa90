"""`numpy.emath`: functions that turn complex if any element is outside their real domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.numpy.handles.convert import ArrayLike, as_array, concrete
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast


def _is_anywhere(condition: ArrayLike) -> bool:
    cure = "Convert the argument to a complex dtype first."
    return bool(concrete(np.any(condition), "The dtype of a result of np.emath", cure))


def _widened(x: ArrayLike, is_outside: Callable[[Any], Any] = lambda x: x < 0) -> ArrayLike:
    x = as_array(x)
    if x.dtype.kind == "c" or not _is_anywhere(is_outside(x)):
        return x
    return cast(x, np.complex64 if x.dtype.char in "fbBhH" else complex)


def _register(name: str, *domain: Callable[[Any], Any]) -> None:
    implements(getattr(np.emath, name))(lambda x: getattr(np, name)(_widened(x, *domain)))


for _name in ("sqrt", "log", "log2", "log10"):
    _register(_name)
for _name in ("arccos", "arcsin", "arctanh"):
    _register(_name, lambda x: abs(x) > 1)


@implements(np.emath.logn)
def logn(n: ArrayLike, x: ArrayLike) -> ArrayLike:
    return np.log(_widened(x)) / np.log(_widened(n))


@implements(np.emath.power)
def power(x: ArrayLike, p: ArrayLike) -> ArrayLike:
    p = as_array(p)
    return np.power(_widened(x), p * 1.0 if p.dtype.kind == "i" and _is_anywhere(p < 0) else p)
