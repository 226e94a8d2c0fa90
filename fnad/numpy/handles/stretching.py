"""NumPy's broadcasting for lengths that are known only at run time.

Such a length may turn out to be 1, which NumPy stretches and a primitive does not. So unless it is
known to equal the length that it meets, its array is stretched first if need be.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.lengths import Length, is_fixed, value_of, values_of, without_values
from fnad.core.staging import form_of
from fnad.core.types import Shape, Value
from fnad.primitives.gathering import gather
from fnad.primitives.integers import Integer, as_length, select
from fnad.primitives.logic import where
from fnad.primitives.shapes import arange, broadcast, move_axis, same_length, same_shape


def _stretched(x: Value, axis: int, wanted: Integer) -> Value:
    """`x`, repeated along `axis` if its length there is 1. Any other length stays."""
    own = value_of(x.shape[axis])
    if not form_of(own).low <= 1 <= form_of(own).high:
        return x
    positions = where(own == 1, 0, arange(as_length(select(own == 1, wanted, own))))
    return move_axis(gather(x, positions, axes=(axis,)), 0, axis)


def stretched_together(operands: Sequence[Any]) -> list[Any]:
    """The operands of an elementwise operation, which then checks that their lengths agree."""
    values, shapes = list(operands), [getattr(x, "shape", ()) for x in operands]
    for back in range(1, max(map(len, shapes)) + 1):
        lengths = {i: s[-back] for i, s in enumerate(shapes) if len(s) >= back and s[-back] != 1}
        first, *others = sorted(lengths.values()) or [1]
        if all(same_length(first, n) for n in others):
            continue
        wanted = value_of(first)
        for n in others:
            wanted = select(wanted == 1, value_of(n), wanted)
        for i in (i for i, n in lengths.items() if type(n) is Length):
            values[i] = _stretched(values[i], len(shapes[i]) - back, wanted)
    return values


def stretched_to(x: Value, shape: Shape) -> Value:
    """`x` broadcast to `shape`, with a check at run time that it fits."""
    if same_shape(x.shape, shape):
        return x
    for axis, wanted in zip(reversed(range(x.ndim)), reversed(shape)):
        if type(x.shape[axis]) is Length and not same_length(x.shape[axis], wanted):
            x = _stretched(x, axis, value_of(wanted))
    return broadcast(x, *values_of(shape), shape=without_values(shape))


def fitted_part(part: Value, shape: Shape) -> Value:
    """What to write to a region of `shape`."""
    return stretched_to(part, shape) if part.shape and not is_fixed(part.shape + shape) else part
