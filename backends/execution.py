"""Compiles and runs whole programs."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from fnad.backends.placement import all_moved, common_device
from fnad.backends.protocol import NO_DONATIONS, Device, Donations, Executable
from fnad.backends.registry import CPU
from fnad.core.errors import MasksNeeded, RecompileNeeded
from fnad.core.program import Constant, Program, Var, map_programs
from fnad.core.trees import exact_key
from fnad.core.types import RealArray, is_inexact
from fnad.primitives.elementary import power
from fnad.primitives.masked_programs import Reach, call_masked, marks_derivatives, masked

T = TypeVar("T")

_turns = itertools.count()


class RecentlyUsed(Generic[T]):
    """A mapping that threads may share, and that keeps only its most recently used items.

    Each step is one operation on a dict, which is safe with no GIL. A lock could be held by another
    thread just as the process forks.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # Each item is in a list, after the turn at which it was last used.
        self._items: dict[Hashable, list[Any]] = {}

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Hashable) -> T | None:
        if (entry := self._items.get(key)) is None:
            return None
        entry[0] = next(_turns)
        return entry[1]  # type: ignore[no-any-return]

    def put(self, key: Hashable, item: T) -> None:
        self._items[key] = [next(_turns), item]
        while len(items := self._items.copy()) > self._capacity:
            self._items.pop(min(items.items(), key=lambda pair: pair[1][0])[0], None)


def compile_program(
    program: Program,
    variable: Sequence[Constant] = (),
    device: Device = CPU,
    donations: Donations = NO_DONATIONS,
) -> Executable:
    """Code for `program`, with its constants built in. The `variable` ones are first arguments."""

    def compiled(program: Program) -> Executable:
        from fnad.backends.compiler.simplify import simplify  # Eager code need not load this.

        return device.backend.compile(simplify(program, variable), device.number, donations)

    def stored_or_compiled(program: Program) -> Executable:
        if device is not CPU:
            return compiled(program)
        from fnad.backends.llvm.runtime import stored_programs

        source = stored_programs.describe(program, variable, donations)
        if source and (stored := stored_programs.load(source)):
            return _Provisional(stored, RecompileNeeded, lambda: compiled(program))
        executable = compiled(program)
        if source:
            stored_programs.store(source, executable)
        return executable

    first = first_form(program, device)
    executable = stored_or_compiled(first)
    if not marks_derivatives(first):
        return executable
    return _Provisional(executable, MasksNeeded, lambda: stored_or_compiled(masked(program)[0]))


def first_form(program: Program, device: Device = CPU) -> Program:
    """What is compiled first. It has masks only if it could not be run again with them.

    On a device, looking for a NaN would also make the host wait.
    """
    can_be_tried = device is CPU and not program.has_effects
    return program if can_be_tried or not marks_derivatives(program) else masked(program)[0]


class _Provisional:
    """Runs some code until that raises `signal`, and from then on its `replacement`.

    The call is then made again, which is safe as the first had no effects.
    """

    def __init__(
        self, executable: Executable, signal: type[Exception], replacement: Callable[[], Executable]
    ) -> None:
        self._executable, self._signal = executable, signal
        self._replacement = functools.cache(replacement)

    def launch(self, arrays: list[RealArray]) -> list[RealArray] | None:
        try:
            return self._executable.launch(arrays)  # type: ignore[misc]
        except self._signal:
            pass
        self._executable = self._replacement()
        return self.launch(arrays)

    def __call__(self, *args: RealArray) -> list[RealArray]:
        with contextlib.suppress(self._signal):
            return self._executable(*args)
        self._executable = self._replacement()
        return self._executable(*args)


_executables: RecentlyUsed[Executable] = RecentlyUsed(256)


def run(program: Program, *args: RealArray) -> list[RealArray]:
    """Run `program` on real arrays. Programs that differ only in constants share compiled code."""
    if marks_derivatives(program) and set(masked(program)[1]) - {Reach.NONE}:
        # An outer derivative has split an inner one, whose masks the other part will need.
        rerun = lambda *args, program: run(program, *args)
        return call_masked(rerun, [None] * len(args), *args, program=program)
    device = common_device(args)
    if (run, device) not in program.derived:
        constants: dict[Constant, int] = {}
        key = _structure(program, constants), device
        executable = _executables.get(key)
        if executable is None:
            executable = compile_program(program, list(constants), device)
            _executables.put(key, executable)
        values = [constant.value for constant in constants]
        program.derived[run, device] = executable, all_moved(values, device)
    executable, values = program.derived[run, device]
    return executable(*values, *args)  # type: ignore[no-any-return]


def are_same(first: Program, second: Program) -> bool:
    """Whether two programs do the same operations, on constants that are the same too."""
    ours: dict[Constant, int] = {}
    theirs: dict[Constant, int] = {}
    if _structure(first, ours) != _structure(second, theirs):
        return False
    return all(a.value.tobytes() == b.value.tobytes() for a, b in zip(ours, theirs))


def _structure(program: Program, constants: dict[Constant, int]) -> Hashable:
    """A key that is equal for programs that can share compiled code.

    Constants that are likely to change are left out of it, and numbered in `constants` instead.
    """
    numbers = {var: i for i, var in enumerate(program.inputs)}

    def name(var: Var, is_exponent: bool = False) -> Hashable:
        if not isinstance(var, Constant):
            return numbers[var]
        is_scalar, is_exact = not var.type.shape, not is_inexact(var.type.dtype)
        if is_scalar and (is_exponent or is_exact or var.value in (0, 1)):
            return exact_key(var.value[()])
        return var.type, constants.setdefault(var, len(constants))

    nodes = []
    for node in program.nodes:
        params = {"program": node.params["program"]} if node.primitive.inlines else node.params
        params = map_programs(lambda inner: _structure(inner, constants), params)
        operands = [name(var, node.primitive is power) for var in node.inputs]
        nodes.append((node.primitive, *operands, exact_key(tuple(params.items()))))
        for var in node.outputs:
            numbers[var] = len(numbers)
    return _Key((tuple(program.input_types), tuple(nodes), tuple(map(name, program.outputs))))


class _Key:
    """A structure with its hash worked out once, which `exact_key` does not walk again."""

    def __init__(self, parts: Hashable) -> None:
        self._parts, self._hash = parts, hash(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts

    def __hash__(self) -> int:
        return self._hash
