"""A diagram as SVG, with no script, style sheet or id, so that any page can hold several."""

from __future__ import annotations

import html
import unicodedata
from collections.abc import Iterator

from fnad.drawing.diagram import Box, BoxKind, Diagram, printable, shortened
from fnad.drawing.layout import Spot, lay_out

# A grey that reads on white and on black.
MUTED = "#808894"
MONOSPACE = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"

_BOX_HEIGHT, _ROW_HEIGHT, _MARGIN, _PADDING, _ARROWHEAD = 34, 60, 6, 9, 5
_TITLE_SIZE, _DETAIL_SIZE, _CHARACTER_WIDTH = 12, 10, 0.61
_LONGEST_TITLE, _LONGEST_DETAIL, _LONGEST_PLACE = 40, 44, 20


def escaped(text: str) -> str:
    """`text`, to stand for itself in HTML or SVG."""
    return html.escape(printable(text))


def framed(content: str, style: str = "") -> str:
    """`content` in a frame that scrolls, and that asks MathJax to leave dollar signs alone."""
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}" style="overflow:auto;{style}">{content}</div>'


class Drawing:
    """A diagram that has been laid out. With `opens_groups`, a box that can be opened has a +."""

    def __init__(self, diagram: Diagram, *, opens_groups: bool = False) -> None:
        self._diagram, self.opens_groups = diagram, opens_groups
        self._labels = [_labels(box, opens_groups) for box in diagram.boxes]
        widths = list(map(_box_width, self._labels))
        self._spots = lay_out([box.operands for box in diagram.boxes], widths)

    def bounds(self, position: int) -> tuple[int, int, int, int]:
        """The left, top, width and height of a box, in pixels from the picture's corner."""
        spot = self._spots[position]
        left = round(spot.x - spot.width / 2)
        return left + _MARGIN, _top(spot) + _MARGIN, round(spot.width), _BOX_HEIGHT

    def svg(self) -> str:
        spots, caption = self._spots, self._diagram.caption
        right = max([_width(caption, _DETAIL_SIZE), *(s.x + s.width / 2 for s in spots)])
        bottom = max((_top(spot) + _BOX_HEIGHT for spot in spots), default=0)
        parts = [
            f'<path d="{"".join(_lines(spots))}" fill="none" stroke="{MUTED}" stroke-width="1.1"/>',
            f'<path d="{"".join(_arrowheads(spots))}" fill="{MUTED}"/>',
            *map(_box, self._diagram.boxes, self._labels, spots),
        ]
        if caption:
            bottom += 2 * _DETAIL_SIZE
            parts.append(f'<text y="{bottom}" fill="{MUTED}">{escaped(caption)}</text>')
        width, height = round(right) + 2 * _MARGIN, bottom + 2 * _MARGIN
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" style="max-width:none" role="img"'
            f' aria-label="{escaped(self._diagram.name)}" font-family="{MONOSPACE}"'
            f' font-size="{_DETAIL_SIZE}">{"".join(parts)}</svg>'
        )


def _labels(box: Box, opens_groups: bool) -> tuple[str, str]:
    detail = box.detail
    if box.source and box.kind is BoxKind.GROUP:
        detail = f"{shortened(box.source.place, _LONGEST_PLACE)}: {detail}"
    sign = "+ " if opens_groups and box.inside else ""
    return shortened(box.title, _LONGEST_TITLE), sign + shortened(detail, _LONGEST_DETAIL)


def tooltip_of(box: Box) -> str:
    lines = filter(None, [f"{box.title}: {box.detail}", box.tooltip, str(box.source or "")])
    return "&#10;".join(map(escaped, lines))


def _width(text: str, size: int) -> float:
    columns = sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
    return columns * size * _CHARACTER_WIDTH


def _box_width(labels: tuple[str, str]) -> float:
    return max(map(_width, labels, (_TITLE_SIZE, _DETAIL_SIZE))) + 2 * _PADDING


def _top(spot: Spot) -> int:
    return spot.row * _ROW_HEIGHT


def _box(box: Box, labels: tuple[str, str], spot: Spot) -> str:
    (title, detail), (fill, outline) = map(escaped, labels), box.kind.value
    radius = 5 if box.kind in (BoxKind.OPERATION, BoxKind.GROUP) else 13
    return (
        f'<g transform="translate({spot.x:.0f} {_top(spot)})" text-anchor="middle">'
        f"<title>{tooltip_of(box)}</title>"
        f'<rect x="{-spot.width / 2:.0f}" width="{spot.width:.0f}" height="{_BOX_HEIGHT}"'
        f' rx="{radius}" fill="{fill}" stroke="{outline}"/>'
        f'<text y="15" font-size="{_TITLE_SIZE}" font-weight="600" fill="#1d2433">{title}</text>'
        f'<text y="28" fill="#566072">{detail}</text></g>'
    )


def _ports(spot: Spot) -> Iterator[tuple[Spot, float]]:
    """Each spot above, with where its arrow arrives. Arrows fan out along the top of a box."""
    count = len(spot.above)
    step = min(16, 0.6 * spot.width / max(count, 1))
    for number, upper in enumerate(sorted(spot.above, key=lambda upper: upper.x)):
        yield upper, spot.x + step * (number - (count - 1) / 2)


def _lines(spots: list[Spot]) -> Iterator[str]:
    for spot in spots:
        for upper, x in _ports(spot):
            # Arrows bend only between rows, so none passes behind a box.
            start, end = _top(upper) + _BOX_HEIGHT, _top(spot) - _ARROWHEAD * bool(spot.width)
            middle = (start + end) // 2
            yield f"M{upper.x:.0f} {start}C{upper.x:.0f} {middle} {x:.0f} {middle} {x:.0f} {end}"
            if not spot.width:
                yield f"v{_BOX_HEIGHT}"


def _arrowheads(spots: list[Spot]) -> Iterator[str]:
    for spot in spots:
        for _, x in _ports(spot) if spot.width else ():
            yield f"M{x:.0f} {_top(spot)}l-3 {-_ARROWHEAD}h6z"
