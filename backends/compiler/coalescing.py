"""Makes one long innermost loop of two nested ones, so that short rows still fill vectors."""

from __future__ import annotations

from fnad.backends.compiler.indices import Axis, are_fixed
from fnad.backends.compiler.loop_ir import Counter, ForLoop, Holds, Load, Role, Store, exprs_in
from fnad.backends.compiler.plan_ir import Kernel

# Rows longer than this fill vectors well enough as they are.
_LONGEST_JOINED = 128
# Chunks of an innermost loop are a multiple of this, which every vector length divides.
CHUNK_ALIGNMENT = 64


def coalesce(kernel: Kernel) -> None:
    """Merge nested loops where that is safe.

    The outer loop keeps one iteration and the inner one does all the work, so its positions run
    past the end of one row into the next.
    """
    for statement in kernel.body:
        if isinstance(statement, ForLoop):
            _join(kernel, statement)


def _join(kernel: Kernel, loop: ForLoop) -> ForLoop | None:
    """Merge the loops within `loop`. If one loop then does all its work, return that one."""
    inner = [_join(kernel, item) for item in loop.body if isinstance(item, ForLoop)]
    if not inner:
        return loop
    row = inner[0] if len(loop.body) == 1 else None
    if row is None or row.axis.extent > _LONGEST_JOINED or not _runs_through(loop, row):
        return None
    if loop is kernel.chunked:
        if kernel.chunk_length * row.axis.extent % CHUNK_ALIGNMENT:
            return None
        kernel.chunked, kernel.chunk_length = row, kernel.chunk_length * row.axis.extent
    row.axis = Axis(row.axis.depth, loop.axis.extent * row.axis.extent)
    loop.axis = Axis(loop.axis.depth, 1)
    return row


def _runs_through(outer: ForLoop, row: ForLoop) -> bool:
    """Whether a step of `outer` moves every access as far as a whole `row` does."""
    if not are_fixed([outer.axis.extent, row.axis.extent]):
        return False
    stores = [store for store in row.body if isinstance(store, Store)]
    exprs = exprs_in(stores)
    both = 1 << outer.axis.depth | 1 << row.axis.depth
    for expr in exprs:
        is_irregular = isinstance(expr, Holds | Counter) or (isinstance(expr, Load) and expr.guard)
        if is_irregular and expr.depths & both:
            return False
    accesses: list[Store | Load] = [*stores, *(expr for expr in exprs if isinstance(expr, Load))]
    if any(access.buffer.row_lengths for access in accesses):
        return False
    flats = [a.buffer.flat(a.position) for a in accesses if a.buffer.role is not Role.REGISTER]
    return not (outer.sequential or row.sequential) and all(
        flat.scale_of(outer.axis.depth) == row.axis.extent * flat.scale_of(row.axis.depth)
        for flat in flats
    )
