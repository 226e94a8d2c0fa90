"""Lets generated code hand an operation back to Python, where its forward rule runs."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.lengths import RUN_TIME, filled
from fnad.core.program import Node, replay
from fnad.core.tracing import EVAL, resume
from fnad.core.types import ArrayType, type_of


def array_at(address: int, type_: ArrayType) -> np.ndarray:
    memory = (ctypes.c_char * type_.nbytes).from_address(address)
    return np.ndarray(type_.shape, type_.dtype, memoryview(memory))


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
