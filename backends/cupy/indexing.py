"""Indexing. In CuPy a bad position wraps around, and any of several writes to one may win."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.backends.cupy.adapters import here, placed, through_host, without_bfloat16
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import INDEX, RealArray, Shape, broadcast_shapes, type_of
from fnad.primitives import slicing
from fnad.primitives.gathering import (
    check_bounds,
    gather,
    indexed_first,
    scatter,
    scatter_combine,
)


def _checked(
    xp: Any, shape: Shape, indices: Sequence[RealArray], axes: Shape
) -> tuple[RealArray, ...]:
    """The indices, checked and on the GPU. Checking those already there makes the host wait."""
    if math.prod(broadcast_shapes(*[positions.shape for positions in indices])):
        check_bounds(shape, indices, axes)
    return tuple(here(xp, positions) for positions in indices)


def _gather(xp: Any, x: RealArray, *indices: RealArray, axes: Shape) -> RealArray:
    return indexed_first(here(xp, x), axes)[_checked(xp, x.shape, indices, axes)]


def _index(xp: Any, x: RealArray, **params: Any) -> RealArray:
    """In CuPy one element is a view, which a later write would change."""
    part = slicing.index.forward(xp, x, **params)
    return part if part.shape else part.copy()


def _may_overwrite(x: RealArray, *others: RealArray) -> bool:
    """Whether `x` owns its memory and shares none with `others`. CuPy checks for neither."""
    return x.base is None and not any(other is x or other.base is x for other in others)


def _update(
    xp: Any, x: RealArray, part: RealArray, *, donate: bool = False, **params: Any
) -> RealArray:
    slicing.update.infer(type_of(x), type_of(part), **params)  # CuPy drops leading unit axes.
    donate = donate and _may_overwrite(x, part)
    return slicing.update.forward(xp, x, part, donate=donate, **params)


def _as_last_written(
    xp: Any, part: RealArray, target: RealArray, indices: Sequence[RealArray]
) -> RealArray:
    """`part`, changed so that all writes to one position carry the value of the last."""
    shape = broadcast_shapes(*[positions.shape for positions in indices])
    sizes, rest = target.shape[: len(indices)], target.shape[len(indices) :]
    count = math.prod(shape)
    if count <= 1 or part.ndim <= len(rest):
        return part
    turns = xp.arange(count, dtype=np.uint64).reshape(shape)
    last = xp.zeros(sizes, np.uint64)
    xp.maximum.at(last, indices, turns)
    return xp.broadcast_to(part, shape + rest).reshape(count, *rest)[last[indices].astype(INDEX)]


def _add_at(xp: Any, target: RealArray, indices: Sequence[RealArray], part: RealArray) -> None:
    if target.dtype.kind == "c":
        xp.add.at(target.real, indices, part.real)
        xp.add.at(target.imag, indices, part.imag)
    else:
        xp.add.at(target, indices, part)


def _extreme_at(
    xp: Any, target: RealArray, indices: Sequence[RealArray], part: RealArray, mode: str
) -> None:
    combine = xp.minimum if mode == "min" else xp.maximum
    if target.dtype.kind != "f":
        combine.at(target, indices, part)
        return
    # An atomic minimum or maximum may lose a NaN, so NaNs are counted separately.
    nans = xp.isnan(target).astype(np.float32)
    xp.add.at(nans, indices, xp.isnan(part).astype(np.float32))
    combine.at(target, indices, part)
    target[...] = xp.where(nans > 0, math.nan, target)


def _write(
    xp: Any,
    x: RealArray,
    part: RealArray,
    *indices: RealArray,
    axes: Shape,
    mode: str,
    donate: bool,
) -> RealArray:
    dtype = x.dtype
    if mode != "set" and dtype.itemsize < 4:  # Atomic operations take 32 bits or more.
        x, part = (y.astype(np.float32 if dtype.kind == "f" else np.int32) for y in (x, part))
    out = slicing.writable(xp, x, donate and _may_overwrite(x, part, *indices))
    target = indexed_first(out, axes)
    if mode == "set":
        target[indices] = _as_last_written(xp, part, target, indices)
    elif mode == "add":
        _add_at(xp, target, indices, part)
    else:
        _extreme_at(xp, target, indices, part, mode)
    return out.astype(dtype, copy=False)


def _scatter(
    xp: Any,
    x: RealArray,
    part: RealArray,
    *indices: RealArray,
    axes: Shape,
    mode: str,
    distinct: bool = False,
    donate: bool = False,
) -> RealArray:
    scatter.infer(*map(type_of, (x, part, *indices)), axes=axes, mode=mode)
    if mode == "multiply" or (mode in ("min", "max") and x.dtype.kind == "c"):
        return through_host(scatter_combine)(xp, x, part, *indices, axes=axes, mode=mode)
    operands = here(xp, x), here(xp, part), *_checked(xp, x.shape, indices, axes)
    return without_bfloat16(_write)(xp, *operands, axes=axes, mode=mode, donate=donate)


KERNELS: dict[Primitive, Rule] = {
    gather: _gather,
    scatter: _scatter,
    scatter_combine: _scatter,
    slicing.index: placed(_index),
    slicing.update: placed(_update),
}
