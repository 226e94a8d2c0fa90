"""Operations that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.lengths import (
    RUN_TIME,
    Length,
    filled,
    may_equal,
    needs_fixed_shape,
    value_of,
    values_of,
    without_values,
)
from fnad.core.primitive import Primitive, Unbatchable
from fnad.core.staging import form_of
from fnad.core.tracing import Tracer, runs_in_numpy, surely_equal
from fnad.core.types import INDEX, ArrayType, RealArray, Shape, Shaped, Value
from fnad.primitives.families import batch_size, linear


def require_lengths(shape: Shape, lengths: Sequence[ArrayType]) -> None:
    """Raise unless these are the types of the operands that give `shape` its run-time lengths."""
    if list(lengths) != [ArrayType((), INDEX)] * shape.count(RUN_TIME):
        raise needs_fixed_shape("This operation", [shape])
    if min(shape, default=0) < 0:
        raise ShapeError(f"negative dimensions are not allowed, but got the shape {shape}")


def real_shape(shape: Shape, lengths: Sequence[RealArray]) -> Shape:
    """`shape`, given its run-time lengths as real integers."""
    found = filled(shape, map(int, lengths))
    if min(found, default=0) < 0:
        raise InvalidValueError(f"negative dimensions are not allowed, but got the shape {found}")
    return found


def shared_lengths(batched: Sequence[bool], lengths: Sequence[Value]) -> list[int]:
    """For a batching rule: length operands as items of a shape, which all examples must share."""
    if any(batched):
        raise Unbatchable
    return [Length(n) if isinstance(n, Tracer) else int(n) for n in lengths]


def same_length(a: int, b: int) -> bool:
    """Whether two lengths are known to be equal."""
    if not (isinstance(a, Length) or isinstance(b, Length)):
        return a == b
    if any(isinstance(n, Length) and n.value is None for n in (a, b)):
        return False
    x, y = (np.asarray(n) if type(n) is int else n for n in map(value_of, (a, b)))
    return form_of(x) == form_of(y) or surely_equal(x, y)


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes are known to be equal."""
    return len(a) == len(b) and all(map(same_length, a, b))


def _reshape_type(x: ArrayType, *lengths: ArrayType, shape: Shape) -> ArrayType:
    if not may_equal(math.prod(shape), x.size) or min(shape, default=0) < 0:
        raise ShapeError(f"cannot reshape array of size {x.size} into shape {shape}")
    require_lengths(shape, lengths)
    return ArrayType(shape, x.dtype)


def _reshape_batch(batched: Sequence[bool], x: Value, *lengths: Value, shape: Shape) -> Value:
    example = filled(shape, shared_lengths(batched[1:], lengths))
    return reshaped(x, (x.shape[0], *example))


reshape: Primitive = linear(
    "reshape",
    forward=lambda xp, x, *lengths, shape: x.reshape(real_shape(shape, lengths)),
    infer=_reshape_type,
    transpose=lambda g, x, *_, shape: reshaped(g, x.shape),
    batch=_reshape_batch,
    takes_run_time_lengths=True,
    sized_by_operands=True,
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
    takes_run_time_lengths=True,
    rearranges=True,
    recomputed=True,
)


def can_broadcast(source: Shape, target: Shape) -> bool:
    pairs = zip(reversed(source), reversed(target))
    return len(source) <= len(target) and all(n == 1 or may_equal(n, want) for n, want in pairs)


def _broadcast_type(x: ArrayType, *lengths: ArrayType, shape: Shape) -> ArrayType:
    if not can_broadcast(x.shape, shape) or min(shape, default=0) < 0:
        raise ShapeError(f"could not broadcast input array from shape {x.shape} into shape {shape}")
    require_lengths(shape, lengths)
    return ArrayType(shape, x.dtype)


