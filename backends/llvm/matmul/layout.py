"""What the planner and the native routines agree on. Strides are in bytes, sizes in elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from fnad.backends.llvm.builder import IRFunction
from fnad.backends.llvm.runtime.engine import NativeCode, host, once
from fnad.backends.llvm.symbols import locates

P = ParamSpec("P")

CACHE_LINE = 64
ITEMSIZES = {"float": 4, "double": 8}

# Packed operands live on the stack of the thread that uses them.
PACKED_A_BYTES = 48 << 10
PACKED_B_BYTES = 204 << 10

CALL = {"plan": "ptr", "a": "ptr", "b": "ptr", "c": "ptr"}

_NUMBERS = (
    # A unit of work is one block of c. A task is a run of units.
    *("units", "units_per_task", "batch_axes", "itemsize"),
    *("rows", "block_rows", "row_blocks", "strip_rows"),
    *("columns", "block_columns", "column_blocks"),
    # Memory to ask for when a block of b outgrows the stack, and how much fits if none is given.
    *("heap_bytes", "stack_columns"),
    *("depth", "block_depth"),
    # The operands as given. A step is a move along the summed axis.
    *("a_row", "a_step", "b_step", "b_column", "c_row"),
    # The operands as the tiles read them, packed or not.
    *("tile_a_row", "tile_a_step", "tile_b_step", "tile_b_vector"),
)
_ROUTINES = ("pack_a", "pack_b", "tile1", "tile2", "tile3")

# A plan is followed by its batch axes, the fastest first.
PLAN = dict.fromkeys(_NUMBERS, "i64") | dict.fromkeys(_ROUTINES, "ptr")
BATCH_AXIS = dict.fromkeys(("extent", "a", "b", "c"), "i64")


def tile_shape() -> tuple[int, int]:
    """The rows, and the most vectors across, of the piece of c that the registers hold."""
    return (8, 3) if host().vector_registers >= 32 else (6, 2)


def routine(write: Callable[P, IRFunction]) -> Callable[P, int]:
    """Turn a writer of a function into a getter of its address, which compiles it once."""

    @once
    def compiled(*args: P.args, **kwargs: P.kwargs) -> NativeCode:
        function = write(*args, **kwargs)
        function.module.define("routine", function, exported=True)
        return NativeCode(function.module)

    @locates
    @wraps(write)
    def address(*args: P.args, **kwargs: P.kwargs) -> int:
        return compiled(*args, **kwargs).address("routine")

    return address
