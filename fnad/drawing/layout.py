"""Places the boxes of a directed acyclic graph in rows, after Sugiyama, Tagawa and Toda."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

_GAP = 14
_ORDERING_SWEEPS, _PLACING_SWEEPS, _STRAIGHTENING_SWEEPS = 8, 24, 6
# A long arrow's waypoints weigh more than boxes when a row is placed, which keeps it straight.
_WAYPOINT_WEIGHT = 3.0
# A pull to the middle, without which a long chain drifts sideways.
_CENTRING = 0.92


@dataclass(eq=False)
class Spot:
    """A box, or a waypoint of no width where a long arrow crosses a row. `x` is its middle."""

    row: int
    width: float
    x: float = 0.0
    above: list[Spot] = field(default_factory=list)
    below: list[Spot] = field(default_factory=list)


def lay_out(operands: Sequence[Sequence[int]], widths: Sequence[float]) -> list[Spot]:
    """A spot for each box, and after those the waypoints. The leftmost edge is at zero."""
    spots = list(map(Spot, row_numbers(operands), widths))
    trunks = _connect(spots, operands)
    spots += itertools.chain(*trunks)
    rows: list[list[Spot]] = [[] for _ in range(max((s.row + 1 for s in spots), default=0))]
    for spot in spots:
        rows[spot.row].append(spot)
    rows = _untangled(rows)
    _place(rows)
    _straighten(trunks, rows)
    left = min((spot.x - spot.width / 2 for spot in spots), default=0)
    for spot in spots:
        spot.x -= left
    return spots


def row_numbers(operands: Sequence[Sequence[int]]) -> list[int]:
    """Each box is as high as it can be, and then sinks if that shortens its arrows."""
    rows: list[int] = []
    users: list[list[int]] = [[] for _ in operands]
    for box, sources in enumerate(operands):
        rows.append(max((rows[i] + 1 for i in sources), default=0))
        for i in sources:
            users[i].append(box)
    for box in reversed(range(len(rows))):
        if users[box] and sum(len(set(users[i])) == 1 for i in set(operands[box])) <= 1:
            rows[box] = min(rows[user] for user in users[box]) - 1
    return rows


def _connect(boxes: Sequence[Spot], operands: Sequence[Sequence[int]]) -> list[list[Spot]]:
    """Join spots of adjacent rows. Returns each box's waypoints, which its long arrows share."""
    trunks = [[box] for box in boxes]

    def join(upper: Spot, lower: Spot) -> Spot:
        upper.below.append(lower)
        lower.above.append(upper)
        return lower

    for box, sources in zip(boxes, operands):
        for trunk in (trunks[i] for i in dict.fromkeys(sources)):
            while trunk[-1].row < box.row - 1:
                trunk.append(join(trunk[-1], Spot(trunk[-1].row + 1, 0)))
            join(trunk[box.row - 1 - trunk[0].row], box)
    return [trunk[1:] for trunk in trunks if trunk[1:]]


def _untangled(rows: list[list[Spot]]) -> list[list[Spot]]:
    """Order each row by the barycentre heuristic, and keep the sweep with the fewest crossings."""

    def rank(row: list[Spot]) -> None:
        for position, spot in enumerate(row):
            spot.x = position - (len(row) - 1) / 2

    for row in rows:
        rank(row)
    tried = []
    for sweep in range(_ORDERING_SWEEPS):
        side = "below" if sweep % 2 else "above"
        for row in rows[:: -1 if sweep % 2 else 1]:
            row.sort(key=lambda spot: _mean_x(getattr(spot, side) or [spot]))
            rank(row)
        tried.append((sum(map(_crossings_below, rows)), sweep, [row.copy() for row in rows]))
    return min(tried)[-1]


def _mean_x(spots: Sequence[Spot]) -> float:
    return fmean([spot.x for spot in spots])


def _crossings_below(row: Sequence[Spot]) -> int:
    ends = np.array([x for spot in row for x in sorted(lower.x for lower in spot.below)])
    return int(np.triu(ends[:, None] > ends).sum())


def _place(rows: Sequence[Sequence[Spot]]) -> None:
    """Move each row as near to its neighbours as its order and the gaps allow."""
    from scipy.optimize import isotonic_regression

    packings = []
    for row in rows:
        steps = ((a.width + b.width) / 2 + _GAP for a, b in itertools.pairwise(row))
        packed = np.array([0.0, *itertools.accumulate(steps)])
        packings.append((row, packed))
        for spot, x in zip(row, packed - packed[-1] / 2):
            spot.x = x
    for sweep in range(_PLACING_SWEEPS):
        for row, packed in packings[:: -1 if sweep % 2 else 1]:
            wanted = [_CENTRING * _mean_x(spot.above + spot.below or [spot]) for spot in row]
            weights = [1.0 if spot.width else _WAYPOINT_WEIGHT for spot in row]
            # Spots cannot overlap if their shifts from the packed row never decrease.
            shifts = isotonic_regression(wanted - packed, weights=weights).x
            for spot, x in zip(row, packed + shifts):
                spot.x = float(x)


def _straighten(trunks: Sequence[Sequence[Spot]], rows: Sequence[Sequence[Spot]]) -> None:
    """Give consecutive waypoints of an arrow the same x, where their neighbours leave room."""
    lefts = {b: a for row in rows for a, b in itertools.pairwise(row)}
    rights = {a: b for b, a in lefts.items()}
    for trunk in [*trunks] * _STRAIGHTENING_SWEEPS:
        runs: list[tuple[list[Spot], float, float]] = []
        for spot in trunk:
            left, right = lefts.get(spot), rights.get(spot)
            low = left.x + left.width / 2 + _GAP if left else -math.inf
            high = right.x - right.width / 2 - _GAP if right else math.inf
            run = [spot]
            if runs and max(low, runs[-1][1]) <= min(high, runs[-1][2]) + 1:
                earlier, floor, ceiling = runs.pop()
                run, low, high = earlier + run, max(low, floor), min(high, ceiling)
            runs.append((run, low, high))
        for run, low, high in runs:
            x = min(max(_mean_x(run), low), high)
            for spot in run:
                spot.x = x
