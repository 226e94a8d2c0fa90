"""Decides how a product is blocked, packed and shared among threads."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fnad.backends.llvm.matmul import packing
from fnad.backends.llvm.matmul.driver import panel_widths
from fnad.backends.llvm.matmul.layout import (
    CACHE_LINE,
    ITEMSIZES,
    PACKED_A_BYTES,
    PACKED_B_BYTES,
    PLAN,
    tile_shape,
)
from fnad.backends.llvm.matmul.tiles import Access, lanes_of, tile_routine
from fnad.backends.llvm.runtime.cores import thread_count
from fnad.backends.llvm.runtime.engine import host

_ELEMENTS = {"float32": "float", "float64": "double", "complex64": "float", "complex128": "double"}

_BLOCK_DEPTH = 256
_STRIP_BYTES = PACKED_A_BYTES // 2
_NEARBY_BYTES = 32 << 10  # an operand that spans no more stays in the first-level cache
_LARGE_A_BYTES = 1 << 20
_HEAP_BYTES = 576 << 10
_ROWS_WORTH_PACKING_B = 64
_VECTORS_WORTH_PACKING_A = 4
_MOST_STREAMING_ROWS, _STREAMED_DEPTH = 32, 64

# Rough costs, in processor cycles.
_CYCLES_PER_FETCH = 6  # of one vector from a distant cache
_CYCLES_PER_UNIT = 100
_CYCLES_PER_THREAD = 8_000  # the least work that repays handing over
_TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class Product:
    """`c[m, n] = a[m, k] @ b[k, n]`, for each position along the batch axes.

    Strides are in elements, for a row and for a column. Those of a and b may be anything, and one
    of c's is 1. A batch axis is its extent, then the strides of a, b and c. No size is zero.
    """

    dtype: np.dtype[Any]
    m: int
    n: int
    k: int
    a_strides: tuple[int, int]
    b_strides: tuple[int, int]
    c_strides: tuple[int, int]
    batch: tuple[tuple[int, int, int, int], ...] = ()

    def __post_init__(self) -> None:
        if 1 not in self.c_strides:
            raise ValueError(f"One stride of a product's result must be 1: got {self.c_strides}.")

    def transposed(self) -> Product:
        """`c.T = b.T @ a.T`, which takes its operands in the other order."""
        strides = self.b_strides[::-1], self.a_strides[::-1], self.c_strides[::-1]
        batch = tuple((extent, b, a, c) for extent, a, b, c in self.batch)
        return Product(self.dtype, self.n, self.m, self.k, *strides, batch)


@dataclass(frozen=True)
class _RealProduct:
    """A product as the routines see it: over real numbers, with strides in bytes."""

    element: str
    is_complex: bool
    batches: int
    rows: int
    columns: int
    depth: int
    a_row: int
    a_step: int
    b_step: int
    b_column: int
    c_row: int

    @property
    def itemsize(self) -> int:
        return ITEMSIZES[self.element]

    @property
    def lanes(self) -> int:
        return lanes_of(self.element)

    @property
    def vectors(self) -> int:
        return _ceil_div(self.columns, self.lanes)

    @property
    def streams_b(self) -> bool:
        """Whether b is read where it lies, as a copy would cost as much as the few rows' work."""
        is_far = abs(self.b_step) * min(self.depth, _BLOCK_DEPTH) > _NEARBY_BYTES
        is_plain = self.b_column == self.itemsize and not self.is_complex
        return is_far and is_plain and self.rows <= _MOST_STREAMING_ROWS


