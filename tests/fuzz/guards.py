"""Runs compiled code with each of its buffers between pages that cannot be touched.

A stray access beside one end of a buffer is a segmentation fault. At the other end the rest of the
page is a canary. Memory starts as all ones, so what is read before it is written shows as NaN.
"""

import contextlib
import ctypes
import enum
import itertools
import mmap
import sys
from unittest import mock

import numpy as np

from fnad.backends.compiler import memory
from fnad.backends.compiler.loop_ir import Role
from fnad.backends.compiler.plan_ir import storage, walk
from fnad.backends.llvm import executable
from fnad.backends.llvm.entry import EntryWriter
from fnad.backends.llvm.runtime import heap
from fnad.backends.llvm.runtime.calling import CallingConvention
from fnad.backends.llvm.runtime.engine import NativeCode
from fnad.backends.protocol import NO_DONATIONS

PAGE, POISON, ARENA_ALIGNMENT = mmap.PAGESIZE, 0xFF, 64


def protect(address, nbytes, *, readable):
    """Forbid writing to these pages, and reading too unless they are `readable`."""
    pages = ctypes.c_void_p(address), ctypes.c_size_t(nbytes)
    if sys.platform == "win32":
        no_access, read_only, before = 1, 2, ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(
            *pages, read_only if readable else no_access, before
        )
    else:
        assert ctypes.CDLL(None).mprotect(*pages, mmap.PROT_READ if readable else 0) == 0


class Layout(enum.Enum):
    ENDS = "each buffer ends at a guard page, and none is on the stack"
    STARTS = "each buffer starts at a guard page"
    PACKED = "the arena is guarded as a whole, so its buffers share memory as they do in real use"


def round_up(nbytes, unit):
    return nbytes + -nbytes % unit


class Fenced:
    """Blocks of `(nbytes, alignment)` in one mapping. `starts` are their offsets in `bytes`."""

    def __init__(self, blocks, at_end):
        self.starts, self._canaries, guards = [], [], [0]
        for nbytes, alignment in blocks:
            low = guards[-1] + PAGE
            high = low + round_up(nbytes, PAGE)
            start = high - round_up(nbytes, alignment) if at_end else low
            self.starts.append(start)
            self._canaries += [slice(low, start), slice(start + nbytes, high)]
            guards.append(high)
        self.bytes = np.frombuffer(
            mmap.mmap(-1, guards[-1] + PAGE, access=mmap.ACCESS_COPY), np.uint8
        )
        for low, high in itertools.pairwise(guards):
            self.bytes[low + PAGE : high] = POISON
        for guard in guards:
            protect(self.bytes.ctypes.data + guard, PAGE, readable=False)

    def arrays(self, buffers):
        return [np.ndarray(b.shape, b.dtype, self.bytes, at) for b, at in zip(buffers, self.starts)]

    def check(self):
        intact = (not self.bytes[part].tobytes().strip(b"\xff") for part in self._canaries)
        assert all(intact), "compiled code wrote outside its buffers"


def fence(buffers, at_end):
    return Fenced([(b.nbytes, b.dtype.alignment) for b in buffers], at_end)


class GuardedExecutable(executable.NativeExecutable):
    """Calls the entry point with a table of its own, in place of the launcher."""

    layout = Layout.ENDS

    def __init__(self, program, plan=None, around_step=None, donations=NO_DONATIONS):
        self._plan = plan = plan or executable.cpu_plan(program, donations)
        self._convention = CallingConvention(program.input_types, program.output_types, donations)
        self._at_end = self.layout is not Layout.STARTS
        self._written = donations.values()
        self._fence_constants()
        apart = [] if self.layout is Layout.PACKED else list(plan.lifetimes)
        self._blocks = [(buffer.nbytes, ARENA_ALIGNMENT) for buffer in apart]
        if apart:
            *starts, plan.arena_bytes = Fenced([*self._blocks, (0, 1)], self._at_end).starts
            for buffer, start in zip(apart, starts):
                buffer.offset = start
        self._writer = EntryWriter(plan, around_step)
        # The last block is the record of failures and scratch, or else the whole arena.
        rest = self._writer.arena_bytes - plan.arena_bytes * bool(apart)
        self._blocks.append((rest, PAGE if apart else ARENA_ALIGNMENT))
        self._code = NativeCode(self._writer.module)
        self._entry = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._code.address("entry"))
        self.launch = self._convention.adapted(self._launch)

    def _fence_constants(self):
        read = {storage(buffer) for step in walk(self._plan.steps) for buffer in step.reads}
        constants = [buffer for buffer in read if buffer.role is Role.CONSTANT]
        self._constants = fence([buffer.data for buffer in constants], self._at_end)
        for buffer, array in zip(constants, self._constants.arrays([b.data for b in constants])):
            array[...] = buffer.data
            buffer.data = array
        pages = self._constants
        for start, buffer in zip(pages.starts, constants):
            if length := round_up(buffer.data.nbytes, PAGE):
                protect(pages.bytes.ctypes.data + start // PAGE * PAGE, length, readable=True)

    def _launch(self, args):
        plan = self._plan
        given = [(x.shape, x.dtype) if type(x) is np.ndarray else None for x in args]
        pairs = zip(plan.inputs, args)
        if given != [
            (buffer.shape if buffer.is_fixed else x.shape, buffer.dtype) for buffer, x in pairs
        ]:
            return None
        buffers = args + plan.outputs
        pages = fence(buffers, self._at_end)
        arrays = pages.arrays(buffers)
        for array, arg in zip(arrays, args):
            array[...] = arg
        arena = Fenced(self._blocks, self._at_end)
        base = arena.bytes.ctypes.data + (0 if len(arena.starts) > 1 else arena.starts[0])
        table = np.array([*(pages.bytes.ctypes.data + at for at in pages.starts), base])
        assert self._entry(table.ctypes.data) == 0
        pages.check()
        arena.check()
        for i in self._written:
            args[i][...] = arrays[i]
        assert all(a.tobytes() == x.tobytes() for a, x in zip(arrays, args)), "an input changed"
        return [array.copy()[()] for array in arrays[len(args) :]]


@contextlib.contextmanager
def guarded(layout):
    """What is compiled in this block runs between guards."""
    on_stack = -1 if layout is Layout.ENDS else memory._LARGEST_ON_STACK
    with (
        mock.patch.object(executable, "NativeExecutable", GuardedExecutable),
        mock.patch.object(GuardedExecutable, "layout", layout),
        # With PYTHONMALLOC=debug, a write past the end of a block on the heap then aborts.
        mock.patch.object(heap, "_SPARE_BYTES", 1),
        mock.patch.object(memory, "_LARGEST_ON_STACK", on_stack),
    ):
        yield
