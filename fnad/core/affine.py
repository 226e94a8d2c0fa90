"""What is known of a staged integer: an affine form of unknowns, each of which has a range.

That shows that `v[i : i + 3]` has three elements, that two slices are equally long, and that a
loop's index needs no bounds check. A form is exact: it never stands for a result that wraps round.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping

import numpy as np

from fnad.core.types import DType

# No array is longer, and sums of a few such lengths do not overflow.
LONGEST_AXIS = 2**56
# A longer sum becomes one unknown, or else an unrolled count would take quadratic time to trace.
_MOST_TERMS = 8

_ages = itertools.count()


class Unknown:
    """An integer from `low` to `high`. The index of a loop is also below `limit`, its count."""

    def __init__(self, low: int, high: int, limit: Affine | None = None) -> None:
        self.low, self.high, self.limit, self.age = low, high, limit, next(_ages)


class Affine:
    """`offset`, plus a multiple of each unknown."""

    def __init__(self, offset: int, terms: Mapping[Unknown, int] | None = None) -> None:
        self.offset, self.terms = offset, terms or {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Affine) and (self.offset, self.terms) == (
            other.offset,
            other.terms,
        )

    def __hash__(self) -> int:
        return hash((self.offset, frozenset(self.terms.items())))

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.offset + other, self.terms)
        terms = {
            u: self.terms.get(u, 0) + other.terms.get(u, 0) for u in {**self.terms, **other.terms}
        }
        return Affine(self.offset + other.offset, {u: scale for u, scale in terms.items() if scale})

    def __mul__(self, factor: int) -> Affine:
        terms = {u: scale * factor for u, scale in self.terms.items() if factor}
        return Affine(self.offset * factor, terms)

    def __neg__(self) -> Affine:
        return self * -1

    def __sub__(self, other: Affine | int) -> Affine:
        return self + -other

    @property
    def constant(self) -> int | None:
        """Its value, if it has no unknowns."""
        return None if self.terms else self.offset

    @functools.cached_property
    def high(self) -> int:
        """No value is greater.

        The newest index gives way to its limit, which may cancel older unknowns: for `k < n - i`,
        the sum `i + k` is below `n`.
        """
        terms = self.terms.items()
        high = self.offset + sum(s * (u.high if s > 0 else u.low) for u, s in terms)
        indices = [u for u, scale in terms if scale > 0 and u.limit and u.limit.terms]
        if not indices:
            return high
        index = max(indices, key=lambda u: u.age)
        assert index.limit
        return min(
            high, (self + (index.limit - 1 - Affine(0, {index: 1})) * self.terms[index]).high
        )

    @functools.cached_property
    def low(self) -> int:
        """No value is less."""
        return -(-self).high


def within(low: int, high: int) -> Affine:
    """A new unknown."""
    return Affine(0, {Unknown(low, high): 1})


def index_below(count: Affine) -> Affine:
    """The index of a loop, as its body sees it."""
    return Affine(0, {Unknown(0, max(count.high - 1, 0), count): 1})


@functools.cache
def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def in_dtype(form: Affine | None, dtype: DType) -> Affine:
    """The form of a result of `dtype`, whose exact value is `form` unless it overflows."""
    low, high = limits(dtype)
    if form is None or form.low < low or form.high > high:
        return within(low, high)
    return form if len(form.terms) <= _MOST_TERMS else within(form.low, form.high)
