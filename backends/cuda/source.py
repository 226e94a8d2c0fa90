"""Plans a program for a GPU, and gathers the plan's kernels into one module of CUDA C."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fnad.backends.compiler.extents import MOST_WITNESSES
from fnad.backends.compiler.loop_ir import Buffer
from fnad.backends.compiler.plan_ir import Kernel, Plan, Step, Target, walk
from fnad.backends.compiler.planning import make_plan
from fnad.backends.compiler.scalar_ir import Check
from fnad.backends.cuda import scalars, scatters
from fnad.backends.cuda.kernels import KernelPrinter
from fnad.backends.cuda.levels import SHARED_BYTES, WARP
from fnad.backends.cuda.prelude import PRELUDE
from fnad.core.program import Program

# NVRTC would otherwise fuse multiplications with additions, which changes their rounding.
OPTIONS = ("--fmad=false", "--std=c++17")

_TARGET = Target(
    vector_bytes=4 * WARP,
    has_operation=scalars.has_operation,
    work_per_chunk=128,
    most_chunks=2048,
    terms_per_chunk=16,
    most_private_bytes=SHARED_BYTES,
    fewest_huge_rows=128,
    longest_running_total=1024,
    has_stack=False,
)
_STATUS_WORDS = 1 + MOST_WITNESSES


def gpu_plan(program: Program) -> Plan:
    """The plan for a simplified `program`."""
    assert program.has_fixed_shapes, "such a program runs stepwise"
    return make_plan(program, _TARGET)


@dataclass(frozen=True)
class Launch:
    """A call of the function `name`, with a pointer to each of `buffers`."""

    name: str
    blocks: int
    threads: int
    buffers: list[Buffer]


class CudaModule:
    """The CUDA C of a plan's kernels, and how to launch each.

    After the plan's own buffers, the arena holds the record of a failure, and then scratch memory.
    """

    def __init__(self, plan: Plan) -> None:
        # Which of `checks` failed, counting from 1, and the values that made it fail.
        self.status = Buffer((_STATUS_WORDS,), np.dtype(np.uint64), offset=plan.arena_bytes)
        self.checks: list[Check] = []
        self.arena_bytes = plan.arena_bytes + 8 * _STATUS_WORDS
        self._names: dict[tuple[int, str], str] = {}
        self.launches: dict[Step, list[Launch]] = {
            s: self._launches(s) for s in walk(plan.steps) if isinstance(s, Kernel)
        }

    @property
    def names(self) -> list[str]:
        return list(self._names.values())

    @property
    def source(self) -> str:
        functions = (
            f'extern "C" __global__ void __launch_bounds__({threads})\n{name}{text}\n'
            for (threads, text), name in self._names.items()
        )
        return "\n".join([PRELUDE.lstrip(), *functions])

    def _launches(self, kernel: Kernel) -> list[Launch]:
        launches = []
        for body in scatters.in_any_order(kernel.body, self._scratch):
            printer = KernelPrinter(kernel, body, self.status, self._number_of)
            grid = printer.grid
            name = self._names.setdefault((grid.threads, printer.text), f"kernel{len(self._names)}")
            launches.append(Launch(name, grid.blocks, grid.threads, printer.buffers))
        return launches

    def _scratch(self, buffer: Buffer) -> Buffer:
        buffer.offset = self.status.offset + 8 * _STATUS_WORDS
        self.arena_bytes = max(self.arena_bytes, buffer.offset + buffer.nbytes)
        return buffer

    def _number_of(self, check: Check) -> int:
        self.checks.append(check)
        return len(self.checks)
