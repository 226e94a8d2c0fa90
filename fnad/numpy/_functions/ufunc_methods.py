"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.types import DType
from fnad.numpy._functions.joining import concatenate, stack
from fnad.numpy._functions.reductions import as_axes
from fnad.numpy._functions.views import along
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete, promotion_kind
from fnad.numpy.handles.dispatch import deliver, target_of
from fnad.numpy.handles.indexing import set_flat, set_item
from fnad.numpy.handles.ufuncs import UFUNC_METHODS, cast
from fnad.primitives.logic import common_dtype
from fnad.primitives.sums import kept_shape

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.min,
    np.logical_or: np.max,
}
_RUNNING: dict[np.ufunc, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}
_SCATTER_MODES = {np.add: "add", np.multiply: "multiply", np.minimum: "min", np.maximum: "max"}
_ASSOCIATIVE_WITHOUT_IDENTITY = (np.maximum, np.minimum, np.fmax, np.fmin, np.lcm)


def _is_associative(ufunc: np.ufunc) -> bool:
    return ufunc.identity is not None or ufunc in _ASSOCIATIVE_WITHOUT_IDENTITY


def _result_dtype(method: Any, x: ArrayLike, out: Any, *args: Any, **kwargs: Any) -> DType:
    """Try the call on a tiny array, so that NumPy checks it and chooses the dtype."""
    if kwargs["dtype"] is None and out is not None:
        common = np.result_type(out[0] if isinstance(out, tuple) else out, x.dtype)
        kwargs["dtype"] = method.__self__.resolve_dtypes((common, common, None))[-1]
    with np.errstate(all="ignore"):
        tiny = np.ones([min(n, 1) for n in x.shape], x.dtype)
        return np.asarray(method(tiny, *args, **kwargs)).dtype


def _finished(result: ArrayLike, out: Any) -> ArrayLike:
    if out is None:
        return as_array(result).copy() if result.ndim else result[()]
    out = out[0] if isinstance(out, tuple) else out
    if out.shape != result.shape:
        raise ShapeError(f"the output has shape {out.shape}, but the result {result.shape}")
    return deliver(result, out, casting="unsafe")


def _folded(ufunc: np.ufunc, rows: ArrayLike) -> ArrayLike:
    """Reduce the first axis, which is not empty."""
    if not _is_associative(ufunc):
        return functools.reduce(ufunc, rows)
    while (count := len(rows)) > 1:
        pairs = ufunc(rows[: count - 1 : 2], rows[1::2])
        rows = concatenate([pairs, rows[-1:]]) if count % 2 else pairs
    return rows[0]


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> ArrayLike:
    x = as_array(array)
    stand_ins: dict[str, Any] = {} if initial is None else {"initial": 1}
    stand_ins |= {} if where is True else {"where": np.ones((), bool)}
    dtype = _result_dtype(ufunc.reduce, x, out, axis, dtype=dtype, **stand_ins)
    x, axes = as_array(cast(x, dtype)), as_axes(axis, x.ndim)
    if initial is None and (where is not True or x.size == 0) and ufunc.identity is not None:
        initial = np.array(ufunc.identity).astype(dtype)
    if ufunc in _REDUCTIONS:
        options = {} if initial is None else {"initial": initial, "where": where}
        result = _REDUCTIONS[ufunc](x, axes, keepdims=keepdims, **options)
        return _finished(cast(result, dtype), out)
    rest = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    length = math.prod(x.shape[i] for i in axes)

    def as_rows(y: ArrayLike) -> ArrayLike:
        return np.moveaxis(y, axes, range(len(axes))).reshape(length, *rest)

    if initial is None:
        result = _folded(ufunc, as_rows(x))
    else:
        result = np.broadcast_to(as_array(cast(initial, dtype)), rest)
        if where is True:
            result = _folded(ufunc, concatenate([result[None], as_rows(x)]))
        else:
            for row, chosen in zip(as_rows(x), as_rows(np.broadcast_to(as_array(where), x.shape))):
                result = np.where(chosen, ufunc(result, row), result)
    return _finished(result.reshape(kept_shape(x.shape, axes)) if keepdims else result, out)


