"""What a picture shows: boxes and the arrows between them."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fnad.core.source import Source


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
    """`operands` are the positions of earlier boxes. `inside` gives what a group stands for."""

    kind: BoxKind
    title: str
    detail: str
    operands: tuple[int, ...] = ()
    source: Source | None = None
    tooltip: str = ""
    inside: Callable[[], Diagram] | None = None


@dataclass(frozen=True)
class Diagram:
    """A computation's boxes, each after its operands."""

    name: str
    boxes: Sequence[Box]
    caption: str = ""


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
