"""Programs as JSON: a table in which each refers only to those before it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fnad.core.errors import InvalidProgramError
from fnad.core.program import Constant, Node, Program, Var, verify
from fnad.core.source import Source
from fnad.core.types import Value
from fnad.graph.saving import version1
from fnad.graph.saving.custom_calls import freeze, thaw
from fnad.graph.saving.settings import check_settings
from fnad.registry import primitives
from fnad.storage import plain
from fnad.storage.plain import Json, beyond_limit, exactly, malformed
from fnad.storage.tensors import TensorTable

# A program counts each time it is used, as the compiler makes a copy for each use.
MOST_VALUES = 1_000_000


def encode_programs(main: Program, tensors: TensorTable) -> Json:
    """The table, whose last entry is `main`."""
    table: list[Json] = []
    places: dict[str, int] = {}

    def number_of(program: Program) -> int:
        entry = _encode(program, tensors, number_of)
        if (place := places.setdefault(json.dumps(entry), len(table))) == len(table):
            table.append(entry)
        return place

    nodes = list(map(freeze, main.nodes))
    last = _encode(Program(main.inputs, nodes, main.outputs), tensors, number_of)
    return [*table, last]


def _encode(program: Program, tensors: TensorTable, number_of: Any) -> Json:
    defined = [*program.inputs, *(var for node in program.nodes for var in node.outputs)]
    numbers = {var: number for number, var in enumerate(defined)}

    def refer(var: Var) -> int | str:
        return tensors.constant(var.value) if isinstance(var, Constant) else numbers[var]

    def encode_node(node: Node) -> Json:
        params = {k: plain.encode(_builtin(v), number_of) for k, v in node.params.items()}
        source = node.source and [os.path.basename(node.source.file).strip("<>"), node.source.line]
        return {
            "operation": node.primitive.name,
            "operands": list(map(refer, node.inputs)),
            "parameters": params,
            "results": [plain.encode_type(var.type) for var in node.outputs],
            "source": source,
        }

    return {
        "inputs": list(map(plain.encode_type, program.input_types)),
        "nodes": list(map(encode_node, program.nodes)),
        "outputs": list(map(refer, program.outputs)),
    }


def _builtin(param: Any) -> Any:
    """A user's axis or flag may have been a NumPy scalar."""
    if isinstance(param, tuple):
        return tuple(map(_builtin, param))
    return param.item() if isinstance(param, np.integer | np.bool_) else param


def decode_programs(table: Json, tensors: Mapping[str, Value], version: int) -> Program:
    """The last program of the table, with all of them verified."""
    if not exactly(list, table, "the table of programs"):
        raise malformed("the table of programs", table)
    earlier: list[_Reader] = []
    constants = {name: Constant(value) for name, value in tensors.items()}
    for entry in table:
        earlier.append(_Reader(entry, earlier, constants, version))
    return earlier[-1].program


class _Reader:
    """Reads one program, keeping count of its size and depth with all that it uses."""

    def __init__(
        self, data: Json, earlier: list[_Reader], constants: dict[str, Constant], version: int
    ) -> None:
        self._earlier, self._constants, self._version = earlier, constants, version
        self._variables: list[Var] = []
        self.size = self.depth = 0
        # Counting each program of the file so far once, whether or not another uses it.
        self._in_file: int = earlier[-1]._in_file if earlier else 0
        match data:
            case {"inputs": list(inputs), "nodes": list(nodes), "outputs": list(outputs)}:
                self._count(len(nodes))
                variables = self._define(inputs)
                operations = [node for each in nodes for node in self._nodes(each)]
                self.program = Program(variables, operations, self._operands(outputs))
            case _:
                raise malformed("a program", data)
        verify(self.program, nested=False)

    def _count(self, own: int = 0, *, nested: int = 0) -> None:
        self.size += own + nested
        self._in_file += own
        if max(self.size, self._in_file) > MOST_VALUES:
            raise beyond_limit("operations and values", MOST_VALUES)

    def _define(self, types: list[Json]) -> tuple[Var, ...]:
        self._count(len(types))
        variables = tuple(Var(plain.decode_type(type_, may_vary=True)) for type_ in types)
        self._variables += variables
        return variables

    def _operands(self, references: list[Json]) -> tuple[Var, ...]:
        return tuple(map(self._operand, references))

    def _operand(self, reference: Json) -> Var:
        if type(reference) is str and reference in self._constants:
            return self._constants[reference]
        if not 0 <= exactly(int, reference, "an operand") < len(self._variables):
            raise InvalidProgramError(f"it has a cycle, or uses the undefined value {reference}")
        return self._variables[reference]

    def _subprogram(self, number: int) -> Program:
        if not 0 <= number < len(self._earlier):
            raise InvalidProgramError(f"it has a cycle, or uses the undefined program {number}")
        used = self._earlier[number]
        self._count(nested=used.size)
        self.depth = max(self.depth, plain.deeper(used.depth))
        return used.program

    def _nodes(self, data: Json) -> list[Node]:
        name = exactly(str, exactly(dict, data, "a node").get("operation"), "an operation's name")
        is_old_loop = self._version == 1 and name in version1.LOOPS
        if name not in primitives and not is_old_loop:
            raise InvalidProgramError(
                f"it has the unknown operation {name!r:.80}, perhaps from a newer fnad"
            )
        encoded = exactly(dict, data.get("parameters"), "a node's parameters")
        params = {key: plain.decode(value, self._subprogram) for key, value in encoded.items()}
        operands = self._operands(exactly(list, data.get("operands"), "a node's operands"))
        results = self._define(exactly(list, data.get("results"), "a node's results"))
        source = _source(data.get("source"))
        if is_old_loop:
            return version1.loop_nodes(name, params, operands, results, source)
        check_settings(primitive := primitives[name], params)
        return [Node(primitive, operands, thaw(primitive, params), results, source)]


def _source(data: Json) -> Source | None:
    match data:
        case None:
            return None
        case [str(file), int(line)]:
            return Source(f"<{file.replace('/', '')}>", line)  # Python never opens such a name.
    raise malformed("a source line", data)
