"""Reading, writing and joining parts of arrays, at places that are fixed when tracing.

A key has an integer or a `range` for each axis, all in bounds and non-negative, and None for each
new axis. Unlike a slice, a range is hashable and knows its length.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fnad.core.errors import IndexingError, InvalidValueError, ShapeError
from fnad.core.primitive import Patch, Primitive
from fnad.core.traits import ALL_OPERANDS
from fnad.core.types import ArrayType, RealArray, Shape, Shaped, Value
from fnad.primitives.families import batch_size, linear, require_axes, require_same_dtype
from fnad.primitives.shapes import (
    batch_all,
    broadcasted,
    can_broadcast,
    copy,
    full_like,
    or_zeros,
    replaced,
    with_example_rank,
)

Key = tuple[int | range | None, ...]


def numpy_key(key: Key) -> tuple[Any, ...]:
    return _with_slices(key) if range in map(type, key) else key


@lru_cache(maxsize=1024)
def _with_slices(key: Key) -> tuple[Any, ...]:
    return tuple([as_slice(item) if type(item) is range else item for item in key])


def as_slice(span: range) -> slice:
    if not span:
        return slice(0)
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)


def key_shape(key: Key) -> Shape:
    return tuple([1 if item is None else len(item) for item in key if not isinstance(item, int)])


def _index_type(x: ArrayType, *, key: Key) -> ArrayType:
    picks = [range(item, item + 1) if isinstance(item, int) else item for item in key]
    spans = [span for span in picks if span is not None]
    within = (0 <= span[0] < n and 0 <= span[-1] < n for span, n in zip(spans, x.shape) if span)
    if len(spans) != x.ndim or not all(within):
        raise IndexingError(f"the index {key} does not fit an array of shape {x.shape}")
    return ArrayType(key_shape(key), x.dtype)


def _index_transpose(g: Value, x: Value, *, key: Key) -> Patch:
    return Patch(g, lambda buffer, part: update(buffer, part, key=key, mode="add", donate=True))


def _index_batch(_: Any, x: Value, *, key: Key) -> Value:
    part = index(x, key=(range(x.shape[0]), *key))
    # NumPy copies a single element, so it survives a write to `x`. A batch of them must too.
    return copy(part) if part.ndim == 1 else part


index: Primitive = linear(
    "index",
    forward=lambda xp, x, *, key: x[numpy_key(key)],
    infer=_index_type,
    transpose=_index_transpose,
    batch=_index_batch,
    recomputed=True,
)


def writable(xp: Any, x: RealArray, donate: bool) -> RealArray:
    """`x` itself if it may be overwritten, else a copy."""
    reusable = donate and x.shape and getattr(x.flags, "writeable", True)
    return x if reusable else xp.array(x, order="C")


def _update_forward(
    xp: Any, x: RealArray, part: RealArray, *, key: Key, mode: str, donate: bool = False
) -> RealArray:
    out = writable(xp, x, donate)
    if mode == "set":
        out[numpy_key(key)] = part
    else:
        out[numpy_key(key)] += part
    return out


def require_fitting_part(x: Shaped, part: Shaped, region: Shape) -> None:
    require_same_dtype("an update", x, part)
    if not can_broadcast(part.shape, region):
        raise ShapeError(
            f"could not broadcast input array from shape {part.shape} into shape {region}"
        )


def _update_type(x: ArrayType, part: ArrayType, *, key: Key, mode: str, **_: Any) -> ArrayType:
    if mode not in ("set", "add"):
        raise InvalidValueError(f"unknown update mode {mode!r}")
    require_fitting_part(x, part, _index_type(x, key=key).shape)
    return x


def _update_vjp(
    g: Value, needs: Sequence[bool], *_: Any, key: Key, mode: str, **__: Any
) -> list[Value | None]:
    of_part = copy(index(g, key=key)) if needs[1] else None
    if needs[0] and mode == "set":
        g = update(g, full_like(ArrayType((), g.dtype), 0), key=key, mode="set", donate=True)
    return [g, of_part]


def _update_jvp(
    tangents: Sequence[Value | None], _: Any, x: Value, part: Value, **params: Any
) -> Value:
    return update(or_zeros(tangents[0], x), or_zeros(tangents[1], part), **params)


def _update_batch(
    batched: Sequence[bool], x: Value, part: Value, *, key: Key, **rest: Any
) -> Value:
    size = batch_size(batched, (x, part))
    x = x if batched[0] else broadcasted(x, (size, *x.shape))
    part = with_example_rank(part, len(key_shape(key))) if batched[1] else part
    return update(x, part, key=(range(size), *key), **rest)


# `x` with `x[key]` set to `part`, or with `part` added to it. `part` broadcasts.
update: Primitive = Primitive(
    "update",
    forward=_update_forward,
    infer=_update_type,
    vjp=_update_vjp,
    jvp=_update_jvp,
    batch=_update_batch,
    linear=True,
    overwrites=True,
    moves=ALL_OPERANDS,
)


def _concatenate_type(*parts: ArrayType, axis: int) -> ArrayType:
    require_same_dtype("concatenate", *parts)
    require_axes((axis,), parts[0])
    if len({(part.ndim, replaced(part.shape, axis, 0)) for part in parts}) > 1:
        shapes = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ShapeError(f"arrays joined on axis {axis} must match on the others, but got {shapes}")
    length = sum(part.shape[axis] for part in parts)
    return ArrayType(replaced(parts[0].shape, axis, length), parts[0].dtype)


def _concatenate_vjp(
    g: Value, needs: Sequence[bool], _: Any, *parts: Value, axis: int
) -> list[Value | None]:
    whole = tuple(map(range, g.shape))
    cotangents, start = [], 0
    for needed, part in zip(needs, parts):
        span = range(start, start := start + part.shape[axis])
        cotangents.append(index(g, key=replaced(whole, axis, span)) if needed else None)
    return cotangents


def _concatenate_jvp(tangents: Sequence[Value | None], _: Any, *parts: Value, axis: int) -> Value:
    return concatenate(*map(or_zeros, tangents, parts), axis=axis)


concatenate: Primitive = Primitive(
    "concatenate",
    forward=lambda xp, *parts, axis: xp.concatenate(parts, axis),
    infer=_concatenate_type,
    vjp=_concatenate_vjp,
    jvp=_concatenate_jvp,
    batch=lambda batched, *parts, axis: concatenate(*batch_all(batched, parts), axis=axis + 1),
    linear=True,
    moves=ALL_OPERANDS,
    recomputed=True,
)
