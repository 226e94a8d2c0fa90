"""Digests of how values are computed, by which one program finds its values in another."""

from __future__ import annotations

import hashlib
import itertools
from typing import Any

import numpy as np

from fnad.core.program import Constant, Program, Var
from fnad.core.types import ArrayType
from fnad.transforms.custom.opaque import Site
from fnad.transforms.custom.primitive import Rule

# For each input, a number that it shares with the equal input of another program, if there is one.
Labels = tuple[int | None, ...]

_PLAIN = int | float | complex | str | range | np.dtype | np.generic | ArrayType | None
_serial_numbers = itertools.count()


def fingerprints(program: Program, labels: Labels) -> dict[Var, bytes]:
    """For each variable, a digest of how it is computed from the inputs."""
    found = {var: _digest("input", i, var.type) for i, var in zip(labels, program.inputs)}
    used = itertools.chain(program.outputs, *(node.inputs for node in program.nodes))
    for var in {var for var in used if isinstance(var, Constant)}:
        found[var] = _digest("constant", _described(np.asarray(var.value)))
    for node in program.nodes:
        params = _described(tuple(node.params.items()))
        call = _digest(node.primitive.name, params, *map(found.__getitem__, node.inputs))
        found.update((var, _digest(call, i)) for i, var in enumerate(node.outputs))
    return found


def _described(param: Any) -> Any:
    """Data whose `repr` identifies `param`. An arbitrary object gets one that matches nothing."""
    match param:
        case tuple():
            return tuple(map(_described, param))
        case np.ndarray():
            return param.shape, param.dtype, hashlib.sha256(param.tobytes()).digest()
        case Program():
            found = fingerprints(param, tuple(range(len(param.inputs))))
            return [found[var] for var in param.outputs]
        case Rule():
            return "a derivative, on which the value does not depend"
        case Site(call=call):  # Digests are compared only while both programs keep the id alive.
            arguments = call.assemble([_digest(_described(leaf)) for leaf in call.leaves])
            return id(call.definition), arguments, _described(tuple(call.unopened.items()))
    return param if isinstance(param, _PLAIN) else {"unlike any other": next(_serial_numbers)}


def _digest(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()
