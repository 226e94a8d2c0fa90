"""A whole graph as one JSON document and its tensors."""

from __future__ import annotations

import json
import os

from fnad.core.errors import InvalidProgramError, UnsupportedError
from fnad.core.program import Program, all_nodes, require_types
from fnad.core.tracing import EVAL, resume
from fnad.core.tree_paths import key_paths, label
from fnad.core.trees import Tree
from fnad.core.types import Shape, Value, type_of
from fnad.graph.interface import Argument, Interface
from fnad.graph.saving import container
from fnad.graph.saving.programs import decode_programs, encode_programs
from fnad.numpy.handles.array import Kind
from fnad.numpy.handles.layout import Order, unknown_unless_flat
from fnad.storage import plain
from fnad.storage.atomic import PathLike
from fnad.storage.outlines import portable
from fnad.storage.plain import BadFileError, Json, exactly, malformed
from fnad.storage.pytrees import TreeReader, encode_tree
from fnad.storage.tensors import Tensors, TensorTable, decode_tensors
from fnad.transforms.boundary import Form
from fnad.transforms.frontend.flow.effects import perform
from fnad.transforms.signatures import Dynamic, Fixed, Signature

Parts = tuple[Program, Interface, Tree]

_KINDS = {kind.name.lower(): kind for kind in Kind}


def save(path: PathLike, program: Program, interface: Interface, kept: Tree) -> None:
    for node in all_nodes(program):
        if node.primitive is perform:
            raise UnsupportedError(
                f"This graph cannot be saved, as it needs Python to {node.params['action']} when it"
                f" runs.\n  {node.source}\nDo that outside the function."
            )
    tensors = TensorTable()
    values = interface.parameter_values(kept)
    interface.parameters_from(values)  # Called for its check that none is traced.
    parameters = [
        list(map(tensors.add, _tensor_names(argument), inputs))
        for argument, inputs in zip(interface.trainable_arguments, values)
    ]
    document = {
        "name": interface.name,
        "arguments": [
            {"name": a.name, "keyword_only": a.keyword_only, "tree": _encode(a.signature)}
            for a in interface.arguments
        ],
        "results": _encode(interface.results),
        "trainable": interface.trainable,
        "parameters": parameters,
        "programs": encode_programs(program, tensors),
        "tensors": tensors.types,
    }
    text = json.dumps(document, separators=(",", ":"))
    try:
        # Never replace a file by one that would not load.
        _decode(text, tensors.tensors, container.version)
        container.write(path, text, tensors.tensors)
    except (BadFileError, InvalidProgramError) as error:
        raise InvalidProgramError(f"This graph cannot be saved: {error}.") from None


def _tensor_names(argument: Argument) -> list[str]:
    structure, leaves = argument.signature
    paths = [path for path, leaf in zip(key_paths(structure), leaves) if isinstance(leaf, Dynamic)]
    return [".".join([argument.name, *(str(label(key)) for key in path)]) for path in paths]


def _encode(signature: Signature) -> Json:
    return encode_tree(signature.structure, map(_encode_leaf, signature.leaves))


def _encode_leaf(leaf: Dynamic | Fixed) -> Json:
    if isinstance(leaf, Fixed):
        return {"static": plain.encode(portable(leaf.value))}
    encoded = {"type": plain.encode_type(leaf.type), "form": leaf.form.kind.name.lower()}
    if leaf.form.order != unknown_unless_flat(leaf.type.shape):
        encoded["order"] = list(leaf.form.order or range(leaf.type.ndim))
    return encoded


def _decode_order(axes: Json, shape: Shape) -> Order:
    if axes is None:
        return unknown_unless_flat(shape)
    order = tuple(exactly(int, axis, "an axis") for axis in exactly(list, axes, "a layout"))
    return None if list(order) == sorted(order) else order


def _decode_leaf(data: Json) -> Dynamic | Fixed:
    match data:
        case {"static": value}:
            return Fixed(plain.decode(value))
        case {"type": type_, "form": "array" | "scalar" | "weak" as form, **rest}:
            type_ = plain.decode_type(type_, may_vary=True)
            leaf = Dynamic(type_, Form(_KINDS[form], _decode_order(rest.get("order"), type_.shape)))
            if form == "array" or not leaf.type.shape:
                return leaf
    raise malformed("a leaf", data)


def load(path: PathLike) -> Parts:
    try:
        return _decode(*container.read(path))
    except (BadFileError, InvalidProgramError) as error:
        message = f"{os.fspath(path)} cannot be loaded: {error}."
        raise InvalidProgramError(message) from error.__cause__


def _decode(text: str, tensors: Tensors, version: int) -> Parts:
    with container.decoding(InvalidProgramError, UnsupportedError), resume(EVAL):
        return _parts(exactly(dict, json.loads(text), "the graph"), tensors, version)


def _parts(document: Json, tensors: Tensors, version: int) -> Parts:
    values = decode_tensors(document.get("tensors"), tensors)
    program = decode_programs(document.get("programs"), values, version)
    interface = _interface(document)
    inputs = [leaf.type for a in interface.arguments for leaf in a.signature.dynamic]
    require_types("the program's inputs", program.input_types, inputs)
    outputs = [leaf.type for leaf in interface.results.dynamic]
    require_types("the program's outputs", program.output_types, outputs)
    parameters = _parameter_values(document.get("parameters"), interface, values)
    return program, interface, interface.parameters_from(parameters)


def _interface(document: Json) -> Interface:
    reader = TreeReader(_decode_leaf)

    def signature(data: Json) -> Signature:
        leaves, structure = reader.read(data)
        return Signature(structure, tuple(leaves))

    def argument(data: Json) -> Argument:
        match data:
            case {"name": str(name), "keyword_only": bool(keyword_only), "tree": tree}:
                return Argument(name, signature(tree), keyword_only)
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
    return Interface(name, arguments, signature(document["results"]), trainable)


def _parameter_values(
    data: Json, interface: Interface, tensors: dict[str, Value]
) -> list[list[Value]]:
    arguments, unused = interface.trainable_arguments, dict(tensors)
    if len(exactly(list, data, "the list of parameters")) != len(arguments):
        raise malformed("the list of parameters", data)
    # Parameters are copied, so a file that used one tensor for many could exhaust the memory.
    values = [list(map(unused.pop, exactly(list, names, "a parameter"))) for names in data]
    for argument, inputs in zip(arguments, values):
        expected = [leaf.type for leaf in argument.signature.dynamic]
        require_types("the parameters", list(map(type_of, inputs)), expected)
    return values
