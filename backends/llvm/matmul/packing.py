"""Copies a block of an operand into whole, aligned vectors, in the order that tiles read them.

Each routine is `pack(target, source, depth, width, source_step, source_lane, target_step,
target_vector)`. It reads `depth` steps of `width` elements, and never outside them. Lanes past
`width` get harmless numbers, as stale bits could be subnormal and slow.
"""

from __future__ import annotations

from fnad.backends.llvm.builder import IRFunction, IRModule, IRValue, vector
from fnad.backends.llvm.matmul.layout import ITEMSIZES, routine
from fnad.backends.llvm.matmul.tiles import first_lanes, lanes_of

_SHUFFLE_BYTES = 16  # shuffles are cheap within pieces of this size


class _Packing:
    """A routine being written, with its addressing."""

    def __init__(self, element: str) -> None:
        self.function = IRModule().function("void", ["ptr noalias", "ptr", *["i64"] * 6])
        self.element, self.lanes = element, lanes_of(element)
        self._target, self._source, self.depth, self.width = self.function.parameters[:4]
        self._source_step, self._source_lane = self.function.parameters[4:6]
        self._target_step, self._target_vector = self.function.parameters[6:]
        self.padded_width = self.width + (self.lanes - 1) & -self.lanes

    def source(self, step: IRValue, column: IRValue) -> IRValue:
        return self._source.offset("i8", column * self._source_lane).offset(
            "i8", step * self._source_step
        )

    def target(self, step: IRValue, column: IRValue, *, aligned: bool = False) -> IRValue:
        vectors = column >> self.lanes.bit_length() - 1
        start = self._target.offset("i8", vectors * self._target_vector + step * self._target_step)
        return start if aligned else start.offset(self.element, column & self.lanes - 1)

    def copy_singly(self, first_step: IRValue | int) -> None:
        f = self.function
        with f.loop(first_step, self.depth) as step, f.loop(0, self.padded_width) as column:
            source = self.source(step, column.intrinsic("smin", self.width - 1))
            self.target(step, column).store(source.load(self.element))


@routine
def pack_strided(element: str) -> IRFunction:
    """For any strides."""
    packing = _Packing(element)
    packing.copy_singly(0)
    return packing.function


@routine
def pack_contiguous(element: str) -> IRFunction:
    """For a source whose lanes are adjacent."""
    packing = _Packing(element)
    f, lanes = packing.function, packing.lanes
    wide, last = vector(element, lanes), packing.padded_width - lanes
    mask = first_lanes(packing.width - last, element)
    with f.loop(0, packing.depth) as step:
        with f.loop(0, last, lanes) as column:
            packing.target(step, column, aligned=True).store(
                packing.source(step, column).load(wide)
            )
        packing.target(step, last, aligned=True).store(packing.source(step, last).load(wide, mask))
    return f


@routine
def pack_transposed(element: str) -> IRFunction:
    """For a source whose steps are adjacent."""
    packing = _Packing(element)
    f, lanes, side = packing.function, packing.lanes, _SHUFFLE_BYTES // ITEMSIZES[element]
    whole_steps, zero = packing.depth & -side, f.constant("i64", 0)
    with f.loop(0, packing.width, lanes) as column:
        columns = [(column + lane).intrinsic("smin", packing.width - 1) for lane in range(lanes)]
        starts = [packing.source(zero, each).opaque() for each in columns]
        with f.loop(0, whole_steps, side) as step:
            pieces = [start.offset(element, step).load(vector(element, side)) for start in starts]
            squares = [_concatenate(pieces[row::side]) for row in range(side)]
            for row, value in enumerate(_transpose_squares(squares)):
                packing.target(step + row, column, aligned=True).store(value)
    packing.copy_singly(whole_steps)
    return f


def _concatenate(pieces: list[IRValue]) -> IRValue:
    while len(pieces) > 1:
        pieces = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(pieces[::2], pieces[1::2])]
    return pieces[0]


def _transpose_squares(rows: list[IRValue]) -> list[IRValue]:
    """Transpose each of the squares that lie side by side in these vectors."""
    side, lanes = len(rows), rows[0].lanes
    half = side // 2
    low = [
        s + i + other for s in range(0, lanes, side) for i in range(half) for other in (0, lanes)
    ]
    high = [pick + half for pick in low]
    for _ in range(half.bit_length()):
        rows = [a.shuffle(picks, b) for a, b in zip(rows, rows[half:]) for picks in (low, high)]
    return rows


# A complex product is a real one with twice the steps and twice the columns: an element of a is
# the row [x, y], and an element of b is the matrix [[x, y], [-y, x]].


@routine
def pack_complex_a(element: str) -> IRFunction:
    packing = _Packing(element)
    f = packing.function
    with f.loop(0, packing.depth, 2) as step, f.loop(0, packing.width) as row:
        pair = packing.source(step, row).load(vector(element, 2))
        for part in range(2):
            packing.target(step + part, row).store(pair.lane(part))
    return f


@routine
def pack_complex_b(element: str) -> IRFunction:
    packing = _Packing(element)
    f = packing.function
    with f.loop(0, packing.depth, 2) as step, f.loop(0, packing.padded_width, 2) as column:
        source = packing.source(step, column.intrinsic("smin", packing.width - 2))
        pair = source.load(vector(element, 2))
        packing.target(step, column).store(pair)
        packing.target(step + 1, column).store(pair.shuffle([3, 0], -pair))
    return f
