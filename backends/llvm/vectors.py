"""How an innermost loop is vectorised, and how its reductions are held in registers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from fnad.backends.compiler.fusion import identity
from fnad.backends.compiler.indices import Position, are_fixed
from fnad.backends.compiler.loop_ir import Buffer, ForLoop, Load, Role, Store, exprs_in
from fnad.backends.compiler.plan_ir import is_shared, storage
from fnad.backends.compiler.scalar_ir import Expr, cost_of
from fnad.backends.llvm import scalars
from fnad.backends.llvm.builder import IRFunction, IRValue, Local
from fnad.backends.llvm.runtime.engine import host
from fnad.primitives.arithmetic import add

# A lane compensates after every so many terms, to be as accurate as NumPy's pairwise sum.
TERMS_PER_BLOCK = 32
# A body this cheap is limited by latency or by the loop's overhead, so it gets wider vectors.
_CHEAP_BODY = 12
# A body with more operations is not given two vectors, which would take too long to compile.
_LONGEST_DOUBLED = 150
_MOST_LANES = 64
# Rows seldom start on a cache line, and then every vector of a line's width would straddle two.
_WIDEST_MOVE = 32
_SMALLEST_PREFETCHED = 1 << 20


def _power_of_two_from(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _is_large(buffer: Buffer) -> bool:
    return is_shared(buffer) and storage(buffer).nbytes >= _SMALLEST_PREFETCHED


@dataclass
class Vectors:
    """How an innermost loop is vectorised."""

    loop: ForLoop

    @cached_property
    def stores(self) -> list[Store]:
        return [store for store in self.loop.body if isinstance(store, Store)]

    @cached_property
    def exprs(self) -> list[Expr]:
        return exprs_in(self.stores)

    @cached_property
    def varying(self) -> list[Expr]:
        return [expr for expr in self.exprs if expr.depths >> self.loop.axis.depth & 1]

    @cached_property
    def is_cheap(self) -> bool:
        return cost_of(self.varying) + len(self.loop.body) <= _CHEAP_BODY

    @cached_property
    def lanes(self) -> int:
        values = [*self.varying, *(store.value for store in self.stores)]
        widest = max(value.dtype.itemsize for value in values)
        if self.loop.sequential or widest > 16:
            return 1
        extent, native = self.loop.axis.extent, host().vector_bytes // min(max(widest, 2), 8)
        reduces = any(store.combine for store in self.stores)
        # A row of totals stays in registers if one iteration holds it all.
        is_row = any(s.combine and s.depths >> self.loop.axis.depth & 1 for s in self.stores)
        most_vectors = host().vector_registers // 4 if is_row else 4
        if extent <= native * (most_vectors if self.is_cheap and reduces else 1):
            return min(_power_of_two_from(extent), _MOST_LANES)
        if self.is_cheap:
            return 2 * native if reduces else native // max(host().vector_bytes // _WIDEST_MOVE, 1)
        # One vector's long chain of dependent steps leaves the processor idle. Two overlap.
        is_slow = any(cost_of([expr]) > 1 for expr in self.varying)
        is_worth_it = extent >= 16 * native and len(self.varying) <= _LONGEST_DOUBLED
        return 2 * native if is_slow and is_worth_it else native

    @cached_property
    def accesses(self) -> list[Load | Store]:
        """The loads and stores that move with the loop and touch memory."""
        found = [x for x in (*self.varying, *self.loop.body) if isinstance(x, Load | Store)]
        return [access for access in found if access.buffer.role is not Role.REGISTER]

    @cached_property
    def streams(self) -> dict[Buffer, Position]:
        """One access to each array that is too large for the cache.

        A part of a row is left out, as fetching ahead would run on into what is not read.
        """
        whole = (x for x in self.accesses if self.is_fixed or len(x.position) == 1)
        return {x.buffer: x.position for x in whole if _is_large(x.buffer)}

    @property
    def is_fixed(self) -> bool:
        """Whether the loop's extent is known now."""
        return are_fixed([self.loop.axis.extent])

    @property
    def is_single_iteration(self) -> bool:
        return self.lanes > 1 and self.lanes >= self.loop.axis.extent


class Accumulator:
    """The running result of a store that combines, while its position stays the same."""

    def __init__(self, store: Store, vectors: Vectors | None, terms: int) -> None:
        self.store, self.vectors = store, vectors
        self.lanes = vectors.lanes if vectors else 1
        self._combine = str(store.combine)
        # Lanes are separate results if the position depends on the vectorised loop.
        self.keeps_lanes = bool(vectors and store.depths >> vectors.loop.axis.depth & 1)
        is_float_sum = store.combine is add and store.value.dtype.kind == "f"
        is_long = terms > 2 * TERMS_PER_BLOCK * self.lanes
        self.compensated = is_float_sum and is_long and not self.keeps_lanes

    def start(self, function: IRFunction) -> None:
        neutral = identity(self.store, self.store.value.dtype).value
        self._neutral = scalars.literal(function, neutral, self.lanes)
        count = 3 if self.compensated else 1  # The block's sum, then the total and its error.
        self._parts: list[Local] = [function.variable(self._neutral) for _ in range(count)]

    def _join(self, a: IRValue, b: IRValue) -> IRValue:
        return scalars.apply(self._combine, [self.store.value.dtype] * 2, a, b)

    def add(self, value: IRValue, mask: IRValue | None) -> None:
        value = mask.select(value, self._neutral) if mask and not self.keeps_lanes else value
        self._parts[0].set(self._join(self._parts[0].get(), value))

    def end_block(self) -> None:
        """Add the block's sum to the total, and that addition's rounding error to the error."""
        block, total, error = (part.get() for part in self._parts)
        new = total + block
        absorbed = new - total
        lost = (total - (new - absorbed)) + (block - absorbed)
        for part, value in zip(self._parts, (self._neutral, new, error + lost)):
            part.set(value)

    def result(self) -> IRValue:
        value, *totals = (part.get() for part in self._parts)
        if totals:
            total, error = totals
            value = error.equals(error).select(total + error, total)  # Infinities make it NaN.
        while value.lanes > 1 and not self.keeps_lanes:
            half = value.lanes // 2
            if half == 1:
                return self._join(value.lane(0), value.lane(1))
            value = self._join(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value
