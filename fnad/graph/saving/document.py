"""A whole graph as one JSON document and its tensors."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator

from fnad.core.errors import InvalidProgramError, UnsupportedError
from fnad.core.program import Program, require_types
from fnad.core.tracing import EVAL, resume
from fnad.core.trees import Structure, Tree
from fnad.core.types import Value, type_of
from fnad.graph.interface import Argument, Interface
from fnad.graph.outlines import keys_of
from fnad.graph.saving import container
from fnad.graph.saving.plain import Json, exactly, malformed
from fnad.graph.saving.programs import decode_programs, encode_programs
from fnad.graph.saving.pytrees import TreeReader, encode_tree
from fnad.graph.saving.tensors import Tensors, TensorTable, decode_tensors
from fnad.transforms.signatures import Dynamic

Parts = tuple[Program, Interface, Tree]


def save(path: str | os.PathLike[str], program: Program, interface: Interface, kept: Tree) -> None:
    tensors = TensorTable()
    values = interface.parameter_values(kept)
    interface.parameters_from(values)  # This refuses traced ones.
    parameters = [
        list(map(tensors.add, _tensor_names(argument), inputs))
        for argument, inputs in zip(interface.trainable_arguments, values)
    ]
    document = {
        "name": interface.name,
        "arguments": [
            {"name": a.name, "keyword_only": a.keyword_only, "tree": encode_tree(a.signature)}
            for a in interface.arguments
        ],
        "results": encode_tree(interface.results),
        "trainable": interface.trainable,
        "parameters": parameters,
        "programs": encode_programs(program, tensors),
        "tensors": tensors.types,
    }
    text = json.dumps(document, separators=(",", ":"))
    try:
        container.write(path, text, tensors.tensors, check=_decode)
    except InvalidProgramError as error:
        raise InvalidProgramError(f"This graph cannot be saved: {error}.") from None


def _tensor_names(argument: Argument) -> list[str]:
    def dotted(structure: Structure, name: str) -> Iterator[str]:
        if structure.is_leaf():
            yield name
        for key, child in zip(keys_of(structure), structure.children()):
            yield from dotted(child, f"{name}.{key}")

    structure, leaves = argument.signature
    names = dotted(structure, argument.name)
    return [name for name, leaf in zip(names, leaves) if isinstance(leaf, Dynamic)]


def load(path: str | os.PathLike[str]) -> Parts:
    try:
        return _decode(*container.read(path))
    except InvalidProgramError as error:
        message = f"{os.fspath(path)} cannot be loaded: {error}."
        raise InvalidProgramError(message) from error.__cause__


def _decode(text: str, tensors: Tensors) -> Parts:
    try:
        with resume(EVAL):
            return _parts(exactly(dict, json.loads(text), "the graph"), tensors)
    except (InvalidProgramError, UnsupportedError):
        raise
    except RecursionError:
        raise InvalidProgramError("it goes past the limit of nesting") from None
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
        # From the constructors that are handed the file's data: of ranges, dicts, named tuples.
        raise InvalidProgramError(f"its graph is malformed: {error!s:.200}") from error


def _parts(document: Json, tensors: Tensors) -> Parts:
    values = decode_tensors(document.get("tensors"), tensors)
    program = decode_programs(document.get("programs"), values)
    interface = _interface(document)
    inputs = [leaf.type for a in interface.arguments for leaf in a.signature.dynamic]
    require_types("the program's inputs", program.input_types, inputs)
    outputs = [leaf.type for leaf in interface.results.dynamic]
    require_types("the program's outputs", program.output_types, outputs)
    parameters = _parameter_values(document.get("parameters"), interface, values)
    return program, interface, interface.parameters_from(parameters)


def _interface(document: Json) -> Interface:
    trees = TreeReader()

    def argument(data: Json) -> Argument:
        match data:
            case {"name": str(name), "keyword_only": bool(keyword_only), "tree": tree}:
                return Argument(name, trees.read(tree), keyword_only)
        raise malformed("an argument", data)

    arguments = tuple(map(argument, exactly(list, document.get("arguments"), "the arguments")))
    flags = [a.keyword_only for a in arguments]
    if flags != sorted(flags) or len({a.name for a in arguments}) < len(arguments):
        raise malformed("the list of arguments", [a.name for a in arguments])
    trainable = document.get("trainable")
    positions = trainable if type(trainable) is list else [trainable]
    count = flags.count(False)
    if not all(type(i) is int and 0 <= i < count for i in positions):
        raise malformed("the list of trainable arguments", trainable)
    name = exactly(str, document.get("name"), "the graph's name")
    trainable = tuple(positions) if trainable is positions else trainable
    return Interface(name, arguments, trees.read(document["results"]), trainable)


def _parameter_values(
    data: Json, interface: Interface, tensors: dict[str, Value]
) -> list[list[Value]]:
    arguments, unused = interface.trainable_arguments, dict(tensors)
    if len(exactly(list, data, "the list of parameters")) != len(arguments):
        raise malformed("the list of parameters", data)
    # Each gets copied, so a tensor that served many could fill the memory.
    values = [list(map(unused.pop, exactly(list, names, "a parameter"))) for names in data]
    for argument, inputs in zip(arguments, values):
        expected = [leaf.type for leaf in argument.signature.dynamic]
        require_types("the parameters", list(map(type_of, inputs)), expected)
    return values
