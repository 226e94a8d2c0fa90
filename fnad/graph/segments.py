"""Cuts a program into segments: groups of operations that depend on the same inputs.

Such operations always run together or not at all, so a segment is compiled as a whole, and only
the values that are used outside it need to be kept.
"""

from __future__ import annotations

import hashlib
import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.core.program import Constant, Node, Program, Var
from fnad.core.types import RealArray

# An imaginary input that changes on every call. Operations with effects depend on it, so they
# always run.
EFFECTS = -1

_serial_numbers = itertools.count()


@dataclass
class Segment:
    """Some nodes of a program. `sources` are the positions of the inputs that they depend on."""

    program: Program
    sources: frozenset[int]


def split_into_segments(program: Program) -> list[Segment]:
    """The segments, in an order in which they can run."""
    sources = {var: frozenset([i]) for i, var in enumerate(program.inputs)}
    groups: defaultdict[frozenset[int], list[Node]] = defaultdict(list)
    leaving, effects = set(program.outputs), frozenset([EFFECTS])
    for node in program.nodes:
        operands = [var for var in node.inputs if var in sources]
        own = frozenset[int]().union(*map(sources.__getitem__, operands))
        if node.has_effects:
            own = effects = own | effects  # Depend on the earlier effects, to stay after them.
        leaving.update(var for var in operands if sources[var] != own)
        sources.update(dict.fromkeys(node.outputs, own))
        groups[own].append(node)

    def segment(own: frozenset[int]) -> Segment:
        made = dict.fromkeys(var for node in groups[own] for var in node.outputs)
        used = dict.fromkeys(var for node in groups[own] for var in node.inputs if var in sources)
        inputs = [var for var in used if var not in made]
        return Segment(Program(inputs, groups[own], [var for var in made if var in leaving]), own)

    return list(map(segment, sorted(groups, key=len)))


def fingerprints(program: Program) -> dict[Var, bytes]:
    """For each variable, a digest of how it is computed from the inputs.

    Another trace that computes it the same way gives the same digest, and can reuse its value.
    """
    found = {var: _digest("input", i, var.type) for i, var in enumerate(program.inputs)}
    used = itertools.chain(program.outputs, *(node.inputs for node in program.nodes))
    for var in {var for var in used if isinstance(var, Constant)}:
        found[var] = _digest("constant", var.type, _digest_of_data(var.value))
    for node in program.nodes:
        params = [(name, _described(param)) for name, param in node.params.items()]
        call = _digest(node.primitive.name, params, *map(found.__getitem__, node.inputs))
        found.update((var, _digest(call, i)) for i, var in enumerate(node.outputs))
    return found


def _described(param: Any) -> Any:
    """Data whose `repr` identifies `param`. An arbitrary object gets one that matches nothing."""
    if isinstance(param, tuple):
        return tuple(map(_described, param))
    if isinstance(param, Program):
        return list(map(fingerprints(param).__getitem__, param.outputs))
    is_plain = param is None or isinstance(param, int | float | str | range | np.dtype | np.generic)
    return param if is_plain else {"unlike any other": next(_serial_numbers)}


def _digest_of_data(array: RealArray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


def _digest(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()
