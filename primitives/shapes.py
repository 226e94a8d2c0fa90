"""Operations that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.primitive import Primitive
from fnad.core.types import ArrayType, Shape, Shaped, Value
from fnad.primitives.families import batch_size, linear


def _reshape_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise ShapeError(f"cannot reshape array of size {x.size} into shape {shape}")
    return ArrayType(shape, x.dtype)


reshape: Primitive = linear(
    "reshape",
    forward=lambda xp, x, *, shape: x.reshape(shape),
    infer=_reshape_type,
    transpose=lambda g, x, *, shape: reshaped(g, x.shape),
    batch=lambda _, x, *, shape: reshape(x, shape=(x.shape[0], *shape)),
    rearranges=True,
    recomputed=True,
)


def _transpose_type(x: ArrayType, *, axes: Shape) -> ArrayType:
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"axes {axes} don't match an array of shape {x.shape}")
    return ArrayType(tuple(x.shape[axis] for axis in axes), x.dtype)


transpose: Primitive = linear(
    "transpose",
    forward=lambda xp, x, *, axes: x.transpose(axes),
    infer=_transpose_type,
    transpose=lambda g, x, *, axes: transpose(g, axes=inverse_permutation(axes)),
    batch=lambda _, x, *, axes: transpose(x, axes=(0, *shifted(axes))),
    rearranges=True,
    recomputed=True,
)


def can_broadcast(source: Shape, target: Shape) -> bool:
    pairs = zip(reversed(source), reversed(target))
    return len(source) <= len(target) and all(have in (1, want) for have, want in pairs)


def _broadcast_type(x: ArrayType, *, shape: Shape) -> ArrayType:
    if not can_broadcast(x.shape, shape) or min(shape, default=0) < 0:
        raise ShapeError(f"could not broadcast input array from shape {x.shape} into shape {shape}")
    return ArrayType(shape, x.dtype)


def _broadcast_batch(_: Any, x: Value, *, shape: Shape) -> Value:
    return broadcast(with_example_rank(x, len(shape)), shape=(x.shape[0], *shape))


broadcast: Primitive = linear(
    "broadcast",
    forward=lambda xp, x, *, shape: xp.broadcast_to(x, shape),
    infer=_broadcast_type,
    transpose=lambda g, x, *, shape: g,  # The engine sums over the broadcast axes.
    batch=_broadcast_batch,
    recomputed=True,
)

# The result shares memory with nothing, so it may be donated.
copy: Primitive = linear(
    "copy",
    forward=lambda xp, x: xp.array(x, order="C"),
    infer=lambda x: x,
    transpose=lambda g, x: g,
    batch=lambda _, x: copy(x),
    rearranges=True,
)

stop_gradient: Primitive = Primitive(
    "stop_gradient",
    forward=lambda xp, x: x,
    infer=lambda x: x,
    batch=lambda _, x: stop_gradient(x),
    recomputed=True,
)


def shifted(axes: Sequence[int]) -> Shape:
    """The same axes once a batch axis is in front."""
    return tuple(axis + 1 for axis in axes)


def replaced(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def inverse_permutation(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else reshape(x, shape=tuple(shape))


def transposed(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def broadcasted(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else broadcast(x, shape=tuple(shape))


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Move one axis. Both positions are non-negative."""
    axes = list(range(x.ndim))
    axes.insert(destination, axes.pop(source))
    return transposed(x, axes)


def full_like(model: Shaped, fill: complex) -> Value:
    """An array of `model`'s shape and dtype, with `fill` everywhere."""
    return broadcasted(np.array(fill, model.dtype)[()], model.shape)


def or_zeros(derivative: Value | None, model: Shaped) -> Value:
    return full_like(model, 0) if derivative is None else derivative


def batch_all(batched: Sequence[bool], args: Sequence[Value]) -> list[Value]:
    """Give the batch axis to the operands that lack it."""
    size = batch_size(batched, args)
    return [x if flag else broadcast(x, shape=(size, *x.shape)) for x, flag in zip(args, batched)]


def with_example_rank(x: Value, rank: int) -> Value:
    """A batched `x`, with axes of length 1 after the batch axis until an example has `rank`."""
    missing = max(rank + 1 - x.ndim, 0)
    return reshape(x, shape=(x.shape[0], *[1] * missing, *x.shape[1:])) if missing else x


def align_ranks(batched: Sequence[bool], args: Sequence[Value]) -> list[Value]:
    """Insert axes after the batch axis, so that broadcasting lines up the rest."""
    rank = max(getattr(arg, "ndim", 0) - flag for arg, flag in zip(args, batched))
    return [with_example_rank(arg, rank) if flag else arg for arg, flag in zip(args, batched)]
