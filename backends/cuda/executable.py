"""A program compiled for a GPU. The host walks its plan, and queues the work."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import numpy as np

from fnad.backends.compiler.loop_ir import Buffer, BufferWindow, Role
from fnad.backends.compiler.plan_ir import (
    Branch,
    Kernel,
    LibraryCall,
    MatrixProduct,
    Plan,
    Repeat,
    Step,
)
from fnad.backends.cuda.source import OPTIONS, CudaModule, gpu_plan
from fnad.backends.cuda.streams import Placed, memory_touched, run_spread, schedule, stream_count
from fnad.core.errors import ShapeError
from fnad.core.program import Program, replay
from fnad.core.tracing import EVAL, resume
from fnad.core.types import RealArray, type_of

AroundStep = Callable[[Step], AbstractContextManager[object]]


class CudaExecutable:
    """Runs a simplified `program` on the current device of `xp`, which is CuPy."""

    def __init__(
        self,
        program: Program,
        xp: ModuleType,
        plan: Plan | None = None,
        around_step: AroundStep = nullcontext,
    ) -> None:
        self.xp, self.plan, self.around_step = xp, plan or gpu_plan(program), around_step
        self.module = CudaModule(self.plan)
        compiled = xp.RawModule(code=self.module.source, options=OPTIONS)
        self.functions = {name: compiled.get_function(name) for name in self.module.names}
        self._input_types = list(program.input_types)
        self._constants: dict[tuple[int, Buffer], RealArray] = {}
        self.side_streams = [xp.cuda.Stream(non_blocking=True) for _ in range(stream_count() - 1)]
        self._schedules: dict[Step, list[Placed]] = {}

    def __call__(self, *args: RealArray) -> list[RealArray]:
        if list(map(type_of, args)) != self._input_types:
            wanted = ", ".join(map(str, self._input_types))
            given = ", ".join(str(type_of(arg)) for arg in args)
            raise ShapeError(f"Compiled code takes ({wanted}), but got ({given}).")
        run = _Run(self, [self.xp.asarray(arg, order="C") for arg in args])
        run.steps(self.plan.steps)
        run.raise_any_failure()
        return run.outputs

    def constant(self, buffer: Buffer, device: int) -> RealArray:
        """The copy of a constant on the current device, whose number is `device`."""
        if (device, buffer) not in self._constants:
            self._constants[device, buffer] = self.xp.asarray(buffer.data)
        return self._constants[device, buffer]

    def spread(self, steps: Sequence[Step]) -> list[Placed]:
        """The schedule of a run of steps that the host only has to queue."""
        if steps[0] not in self._schedules:
            touched = {
                step: memory_touched(
                    step, [b for x in self.module.launches.get(step, ()) for b in x.buffers]
                )
                for step in steps
            }
            self._schedules[steps[0]] = schedule(touched, 1 + len(self.side_streams))
        return self._schedules[steps[0]]


class _Run:
    """One call. It has an arena of its own, so calls may overlap on threads and streams."""

    def __init__(self, executable: CudaExecutable, inputs: Sequence[RealArray]) -> None:
        self._executable, self._module, self._xp = executable, executable.module, executable.xp
        plan = executable.plan
        self.outputs = [self._xp.empty(buffer.shape, buffer.dtype) for buffer in plan.outputs]
        self._arena = self._xp.empty((self._module.arena_bytes,), np.uint8)
        self._arrays = dict(zip([*plan.inputs, *plan.outputs], [*inputs, *self.outputs]))
        # The host counts the iterations of loops.
        self._counters: dict[Buffer, int] = {}
        self._may_have_failed = False
        if self._module.checks:
            self._array(self._module.status).fill(0)

    def _array(self, buffer: Buffer) -> RealArray:
        """The buffer's memory, as if it were in C order."""
        if isinstance(buffer, BufferWindow):
            slot = (self._counters[buffer.counter] + buffer.start) & buffer.mask
            return self._within(self._array(buffer.parent), slot * buffer.nbytes, buffer)
        if buffer not in self._arrays:
            self._arrays[buffer] = (
                self._executable.constant(buffer, self._arena.device.id)
                if buffer.role is Role.CONSTANT
                else self._within(self._arena, buffer.offset, buffer)
            )
        return self._arrays[buffer]

    def _within(self, owner: RealArray, start: int, buffer: Buffer) -> RealArray:
        return self._xp.ndarray(buffer.shape, buffer.dtype, owner.data + start)

    def _read(self, buffer: Buffer) -> int:
        """Fetch a condition or a selector. A failed check raises first, as it spoils the value."""
        self.raise_any_failure()
        return int(self._array(buffer).get().item())

    def raise_any_failure(self) -> None:
        """Wait for the device if a kernel with checks has been launched since the last wait."""
        if not self._may_have_failed:
            return
        self._may_have_failed = False
        status = self._array(self._module.status).get()
        if status[0]:
            check = self._module.checks[int(status[0]) - 1]
            words = enumerate(check.witnesses, 1)
            raise check.error(*[status[i:].view(witness.dtype)[0] for i, witness in words])

    def steps(self, steps: Sequence[Step]) -> None:
        for is_queued, run in itertools.groupby(
            steps, lambda x: isinstance(x, Kernel | MatrixProduct)
        ):
            if is_queued and self._executable.side_streams:
                self._spread(list(run))
            else:
                for step in run:
                    self._step(step)

    def _spread(self, steps: Sequence[Step]) -> None:
        placed = self._executable.spread(steps)
        # Constants are sent on the caller's stream, for which the others then wait.
        for buffer in {buffer for each in placed for buffer in each.memory.used}:
            self._array(buffer)
        streams = [self._xp.cuda.get_current_stream(), *self._executable.side_streams]
        run_spread(placed, streams, self._step)

    def _step(self, step: Step) -> None:
        with self._executable.around_step(step):
            if isinstance(step, Kernel):
                self._kernel(step)
            elif isinstance(step, MatrixProduct):
                self._matrix_product(step)
            elif isinstance(step, LibraryCall):
                self._library_call(step)
            elif isinstance(step, Repeat):
                self._repeat(step)
            elif isinstance(step, Branch):
                chosen = min(max(self._read(step.selector), 0), len(step.branches) - 1)
                self.steps(step.branches[chosen])

    def _kernel(self, kernel: Kernel) -> None:
        for launch in self._module.launches[kernel]:
            arrays = tuple(map(self._array, launch.buffers))
            self._executable.functions[launch.name]((launch.blocks,), (launch.threads,), arrays)
            self._may_have_failed |= self._module.status in launch.buffers

    def _matrix_product(self, step: MatrixProduct) -> None:
        sizes = (step.m, step.k), (step.k, step.n), (step.m, step.n)
        views = []
        for side, (buffer, start) in enumerate(
            zip([*step.reads, *step.writes], [*step.offsets, 0])
        ):
            # CuPy would copy an operand that repeats by a zero stride, but it broadcasts freely.
            batch = [1 if any(s[:2]) and not s[side] else n for n, *s in step.batch]
            strides = *(axis[1 + side] for axis in step.batch), *step.strides[side]
            itemsize = buffer.dtype.itemsize
            memory = self._array(buffer).data + start * itemsize
            in_bytes = tuple(stride * itemsize for stride in strides)
            views.append(self._xp.ndarray((*batch, *sizes[side]), buffer.dtype, memory, in_bytes))
        self._xp.matmul(views[0], views[1], out=views[2])

    def _library_call(self, step: LibraryCall) -> None:
        (node,) = step.nodes
        if node.has_effects or node.may_raise:
            self.raise_any_failure()
        operands = [
            self._array(buffer).reshape(var.type.shape)
            for buffer, var in zip(step.reads, node.inputs, strict=True)
        ]
        # These may keep their operands, or write to them.
        if node.has_effects or node.primitive.overwrites or node.primitive.runs_user_code:
            operands = [operand.copy() for operand in operands]
        with resume(EVAL):
            results = replay(node, operands)
        for buffer, var, result in zip(step.writes, node.outputs, results, strict=True):
            if type_of(result).shape != var.type.shape:
                raise ShapeError(f"{node.primitive} gave {type_of(result)}, not {var.type}")
            self._array(buffer)[...] = self._xp.asarray(result)

    def _repeat(self, step: Repeat) -> None:
        count = self._read(step.count) if step.count else step.length or 0
        reads_index, begun = step.index in step.reads, 0
        for begun in range(1, count + 1):
            index = count - begun if step.reverse else begun - 1
            self._counters |= {step.counter: begun, step.index: index}
            if reads_index:
                self._array(step.index).fill(index)
            self.steps(step.body)
            if step.flag and not self._read(step.flag):
                break
        if step.length is None:  # Later kernels may need the count.
            self._array(step.counter).fill(begun)
