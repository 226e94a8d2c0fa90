"""`x[mask]` where the mask is unknown, as under jit.

Its length is known only at run time. But `y[mask] = f(x[mask])` and its like need no such length:
an elementwise operation can apply to the whole array, and a write under the same mask is a `where`.
So the elements are gathered only for a use that needs them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from fnad.core.lengths import is_fixed
from fnad.core.tracing import Tracer, context, resume, surely_equal, without_derivatives
from fnad.core.types import DType, Shape, Value, is_inexact
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, shape_of
from fnad.numpy.handles.layout import UNKNOWN
from fnad.primitives import gathering, logic, shapes
from fnad.primitives.selecting import nonzero_positions


class Selected(Array):
    """The elements of `whole` that `mask` selects. The mask covers its axes from `axis` on."""

    _order = UNKNOWN  # The fast paths take only arrays in C order, so they pass this by.

    # For a result of `np.nonzero(mask)`, the axis of the mask whose positions it lists.
    _counts_along: int | None = None
    _gathered: Value | None = None
    # It has been written to, other than through `_whole`, which then no longer stands for it.
    _is_detached = False

    def __init__(self, whole: Array, mask: Value, axis: int = 0) -> None:
        self._whole, self._mask, self._axis, self._made_in = whole, mask, axis, context.trace

    @property
    def _value(self) -> Value:
        if self._gathered is None:
            with resume(self._made_in):  # It outlives any loop in whose body it is first used.
                self._gathered = self._gather()
        return self._gathered

    @_value.setter
    def _value(self, value: Value) -> None:
        self._gathered, self._is_detached = value, True

    @property
    def is_gathered(self) -> bool:
        return self._gathered is not None

    def _gather(self) -> Value:
        whole, mask = self._whole._read(), self._mask
        axes = tuple(range(self._axis, self._axis + mask.ndim))
        if is_inexact(whole.dtype):  # A NaN that the mask leaves out must reach no gradient.
            after = whole.ndim - 1 - axes[-1]
            whole = logic.where(shapes.reshaped(mask, mask.shape + (1,) * after), whole, 0)
        part = gathering.gather(whole, *nonzero_positions(mask), axes=axes)
        return shapes.move_axis(part, 0, self._axis)

    @property
    def dtype(self) -> DType:
        return self._whole.dtype

    @property
    def ndim(self) -> int:
        return self._whole.ndim - self._mask.ndim + 1

    def is_under(self, mask: Value, axis: int, rank: int) -> bool:
        """Whether it selects what `mask` does from `axis` on, in an array of `rank` axes."""
        return (axis, rank) == (self._axis, self._whole.ndim) and surely_equal(mask, self._mask)

    def beside_whole(self, x: ArrayLike) -> ArrayLike | None:
        """Another operand, lined up with the whole array, if that can be done."""
        if is_fused(x):
            return x._whole if x.is_under(self._mask, self._axis, self._whole.ndim) else None
        shape, masked = shape_of(x), self._mask.ndim
        place = len(shape) - (self._whole.ndim - self._axis - masked) - 1
        if not is_fixed(shape) or (place >= 0 and (shape[place] != 1 or place > self._axis)):
            return None
        return x if place < 0 else np.reshape(x, shape[:place] + (1,) * masked + shape[place + 1 :])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_elementwise = (
            method == "__call__" and not (kwargs or ufunc.signature) and ufunc.nout == 1
        )
        if is_elementwise and (fused := on_wholes(ufunc, inputs)) is not None:
            return fused
        return Array.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)


def is_fused(x: object) -> TypeGuard[Selected]:
    """Whether `x` is a selection for which its whole array can stand."""
    return type(x) is Selected and not x._is_detached


def on_wholes(function: Callable[..., Any], operands: Sequence[ArrayLike]) -> Selected | None:
    """An elementwise `function` of `operands` by the whole arrays, if they are selected alike."""
    first = next(filter(is_fused, operands), None)
    wholes = [] if first is None else list(map(first.beside_whole, operands))
    if first is None or any(whole is None for whole in wholes):
        return None
    with np.errstate(all="ignore"):  # What is not selected may be anything.
        result = function(*_harmless(first, wholes))
    if result is not first._whole:
        return Selected(result, first._mask, first._axis) if isinstance(result, Array) else None
    first._gathered, first._version = None, first._version + 1  # It was changed in place.
    return first


def _harmless(selection: Selected, wholes: list[Any]) -> list[Any]:
    """An integer that is not selected could make a power raise, if it is not the first operand."""
    after = selection._whole.ndim - selection._axis - selection._mask.ndim
    mask = Array(shapes.reshaped(selection._mask, selection._mask.shape + (1,) * after))

    def harmless(x: Any) -> Any:
        is_risky = (
            isinstance(x, Array) and x.dtype.kind == "i" and x.shape == selection._whole.shape
        )
        return np.where(mask, x, 1) if is_risky else x

    return [wholes[0], *map(harmless, wholes[1:])]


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


def call_on_selected(
    call: Callable[..., Any], original: Any, args: Any, kwargs: Any
) -> Selected | None:
    """`call(original, args, kwargs)` by the whole arrays, if the function and arguments allow."""
    places = [i for i in _ELEMENTWISE_FUNCTIONS.get(original, ()) if i < len(args)]
    tables = _TABLES.get(original, ())
    is_finder = original is np.where and len(args) < 3
    if not places or is_finder or not kwargs.keys().isdisjoint(("ndmin", "out", "shape", "copy")):
        return None
    others = [x for i, x in enumerate(args) if i not in places and i not in tables]
    if any(map(np.ndim, (*others, *kwargs.values()))):
        return None
    if any(np.ndim(x) > 1 for i, x in enumerate(args) if i in tables):
        return None

    def with_wholes(*wholes: ArrayLike) -> Any:
        given = dict(zip(places, wholes))
        return call(original, tuple(given.get(i, x) for i, x in enumerate(args)), kwargs)

    return on_wholes(with_wholes, [args[i] for i in places])


def is_unknown_mask(x: object) -> bool:
    """Whether `x` is a boolean array that has a fixed shape, but no plain value."""
    if type(x) is Selected or not (
        isinstance(x, Array) and x.dtype.kind == "b" and is_fixed(x._shape)
    ):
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
    start = next((i for i, x in enumerate(items) if is_fused(x)), None)
    if start is None:
        return items
    first = items[start]
    mask, end = first._mask, start + first._mask.ndim
    found = [x for x in items[start:end] if is_fused(x) and x._mask is mask]
    axes = [x._counts_along for x in found if not x._whole._version]
    after = sum(item is not None for item in items[start:])
    before = sum(item is not None for item in items[:start])
    axis = len(shape) - after if any(item is ... for item in items[:start]) else before
    if axes != list(range(mask.ndim)) or shape[axis : axis + mask.ndim] != mask.shape:
        return items
    return (*items[:start], Array(mask), *items[end:])
