"""`x[mask]` where the mask is unknown, as under jit, for `y[mask] = f(x[mask])` and its like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.types import DType, Value
from fnad.numpy._array import Array
from fnad.numpy._convert import ArrayLike, concrete
from fnad.numpy._layout import UNKNOWN
from fnad.primitives import logic, operators

MASK_CURE = (
    "Keep the shape fixed: write np.where(mask, x, 0), or x.sum(where=mask) for x[mask].sum()."
    " Only elementwise operations, stored under the same mask, need no shape."
)


class Selected(Array):
    """It has no shape or value. Elementwise operations apply to the whole array in its place."""

    _order = UNKNOWN  # Which also keeps it off the shortcuts for usual arrays.

    def __init__(self, whole: Array, mask: Value) -> None:
        self._whole, self._mask = whole, mask

    @property
    def _value(self) -> Value:
        return self._refuse()

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    def _refuse(self) -> Any:
        return concrete(self._mask, "The shape of x[mask]", MASK_CURE)

    def whole_for(self, mask: Value, rank: int) -> Array:
        """The whole array, to go with one of `rank` axes that is indexed by `mask`."""
        if mask.shape != self._mask.shape or rank != self._whole.ndim:
            self._refuse()
        return self._whole

    def checked(self, mask: Value) -> Value:
        """`mask`, which must prove to be the same as this one's."""
        if mask is self._mask:
            return mask
        same = logic.equal(mask, self._mask)
        message = "Under jit and vmap, x[mask] goes only with arrays indexed by the same mask."
        return logic.require(mask, same, error="ShapeError", message=message)

    def _apply(self, function: Callable[..., Any], operands: tuple[ArrayLike, ...]) -> Any:
        mask, rank, wholes = self._mask, self._whole.ndim, []
        for x in operands:
            if type(x) is Selected:
                wholes.append(x.whole_for(mask, rank))
                mask = mask if x._mask is self._mask else x.checked(mask)
            else:
                extra = np.shape(x)[: max(np.ndim(x) - rank + mask.ndim, 0)]
                wholes.append(x if extra in ((), (1,)) else self._refuse())
        with np.errstate(all="ignore"):  # What is not selected may be anything.
            result = function(*wholes)
        if not isinstance(result, Array):
            self._refuse()
        if result is self._whole:  # It was changed in place.
            self._mask = mask
            return self
        return Selected(result, mask)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature:
            self._refuse()
        return self._apply(ufunc, inputs)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._apply(getattr(Array, name), (self, *others))


for _name in (
    *operators.UNARY,
    *operators.COMPARISONS,
    *[prefix + name for name in operators.BINARY for prefix in ("", "r", "i")],
):
    setattr(Selected, f"__{_name}__", _operator(f"__{_name}__"))
