"""What the picture of a graph shows."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fnad.core.program import Constant, Node, Program, Var, all_nodes
from fnad.drawing.diagram import Box, BoxKind, Diagram, call_title
from fnad.graph.interface import Interface, dynamic_names


def operation_name(node: Node) -> str:
    """The primitive's name, or for a custom function, the user's name for it."""
    return str(node.params.get("name", node.primitive.name))


def graph_diagram(program: Program, interface: Interface) -> Diagram:
    trainable = {argument.name for argument in interface.trainable_arguments}
    inputs = [
        (BoxKind.PARAMETER if argument.name in trainable else BoxKind.INPUT, name)
        for argument in interface.arguments
        for name in argument.input_names
    ]
    results = dynamic_names(interface.results, "result")
    return Diagram(interface.name, _boxes(program, inputs, results))


def _inside(name: str, programs: Sequence[Program]) -> Diagram:
    """The body of a loop, or the branches of a condition side by side."""
    boxes: list[Box] = []
    for program in programs:
        inputs = [(BoxKind.INPUT, f"in {i}") for i in range(len(program.inputs))]
        own = _boxes(program, inputs, [f"out {i}" for i in range(len(program.outputs))])
        boxes += [replace(x, operands=tuple(i + len(boxes) for i in x.operands)) for x in own]
    return Diagram(name, boxes)


def _boxes(
    program: Program, inputs: Sequence[tuple[BoxKind, str]], results: Sequence[str]
) -> list[Box]:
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

    for var, (kind, name) in zip(program.inputs, inputs, strict=True):
        add(Box(kind, name, str(var.type)), var)
    for node in program.nodes:
        add(_operation(node, arrows(node.inputs)), *node.outputs)
    for var, name in zip(program.outputs, results, strict=True):
        add(Box(BoxKind.OUTPUT, call_title(name, [_literal(var)]), str(var.type), arrows([var])))
    return boxes


def _literal(var: Var) -> str | None:
    if not isinstance(var, Constant) or var.type.shape:
        return None
    return f"{var.value:.4g}" if var.type.dtype.kind in "fc" else str(var.value)


def _operation(node: Node, operands: tuple[int, ...]) -> Box:
    name, types = operation_name(node), ", ".join(str(var.type) for var in node.outputs)
    if programs := list(node.subprograms()):
        count = sum(1 for program in programs for _ in all_nodes(program))
        inside = functools.partial(_inside, name, programs)
        return Box(BoxKind.GROUP, name, f"{count:,} inside", operands, node.source, types, inside)
    settings = ", ".join(f"{key}={value}" for key, value in node.params.items())
    title = call_title(name, list(map(_literal, node.inputs)))
    return Box(BoxKind.OPERATION, title, types, operands, node.source, settings)