def accumulate(
    ufunc: np.ufunc, array: ArrayLike, axis: Any = 0, dtype: Any = None, out: Any = None
) -> ArrayLike:
    x = as_array(array)
    dtype = _result_dtype(ufunc.accumulate, x, out, axis, dtype=dtype)
    (axis,) = as_axes(axis, x.ndim)
    if ufunc in _RUNNING:
        return _finished(_RUNNING[ufunc](x, axis, dtype), out)
    rows = traced_np.moveaxis(cast(x, dtype), axis, 0)
    if _is_associative(ufunc):
        reach = 1
        while reach < len(rows):  # Each row holds the result for `reach` rows, ending with itself.
            rows = concatenate([rows[:reach], ufunc(rows[:-reach], rows[reach:])])
            reach *= 2
    elif len(rows):
        totals = [rows[0]]
        for row in rows[1:]:
            totals.append(ufunc(totals[-1], row))
        rows = stack(totals)
    return _finished(traced_np.moveaxis(rows, 0, axis), out)


def reduceat(
    ufunc: np.ufunc,
    array: ArrayLike,
    indices: ArrayLike,
    axis: int = 0,
    dtype: Any = None,
    out: Any = None,
) -> ArrayLike:
    x, starts = as_array(array), concrete(indices, "Each segment of reduceat")
    dtype = _result_dtype(ufunc.reduceat, x, out, [], axis, dtype=dtype)
    axis = normalize_axis_index(axis, x.ndim)
    lengths = np.add.reduceat(np.ones(x.shape[axis], int), starts if starts.size else [])
    x, starts = cast(x, dtype), starts.astype(int)
    # Each segment's first element, to which the later ones are then applied.
    result = x[along(axis, starts)]
    segments = np.repeat(np.arange(len(starts)), lengths - 1)
    offsets = np.arange(len(segments)) - (np.cumsum(lengths - 1) - lengths)[segments]
    at(ufunc, result, along(axis, segments), x[along(axis, starts[segments] + offsets)])
    return _finished(result, out)


def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **kwargs: Any) -> ArrayLike:
    if ufunc.nin != 2:
        raise InvalidValueError("outer product only supported for binary functions")
    x, y = as_array(a), as_array(b)
    return ufunc(x[(..., *[None] * y.ndim)], y, **kwargs)


def at(ufunc: np.ufunc, a: ArrayLike, indices: Any, /, *operands: ArrayLike) -> None:
    if len(operands) != ufunc.nin - 1 or ufunc.nout != 1:
        raise InvalidValueError(f"{ufunc.__name__}.at needs {ufunc.nin - 1} operand(s), one output")
    x = target_of(a, indices, operands)
    if common_dtype(x.dtype, *map(promotion_kind, operands)).kind == x.dtype.kind:
        if ufunc in _SCATTER_MODES:
            return set_item(x, indices, operands[0], _SCATTER_MODES[ufunc])
        if ufunc is np.subtract:
            return set_item(x, indices, np.negative(cast(operands[0], x.dtype)), "add")
    numbers = as_array(np.arange(x.size).reshape(x.shape))[indices]
    others = [np.broadcast_to(as_array(y), numbers.shape).ravel() for y in operands]
    positions = concrete(numbers, f"The index of {ufunc.__name__}.at").ravel()
    waiting = np.arange(positions.size)
    # A position may repeat. Each round applies the first waiting operation of every position.
    while waiting.size:
        now, first = np.unique(positions[waiting], return_index=True)
        set_flat(x, now, ufunc(np.take(x, now), *[y[waiting[first]] for y in others]))
        waiting = np.delete(waiting, first)
    return None


UFUNC_METHODS.update({f.__name__: f for f in (reduce, accumulate, reduceat, outer, at)})
