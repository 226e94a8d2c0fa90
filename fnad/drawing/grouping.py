"""Makes a diagram fit a screen, by grouping its operations under the user's lines and calls."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from fnad.core.source import Source, SourceInCall
from fnad.drawing.diagram import Box, BoxKind, Diagram, tally
from fnad.drawing.layout import row_numbers

_MOST_GROUPS, _MOST_BOXES, _MOST_ENDS = 11, 40, 10
_LINES_IN_TOOLTIP = 8

# The positions of some boxes, and for consecutive operations, the line that they share.
Members = list[int]
Run = tuple[Source | None, Members]


def grouped(diagram: Diagram) -> Diagram:
    """`diagram` in few enough boxes to read. A box for several operations has those `inside`."""
    boxes = diagram.boxes
    rows = row_numbers([box.operands for box in boxes])
    if len(boxes) <= _MOST_BOXES and max(rows, default=0) < _MOST_GROUPS + 2:
        return diagram
    kinds = BoxKind.OPERATION, BoxKind.GROUP
    operations = [i for i, box in enumerate(boxes) if box.kind in kinds]
    # Runs are consecutive in the order of execution, so merging them makes no cycle.
    runs = _few_enough(_by_line(boxes, operations))
    run_of = {i: number for number, (_, members) in enumerate(runs) for i in members}
    neighbours: defaultdict[int, set[int | None]] = defaultdict(set)
    for i, box in enumerate(boxes):
        for operand in box.operands:
            neighbours[operand].add(run_of.get(i))
            neighbours[i].add(run_of.get(operand))

    def ends(kind: BoxKind) -> list[tuple[Box, Members]]:
        """Inputs that go to the same groups share a box, and so do outputs."""
        alike: defaultdict[Hashable, Members] = defaultdict(list)
        for i in (own := [i for i, box in enumerate(boxes) if box.kind is kind]):
            alike[frozenset(neighbours[i])].append(i)
        parts = [own] if len(alike) > _MOST_ENDS else alike.values()
        return [(_several_ends([boxes[i] for i in members]), members) for members in parts]

    middle = [(_several_operations(diagram, *run), run[1]) for run in runs]
    merged = [*ends(BoxKind.INPUT), *ends(BoxKind.PARAMETER), *middle, *ends(BoxKind.OUTPUT)]
    homes = {i: number for number, (_, members) in enumerate(merged) for i in members}
    shown = []
    for number, (box, members) in enumerate(merged):
        operands = {homes.get(k, number) for i in members for k in boxes[i].operands} - {number}
        shown.append(replace(box, operands=tuple(sorted(operands))))
    return Diagram(diagram.name, shown)


def _line_at(box: Box, depth: int) -> Source | None:
    stack = box.source.stack if isinstance(box.source, SourceInCall) else (box.source,)
    return stack[depth] if depth < len(stack) else None


def _by_line(boxes: Sequence[Box], operations: Members) -> list[Run]:
    """The operations by the line of the outermost function that tells any of them apart."""
    for depth in itertools.count():
        lines = itertools.groupby(operations, lambda i: _line_at(boxes[i], depth))  # noqa: B023
        runs = [(line, call) for line, run in lines for call in _calls(boxes, run, depth + 1)]
        if len(runs) > 1:
            return runs
        if not runs or runs[0][0] is None:
            break
    return [(None, [i]) for i in operations]


def _calls(boxes: Sequence[Box], run: Iterable[int], depth: int) -> Iterator[Members]:
    """A line in a loop makes many calls. Each begins where the callee is back at its first line."""
    call: Members = []
    for line, part in itertools.groupby(run, lambda i: _line_at(boxes[i], depth)):
        if call and line and line == _line_at(boxes[call[0]], depth):
            yield call
            call = []
        call += part
    yield call


def _few_enough(runs: list[Run]) -> list[Run]:
    if len(runs) <= _MOST_GROUPS:
        return runs
    length = math.ceil(len(runs) / _MOST_GROUPS)
    if all(len(members) == 1 for _, members in runs):  # Pairs would only be a nuisance to open.
        length = max(length, _MOST_GROUPS)

    bundles = (runs[i : i + length] for i in range(0, len(runs), length))
    return [
        (None, [i for _, run in some for i in run]) if some[1:] else some[0] for some in bundles
    ]


def _several_ends(members: Sequence[Box]) -> Box:
    if len(members) == 1:
        return members[0]
    kind, names = members[0].kind, _first_lines(f"{box.title}: {box.detail}" for box in members)
    return Box(
        kind, f"{len(members):,} {kind.name.lower()}s", f"{members[0].title}, …", tooltip=names
    )


def _several_operations(diagram: Diagram, line: Source | None, members: Members) -> Box:
    boxes = [diagram.boxes[i] for i in members]
    if len(boxes) == 1:
        return boxes[0]
    count, names = f"{len(boxes):,} operations", tally(x.title.partition("(")[0] for x in boxes)
    inside = functools.partial(_part, diagram, members)
    if line is None:
        lines = _first_lines(map(str, dict.fromkeys(box.source for box in boxes if box.source)))
        return Box(BoxKind.GROUP, count, names, tooltip=lines, inside=inside)
    return Box(BoxKind.GROUP, line.text or line.place, count, (), line, names, inside)


def _part(diagram: Diagram, members: Members) -> Diagram:
    """Some of the boxes, under one for each value that comes from the others."""
    boxes = diagram.boxes
    outside = sorted({k for i in members for k in boxes[i].operands} - set(members))
    homes = {i: number for number, i in enumerate([*outside, *members])}

    def as_input(box: Box) -> Box:
        is_computed = box.kind in (BoxKind.OPERATION, BoxKind.GROUP)
        return replace(box, kind=BoxKind.INPUT, operands=(), inside=None) if is_computed else box

    inner = [
        replace(boxes[i], operands=tuple(homes[k] for k in boxes[i].operands)) for i in members
    ]
    return Diagram(diagram.name, [*(as_input(boxes[i]) for i in outside), *inner])


def _first_lines(lines: Iterable[str]) -> str:
    kept = list(itertools.islice(lines, _LINES_IN_TOOLTIP + 1))
    return "\n".join([*kept[:_LINES_IN_TOOLTIP], *["…"] * (len(kept) > _LINES_IN_TOOLTIP)])
