"""Emits a kernel's loops. Innermost ones are vectorised, and reductions are held in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fnad.backends.compiler.fusion import identity
from fnad.backends.compiler.indices import Position, scaled
from fnad.backends.compiler.interior import interior_of
from fnad.backends.compiler.loops import (
    Buffer,
    Check,
    Expr,
    Literal,
    Load,
    Loop,
    Role,
    Store,
    cost_of,
    reachable,
    stores_in,
)
from fnad.backends.compiler.steps import Kernel, is_shared, storage
from fnad.backends.llvm import scalars
from fnad.backends.llvm.builder import Function, Value, Variable
from fnad.backends.llvm.engine import host
from fnad.backends.llvm.expressions import Scope

# No lane adds up more terms than this without compensation, so sums are as good as pairwise ones.
_TERMS_PER_BLOCK = 32
# A body this cheap is limited by latency or by the loop itself, so it gets several vectors a pass.
_CHEAP_BODY = 12
_MOST_LANES = 64
_SMALLEST_PREFETCHED = 2 << 20
# Polynomials are inlined only where they run this often, as that costs compile time.
_FEWEST_INLINED = 2000


def _power_of_two_from(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _is_large(buffer: Buffer) -> bool:
    return is_shared(buffer) and storage(buffer).nbytes >= _SMALLEST_PREFETCHED


def _follows(load: Load, store: Store, depth: int) -> bool:
    """Whether `load` reads what `store` wrote in the pass before, and is guarded in the first."""
    if load.buffer is not store.buffer or store.combine or not load.guard:
        return False
    return load.position == tuple(scaled(i, 1, -i.scale_of(depth)) for i in store.position)


@dataclass
class _Vectors:
    """How an innermost loop is vectorised."""

    loop: Loop

    @cached_property
    def exprs(self) -> list[Expr]:
        return reachable(root for store, _ in stores_in(self.loop.body) for root in store.roots())

    @cached_property
    def varying(self) -> list[Expr]:
        return [expr for expr in self.exprs if expr.depths >> self.loop.axis.depth & 1]

    @cached_property
    def is_cheap(self) -> bool:
        return cost_of(self.varying) + len(self.loop.body) <= _CHEAP_BODY

    @cached_property
    def lanes(self) -> int:
        stores = [store for store, _ in stores_in(self.loop.body)]
        widest = max(x.dtype.itemsize for x in (*self.varying, *(store.value for store in stores)))
        if self.loop.sequential or widest > 16:
            return 1
        extent, native = self.loop.axis.extent, host().vector_bytes // min(max(widest, 2), 8)
        reduces = any(store.combine for store in stores)
        if extent <= native * (4 if self.is_cheap and reduces else 1):
            return min(_power_of_two_from(extent), _MOST_LANES)
        return 2 * native if self.is_cheap and reduces else native

    @cached_property
    def streams(self) -> dict[Buffer, Position]:
        """One access to each array that is too large for the cache."""
        accesses = [*self.varying, *self.loop.body]
        return {
            access.buffer: access.position
            for access in accesses
            if isinstance(access, Load | Store) and _is_large(access.buffer)
        }

    @property
    def is_single_pass(self) -> bool:
        return 1 < self.lanes >= self.loop.axis.extent


class _Accumulator:
    """The running result of a store that combines, while its position stays the same."""

    def __init__(self, store: Store, vectors: _Vectors | None, terms: int) -> None:
        self.store, self.vectors = store, vectors
        self.lanes = vectors.lanes if vectors else 1
        self._combine = str(store.combine)
        # Lanes are separate results if the position depends on the vectorised loop.
        self.keeps_lanes = bool(vectors and store.depths >> vectors.loop.axis.depth & 1)
        is_float_sum = store.combine == "add" and store.value.dtype.kind == "f"
        self.compensated = (
            is_float_sum and not self.keeps_lanes and terms > 2 * _TERMS_PER_BLOCK * self.lanes
        )

    def start(self, function: Function) -> None:
        neutral = identity(self._combine, self.store.value.dtype).value
        self._neutral = scalars.literal(function, neutral, self.lanes)
        count = 3 if self.compensated else 1
        self._parts: list[Variable] = [function.variable(self._neutral) for _ in range(count)]

    def _join(self, a: Value, b: Value) -> Value:
        return scalars.apply(self._combine, self.store.value.dtype, a, b)

    def add(self, value: Value, mask: Value | None) -> None:
        value = mask.select(value, self._neutral) if mask and not self.keeps_lanes else value
        self._parts[0].set(self._join(self._parts[0].get(), value))

    def end_block(self) -> None:
        """Move the block's sum into the total, keeping the rounding error of that apart."""
        block, total, error = (part.get() for part in self._parts)
        new = total + block
        absorbed = new - total
        lost = (total - (new - absorbed)) + (block - absorbed)
        for part, value in zip(self._parts, (self._neutral, new, error + lost)):
            part.set(value)

    def result(self) -> Value:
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


