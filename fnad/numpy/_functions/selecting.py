"""Picking elements by positions or by conditions, and working out positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, IndexingError, InvalidValueError, ShapeError
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import INDEX, Shape
from fnad.numpy._functions.joining import stack
from fnad.numpy._functions.views import along, array_and_axis, as_shape
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, concrete, is_traced, read, wrap
from fnad.numpy.handles.dispatch import call_numpy, implements
from fnad.numpy.handles.selected import is_unknown_mask, positions_of
from fnad.numpy.handles.ufuncs import cast, elementwise, promote
from fnad.primitives import logic
from fnad.primitives.selecting import nonzero_positions
from fnad.primitives.shapes import replaced


def as_positions(indices: ArrayLike) -> ArrayLike:
    """Integers or booleans as an int64 handle."""
    positions = as_array(indices)
    if 0 not in positions._shape and positions.dtype.kind not in "biu":
        raise DtypeError(f"Cannot cast {positions.dtype} to an index according to the rule 'safe'")
    return as_array(cast(positions, INDEX))


def with_mode(positions: ArrayLike, length: int, mode: str) -> ArrayLike:
    """Bring positions into range by NumPy's `mode`. With "raise" they are left to be checked."""
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap', not {mode!r}")
    if mode == "raise" or (type(length) is int and length == 0):
        return positions
    if mode == "wrap":
        return positions % length
    return np.minimum(np.maximum(positions, 0), length - 1)


def _within(positions: ArrayLike, length: int, message: str) -> ArrayLike:
    holds = (positions >= 0) & (positions < length)
    return elementwise(logic.require, positions, holds, error="InvalidValueError", message=message)


@implements(np.take)
def take(
    a: ArrayLike, indices: ArrayLike, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> ArrayLike:
    x, axis = array_and_axis(a, axis)
    return x[along(axis, with_mode(as_positions(indices), x.shape[axis], mode))]


def index_along_axis(shape: Shape, indices: ArrayLike, axis: int) -> tuple[ArrayLike, ...]:
    """The index that has `indices` on `axis`, and pairs up the other axes."""
    positions = as_array(indices)
    if positions.dtype.kind not in "iu":
        raise IndexingError("`indices` must be an integer array")
    if positions.ndim != len(shape):
        raise ShapeError("`indices` and `arr` must have the same number of dimensions")
    return replaced(np.indices(replaced(shape, axis, 0), sparse=True), axis, positions)


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> ArrayLike:
    x, axis = array_and_axis(arr, axis)
    return x[index_along_axis(x.shape, indices, axis)]


@implements(np.choose)
def choose(a: ArrayLike, choices: Any, out: Any = None, mode: str = "raise") -> ArrayLike:
    count = len(choices)
    which = _within(with_mode(as_positions(a), count, mode), count, "invalid entry in choice array")
    which, *options = np.broadcast_arrays(as_array(which), *promote(*choices))
    return select([which == number for number in range(count)], options, options[0])[()]


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: ArrayLike = 0) -> ArrayLike:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidValueError("list of cases must be same length as list of conditions, not 0")
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(map(as_array, condlist), choices))):
        if condition.dtype != bool:
            raise DtypeError("invalid entry in condlist: should be boolean ndarray")
        result = np.where(condition, choice, result)
    return result


@implements(np.piecewise, direct=True)
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> ArrayLike:
    x = as_array(x)
    is_single = np.isscalar(condlist) or (x.ndim > 0 and np.ndim(condlist[0]) == 0)
    conditions = [as_array(cast(c, bool)) for c in ([condlist] if is_single else condlist)]
    if len(funclist) == (count := len(conditions)) + 1:
        conditions.append(~np.any(stack(conditions), axis=0))
    elif len(funclist) != count:
        raise InvalidValueError(f"with {count} condition(s), {count} or {count + 1} functions fit")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        if not callable(piece):
            result[condition] = piece
        elif is_traced(condition):
            # The mask is unknown, so the function gets the whole array, and must be elementwise.
            np.copyto(result, piece(x.copy(), *args, **kw), "unsafe", condition)
        elif condition.any():
            result[condition] = piece(x[condition], *args, **kw)
    return result


@implements(np.compress)
def compress(
    condition: ArrayLike, a: ArrayLike, axis: int | None = None, out: Any = None
) -> ArrayLike:
    if np.ndim(condition) != 1:
        raise ShapeError("condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> ArrayLike:
    return take(arr, flatnonzero(condition))


@implements(np.nonzero, direct=True)
def nonzero(a: ArrayLike) -> Any:
    if is_unknown_mask(mask := cast(a, bool)) and mask.shape:
        return positions_of(mask)
    if mask.ndim and isinstance(without_derivatives(read(mask)), Tracer):
        return apply(nonzero_positions, mask)
    return tuple(map(wrap, np.nonzero(concrete(mask, "np.nonzero of a scalar"))))


@implements(np.flatnonzero, direct=True)
def flatnonzero(a: ArrayLike) -> Any:
    return nonzero(as_array(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> Any:
    x = as_array(a)
    return stack(nonzero(x), 1) if x.ndim else stack(nonzero(x[None]), 1)[:, :0]


@implements(np.ix_, direct=True)
def ix_(*args: ArrayLike) -> tuple[ArrayLike, ...]:
    def mesh(axis: int, indices: ArrayLike) -> ArrayLike:
        if indices.ndim != 1:
            raise ShapeError("Cross index must be 1 dimensional")
        if indices.dtype == bool or indices.size == 0:
            (indices,) = np.nonzero(indices)
        return indices.reshape(replaced((1,) * len(args), axis, indices.size))

    return tuple(mesh(axis, as_array(indices)) for axis, indices in enumerate(args))


def _slowest_first(items: Any, order: str) -> Any:
    if order not in ("C", "F"):
        raise InvalidValueError("only 'C' or 'F' order is permitted")
    return items if order == "C" else items[::-1]


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C"
) -> ArrayLike:
    shape = as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if len(multi_index) != len(shape) or len(modes) != len(shape):
        raise ShapeError(f"multi_index and mode must be sequences of length {len(shape)}")
    flat = 0
    for indices, length, how in _slowest_first(list(zip(multi_index, shape, modes)), order):
        positions = with_mode(as_positions(indices), length, how)
        flat = flat * length + _within(positions, length, "invalid entry in coordinates array")
    return flat


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: Any, order: str = "C") -> tuple[ArrayLike, ...]:
    lengths = _slowest_first(as_shape(shape), order)
    size = math.prod(lengths)
    message = f"index {{}} is out of bounds for array with size {size}"
    flat = _within(as_positions(indices), size, message)
    positions = [flat // math.prod(lengths[i + 1 :]) % n for i, n in enumerate(lengths)]
    return tuple(_slowest_first(positions, order))


def _from_shape_alone(original: Callable[..., Any]) -> None:
    @implements(original, direct=True)
    def indices_from(arr: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        return call_numpy(original, (np.broadcast_to(0, np.shape(arr)), *args), kwargs, pure=True)


_from_shape_alone(np.diag_indices_from)
_from_shape_alone(np.tril_indices_from)
_from_shape_alone(np.triu_indices_from)
