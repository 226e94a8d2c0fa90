"""Positions in arrays, as affine functions of loop counters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

from fnad.backends.compiler.scalar_ir import Expr
from fnad.core.affine import LONGEST_AXIS
from fnad.core.types import Shape

# What an `Extent` is taken for: too long to unroll or to fit one vector, and too short for threads.
_SHORTEST_GUESS, _LONGEST_GUESS = 160, 1024


class Extent(int):
    """A length that is known only at run time, when `value` gives it.

    As an integer it is a guess, by which the passes weigh their choices. It equals only itself.
    """

    value: Expr
    most: int

    def __new__(cls, value: Expr, most: int = LONGEST_AXIS) -> Self:
        extent = super().__new__(cls, min(max(most // 2, _SHORTEST_GUESS), _LONGEST_GUESS))
        extent.value, extent.most = value, most
        return extent

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    __hash__ = object.__hash__


def are_fixed(extents: Iterable[int]) -> bool:
    return Extent not in map(type, extents)


def longest(extent: int) -> int:
    """The most that a length can be."""
    return extent.most if isinstance(extent, Extent) else extent


def extent_values(extents: Iterable[int]) -> list[Expr]:
    """The scalars that give those of the extents which are known only at run time."""
    return [extent.value for extent in extents if isinstance(extent, Extent)]


class Axis(NamedTuple):
    """The counter of the loop at `depth`. Stages that use the same `Axis` can share that loop."""

    depth: int
    extent: int


class Lookup(NamedTuple):
    """A position that comes from data, known to be below `extent`."""

    value: Expr
    extent: int


class Index(NamedTuple):
    """`offset` plus a multiple of each term."""

    offset: int
    terms: tuple[tuple[Axis | Lookup, int], ...] = ()

    def bounds(self) -> tuple[int, int]:
        """The least and greatest values."""
        low = high = self.offset
        for atom, scale in self.terms:
            reach = scale * (LONGEST_AXIS if type(atom.extent) is Extent else atom.extent - 1)
            low, high = low + min(reach, 0), high + max(reach, 0)
        return low, high

    def scale_of(self, depth: int) -> int:
        """How far one step of the loop at `depth` moves this, not counting lookups."""
        return sum(s for atom, s in self.terms if type(atom) is Axis and atom.depth == depth)

    @property
    def depths(self) -> int:
        """A bit for each loop that this depends on."""
        bits = 0
        for atom, _ in self.terms:
            bits |= 1 << atom.depth if isinstance(atom, Axis) else atom.value.depths
        return bits

    @property
    def lookups(self) -> list[Expr]:
        return [atom.value for atom, _ in self.terms if isinstance(atom, Lookup)]


# One index for each axis of an array.
Position = tuple[Index, ...]
# Indices that must all be non-negative for a position to be valid.
Guard = tuple[Index, ...]

ZERO = Index(0)


def index_of(atom: Axis | Lookup) -> Index:
    return Index(0, ((atom, 1),)) if atom.extent > 1 else ZERO


@lru_cache(maxsize=4096)
def whole(shape: Shape) -> Position:
    """The position that runs over all of an array, its first axis in the outermost loop."""
    return tuple(index_of(Axis(depth, extent)) for depth, extent in enumerate(shape))


def weighted_sum(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    scales: dict[Axis | Lookup, int] = {}
    for index, weight in parts:
        offset += weight * index.offset
        for atom, scale in index.terms:
            scales[atom] = scales.get(atom, 0) + weight * scale
    terms = [term for term in scales.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda term: getattr(term[0], "depth", -1))
    return Index(offset, tuple(terms))


def scaled(index: Index, scale: int, offset: int = 0) -> Index:
    if scale == 1:
        return Index(index.offset + offset, index.terms)
    return weighted_sum([(index, scale)], offset)


def substitute(template: Position, position: Position | Mapping[int, Index]) -> Position:
    """`template`, with `position[d]` in place of the axis at depth `d`."""
    return tuple([_substitute(index, position) for index in template])


def _substitute(index: Index, position: Position | Mapping[int, Index]) -> Index:
    if not index.terms:
        return index
    parts = [
        (position[atom.depth] if isinstance(atom, Axis) else index_of(atom), scale)
        for atom, scale in index.terms
    ]
    return scaled(*parts[0], index.offset) if len(parts) == 1 else weighted_sum(parts, index.offset)
