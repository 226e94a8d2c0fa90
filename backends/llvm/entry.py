"""Emits a whole plan: `i32 entry(ptr table)`, which calls a function for each kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

from fnad.backends.compiler.extents import MOST_WITNESSES
from fnad.backends.compiler.loop_ir import Buffer, Load, Role, Store, exprs_in, stores_in
from fnad.backends.compiler.plan_ir import (
    Branch,
    Export,
    Kernel,
    LibraryCall,
    MatrixProduct,
    Plan,
    Repeat,
    Reserve,
    Step,
    is_shared,
)
from fnad.backends.compiler.scalar_ir import Check, Expr
from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue
from fnad.backends.llvm.frames import Arguments, Frame
from fnad.backends.llvm.interrupts import (
    INTERRUPTED,
    leave_on_signal,
    may_take_long,
    note_calling_thread,
)
from fnad.backends.llvm.kernels import KernelWriter
from fnad.backends.llvm.repeats import WORK_BETWEEN_SIGNAL_CHECKS, is_worth_optimising, write_repeat
from fnad.backends.llvm.runtime import callbacks, heap
from fnad.backends.llvm.runtime.callbacks import Failure, Failures
from fnad.backends.llvm.runtime.partition import SCALAR_LOOP
from fnad.backends.llvm.runtime.python_api import call_python
from fnad.backends.llvm.runtime.threads import in_parallel
from fnad.core.lengths import RUN_TIME, is_fixed
from fnad.core.source import showing_line

_ALIGNMENT = 64
_STATUS_BYTES = 8 * (1 + MOST_WITNESSES)
# Beyond this much code inlined into one function, LLVM's time grows faster than the code.
_MOST_INLINED_STORES = 400
_LARGEST_INLINED_KERNEL = 2000

# Emits code of its own before and after that of each step, as a profiler does.
AroundStep = Callable[[IRFunction, Step], contextlib.AbstractContextManager[None]]


class EntryWriter:
    """Writes the `module` for a plan. Its functions return 1 if they leave an exception set.

    After the plan's own buffers, the arena holds the record of a failure, and then scratch memory.
    """

    def __init__(self, plan: Plan, around_step: AroundStep | None = None) -> None:
        self._plan = plan
        self._around_step = around_step or (lambda *_: contextlib.nullcontext())
        self.module = IRModule()
        self.arena_bytes = plan.arena_bytes + _STATUS_BYTES
        # The steps that call back into Python.
        self.callbacks: dict[Step, Callable[[int], None]] = {}
        self._failures = Failures()
        segments = list(map(self._segment, plan.segments))
        self._begin_function()
        self._status().store(self._function.constant("i64", 0))
        for name in segments:
            self._call(name)
        self._define_entry(self._end_function("run"))

    def _define_entry(self, run: str) -> None:
        function, blocks = self.module.function("i32", ["ptr"]), self._plan.heap_blocks
        table = function.array_of([function.constant("i64", 0)] * heap.table_words(blocks))
        if blocks:
            heap.take_kept(table, blocks)
        status = function.call("i32", run, function.parameters[0], table)
        if self._plan.rollback:
            with function.when(status.differs(0), rarely=True):
                function.call(
                    "i32", self._segment(self._plan.rollback), function.parameters[0], table
                )
        if blocks:
            heap.release_all(table, blocks)
        self.module.define("entry", function, status, exported=True)

    def _begin_function(self, pointers: int = 0) -> None:
        self._function = self.module.function("i32", ["ptr noalias"] * (2 + pointers))
        self._frame = Frame(self._plan, self._function)
        self._fuel = self._function.variable(
            self._function.constant("i64", WORK_BETWEEN_SIGNAL_CHECKS)
        )
        self._inlined = 0

    def _end_function(self, prefix: str) -> str:
        return self.module.share(prefix, self._function, self._function.constant("i32", 0))

    def _call(self, name: str, *pointers: IRValue) -> None:
        tables = self._frame.table, self._frame.heap
        self._leave_if(self._function.call("i32", name, *tables, *pointers).differs(0))

    def _segment(self, segment: Sequence[Step]) -> str:
        self._begin_function()
        self._steps(segment, 0)
        return self._end_function("segment")

    def _status(self) -> IRValue:
        """A word for which check failed, counting from 1, and one for each of its witnesses."""
        return self._frame.arena.offset("i8", self._plan.arena_bytes)

    def _pointer(self, buffer: Buffer) -> IRValue:
        return self._frame.pointer(buffer)

    def _leave_if(self, failed: IRValue) -> None:
        with self._function.when(failed, rarely=True):
            self._function.leave(self._function.constant("i32", 1))

    def _raise_if(self, failed: IRValue) -> None:
        """Raise the failure that the status records."""
        with self._function.when(failed, rarely=True):
            with self._function.when(self._status().load("i64").differs(INTERRUPTED)):
                call_python(self._function, self._failures, self._status())
            self._function.leave(self._function.constant("i32", 1))

    def _record_failure(self, status: IRValue, failure: Failure) -> None:
        self._failures.append(failure)
        status.store(status.function.constant("i64", len(self._failures)))

    def _steps(self, block: Sequence[Step], repeats: int) -> None:
        """Emit steps that will run about `repeats` times. That is 0 outside any loop."""
        for step in block:
            with self._around_step(self._function, step):
                if isinstance(step, Kernel):
                    self._kernel(step, max(repeats, 1))
                elif isinstance(step, MatrixProduct):
                    self._matrix_product(step)
                elif isinstance(step, LibraryCall):
                    self._library_call(step)
                elif isinstance(step, Repeat) and not repeats and is_worth_optimising(step):
                    self._optimised_repeat(step)
                elif isinstance(step, Repeat):
                    self._repeat(step, repeats)
                elif isinstance(step, Branch):
                    self._branch(step, repeats)
                elif isinstance(step, Reserve):
                    self._reserve(step.writes[0])
                elif isinstance(step, Export):
                    self._export(step.reads[0], step.writes[0])

    def _kernel(self, kernel: Kernel, repeats: int) -> None:
        """Its function returns whether a check failed."""
        buffers = list(dict.fromkeys([*kernel.reads, *kernel.writes]))
        exprs = exprs_in(kernel.body)
        is_long = may_take_long(kernel)
        may_fail = is_long or kernel.may_fail
        origins = _origins(kernel, exprs)
        arguments = [
            self._pointer(buffer).offset("i8", origins.get(buffer, 0) * buffer.dtype.itemsize)
            for buffer in buffers
        ]
        arguments += [self._status()] if may_fail else []
        parameters = ["ptr noalias"] * len(arguments) + (["i64"] if kernel.chunks else [])
        body = self.module.function("i1", parameters)

        def report(check: Check, witnesses: Sequence[IRValue]) -> None:
            status = body.parameters[len(buffers)]
            with body.when(status.load("i64").equals(0)):  # Another thread may have failed first.
                self._record_failure(status, (check.error, [w.dtype for w in check.witnesses]))
                for word, witness in enumerate(witnesses, 1):
                    stored = witness.convert("zext", "i8") if witness.type == "i1" else witness
                    status.offset("i64", word).store(stored)
            body.leave(body.constant("i1", 1))

        chunk = body.parameters[-1] if kernel.chunks else None
        pointers = dict(zip(buffers, body.parameters))
        poll = partial(leave_on_signal, body.parameters[len(buffers)]) if is_long else None
        KernelWriter(kernel, body, repeats, poll).write(pointers, origins, chunk, report)
        if is_long:
            note_calling_thread(self._status())
        name = self.module.share("kernel", body, body.constant("i1", 0))
        if kernel.chunks:
            self._in_parallel(name, arguments, kernel.chunks.extent)
            failed = self._status().load("i64").differs(0)
        elif self._is_worth_inlining(kernel, buffers):
            self._inlined += len(list(stores_in(kernel.body)))
            failed = self._function.call("i1", name, *arguments, attributes="alwaysinline")
        else:
            failed = self._function.call("i1", name, *arguments)
        if may_fail:
            self._raise_if(failed)

    def _is_worth_inlining(self, kernel: Kernel, buffers: Sequence[Buffer]) -> bool:
        """Inlining lets a loop's small buffers live in registers."""
        fits = kernel.cost <= _LARGEST_INLINED_KERNEL and self._inlined < _MOST_INLINED_STORES
        return fits and any(b.role is Role.STACK or b in self._frame.places for b in buffers)

    def _in_parallel(self, kernel: str, arguments: Sequence[IRValue], count: int) -> None:
        task = self.module.function("void", ["ptr", "i64"])
        table, chunk = task.parameters
        unpacked = [table.offset("ptr", i).load("ptr") for i in range(len(arguments))]
        task.call("i1", kernel, *unpacked, chunk)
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

        (node,), used = step.nodes, self._plan.arena_bytes + _STATUS_BYTES

        def scratch(nbytes: int) -> IRValue:
            nonlocal used
            start, used = used, used + nbytes + -nbytes % _ALIGNMENT
            self.arena_bytes = max(self.arena_bytes, used)
            return self._frame.arena.offset("i8", start)

        def fail_if(condition: IRValue, make_error: Callable[[], Exception]) -> None:
            source = node.source
            with self._function.when(condition, rarely=True):
                failure = lambda: showing_line(make_error(), source)
                self._record_failure(self._status(), (failure, ()))
            self._raise_if(condition)

        operands = step.reads[: len(node.inputs)]
        inputs = list(map(self._pointer, operands))
        outputs = list(map(self._pointer, step.writes))
        shapes = [
            [self._function.constant("i64", n) for n in var.type.shape]
            if is_fixed(var.type.shape)
            else self._frame.shape(buffer)
            for var, buffer in zip(node.inputs, operands)
        ]
        call = CallSite(self._function, node, inputs, outputs, shapes, scratch, fail_if)
        if not emit_natively(call):
            buffers = [*operands, *step.writes]
            run = self.callbacks[step] = callbacks.callback(node)
            lengths = [
                length.convert("inttoptr", "ptr")
                for var, buffer in zip((*node.inputs, *node.outputs), buffers)
                for declared, length in zip(var.type.shape, self._frame.shape(buffer))
                if declared is RUN_TIME
            ]
            table = self._function.array_of(inputs + outputs + lengths)
            self._leave_if(call_python(self._function, run, table))

    def _reserve(self, buffer: Buffer) -> None:
        size = heap.byte_count(self._function, buffer.dtype.itemsize, self._frame.shape(buffer))
        self._leave_if(heap.reserve(self._frame.heap, buffer.offset, size))

    def _export(self, buffer: Buffer, description: Buffer) -> None:
        words = [self._pointer(buffer).convert("ptrtoint", "i64"), *self._frame.shape(buffer)]
        for number, word in enumerate(words):
            self._pointer(description).offset("i64", number).store(word)
        heap.block(self._frame.heap, buffer.offset)["pointer"] = 0

    def _optimised_repeat(self, step: Repeat) -> None:
        """Emit a loop as a function of its own, which gets LLVM's loop passes."""
        arguments, outer = Arguments(step), (self._function, self._frame, self._fuel, self._inlined)
        self._begin_function(len(arguments.groups))
        with arguments.received_in(self._frame):
            self._repeat(step, 0)
        name = self._end_function(SCALAR_LOOP)
        self._function, self._frame, self._fuel, self._inlined = outer
        self._call(name, *[self._pointer(group[0]) for group in arguments.groups])

    def _repeat(self, step: Repeat, repeats: int) -> None:
        write_body = lambda: self._steps(step.body, max(repeats, 1) * max(step.iterations, 1))
        write_repeat(self._frame, step, self._fuel, write_body, self._leave_if)

    def _branch(self, step: Branch, repeats: int) -> None:
        selector = self._frame.load(step.selector)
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
