"""What the picture of a graph shows."""

from __future__ import annotations

from collections.abc import Iterable

from fnad.core.program import Constant, Node, Program, Var, all_nodes
from fnad.drawing.diagram import Box, BoxKind, Diagram, call_title
from fnad.graph.interface import Interface, dynamic_names


def operation_name(node: Node) -> str:
    """The primitive's name, or for a custom function, the user's name for it."""
    return str(node.params.get("name", node.primitive.name))


def graph_diagram(program: Program, interface: Interface) -> Diagram:
    """A box for each input, constant array, operation and result. Scalars go in the titles."""
    boxes: list[Box] = []
    positions: dict[Var, int] = {}

    def add(box: Box, *results: Var) -> None:
        positions.update(dict.fromkeys(results, len(boxes)))
        boxes.append(box)

    def arrows(variables: Iterable[Var]) -> tuple[int, ...]:
        drawn = [var for var in variables if _literal(var) is None]
        for var in drawn:
            if var not in positions:
                add(Box(BoxKind.CONSTANT, "constant", str(var.type)), var)
        return tuple(positions[var] for var in drawn)

    trainable = {argument.name for argument in interface.trainable_arguments}
    inputs = [(a.name in trainable, name) for a in interface.arguments for name in a.input_names]
    for var, (is_trainable, name) in zip(program.inputs, inputs, strict=True):
        add(Box(BoxKind.PARAMETER if is_trainable else BoxKind.INPUT, name, str(var.type)), var)
    for node in program.nodes:
        add(_operation(node, arrows(node.inputs)), *node.outputs)
    for var, name in zip(program.outputs, dynamic_names(interface.results, "result"), strict=True):
        add(Box(BoxKind.OUTPUT, call_title(name, [_literal(var)]), str(var.type), arrows([var])))
    return Diagram(interface.name, boxes)


def _literal(var: Var) -> str | None:
    if not isinstance(var, Constant) or var.type.shape:
        return None
    return f"{var.value:.4g}" if var.type.dtype.kind in "fc" else str(var.value)


def _operation(node: Node, operands: tuple[int, ...]) -> Box:
    name, types = operation_name(node), ", ".join(str(var.type) for var in node.outputs)
    if programs := list(node.subprograms()):
        inside = sum(1 for program in programs for _ in all_nodes(program))
        return Box(BoxKind.GROUP, name, f"{inside:,} inside", operands, node.source, types)
    settings = ", ".join(f"{key}={value}" for key, value in node.params.items())
    title = call_title(name, list(map(_literal, node.inputs)))
    return Box(BoxKind.OPERATION, title, types, operands, node.source, settings)
