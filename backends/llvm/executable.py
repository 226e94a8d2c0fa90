"""A program compiled for this processor."""

from __future__ import annotations

from fnad.backends.compiler.coalescing import coalesce
from fnad.backends.compiler.indices import Extent
from fnad.backends.compiler.plan_ir import Kernel, Plan, Target, walk
from fnad.backends.compiler.planning import make_plan
from fnad.backends.llvm import scalars
from fnad.backends.llvm.entry import AroundStep, EntryWriter
from fnad.backends.llvm.repeats import has_run_time_work
from fnad.backends.llvm.runtime.calling import CallingConvention, CompiledProgram, EntryPoint
from fnad.backends.llvm.runtime.engine import NativeCode, host
from fnad.backends.llvm.runtime.launcher import ANY_LENGTH
from fnad.backends.protocol import NO_DONATIONS, Donations
from fnad.core.program import Program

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


class NativeExecutable(CompiledProgram):
    """Compiles a simplified program, by its `plan` if one is given."""

    def __init__(
        self,
        program: Program,
        plan: Plan | None = None,
        around_step: AroundStep | None = None,
        donations: Donations = NO_DONATIONS,
    ) -> None:
        plan = plan or cpu_plan(program, donations)
        writer = EntryWriter(plan, around_step)
        shapes = [[ANY_LENGTH if type(n) is Extent else n for n in b.shape] for b in plan.inputs]
        entry = EntryPoint(
            [(shape, buffer.dtype) for shape, buffer in zip(shapes, plan.inputs)],
            [(buffer.shape, buffer.dtype) for buffer in plan.outputs],
            writer.arena_bytes,
            release_gil=_may_take_long(plan),
        )
        convention = CallingConvention(program.input_types, program.output_types, dict(donations))
        super().__init__(NativeCode(writer.module), entry, convention)
