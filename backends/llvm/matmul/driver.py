"""The loops around the tiles, the same for every dtype.

A block of b is packed to stay in the second-level cache. Strips of a's rows then pass over it,
each meeting the block's panels in turn.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue, Record
from fnad.backends.llvm.matmul.layout import (
    BATCH_AXIS,
    CACHE_LINE,
    CALL,
    PACKED_A_BYTES,
    PACKED_B_BYTES,
    PLAN,
    routine,
    tile_shape,
)
from fnad.backends.llvm.runtime.engine import host


@routine
def task_routine() -> IRFunction:
    """`task(call, index)` computes one run of blocks of c."""
    f = IRModule().function("void", ["ptr", "i64"])
    call, index = Record(f.parameters[0], CALL), f.parameters[1]
    plan = Record(call["plan"], PLAN)
    first = index * plan["units_per_task"]
    stop = (first + plan["units_per_task"]).intrinsic("smin", plan["units"])
    with _room_for_b(plan) as (room, capacity), f.loop(first, stop) as unit:
        rest = f.variable(unit)

        def next_digit(base: IRValue) -> IRValue:
            digit = rest.get() % base
            rest.set(rest.get() / base)
            return digit

        left = next_digit(plan["column_blocks"]) * plan["block_columns"]
        top = next_digit(plan["row_blocks"]) * plan["block_rows"]
        starts = {
            "a": f.variable(call["a"].offset("i8", top * plan["a_row"])),
            "b": f.variable(call["b"].offset("i8", left * plan["b_column"])),
            "c": f.variable(call["c"].offset("i8", top * plan["c_row"] + left * plan["itemsize"])),
        }
        with f.loop(0, plan["batch_axes"]) as number:
            axis = Record(
                plan.pointer.offset("i64", number * len(BATCH_AXIS) + len(PLAN)), BATCH_AXIS
            )
            position = next_digit(axis["extent"])
            for name, start in starts.items():
                start.set(start.get().offset("i8", position * axis[name]))
        rows = (plan["rows"] - top).intrinsic("smin", plan["block_rows"])
        columns = (plan["columns"] - left).intrinsic("smin", plan["block_columns"])
        a, b, c = (start.get() for start in starts.values())
        with f.loop(0, columns, capacity) as done:
            b, c = b.offset("i8", done * plan["b_column"]), c.offset("i8", done * plan["itemsize"])
            _multiply_block(plan, a, b, c, rows, (columns - done).intrinsic("smin", capacity), room)
    return f


@contextmanager
def _room_for_b(plan: Record) -> Iterator[tuple[IRValue, IRValue]]:
    """Memory for packing b, and the columns that fit. If malloc fails, it is on the stack."""
    f = plan.pointer.function
    heap = f.variable(f.constant("ptr", 0))
    with f.when(plan["heap_bytes"] > 0):
        heap.set(f.call_external("ptr", "malloc", plan["heap_bytes"] + CACHE_LINE))
    granted = heap.get().differs(0)
    aligned = heap.get().offset("i8", -heap.get().convert("ptrtoint", "i64") & CACHE_LINE - 1)
    yield (
        granted.select(aligned, f.allocate("i8", PACKED_B_BYTES)),
        granted.select(plan["block_columns"], plan["stack_columns"]),
    )
    with f.when(granted):
        f.call_external("void", "free", heap.get())


def _multiply_block(
    plan: Record, a: IRValue, b: IRValue, c: IRValue, rows: IRValue, columns: IRValue, room: IRValue
) -> None:
    f = a.function
    with f.loop(0, plan["depth"], plan["block_depth"]) as step:
        depth = (plan["depth"] - step).intrinsic("smin", plan["block_depth"])
        block = _packed(
            plan["pack_b"],
            room,
            b.offset("i8", step * plan["b_step"]),
            *(depth, columns, plan["b_step"], plan["b_column"]),
            *(plan["tile_b_step"], plan["tile_b_vector"]),
        )
        with f.loop(0, rows, plan["strip_rows"]) as top:
            height = (rows - top).intrinsic("smin", plan["strip_rows"])
            strip = _packed(
                plan["pack_a"],
                f.allocate("i8", PACKED_A_BYTES),
                a.offset("i8", top * plan["a_row"] + step * plan["a_step"]),
                *(depth, height, plan["a_step"], plan["a_row"]),
                *(plan["tile_a_step"], f.constant("i64", host().vector_bytes)),
            )
            target = c.offset("i8", top * plan["c_row"])
            _multiply_strip(plan, strip, block, target, height, depth, columns, adds=step)


def _packed(pack: IRValue, target: IRValue, source: IRValue, *arguments: IRValue) -> IRValue:
    """Where to read an operand: its packed copy, or itself if the plan has no routine for it."""
    wanted = pack.differs(0)
    with pack.function.when(wanted):
        pack.function.call("void", pack, target, source, *arguments)
    return wanted.select(target, source)


def _multiply_strip(
    plan: Record,
    a: IRValue,
    b: IRValue,
    c: IRValue,
    rows: IRValue,
    depth: IRValue,
    columns: IRValue,
    adds: IRValue,
) -> None:
    f, vector_bytes, widest = a.function, host().vector_bytes, tile_shape()[1]
    width = columns * plan["itemsize"]
    done = f.variable(f.constant("i64", 0))
    with f.repeat() as stop_if:
        bytes_left = width - done.get() * vector_bytes
        stop_if(bytes_left <= 0)
        vectors_left = bytes_left + (vector_bytes - 1) >> vector_bytes.bit_length() - 1
        # A panel of one vector is the slowest kind, so four are taken as two and two.
        vectors = vectors_left.equals(4).select(2, vectors_left.intrinsic("smin", widest))
        f.call(
            "void",
            plan.address("tile1").offset("ptr", vectors - 1).load("ptr"),
            *(plan.pointer, a, b.offset("i8", done.get() * plan["tile_b_vector"])),
            *(c.offset("i8", done.get() * vector_bytes), rows, depth, bytes_left, adds),
        )
        done.set(done.get() + vectors)


def panel_widths(vectors: int) -> set[int]:
    """The widths of the panels into which `_multiply_strip` cuts this many vectors."""
    widest, widths = tile_shape()[1], set()
    while vectors:
        width = 2 if vectors == 4 else min(vectors, widest)
        widths.add(width)
        vectors -= width
    return widths
