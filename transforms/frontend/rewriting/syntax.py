"""Builds the syntax of calls to the front end. No name that it makes up can be typed in Python."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, TypeVar

AnyNode = TypeVar("AnyNode", bound=ast.AST)

# A constant that stands for the module `runtime.hooks`, until the code has been compiled. Reaching
# the module through a constant leaves the function's globals and closure as they are.
HOOKS = "\0fnad's hooks"
FRAME = ".frame"


def variable(name: str, context: type[ast.expr_context] = ast.Load) -> ast.Name:
    return ast.Name(name, context())


def expression(value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def hook_named(name: str) -> ast.expr:
    return ast.Attribute(ast.Constant(HOOKS), name, ast.Load())


def hook(name: str, *args: Any, keywords: Sequence[ast.keyword] = ()) -> ast.expr:
    return ast.Call(hook_named(name), list(map(expression, args)), list(keywords))


def method(owner: str, name: str, *args: Any) -> ast.expr:
    function = ast.Attribute(variable(owner), name, ast.Load())
    return ast.Call(function, list(map(expression, args)), [])


def assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([variable(name, ast.Store)], value)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(parameters(*names), body)


def definition(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    """A function with no decorators. Parsing one gives the fields of this version of Python."""
    (node,) = ast.parse("def f(): pass").body
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, arguments, body
    for attribute in node._attributes:
        delattr(node, attribute)
    return node


def placed(node: AnyNode, model: Any) -> AnyNode:
    """`node`, with the line and column of `model` unless it has its own."""
    if node._attributes and getattr(node, "lineno", None) is None:
        place = [getattr(model, name) for name in ast.stmt._attributes]
        # Python reports a method call on the line where the method's name ends.
        is_point = isinstance(node, ast.Attribute | ast.stmt)
        vars(node).update(zip(ast.stmt._attributes, place[:2] * 2 if is_point else place))
    return node


def all_placed(node: AnyNode, model: Any) -> AnyNode:
    """`node`, in which each new part has the place of the nearest part around it that has one."""
    pending = [(node, model)]
    while pending:
        part, outer = pending.pop()
        own = placed(part, outer) if part._attributes else outer
        pending += [(child, own) for child in ast.iter_child_nodes(part)]  # type: ignore[misc]
    return node
