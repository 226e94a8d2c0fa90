"""Sorting and partitioning along an axis. Equal elements share their derivatives equally."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.errors import InvalidValueError
from fnad.core.primitive import Primitive, Rule
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX, ArrayType, Shape, Value
from fnad.primitives.gathering import add_along, take_along
from fnad.primitives.logic import cast
from fnad.primitives.reductions import cumsum, same_type_along
from fnad.primitives.regions import concatenated, slice_along
from fnad.primitives.shapes import full_like


def _arranged_type(x: ArrayType, *, axis: int, kth: Shape = (), stable: bool = False) -> ArrayType:
    same_type_along(x, axis=axis)
    for k in kth:
        if x.size and x.shape[axis] <= (k if k >= 0 else ~k):
            raise InvalidValueError(f"kth(={k}) out of bounds ({x.shape[axis]})")
    return x


def _order_type(x: ArrayType, *, axis: int, kth: Shape = (), stable: bool = False) -> ArrayType:
    return ArrayType(_arranged_type(x, axis=axis, kth=kth).shape, INDEX)


def _ordering(name: str, forward: Rule) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        forward=forward,
        infer=_order_type,
        batch=lambda _, x, *, axis, **params: primitive(x, axis=axis + 1, **params),
        takes_run_time_lengths=True,
    )
    return primitive


argsort = _ordering(
    "argsort", lambda xp, x, *, axis, stable: xp.argsort(x, axis, "stable" if stable else None)
)
argpartition = _ordering("argpartition", lambda xp, x, *, axis, kth: xp.argpartition(x, kth, axis))


def _shared_among_ties(g: Value, ascending: Value, axis: int) -> Value:
    """`g` averaged over each run of equal elements of `ascending`."""
    rises = slice_along(ascending, axis, slice(1, None)) != slice_along(ascending, axis, slice(-1))
    if not isinstance(rises, Tracer) and rises.all():
        return g
    first = full_like(ArrayType(slice_along(g, axis, slice(1)).shape, INDEX), 0)
    runs = cumsum(concatenated([first, cast(rises, INDEX)], axis), axis=axis)
    lengths = take_along(add_along(full_like(runs, 1), runs, axis), runs, axis)
    return take_along(add_along(g, runs, axis), runs, axis) / cast(lengths, g.dtype)


def _carried(g: Value, source: Value, target: Value, axis: int, is_sorted: Sequence[bool]) -> Value:
    """Permute `g` as `source` is permuted into `target`. `is_sorted` has a flag for each."""
    ascending = source if is_sorted[0] else target
    if not is_sorted[0]:
        order = argsort(source, axis=axis, stable=False)
        g = take_along(g, order, axis)
        ascending = target if is_sorted[1] else take_along(source, order, axis)
    g = _shared_among_ties(g, ascending, axis)
    return g if is_sorted[1] else add_along(g, argsort(target, axis=axis, stable=False), axis)


def _arrangement(name: str, forward: Rule, *, sorts: bool) -> Primitive:
    def vjp(g: Value, _: Any, out: Value, x: Value, *, axis: int, **__: Any) -> list[Value]:
        return [_carried(g, out, x, axis, (sorts, False))]

    def jvp(tangents: Sequence[Value], out: Value, x: Value, *, axis: int, **_: Any) -> Value:
        return _carried(tangents[0], x, out, axis, (False, sorts))

    primitive: Primitive = Primitive(
        name,
        forward=forward,
        infer=_arranged_type,
        vjp=vjp,
        jvp=jvp,
        batch=lambda _, x, *, axis, **params: primitive(x, axis=axis + 1, **params),
        takes_run_time_lengths=True,
    )
    return primitive


sort = _arrangement("sort", lambda xp, x, *, axis: xp.sort(x, axis), sorts=True)
partition = _arrangement(
    "partition", lambda xp, x, *, axis, kth: xp.partition(x, kth, axis), sorts=False
)
