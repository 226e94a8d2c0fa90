"""Reading and writing at positions that are given by arrays.

One int64 array indexes each of `axes`. The arrays broadcast together, and their shape leads that of
the part, followed by the axes not indexed. Negative positions count from the end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import IndexingError, InvalidValueError
from fnad.core.lengths import is_fixed, value_of
from fnad.core.primitive import Patch, Primitive, Rule
from fnad.core.types import (
    INDEX,
    ArrayType,
    RealArray,
    Shape,
    Shaped,
    Value,
    broadcast_shapes,
)
from fnad.primitives.arithmetic import nonzero
from fnad.primitives.families import batch_size, linear, require_axes
from fnad.primitives.integers import out_of_bounds, size_of
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import (
    align_ranks,
    arange,
    broadcasted,
    full_like,
    move_axis,
    or_zeros,
    reshaped,
    shifted,
)
from fnad.primitives.slicing import require_fitting_part, writable
from fnad.primitives.sums import dtype_for_adding, reduce_sum

# The ufunc that combines the old value with each new one.
SCATTER_MODES = {
    "set": "",
    "add": "add",
    "multiply": "multiply",
    "min": "minimum",
    "max": "maximum",
}


def check_bounds(shape: Shape, indices: Sequence[RealArray], axes: Shape) -> None:
    """Raise for a position outside its axis."""
    for positions, axis in zip(indices, axes):
        outside = (positions < -shape[axis]) | (positions >= shape[axis])
        if outside.any():
            raise out_of_bounds(int(positions[outside][0]), axis, shape[axis]) from None


def indexed_first(x: RealArray, axes: Shape) -> RealArray:
    """A view of a real array with the indexed axes in front."""
    if axes == tuple(range(len(axes))):
        return x
    return x.transpose(*axes, *(axis for axis in range(x.ndim) if axis not in axes))


def _gather_forward(xp: Any, x: RealArray, *indices: RealArray, axes: Shape) -> RealArray:
    try:
        part = indexed_first(x, axes)[indices]
    except IndexError:
        check_bounds(x.shape, indices, axes)
        raise
    return part if indices[0].shape else part.copy()  # Scalar positions give a view.


def _positions_shape(indices: Sequence[Shaped]) -> Shape:
    return broadcast_shapes(*[positions.shape for positions in indices])


def _gather_type(x: ArrayType, *indices: ArrayType, axes: Shape) -> ArrayType:
    require_axes(axes, x)
    if not axes or len(indices) != len(axes) or any(i.dtype != INDEX for i in indices):
        raise IndexingError(f"axes {axes} need one int64 array each")
    rest = [n for axis, n in enumerate(x.shape) if axis not in axes]
    return ArrayType((*_positions_shape(indices), *rest), x.dtype)


def _gather_transpose(g: Value, x: Value, *indices: Value, axes: Shape) -> Patch:
    def add_to(buffer: Value, part: Value) -> Value:
        # A row that is read many times sums many terms, which a narrow dtype would lose. Widening
        # costs the size of the buffer, so one that outweighs the part stays in single precision.
        is_small = is_fixed(buffer.shape) and is_fixed(part.shape) and buffer.size <= part.size
        reads = math.prod(_positions_shape(indices)) if is_small else 1
        dtype = dtype_for_adding(buffer.dtype, reads)
        dtype = dtype if any(i.shape for i in indices) else buffer.dtype
        operands = cast(buffer, dtype), cast(part, dtype), *indices
        return cast(scatter(*operands, axes=axes, mode="add", donate=True), buffer.dtype)

    return Patch(g, add_to)


def _along_first(length: int, rank: int) -> Value:
    """The positions along an axis, as the first of `rank` axes."""
    if type(length) is int:
        return np.arange(length).reshape(length, *[1] * (rank - 1))
    return reshaped(arange(length), (length, *[1] * (rank - 1)))


def _with_batch_position(batched: Sequence[bool], indices: Sequence[Value]) -> list[Value]:
    """Batched indices, after one more that picks each example's own array."""
    aligned = align_ranks(batched, indices)
    model = aligned[batched.index(True)]
    return [_along_first(model.shape[0], model.ndim), *aligned]


def _gather_batch(batched: Sequence[bool], x: Value, *indices: Value, axes: Shape) -> Value:
    if not batched[0]:
        return gather(x, *align_ranks(batched[1:], indices), axes=axes)
    if any(batched[1:]):
        return gather(x, *_with_batch_position(batched[1:], indices), axes=(0, *shifted(axes)))
    return move_axis(gather(x, *indices, axes=shifted(axes)), len(_positions_shape(indices)), 0)


