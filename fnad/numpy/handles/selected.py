"""`x[mask]` where the mask is unknown, as under jit, for `y[mask] = f(x[mask])` and its like."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import DType, Shape, Value
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, concrete
from fnad.numpy.handles.layout import UNKNOWN
from fnad.primitives import logic

MASK_CURE = (
    "Keep the shape fixed: write np.where(mask, x, 0), or x.sum(where=mask) for x[mask].sum()."
    " Only elementwise operations, stored under the same mask, need no shape."
)


class Selected(Array):
    """The elements of an array that an unknown mask selects.

    How many they are is unknown, so it has no shape or value. It keeps the whole array and the
    mask: an elementwise operation applies to the whole, and a write under the same mask is a
    `where`. Any other use raises.
    """

    _order = UNKNOWN  # The fast paths take only arrays in C order, so they pass this by.

    # For a result of `np.nonzero(mask)`, the axis of the mask whose positions it lists.
    _counts_along: int | None = None

    def __init__(self, whole: Array, mask: Value, axis: int = 0) -> None:
        """The mask covers the axes of `whole` from `axis` on."""
        self._whole, self._mask, self._axis = whole, mask, axis

    @property
    def _value(self) -> Any:  # type: ignore[override]
        return self._refuse()

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    def _refuse(self) -> Any:
        """Raise the error for a use that needs to know how many elements are selected."""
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
        """`mask`, with a check at run time that it equals the mask of this selection."""
        if mask is self._mask:
            return mask
        same = logic.equal(mask, self._mask)
        message = "Under jit and vmap, x[mask] goes only with arrays indexed by the same mask."
        return logic.require(mask, same, error="ShapeError", message=message)

    def apply(self, function: Callable[..., Any], operands: tuple[ArrayLike, ...]) -> Any:
        """An elementwise `function` of `operands`, one of which is this, by the whole arrays."""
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
            self._mask = mask
            return self
        return Selected(result, mask, self._axis)

    def __getitem__(self, index: Any) -> Selected:
        """Only the axes beside the selected one can be indexed, as in `x[mask][:, None]`."""
        items, masked = index if isinstance(index, tuple) else (index,), self._mask.ndim
        keeps = [type(x) is slice and x == slice(None) for x in items[: self._axis + 1]]
        rest = items[self._axis + 1 :]
        is_basic = all(x is None or x is ... or type(x) in (int, slice) for x in rest)
        if keeps != [True] * (self._axis + 1) or not is_basic:
            self._refuse()
        part = self._whole.__getitem__((*[slice(None)] * (self._axis + masked), *rest))
        return Selected(part, self._mask, self._axis)

    def __matmul__(self, other: object) -> Any:
        return self._refuse()

    __rmatmul__ = __imatmul__ = __matmul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature:
            self._refuse()
        return self.apply(ufunc, inputs)


# Functions other than ufuncs that work element by element, with the positions of such operands.
_ELEMENTWISE_FUNCTIONS: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((np.clip, np.where), (0, 1, 2)),
    **dict.fromkeys((np.angle, np.around, np.copy, np.imag, np.real, np.round, np.sinc), (0,)),
    **dict.fromkeys((np.array, np.interp, np.nan_to_num, np.ones_like, np.zeros_like), (0,)),
    np.full_like: (0, 1),
    np.isclose: (0, 1),
    np.polyval: (1,),
}
# The positions of the vectors that they look things up in.
_TABLES: dict[Any, tuple[int, ...]] = {np.interp: (1, 2), np.polyval: (0,)}


def call_on_selected(call: Callable[..., Any], original: Any, args: Any, kwargs: Any) -> Any:
    """`call(original, args, kwargs)`, for arguments of which some are `Selected`."""
    selected = next(x for x in args if type(x) is Selected)
    places = [i for i in _ELEMENTWISE_FUNCTIONS.get(original, ()) if i < len(args)]
    tables = _TABLES.get(original, ())
    if not places:
        selected._refuse()
    others = [x for i, x in enumerate(args) if i not in places and i not in tables]
    has_arrays = any(map(np.ndim, (*others, *kwargs.values())))
    has_arrays = has_arrays or any(np.ndim(x) > 1 for i, x in enumerate(args) if i in tables)
    is_finder = original is np.where and len(args) < 3
    if has_arrays or is_finder or not kwargs.keys().isdisjoint(("ndmin", "out", "shape")):
        selected._refuse()

    def on_wholes(*wholes: ArrayLike) -> Any:
        given = dict(zip(places, wholes))
        return call(original, tuple(given.get(i, x) for i, x in enumerate(args)), kwargs)

    return selected.apply(on_wholes, tuple(args[i] for i in places))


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
    found = [x for x in items[start:end] if type(x) is Selected and x._mask is mask]
    axes = [x._counts_along for x in found if not x._whole._version]
    after = sum(item is not None for item in items[start:])
    before = sum(item is not None for item in items[:start])
    axis = len(shape) - after if any(item is ... for item in items[:start]) else before
    if axes != list(range(mask.ndim)) or shape[axis : axis + mask.ndim] != mask.shape:
        first._refuse()
    return (*items[:start], Array(mask), *items[end:])
