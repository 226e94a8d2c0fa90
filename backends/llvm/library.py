"""Operations that have no loops of ours: native routines, or else a call back into Python."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fnad.backends.llvm.builder import Function, Value
from fnad.core.errors import ShapeError
from fnad.core.program import Node, replay
from fnad.core.tracing import EVAL, resume
from fnad.core.types import ArrayType, type_of


@dataclass
class LibraryCall:
    """What a routine needs to emit one node. Buffers are in C order, and inputs are read-only."""

    function: Function
    node: Node
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    # Aligned workspace of so many bytes, valid during the call.
    scratch: Callable[[int], Value]
    # Ends the compiled code with `make_error()` if the condition holds.
    fail_if: Callable[[Value, Callable[[], Exception]], None]


# A routine emits its node and returns True, or emits nothing and returns False.
Routine = Callable[[LibraryCall], bool]
R = TypeVar("R", bound=Routine)
ROUTINES: dict[str, Routine] = {}


def routine(*names: str) -> Callable[[R], R]:
    """Register native code for the primitives of these names."""

    def register(emit: R) -> R:
        ROUTINES.update(dict.fromkeys(names, emit))
        return emit

    return register


def emit_natively(call: LibraryCall) -> bool:
    for module in ("fft", "lapack"):
        importlib.import_module(f"fnad.backends.llvm.{module}")
    emit = ROUTINES.get(call.node.primitive.name)
    return bool(emit and emit(call))


def array_at(address: int, type_: ArrayType) -> np.ndarray:
    memory = (ctypes.c_char * type_.nbytes).from_address(address)
    return np.ndarray(type_.shape, type_.dtype, memoryview(memory))


def callback(node: Node) -> Callable[[int], None]:
    """Runs the node's forward rule, given a table of its inputs' and outputs' addresses."""
    types = [var.type for var in (*node.inputs, *node.outputs)]
    table_type = ctypes.c_size_t * len(types)

    @functools.lru_cache(maxsize=2)  # In a loop the addresses mostly repeat.
    def arrays_at(*addresses: int) -> list[np.ndarray]:
        return list(map(array_at, addresses, types))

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
