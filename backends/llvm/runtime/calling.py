"""Calls the machine code of a program. Nothing here needs the compiler."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.backends.llvm.runtime import heap
from fnad.backends.llvm.runtime.engine import NativeCode
from fnad.backends.llvm.runtime.launcher import ArraySpec, Launcher, make_launcher
from fnad.backends.protocol import Donations
from fnad.core.errors import ShapeError
from fnad.core.lengths import Length, is_fixed
from fnad.core.types import ArrayType, RealArray, type_of


class EntryPoint(NamedTuple):
    """What the launcher gives a plan's code."""

    inputs: Sequence[ArraySpec]
    outputs: Sequence[ArraySpec]
    arena_bytes: int
    release_gil: bool


class CallingConvention(NamedTuple):
    """The inputs and outputs of a program, where those of its plan differ."""

    inputs: Sequence[ArrayType]
    outputs: Sequence[ArrayType]
    donations: Donations

    def adapted(self, launch: Launcher) -> Launcher:
        """The program's launcher, from that of its plan."""
        return _with_run_time_lengths(_with_donations(launch, self.donations), *self[:2])


class CompiledProgram:
    """A program as machine code. A call copies any argument that it cannot use as it is.

    `launch(arrays)` is the quick way in: for such an argument it returns None instead.
    """

    def __init__(self, code: NativeCode, entry: EntryPoint, convention: CallingConvention) -> None:
        results = sum(math.prod(shape) * dtype.itemsize for shape, dtype in entry.outputs)
        if entry.arena_bytes + results >= heap.LEAST_CHECKED_BYTES:
            heap.require_room(entry.arena_bytes + results)
        self._code, self._entry, self._convention = code, entry, convention
        launch = make_launcher(code.address("entry"), keep_alive=code, **entry._asdict())
        self.launch = convention.adapted(launch)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledProgram, (self._code, self._entry, self._convention)

    def __call__(self, *args: RealArray) -> list[RealArray]:
        results = self.launch([np.asarray(arg, order="C") for arg in args])
        if results is None:  # A copy is aligned, writeable, and overlaps nothing.
            results = self.launch([np.array(arg, order="C") for arg in args])
        if results is None:
            given, wanted = (
                ", ".join(str(type_of(x)) for x in args),
                ", ".join(map(str, self._convention.inputs)),
            )
            raise ShapeError(f"Compiled code takes ({wanted}), but got ({given}).")
        return results


def _with_run_time_lengths(
    launch: Launcher, inputs: Sequence[ArrayType], outputs: Sequence[ArrayType]
) -> Launcher:
    """Adapt a plan's inputs and outputs to those of its program."""
    axes = [
        (i, axis)
        for i, t in enumerate(inputs)
        for axis, n in enumerate(t.shape)
        if type(n) is Length
    ]
    exported = [(i, t.dtype) for i, t in enumerate(outputs) if not is_fixed(t.shape)]

    def adapted(arrays: list[Any]) -> list[Any] | None:
        results = launch(arrays + [np.array(arrays[i].shape[axis]) for i, axis in axes])
        for i, dtype in exported if results else ():
            assert results
            results[i] = heap.exported_array(results[i], dtype)
        return results

    return adapted if axes or exported else launch


def _with_donations(launch: Launcher, donations: Donations) -> Launcher:
    """Adapt a plan's launcher, which gives only the other results, to those of its program."""
    in_order, written = sorted(donations.items()), frozenset(donations.values())

    def adapted(arrays: list[Any]) -> list[Any] | None:
        results = launch(arrays) if _can_overwrite(arrays, written) else None
        if results is not None:
            for result, argument in in_order:
                results.insert(result, arrays[argument])
        return results

    return adapted if donations else launch


def _can_overwrite(arrays: Sequence[Any], written: Collection[int]) -> bool:
    """Whether the `written` arrays are writeable, and share no memory with any other."""
    owners = set()
    for i, array in enumerate(arrays):
        if type(array) is not np.ndarray or (i in written and not array.flags.writeable):
            return False
        owner = array if array.base is None else array.base
        if type(owner) is np.ndarray and owner.flags.owndata:
            owners.add(id(owner))
    if len(owners) == len(arrays):  # The usual case needs no comparison of pairs.
        return True
    pairs = ((arrays[i], other) for i in written for j, other in enumerate(arrays) if i != j)
    return not any(np.may_share_memory(a, b) for a, b in pairs)
