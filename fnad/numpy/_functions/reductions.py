"""Sums, products, extremes and means over axes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fnad.core.errors import DtypeError, InvalidValueError, ShapeError
from fnad.core.lengths import is_fixed
from fnad.core.primitive import Primitive
from fnad.core.tracing import Tracer, context
from fnad.core.types import DType, Shape, is_inexact
from fnad.numpy._functions.elementwise import where as choose
from fnad.numpy.handles.array import WEAK, Array, traced_np
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, kind_of, shape_of, wrap
from fnad.numpy.handles.dispatch import IMPLEMENTATIONS, implements
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.primitives import arithmetic, reductions, shapes, sums


def as_axes(axis: Any, ndim: int, *, strict: bool = False) -> Shape:
    """NumPy's `axis` as sorted non-negative axes. Unless `strict`, a scalar may be given axis 0."""
    if axis is None or (ndim == 0 and axis in (0, -1) and not strict):
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def accumulator_dtype(x: ArrayLike, dtype: Any) -> DType:
    """The dtype of a sum or product: small integers are widened."""
    if dtype is None:
        dtype = {"b": int, "i": int, "u": np.uint}.get(x.dtype.kind, x.dtype)
    result: DType = np.dtype(dtype)
    return result


def reduce(primitive: Primitive, x: ArrayLike, axis: Any, keepdims: bool) -> ArrayLike:
    """Apply a reduction primitive with NumPy's `axis` and `keepdims`."""
    axes = as_axes(axis, x.ndim)
    if not keepdims:
        return apply(primitive, x, axes=axes)
    kept = sums.kept_shape(shape_of(x), axes)
    return apply(lambda value: shapes.reshaped(primitive(value, axes=axes), kept), x)


def _as_mask(where: ArrayLike, x: ArrayLike) -> ArrayLike:
    mask = as_array(where)
    if mask.dtype != bool and hasattr(where, "dtype"):
        raise DtypeError(f"`where` must be boolean, not {mask.dtype}")
    return np.broadcast_to(cast(mask, bool), x.shape)


def _total(original: Any, primitive: Primitive, combine: Primitive, identity: int) -> Any:
    @implements(original)
    def total(
        a: ArrayLike,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: ArrayLike = True,
    ) -> ArrayLike:
        x = as_array(a)
        if dtype is not None or x.dtype.kind != "f":
            x = cast(x, accumulator_dtype(x, dtype))
        if where is not True:
            x = choose(_as_mask(where, x), x, x.dtype.type(identity))
        result = reduce(primitive, x, axis, keepdims)
        return result if initial is None else elementwise(combine, cast(initial, x.dtype), result)

    return total


sum = _total(np.sum, sums.reduce_sum, arithmetic.add, 0)
prod = _total(np.prod, reductions.reduce_prod, arithmetic.multiply, 1)


def _extreme(
    originals: tuple[Any, ...], primitive: Primitive, combine: Primitive, loser: float
) -> Any:
    @implements(*originals)
    def extreme(
        a: ArrayLike,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: ArrayLike = True,
    ) -> ArrayLike:
        x = as_array(a)
        if initial is None:
            if where is not True:
                raise InvalidValueError("to use a where mask one has to specify 'initial'")
            return reduce(primitive, x, axis, keepdims)
        initial = cast(initial, x.dtype)
        if 0 in x._shape:
            return np.broadcast_to(initial, sum(x, axis, keepdims=keepdims).shape)
        if where is not True:
            # Tied elements share the gradient, so copies of `initial` would draw too much of it.
            x = choose(_as_mask(where, x), x, loser if x.dtype.kind == "f" else initial)
        for each in as_axes(axis, x.ndim) if not is_fixed(x._shape) else ():  # It may be empty.
            filler = loser if x.dtype.kind == "f" else initial
            x = traced_np.concatenate(
                [x, np.full(shapes.replaced(x.shape, each, 1), filler, x.dtype)], each
            )
        return elementwise(combine, reduce(primitive, x, axis, keepdims), initial)

    return extreme


max = _extreme((np.max, np.amax), reductions.reduce_max, arithmetic.maximum, -math.inf)
min = _extreme((np.min, np.amin), reductions.reduce_min, arithmetic.minimum, math.inf)


def _truth(original: Any, total: Any) -> None:
    @implements(original)
    def truth(
        a: ArrayLike,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
    ) -> ArrayLike:
        return total(a, axis, bool, None, keepdims, where=where)


_truth(np.any, sum)
_truth(np.all, prod)


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> ArrayLike:
    return sum(cast(a, bool), axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: Any = None, out: Any = None, keepdims: bool = False) -> ArrayLike:
    x = as_array(a)
    return np.subtract(np.max(x, axis, keepdims=keepdims), np.min(x, axis, keepdims=keepdims))


