"""`x[mask]` where the mask is unknown, as under jit, for `y[mask] = f(x[mask])` and its like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import DType, Shape, Value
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

    # For a result of `np.nonzero(mask)`, the axis of the mask whose positions it lists.
    _counts_along: int | None = None

    def __init__(self, whole: Array, mask: Value, axis: int = 0) -> None:
        """The mask covers the axes of `whole` from `axis` on."""
        self._whole, self._mask, self._axis = whole, mask, axis

    @property
    def _value(self) -> Value:
        return self._refuse()

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    def _refuse(self) -> Any:
        name = "x[mask]" if self._counts_along is None else "np.nonzero's result"
        return concrete(self._mask, f"The shape of {name}", MASK_CURE)

    def whole_for(self, mask: Value, axis: int, rank: int) -> Array:
        """The whole array, to go with one of `rank` axes that `mask` indexes from `axis` on."""
        if (mask.shape, axis, rank) != (self._mask.shape, self._axis, self._whole.ndim):
            self._refuse()
        return self._whole

    def _beside_whole(self, x: ArrayLike) -> ArrayLike:
        """An operand that is the same for all that is selected, lined up with the whole array."""
        shape, masked = np.shape(x), self._mask.ndim
        place = len(shape) - (self._whole.ndim - self._axis - masked) - 1
        if place < 0:
            return x
        if shape[place] != 1 or place > self._axis:
            self._refuse()
        return np.reshape(x, shape[:place] + (1,) * masked + shape[place + 1 :])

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
                wholes.append(x.whole_for(mask, self._axis, rank))
                mask = mask if x._mask is self._mask else x.checked(mask)
            else:
                wholes.append(self._beside_whole(x))
        with np.errstate(all="ignore"):  # What is not selected may be anything.
            result = function(*wholes)
        if not isinstance(result, Array):
            self._refuse()
        if result is self._whole:  # It was changed in place.
            self._mask, self._counts_along = mask, None
            return self
        return Selected(result, mask, self._axis)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature:
            self._refuse()
        return self._apply(ufunc, inputs)


def is_unknown_mask(x: object) -> bool:
    """Whether `x` is a boolean array that has no plain value."""
    if type(x) is Selected or not (isinstance(x, Array) and x.dtype.kind == "b"):
        return False
    return isinstance(without_derivatives(x._peek()), Tracer)


def positions_of(mask: Array) -> tuple[Selected, ...]:
    """`np.nonzero` of an unknown mask."""
    value, found = mask._read(), []
    for axis, grid in enumerate(np.indices(mask.shape, sparse=True)):
        found.append(Selected(Array(np.broadcast_to(grid, mask.shape)), value))
        found[-1]._counts_along = axis
    return tuple(found)


def with_masks(items: tuple[Any, ...], shape: Shape) -> tuple[Any, ...]:
    """An index into `shape`, with the mask in place of the results of its `np.nonzero`."""
    start = list(map(type, items)).index(Selected)
    first = items[start]
    mask, end = first._mask, start + first._mask.ndim
    axes = [x._counts_along for x in items[start:end] if type(x) is Selected and x._mask is mask]
    after = sum(item is not None for item in items[start:])
    before = sum(item is not None for item in items[:start])
    axis = len(shape) - after if any(item is ... for item in items[:start]) else before
    if axes != list(range(mask.ndim)) or shape[axis : axis + mask.ndim] != mask.shape:
        first._refuse()
    return (*items[:start], Array(mask), *items[end:])


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._apply(getattr(Array, name), (self, *others))


for _name in (
    *operators.UNARY,
    *operators.COMPARISONS,
    *[prefix + name for name in operators.BINARY for prefix in ("", "r", "i")],
):
    setattr(Selected, f"__{_name}__", _operator(f"__{_name}__"))