def _broadcast_batch(batched: Sequence[bool], x: Value, *lengths: Value, shape: Shape) -> Value:
    example = filled(shape, shared_lengths(batched[1:], lengths))
    return broadcasted(with_example_rank(x, len(shape)), (x.shape[0], *example))


broadcast: Primitive = linear(
    "broadcast",
    forward=lambda xp, x, *lengths, shape: xp.broadcast_to(x, real_shape(shape, lengths)),
    infer=_broadcast_type,
    transpose=lambda g, *_, shape: g,  # The engine sums over the broadcast axes.
    batch=_broadcast_batch,
    takes_run_time_lengths=True,
    sized_by_operands=True,
    recomputed=True,
)


def _iota_type(*lengths: ArrayType, shape: tuple[int]) -> ArrayType:
    require_lengths(shape, lengths)
    return ArrayType(shape, INDEX)


# The positions along the one axis of `shape`. Compiled code never stores them.
iota: Primitive = Primitive(
    "iota",
    forward=lambda xp, *lengths, shape: xp.arange(*real_shape(shape, lengths), dtype=INDEX),
    infer=_iota_type,
    batch=lambda batched, *lengths, shape: shared_lengths(batched, lengths),
    sized_by_operands=True,
    recomputed=True,
)

# The result shares memory with nothing, so it may be donated.
copy: Primitive = linear(
    "copy",
    forward=lambda xp, x: xp.array(x, order="C"),
    infer=lambda x: x,
    transpose=lambda g, x: g,
    batch=lambda _, x: copy(x),
    takes_run_time_lengths=True,
    rearranges=True,
)

# Its operand, under a name by which the policy of a `checkpoint` can choose it. The tag None says
# that the policy has done so, and that the backward pass must not compute the value again.
tagged: Primitive = linear(
    "tagged",
    forward=lambda xp, x, *, tag: x,
    infer=lambda x, *, tag: x,
    transpose=lambda g, x, *, tag: g,
    batch=lambda _, x, *, tag: tagged(x, tag=tag),
    expand=lambda x, *, tag: x,
    takes_run_time_lengths=True,
    recomputed=True,
)

stop_gradient: Primitive = Primitive(
    "stop_gradient",
    forward=lambda xp, x: x,
    infer=lambda x: x,
    batch=lambda _, x: stop_gradient(x),
    takes_run_time_lengths=True,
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
    if type(x.shape) is tuple and x.shape == shape:  # Its type shows that its lengths are fixed.
        return x
    shape = tuple(shape)
    if Length not in map(type, shape):
        if runs_in_numpy(x):  # An eager gradient does this often.
            return x.reshape(shape)  # type: ignore[no-any-return]
        return x if x.shape == shape else reshape(x, shape=shape)
    if same_shape(x.shape, shape):
        return x
    return reshape(x, *values_of(shape), shape=without_values(shape))


def transposed(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


def broadcasted(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if Length not in map(type, shape):
        return broadcast(x, shape=shape)
    return broadcast(x, *values_of(shape), shape=without_values(shape))


def arange(length: int) -> Value:
    """The positions along an axis."""
    return (
        iota(value_of(length), shape=(RUN_TIME,)) if type(length) is Length else np.arange(length)
    )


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
    return [x if flag else broadcasted(x, (size, *x.shape)) for x, flag in zip(args, batched)]


def with_example_rank(x: Value, rank: int) -> Value:
    """A batched `x`, with axes of length 1 after the batch axis until an example has `rank`."""
    missing = max(rank + 1 - x.ndim, 0)
    return reshaped(x, (x.shape[0], *[1] * missing, *x.shape[1:])) if missing else x


def align_ranks(batched: Sequence[bool], args: Sequence[Value]) -> list[Value]:
    """Insert axes after the batch axis, so that broadcasting lines up the rest."""
    rank = max(getattr(arg, "ndim", 0) - flag for arg, flag in zip(args, batched))
    return [with_example_rank(arg, rank) if flag else arg for arg, flag in zip(args, batched)]
