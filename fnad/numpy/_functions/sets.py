"""Distinct values and set operations. All but `isin` have a shape that depends on values."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.types import RealArray, is_inexact
from fnad.numpy._functions.elementwise import where
from fnad.numpy._functions.sorting import searchsorted, sort
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, concrete
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, promote
from fnad.primitives.shapes import stop_gradient

# Up to this many values, comparing with each is quicker than a search.
_MOST_COMPARED = 16


def _values_of(x: ArrayLike, name: str) -> RealArray:
    cure = "Call it outside jit and vmap, or keep the shape with np.sort, np.isin and np.where."
    return concrete(x, f"The shape of np.{name}'s result", cure)


def _representatives(
    x: ArrayLike, first: RealArray, inverse: RealArray, counts: RealArray
) -> ArrayLike:
    """`x[first]`, with each derivative shared equally among the duplicates."""
    if len(first) == len(x) or not is_inexact(x.dtype):
        return x[first]
    frozen = apply(stop_gradient, x)
    is_finite = np.isfinite(frozen)
    zeros = np.zeros_like(x, shape=(len(first), *x.shape[1:]))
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
    if len(members) <= _MOST_COMPARED:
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
    return x[np.isin(_values_of(x, "setdiff1d"), _values_of(ar2, "setdiff1d"), invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> ArrayLike:
    parts = [setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)]
    return sort(np.concatenate(parts))
