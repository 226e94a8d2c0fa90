"""What the picture of a tape shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fnad.core.types import ArrayType
from fnad.drawing.diagram import Box, BoxKind, Diagram

if TYPE_CHECKING:
    from fnad.transforms.autodiff.tape import TapeNode

_LEAVES = {"watch": BoxKind.INPUT, "constant": BoxKind.CONSTANT}


def tape_diagram(nodes: Sequence[TapeNode]) -> Diagram:
    """A box for each operation and for each leaf that it reads, constant scalars aside."""
    boxes: list[Box] = []
    positions: dict[TapeNode, int] = {}

    def add(node: TapeNode, kind: BoxKind) -> None:
        operands = tuple(positions[x] for x in node.operands if x in positions)
        positions[node] = len(boxes)
        detail = str(ArrayType(node.shape, node.dtype))
        boxes.append(Box(kind, node.operation, detail, operands, node.source))

    for node in nodes:
        for leaf in node.operands:
            if leaf not in positions and (leaf.shape or leaf.operation == "watch"):
                add(leaf, _LEAVES[leaf.operation])
        add(node, BoxKind.OPERATION)
    return Diagram("tape", boxes, "" if boxes else "Nothing is recorded on this tape.")