def count_reduced(x: ArrayLike, axis: Any, keepdims: bool = False, where: ArrayLike = True) -> Any:
    """How many elements go into each result of a reduction."""
    if where is True:
        return math.prod([x.shape[i] for i in as_axes(axis, x.ndim, strict=True)])
    return sum(_as_mask(where, x), axis, keepdims=keepdims)


def divided(total: ArrayLike, count: Any) -> ArrayLike:
    """`total / count` in the dtype of `total`, which may be too narrow to hold `count`."""
    is_narrow = total.dtype.itemsize <= 2 and kind_of(count) is WEAK
    return cast(total / (count * np.float64(1) if is_narrow else count), total.dtype)


@implements(np.mean)
def mean(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> ArrayLike:
    x = as_array(a)
    result = np.dtype(dtype or (x.dtype if is_inexact(x.dtype) else float))
    working = np.dtype(np.float32) if result.itemsize == 2 and dtype is None else result
    total = sum(x, axis, working, None, keepdims, where=where)
    return cast(divided(total, count_reduced(x, axis, keepdims, where)), result)


def _position(original: Any, primitive: Primitive) -> None:
    @implements(original)
    def position(
        a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> ArrayLike:
        x = as_array(a)
        if axis is None or x.ndim == 0:
            result = apply(primitive, x.ravel(), axis=0)
        else:
            result = apply(primitive, x, axis=normalize_axis_index(axis, x.ndim))
        kept = sums.kept_shape(x.shape, as_axes(axis, x.ndim))
        return result.reshape(kept) if keepdims else result


_position(np.argmax, reductions.argmax)
_position(np.argmin, reductions.argmin)


def _running(original: Any, standard: Any, primitive: Primitive, identity: int) -> None:
    @implements(original)
    def running(
        a: ArrayLike, axis: int | None = None, dtype: Any = None, out: Any = None
    ) -> ArrayLike:
        x = as_array(a)
        x = x.ravel() if axis is None or x.ndim == 0 else x
        along = normalize_axis_index(axis or 0, x.ndim)
        return apply(primitive, cast(x, accumulator_dtype(x, dtype)), axis=along)

    @implements(standard)
    def cumulative(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> ArrayLike:
        if axis is None and as_array(x).ndim > 1:
            raise ShapeError("For arrays which have more than one dimension `axis` is required.")
        result = running(x, axis, dtype)
        if not include_initial:
            return result
        along = normalize_axis_index(axis or 0, result.ndim)
        start = np.full(shapes.replaced(result.shape, along, 1), identity, result.dtype)
        return np.concatenate([start, result], along)


_running(np.cumsum, np.cumulative_sum, reductions.cumsum, 0)
_running(np.cumprod, np.cumulative_prod, reductions.cumprod, 1)


@functools.lru_cache(maxsize=1024)
def _reducing(shape: Shape, axis: int | Shape | None, strict: bool) -> tuple[Shape, int, Shape]:
    """A reduction's axes, the number of terms in each result, and its shape with `keepdims`."""
    axes = as_axes(axis, len(shape), strict=strict)
    return axes, math.prod(shape[i] for i in axes), sums.kept_shape(shape, axes)


def _add_shortcut(original: Any, primitive: Primitive, *, averages: bool = False) -> None:
    """Take the usual call, on a traced float array in C order, straight to the trace."""
    general = IMPLEMENTATIONS[original]

    def reduction(*args: Any, **kwargs: Any) -> ArrayLike:
        x: Any = args[0] if len(args) in (1, 2) else None
        is_usual = isinstance(x, Array) and x._order is None and kwargs.keys() <= _USUAL_KEYWORDS
        is_usual = is_usual and type(keepdims := kwargs.get("keepdims", False)) is bool
        if not (is_usual and isinstance(value := x._read(), Tracer) and value.dtype.char in "fd"):
            return general(*args, **kwargs)
        axis = args[1] if len(args) == 2 else kwargs.get("axis")
        if not (axis is None or type(axis) is int):
            axis = as_axes(axis, len(value.shape), strict=averages)
        (axes, count, kept), trace = _reducing(value.shape, axis, averages), context.trace
        result = trace.apply(primitive, (value,), {"axes": axes})
        if averages:
            result = trace.apply(arithmetic.divide, (result, count), {})
        if keepdims and kept != result.shape:
            result = trace.apply(shapes.reshape, (result,), {"shape": kept})
        return Array(result) if result.shape else wrap(result)

    IMPLEMENTATIONS[original] = reduction


_USUAL_KEYWORDS = {"axis", "keepdims"}
_add_shortcut(np.sum, sums.reduce_sum)
_add_shortcut(np.mean, sums.reduce_sum, averages=True)
_add_shortcut(np.max, reductions.reduce_max)
_add_shortcut(np.min, reductions.reduce_min)
