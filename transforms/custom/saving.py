"""Turns the Python objects in a custom call's parameters into plain data, for saving a graph."""

from __future__ import annotations

import dataclasses
from typing import Any

from fnad.core.errors import FnadError
from fnad.core.program import Node, Program
from fnad.core.tracing import EVAL, Params, resume
from fnad.transforms.custom import descriptions
from fnad.transforms.custom.callbacks import Site
from fnad.transforms.custom.staged import REFUSED, LazyRule, custom_call, resolved

# How many times in a row a rule is followed into a call of its own function.
MOST_NESTED_RULES = 4


def freeze(node: Node) -> Params:
    """The parameters of any node as plain data, in the programs that they hold too.

    A node with these works as the original does under every transform. The exception is a rule
    that calls its own function: its derivatives stop at order `MOST_NESTED_RULES`, with an error.
    """
    with resume(EVAL):
        return _frozen(node, ())


def _frozen(node: Node, within: tuple[str, ...] | None) -> Params:
    """`within` names the rules that led here. It is None where nothing is differentiated."""
    params = node.params
    if isinstance(site := params.get("site"), Site):
        return params | {"site": descriptions.describe(site.call, site.declared)}
    if node.primitive is not custom_call:
        return node.with_subprograms(lambda program: _frozen_program(program, within))
    program = _frozen_program(params["program"], None)
    return params | {
        "program": program,
        "rule": _frozen_rule(params["name"], params["rule"], within),
    }


def _frozen_rule(name: str, rule: Any, within: tuple[str, ...] | None) -> Any:
    if within is None:
        return REFUSED, f"This call of {name} was saved without its rule."
    if isinstance(rule, LazyRule) and within.count(name) >= MOST_NESTED_RULES:
        return REFUSED, (
            f"The rule of {name} calls {name} itself, and was saved only for derivatives up to"
            f" order {MOST_NESTED_RULES}. Take a higher one from the original function."
        )
    try:
        parts = resolved(rule)
    except FnadError as error:  # Differentiating the original would raise this too.
        return REFUSED, str(error)
    deeper = (*within, name)
    return tuple(_frozen_program(x, deeper) if isinstance(x, Program) else x for x in parts)


def _frozen_program(program: Program, within: tuple[str, ...] | None) -> Program:
    nodes = [dataclasses.replace(node, params=_frozen(node, within)) for node in program.nodes]
    return Program(program.inputs, nodes, program.outputs)
