"""Converts custom calls to the plain data that a graph file holds, and back.

A rule is written as one of these tuples:

    ("vjp", forward, gradients, places, faults)
    ("jvp", jvp, slots)
    ("code", code)
    ("refused", message)

A call of an opaque function is written as the primitive `opaque_call`.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from fnad.core.errors import FnadError, InvalidProgramError
from fnad.core.primitive import Primitive
from fnad.core.program import Node, Program, require_types
from fnad.core.tracing import EVAL, Params, resume
from fnad.core.types import ArrayType, is_inexact
from fnad.transforms.custom.callback import callback
from fnad.transforms.custom.callback_rule import CallbackRule
from fnad.transforms.custom.calls import inexact
from fnad.transforms.custom.implicit import ImplicitRule
from fnad.transforms.custom.opaque_call import describe, find, opaque_call
from fnad.transforms.custom.primitive import LazyRule, Rule, custom_call
from fnad.transforms.custom.rules import CodeRule, JvpRule, Refusal, StagedVjpRule

# How many times in a row a rule is followed into a call of its own function.
MOST_NESTED_RULES = 4

# The names of the rules that led to a node, or None where nothing is differentiated.
Within = tuple[str, ...] | None


def freeze(node: Node) -> Node:
    """Any node with plain data for its parameters, in the programs that it holds too.

    The derivatives of a rule that calls its own function then stop at order `MOST_NESTED_RULES`.
    """
    with resume(EVAL):
        return _frozen(node, ())


def _frozen(node: Node, within: Within) -> Node:
    params = node.params
    if node.primitive is callback:
        return dataclasses.replace(node, primitive=opaque_call, params=describe(params["callee"]))
    if node.primitive is not custom_call:
        params = node.with_subprograms(lambda program: _frozen_program(program, within))
        return dataclasses.replace(node, params=params)
    if isinstance(rule := params["rule"], CallbackRule):
        return dataclasses.replace(node, primitive=opaque_call, params=describe(rule.function))
    program = _frozen_program(params["program"], None)
    frozen = {"program": program, "rule": _frozen_rule(params["name"], rule, within)}
    return dataclasses.replace(node, params=params | frozen)


def _frozen_program(program: Program, within: Within) -> Program:
    nodes = [_frozen(node, within) for node in program.nodes]
    return Program(program.inputs, nodes, program.outputs)


def _frozen_rule(name: str, rule: Rule, within: Within) -> tuple[Any, ...]:
    if within is None:
        return "refused", f"This call of {name} was saved without its rule."
    if isinstance(rule, LazyRule) and within.count(name) >= MOST_NESTED_RULES:
        return "refused", (
            f"The rule of {name} calls {name} itself, and was saved only for derivatives up to"
            f" order {MOST_NESTED_RULES}. Take a higher one from the original function."
        )
    try:
        rule = rule.resolved() if isinstance(rule, LazyRule) else rule
    except FnadError as error:  # Differentiating the original would raise this too.
        return "refused", str(error)
    deeper = (*within, name)
    match rule.map_programs(lambda program: _frozen_program(program, deeper)):
        case StagedVjpRule(forward, gradients, places, faults):
            return "vjp", forward, gradients, places, faults
        case JvpRule(jvp, slots):
            return "jvp", jvp, slots
        case CodeRule(code):
            return "code", code
        case ImplicitRule():
            return "refused", f"{name} was saved without its rule. Save the derivative's own graph."
    assert isinstance(rule, Refusal)
    return "refused", rule.message


def thaw(primitive: Primitive, params: Params) -> Params:
    """The parameters of a node from a file, whose own programs have been thawed already."""
    if primitive is opaque_call:
        find(params["name"])  # Its error says how to supply the function.
    if primitive is not custom_call:
        return params
    try:
        return params | {"rule": _checked_rule(params["rule"], params["program"], params["count"])}
    except (ValueError, TypeError) as error:
        raise InvalidProgramError(
            f"the custom call {params['name']} is malformed: {error}"
        ) from None


def _checked_rule(data: Any, program: Program, count: int) -> Rule:
    """The rule that `data` encodes, if it fits a call of `program`."""
    types, results = program.input_types, program.output_types
    derivatives = inexact(results[:count], results)

    def require(part: Program, inputs: list[ArrayType], outputs: list[ArrayType]) -> None:
        require_types("the inputs of a custom rule", part.input_types, inputs)
        require_types("the outputs of a custom rule", part.output_types, outputs)

    def operand(place: Any) -> ArrayType:
        if type(place) is not int or not 0 <= place < len(types):
            raise InvalidProgramError(f"a custom rule refers to the unknown operand {place!r}")
        return types[place]

    match data:
        case ("vjp", Program() as forward, Program() as gradients, (*places,), (*faults,)):
            for place, _ in faults:
                operand(place)
            kept = forward.output_types
            require(forward, types, results + kept[len(results) :])
            require(gradients, types + kept + derivatives, list(map(operand, places)))
            return StagedVjpRule(forward, gradients, tuple(places), tuple(faults))
        case ("jvp", Program() as jvp, (*slots,)) if count == len(results):
            tangents = [
                type_ if i is None or not is_inexact(operand(i).dtype) else types[i]
                for i, type_ in zip(slots, jvp.input_types[len(types) :], strict=True)
            ]
            require(jvp, types + tangents, results + derivatives)
            return JvpRule(jvp, tuple(slots), tangents)
        case ("code", Program() as code) if count == len(results):
            require(code, types, results)
            return CodeRule(code)
        case ("refused", str(message)):
            return Refusal(message)
    raise InvalidProgramError("a custom call has a rule of an unknown form")
