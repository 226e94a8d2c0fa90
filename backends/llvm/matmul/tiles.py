"""The inner loops: a tile of c stays in registers while a and b stream past."""

from __future__ import annotations

import enum

from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue, Record, vector
from fnad.backends.llvm.matmul.layout import CACHE_LINE, ITEMSIZES, PLAN, routine, tile_shape
from fnad.backends.llvm.runtime.engine import host

_PREFETCH_STEPS = 16
_STEPS_THAT_HIDE_A_FETCH = 100
# In a row of b, this is where the panel after next begins.
_STREAM_AHEAD_BYTES = 384


class Access(enum.Enum):
    """How a tile's operands lie in memory. The less that is left open, the shorter its loop."""

    GENERAL = "any strides"
    DENSE = "b is packed, and the steps of a are adjacent"
    STREAMS_B = "b is read where it lies, and is used once"


def lanes_of(element: str) -> int:
    return host().vector_bytes // ITEMSIZES[element]


def first_lanes(count: IRValue, element: str) -> IRValue:
    """The mask of a vector's first `count` lanes."""
    lanes, integer = lanes_of(element), f"i{8 * ITEMSIZES[element]}"
    count = count if count.type == integer else count.convert("trunc", integer)
    return count.function.constants(integer, range(lanes)) < count.splat(lanes)


@routine
def tile_routine(element: str, vectors: int, access: Access) -> IRFunction:
    """`tile(plan, a, b, c, rows, depth, bytes_left, adds)` multiplies into a panel of c.

    The panel is `vectors` wide, unless c's rows end sooner, after `bytes_left`. Even then, whole
    vectors of b are read, unless it is streamed.
    """
    f = IRModule().function("void", [*["ptr"] * 4, *["i64"] * 4])
    plan, (a, b, c, rows, depth, bytes_left, adds) = Record(f.parameters[0], PLAN), f.parameters[1:]
    streams_b, is_dense = access is Access.STREAMS_B, access is Access.DENSE
    height, lanes = tile_shape()[0], lanes_of(element)
    wide = vector(element, lanes)
    columns = (bytes_left / ITEMSIZES[element]).intrinsic("smin", vectors * lanes)
    masks = [*[None] * (vectors - 1), first_lanes(columns - (vectors - 1) * lanes, element)]
    a_row, a_step, c_row = plan["tile_a_row"], plan["tile_a_step"], plan["c_row"]
    b_step, b_vector = plan["tile_b_step"], plan["tile_b_vector"]
    b_columns = [b, *(b.offset("i8", b_vector * v) for v in range(1, vectors))]

    with f.loop(0, rows, height) as top:
        a_rows = _row_pointers(a, a_row, top, rows)
        sums = [[f.variable(f.constant(wide, 0)) for _ in masks] for _ in range(height)]
        with f.when(depth >= _STEPS_THAT_HIDE_A_FETCH), f.loop(0, height) as row:
            start = c.offset("i8", (top + row).opaque() * c_row)
            for line in range(0, vectors * host().vector_bytes, CACHE_LINE):
                start.offset("i8", line).prefetch()
        # Processors are slow to follow a walk that enters a new cache line at every step.
        ahead = a_rows[-1].offset("i8", a_step * _PREFETCH_STEPS).opaque()
        with f.loop(0, depth) as step:
            a_offset = step * (ITEMSIZES[element] if is_dense else a_step)
            b_offset = step * (host().vector_bytes if is_dense else b_step)
            places = [column.offset("i8", b_offset) for column in b_columns]
            rights = [x.load(wide, mask if streams_b else None) for x, mask in zip(places, masks)]
            for line in range(0, vectors * host().vector_bytes * streams_b, CACHE_LINE):
                places[0].offset("i8", _STREAM_AHEAD_BYTES + line).prefetch()
            if not is_dense:
                ahead.offset("i8", a_offset).prefetch()
            for pointer, row_sums in zip(a_rows, sums):
                left = pointer.offset("i8", a_offset).load(element).splat(lanes)
                for right, total in zip(rights, row_sums):
                    total.set(left.intrinsic("fmuladd", right, total.get()))
        targets = [
            (pointer.offset(wide, v), masks[v], total)
            for pointer, row_sums in zip(_row_pointers(c, c_row, top, rows), sums)
            for v, total in enumerate(row_sums)
        ]
        with f.when(adds.differs(0)):
            for pointer, mask, total in targets:
                total.set(total.get() + pointer.load(wide, mask))
        for pointer, mask, total in targets:
            pointer.store(total.get(), mask)
    return f


def _row_pointers(start: IRValue, stride: IRValue, top: IRValue, rows: IRValue) -> list[IRValue]:
    """A tile's rows. Those past the end repeat the last, and so store its values again."""
    rows_left, pointers = (rows - top).opaque(), [start.offset("i8", top * stride).opaque()]
    for row in range(1, tile_shape()[0]):
        following = pointers[-1].offset("i8", stride)
        pointers.append((rows_left > row).select(following, pointers[-1]).opaque())
    return pointers
