"""Emits a whole plan: `i32 entry(ptr table)`, which calls a function for each kernel."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.backends.compiler.loop_ir import (
    Buffer,
    BufferWindow,
    Load,
    Role,
    Store,
    exprs_in,
    stores_in,
)
from fnad.backends.compiler.plan_ir import (
    Branch,
    Kernel,
    LibraryCall,
    MatrixProduct,
    Plan,
    Repeat,
    Step,
    is_shared,
)
from fnad.backends.compiler.scalar_ir import Check, Expr
from fnad.backends.llvm import scalars
from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue
from fnad.backends.llvm.kernels import KernelWriter
from fnad.backends.llvm.runtime import callbacks
from fnad.backends.llvm.runtime.python_api import call_python, check_signals
from fnad.backends.llvm.runtime.threads import in_parallel
from fnad.core.types import BOOL, ArrayType, DType

_ALIGNMENT = 64
# A loop looks for Ctrl-C after about this much work.
_WORK_BETWEEN_SIGNAL_CHECKS = 1 << 22
# Beyond this much code inlined into one function, LLVM's time grows faster than the code.
_MOST_INLINED_STORES = 400
_LARGEST_INLINED_KERNEL = 2000

# Emits code of its own before and after that of each step, as a profiler does.
AroundStep = Callable[[IRFunction, Step], contextlib.AbstractContextManager[None]]
# Makes the error of a failed check from its witness, the bad value, which has this dtype.
_Failure = tuple[Callable[[Any], Exception], DType]


class EntryWriter:
    """Writes the `module` for a plan.

    After the plan's own buffers, the arena holds the record of a failure, and then scratch memory.
    """

    def __init__(self, plan: Plan, around_step: AroundStep | None = None) -> None:
        self._plan = plan
        self._around_step = around_step or (lambda *_: contextlib.nullcontext())
        self.module = IRModule()
        self.arena_bytes = plan.arena_bytes + _ALIGNMENT
        # The steps that call back into Python.
        self.callbacks: dict[Step, Callable[[int], None]] = {}
        self._failures: list[_Failure] = []
        self._raise_failure = _failure_raiser(self._failures)
        self._constants: list[np.ndarray] = []
        segments = list(map(self._segment, plan.segments))
        self._begin_function()
        self._status().store(self._function.constant("i64", 0))
        for name in segments:
            self._leave_if(self._function.call("i32", name, *self._function.parameters).differs(0))
        success = self._function.constant("i32", 0)
        self.module.define("entry", self._function, success, exported=True)

    @property
    def referenced(self) -> object:
        """What the code points to, and so must outlive it."""
        return self._constants, list(self.callbacks.values()), self._raise_failure

    def _begin_function(self) -> None:
        self._function = self.module.function("i32", ["ptr"])
        self._stack: dict[Buffer, IRValue] = {}
        self._inlined = 0
        self._arena = self._from_table(len(self._plan.inputs) + len(self._plan.outputs))

    def _segment(self, segment: Sequence[Step]) -> str:
        self._begin_function()
        self._steps(segment, 1)
        return self.module.share("segment", self._function, self._function.constant("i32", 0))

    def _from_table(self, number: int) -> IRValue:
        """The table points to the inputs, then the outputs, then the arena."""
        return self._function.parameters[0].offset("ptr", number).load("ptr")

    def _status(self) -> IRValue:
        """Two words: which check failed, counting from 1, and its witness."""
        return self._arena.offset("i8", self._plan.arena_bytes)

    def _pointer(self, buffer: Buffer) -> IRValue:
        if isinstance(buffer, BufferWindow):
            counter = self._pointer(buffer.counter).load("i64")
            slot = (counter * buffer.step + buffer.start) & buffer.mask
            return self._pointer(buffer.parent).offset("i8", slot * buffer.nbytes)
        if buffer.role is Role.CONSTANT:
            self._constants.append(buffer.data)
            return self._function.constant("ptr", buffer.data.ctypes.data)
        if buffer.role is Role.STACK:
            if buffer not in self._stack:
                element = scalars.stored_type(buffer.dtype)
                self._stack[buffer] = self._function.allocate(element, max(buffer.size, 1))
            return self._stack[buffer]
        if buffer.role is Role.ARENA:
            return self._arena.offset("i8", buffer.offset)
        first = len(self._plan.inputs) if buffer.role is Role.OUTPUT else 0
        return self._from_table(first + buffer.offset)

    def _leave_if(self, failed: IRValue) -> None:
        with self._function.when(failed, rarely=True):
            self._function.leave(self._function.constant("i32", 1))

    def _leave_on_failure(self) -> None:
        with self._function.when(self._status().load("i64").differs(0), rarely=True):
            call_python(self._function, self._raise_failure, self._status())
            self._function.leave(self._function.constant("i32", 1))

    def _record_failure(self, status: IRValue, failure: _Failure) -> None:
        self._failures.append(failure)
        status.store(status.function.constant("i64", len(self._failures)))

    def _steps(self, block: Sequence[Step], repeats: int) -> None:
        """Emit steps that will run about `repeats` times."""
        for step in block:
            with self._around_step(self._function, step):
                if isinstance(step, Kernel):
                    self._kernel(step, repeats)
                elif isinstance(step, MatrixProduct):
                    self._matrix_product(step)
                elif isinstance(step, LibraryCall):
                    self._library_call(step)
                elif isinstance(step, Repeat):
                    self._repeat(step, repeats)
                elif isinstance(step, Branch):
                    self._branch(step, repeats)

    def _kernel(self, kernel: Kernel, repeats: int) -> None:
        buffers = list(dict.fromkeys([*kernel.reads, *kernel.writes]))
        exprs = exprs_in(kernel.body)
        may_fail = any(isinstance(expr, Check) for expr in exprs)
        origins = _origins(kernel, exprs)
        arguments = [
            self._pointer(buffer).offset("i8", origins.get(buffer, 0) * buffer.dtype.itemsize)
            for buffer in buffers
        ]
        arguments += [self._status()] if may_fail else []
        parameters = ["ptr noalias"] * len(arguments) + (["i64"] if kernel.chunks else [])
        body = self.module.function("void", parameters)

        def report(check: Check, witness: IRValue) -> None:
            status = body.parameters[len(buffers)]
            with body.when(status.load("i64").equals(0)):  # The first failure may cause others.
                self._record_failure(status, (check.error, check.operands[-1].dtype))
                stored = witness.convert("zext", "i8") if witness.type == "i1" else witness
                status.offset("i64", 1).store(stored)

        chunk = body.parameters[-1] if kernel.chunks else None
        pointers = dict(zip(buffers, body.parameters))
        KernelWriter(kernel, body, repeats).write(pointers, origins, chunk, report)
        name = self.module.share("kernel", body)
        if kernel.chunks:
            self._in_parallel(name, arguments, kernel.chunks.extent)
        elif self._is_worth_inlining(kernel, buffers):
            self._inlined += len(list(stores_in(kernel.body)))
            self._function.call("void", name, *arguments, attributes="alwaysinline")
        else:
            self._function.call("void", name, *arguments)
        if may_fail:
            self._leave_on_failure()

    def _is_worth_inlining(self, kernel: Kernel, buffers: Sequence[Buffer]) -> bool:
        """Inlining lets a loop's small buffers live in registers."""
        fits = kernel.cost <= _LARGEST_INLINED_KERNEL and self._inlined < _MOST_INLINED_STORES
        return fits and any(buffer.role is Role.STACK for buffer in buffers)

    def _in_parallel(self, kernel: str, arguments: Sequence[IRValue], count: int) -> None:
        task = self.module.function("void", ["ptr", "i64"])
        table, chunk = task.parameters
        unpacked = [table.offset("ptr", i).load("ptr") for i in range(len(arguments))]
        task.call("void", kernel, *unpacked, chunk)
        in_parallel(self._function, self.module.share("task", task), arguments, count)

    def _matrix_product(self, step: MatrixProduct) -> None:
        from fnad.backends.llvm.matmul import Product, emit_matmul  # Imported if needed.

        (result,) = step.writes
        starts = [offset * result.dtype.itemsize for offset in step.offsets]
        a, b = (self._pointer(x).offset("i8", start) for x, start in zip(step.reads, starts))
        product = Product(result.dtype, step.m, step.n, step.k, *step.strides, step.batch)
        emit_matmul(self._function, product, a, b, self._pointer(result))

    def _library_call(self, step: LibraryCall) -> None:
        from fnad.backends.llvm.library import CallSite, emit_natively  # Imported if needed.

        (node,), used = step.nodes, self._plan.arena_bytes + _ALIGNMENT

        def scratch(nbytes: int) -> IRValue:
            nonlocal used
            start, used = used, used + nbytes + -nbytes % _ALIGNMENT
            self.arena_bytes = max(self.arena_bytes, used)
            return self._arena.offset("i8", start)

        def fail_if(condition: IRValue, make_error: Callable[[], Exception]) -> None:
            with self._function.when(condition, rarely=True):
                self._record_failure(self._status(), (lambda _: make_error(), BOOL))
                self._leave_on_failure()

        inputs = list(map(self._pointer, step.reads))
        outputs = list(map(self._pointer, step.writes))
        call = CallSite(self._function, node, inputs, outputs, scratch, fail_if)
        if not emit_natively(call):
            run = self.callbacks[step] = callbacks.callback(node)
            table = self._function.array_of(inputs + outputs)
            self._leave_if(call_python(self._function, run, table))

    def _repeat(self, step: Repeat, repeats: int) -> None:
        function, counter = self._function, self._pointer(step.counter)
        repeats *= step.iterations
        interval = max(_WORK_BETWEEN_SIGNAL_CHECKS * step.iterations // step.work, 1)
        counter.store(function.constant("i64", 0))
        with function.repeat() as stop_if:
            if step.flag:
                self._steps(step.test, repeats)
                stop_if(self._pointer(step.flag).load("i8").equals(0))
            self._steps(step.body, repeats)
            count = counter.load("i64") + 1
            counter.store(count)
            if step.length is None or step.length >= interval:
                period = 1 << (interval.bit_length() - 1)  # A power of two needs no division.
                with function.when((count & (period - 1)).equals(0), rarely=True):
                    self._leave_if(check_signals(function))
            if step.length is not None:
                stop_if(count >= step.length)

    def _branch(self, step: Branch, repeats: int) -> None:
        selector = self._pointer(step.selector).load("i64")
        chosen = selector.intrinsic("smax", 0).intrinsic("smin", len(step.branches) - 1)
        for number, block in enumerate(step.branches):
            with self._function.when(chosen.equals(number)):
                self._steps(block, repeats)


def _origins(kernel: Kernel, exprs: Sequence[Expr]) -> dict[Buffer, int]:
    """For each buffer, the element at which the kernel's pointer into it should point.

    The iterations of an unrolled loop differ only in the rows that they touch. With indices counted
    from these origins their kernels are identical, and are compiled once.
    """
    loads = [expr for expr in exprs if isinstance(expr, Load)]
    accesses: list[Load | Store] = [*loads, *[store for store, _ in stores_in(kernel.body)]]
    origins: dict[Buffer, int] = {}
    for access in accesses:
        if is_shared(buffer := access.buffer):
            offset = buffer.flat(access.position).offset
            origins[buffer] = min(offset, origins.get(buffer, offset))
    # Where its guard fails, a load falls back on the pointer itself, which must then be in bounds.
    return origins | {load.buffer: 0 for load in loads if load.guard}


def _failure_raiser(failures: Sequence[_Failure]) -> Callable[[int], None]:
    def raise_failure(status: int) -> None:
        error, dtype = failures[ctypes.c_int64.from_address(status).value - 1]
        raise error(callbacks.array_at(status + 8, ArrayType((), dtype))[()])

    return raise_failure
