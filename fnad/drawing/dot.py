"""A diagram in Graphviz's DOT language."""

from __future__ import annotations

from fnad.drawing.diagram import Diagram, printable


def to_dot(diagram: Diagram) -> str:
    """Every box, with none grouped."""
    lines = [
        f"digraph {_quoted(diagram.name)} {{",
        '  node [shape=box, style="rounded,filled", fontname="monospace", fontsize=11];',
    ]
    for number, box in enumerate(diagram.boxes):
        label, (fill, outline) = _quoted(f"{box.title}\n{box.detail}"), box.kind.value
        tooltip = f", tooltip={_quoted(str(box.source))}" if box.source else ""
        lines.append(
            f'  n{number} [label={label}, fillcolor="{fill}", color="{outline}"{tooltip}];'
        )
        lines += [f"  n{operand} -> n{number};" for operand in box.operands]
    return "\n".join([*lines, "}", ""])


def _quoted(text: str) -> str:
    """In a string, Graphviz expands backslashes and HTML's entities."""
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"}
    return f'"{printable(text).translate(str.maketrans(escapes))}"'
