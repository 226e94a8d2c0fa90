"""A program compiled for this processor."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.backends.compiler.coalescing import coalesce
from fnad.backends.compiler.indices import Extent
from fnad.backends.compiler.plan_ir import Kernel, Plan, Target, walk
from fnad.backends.compiler.planning import make_plan
from fnad.backends.llvm import scalars
from fnad.backends.llvm.entry import AroundStep, EntryWriter
from fnad.backends.llvm.in_place import with_donations
from fnad.backends.llvm.repeats import has_run_time_work
from fnad.backends.llvm.runtime import heap
from fnad.backends.llvm.runtime.engine import NativeCode, host
from fnad.backends.llvm.runtime.launcher import ANY_LENGTH, Launcher, make_launcher
from fnad.backends.protocol import NO_DONATIONS, Donations
from fnad.core.errors import ShapeError
from fnad.core.lengths import RUN_TIME, is_fixed
from fnad.core.program import Program
from fnad.core.types import RealArray, type_of

# With less work than this, releasing the GIL and waiting for it again would be most of the call.
_LEAST_WORK_WITHOUT_GIL = 20_000


def cpu_plan(program: Program, donations: Donations = NO_DONATIONS) -> Plan:
    target = Target(
        host().vector_bytes,
        scalars.has_operation,
        work_per_chunk=12_000,
        most_chunks=64,
        most_chunks_at_run_time=16,
    )
    plan = make_plan(program, target, donations)
    for step in walk(plan.steps):
        if isinstance(step, Kernel):
            coalesce(step)
    return plan


def _may_take_long(plan: Plan) -> bool:
    if any(map(has_run_time_work, walk(plan.steps))):
        return True
    return sum(step.work for step in plan.steps) >= _LEAST_WORK_WITHOUT_GIL


def with_run_time_lengths(launch: Launcher, program: Program) -> Launcher:
    """Adapt a plan's inputs and outputs to those of its program."""
    inputs = program.input_types
    axes = [
        (i, axis) for i, t in enumerate(inputs) for axis, n in enumerate(t.shape) if n is RUN_TIME
    ]
    exported = [(i, t.dtype) for i, t in enumerate(program.output_types) if not is_fixed(t.shape)]

    def adapted(arrays: list[Any]) -> list[Any] | None:
        results = launch(arrays + [np.array(arrays[i].shape[axis]) for i, axis in axes])
        for i, dtype in exported if results else ():
            assert results
            results[i] = heap.exported_array(results[i], dtype)
        return results

    return adapted if axes or exported else launch


class NativeExecutable:
    """A program as machine code. A call copies any argument that is not aligned and in C order.

    `launch(arrays)` is the quick way in: for such an argument it returns None instead.
    """

    def __init__(
        self,
        program: Program,
        plan: Plan | None = None,
        around_step: AroundStep | None = None,
        donations: Donations = NO_DONATIONS,
    ) -> None:
        plan = plan or cpu_plan(program, donations)
        writer = EntryWriter(plan, around_step)
        needed = writer.arena_bytes + sum(buffer.nbytes for buffer in plan.outputs)
        if needed >= heap.LEAST_CHECKED_BYTES:
            heap.require_room(needed)
        code = NativeCode(writer.module)
        self._input_types = program.input_types
        shapes = [[ANY_LENGTH if type(n) is Extent else n for n in b.shape] for b in plan.inputs]
        launch = make_launcher(
            code.address("entry"),
            [(shape, buffer.dtype) for shape, buffer in zip(shapes, plan.inputs)],
            [(buffer.shape, buffer.dtype) for buffer in plan.outputs],
            writer.arena_bytes,
            keep_alive=code,
            release_gil=_may_take_long(plan),
        )
        self.launch = with_run_time_lengths(with_donations(launch, donations), program)

    def __call__(self, *args: RealArray) -> list[RealArray]:
        results = self.launch([np.asarray(arg, order="C") for arg in args])
        if results is None:  # A copy is aligned, writeable, and overlaps nothing.
            results = self.launch([np.array(arg, order="C") for arg in args])
        if results is None:
            given, wanted = (
                ", ".join(str(type_of(x)) for x in args),
                ", ".join(map(str, self._input_types)),
            )
            raise ShapeError(f"Compiled code takes ({wanted}), but got ({given}).")
        return results
