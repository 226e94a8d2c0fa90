"""Finds where an array is singular in a part that is then overwritten, or never read.

NumPy code often does that: it takes all distances and then fills the diagonal, or divides a
spectrum by k² and then zeroes its first term. Those elements' cotangents are zero by construction,
and a mask keeps them so. Masks cost time, so they are made only where this module sees a need.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.traits import RESULT, Singularity
from fnad.core.types import Value
from fnad.transforms.autodiff.recording import Entry


def _subject(entry: Entry, singularity: Singularity) -> Value:
    """The operand or result that the singularity's test reads."""
    _, _, args, out, _, _ = entry
    subject: Value = out if singularity.operand == RESULT else args[singularity.operand]
    return subject


def _can_be_partial(entry: Entry, singularity: Singularity) -> bool:
    """Whether this operation could have the singularity in some elements and not in others."""
    _, _, args, out, _, _ = entry
    if singularity.order > 1 and not isinstance(out, Tracer):
        return False  # No outer transform is taking a second derivative.
    if not singularity.fits_dtype(args) or (singularity.unless and singularity.unless(*args)):
        return False
    return bool(getattr(_subject(entry, singularity), "shape", ()))


def _may_occur(entry: Entry, singularity: Singularity) -> bool:
    """Whether the data has the singularity. Data that we cannot inspect is taken to."""
    data = without_derivatives(_subject(entry, singularity))
    return type(data) is not np.ndarray or bool(np.count_nonzero(singularity.test(data)))


class Singularities:
    """`slot in singularities` if that array may be singular in some elements, or is computed
    element for element from one that may.
    """

    def __init__(self, tape: Sequence[Entry | None]) -> None:
        self._tape = tape
        self._verdicts: dict[int, bool] = {}
        self._suspects = {
            slot: (entry, found)
            for slot, entry in enumerate(tape)
            if entry
            and entry[0].singular
            and (found := [each for each in entry[0].singular if _can_be_partial(entry, each)])
        }

    def __contains__(self, slot: int) -> bool:
        if not self._suspects:
            return False
        verdicts, pending = self._verdicts, [slot]
        while pending:
            current = pending.pop()
            if current in verdicts:
                continue
            sources = self._sources(current)
            if unjudged := [source for source in sources if source not in verdicts]:
                pending += [current, *unjudged]
            else:
                verdicts[current] = any(map(verdicts.get, sources)) or self._starts_at(current)
        return verdicts[slot]

    def _starts_at(self, slot: int) -> bool:
        if slot not in self._suspects:
            return False
        entry, singularities = self._suspects[slot]
        return any(_may_occur(entry, each) for each in singularities)

    def _sources(self, slot: int) -> list[int]:
        """The operands' slots that have an element for each of this one's."""
        if (entry := self._tape[slot]) is None:
            return []
        primitive, _, args, out, parents, _ = entry
        if primitive.multiple_results or not primitive.mask_vjp:
            return []
        if primitive.overwrites and parents[1]:
            return []  # An array that is filled piece by piece would need a mask for each piece.
        size = math.prod(out.shape)
        return [p for p, arg in zip(parents, args) if p and math.prod(arg.shape) == size]
