"""Joining arrays, and splitting them into views."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import DtypeError, ShapeError
from fnad.core.lengths import may_match, without_values
from fnad.core.types import Value
from fnad.numpy._functions.views import along, atleast_3d, with_rank
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, apply, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, promote
from fnad.primitives import regions, shapes


def _in_one_dtype(parts: list[ArrayLike], dtype: Any, casting: Any) -> list[ArrayLike]:
    dtypes = {part.dtype for part in parts}
    if dtype is None and len(dtypes) == 1:
        return parts
    dtype = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
    for source in dtypes:
        if not np.can_cast(source, dtype, casting):
            raise DtypeError(f"Cannot cast {source} to {dtype} according to the rule {casting!r}")
    return [cast(part, dtype) for part in parts]


def _are_rows(arrays: Any) -> bool:
    """Whether the arrays to join are the rows of one, of which there may be very many."""
    return isinstance(arrays, Array) and arrays.ndim > 0 and arrays._shape[0] != 0


def _each_with_rank(arrays: Any, rank: int) -> Any:
    if _are_rows(arrays):
        return arrays[(slice(None), *[None] * (rank + 1 - arrays.ndim))]
    return [with_rank(as_array(part), rank) for part in arrays]


def _rows_end_to_end(rows: Any, axis: int) -> ArrayLike:
    axis = normalize_axis_index(axis, rows.ndim - 1)
    count, *shape = rows.shape
    shape[axis] *= count
    return np.moveaxis(rows, 0, axis).reshape(shape)


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> ArrayLike:
    if _are_rows(arrays) and arrays.ndim > 1:
        arrays = [arrays if axis is None else _rows_end_to_end(arrays, axis)]
    parts = [as_array(part) if axis is not None else as_array(part).ravel() for part in arrays]
    if not parts:
        raise ShapeError("need at least one array to concatenate")
    if any(part.ndim == 0 for part in parts):
        raise ShapeError("zero-dimensional arrays cannot be concatenated")
    if axis is None and dtype is None:  # Only here can a Python number take part, and it is weak.
        parts = [as_array(part).ravel() for part in promote(*arrays)]
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    join = lambda *values: regions.concatenated(values, axis)
    return apply(join, *_in_one_dtype(parts, dtype, casting))


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> ArrayLike:
    if _are_rows(arrays):
        return concatenate([np.moveaxis(arrays, 0, axis)], dtype=dtype, casting=casting)
    parts = list(map(as_array, arrays))
    if not parts or not all(may_match(parts[0]._shape, part._shape) for part in parts):
        found = list(dict.fromkeys(without_values(part._shape) for part in parts))
        raise ShapeError(f"all input arrays must have the same shape, but got {found}")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)

    def join(*values: Value) -> Value:
        rows = [shapes.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in values]
        return regions.concatenated(rows, axis)

    return apply(join, *_in_one_dtype(parts, dtype, casting))


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> ArrayLike:
    return concatenate(_each_with_rank(tup, 2), 0, dtype=dtype, casting=casting)


if hasattr(np, "row_stack"):
    implements(np.row_stack)(vstack)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> ArrayLike:
    parts = _each_with_rank(tup, 1)
    rank = parts.ndim - 1 if _are_rows(parts) else parts[0].ndim
    return concatenate(parts, int(rank > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> ArrayLike:
    return concatenate(list(map(atleast_3d, tup)), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> ArrayLike:
    if _are_rows(tup):
        return concatenate(tup if tup.ndim > 2 else _each_with_rank(tup, 1)[..., None], 1)
    return concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(as_array, tup)], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> ArrayLike:
    return concatenate((as_array(arr), as_array(values)), axis)


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists of `numpy.block` go, and the highest rank in them."""
    if isinstance(blocks, tuple):
        raise DtypeError("Only lists can be used to arrange blocks, not tuples")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    if not blocks:
        raise ShapeError("A list of blocks cannot be empty")
    depths, ranks = zip(*map(_nesting, blocks))
    if len(set(depths)) > 1:
        raise ShapeError(f"List depths are mismatched: {sorted(set(depths))}")
    return depths[0] + 1, max(ranks)


@implements(np.block)
def block(arrays: Any) -> ArrayLike:
    depth, rank = _nesting(arrays)

    def join(blocks: Any, axis: int) -> ArrayLike:
        if axis == 0:
            return with_rank(as_array(blocks), max(depth, rank))
        return concatenate([join(inner, axis + 1) for inner in blocks], axis)

    return join(arrays, -depth)


@implements(np.array_split, direct=True)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ArrayLike]:
    x = as_array(ary)
    length = x.shape[axis]
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, length]
    elif (count := int(indices_or_sections)) > 0:
        each, extra = divmod(length, count)
        cuts = [i * each + min(i, extra) for i in range(count + 1)]
    else:
        raise ShapeError("number sections must be larger than 0.")
    return [x[along(axis % x.ndim, slice(*span))] for span in itertools.pairwise(cuts)]


@implements(np.split, direct=True)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[ArrayLike]:
    x = as_array(ary)
    if not np.ndim(indices_or_sections) and x.shape[axis] % indices_or_sections:
        raise ShapeError("array split does not result in an equal division")
    return array_split(x, indices_or_sections, axis)


def _splitter(original: Callable[..., Any], least_rank: int, axis: int) -> None:
    @implements(original, direct=True)
    def split_axis(ary: ArrayLike, indices_or_sections: Any) -> list[ArrayLike]:
        x = as_array(ary)
        if x.ndim < least_rank:
            name = original.__name__
            raise ShapeError(f"{name} only works on arrays of {least_rank} or more dimensions")
        return split(x, indices_or_sections, min(axis, x.ndim - 1))


_splitter(np.hsplit, least_rank=1, axis=1)
_splitter(np.vsplit, least_rank=2, axis=0)
_splitter(np.dsplit, least_rank=3, axis=2)


@implements(np.unstack, direct=True)
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[ArrayLike, ...]:
    x = as_array(x)
    if x.ndim == 0:
        raise ShapeError("Input array must be at least 1-d.")
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(x[along(axis, i)] for i in range(x.shape[axis]))
