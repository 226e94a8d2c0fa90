"""Keeps whole compiled programs in the disk cache, so that a later process need not plan them."""

from __future__ import annotations

import functools
import hashlib
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from fnad.backends.llvm.runtime import disk_cache
from fnad.backends.llvm.runtime.cores import thread_count
from fnad.backends.llvm.runtime.engine import compiler_identity
from fnad.backends.protocol import Donations, Executable
from fnad.core.lengths import Length
from fnad.core.program import Constant, Program, Var
from fnad.core.types import ArrayType, RealArray

_PLAIN = (bool, int, float, complex, str, range, type(None), Length, ArrayType, np.dtype)


class _NotStorable(Exception):
    """The program has a parameter that no text describes, or very large constants."""


def _description(program: Program, variable: Mapping[Var, str]) -> Iterator[Any]:
    """All that the compiler sees of a program, which leaves out its source lines."""
    names: dict[Var, Any] = {var: i for i, var in enumerate(program.inputs)}

    def operand(var: Var) -> Any:
        if isinstance(var, Constant) and var not in names:
            names[var] = variable.get(var) or _digest(var.value)
        return names[var]

    def parameter(value: Any) -> Any:
        if isinstance(value, Program):
            return list(_description(value, variable))
        if isinstance(value, tuple):
            return tuple(map(parameter, value))
        if isinstance(value, np.generic):
            return _digest(value)
        if not isinstance(value, _PLAIN):
            raise _NotStorable
        return value

    yield program.input_types
    for node in program.nodes:
        params = {"program": node.params["program"]} if node.primitive.inlines else node.params
        yield node.primitive.name, list(map(operand, node.inputs)), parameter(tuple(params.items()))
        for var in node.outputs:
            names[var] = len(names)
    yield list(map(operand, program.outputs))


def _digest(array: RealArray) -> tuple[Any, ...]:
    if array.nbytes > disk_cache.LARGEST_ENTRY:
        raise _NotStorable
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()


@functools.cache
def _environment() -> str:
    """All else that the code depends on, from fnad's own source to the processor."""
    source = hashlib.sha256()
    for package in ("fnad.core", "fnad.primitives", "fnad.backends"):
        for path in sorted(map(str, Path(sys.modules[package].__path__[0]).rglob("*.py"))):
            source.update(Path(path).read_bytes())
    libraries = np.__version__, scipy.__version__, compiler_identity()
    return repr((source.hexdigest(), libraries, thread_count()))


def describe(program: Program, variable: Sequence[Constant], donations: Donations) -> str | None:
    """The name of a program's code in the cache, or None if it does not go there."""
    if not disk_cache.folder() or program.has_effects:
        return None
    names: dict[Var, str] = {var: f"variable {i}" for i, var in enumerate(variable)}
    try:
        description = list(_description(program, names))
    except _NotStorable:
        return None
    types = [var.type for var in variable]
    return repr((_environment(), types, sorted(donations.items()), description))


def load(source: str) -> Executable | None:
    """In the place of any error of its own, this code raises `RecompileNeeded`."""
    stored = disk_cache.load(source)
    return pickle.loads(stored) if stored else None


def store(source: str, executable: Executable) -> None:
    with suppress(TypeError, AttributeError, pickle.PicklingError):  # It calls back into Python.
        disk_cache.store(source, pickle.dumps(executable))
