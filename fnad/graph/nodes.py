"""What a graph shows of its program: named values, and the operations between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fnad.core.program import Constant, Program, Var
from fnad.core.source import Source
from fnad.core.types import ArrayType, DType, Shape


@dataclass(frozen=True)
class Variable:
    """An array in a graph: an input, a constant, or the result of a node."""

    name: str
    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        return f"{self.name}: {ArrayType(self.shape, self.dtype)}"


@dataclass(frozen=True, eq=False)
class GraphNode:
    """One operation. `settings` are what it takes besides arrays, such as axes or a loop's body.

    `source` has the `file` and `line` of the user's code that it comes from.
    """

    operation: str
    operands: tuple[Variable, ...]
    settings: Mapping[str, Any]
    results: tuple[Variable, ...]
    source: Source | None

    @property
    def shape(self) -> Any:
        """The shape of the result, or a list of shapes if there is not just one result."""
        shapes = [result.shape for result in self.results]
        return shapes[0] if len(shapes) == 1 else shapes

    @property
    def dtype(self) -> Any:
        """The dtype of the result, or a list of dtypes if there is not just one result."""
        dtypes = [result.dtype for result in self.results]
        return dtypes[0] if len(dtypes) == 1 else dtypes

    def __repr__(self) -> str:
        operands = ", ".join(operand.name for operand in self.operands)
        return f"<{', '.join(map(repr, self.results))} = {self.operation}({operands})>"


def name_variables(program: Program, input_names: Sequence[str]) -> dict[Var, str]:
    """A different name for each input, result and constant array at the top of `program`."""
    names = dict(zip(program.inputs, input_names, strict=True))
    used = [*(var for node in program.nodes for var in node.inputs), *program.outputs]
    arrays = dict.fromkeys(var for var in used if isinstance(var, Constant) and var.type.shape)
    results = (var for node in program.nodes for var in node.outputs)
    names.update((var, f"%const{i}") for i, var in enumerate(arrays))
    names.update((var, f"%{i}") for i, var in enumerate(results))
    return names


def show_variables(variables: Sequence[Var], names: Mapping[Var, str]) -> tuple[Variable, ...]:
    """A constant scalar is named by its value."""
    return tuple(
        Variable(names.get(var) or str(getattr(var, "value", "")), var.type.shape, var.type.dtype)
        for var in variables
    )


def show_nodes(program: Program, names: Mapping[Var, str]) -> tuple[GraphNode, ...]:
    return tuple(
        GraphNode(
            node.primitive.name,
            show_variables(node.inputs, names),
            dict(node.params),
            show_variables(node.outputs, names),
            node.source,
        )
        for node in program.nodes
    )
