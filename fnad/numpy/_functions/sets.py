"""Distinct values and set operations. All but `isin` have a shape that depends on values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fnad.core.lengths import is_fixed
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import RealArray, is_inexact
from fnad.numpy._functions.elementwise import where
from fnad.numpy._functions.sorting import lexsort, searchsorted, sort
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, concrete, read
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, promote
from fnad.primitives.shapes import stop_gradient

# Up to this many values, comparing with each is quicker than a search.
_MOST_COMPARED = 16


def _values_of(x: ArrayLike, name: str) -> RealArray:
    return concrete(x, f"np.{name}", "Call it outside jit and vmap, or use np.unique and np.isin.")


def _is_hidden(x: ArrayLike) -> bool:
    return isinstance(without_derivatives(read(x)), Tracer)


def _runs(x: ArrayLike, equal_nan: bool) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    """`np.unique`'s index, inverse and counts for the rows of `x`, from sorting them."""
    rows = apply(
        stop_gradient, x[:, None] if x.ndim == 1 else x.reshape(x.shape[0], math.prod(x.shape[1:]))
    )
    order = lexsort([rows[:, i] for i in reversed(range(rows.shape[1]))])
    later, earlier = rows[order][1:], rows[order][:-1]
    differs = later != earlier
    if equal_nan and x.ndim == 1 and is_inexact(x.dtype):
        differs = differs & ~(np.isnan(later) & np.isnan(earlier))
    begins = np.concatenate([np.ones_like(order[:1], bool), differs.any(1)])
    inverse, starts = np.zeros_like(order), np.flatnonzero(begins)
    inverse[order] = np.cumsum(begins) - 1
    return order[starts], inverse, np.append(starts[1:], order.shape[0])[: starts.shape[0]] - starts


def _representatives(
    x: ArrayLike, first: RealArray, inverse: RealArray, counts: RealArray
) -> ArrayLike:
    """`x[first]`, with each derivative shared equally among the duplicates."""
    if not is_inexact(x.dtype) or (not _is_hidden(x) and len(first) == len(x)):
        return x[first]
    frozen = apply(stop_gradient, x)
    is_finite = np.isfinite(frozen)
    zeros = np.zeros_like(x, shape=(first.shape[0], *x.shape[1:]))
    np.add.at(zeros, inverse.ravel(), where(is_finite, frozen, 0) - where(is_finite, x, 0))
    shared = frozen[first] - zeros / cast(counts.reshape(-1, *[1] * (x.ndim - 1)), x.dtype)
    return where(is_finite[first], shared, x[first])


@implements(np.unique)
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> ArrayLike:
    x = as_array(ar)
    if _is_hidden(x):
        rows = x.ravel() if axis is None else traced_np.moveaxis(x, axis, 0)
        first, inverse, counts = _runs(rows, equal_nan)
        extras = [first, inverse.reshape(x.shape) if axis is None else inverse, counts]
    else:
        _, *extras = np.unique(_values_of(x, "unique"), True, True, True, axis, equal_nan=equal_nan)
    if axis is None:
        values = _representatives(x.ravel(), *extras)
    else:
        values = traced_np.moveaxis(
            _representatives(traced_np.moveaxis(x, axis, 0), *extras), 0, axis
        )
    flags = (return_index, return_inverse, return_counts)
    wanted = [extra for extra, flag in zip(extras, flags) if flag]
    return (values, *wanted) if wanted else values


def _unique_with(original: Any, *flags: bool) -> None:
    named_tuple = type(original([0]))
    implements(original)(lambda x: named_tuple(*unique(x, *flags, equal_nan=False)))


_unique_with(np.unique_all, True, True, True)
_unique_with(np.unique_inverse, False, True, False)
_unique_with(np.unique_counts, False, False, True)


@implements(np.unique_values)
def unique_values(x: ArrayLike) -> ArrayLike:
    return unique(x, equal_nan=False)


@implements(np.isin)
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> ArrayLike:
    x, members = as_array(element), as_array(test_elements).ravel()
    if kind is not None:
        np.isin(np.zeros(1, x.dtype), np.zeros(1, members.dtype), kind=kind)  # NumPy's checks.
    if not is_fixed(members._shape) or len(members) <= _MOST_COMPARED:
        found = np.any(x[..., None] == members, -1)
    else:
        members = sort(members)
        found = members[searchsorted(members[:-1], x)] == x
    return ~found if invert else found


@implements(np.union1d)
def union1d(ar1: ArrayLike, ar2: ArrayLike) -> ArrayLike:
    return unique(np.concatenate([as_array(ar1), as_array(ar2)], axis=None))


@implements(np.intersect1d)
def intersect1d(
    ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False
) -> ArrayLike:
    x, y = promote(as_array(ar1), as_array(ar2))
    known = _values_of(x, "intersect1d"), _values_of(y, "intersect1d")
    _, in_first, in_second = np.intersect1d(*known, assume_unique, True)
    common = x.ravel()[in_first]
    return (common, in_first, in_second) if return_indices else common


@implements(np.setdiff1d)
def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ArrayLike:
    x = as_array(ar1).ravel() if assume_unique else as_array(unique(ar1))
    return x[np.isin(apply(stop_gradient, x), apply(stop_gradient, ar2), invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ArrayLike:
    parts = [setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)]
    return sort(np.concatenate(parts))
