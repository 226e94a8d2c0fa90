"""What generated code hands back to Python: an operation for its forward rule, or a failure."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from fnad.core.errors import RecompileNeeded, ShapeError
from fnad.core.lengths import RUN_TIME, filled
from fnad.core.program import Node, replay
from fnad.core.tracing import EVAL, resume
from fnad.core.types import ArrayType, DType, type_of


def array_at(address: int, type_: ArrayType) -> np.ndarray:
    memory = (ctypes.c_char * type_.nbytes).from_address(address)
    return np.ndarray(type_.shape, type_.dtype, memoryview(memory))


# Makes the error of a failed check from its witnesses, the bad values, which have these dtypes.
Failure = tuple[Callable[..., Exception], Sequence[DType]]


class Failures(list[Failure]):
    """Called with the address of a status, it raises the failure that is recorded there."""

    def __call__(self, status: int) -> None:
        if not self:
            raise RecompileNeeded
        error, dtypes = self[ctypes.c_int64.from_address(status).value - 1]
        words = enumerate(dtypes, 1)
        raise error(*[array_at(status + 8 * i, ArrayType((), t))[()] for i, t in words])

    def __reduce__(self) -> tuple[type[Failures], tuple[()]]:
        """Errors name source lines, which may have moved. So stored code leaves them behind."""
        return Failures, ()


def callback(node: Node) -> Callable[[int], None]:
    """Runs the node's forward rule.

    It is given a table of its inputs' and outputs' addresses, and then of their run-time lengths.
    """
    types = [var.type for var in (*node.inputs, *node.outputs)]
    table_type = ctypes.c_size_t * (len(types) + sum(t.shape.count(RUN_TIME) for t in types))

    @functools.lru_cache(maxsize=2)  # In a loop the addresses mostly repeat.
    def arrays_at(*words: int) -> list[np.ndarray]:
        lengths = iter(words[len(types) :])
        sized = [ArrayType(filled(t.shape, lengths), t.dtype) for t in types]
        return list(map(array_at, words, sized))

    def run(table: int) -> None:
        arrays = arrays_at(*table_type.from_address(table))
        # Copies, as the rule may keep its operands or write to them.
        operands = [array.copy() for array in arrays[: len(node.inputs)]]
        with resume(EVAL):
            results = replay(node, operands)
        for array, result in zip(arrays[len(node.inputs) :], results, strict=True):
            if type_of(result).shape != array.shape:
                raise ShapeError(f"{node.primitive} gave {type_of(result)}, not {type_of(array)}")
            array[...] = result

    return run
