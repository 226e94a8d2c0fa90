"""Indexed updates that leave their array as it was."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.tracing import context
from fnad.core.types import is_inexact
from fnad.numpy.handles.convert import ArrayLike, handle, promotion_kind, read
from fnad.numpy.handles.indexing import set_item
from fnad.numpy.handles.known import expose
from fnad.primitives.gathering import SCATTER_MODES
from fnad.primitives.logic import common_dtype


class at:
    """`at(x)[index].set(value)` is a copy of `x` with `x[index] = value` done to it.

    `add`, `multiply`, `min` and `max` combine the old value with each new one, like `ufunc.at`: an
    index that occurs twice counts twice. `x` may be plain or traced.
    """

    def __init__(self, x: ArrayLike) -> None:
        self._array = x

    def __getitem__(self, index: Any) -> _Place:
        return _Place(self._array, index)


class _Place:
    def __init__(self, array: ArrayLike, index: Any) -> None:
        self._array, self._index = array, index

    def _updated(self, value: ArrayLike, mode: str) -> ArrayLike:
        result = handle(read(self._array))
        promoted = common_dtype(result.dtype, promotion_kind(value))
        if mode != "set" and is_inexact(promoted) and not is_inexact(result.dtype):
            # `set_item` would first cast the value to an integer, and 0.5 would become 0.
            getattr(np, SCATTER_MODES[mode]).at(result, self._index, value)
        else:
            set_item(result, self._index, value, mode)
        return expose(result) if context.trace.scope.is_plain else result

    def set(self, value: ArrayLike) -> ArrayLike:
        return self._updated(value, "set")

    def add(self, value: ArrayLike) -> ArrayLike:
        return self._updated(value, "add")

    def multiply(self, value: ArrayLike) -> ArrayLike:
        return self._updated(value, "multiply")

    def min(self, value: ArrayLike) -> ArrayLike:
        return self._updated(value, "min")

    def max(self, value: ArrayLike) -> ArrayLike:
        return self._updated(value, "max")
