"""What a picture shows: boxes and the arrows between them, folded when there are too many."""

from __future__ import annotations

import enum
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fnad.core.source import Source

_MOST_BOXES, _MOST_ENDS = 120, 10
_MOST_FOLDS = 16
_LINES_IN_TOOLTIP = 8


class BoxKind(enum.Enum):
    """The fill and outline of a box. Fills are opaque, so its text reads on any page."""

    INPUT = "#dbeafe", "#5b8def"
    PARAMETER = "#fef0c7", "#d9a21b"
    CONSTANT = "#ffffff", "#b6bcc6"
    OPERATION = "#f1f3f6", "#98a2b3"
    GROUP = "#ebe4fd", "#9b7fe6"
    OUTPUT = "#d5f5e1", "#3fa873"


@dataclass(frozen=True)
class Box:
    """`operands` are the positions of earlier boxes."""

    kind: BoxKind
    title: str
    detail: str
    operands: tuple[int, ...] = ()
    source: Source | None = None
    tooltip: str = ""


@dataclass(frozen=True)
class Diagram:
    """A computation's boxes, each after its operands."""

    name: str
    boxes: Sequence[Box]
    caption: str = ""


def folded(diagram: Diagram) -> Diagram:
    """`diagram` with few enough boxes to read: consecutive operations merge, by source line."""
    boxes = diagram.boxes

    def positions(*kinds: BoxKind) -> list[int]:
        return [i for i, box in enumerate(boxes) if box.kind in kinds]

    ends = [positions(kind) for kind in (BoxKind.INPUT, BoxKind.PARAMETER, BoxKind.OUTPUT)]
    if len(boxes) <= _MOST_BOXES:
        return diagram
    inputs, parameters, outputs = (
        [end] if len(end) > _MOST_ENDS else [[i] for i in end] for end in ends
    )
    operations = positions(BoxKind.OPERATION, BoxKind.GROUP)
    lines = [list(run) for _, run in itertools.groupby(operations, lambda i: boxes[i].source)]
    length = math.ceil(len(lines) / _MOST_FOLDS) or 1
    runs = [list(itertools.chain(*lines[i : i + length])) for i in range(0, len(lines), length)]
    # Runs are consecutive in the order of execution, so folding them makes no cycle.
    groups = [*inputs, *parameters, *runs, *outputs]
    homes = {i: number for number, group in enumerate(groups) for i in group}
    merged = []
    for number, group in enumerate(groups):
        members = [boxes[i] for i in group]
        operands = {homes.get(i, number) for box in members for i in box.operands} - {number}
        merged.append(replace(_merged(members), operands=tuple(sorted(operands))))
    caption = f"{len(operations):,} operations, folded into {len(runs)}. to_dot() has them all."
    return Diagram(diagram.name, merged, caption)


def _merged(members: Sequence[Box]) -> Box:
    first, count = members[0], len(members)
    if count == 1:
        return first
    if first.kind not in (BoxKind.OPERATION, BoxKind.GROUP):
        names = _first_lines(f"{box.title}: {box.detail}" for box in members)
        title = f"{count:,} {first.kind.name.lower()}s"
        return Box(first.kind, title, f"{first.title}, …", tooltip=names)
    sources = list(dict.fromkeys(box.source for box in members if box.source))
    return Box(
        BoxKind.GROUP,
        f"{count:,} operations",
        tally(box.title.partition("(")[0] for box in members),
        source=sources[0] if len(sources) == 1 else None,
        tooltip=_first_lines(map(str, sources)) if len(sources) > 1 else "",
    )


def _first_lines(lines: Iterable[str]) -> str:
    kept = list(itertools.islice(lines, _LINES_IN_TOOLTIP + 1))
    return "\n".join([*kept[:_LINES_IN_TOOLTIP], *["…"] * (len(kept) > _LINES_IN_TOOLTIP)])


def tally(names: Iterable[str]) -> str:
    """As in "3 multiply, 2 add, tanh"."""
    counts = Counter(names).most_common()
    return ", ".join(f"{count} {name}" if count > 1 else name for name, count in counts)


def call_title(operation: str, literals: Sequence[str | None]) -> str:
    """As in "power(·, 2)". An operand that comes by an arrow has no literal."""
    if not any(literals):
        return operation
    return f"{operation}({', '.join(literal or '·' for literal in literals)})"


def printable(text: str) -> str:
    """`text` with what XML and terminals cannot hold, such as control characters, spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def shortened(text: str, length: int) -> str:
    """`text` as one printable line of at most `length` characters."""
    line = printable(text[: length + 1].replace("\n", " "))
    return line if len(line) <= length else f"{line[: length - 1]}…"