gather: Primitive = linear(
    "gather",
    forward=_gather_forward,
    infer=_gather_type,
    transpose=_gather_transpose,
    batch=_gather_batch,
    safe_operands=lambda choose, x, *indices, **_: (x, *[choose(i, 0) for i in indices]),
    takes_run_time_lengths=True,
)


def _scatter_forward(
    xp: Any,
    x: RealArray,
    part: RealArray,
    *indices: RealArray,
    axes: Shape,
    mode: str,
    distinct: bool = False,
    donate: bool = False,
) -> RealArray:
    out = writable(xp, x, donate)
    target = indexed_first(out, axes)
    try:
        if mode == "set":
            # NumPy writes in the positions' memory order, but the last in C order must win.
            target[tuple([xp.asarray(positions, order="C") for positions in indices])] = part
        else:
            if part.shape and target.ndim == 1:  # For a vector, `ufunc.at` can fail to broadcast.
                part = xp.broadcast_to(part, indices[0].shape)
            getattr(xp, SCATTER_MODES[mode]).at(target, indices, part)
    except IndexError:
        check_bounds(x.shape, indices, axes)
        raise
    return out


def _scatter_type(
    x: ArrayType, part: ArrayType, *indices: ArrayType, axes: Shape, mode: str, **_: Any
) -> ArrayType:
    if mode not in SCATTER_MODES:
        raise InvalidValueError(f"unknown scatter mode {mode!r}")
    require_fitting_part(x, part, _gather_type(x, *indices, axes=axes).shape)
    return x


def _last_writers(x: Value, indices: Sequence[Value], axes: Shape) -> Value | None:
    """Which positions are not overwritten by a later one. None if that is all of them."""
    shape, sizes = _positions_shape(indices), tuple(x.shape[axis] for axis in axes)
    count, leading = math.prod(shape), tuple(range(len(axes)))
    if count <= 1:
        return None
    known = [positions for positions in indices if isinstance(positions, np.ndarray | np.generic)]
    if len(known) == len(indices) and is_fixed(sizes):
        flat = np.ravel_multi_index(known, sizes, "wrap")
        if len(np.unique(flat)) == count:
            return None
    turn = reshaped(arange(size_of(shape)), shape)
    if count * count < math.prod(sizes):  # A few writes must not cost the whole array.
        wins = _unrepeated(indices, sizes, turn)
    else:
        last = full_like(ArrayType(sizes, INDEX), 0)
        last = scatter(last, turn, *indices, axes=leading, mode="set")
        wins = gather(last, *indices, axes=leading) == turn
    return reshaped(wins, shape + (1,) * (x.ndim - len(axes)))


def _unrepeated(indices: Sequence[Value], sizes: Shape, turn: Value) -> Value:
    """Which positions do not occur again later, by comparing each with each."""
    flat: Any = 0
    for positions, size in zip(indices, map(value_of, sizes)):
        flat = flat * size + where(positions < 0, positions + size, positions)
    flat, turns = reshaped(flat, (turn.size,)), np.arange(turn.size)
    repeats = (reshaped(flat, (turn.size, 1)) == flat) & (turns[:, None] < turns)
    return reshaped(~reduce_sum(repeats, axes=(1,)), turn.shape)


def _scatter_vjp(
    g: Value, needs: Sequence[bool], _: Any, x: Value, part: Value, *indices: Value, **params: Any
) -> list[Value | None]:
    axes, mode = params["axes"], params["mode"]
    of_part = gather(g, *indices, axes=axes) if needs[1] else None
    if mode == "set":
        zero = full_like(ArrayType((), g.dtype), 0)
        wins = _last_writers(x, indices, axes) if needs[1] and not params.get("distinct") else None
        if of_part is not None and wins is not None:
            of_part = where(wins, of_part, zero)
        if needs[0]:
            g = scatter(g, zero, *indices, **params | {"donate": True})
    return [g, of_part, *[None] * len(indices)]


def _scatter_jvp(
    tangents: Sequence[Value | None], _: Any, x: Value, part: Value, *indices: Value, **params: Any
) -> Value:
    return scatter(or_zeros(tangents[0], x), or_zeros(tangents[1], part), *indices, **params)


