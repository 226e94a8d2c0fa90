"""An opaque call as plain data, from which a process with the same function can make it again."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fnad.core.errors import InvalidProgramError, UnsupportedError
from fnad.core.program import Constant, Program
from fnad.core.staging import StagingTrace
from fnad.core.trees import Tree, flatten_in_order
from fnad.core.types import ArrayType, Value
from fnad.numpy.handles.array import Kind
from fnad.numpy.handles.convert import handle
from fnad.transforms.boundary import Form
from fnad.transforms.custom.calls import Call, as_plain
from fnad.transforms.custom.definition import FUNCTIONS, Definition
from fnad.transforms.custom.opaque import Results

Description = tuple[Any, ...]

_SEQUENCES = {"tuple": tuple, "list": list}


class _Leaf:
    def __init__(self, value: Value, form: Form) -> None:
        self.value, self.kind = value, form.kind.name


def find(name: str) -> Definition:
    """The opaque function that is registered as `name`."""
    definition = getattr(FUNCTIONS.get(name), "_definition", None)
    if definition is None or not definition.opaque:
        raise UnsupportedError(
            f"This graph calls the opaque custom function {name!r}, which is not registered."
            f" Define it with fnad.custom_function(name={name!r}, opaque=True), or import it."
        )
    return definition  # type: ignore[no-any-return]


def describe(call: Call, declared: Results) -> Description:
    """The call's arguments and results, with types in place of what is traced."""
    if not call.definition.registered:
        raise UnsupportedError(
            f"The opaque function {call.name} cannot be saved, as it has no name to be found by."
            " Give it one with fnad.custom_function(name=..., opaque=True)."
        )
    leaves = call.present([call.leaves[i] for i in call.places], _Leaf)
    types, structure = declared
    return _encode((*call.assemble(leaves), structure.unflatten(types)), call.name)


def _encode(tree: Tree, name: str) -> Description:
    kind = type(tree)
    if kind is _Leaf and isinstance(tree.value, ArrayType):
        return "operand", tree.value.shape, tree.value.dtype, tree.kind
    if kind is _Leaf:
        return "array", Program((), (), [Constant(tree.value)]), tree.kind
    if kind is ArrayType:
        return "type", tree.shape, tree.dtype
    if kind in (tuple, list):
        return kind.__name__, *(_encode(item, name) for item in tree)
    if kind is dict:
        return "dict", *(_encode(item, name) for item in itertools.chain(*tree.items()))
    if kind is complex:
        return "complex", tree.real, tree.imag
    if tree is None or kind in (bool, int, float, str) or isinstance(tree, np.dtype):
        return "value", tree
    raise UnsupportedError(
        f"A call of the opaque function {name} cannot be saved, as it takes or gives a"
        f" {kind.__name__}. Use arrays, numbers, strings, and tuples, lists or dicts of those."
    )


def restore(definition: Definition, description: Description) -> tuple[Call, Results]:
    """The inverse of `describe`."""
    trace = StagingTrace(definition.name)  # It only marks which leaves are operands.

    def decode(item: Description) -> Tree:
        match item:
            case ("operand", shape, dtype, kind):
                return handle(trace.new_input(ArrayType(shape, dtype)), Kind[kind])
            case ("array", Program(outputs=[Constant() as constant]), kind):
                return as_plain(constant.value, Form(Kind[kind]))
            case ("type", shape, dtype):
                return ArrayType(shape, dtype)
            case ("tuple" | "list" as kind, *items):
                return _SEQUENCES[kind](map(decode, items))
            case ("dict", *items):
                return dict(zip(map(decode, items[::2]), map(decode, items[1::2])))
            case ("complex", real, imaginary):
                return complex(real, imaginary)
            case ("value", value):
                return value
        raise InvalidProgramError(f"the opaque call {definition.name} is malformed")

    args, settings, results = decode(description)
    call = Call(definition, args, settings)
    call.take_operands()
    return call, flatten_in_order(results)
