"""Finds where an array is singular in a part that is then overwritten, or never read.

NumPy code does that all the time: it takes all distances and then fills the diagonal, or divides a
spectrum by k² and then zeroes its first term. Those elements' cotangents are zero by construction,
and a mask keeps them so. Masks cost time, so they are made only where this module sees a need.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import Value
from fnad.transforms.autodiff.recording import Entry


def _is_zero(x: Value) -> Value:
    return x == 0


def _not_positive(x: Value) -> Value:
    return x == 0 if x.dtype.kind == "c" else x <= 0


# For a primitive's name, an operand's position and the test of where a slope is not finite.
SINGULAR: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "divide": (1, _is_zero),
    **dict.fromkeys(("arctan2", "cbrt", "reciprocal"), (0, _is_zero)),
    **dict.fromkeys(("log", "log10", "log2", "power", "sqrt"), (0, _not_positive)),
    **dict.fromkeys(("arccos", "arcsin", "arctanh"), (0, lambda x: abs(x) >= 1)),
}


# These have a slope where their result is zero, but no second derivative.
_CUSPS = frozenset({"absolute", "hypot", "length"})
_WATCHED = _CUSPS | SINGULAR.keys()


def _has_singular_rule(entry: Entry) -> bool:
    """Whether it can be singular in some elements and not in others."""
    name, args, out = entry[0].name, entry[2], entry[3]
    if name in _CUSPS:
        is_real_abs = name == "absolute" and args[0].dtype.kind != "c"
        return bool(out.shape) and isinstance(out, Tracer) and not is_real_abs
    if name == "power" and type(args[1]) is int and args[1] >= 0:
        return False
    return bool(getattr(args[SINGULAR[name][0]], "shape", ()))


def _may_be_singular(entry: Entry) -> bool:
    position, test = SINGULAR.get(entry[0].name, (None, _is_zero))
    operand = without_derivatives(entry[3] if position is None else entry[2][position])
    return type(operand) is not np.ndarray or bool(np.count_nonzero(test(operand)))


class Singularities:
    """`slot in singularities` if some of its elements may come from singular ones, one for one."""

    def __init__(self, tape: Sequence[Entry | None]) -> None:
        self._tape = tape
        self._verdicts: dict[int, bool] = {}
        self._suspects = {
            slot: entry
            for slot, entry in enumerate(tape)
            if entry and entry[0].name in _WATCHED and _has_singular_rule(entry)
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
        return slot in self._suspects and _may_be_singular(self._suspects[slot])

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
