"""`select` and `top_k`."""

from __future__ import annotations

import operator

import fnad.numpy as np
from fnad.core.errors import DtypeError, ShapeError
from fnad.core.types import BOOL
from fnad.numpy.handles.convert import ArrayLike, shape_of
from fnad.transforms.boundary import incoming
from fnad.transforms.tracebacks import entry_point


@entry_point
def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> ArrayLike:
    """`np.where` for two arrays of one shape. `pred` is boolean, and is a scalar or has it too."""
    shapes = [shape_of(x) for x in (pred, on_true, on_false)]
    if shapes[1] != shapes[2] or shapes[0] not in ((), shapes[1]):
        listed = ", ".join(map(str, shapes))
        raise ShapeError(f"select does not broadcast, but got the shapes {listed}. Use np.where.")
    if (dtype := incoming(pred).dtype) != BOOL:
        raise DtypeError(f"select needs a boolean predicate, but got {dtype}. Use np.where.")
    chosen: ArrayLike = np.where(pred, on_true, on_false)
    return chosen[()]


@entry_point
def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[ArrayLike, ArrayLike]:
    """The `k` largest elements along `axis`, largest first, and their indices.

    Of equal elements the earlier comes first. NaN counts as the largest.
    """
    x, count = np.moveaxis(operand, axis, -1), operator.index(k)
    if x.dtype.kind == "c":
        raise DtypeError(f"top_k needs real numbers, but got {x.dtype}.")
    if not 0 <= count <= (length := x.shape[-1]):
        raise ShapeError(f"top_k cannot take {count} elements from an axis of {length}.")
    # Reversing twice gives a descending order that is stable. Negation would fail for unsigned
    # integers, and would put NaN last.
    indices = length - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., :count]
    values = np.take_along_axis(x, indices, -1)
    return np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis)
