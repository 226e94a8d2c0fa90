"""What a `Tape` shows of itself: a node for each operation, and a picture of those."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fnad.core.source import Source
from fnad.core.types import ArrayType, DType, Shape, Value, type_of
from fnad.drawing.diagram import Box, BoxKind, Diagram
from fnad.transforms.autodiff.recording import Entry, SavedPullback

_LEAVES = {"watch": BoxKind.INPUT, "constant": BoxKind.CONSTANT}


@dataclass(eq=False, frozen=True, slots=True)
class TapeNode:
    """A recorded operation, with the shape and dtype of its first result.

    Each operand is an earlier node, or a leaf whose operation is "watch" or "constant".
    """

    operation: str
    operands: tuple[TapeNode, ...]
    shape: Shape
    dtype: DType
    source: Source | None

    def __repr__(self) -> str:
        return f"<{self.operation}: {ArrayType(self.shape, self.dtype)} at {self.source}>"


def tape_nodes(
    entries: Sequence[Entry | None],
    watched: Mapping[int, TapeNode],
    result_types: Mapping[int, ArrayType],
) -> list[TapeNode]:
    """The operations in order. `result_types` is for the entries that hold only a pullback."""
    by_slot, nodes = dict(watched), []
    for slot, entry in enumerate(entries):
        if entry is None:
            if slot not in by_slot and slot - 1 in by_slot:  # A further result of an operation.
                by_slot[slot] = by_slot[slot - 1]
            continue
        primitive, params, args, out, parents, source = entry
        operands = tuple(by_slot[p] if p else _constant(x) for p, x in zip(parents, args))
        if source is None:  # It only gives a copy of an array a slot of its own.
            by_slot[slot] = operands[0]
            continue
        if primitive.multiple_results:
            out = result_types[slot] if type(out) is SavedPullback else out[0]
        name = params.get("name", primitive.name)
        by_slot[slot] = TapeNode(name, operands, out.shape, out.dtype, source)
        nodes.append(by_slot[slot])
    return nodes


def _constant(value: Value) -> TapeNode:
    type_ = type_of(value)
    return TapeNode("constant", (), type_.shape, type_.dtype, None)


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
