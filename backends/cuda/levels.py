"""Spreads a kernel's loops over the threads of a grid.

Adjacent nested loops that are all parallel, all sequential or all reductions into the same results
are flattened into one *level*. A *team* is a group of neighbouring threads that share a body.
At each level a team splits into smaller teams, which share out the level's iterations.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fnad.backends.compiler.chunking import CHUNK_DEPTH
from fnad.backends.compiler.indices import Axis
from fnad.backends.compiler.loop_ir import Buffer, ForLoop, Load, Role, Store, stores_in
from fnad.backends.compiler.scalar_ir import reachable
from fnad.backends.cuda.scatters import AtomicStore

WARP = 32
# Every GPU gives a block 48 KiB of shared memory. Reductions take a little of it.
SHARED_BYTES = 40 * 1024
_MOST_THREADS, _MOST_BLOCKS = 256, 4096
# With this many columns, one thread for each keeps a GPU busy, and reads whole cache lines.
_MANY_COLUMNS = 2048


@dataclass(eq=False)
class Level:
    """Loops over `axes`, the last fastest, as one. `totals` are the stores that reduce over it."""

    axes: list[Axis]
    body: list[Level | Store]
    totals: frozenset[Store] = frozenset()
    # Its iterations must run one after another.
    serial: bool = False
    # It was moved inside a parallel loop, so its neighbouring iterations are far apart in memory.
    strides_far: bool = False
    # How many teams take its iterations at once, and the threads in each.
    teams: int = 1
    team: int = 1
    # The stores whose results each thread gathers in a register during this level.
    held: list[Store] = field(default_factory=list)
    # The buffers of which each team has a copy in shared memory.
    private: list[Buffer] = field(default_factory=list)

    @property
    def extent(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def is_parallel(self) -> bool:
        return not (self.serial or self.totals)

    @property
    def inner(self) -> list[Level]:
        return [statement for statement in self.body if isinstance(statement, Level)]

    def stores(self, path: tuple[Level, ...] = ()) -> Iterator[tuple[Store, tuple[Level, ...]]]:
        """Each store, with the levels around it."""
        for statement in self.body:
            if isinstance(statement, Level):
                yield from statement.stores((*path, self))
            else:
                yield statement, (*path, self)

    def walk(self) -> Iterator[Level]:
        yield self
        for level in self.inner:
            yield from level.walk()


@dataclass
class Grid:
    """The iterations of `root` are spread over all blocks. It has no axes if there is only one."""

    root: Level
    blocks: int
    threads: int
    # Results that are reduced entirely in registers, so they are stored once and need no reset.
    assigned: set[Buffer]


def spread(body: Sequence[ForLoop | Store]) -> Grid:
    """Choose the threads that run each statement of `body`."""
    root = Level([], _levels(body))
    assigned = _hold_totals(root)
    _tidy(root, assigned)
    most_copies = SHARED_BYTES // max(_place_private(root), 1)
    team = _threads_wanted(root, root.extent)
    _form_teams(root, _MOST_THREADS, root.extent, most_copies)
    threads = max(root.teams * team, WARP)
    _form_teams(root, threads, root.extent, most_copies)
    return Grid(root, min(-(-root.extent // root.teams), _MOST_BLOCKS), threads, assigned)


def _levels(body: Sequence[ForLoop | Store]) -> list[Level | Store]:
    return [_nest(s) if isinstance(s, ForLoop) else s for s in body]


def _nest(outermost: ForLoop) -> Level:
    """Perfectly nested loops as levels, with those whose iterations are independent outermost."""
    loops = [outermost]
    while len(loops[-1].body) == 1 and isinstance(loops[-1].body[0], ForLoop):
        loops.append(loops[-1].body[0])
    combining = [s for s, _ in stores_in([outermost]) if s.combine and type(s) is not AtomicStore]

    def role(loop: ForLoop) -> tuple[bool, frozenset[Store]]:
        if loop.axis.depth == CHUNK_DEPTH:
            return False, frozenset()
        totals = (store for store in combining if not store.depths >> loop.axis.depth & 1)
        return loop.sequential, frozenset(totals)

    body = _levels(loops[-1].body)
    ordered = sorted(loops, key=lambda loop: any(role(loop)))
    runs = [(key, list(run)) for key, run in itertools.groupby(ordered, role)]
    for (sequential, totals), run in reversed(runs):
        level = Level([loop.axis for loop in run], body, totals, sequential)
        level.strides_far = not level.is_parallel and not any(role(loops[-1]))
        body = [level]
    return level


def _hold_totals(root: Level) -> set[Buffer]:
    """Keep each reduction in a register across the innermost levels that it reduces over.

    Any other level that it reduces over is made serial. Returns the buffers that have none.
    """
    whole, partial = set[Buffer](), set[Buffer]()
    sequential = {level for level in root.walk() if level.serial}
    for store, path in root.stores():
        over = [level for level in path if store in level.totals]
        steady = list(itertools.takewhile((set(over) - sequential).__contains__, reversed(path)))
        if steady:
            steady[-1].held.append(store)
        for level in over[: len(over) - len(steady)]:
            level.serial = True
        if store.combine:
            (whole if steady and len(steady) == len(over) else partial).add(store.buffer)
    return whole - partial


def _tidy(level: Level, assigned: set[Buffer]) -> None:
    """Drop the resets that are not needed, and flatten the loops that they kept apart."""
    for inner in level.inner:
        _tidy(inner, assigned)
    level.body = [
        s
        for s in level.body
        if (s.body if isinstance(s, Level) else s.combine or s.buffer not in assigned)
    ]
    if level.is_parallel and len(level.body) == 1 and level.inner and level.inner[0].is_parallel:
        level.axes, level.body = level.axes + level.inner[0].axes, level.inner[0].body


def _place_private(root: Level) -> int:
    """Give each private buffer to the innermost level around all its uses. Returns their bytes."""
    paths: dict[Buffer, list[tuple[Level, ...]]] = {}
    for store, path in root.stores():
        for access in (store, *reachable(store.roots())):
            if isinstance(access, Store | Load) and access.buffer.role is Role.PRIVATE:
                paths.setdefault(access.buffer, []).append(path)
    for buffer, uses in paths.items():
        common = [levels[0] for levels in zip(*uses) if len(set(levels)) == 1]
        common[-1].private.append(buffer)
    return sum(buffer.nbytes for buffer in paths)


def _most_teams(level: Level, tasks: int) -> int:
    """How many teams the level can keep busy, in a grid whose root has `tasks` iterations."""
    if level.serial or (level.strides_far and tasks >= _MANY_COLUMNS):
        return 1
    return 1 << (level.extent - 1).bit_length()


def _threads_wanted(level: Level, tasks: int) -> int:
    """How many threads one iteration of the level can keep busy."""
    wanted = (_most_teams(inner, tasks) * _threads_wanted(inner, tasks) for inner in level.inner)
    return min(max(wanted, default=1), _MOST_THREADS)


def _form_teams(level: Level, threads: int, tasks: int, most_copies: int) -> None:
    """Split `threads` into teams. Inner levels come first, so that neighbours read neighbours."""
    level.teams = min(_most_teams(level, tasks), max(threads // _threads_wanted(level, tasks), 1))
    if any(inner.private for inner in level.walk()):
        level.teams = min(level.teams, 1 << most_copies.bit_length() - 1)
    level.team = threads // level.teams
    for inner in level.inner:
        _form_teams(inner, level.team, tasks, most_copies // level.teams)
