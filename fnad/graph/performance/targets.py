"""What a plan and a profile need to know of the code for each kind of device."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from fnad.backends.compiler.plan_ir import Plan, Step
from fnad.backends.cuda.executable import CudaExecutable
from fnad.backends.cuda.source import CudaModule, gpu_plan
from fnad.backends.llvm.entry import EntryWriter
from fnad.backends.llvm.executable import NativeExecutable, cpu_plan
from fnad.backends.placement import moved
from fnad.backends.protocol import Device
from fnad.core.errors import ArgumentError, UnsupportedError
from fnad.core.program import Program
from fnad.core.types import RealArray, Value
from fnad.graph.performance import costs
from fnad.graph.performance.stopwatch import Stopwatch

Call = Callable[..., object]
# Gives the runs and seconds of each step since it was last called.
TakeTimes = Callable[[], dict[Step, tuple[int, float]]]


class GeneratedCode(Protocol):
    """A simplified program's code for one kind of device."""

    language: str
    plan: Plan
    arena_bytes: int
    # The steps that leave native code for NumPy.
    callbacks: Collection[Step]

    def demand(self, step: Step) -> costs.Demand | None:
        """What one run of a step uses, if there is a model of the device's speed."""

    def source(self) -> str:
        """The code, in `language`."""

    def operand(self, value: Value, device: Device) -> RealArray:
        """An argument in the form that the code takes with no copy."""

    def executables(self, timed: Sequence[Step], device: Device) -> tuple[Call, Call, TakeTimes]:
        """The code as jit runs it, the code with a clock around these steps, and its readings."""


class CpuCode:
    language = "llvm"

    def __init__(self, program: Program) -> None:
        self._program, self.plan = program, cpu_plan(program)
        self._writer = EntryWriter(self.plan)
        self.arena_bytes = self._writer.arena_bytes
        self.callbacks: Collection[Step] = self._writer.callbacks

    def demand(self, step: Step) -> costs.Demand:
        return costs.demand(step, self.callbacks)

    def source(self) -> str:
        return str(self._writer.module)

    def operand(self, value: Value, device: Device) -> RealArray:
        return np.asarray(value, order="C")

    def executables(self, timed: Sequence[Step], device: Device) -> tuple[Call, Call, TakeTimes]:
        stopwatch = Stopwatch(timed)
        clocked = NativeExecutable(self._program, self.plan, stopwatch.around_step)
        return NativeExecutable(self._program, self.plan), clocked, stopwatch.take


class GpuCode:
    language = "cuda"

    def __init__(self, program: Program) -> None:
        if not program.has_fixed_shapes:
            raise UnsupportedError(
                "This graph has a length that is known only at run time, so on a GPU it runs one"
                " operation at a time, and has no plan there. graph.plan() gives the CPU's."
            )
        self._program, self.plan = program, gpu_plan(program)
        self._module = CudaModule(self.plan)
        self.arena_bytes = self._module.arena_bytes
        self.callbacks: Collection[Step] = ()

    def demand(self, step: Step) -> None:
        return None

    def source(self) -> str:
        return self._module.source

    def operand(self, value: Value, device: Device) -> RealArray:
        return device.backend.xp.asarray(moved(value, device), order="C")

    def executables(self, timed: Sequence[Step], device: Device) -> tuple[Call, Call, TakeTimes]:
        runs: Counter[Step] = Counter()
        seconds = dict.fromkeys(timed, 0.0)

        @contextmanager
        def around_step(step: Step) -> Iterator[None]:
            if step not in seconds:
                yield
                return
            device.synchronize()
            start = time.perf_counter()
            yield
            device.synchronize()
            seconds[step] += time.perf_counter() - start
            runs[step] += 1

        def take() -> dict[Step, tuple[int, float]]:
            taken = {step: (runs.pop(step, 0), seconds[step]) for step in timed}
            seconds.update(dict.fromkeys(timed, 0.0))
            return taken

        xp = device.backend.xp
        clocked = CudaExecutable(self._program, xp, self.plan, around_step)
        return CudaExecutable(self._program, xp, self.plan), clocked, take


def code_for(program: Program, kind: str) -> GeneratedCode:
    if kind not in ("cpu", "gpu"):
        raise ArgumentError(f'There are plans and profiles for "cpu" and "gpu", not for {kind!r}.')
    return CpuCode(program) if kind == "cpu" else GpuCode(program)
