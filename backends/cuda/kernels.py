"""Prints one kernel.

Every thread of a block must reach every barrier. So where threads work together they all run the
same number of iterations, and a flag switches off the stores of a thread that has no work left.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from fnad.backends.compiler.fusion import identity
from fnad.backends.compiler.indices import Axis
from fnad.backends.compiler.loop_ir import Buffer, ForLoop, Load, Role, Store
from fnad.backends.compiler.plan_ir import Kernel, is_shared
from fnad.backends.compiler.scalar_ir import Check, reachable
from fnad.backends.cuda import scalars
from fnad.backends.cuda.expressions import LONG, ThreadScope, counter_name
from fnad.backends.cuda.levels import WARP, Level, spread
from fnad.primitives.arithmetic import add

# A thread that adds more terms than this compensates, to be as accurate as NumPy's pairwise sum.
_MOST_PLAIN_TERMS = 16


class KernelPrinter:
    """`text` is the C function after its name. Its parameters are pointers to `buffers`."""

    def __init__(
        self,
        kernel: Kernel,
        body: Sequence[ForLoop | Store],
        status: Buffer,
        number_of: Callable[[Check], int],
    ) -> None:
        """`body` does all or part of `kernel`. A check that fails puts its number in `status`."""
        self._kernel, self._status, self._number_of = kernel, status, number_of
        self._chunked: Axis | None = None
        self.grid = spread(self._in_chunks(body))
        self._lines: list[str] = []
        self._depth = 1
        self._totals: dict[Store, str] = {}
        self._compensated: set[Store] = set()
        parameters = self._name_buffers()
        self._loop(self.grid.root, [], 0)
        self.text = "\n".join([f"({', '.join(parameters)}) {{", *self._lines, "}"])

    def _in_chunks(self, body: Sequence[ForLoop | Store]) -> Sequence[ForLoop | Store]:
        """`body`, inside a loop over the kernel's chunks if each has partial totals to reset.

        Otherwise the chunks are ignored, as the grid divides the loop among threads anyway.
        """
        kernel = self._kernel
        if not (kernel.chunks and kernel.chunked and body[:-1]):
            return body
        self._chunked = Axis(0, kernel.chunk_length)
        return [ForLoop(kernel.chunks, [*body[:-1], ForLoop(self._chunked, kernel.chunked.body)])]

    def _name_buffers(self) -> list[str]:
        """Declare the buffers in shared memory, and return the parameters."""
        stores = [store for store, _ in self.grid.root.stores()]
        exprs = reachable(root for store in stores for root in store.roots())
        written = dict.fromkeys(store.buffer for store in stores)
        if any(isinstance(expr, Check) for expr in exprs):
            written[self._status] = None
        used = {expr.buffer: None for expr in exprs if isinstance(expr, Load)} | written
        self._names = {
            buffer: f"{'s' if buffer.role is Role.PRIVATE else 'b'}{number}"
            for number, buffer in enumerate(b for b in used if b.role is not Role.REGISTER)
        }
        for level in self.grid.root.walk():
            for buffer in level.private:
                name, type_ = self._names[buffer], buffer.dtype.name
                copies = self.grid.threads // level.team
                self._emit(f"__shared__ {type_} {name}_copies[{copies}][{buffer.size}];")
                self._emit(f"auto& {name} = {name}_copies[threadIdx.x / {level.team}];")
        self.buffers = list(filter(is_shared, used))
        forms = {True: "{}* {}", False: "const {}* __restrict__ {}"}
        return [forms[b in written].format(b.dtype.name, self._names[b]) for b in self.buffers]

    def _emit(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextlib.contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._emit(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self._emit("}")

    def _when(self, conditions: Sequence[str]) -> contextlib.AbstractContextManager[None]:
        return self._block(f"if ({' && '.join(conditions)})" if conditions else "")

    @contextlib.contextmanager
    def _by_first_thread(self, team: int, active: Sequence[str]) -> Iterator[ThreadScope]:
        with self._when([*active, *_is_first_of(team)]):
            yield ThreadScope(self._emit, self._names, self._report)

    def _report(self, check: Check, witness: str) -> str:
        return f"fnad::fail({self._names[self._status]}, {self._number_of(check)}, {witness})"

    def _barrier(self, team: int) -> None:
        if team > 1:
            self._emit("__syncthreads();" if team > WARP else "__syncwarp();")

    def _level(self, level: Level, active: list[str], depth: int) -> None:
        """The level's loop, between the start and the end of the totals that it holds."""
        for store in level.held:
            self._start_total(store, level)
        self._loop(level, active, depth)
        for store in level.held:
            self._end_total(store, level.teams * level.team, active)

    def _loop(self, level: Level, active: list[str], depth: int) -> None:
        """Print a level's loop. `active` are the conditions for this thread's team to have work."""
        if not level.axes:
            self._body(level, active, depth)
            return
        type_, number = "int64" if level.extent >= LONG else "int", f"n{depth}"
        first, step = ["0"], level.teams
        if level is self.grid.root:
            first, step = [f"blockIdx.x * {step}"], step * self.grid.blocks
        own = [_team_number(level, self.grid.threads)] if level.teams > 1 else []

        def header(name: str, start: list[str]) -> str:
            begin = " + ".join(term for term in start if term != "0") or "0"
            return f"for ({type_} {name} = {begin}; {name} < {level.extent}; {name} += {step})"

        if level.inner and level.team > 1:
            with self._block(header(f"first{depth}", first)):
                self._emit(f"{type_} {number} = {' + '.join([f'first{depth}', *own])};")
                active = active + [f"{number} < {level.extent}"] * bool(level.extent % level.teams)
                self._body(level, active + self._counters(level, number), depth)
                if level.serial or len(level.body) > 1:
                    self._barrier(level.team)
            return
        conditions = [*active, *_is_first_of(level.team)]
        guard = f"if ({' && '.join(conditions)}) " if conditions else ""
        with self._block(guard + header(number, first + own)):
            for condition in self._counters(level, number):
                self._emit(f"if (!({condition})) continue;")
            self._body(level, [], depth, alone=True)

    def _counters(self, level: Level, number: str) -> list[str]:
        """Define the counters of iteration `number`. Returns the conditions for it to exist."""
        conditions, stride = [], level.extent
        for place, axis in enumerate(level.axes):
            stride //= axis.extent
            value = number + f" / {stride}" * (stride > 1) + f" % {axis.extent}" * (place > 0)
            extent = axis.extent
            if axis is self._chunked and self._kernel.chunks and self._kernel.chunked:
                extent = self._kernel.chunked.axis.extent
                value += f" + {axis.extent}LL * {counter_name(self._kernel.chunks)}"
                conditions += [f"{counter_name(axis)} < {extent}"] * bool(extent % axis.extent)
            self._emit(f"{'int64' if extent >= LONG else 'int'} {counter_name(axis)} = {value};")
        return conditions

    def _body(self, level: Level, active: list[str], depth: int, *, alone: bool = False) -> None:
        """One iteration, by a team with barriers between statements, or by one thread `alone`."""
        team = 1 if alone else level.team
        runs = itertools.groupby(level.body, lambda s: s if isinstance(s, Level) else None)
        for number, (inner, run) in enumerate(runs):
            if number:
                self._barrier(team)
            if isinstance(inner, Level):
                self._level(inner, active, depth + 1)
                continue
            stores = [store for store in run if isinstance(store, Store)]
            if alone and not level.inner:
                self._stores(stores, ThreadScope(self._emit, self._names, self._report))
                continue
            with self._by_first_thread(team, active) as scope:
                self._stores(stores, scope)

    def _stores(self, stores: Sequence[Store], scope: ThreadScope) -> None:
        for store in stores:
            value, total, dtype = (
                scope.value(store.value),
                self._totals.get(store),
                store.value.dtype,
            )
            if total is None:
                scope.store(store, value)
            elif store in self._compensated:
                self._emit(f"{total}.add({value});")
            else:
                joined = scalars.apply(str(store.combine), dtype, dtype, total, value)
                self._emit(f"{total} = {joined};")

    def _start_total(self, store: Store, level: Level) -> None:
        name = self._totals[store] = f"total{len(self._totals)}"
        dtype, path = store.value.dtype, dict(level.stores())[store]
        terms = math.prod(-(-inner.extent // inner.teams) for inner in path)
        if store.combine is add and dtype.kind == "f" and terms > _MOST_PLAIN_TERMS:
            self._compensated.add(store)
            self._emit(f"fnad::Sum<{dtype.name}> {name} = {{0, 0}};")
        else:
            start = identity(store, dtype).value
            self._emit(f"{dtype.name} {name} = {scalars.literal(start)};")

    def _end_total(self, store: Store, team: int, active: list[str]) -> None:
        dtype, name = store.value.dtype, self._totals[store]
        value = f"{name}.result()" if store in self._compensated else name
        if team > 1:
            value = f"fnad::across<{team}>({value}, {scalars.joiner(str(store.combine), dtype)})"
        self._emit(f"{dtype.name} {name}_result = {value};")
        with self._by_first_thread(team, active) as scope:
            scope.store(store, f"{name}_result", combines=store.buffer not in self.grid.assigned)


def _is_first_of(team: int) -> list[str]:
    return [f"threadIdx.x % {team} == 0"] * (team > 1)


def _team_number(level: Level, threads: int) -> str:
    """Which of the level's teams a thread is in, in a block of `threads`."""
    is_outermost = level.teams * level.team == threads
    divided = f" / {level.team}" * (level.team > 1)
    return f"threadIdx.x{divided}" + f" % {level.teams}" * (not is_outermost)
