"""Reports of tables with bars in them, for a terminal and for a notebook."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fnad.drawing.diagram import shortened
from fnad.drawing.svg import MONOSPACE, MUTED, escaped, framed

MOST_ROWS = 40
_BAR_CHARACTERS, _LONGEST_CELL, _MOST_LINES_IN_CELL = 12, 64, 4
BLUE, ORANGE, GREEN, VIOLET = "#5b8def", "#e8913a", "#3fa873", "#9b7fe6"
# The page's own text colour and translucent rules suit light and dark themes alike.
_CELL = "padding:3px 7px;vertical-align:top;white-space:pre;border:0;border-bottom:1px solid #8883"
_CODE = f"font:11px/1.45 {MONOSPACE};white-space:pre-wrap;padding-left:4ch;text-indent:-4ch"


class Bar(NamedTuple):
    """The stretch from `start` to `stop` of a track of length 1."""

    start: float
    stop: float
    colour: str


class Code(NamedTuple):
    """Lines of the user's code."""

    lines: Sequence[str]


Cell = str | Bar | Code


class Table(NamedTuple):
    """A heading that starts with ">" aligns its column right. `hidden` counts rows left out."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    hidden: int = 0


class Report(abc.ABC):
    """Shows as paragraphs and tables. Only `str` of it has every row."""

    @abc.abstractmethod
    def _parts(self, most_rows: int | None) -> Iterator[str | Table]: ...

    def _text(self, most_rows: int | None) -> str:
        parts = self._parts(most_rows)
        return "\n\n".join(part if isinstance(part, str) else _as_text(part) for part in parts)

    def __str__(self) -> str:
        return self._text(None)

    def __repr__(self) -> str:
        return self._text(MOST_ROWS)

    def _repr_html_(self) -> str:
        parts = (
            f'<p style="margin:8px 0">{escaped(part)}</p>'
            if isinstance(part, str)
            else _as_html(part)
            for part in self._parts(MOST_ROWS)
        )
        return framed("".join(parts))


def _lines(cell: Cell) -> list[str]:
    if isinstance(cell, Bar):
        start = min(round(cell.start * _BAR_CHARACTERS), _BAR_CHARACTERS - 1)
        return [" " * start + ("#" * round((cell.stop - cell.start) * _BAR_CHARACTERS) or ".")]
    lines = list(cell.lines) if isinstance(cell, Code) else cell.split("\n")
    if (hidden := len(lines) - _MOST_LINES_IN_CELL) > 1:
        lines[_MOST_LINES_IN_CELL:] = [f"and {hidden:,} more lines"]
    return [shortened(line, _LONGEST_CELL) for line in lines]


def _footnote(table: Table) -> list[str]:
    return [f"... and {table.hidden:,} more: print this to see all"] if table.hidden else []


def _as_text(table: Table) -> str:
    grid = [[heading.lstrip(">") for heading in table.headings]]
    for row in table.rows:
        cells = list(map(_lines, row))
        for i in range(max(map(len, cells))):
            grid.append([lines[i] if i < len(lines) else "" for lines in cells])
    formats = [
        f"{'>' if heading.startswith('>') else '<'}{max(map(len, column))}"
        for heading, column in zip(table.headings, zip(*grid))
    ]
    lines = ["  ".join(map(format, row, formats)).rstrip() for row in grid]
    return "\n".join(lines + _footnote(table))


def _as_html(table: Table) -> str:
    styles = [f"{_CELL};text-align:{'right' if h[:1] == '>' else 'left'}" for h in table.headings]
    head = "".join(
        f'<th style="{style}">{heading.lstrip(">")}</th>'
        for style, heading in zip(styles, table.headings)
    )
    rows = (
        "".join(f'<td style="{style}">{_html_cell(cell)}</td>' for style, cell in zip(styles, row))
        for row in table.rows
    )
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    return (
        '<table style="border-collapse:collapse;table-layout:auto;font-size:12px;margin:0 0 14px">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        + "".join(f'<p style="color:{MUTED}">{note}</p>' for note in _footnote(table))
    )


def _html_cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        return (
            '<div style="width:100px;margin-top:3px;background:#8882"><div style="height:10px;'
            f"min-width:1px;margin-left:{cell.start:.1%};width:{cell.stop - cell.start:.1%};"
            f'background:{cell.colour}"></div></div>'
        )
    lines = list(map(escaped, _lines(cell)))
    if isinstance(cell, Code):
        return "".join(f'<div style="{_CODE}">{line}</div>' for line in lines)
    return "<br>".join(lines)


def in_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e9, ["ns", "us", "ms", "s"])


def in_bytes(count: int) -> str:
    return _scaled(count, ["B", "kB", "MB", "GB", "TB"])


def _scaled(amount: float, units: Sequence[str]) -> str:
    for unit in units:
        if amount < 999.5 or unit == units[-1]:
            break
        amount /= 1000
    return f"{amount:.3g} {unit}" if 1 <= amount < 999.5 else f"{amount:,.0f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