def make_plan(product: Product) -> tuple[list[int], int]:
    """The words of the plan's table, and the number of tasks. Rows of c must be contiguous."""
    product = _fold_batches(product)
    p, vector_bytes = _as_real(product), host().vector_bytes
    depth = _block_depth(p)
    # One line of padding keeps packed columns from competing for the same cache sets.
    packed_column_bytes = depth * vector_bytes + CACHE_LINE
    cycles = p.batches * _cycles(p, p.rows, p.vectors)
    threads = max(1, min(thread_count(), int(cycles // _CYCLES_PER_THREAD)))
    # Every block of b costs a pass over a, so an a that outgrows the cache is given wider ones.
    room = _HEAP_BYTES if p.rows * p.depth * p.itemsize > _LARGE_A_BYTES else PACKED_B_BYTES
    rows, vectors = _block_shape(
        p, threads, p.vectors if p.streams_b else room // packed_column_bytes
    )
    stack_vectors = vectors if p.streams_b else min(vectors, PACKED_B_BYTES // packed_column_bytes)
    row_blocks, column_blocks = _ceil_div(p.rows, rows), _ceil_div(p.vectors, vectors)
    units = p.batches * row_blocks * column_blocks
    units_per_task = _ceil_div(units, threads * _TASKS_PER_THREAD) if threads > 1 else units
    pack_a, pack_b = _packer_of_a(p, depth, vectors), _packer_of_b(p, depth, rows)
    strip_rows = _strip_rows(p, depth)
    blocks = (vectors, p.vectors % vectors)
    pieces = (*blocks, stack_vectors, *(block % stack_vectors for block in blocks))
    widths = {width for piece in pieces for width in panel_widths(piece)}

    tiles = {w: tile_routine(p.element, w, _access(p, pack_a, pack_b)) for w in widths}

    fields = vars(p) | {
        "units": units,
        "units_per_task": units_per_task,
        "batch_axes": len(product.batch),
        "itemsize": p.itemsize,
        "block_rows": rows,
        "row_blocks": row_blocks,
        "strip_rows": strip_rows,
        "block_columns": vectors * p.lanes,
        "column_blocks": column_blocks,
        "heap_bytes": room if vectors > stack_vectors else 0,
        "stack_columns": stack_vectors * p.lanes,
        "block_depth": depth,
        "tile_a_row": p.itemsize if pack_a else p.a_row,
        "tile_a_step": strip_rows * p.itemsize if pack_a else p.a_step,
        "tile_b_step": vector_bytes if pack_b else p.b_step,
        "tile_b_vector": packed_column_bytes if pack_b else vector_bytes,
        "pack_a": pack_a,
        "pack_b": pack_b,
        **{f"tile{w}": tiles.get(w, 0) for w in (1, 2, 3)},
    }
    words = [fields[name] for name in PLAN]
    for extent, *strides in product.batch:
        words += [extent, *(stride * np.dtype(product.dtype).itemsize for stride in strides)]
    return words, _ceil_div(units, units_per_task)


def _fold_batches(p: Product) -> Product:
    """Merge into the rows each batch axis that continues a and c. Sort the rest by stride."""
    rows, kept = p.m, []
    for extent, *strides in sorted(p.batch, key=lambda axis: abs(axis[3])):
        if strides == [rows * p.a_strides[0], 0, rows * p.c_strides[0]]:
            rows *= extent
        elif extent > 1:
            kept.append((extent, strides[0], strides[1], strides[2]))
    return replace(p, m=rows, batch=tuple(kept))


def _as_real(p: Product) -> _RealProduct:
    """Complex numbers double the steps and the columns, as `packing` explains."""
    dtype = np.dtype(p.dtype)
    element, parts = _ELEMENTS[dtype.name], 2 if dtype.kind == "c" else 1
    return _RealProduct(
        element=element,
        is_complex=parts == 2,
        batches=math.prod(axis[0] for axis in p.batch),
        rows=p.m,
        columns=p.n * parts,
        depth=p.k * parts,
        a_row=p.a_strides[0] * dtype.itemsize,
        a_step=p.a_strides[1] * ITEMSIZES[element],
        b_step=p.b_strides[0] * ITEMSIZES[element],
        b_column=p.b_strides[1] * ITEMSIZES[element],
        c_row=p.c_strides[0] * dtype.itemsize,
    )


def _ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def _even_share(total: int, shares: int, multiple: int = 1) -> int:
    return _ceil_div(total, shares * multiple) * multiple


def _block_depth(p: _RealProduct) -> int:
    """How many terms are summed in registers before they are added to c."""
    fits_in_cache = _BLOCK_DEPTH if abs(p.a_step) < CACHE_LINE else _BLOCK_DEPTH // 2
    fits_in_cache = _STREAMED_DEPTH if p.streams_b else fits_in_cache
    most_accurate = min(math.isqrt(p.depth), 2 * _BLOCK_DEPTH)
    return _even_share(p.depth, _ceil_div(p.depth, max(fits_in_cache, most_accurate)), multiple=4)


def _strip_rows(p: _RealProduct, depth: int) -> int:
    """The rows of a strip: as many whole tiles and vectors as fit in `_STRIP_BYTES`."""
    whole = math.lcm(tile_shape()[0], p.lanes)
    return _STRIP_BYTES // (depth * p.itemsize * whole) * whole or whole


def _cycles(p: _RealProduct, rows: int, vectors: int) -> float:
    """The cost of one block: two multiply-adds in a cycle, and fetching a, b and c."""
    fetches = p.depth * (vectors + rows / p.lanes) + rows * vectors / 2
    padded_rows = _even_share(rows, 1, tile_shape()[0])
    return padded_rows * vectors * p.depth / 2 + fetches * _CYCLES_PER_FETCH + _CYCLES_PER_UNIT


def _block_shape(p: _RealProduct, threads: int, most_vectors: int) -> tuple[int, int]:
    """The size of a block of c, in rows and vectors, that minimises the estimated time."""

    def finish_time(shape: tuple[int, int]) -> float:
        units = p.batches * _ceil_div(p.rows, shape[0]) * _ceil_div(p.vectors, shape[1])
        # Threads start and run unevenly, which leaves some idle for part of a block.
        rounds = _ceil_div(units, threads) + (0.1 if threads > 1 else 0)
        return rounds * _cycles(p, *shape)

    fewest = _ceil_div(p.vectors, most_vectors)
    shapes = [
        (_even_share(p.rows, _ceil_div(units, p.batches * across), tile_shape()[0]), width)
        for across in range(fewest, fewest + threads + 1)
        if (width := _even_share(p.vectors, across)) >= min(p.vectors, 2)
        for units in (1, threads, 2 * threads, math.lcm(p.batches * across, threads))
    ]
    return min(shapes, key=finish_time)


def _access(p: _RealProduct, pack_a: int, pack_b: int) -> Access:
    if p.streams_b:
        return Access.STREAMS_B
    # With one panel, each strip of a is new, and the general loop's look ahead pays.
    is_dense = pack_b and not pack_a and p.a_step == p.itemsize and p.vectors > tile_shape()[1]
    return Access.DENSE if is_dense else Access.GENERAL


def _packer_of_a(p: _RealProduct, depth: int, vectors: int) -> int:
    """The routine's address, or 0. Tiles read any strides, but long steps crowd the cache."""
    if p.is_complex:
        return 0 if p.a_step == p.itemsize else packing.pack_complex_a(p.element)
    scattered = abs(p.a_step) > CACHE_LINE and abs(p.a_step) * depth > _NEARBY_BYTES
    reused = vectors >= _VECTORS_WORTH_PACKING_A
    return _packer(p, p.a_step, p.a_row) if scattered and reused else 0


def _packer_of_b(p: _RealProduct, depth: int, rows: int) -> int:
    """The routine's address, or 0. Unless they stream b, tiles read only whole vectors."""
    if p.is_complex:
        return packing.pack_complex_b(p.element)
    if p.streams_b:
        return 0
    readable = p.b_column == p.itemsize and p.columns % p.lanes == 0
    pays = rows >= _ROWS_WORTH_PACKING_B or abs(p.b_step) * depth > _NEARBY_BYTES
    return _packer(p, p.b_step, p.b_column) if pays or not readable else 0


def _packer(p: _RealProduct, step: int, lane: int) -> int:
    if lane == p.itemsize:
        return packing.pack_contiguous(p.element)
    if step == p.itemsize:
        return packing.pack_transposed(p.element)
    return packing.pack_strided(p.element)
