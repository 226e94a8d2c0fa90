"""The minimum cut of a graph, by Dinic's algorithm.

SciPy has one, but importing it would take longer than compiling most programs.
"""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

SOURCE, SINK = "source", "sink"

# For each vertex, how much more may flow to each of its neighbours.
_Room = dict[Hashable, dict[Hashable, float]]


def source_side(edges: Iterable[tuple[Hashable, Hashable, float]]) -> set[Hashable]:
    """The vertices that the cheapest cut leaves with `SOURCE`. An edge is (from, to, capacity)."""
    room: _Room = defaultdict(dict)
    for tail, head, capacity in edges:
        room[tail][head] = room[tail].get(head, 0) + capacity
        room[head].setdefault(tail, 0)
    while SINK in (levels := _levels(room)):
        _saturate(room, levels)
    return set(levels)


def _levels(room: _Room) -> dict[Hashable, int]:
    """The distance from `SOURCE` to each vertex that more could flow to."""
    levels: dict[Hashable, int] = {SOURCE: 0}
    pending = deque(levels)
    while pending:
        tail = pending.popleft()
        for head, left in room[tail].items():
            if left and head not in levels:
                levels[head] = levels[tail] + 1
                pending.append(head)
    return levels


def _saturate(room: _Room, levels: dict[Hashable, int]) -> None:
    """Send flow along shortest paths until none is left."""
    untried = {v: [w for w in room[v] if levels.get(w) == level + 1] for v, level in levels.items()}
    path: list[Hashable] = [SOURCE]
    while path:
        tail = path[-1]
        if tail == SINK:
            edges = list(itertools.pairwise(path))
            flow = min(room[v][w] for v, w in edges)
            for v, w in edges:
                room[v][w] -= flow
                room[w][v] += flow
            del path[1:]
        elif not untried[tail]:
            path.pop()
            if path:
                untried[path[-1]].pop()
        elif room[tail][untried[tail][-1]]:
            path.append(untried[tail][-1])
        else:
            untried[tail].pop()
