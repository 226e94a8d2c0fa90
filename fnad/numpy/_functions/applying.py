"""Functions that call the user's own, on lines, axes or elements."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.types import Shape, broadcast_shapes
from fnad.numpy._functions.creation import array
from fnad.numpy._functions.views import as_shape
from fnad.numpy.handles.array import WEAK, traced_np
from fnad.numpy.handles.convert import ArrayLike, as_array, handle, is_traced, read
from fnad.numpy.handles.dispatch import call_numpy, implements


def _gathered(results: list[Any], shape: Shape, dtype: Any = None) -> ArrayLike:
    """Results as one array with `shape` in front. As in NumPy, the first decides the dtype."""
    joined = array(results, as_array(results[0]).dtype if dtype is None else dtype)
    return joined.reshape(shape + joined.shape[1:])


@implements(np.apply_along_axis, direct=True)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> ArrayLike:
    x = as_array(arr)
    axis = normalize_axis_index(axis, x.ndim)
    lines = traced_np.moveaxis(x, axis, -1)
    if 0 in (others := lines.shape[:-1]):
        raise ShapeError("Cannot apply_along_axis when any iteration dimensions are 0")
    results = [array(func1d(lines[i], *args, **kwargs)) for i in np.ndindex(others)]
    result = _gathered(results, others)
    new = range(result.ndim - len(others))
    return np.moveaxis(result, [len(others) + i for i in new], [axis + i for i in new])


@implements(np.apply_over_axes, direct=True)
def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> ArrayLike:
    x = as_array(a)
    for axis in as_shape(axes):
        axis = normalize_axis_index(axis, x.ndim)
        result = as_array(func(x, axis))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ShapeError("function is not returning an array of the correct shape")
        x = result if result.ndim == x.ndim else traced_np.expand_dims(result, axis)
    return x


@implements(np.fromfunction, direct=True)
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return function(*call_numpy(np.indices, (shape, dtype), {}), **kwargs)


@implements(np.fromiter, direct=True)
def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, *, like: Any = None) -> ArrayLike:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not is_traced(items):
        return call_numpy(np.fromiter, (items, dtype, count), {}, pure=True)
    if len(items) < count:
        raise InvalidValueError(f"iterator too short: Expected {count}, but had {len(items)}")
    result = array(items, np.dtype(dtype).base)
    if result.shape[1:] != np.dtype(dtype).shape:
        raise ShapeError("setting an array element with a sequence.")
    return result


def _core_ranks(signature: str | None, count: int) -> list[int]:
    if signature is None:
        return [0] * count
    inputs = re.findall(r"\((.*?)\)", signature.partition("->")[0])
    if len(inputs) != count:
        raise TypeError(f"wrong number of arguments: expected {len(inputs)}, got {count}")
    return [len(re.findall(r"\w+", names)) for names in inputs]


def _as_python_number(element: ArrayLike) -> ArrayLike:
    if not is_traced(element):
        return element.item()
    return handle(read(element.astype(type(element.dtype.type().item()))), WEAK)


def call_vectorized(vectorized: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a `numpy.vectorize`. It is a Python loop, as in NumPy, so the function may branch."""
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    arrays = {key: as_array(x) for key, x in given.items() if key not in vectorized.excluded}
    ranks = _core_ranks(vectorized.signature, len(arrays))
    if any(x.ndim < rank for x, rank in zip(arrays.values(), ranks)):
        raise ShapeError(f"an argument has too few axes for {vectorized.signature}")
    shape = broadcast_shapes(*[x.shape[: x.ndim - n] for x, n in zip(arrays.values(), ranks)])
    if 0 in shape or not arrays:
        empty = {key: np.empty(x.shape, x.dtype) for key, x in arrays.items()}
        return _call_with(lambda *a, **k: np.vectorize.__call__(vectorized, *a, **k), given | empty)
    for (key, x), rank in zip(arrays.items(), ranks):
        arrays[key] = traced_np.broadcast_to(x, shape + x.shape[x.ndim - rank :])
    convert = _as_python_number if vectorized.signature is None else lambda part: part
    results = [
        _call_with(vectorized.pyfunc, given | {key: convert(x[i]) for key, x in arrays.items()})
        for i in np.ndindex(shape)
    ]
    several = isinstance(results[0], tuple)
    columns = list(zip(*results)) if several else [results]
    dtypes = vectorized.otypes or [None] * len(columns)
    outputs = [_gathered(list(column), shape, dtype) for column, dtype in zip(columns, dtypes)]
    return tuple(outputs) if several else outputs[0]


def _call_with(function: Callable[..., Any], arguments: dict[Any, Any]) -> Any:
    """Call with the arguments under integer keys by position, and the others by name."""
    named = {key: value for key, value in arguments.items() if isinstance(key, str)}
    return function(*[value for key, value in arguments.items() if key not in named], **named)
