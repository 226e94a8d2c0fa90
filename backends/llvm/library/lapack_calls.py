"""How generated code calls LAPACK: matrices in either order, arguments and workspaces."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fnad.backends.llvm.builder import IRValue, vector
from fnad.backends.llvm.library.call import CallSite
from fnad.backends.llvm.runtime.blas import routine_address
from fnad.core.types import DType

_ELEMENTS = {"f": "float", "d": "double", "F": "<2 x float>", "D": "<2 x double>"}
_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_ALIGNMENT = 64
# A change of order copies this many rows at a time, which stay in the cache.
_BAND = 16


@dataclass(frozen=True)
class Matrix:
    """A dense matrix in memory, by rows unless `fortran`. A vector is one row."""

    pointer: IRValue
    dtype: DType
    m: int
    n: int
    fortran: bool = False

    @property
    def element(self) -> str:
        return "i32" if self.dtype == np.int32 else _ELEMENTS[self.dtype.char]

    def at(self, i: IRValue | int, j: IRValue | int) -> IRValue:
        position = j * self.m + i if self.fortran else i * self.n + j
        return self.pointer.offset(self.element, position)

    def __getitem__(self, place: tuple[IRValue | int, IRValue | int]) -> IRValue:
        return self.at(*place).load(self.element)

    def __setitem__(self, place: tuple[IRValue | int, IRValue | int], value: IRValue) -> None:
        self.at(*place).store(value)

    def run(self, i: IRValue | int, j: IRValue | int, count: int) -> IRValue:
        """`count` adjacent elements of a real matrix, from (i, j) on, as a vector."""
        return self.at(i, j).load(vector(self.element, count))

    @contextmanager
    def places(self, *, lower: bool = False) -> Iterator[tuple[IRValue, IRValue]]:
        """Loop over the elements. With `lower`, most of those above the diagonal are left out."""
        function = self.pointer.function
        with function.loop(0, self.m, _BAND) as top:
            bottom = (top + _BAND).intrinsic("smin", self.m)
            with (
                function.loop(0, bottom if lower else self.n) as j,
                function.loop(top, bottom) as i,
            ):
                yield i, j

    def fill(self, number: float) -> None:
        function = self.pointer.function
        with function.loop(0, self.m * self.n) as position:
            self.pointer.offset(self.element, position).store(
                function.constant(self.element, number)
            )

    def assign(
        self, source: Matrix, keep: Callable[[IRValue, IRValue], IRValue] | None = None
    ) -> None:
        """Copy the top left corner that both have, with zeros where `keep(i, j)` is false."""
        if keep is None and replace(source, pointer=self.pointer) == self:
            source.pointer.copy_to(self.pointer, self.m * self.n * self.dtype.itemsize)
            return
        with replace(self, m=min(self.m, source.m), n=min(self.n, source.n)).places() as place:
            self[place] = keep(*place).select(source[place], 0) if keep else source[place]


class Workspace(NamedTuple):
    """Stands for two arguments, an array and its length, of the size that the routine asks for."""

    dtype: DType


# A letter, an integer, a scalar of the matrices' dtype, or a pointer.
Argument = str | int | float | Matrix | Workspace


class StackWriter:
    """Writes a function that does one node, a matrix at a time, and returns whether it failed."""

    def __init__(self, call: CallSite) -> None:
        self._call, self._scratch_bytes = call, 0
        self.dtype = call.node.inputs[-1].type.dtype
        count = len(call.inputs) + len(call.outputs) + 1
        self.function = call.function.module.function("i1", ["ptr noalias"] * count)

    @contextmanager
    def each(self) -> Iterator[list[Matrix]]:
        """Loop over the stack. Yields one matrix, or vector, of each operand and result."""
        node = self._call.node
        stack = node.inputs[-1].type.shape[:-2]
        with self.function.loop(0, math.prod(stack)) as index:
            matrices = []
            for pointer, var in zip(self.function.parameters, (*node.inputs, *node.outputs)):
                m, n = (1, *var.type.shape[len(stack) :])[-2:]
                start = pointer.offset("i8", index * (m * n * var.type.dtype.itemsize))
                matrices.append(Matrix(start, var.type.dtype, m, n))
            yield matrices

    def finish(self, error: Callable[[], Exception] | None) -> None:
        """Call the function, and raise `error()` if it failed."""
        call = self._call
        name = call.function.module.share("linalg", self.function, self.function.constant("i1", 0))
        pointers = *call.inputs, *call.outputs, call.scratch(self._scratch_bytes)
        failed = call.function.call("i1", name, *pointers)
        if error:
            call.fail_if(failed, error)

    def fail_if(self, condition: IRValue) -> None:
        with self.function.when(condition, rarely=True):
            self.function.leave(self.function.constant("i1", 1))

    def scratch(self, m: int, n: int = 1, dtype: DType | None = None) -> Matrix:
        """A matrix in Fortran's order."""
        dtype = self.dtype if dtype is None else dtype
        start, size = self._scratch_bytes, m * n * dtype.itemsize
        self._scratch_bytes += size + -size % _ALIGNMENT
        return Matrix(self.function.parameters[-1].offset("i8", start), dtype, m, n, fortran=True)

    def fortran_copy(self, source: Matrix, columns: int = 0) -> Matrix:
        """A copy for LAPACK to overwrite, with room for at least so many columns."""
        copy = self.scratch(source.m, max(source.n, columns))
        copy.assign(source)
        return copy

    def blas(self, name: str, *arguments: Argument) -> None:
        """Call a routine that is named without the letter for the dtype."""
        address = routine_address(_PREFIXES[self.dtype.char] + name)
        lengths = iter(_workspace_lengths(address, arguments))
        pointers = []
        for argument in arguments:
            if isinstance(argument, Workspace):
                length = next(lengths)
                pointers += [self.scratch(length, 1, argument.dtype).pointer, self._boxed(length)]
            elif isinstance(argument, Matrix):
                pointers.append(argument.pointer)
            else:
                pointers.append(self._boxed(argument))
        self.function.call("void", address, *pointers)

    def lapack(self, name: str, *arguments: Argument) -> IRValue:
        """Like `blas`, adding the last argument, `info`. Returns whether that reports a failure."""
        info = Matrix(self.function.allocate("i32"), np.dtype(np.int32), 1, 1)
        self.blas(name, *arguments, info)
        return info[0, 0].differs(0)

    def _boxed(self, scalar: str | float) -> IRValue:
        if isinstance(scalar, float):
            value = self.function.constants(_ELEMENTS[self.dtype.char.lower()], [scalar, 0])
        else:
            value = self.function.constant(
                "i32", ord(scalar) if isinstance(scalar, str) else scalar
            )
        return self.function.variable(value).slot


def _workspace_lengths(address: int, arguments: tuple[Argument, ...]) -> list[int]:
    """LAPACK's workspace query, at compile time: given lengths of -1, it writes the best ones."""
    answers = [np.zeros(1, x.dtype) for x in arguments if isinstance(x, Workspace)]
    if not answers:
        return []
    boxes, unanswered = [], iter(answers)
    for argument in arguments:
        if isinstance(argument, Workspace):
            boxes += [next(unanswered), np.array([-1], np.int32)]
        elif isinstance(argument, Matrix):
            boxes.append(np.zeros(1, argument.dtype))
        else:
            boxes.append(np.array([ord(argument) if type(argument) is str else argument], np.int32))
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(boxes))
    signature(address)(*[box.ctypes.data for box in boxes])
    # A length in single precision may have been rounded down.
    return [int(float(answer[0].real) * (1 + 2**-22)) + 1 for answer in answers]
