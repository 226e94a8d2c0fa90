"""Arithmetic on positions and lengths, which may be Python's integers or traced ones.

It stays in Python's integers for as long as it can, so that what is fixed stays fixed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fnad.core.affine import Affine, limits, within
from fnad.core.errors import IndexingError
from fnad.core.lengths import Length, value_of
from fnad.core.primitive import Primitive
from fnad.core.staging import form_of
from fnad.core.tracing import Tracer
from fnad.core.traits import CHEAP
from fnad.core.types import INDEX, RealArray
from fnad.primitives.arithmetic import maximum, minimum
from fnad.primitives.elementwise import elementwise
from fnad.primitives.logic import where

# An `int`, or a value that is one int64. Python's operators work on either.
Integer: TypeAlias = Any


def folded(n: Integer) -> Integer:
    """`n` as an `int`, unless it is traced."""
    return n if isinstance(n, Tracer) else int(n)


def as_length(n: Integer) -> int:
    """`n` as an item of a shape."""
    return Length(n) if isinstance(n, Tracer) else int(n)


def least(a: Integer, b: Integer) -> Integer:
    return folded(minimum(a, b)) if isinstance(a, Tracer) or isinstance(b, Tracer) else min(a, b)


def greatest(a: Integer, b: Integer) -> Integer:
    return folded(maximum(a, b)) if isinstance(a, Tracer) or isinstance(b, Tracer) else max(a, b)


def select(condition: Any, a: Integer, b: Integer) -> Integer:
    if isinstance(condition, Tracer):
        return folded(where(condition, a, b))
    return a if condition else b


def steps_between(start: Integer, stop: Integer) -> Integer:
    """The length of `range(start, stop)`, or less if that is 0."""
    low, high = limits(INDEX)
    gap = form_of(stop) - form_of(start)
    if low <= gap.low and gap.high <= high:
        return folded(stop - start)
    return select(stop > start, stop - start, 0)


def out_of_bounds(position: int, axis: int, size: int) -> IndexingError:
    return IndexingError(f"index {position} is out of bounds for axis {axis} with size {size}")


def _position_forward(xp: Any, index: RealArray, size: RealArray, *, axis: int) -> RealArray:
    index, size = xp.broadcast_arrays(index, size)
    if (outside := (index < -size) | (index >= size)).any():
        raise out_of_bounds(int(index[outside][0]), axis, int(size[outside][0]))
    return xp.where(index < 0, index + size, index)[()]


def _position_form(index: Affine, size: Affine, *, axis: int) -> Affine:
    for candidate in (index, index + size):
        if candidate.low >= 0 and (candidate - size).high < 0:
            return candidate
    return within(0, max(size.high - 1, 0))


# Where `index` points along an `axis` of `size` elements. A negative one counts from the end, and
# one that is out of bounds raises.
position: Primitive = elementwise(
    "position",
    _position_forward,
    lambda *_: (INDEX, INDEX, INDEX),
    affine=_position_form,
    safe_operands=lambda choose, index, size, **_: (choose(index, 0), choose(size, np.int64(1))),
    cost=CHEAP,
)


def size_of(shape: Sequence[int]) -> int:
    """The product of lengths, with a value if it is a `Length`."""
    return as_length(math.prod(map(value_of, shape)))
