"""Choosing among given outcomes, and shuffling them."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.trees import Tree
from fnad.core.types import INDEX, ArrayType, Shape, Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.elementary import log
from fnad.primitives.gathering import take_along
from fnad.primitives.logic import cast, isfinite, where
from fnad.primitives.reductions import argmax, cumsum
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import full_like, move_axis, reshaped, stop_gradient
from fnad.primitives.sorting import argsort
from fnad.primitives.sums import reduce_sum
from fnad.random._arguments import (
    DOUBLE,
    ShapeLike,
    as_key,
    as_shape,
    check_mode,
    real,
    require,
    sample_shape,
    weights,
)
from fnad.random._boundary import call, sampler
from fnad.random._integers import randint
from fnad.random._keys import pair
from fnad.random._noise import gumbel_from, open_unit, refined_unit, unit
from fnad.random._threefry import WORD, counters, random_bits
from fnad.transforms.boundary import incoming
from fnad.transforms.control.loops import scan
from fnad.transforms.jit.jitted import jit


@sampler
def bernoulli(
    key: ArrayLike, p: ArrayLike = 0.5, shape: ShapeLike | None = None, mode: str = "low"
) -> Value:
    """Booleans that are True with probability `p`. The shape is that of `p` by default.

    `mode` is accepted as in JAX, and has no effect.
    """
    check_mode(mode)
    chance = real(p, "p")
    u = refined_unit(as_key(key), sample_shape(shape, p=chance.shape), chance.dtype)
    return u < cast(chance, DOUBLE)


def _scores(key: Value, logits: Value, shape: Shape, axis: int) -> Value:
    """`logits` plus Gumbel noise of `shape`. The order of these along `axis` is that of the draws.

    Large logits would round the noise away, so the largest is moved to 0 first.
    """
    noise = gumbel_from(refined_unit(key, shape, np.promote_types(logits.dtype, np.float32)))
    logits = cast(stop_gradient(logits), DOUBLE)
    largest = call(np.max, logits, axis=axis, keepdims=True, initial=-np.inf)
    return noise + (logits - where(isfinite(largest), largest, 0))


def _require_enough(count: int, classes: int) -> None:
    if count > classes:
        raise InvalidValueError(f"Cannot draw {count} of {classes} classes without replacement.")


@sampler
def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: ShapeLike | None = None,
    replace: bool = True,
    mode: str | None = None,
) -> Value:
    """Indices into `axis` of `logits`, drawn with the probabilities `softmax(logits, axis)`.

    `shape` ends with the other axes of `logits`, and any axes before those hold repeated draws.
    Without `replace`, those draws all differ. `mode` is accepted as in JAX, and has no effect.
    """
    check_mode(mode)
    key, logits = as_key(key), real(logits, "logits")
    axis = normalize_axis_index(axis, logits.ndim)
    shape = sample_shape(shape, logits=logits.shape[:axis] + logits.shape[axis + 1 :])
    lead, classes = len(shape) - logits.ndim + 1, logits.shape[axis]
    noise_shape = (*shape[: lead + axis], classes, *shape[lead + axis :])
    if replace:
        return argmax(_scores(key, logits, noise_shape, axis), axis=lead + axis)
    count = math.prod(shape[:lead])
    _require_enough(count, classes)
    scores = _scores(key, logits, noise_shape[lead:], axis)
    ranked = argsort(-move_axis(scores, axis, 0), axis=0, stable=True)
    return reshaped(slice_along(ranked, 0, slice(count)), shape)


def _random_order(key: Value, shape: Shape, axis: int) -> Value:
    """A permutation of the positions in each line along `axis`."""
    key, used = pair(key)
    order = argsort(random_bits(used, shape, 32), axis=axis, stable=True)
    # Sorting by 32 random bits leaves ties, which each further round makes rarer.
    for _ in range(1, math.ceil(3 * math.log(max(1, math.prod(shape)), WORD))):
        key, used = pair(key)
        ranks = argsort(random_bits(used, shape, 32), axis=axis, stable=True)
        order = take_along(order, ranks, axis)
    return order


@sampler
def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Value:
    """A copy of `x` shuffled along `axis`, or for an integer, a shuffled `arange(x)`.

    With `independent`, each line along `axis` gets its own order.
    """
    items = incoming(x)
    items = items if items.shape else cast(counters(as_shape(x)), INDEX)
    axis = normalize_axis_index(axis, items.ndim)
    if independent:
        order = _random_order(as_key(key), items.shape, axis)
        return call(np.take_along_axis, items, order, axis=axis)
    return call(np.take, items, _random_order(as_key(key), (items.shape[axis],), 0), axis=axis)


def _with_replacement(key: Value, size: int, p: Value | None, shape: Shape) -> Value:
    if p is None:
        return call(randint, key, shape=shape, minval=0, maxval=size)
    ends = cumsum(p, axis=0)
    total = reshaped(slice_along(ends, 0, slice(-1, None)), ())
    return call(np.searchsorted, ends, total * (1 - open_unit(key, shape)))


@functools.partial(jit, static_argnames="count")
def _highest(scores: ArrayLike, count: int) -> ArrayLike:
    """The positions of the `count` highest scores, in order. That many must be above -inf.

    Few are wanted as a rule, so this does not sort. It lays the scores out in a square and keeps
    the highest of each row, so that finding the next takes the time of a row and a column.
    """
    width = math.isqrt(len(scores))
    square = np.pad(scores, (0, -len(scores) % width), constant_values=-np.inf).reshape(-1, width)

    def remove_highest(state: tuple[ArrayLike, ArrayLike], _: None) -> tuple[Tree, ArrayLike]:
        square, row_highest = state
        row = np.argmax(row_highest)
        column = np.argmax(square[row])
        square[row, column] = -np.inf
        row_highest[row] = square[row].max()
        return (square, row_highest), row * width + column

    return scan(remove_highest, (square, square.max(axis=1)), length=count)[1]


def _without_replacement(key: Value, size: int, p: Value | None, shape: Shape) -> Value:
    count = math.prod(shape)
    if p is None:
        return reshaped(call(_highest, unit(key, (size,)), count=count), shape)
    message = f"Cannot draw {count} without replacement, as fewer entries of `p` are above zero."
    p = require(p, reduce_sum(cast(p > 0, INDEX), axes=(0,)) >= count, message)
    return reshaped(call(_highest, _scores(key, log(p), (size,), 0), count=count), shape)


@sampler
def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeLike = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> Value:
    """Entries of `a` along `axis`, or for an integer, of `arange(a)`. `shape` replaces that axis.

    `p` holds their probabilities, which are scaled to sum to 1. Without `replace`, no entry is
    drawn twice. `mode` is accepted as in JAX, and has no effect.
    """
    check_mode(mode)
    key, shape, items = as_key(key), as_shape(shape), incoming(a)
    sizes = items.shape or as_shape(a)
    size = sizes[normalize_axis_index(axis, len(sizes))]
    if not replace:
        _require_enough(math.prod(shape), size)
    p = None if p is None else incoming(p)
    if p is not None and p.shape != (size,):
        raise ShapeError(f"`p` of choice must have shape ({size},), but has {p.shape}.")
    if not math.prod(shape):
        positions = full_like(ArrayType(shape, INDEX), 0)
    elif not size:
        raise InvalidValueError("choice has nothing to draw from, as `a` is empty.")
    else:
        draw = _with_replacement if replace else _without_replacement
        positions = draw(key, size, None if p is None else weights(p, "`p` of choice"), shape)
    return call(np.take, items, positions, axis=axis) if items.shape else positions
