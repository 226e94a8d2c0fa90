"""Emits a whole plan: `i32 entry(ptr table)`, which calls a function for each kernel."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.backends.compiler import steps
from fnad.backends.compiler.loops import Buffer, Check, Role, Window, reachable, stores_in
from fnad.backends.compiler.steps import Branch, Kernel, MatrixProduct, Plan, Repeat, Step
from fnad.backends.llvm import library, scalars
from fnad.backends.llvm.builder import Function, Module, Value
from fnad.backends.llvm.kernels import KernelWriter
from fnad.backends.llvm.python_api import call_python, check_signals
from fnad.backends.llvm.threads import parallel_for_address
from fnad.core.types import ArrayType, DType

_ALIGNMENT = 64
# A loop looks for Ctrl-C after about this much work.
_WORK_BETWEEN_SIGNAL_CHECKS = 1 << 22
# Beyond this much code inlined into one function, LLVM's time grows faster than the code.
_MOST_INLINED_STORES = 400
_LARGEST_INLINED_KERNEL = 2000

# Emits code of its own before and after that of each step, as a profiler does.
AroundStep = Callable[[Function, Step], contextlib.AbstractContextManager[None]]


class EntryWriter:
    """After the plan's own buffers, the arena holds the record of a failure, and then scratch."""

    def __init__(self, plan: Plan, around_step: AroundStep | None = None) -> None:
        self._plan = plan
        self._around_step = around_step or (lambda *_: contextlib.nullcontext())
        self.module = Module()
        self.arena_bytes = plan.arena_bytes + _ALIGNMENT
        # The steps that call back into Python.
        self.callbacks: dict[Step, Callable[[int], None]] = {}
        self._failures: list[tuple[Callable[[Any], Exception], DType]] = []
        self._raise_failure = _failure_raiser(self._failures)
        self._constants: list[np.ndarray] = []
        segments = list(map(self._segment, plan.segments))
        self._begin_function()
        self._status().store(self._function.constant("i64", 0))
        for name in segments:
            self._leave_if(self._function.call("i32", name, *self._function.parameters).differs(0))
        self.module.define(
            "entry", self._function, self._function.constant("i32", 0), exported=True
        )

    @property
    def referenced(self) -> object:
        """What the code points to, and so must outlive it."""
        return self._constants, list(self.callbacks.values()), self._raise_failure

    def _begin_function(self) -> None:
        self._function = self.module.function("i32", ["ptr"])
        self._stack: dict[Buffer, Value] = {}
        self._inlined = 0
        self._arena = self._from_table(len(self._plan.inputs) + len(self._plan.outputs))

    def _segment(self, segment: Sequence[Step]) -> str:
        self._begin_function()
        self._steps(segment, 1)
        return self.module.share("segment", self._function, self._function.constant("i32", 0))

    def _from_table(self, number: int) -> Value:
        return self._function.parameters[0].offset("ptr", number).load("ptr")

    def _status(self) -> Value:
        """Two words: one more than the number of the check that failed, and its witness."""
        return self._arena.offset("i8", self._plan.arena_bytes)

    def _pointer(self, buffer: Buffer) -> Value:
        if isinstance(buffer, Window):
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
        return self._from_table(
            buffer.offset + len(self._plan.inputs) * (buffer.role is Role.OUTPUT)
        )

    def _leave_if(self, failed: Value) -> None:
        with self._function.when(failed, rarely=True):
            self._function.leave(self._function.constant("i32", 1))

    def _leave_on_failure(self) -> None:
        with self._function.when(self._status().load("i64").differs(0), rarely=True):
            call_python(self._function, self._raise_failure, self._status())
            self._function.leave(self._function.constant("i32", 1))

    def _record_failure(
        self, status: Value, error: Callable[[Any], Exception], dtype: DType
    ) -> None:
        self._failures.append((error, dtype))
        status.store(status.function.constant("i64", len(self._failures)))

    def _steps(self, block: Sequence[Step], repeats: int) -> None:
        """Emit steps that will run about `repeats` times."""
        for step in block:
            with self._around_step(self._function, step):
                if isinstance(step, Kernel):
                    self._kernel(step, repeats)
                elif isinstance(step, MatrixProduct):
                    self._matrix_product(step)
                elif isinstance(step, steps.LibraryCall):
                    self._library_call(step)
                elif isinstance(step, Repeat):
                    self._repeat(step, repeats)
                elif isinstance(step, Branch):
                    self._branch(step, repeats)

    def _kernel(self, kernel: Kernel, repeats: int) -> None:
        buffers = list(dict.fromkeys([*kernel.reads, *kernel.writes]))
        stores = [store for store, _ in stores_in(kernel.body)]
        roots = (root for store in stores for root in store.roots())
        may_fail = any(isinstance(expr, Check) for expr in reachable(roots))
        arguments = [*map(self._pointer, buffers), *([self._status()] if may_fail else [])]
        body = self.module.function(
            "void", ["ptr noalias"] * len(arguments) + ["i64"] * bool(kernel.chunks)
        )

        def report(check: Check, witness: Value) -> None:
            status = body.parameters[len(buffers)]
            with body.when(status.load("i64").equals(0)):  # Later failures may follow from it.
                self._record_failure(status, check.error, check.operands[-1].dtype)
                stored = witness.convert("zext", "i8") if witness.type == "i1" else witness
                status.offset("i64", 1).store(stored)

        chunk = body.parameters[-1] if kernel.chunks else None
        KernelWriter(kernel, body, repeats).write(
            dict(zip(buffers, body.parameters)), chunk, report
        )
        name = self.module.share("kernel", body)
        if kernel.chunks:
            self._in_parallel(name, arguments, kernel.chunks.extent)
        else:
            # Inlining lets a loop's small buffers live in registers.
            on_stack = any(buffer.role is Role.STACK for buffer in buffers)
            small = kernel.cost <= _LARGEST_INLINED_KERNEL and self._inlined < _MOST_INLINED_STORES
            self._inlined += len(stores) * (on_stack and small)
            self._function.call(
                "void", name, *arguments, attributes="alwaysinline" * (on_stack and small)
            )
        if may_fail:
            self._leave_on_failure()

    def _table_of(self, pointers: Sequence[Value]) -> Value:
        table = self._function.allocate("ptr", max(len(pointers), 1))
        for number, pointer in enumerate(pointers):
            table.offset("ptr", number).store(pointer)
        return table

    def _in_parallel(self, kernel: str, arguments: Sequence[Value], count: int) -> None:
        task = self.module.function("void", ["ptr", "i64"])
        table, chunk = task.parameters
        task.call(
            "void",
            kernel,
            *[table.offset("ptr", i).load("ptr") for i in range(len(arguments))],
            chunk,
        )
        function = self._function
        address = Value(function, "ptr", f"@{self.module.share('task', task)}")
        function.call(
            "void",
            parallel_for_address(),
            address,
            self._table_of(arguments),
            function.constant("i64", count),
        )

    def _matrix_product(self, step: MatrixProduct) -> None:
        from fnad.backends.llvm.matmul import Product, emit_matmul

        (result,) = step.writes
        starts = [offset * result.dtype.itemsize for offset in step.offsets]
        a, b = (
            self._pointer(buffer).offset("i8", start) for buffer, start in zip(step.reads, starts)
        )
        product = Product(result.dtype, step.m, step.n, step.k, *step.strides, step.batch)
        emit_matmul(self._function, product, a, b, self._pointer(result))

    def _library_call(self, step: steps.LibraryCall) -> None:
        (node,), used = step.nodes, self._plan.arena_bytes + _ALIGNMENT

        def scratch(nbytes: int) -> Value:
            nonlocal used
            start, used = used, used + nbytes + -nbytes % _ALIGNMENT
            self.arena_bytes = max(self.arena_bytes, used)
            return self._arena.offset("i8", start)

        def fail_if(condition: Value, make_error: Callable[[], Exception]) -> None:
            with self._function.when(condition, rarely=True):
                self._record_failure(self._status(), lambda _: make_error(), np.dtype(bool))
                self._leave_on_failure()

        inputs, outputs = (
            list(map(self._pointer, step.reads)),
            list(map(self._pointer, step.writes)),
        )
        if not library.emit_natively(
            library.LibraryCall(self._function, node, inputs, outputs, scratch, fail_if)
        ):
            run = self.callbacks[step] = library.callback(node)
            self._leave_if(call_python(self._function, run, self._table_of(inputs + outputs)))

    def _repeat(self, step: Repeat, repeats: int) -> None:
        function, counter = self._function, self._pointer(step.counter)
        repeats *= step.passes
        interval = max(_WORK_BETWEEN_SIGNAL_CHECKS * step.passes // step.work, 1)
        counter.store(function.constant("i64", 0))
        with function.repeat() as stop_if:
            if step.flag:
                self._steps(step.test, repeats)
                stop_if(self._pointer(step.flag).load("i8").equals(0))
            self._steps(step.body, repeats)
            count = counter.load("i64") + 1
            counter.store(count)
            if step.length is None or step.length >= interval:
                with function.when(
                    (count & (1 << interval.bit_length() - 1) - 1).equals(0), rarely=True
                ):
                    self._leave_if(check_signals(function))
            if step.length is not None:
                stop_if(count >= step.length)

    def _branch(self, step: Branch, repeats: int) -> None:
        last = len(step.branches) - 1
        chosen = (
            self._pointer(step.selector).load("i64").intrinsic("smax", 0).intrinsic("smin", last)
        )
        for number, block in enumerate(step.branches):
            with self._function.when(chosen.equals(number)):
                self._steps(block, repeats)


def _failure_raiser(
    failures: Sequence[tuple[Callable[[Any], Exception], DType]],
) -> Callable[[int], None]:
    def raise_failure(status: int) -> None:
        error, dtype = failures[ctypes.c_int64.from_address(status).value - 1]
        raise error(library.array_at(status + 8, ArrayType((), dtype))[()])

    return raise_failure
