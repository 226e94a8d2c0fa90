"""Emits a kernel's loops. Innermost ones are vectorised, and reductions are held in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from fnad.backends.compiler.coalescing import CHUNK_ALIGNMENT
from fnad.backends.compiler.indices import are_fixed, scaled
from fnad.backends.compiler.interior import interior_of
from fnad.backends.compiler.loop_ir import Buffer, ForLoop, Load, Role, Store, stores_in
from fnad.backends.compiler.plan_ir import Kernel
from fnad.backends.compiler.scalar_ir import Check, Literal, reachable
from fnad.backends.llvm import scalars
from fnad.backends.llvm.builder import IRFunction, IRValue, vector
from fnad.backends.llvm.expressions import LoopScope, Report
from fnad.backends.llvm.runtime.engine import host
from fnad.backends.llvm.vectors import TERMS_PER_BLOCK, Accumulator, Vectors
from fnad.core.affine import LONGEST_AXIS

# Polynomials are inlined only where they run this often, as that costs compile time.
_FEWEST_INLINED = 2000
# The columns that are taken at a time from a transposed array. Every vector length divides it.
_STRIP = 64
_ROWS_TOGETHER = 4
# A look for Ctrl-C takes as long as some hundreds of iterations.
_FEWEST_BETWEEN_POLLS = 1 << 14


def _follows(load: Load, store: Store, depth: int) -> bool:
    """Whether `load` reads what `store` wrote one iteration before. A guard skips the first."""
    if load.buffer is not store.buffer or store.combine or not load.guard:
        return False
    return load.position == tuple(scaled(i, 1, -i.scale_of(depth)) for i in store.position)


def _first_lanes(count: IRValue, lanes: int) -> IRValue:
    left = count.intrinsic("smin", lanes).convert("trunc", "i32")
    return count.function.constants("i32", range(lanes)) < left.splat(lanes)


def _iterations_within(loop: ForLoop) -> int:
    """Of the longest nest in one of its steps."""
    return max(math.prod(each.axis.extent for each in path) for _, path in stores_in(loop.body))


class KernelWriter:
    """Writes one kernel into `function`, given pointers to the buffers that it shares."""

    def __init__(
        self, kernel: Kernel, function: IRFunction, repeats: int, poll: Callable[[], None] | None
    ) -> None:
        """`poll` emits a look for Ctrl-C, if the kernel is long enough to need that."""
        self._kernel, self._function, self._repeats, self._poll = kernel, function, repeats, poll
        self._vectors: dict[ForLoop, Vectors] = {}
        self._accumulators: dict[Store, Accumulator] = {}
        self._held_by: dict[ForLoop, list[Accumulator]] = {}
        self._private: dict[Buffer, None] = {}
        self._most_iterations = 1
        for store, path in stores_in(kernel.body):
            if store.buffer.role is Role.PRIVATE:
                self._private[store.buffer] = None
            if path and path[-1].is_innermost and path[-1] not in self._vectors:
                self._vectors[path[-1]] = Vectors(path[-1])
            iterations = math.prod(loop.axis.extent for loop in path)
            self._most_iterations = max(self._most_iterations, iterations)
            if store.combine and path:
                self._hold_in_registers(store, path)

    def _hold_in_registers(self, store: Store, path: tuple[ForLoop, ...]) -> None:
        """Give `store` an accumulator across the inner loops that do not move its position."""
        vectors, innermost = self._vectors.get(path[-1]), 1 << (len(path) - 1)
        moving = store.depths & (2 * innermost - 1)
        if vectors and vectors.is_single_iteration and moving & innermost:
            moving &= ~innermost  # One vector holds all of that loop's results.
            if moving.bit_length() == len(path) - 1:
                return
        steady = path[moving.bit_length() :]
        if steady and not any(loop.sequential for loop in steady):
            extents = [loop.axis.extent for loop in steady]
            terms = math.prod(extents) if are_fixed(extents) else LONGEST_AXIS
            self._accumulators[store] = Accumulator(store, vectors, terms)
            self._held_by.setdefault(steady[0], []).append(self._accumulators[store])

    def write(
        self,
        pointers: dict[Buffer, IRValue],
        origins: dict[Buffer, int],
        chunk: IRValue | None,
        report: Report,
    ) -> None:
        for buffer in self._private:
            element = scalars.stored_type(buffer.dtype)
            padding = self._padding(buffer)
            pointers[buffer] = self._function.allocate(element, buffer.size + padding)
            if padding:
                zeros = self._function.constant(vector(element, padding), 0)
                pointers[buffer].offset(element, buffer.size).store(zeros)
        inline = self._most_iterations * self._repeats >= _FEWEST_INLINED
        scope = LoopScope(self._function, pointers, origins, report, inline=inline)
        self._chunk = chunk
        if self._poll:
            self._poll()
        if self._kernel.chunks and chunk:
            scope = scope.inside(self._kernel.chunks, chunk)
        self._statements(self._kernel.body, scope)

    def _padding(self, buffer: Buffer) -> int:
        """How far past a private buffer the last vector of a loop over all of it reaches."""
        loops = (each for each in self._vectors.values() if each.loop.axis.extent == buffer.size)
        return max((-buffer.size % each.lanes for each in loops), default=0)

    def _statements(self, body: Sequence[ForLoop | Store], scope: LoopScope) -> None:
        for statement in body:
            if isinstance(statement, ForLoop):
                self._loop(statement, scope)
            elif statement in self._accumulators:
                self._accumulators[statement].add(scope.wide(statement.value), scope.mask)
            else:
                self._store(statement, scope, scope.value(statement.value))

    def _store(self, store: Store, scope: LoopScope, *values: IRValue) -> None:
        """Do `store` with each of the values in turn."""
        result = values[-1]
        if store.combine:
            result, dtypes = scope.load(store.buffer, store.position), [store.buffer.dtype] * 2
            for value in values:
                result = scalars.apply(
                    store.combine.name, dtypes, result, value.splat(result.lanes)
                )
        scope.store(store.buffer, store.position, result)

    def _compensated_in(self, loop: ForLoop) -> list[Accumulator]:
        held = (self._accumulators[store] for store in loop.body if store in self._accumulators)
        return [accumulator for accumulator in held if accumulator.compensated]

    def _end_blocks(self, loop: ForLoop) -> None:
        for accumulator in self._compensated_in(loop):
            accumulator.end_block()

    def _loop(self, loop: ForLoop, scope: LoopScope) -> None:
        function, held = self._function, self._held_by.get(loop, ())
        for accumulator in held:
            accumulator.start(function)
        start, stop = function.constant("i64", 0), scope.extent(loop.axis.extent)
        if loop is self._kernel.chunked and self._chunk:
            length = self._kernel.chunk_length or self._share_of(stop, loop)
            start = self._chunk * length
            stop = (start + length).intrinsic("smin", stop)
        if loop in self._vectors:
            self._innermost(self._vectors[loop], start, stop, scope)
        elif row := self._transposing_row(loop):
            self._in_strips(loop, row, start, stop, scope)
        else:
            if row := self._row_of_totals(loop):
                start = self._rows_together(loop, row, start, stop, scope)
            with function.loop(start, stop) as counter:
                if self._poll and _iterations_within(loop) >= _FEWEST_BETWEEN_POLLS:
                    self._poll()
                elif self._poll and loop.axis.extent > _FEWEST_BETWEEN_POLLS:
                    with function.when((counter & _FEWEST_BETWEEN_POLLS - 1).equals(0)):
                        self._poll()
                self._statements(loop.body, scope.inside(loop.axis, counter))
                self._end_blocks(loop)
        for accumulator in held:
            vectors = accumulator.vectors
            at = self._last_vector(vectors, scope) if vectors and accumulator.keeps_lanes else scope
            self._store(accumulator.store, at, accumulator.result())

    def _share_of(self, extent: IRValue, loop: ForLoop) -> IRValue:
        """The length of a chunk. It is rounded up, so the last chunks may be empty."""
        assert self._kernel.chunks
        unit = CHUNK_ALIGNMENT if loop.is_innermost else 1
        round_ = unit * self._kernel.chunks.extent
        return (extent + (round_ - 1)).binary("udiv", round_) * unit

    def _only_row(self, loop: ForLoop) -> Vectors | None:
        """The vectorised loop that is all of the body of `loop`, if their order is free."""
        inner, *others = loop.body
        row = self._vectors.get(inner) if isinstance(inner, ForLoop) and not others else None
        return row if row and row.lanes > 1 and not loop.sequential else None

    def _transposing_row(self, loop: ForLoop) -> Vectors | None:
        """The loop inside `loop`, if it is long, alone, and walks down the columns of an array."""
        row = self._only_row(loop)
        if row is None or row.loop.axis.extent < 4 * _STRIP:
            return None
        if any(store in self._accumulators for store in row.loop.body) or not row.is_fixed:
            return None
        flats = (access.buffer.flat(access.position) for access in row.accesses)
        steps = [[abs(f.scale_of(x.axis.depth)) for x in (loop, row.loop)] for f in flats]
        return row if any(down == 1 and across >= _STRIP for down, across in steps) else None

    def _in_strips(
        self, loop: ForLoop, row: Vectors, start: IRValue, stop: IRValue, scope: LoopScope
    ) -> None:
        """Tile the inner loop, so that a transposed array's lines are reused while in the cache."""
        extent = row.loop.axis.extent
        with (
            self._function.loop(0, extent, _STRIP) as first,
            self._function.loop(start, stop) as counter,
        ):
            last = (first + _STRIP).intrinsic("smin", extent)
            self._innermost(row, first, last, scope.inside(loop.axis, counter))

    def _row_of_totals(self, loop: ForLoop) -> Vectors | None:
        """The loop inside `loop`, if all it does is add to totals in memory, as `x @ a` does."""
        row = self._only_row(loop)
        if row is None or not row.is_cheap or self._poll:
            return None
        is_hot = loop.axis.extent * row.loop.axis.extent * self._repeats >= _FEWEST_INLINED
        only_adds = all(
            store.combine
            and store.depths >> loop.axis.depth & 3 == 2
            and store not in self._accumulators
            for store in row.stores
        )
        return row if is_hot and only_adds and loop.axis.extent >= 2 * _ROWS_TOGETHER else None

    def _rows_together(
        self, loop: ForLoop, row: Vectors, start: IRValue, stop: IRValue, scope: LoopScope
    ) -> IRValue:
        """Add several rows for each load and store of a total. Gives the first row that is left."""
        function, axis, lanes = self._function, row.loop.axis, row.lanes

        def add_vectors(rows: Sequence[LoopScope], counter: IRValue, mask: IRValue | None) -> None:
            scopes = [each.inside(axis, counter, lanes, mask) for each in rows]
            for store in row.stores:
                self._store(store, scopes[0], *[each.value(store.value) for each in scopes])
            for each, (buffer, position) in itertools.product(scopes, row.streams.items()):
                each.prefetch(buffer, position)

        rest = start + ((stop - start).intrinsic("smax", 0) & -_ROWS_TOGETHER)
        with function.loop(start, rest, _ROWS_TOGETHER) as first:
            rows = [scope.inside(loop.axis, first + i) for i in range(_ROWS_TOGETHER)]
            for each in rows:
                self._hoist(row, each)
            extent = rows[0].extent(axis.extent)
            with function.loop(0, whole := extent & -lanes, lanes) as counter:
                add_vectors(rows, counter, None)
            with function.when(whole < extent):
                add_vectors(rows, whole, _first_lanes(extent - whole, lanes))
        return rest

    def _last_vector(self, vectors: Vectors, scope: LoopScope) -> LoopScope:
        """The scope of a vectorised loop's last iteration, whose mask is a constant."""
        axis, lanes, function = vectors.loop.axis, vectors.lanes, self._function
        first = (axis.extent - 1) // lanes * lanes
        flags = [first + lane < axis.extent for lane in range(lanes)]
        mask = None if all(flags) else function.constants("i1", flags)
        last = scope.inside(axis, function.constant("i64", first), lanes, mask)
        last.has_lone_lane = lanes > 1 and sum(flags) == 1
        return last

    def _innermost(self, vectors: Vectors, start: IRValue, stop: IRValue, scope: LoopScope) -> None:
        function, loop, lanes = self._function, vectors.loop, vectors.lanes
        self._hoist(vectors, scope)
        if vectors.is_single_iteration:
            self._statements(loop.body, self._last_vector(vectors, scope))
            self._end_blocks(loop)
            return
        if loop.sequential:
            self._in_sequence(vectors, start, stop, scope)
            return
        interior = interior_of(loop, vectors.exprs, lanes)
        spare = loop.axis.extent % lanes if vectors.is_fixed else lanes - 1
        # Masking every iteration saves a second copy of the body for the remainder, and costs
        # little if the body is long.
        masks_all = bool(spare and (interior or (host().has_cheap_masks and not vectors.is_cheap)))
        whole_vectors = scope.extent(loop.axis.extent) & -lanes
        end = stop if masks_all or not spare else stop.intrinsic("smin", whole_vectors)

        def general_iteration(counter: IRValue, is_masked: bool = masks_all) -> None:
            mask = _first_lanes(stop - counter, lanes) if is_masked else None
            self._iteration(vectors, scope.inside(loop.axis, counter, lanes, mask))

        def iterations(first: IRValue, last: IRValue) -> None:
            if interior is None:
                with function.loop(first, last, lanes) as counter:
                    general_iteration(counter)
                return
            # In the interior every guard is known, so a copy of the body omits the tests. Each run
            # of that copy is followed by one general iteration, at an edge.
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
                    inside.known_outcomes = interior.outcomes
                    self._iteration(vectors, inside)
                    position.set(counter + lanes)
                counter = position.get()
                stop_if(counter >= last)
                general_iteration(counter)
                position.set(counter + lanes)

        block = TERMS_PER_BLOCK * lanes
        if self._compensated_in(loop) and (loop.axis.extent > 2 * block or not vectors.is_fixed):
            with function.loop(start, end, block) as first:
                iterations(first, (first + block).intrinsic("smin", end))
                self._end_blocks(loop)
        else:
            iterations(start, end)
        if end is not stop:
            with function.when((stop > end) & (stop > start)):
                if vectors.is_fixed:
                    self._statements(loop.body, self._last_vector(vectors, scope))
                else:
                    general_iteration(end, is_masked=True)
        self._end_blocks(loop)

    def _iteration(self, vectors: Vectors, scope: LoopScope) -> None:
        self._statements(vectors.loop.body, scope)
        for buffer, position in vectors.streams.items():
            scope.prefetch(buffer, position)

    def _in_sequence(
        self, vectors: Vectors, start: IRValue, stop: IRValue, scope: LoopScope
    ) -> None:
        """A scalar loop. What one iteration stores for the next to load stays in a register."""
        function, loop = self._function, vectors.loop
        carried = {
            load: (store, function.variable(scope.value(Literal(store.value.dtype.type(0)))))
            for store in vectors.stores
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

    def _hoist(self, vectors: Vectors, scope: LoopScope) -> None:
        """Work out before the loop what does not change in it."""
        depth = vectors.loop.axis.depth
        used = [operand for expr in vectors.varying for operand in expr.operands]
        used += [root for store in vectors.stores for root in store.roots()]
        for expr in used:
            if expr.depths >> depth & 1 or isinstance(expr, Literal):
                continue
            # A loop of run-time length may take no step, and must then raise nothing.
            if vectors.is_fixed or Check not in map(type, reachable([expr])):
                scope.value(expr)
        for access in vectors.accesses if vectors.lanes > 1 else ():
            scope.row(access.buffer, access.position, depth)
