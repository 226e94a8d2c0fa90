"""Sorting, and searching in what is sorted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.affine import LONGEST_AXIS
from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError, ShapeError
from fnad.core.lengths import is_fixed, may_match, value_of
from fnad.core.primitive import Primitive
from fnad.core.tracing import without_derivatives
from fnad.core.types import INDEX, RealArray, Value
from fnad.numpy._functions.elementwise import require, where
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, concrete
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, promote
from fnad.primitives import arithmetic, gathering, logic, regions, shapes, sorting
from fnad.primitives.control import scan_values


def _along(primitive: Primitive, a: ArrayLike, axis: int | None, **params: Any) -> ArrayLike:
    x = as_array(a) if axis is not None else as_array(a).ravel()
    return apply(primitive, x, axis=normalize_axis_index(axis or 0, x.ndim), **params)


def _is_stable(kind: Any, order: Any, stable: bool | None) -> bool:
    if kind is not None or order is not None:
        np.sort([0], kind=kind, order=order, stable=stable)  # NumPy's checks.
    return bool(stable) if kind is None else kind[0].lower() in "ms"


@implements(np.sort)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
) -> ArrayLike:
    _is_stable(kind, order, stable)  # For its checks.
    return _along(sorting.sort, a, axis)


@implements(np.argsort)
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
) -> ArrayLike:
    x = as_array(a)
    x = x if x.ndim else x.ravel()
    return _along(sorting.argsort, x, axis, stable=_is_stable(kind, order, stable))


def _partitioning(original: Any, primitive: Primitive) -> None:
    @implements(original)
    def partition(
        a: ArrayLike, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: Any = None
    ) -> ArrayLike:
        kth = concrete(kth, f"`kth` of np.{original.__name__}")
        original([0], np.zeros_like(kth), kind=kind, order=order)  # Checks all but the range.
        return _along(primitive, a, axis, kth=tuple(kth.ravel().tolist()))


_partitioning(np.partition, sorting.partition)
_partitioning(np.argpartition, sorting.argpartition)


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> ArrayLike:
    x = sort(a)
    return cast(x, np.sort_complex(np.zeros(1, x.dtype)).dtype)


def take_along(x: ArrayLike, positions: ArrayLike, axis: int = -1) -> ArrayLike:
    """`np.take_along_axis`, with `positions` broadcasting from the right."""
    return apply(gathering.take_along, x, positions, axis=normalize_axis_index(axis, x.ndim))


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> ArrayLike:
    if not len(keys):
        raise ArgumentError("lexsort needs at least one key")
    first, *others = map(as_array, keys)
    if not all(may_match(key._shape, first._shape) for key in others):
        raise ShapeError("all keys need to be the same shape")
    if not first.ndim:
        return np.intp(0)
    order = argsort(first, axis, stable=True)
    for key in others:
        order = take_along(order, argsort(take_along(key, order, axis), axis, stable=True), axis)
    return order


def _sorts_before(x: Value, y: Value) -> Value:
    """`x < y` in the order of `sort`, where NaN is last."""
    if x.dtype.kind in "biu":
        return x < y
    if x.dtype.kind != "c":
        return (x < y) | (logic.isnan(y) & ~logic.isnan(x))
    (a, b), (c, d) = ((arithmetic.real(z), arithmetic.imag(z)) for z in (x, y))
    before = _sorts_before(b, d)
    for p, q in ((a, c), (logic.isnan(b), logic.isnan(d)), (logic.isnan(a), logic.isnan(c))):
        before = _sorts_before(p, q) | (before & ~_sorts_before(q, p))
    return before


def _insertion_points(table: Value, keys: Value, *, side: Any) -> Value:
    known: list[RealArray] = [without_derivatives(table), without_derivatives(keys)]
    if all(isinstance(value, np.ndarray | np.generic) for value in known):
        points: Value = known[0].searchsorted(known[1], side)
        return points

    def is_passed(position: Value) -> Value:
        entry = gathering.gather(table, position, axes=(0,))
        return _sorts_before(entry, keys) if side == "left" else ~_sorts_before(keys, entry)

    # A bisection with a fixed number of steps, which batches and compiles like any arithmetic.
    table, keys = shapes.stop_gradient(table), shapes.stop_gradient(keys)
    start: Value = np.zeros((), INDEX)[()]
    length = table.shape[0]

    def halved(start: Value, length: Any, *_: Value) -> list[Any]:
        middle = start + length // 2
        return [logic.where(is_passed(middle), middle, start), length - length // 2]

    if not is_fixed(table.shape):
        count = value_of(length)
        table = regions.concatenated([table, np.zeros(1, table.dtype)], 0)  # It may be empty.
        steps = np.arange(LONGEST_AXIS.bit_length())
        start, _ = scan_values(halved, [shapes.broadcasted(start, keys.shape), count], [steps])
        return start + logic.cast(is_passed(start) & (count > 0), INDEX)
    if not length:
        return shapes.broadcasted(start, keys.shape)
    while length > 1:
        start, length = halved(start, length)
    return start + logic.cast(is_passed(start), INDEX)


@implements(np.searchsorted)
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: ArrayLike = None
) -> ArrayLike:
    table, keys = promote(as_array(a), as_array(v))
    if side not in ("left", "right"):
        raise InvalidValueError(f"search side must be 'left' or 'right' (got {side!r})")
    if table.ndim != 1:
        raise ShapeError(f"searchsorted needs a 1-D array to search, not shape {table.shape}")
    if sorter is not None:
        if (sorter := as_array(sorter)).dtype.kind not in "iu":
            raise DtypeError("sorter must only contain integers")
        if sorter.shape != table.shape:
            raise ShapeError("sorter.size must equal a.size")
        in_range = (sorter >= 0) & (sorter < len(table))
        table = table[require(sorter, in_range, "Sorter index out of range.")]
    return apply(_insertion_points, table, keys, side=side)


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ArrayLike:
    x, bins = as_array(x), as_array(bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise DtypeError("digitize does not take complex numbers")
    if bins.ndim != 1:
        raise ShapeError(f"bins must be 1-D, not of shape {bins.shape}")
    falls, rises = np.any(bins[1:] < bins[:-1]), np.any(bins[1:] > bins[:-1])
    message = "bins must be monotonically increasing or decreasing"
    falls = require(falls, ~(falls & rises), message)
    found = searchsorted(where(falls, bins[::-1], bins), x, "left" if right else "right")
    return where(falls, len(bins) - found, found)
