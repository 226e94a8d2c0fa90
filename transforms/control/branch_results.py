"""Lets the branches of a `cond` each give extra results of their own, such as their residuals."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from fnad.core.lengths import RUN_TIME, filled, is_fixed
from fnad.core.program import Program, split
from fnad.core.types import ArrayType, Value
from fnad.primitives.shapes import full_like
from fnad.transforms.control.programs import as_declared, build

# In a loop, a branch fills the place of another's result with zeros only up to this size. For a
# larger one it gives an empty array, so that a branch that is seldom taken costs little.
_LARGEST_FILLED = 1024


class BranchResults:
    """Lays out what `programs` give after their first `count` outputs, as results of a `cond`.

    Only one branch runs, so outputs of different branches share a place if they have one type.
    """

    def __init__(self, programs: Sequence[Program], count: int, *, in_loop: bool) -> None:
        self._count, self._in_loop = count, in_loop
        self._types: list[ArrayType] = []
        self._places = [self._place(program.output_types[count:]) for program in programs]
        self.branches = tuple(map(self._filling, programs, self._places))

    def _place(self, types: Sequence[ArrayType]) -> list[int]:
        places: list[int] = []
        for type_ in types:
            free = (i for i, t in enumerate(self._types) if t == type_ and i not in places)
            places.append(place := next(free, len(self._types)))
            self._types[place : place + 1] = [type_]
        return places

    def _filling(self, program: Program, places: list[int]) -> Program:
        def run(*args: Value) -> list[Value]:
            outs, extras = split(program(*args), self._count)
            found = dict(zip(places, extras))
            return outs + [
                found[i] if i in found else self._filler(t) for i, t in enumerate(self._types)
            ]

        return build(run, program.input_types)

    def _filler(self, type_: ArrayType) -> Value:
        shape = type_.shape
        if self._in_loop and is_fixed(shape) and type_.size > _LARGEST_FILLED:
            shape = (RUN_TIME, *shape[1:])
        return full_like(ArrayType(filled(shape, itertools.repeat(0)), type_.dtype), 0)

    def extras_of(self, branch: int, results: Sequence[Value]) -> list[Value]:
        """A branch's own extra outputs, from all the extra results, where that branch was taken."""
        places = self._places[branch]
        return as_declared([results[i] for i in places], [self._types[i] for i in places])
