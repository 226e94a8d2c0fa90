"""Batches of arrays whose lengths differ between examples, as those of `x[mask]` do.

Such a batch is padded to its longest. No batching rule knows how to ignore padding, so an operation
on one is a compiled loop over the examples.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fnad.core.lengths import RUN_TIME, filled, value_of, values_of
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX, PYTHON_SCALARS, ArrayType, Value, type_of
from fnad.primitives.control import Loop, index_first, rows_at, scan_values
from fnad.primitives.integers import as_length, folded, size_of
from fnad.primitives.logic import cast, require
from fnad.primitives.reductions import reduce_max, reduce_min
from fnad.primitives.regions import put_region, span, take_region, whole
from fnad.primitives.shapes import full_like, reshaped


class Ragged(NamedTuple):
    """A padded batch, and for some axes of an example the length that each example has there."""

    value: Value
    lengths: Mapping[int, Value]


def padded(x: Value | Ragged) -> Value:
    return x.value if isinstance(x, Ragged) else x


def regular(x: Ragged) -> Value:
    """The batch as one array, with a check that its lengths agree after all."""
    message = (
        "vmap cannot stack results whose lengths differ between examples, one of them being {}."
        " Reduce them, or keep the shape fixed with np.where."
    )
    region = list(whole(x.value.shape))
    for axis, lengths in x.lengths.items():
        shortest = reduce_min(lengths, axes=(0,)) if lengths.size else np.int64(0)
        agree = shortest == value_of(x.value.shape[axis + 1])
        region[axis + 1] = span(
            0, as_length(require(shortest, agree, error="ShapeError", message=message))
        )
    return take_region(x.value, tuple(region))


def one_by_one(
    function: Callable[..., Sequence[Value]],
    args: Sequence[Value | Ragged],
    batched: Sequence[bool],
    size: int,
) -> list[Value | Ragged]:
    """The results of a function of values for a batch of `size`, from a loop over its examples."""
    operands = [arg for arg in args if type(arg) not in PYTHON_SCALARS]  # Those stay weak.
    arrays = [x for arg in operands for x in (padded(arg), *getattr(arg, "lengths", {}).values())]
    with StagingTrace("vmap") as trace:
        index = trace.new_index(size)
        given = iter([trace.new_input(type_of(x).declared) for x in arrays])

        def example(arg: Value | Ragged, is_batched: bool) -> Value:
            if type(arg) in PYTHON_SCALARS:
                return padded(arg)
            x = next(given)
            region = list(whole(x.shape[1:]))
            for axis in getattr(arg, "lengths", ()):
                region[axis] = span(0, as_length(*rows_at([next(given)], index)))
            return take_region(x, (index, *region)) if is_batched else x

        outs = function(*map(example, args, batched))
        rows = [row for y in outs for row in values_of(y.shape) or [y]]
        pieces = [reshaped(y, (size_of(y.shape),)) for y in outs if RUN_TIME in y.shape]
        body, captured = trace.finish([np.True_, *rows, *pieces])
    it = Loop(index_first(body, len(captured)), len(captured) + len(arrays), 0, len(pieces), size)
    found = it.outputs(it(np.int64(size), *captured, *arrays))
    stacks, joined = iter(found.ys), iter(found.joined)
    return [
        _from_pieces(next(joined), type_of(y), [next(stacks) for _ in values_of(y.shape)])
        if RUN_TIME in y.shape
        else next(stacks)
        for y in outs
    ]


def _from_pieces(flat: Value, type_: ArrayType, lengths: Sequence[Value]) -> Value | Ragged:
    """The batch whose examples lie one after another in `flat`."""
    size = lengths[0].shape[0]
    longest = [folded(reduce_max(n, axes=(0,))) if size else 0 for n in lengths]
    shape = (size, *filled(type_.shape, map(as_length, longest)))
    if not any(isinstance(n, Tracer) or (n != most).any() for n, most in zip(lengths, longest)):
        return reshaped(flat, shape)

    def place(batch: Value, start: Value, index: Value, *own: Value) -> list[Value]:
        example = filled(type_.shape, map(as_length, own))
        piece = take_region(flat, (span(start, size_of(example)),))
        batch = put_region(batch, reshaped(piece, example), (index, *whole(example)))
        return [batch, start + value_of(piece.shape[0])]

    carries = [full_like(ArrayType(shape, flat.dtype), 0), cast(0, INDEX)]
    batch = scan_values(place, carries, [np.arange(size), *lengths], name="vmap")[0]
    axes = [axis for axis, n in enumerate(type_.shape) if n == RUN_TIME]
    return Ragged(batch, dict(zip(axes, lengths)))
