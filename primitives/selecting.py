"""The positions at which a mask holds, where their number is known only at run time."""

from __future__ import annotations

from fnad.core.lengths import value_of
from fnad.core.types import INDEX, ArrayType, Value
from fnad.primitives.gathering import scatter
from fnad.primitives.integers import as_length, greatest, size_of
from fnad.primitives.logic import cast, where
from fnad.primitives.reductions import cumsum
from fnad.primitives.regions import span, take_region
from fnad.primitives.shapes import arange, full_like, reshaped
from fnad.primitives.sums import reduce_sum


def flat_nonzero(mask: Value) -> Value:
    """`np.flatnonzero`. Each position is written at its rank, or else to a spare place."""
    size = size_of(mask.shape)
    flags = reshaped(mask, (size,))
    ones, spare = cast(flags, INDEX), value_of(size)
    ranks = where(flags, cumsum(ones, axis=0) - 1, spare)
    room = full_like(ArrayType((as_length(spare + 1),), INDEX), 0)
    listed = scatter(room, arange(size), ranks, axes=(0,), mode="set")
    return take_region(listed, (span(0, as_length(reduce_sum(ones, axes=(0,)))),))


def nonzero_positions(mask: Value) -> tuple[Value, ...]:
    """`np.nonzero`, for a mask that has axes."""
    flat, found = flat_nonzero(mask), []
    for length in map(value_of, mask.shape[:0:-1]):
        found.append(flat % greatest(length, 1))
        flat = flat // greatest(length, 1)
    return flat, *found[::-1]