class KernelWriter:
    """Writes one kernel into `function`, given pointers to the buffers that it shares."""

    def __init__(self, kernel: Kernel, function: Function, repeats: int) -> None:
        self._kernel, self._function, self._repeats = kernel, function, repeats
        self._vectors: dict[Loop, _Vectors] = {}
        self._accumulators: dict[Store, _Accumulator] = {}
        self._held_by: dict[Loop, list[_Accumulator]] = {}
        self._private: dict[Buffer, None] = {}
        self._most_passes = 1
        for store, path in stores_in(kernel.body):
            if store.buffer.role is Role.PRIVATE:
                self._private[store.buffer] = None
            if path and path[-1].is_innermost and path[-1] not in self._vectors:
                self._vectors[path[-1]] = _Vectors(path[-1])
            self._most_passes = max(self._most_passes, math.prod(loop.axis.extent for loop in path))
            if store.combine and path:
                self._hold_in_registers(store, path)

    def _hold_in_registers(self, store: Store, path: tuple[Loop, ...]) -> None:
        vectors = self._vectors.get(path[-1])
        moving = store.depths & ((1 << len(path)) - 1)
        if vectors and vectors.is_single_pass and moving >> len(path) - 1:
            moving &= ~(1 << len(path) - 1)
            if moving.bit_length() == len(path) - 1:
                return
        steady = path[moving.bit_length() :]
        if steady and not any(loop.sequential for loop in steady):
            terms = math.prod(loop.axis.extent for loop in steady)
            self._accumulators[store] = _Accumulator(store, vectors, terms)
            self._held_by.setdefault(steady[0], []).append(self._accumulators[store])

    def write(
        self,
        pointers: dict[Buffer, Value],
        chunk: Value | None,
        report: Callable[[Check, Value], None],
    ) -> None:
        for buffer in self._private:
            pointers[buffer] = self._function.allocate(
                scalars.stored_type(buffer.dtype), buffer.size
            )
        inline = self._most_passes * self._repeats >= _FEWEST_INLINED
        scope = Scope(self._function, pointers, report, inline=inline)
        self._chunk = chunk
        if self._kernel.chunks and chunk:
            scope = scope.inside(self._kernel.chunks, chunk)
        self._statements(self._kernel.body, scope)

    def _statements(self, body: Sequence[Loop | Store], scope: Scope) -> None:
        for statement in body:
            if isinstance(statement, Loop):
                self._loop(statement, scope)
            elif statement in self._accumulators:
                self._accumulators[statement].add(scope.wide(statement.value), scope.mask)
            else:
                self._store(statement, scope.value(statement.value), scope)

    def _store(self, store: Store, value: Value, scope: Scope) -> None:
        if store.combine:
            old = scope.load(store.buffer, store.position)
            value = scalars.apply(store.combine, store.buffer.dtype, old, value.splat(old.lanes))
        scope.store(store.buffer, store.position, value)

    def _end_blocks(self, loop: Loop) -> None:
        for statement in loop.body:
            accumulator = self._accumulators.get(statement)  # type: ignore[arg-type]
            if accumulator and accumulator.compensated:
                accumulator.end_block()

    def _loop(self, loop: Loop, scope: Scope) -> None:
        function, held = self._function, self._held_by.get(loop, ())
        for accumulator in held:
            accumulator.start(function)
        start, stop = function.constant("i64", 0), function.constant("i64", loop.axis.extent)
        if loop is self._kernel.chunked and self._chunk:
            start = self._chunk * self._kernel.chunk_length
            stop = (start + self._kernel.chunk_length).intrinsic("smin", stop)
        if loop in self._vectors:
            self._innermost(self._vectors[loop], start, stop, scope)
        else:
            with function.loop(start, stop) as counter:
                self._statements(loop.body, scope.inside(loop.axis, counter))
                self._end_blocks(loop)
        for accumulator in held:
            vectors = accumulator.vectors
            at = self._last_vector(vectors, scope) if vectors and accumulator.keeps_lanes else scope
            self._store(accumulator.store, accumulator.result(), at)

    def _last_vector(self, vectors: _Vectors, scope: Scope) -> Scope:
        """The scope of a loop's last pass, whose mask is a constant."""
        axis, lanes, function = vectors.loop.axis, vectors.lanes, self._function
        first = (axis.extent - 1) // lanes * lanes
        flags = [first + lane < axis.extent for lane in range(lanes)]
        mask = None if all(flags) else function.constants("i1", flags)
        return scope.inside(axis, function.constant("i64", first), lanes, mask)

    def _innermost(self, vectors: _Vectors, start: Value, stop: Value, scope: Scope) -> None:
        function, loop, lanes = self._function, vectors.loop, vectors.lanes
        self._hoist(vectors, scope)
        if vectors.is_single_pass:
            self._statements(loop.body, self._last_vector(vectors, scope))
            self._end_blocks(loop)
            return
        if loop.sequential:
            self._in_sequence(vectors, start, stop, scope)
            return
        interior = interior_of(loop, vectors.exprs, lanes)
        spare = loop.axis.extent % lanes
        # Masking every pass halves the code, and costs little beside a long body.
        masks_all = bool(spare and (interior or (host().has_cheap_masks and not vectors.is_cheap)))
        end = stop if masks_all or not spare else stop.intrinsic("smin", loop.axis.extent - spare)

        def general_pass(counter: Value) -> None:
            mask = None
            if masks_all:
                left = (stop - counter).intrinsic("smin", lanes).convert("trunc", "i32")
                mask = function.constants("i32", range(lanes)) < left.splat(lanes)
            self._pass(vectors, scope.inside(loop.axis, counter, lanes, mask))

        def passes(first: Value, last: Value) -> None:
            if interior is None:
                with function.loop(first, last, lanes) as counter:
                    general_pass(counter)
                return
            # Runs of interior passes, each followed by one at an edge.
            inner_end = last.intrinsic("smin", interior.stop)
            if interior.rows:
                inner_end = scope.holds(interior.rows).select(inner_end, 0)
            position = function.variable(first)
            with function.repeat() as stop_if:
                resume = position.get()
                with (
                    function.when(resume >= interior.start),
                    function.loop(resume, inner_end, lanes) as counter,
                ):
                    inside = scope.inside(loop.axis, counter, lanes)
                    inside.settled = interior.outcomes
                    self._pass(vectors, inside)
                    position.set(counter + lanes)
                counter = position.get()
                stop_if(counter >= last)
                general_pass(counter)
                position.set(counter + lanes)

        block = _TERMS_PER_BLOCK * lanes
        compensated = any(a.compensated for s, a in self._accumulators.items() if s in loop.body)
        if compensated and loop.axis.extent > 2 * block:
            with function.loop(start, end, block) as first:
                passes(first, (first + block).intrinsic("smin", end))
                self._end_blocks(loop)
        else:
            passes(start, end)
        if end is not stop:
            with function.when(stop > end):
                self._statements(loop.body, self._last_vector(vectors, scope))
        self._end_blocks(loop)

    def _pass(self, vectors: _Vectors, scope: Scope) -> None:
        self._statements(vectors.loop.body, scope)
        for buffer, position in vectors.streams.items():
            scope.prefetch(buffer, position)

    def _in_sequence(self, vectors: _Vectors, start: Value, stop: Value, scope: Scope) -> None:
        """A scalar loop. What one pass stores and the next loads stays in a register."""
        function, loop = self._function, vectors.loop
        carried = {
            load: (store, function.variable(scope.value(Literal(store.value.dtype.type(0)))))
            for store, _ in stores_in(loop.body)
            for load in vectors.varying
            if isinstance(load, Load) and _follows(load, store, loop.axis.depth)
        }
        with function.loop(start, stop) as counter:
            inside = scope.inside(loop.axis, counter)
            for load, (_, variable) in carried.items():
                inside.define(load, variable.get())
            self._statements(loop.body, inside)
            for store, variable in carried.values():
                variable.set(inside.value(store.value))

    def _hoist(self, vectors: _Vectors, scope: Scope) -> None:
        """Work out before the loop what does not change in it."""
        depth, stores = (
            vectors.loop.axis.depth,
            [store for store, _ in stores_in(vectors.loop.body)],
        )
        for root in (
            *(e for v in vectors.varying for e in v.operands),
            *(r for s in stores for r in s.roots()),
        ):
            if not root.depths >> depth & 1 and not isinstance(root, Literal):
                scope.value(root)
        for access in (*vectors.varying, *stores) if vectors.lanes > 1 else ():
            if isinstance(access, Load | Store) and access.buffer.role is not Role.REGISTER:
                scope.row(access.buffer, access.position, depth)