def _scatter_batch(
    batched: Sequence[bool], x: Value, part: Value, *indices: Value, axes: Shape, **params: Any
) -> Value:
    size = batch_size(batched, (x, part, *indices))
    x = x if batched[0] else broadcasted(x, (size, *x.shape))
    lead = max(positions.ndim - flag for positions, flag in zip(indices, batched[2:]))
    rank = lead + x.ndim - 1 - len(axes)
    example = part.shape[1:] if batched[1] else part.shape
    part = reshaped(part, (size if batched[1] else 1, *[1] * (rank - len(example)), *example))
    apply = scatter if params["mode"] in ("set", "add") else scatter_combine
    if any(batched[2:]):
        positions = _with_batch_position(batched[2:], indices)
        return apply(x, part, *positions, axes=(0, *shifted(axes)), **params)
    return apply(x, move_axis(part, 0, lead), *indices, axes=shifted(axes), **params)


def _scatter_primitive(name: str, **rules: Any) -> Primitive:
    def safe_operands(
        choose: Rule, x: Value, part: Value, *indices: Value, **_: Any
    ) -> tuple[Value, ...]:
        return x, part, *[choose(positions, 0) for positions in indices]

    return Primitive(
        name,
        forward=_scatter_forward,
        infer=_scatter_type,
        batch=_scatter_batch,
        safe_operands=safe_operands,
        takes_run_time_lengths=True,
        **rules,
    )


# `x` with `part` set or added at the positions. Of several writes to one position the last wins.
# The optional `distinct` promises that there are none such, which saves the derivative a search.
scatter: Primitive = _scatter_primitive(
    "scatter",
    vjp=_scatter_vjp,
    jvp=_scatter_jvp,
    linear=True,
    overwrites=True,
    moves=slice(2),
)


def _combine_slopes(
    out: Value, x: Value, part: Value, *indices: Value, axes: Shape, mode: str
) -> tuple[Value, Value]:
    """The derivative of a result in the old value at its position, and in each new one."""

    def read(array: Value) -> Value:
        return gather(array, *indices, axes=axes)

    def total(values: Value) -> Value:
        return scatter(full_like(x, 0), cast(values, x.dtype), *indices, axes=axes, mode="add")

    def product(values: Value) -> Value:
        return scatter_combine(full_like(x, 1), values, *indices, axes=axes, mode=mode)

    part = broadcasted(part, read(out).shape)
    if mode != "multiply":
        old_wins, new_wins = x == out, part == read(out)
        share = 1 / nonzero(total(new_wins) + old_wins)
        return where(old_wins, share, 0), where(new_wins, read(share), 0)
    # A zero factor cannot be divided out. The product of the other zeros at its position is written
    # in terms of them, not as 0, so that higher derivatives are right.
    is_zero, zeros = part == 0, where(part == 0, part, 0)
    count, others = read(total(is_zero)), read(total(zeros)) - zeros
    pair = (others * others - (read(total(zeros * zeros)) - zeros * zeros)) / 2
    other_zeros = where(count == 1, 1, where(count == 2, others, where(count == 3, pair, 0)))
    at_zero = read(product(nonzero(part))) * other_zeros
    return product(part), read(x) * where(is_zero, at_zero, read(product(part)) / nonzero(part))


def _combine_vjp(
    g: Value, _: Any, out: Value, *args: Value, axes: Shape, mode: str
) -> list[Value | None]:
    of_old, of_new = _combine_slopes(out, *args, axes=axes, mode=mode)
    return [g * of_old, gather(g, *args[2:], axes=axes) * of_new, *[None] * len(axes)]


def _combine_jvp(
    ts: Sequence[Value | None], out: Value, *args: Value, axes: Shape, mode: str
) -> Value:
    of_old, of_new = _combine_slopes(out, *args, axes=axes, mode=mode)
    total = full_like(out, 0) if ts[0] is None else ts[0] * of_old
    if ts[1] is None:
        return total
    return scatter(total, ts[1] * of_new, *args[2:], axes=axes, mode="add")


# Like `scatter`, for the modes that are not linear: multiply, min and max.
scatter_combine: Primitive = _scatter_primitive(
    "scatter_combine", vjp=_combine_vjp, jvp=_combine_jvp, picks=True
)


def _grid(shape: Shape, positions: Value, axis: int) -> list[Value]:
    """Indices for all axes of `shape`: `positions` for `axis`, and every place on the others."""
    return [
        positions if i == axis else _along_first(n, len(shape) - i) for i, n in enumerate(shape)
    ]


def take_along(x: Value, positions: Value, axis: int) -> Value:
    """Pick from each line of `x` along `axis`. On the other axes, `positions` broadcasts."""
    return gather(x, *_grid(x.shape, positions, axis), axes=tuple(range(x.ndim)))


def add_along(x: Value, positions: Value, axis: int) -> Value:
    """Zeros like `x`, with its elements added at `positions` along `axis`."""
    indices = _grid(x.shape, positions, axis)
    return scatter(full_like(x, 0), x, *indices, axes=tuple(range(x.ndim)), mode="add")
