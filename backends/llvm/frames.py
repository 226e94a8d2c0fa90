"""Where the buffers of a plan are, as seen from one generated function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fnad.backends.compiler.indices import Extent
from fnad.backends.compiler.loop_ir import Buffer, BufferWindow, Load, Role
from fnad.backends.compiler.plan_ir import Plan, Step, storage, walk
from fnad.backends.llvm import scalars
from fnad.backends.llvm.builder import IRFunction, IRValue
from fnad.backends.llvm.runtime import heap
from fnad.backends.llvm.symbols import ArrayData

# A function with a loop of its own works on copies of buffers this small, which become registers.
_LARGEST_COPIED_BYTES = 64


class Frame:
    """A function whose first parameters are the table of arrays and the table of heap blocks.

    The first table points to the inputs, then the outputs, then the arena.
    """

    def __init__(self, plan: Plan, function: IRFunction) -> None:
        self._plan, self.function = plan, function
        self.table, self.heap = function.parameters[:2]
        self.arena = self._from_table(len(plan.inputs) + len(plan.outputs))
        # What a rollback reads must be in its place even if a function leaves early.
        self.pinned = {buffer for step in plan.rollback for buffer in step.reads}
        self.places: dict[Buffer, IRValue] = {}

    def _from_table(self, number: int) -> IRValue:
        return self.table.offset("ptr", number).load("ptr")

    def pointer(self, buffer: Buffer) -> IRValue:
        if isinstance(buffer, BufferWindow):
            slot = (self.load(buffer.counter) + buffer.start) & buffer.mask
            return self.pointer(buffer.parent).offset("i8", slot * buffer.nbytes)
        if buffer.role is Role.STACK and buffer not in self.places:
            self.places[buffer] = self.allocate(buffer)
        if buffer in self.places:
            return self.places[buffer]
        if buffer.role is Role.CONSTANT:
            return self.function.symbol(ArrayData(buffer.data))
        if buffer.role is Role.HEAP:
            return heap.block(self.heap, buffer.offset)["pointer"]
        if buffer.role is Role.ARENA:
            return self.arena.offset("i8", buffer.offset)
        first = len(self._plan.inputs) if buffer.role is Role.OUTPUT else 0
        return self._from_table(first + buffer.offset)

    def allocate(self, buffer: Buffer) -> IRValue:
        return self.function.allocate(scalars.stored_type(buffer.dtype), max(buffer.size, 1))

    def load(self, scalar: Buffer) -> IRValue:
        """The int64 in a buffer without axes."""
        return self.pointer(scalar).load("i64")

    def shape(self, buffer: Buffer) -> list[IRValue]:
        def length(n: int) -> IRValue:
            if isinstance(n, Extent) and isinstance(n.value, Load):
                return self.load(n.value.buffer)
            return self.function.constant("i64", n)

        return list(map(length, buffer.shape))


class Arguments:
    """The buffers that a step uses, as parameters of a function that does only that step.

    LLVM moves loads and stores out of a loop only if it knows that they do not overlap, and only a
    parameter can promise that. So buffers that take turns in one part of the arena share one.
    """

    def __init__(self, step: Step) -> None:
        used = {storage(b): None for each in walk([step]) for b in (*each.reads, *each.writes)}
        shared = {storage(buffer) for buffer in (*step.reads, *step.writes)}
        passed = [b for b in used if b.role in (Role.INPUT, Role.OUTPUT, Role.ARENA, Role.STACK)]
        passed = [b for b in passed if b.role is not Role.STACK or b in shared]
        in_arena = sorted((b for b in passed if b.role is Role.ARENA), key=lambda b: b.offset)
        self.groups = [[b] for b in passed if b.role is not Role.ARENA] + _overlapping(in_arena)
        self._written = {storage(buffer) for buffer in step.writes}

    @contextmanager
    def received_in(self, frame: Frame) -> Iterator[None]:
        """Make `frame` find the buffers through its last parameters."""
        pointers = frame.function.parameters[len(frame.function.parameters) - len(self.groups) :]
        copies = []
        for (first, *others), pointer in zip(self.groups, pointers):
            is_small = first.is_fixed and first.nbytes <= _LARGEST_COPIED_BYTES
            if first.role is Role.STACK or (is_small and not others and first not in frame.pinned):
                copies.append((first, pointer))
                frame.places[first] = frame.allocate(first)
                pointer.copy_to(frame.places[first], first.nbytes)
                continue
            for buffer in (first, *others):
                frame.places[buffer] = pointer.offset("i8", buffer.offset - first.offset)
        yield
        for buffer, pointer in copies:
            if buffer in self._written:
                frame.places[buffer].copy_to(pointer, buffer.nbytes)


def _overlapping(buffers: Sequence[Buffer]) -> list[list[Buffer]]:
    groups: list[list[Buffer]] = []
    end = 0
    for buffer in buffers:
        if buffer.offset >= end:
            groups.append([])
        groups[-1].append(buffer)
        end = max(end, buffer.offset + max(buffer.nbytes, 1))
    return groups
