"""A diagram as HTML, in which a click on a group opens it. That takes no script."""

from __future__ import annotations

from dataclasses import replace

from fnad.drawing.diagram import Box, Diagram
from fnad.drawing.grouping import grouped
from fnad.drawing.svg import MONOSPACE, MUTED, Drawing, escaped, framed, tooltip_of

# Every picture that can be opened is in the page already, and a notebook stores it.
_MOST_BOXES_IN_A_PAGE = 600
_USUAL_BOXES = 15


def to_html(diagram: Diagram) -> str:
    shown = grouped(diagram)
    if any(box.inside for box in shown.boxes):
        shown = replace(shown, caption="Click a violet box with + to open it.")
    return framed(_figure(shown, _MOST_BOXES_IN_A_PAGE), "max-height:900px")


def _figure(diagram: Diagram, budget: int) -> str:
    """The picture, and beside it those of its groups, which share what is left of the `budget`."""
    groups = sum(box.inside is not None for box in diagram.boxes)
    share = (budget - len(diagram.boxes)) // max(groups, 1)
    drawing = Drawing(diagram, opens_groups=share >= _USUAL_BOXES)
    if not (groups and drawing.opens_groups):
        return drawing.svg()
    panels = (_panel(box, drawing.bounds(i), share) for i, box in enumerate(diagram.boxes))
    return (
        '<div style="position:relative;display:flex;flex-wrap:wrap;align-items:start;gap:16px">'
        f'<div style="flex:none">{drawing.svg()}</div>'
        f'<div style="min-width:0">{"".join(panels)}</div></div>'
    )


def _panel(box: Box, bounds: tuple[int, int, int, int], budget: int) -> str:
    """Its summary lies unseen over the box. Where styles are stripped, it is a line to click."""
    if box.inside is None:
        return ""
    heading, inside = escaped(str(box.source or box.title)), _figure(grouped(box.inside()), budget)
    over_box = "position:absolute;left:{}px;top:{}px;width:{}px;height:{}px".format(*bounds)
    return (
        f'<details><summary title="{tooltip_of(box)}" style="{over_box};cursor:pointer;'
        f'overflow:hidden;color:transparent">{heading}</summary>'
        f'<div style="border:1px solid {box.kind.value[1]};border-radius:6px;padding:8px;'
        f'margin-bottom:8px;overflow:auto"><div style="font:11px {MONOSPACE};color:{MUTED};'
        f'margin-bottom:6px">{heading}</div>{inside}</div></details>'
    )
