"""Rewrites each operation of a function to ask the front end what to do.

    a + b      becomes    call(*add(a, b))
    f(x)       becomes    call(*bind(f, x))
    a[i] = x   becomes    ItemsOf(a)[i] = x

A hook gives back a function with its arguments, and `call` is `operator.call`. So the operation
runs straight from the user's frame, and tracebacks, warnings and `super()` see nothing new.
Control flow stays Python's own, which is all that `grad` needs. `control_flow.py` goes further.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any

from fnad.transforms.frontend.rewriting import names
from fnad.transforms.frontend.rewriting.syntax import (
    assignment,
    hook,
    hook_named,
    placed,
    thunk,
    variable,
)

# The names in `operator`, less any underscore.
# fmt: off
OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitOr: "or", ast.BitXor: "xor", ast.BitAnd: "and",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not",
}
# fmt: on


class OperationRewriter(ast.NodeVisitor):
    """Gives a new tree, and leaves the one that it is given as it was."""

    def __init__(self, body: Sequence[ast.stmt], class_name: str | None, modules: Container[str]):
        self.class_name, self._modules = class_name, modules
        self.outside = names.declared_outside(body)
        self._numbers = itertools.count()

    def rewritten_body(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return self.block(body)

    # The walk.

    def visit(self, node: Any) -> Any:
        new = super().visit(node)
        if not hasattr(node, "lineno"):
            return new
        return [placed(each, node) for each in new] if isinstance(new, list) else placed(new, node)

    def generic_visit(self, node: ast.AST) -> Any:
        return self.changed(node, **{name: self.each(part) for name, part in ast.iter_fields(node)})

    def each(self, part: Any) -> Any:
        if isinstance(part, list):
            is_block = part and isinstance(part[0], ast.stmt)
            return self.block(part) if is_block else list(map(self.each, part))
        return self.visit(part) if isinstance(part, ast.AST) else part

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        found = map(self.visit, statements)
        return [new for each in found for new in (each if isinstance(each, list) else [each])]

    @staticmethod
    def changed(node: ast.AST, **fields: Any) -> Any:
        new = copy.copy(node)
        vars(new).update(fields)
        return new

    def temporary(self, purpose: str) -> str:
        return f".{purpose}{next(self._numbers)}"

    def mangled(self, name: str) -> str:
        """What the compiler makes of a `__private` name."""
        prefix = (self.class_name or "").lstrip("_")
        is_private = prefix and name.startswith("__") and not name.endswith("__")
        return f"_{prefix}{name}" if is_private else name

    def run(self, name: str, *args: Any, keywords: Sequence[ast.keyword] = ()) -> ast.expr:
        """Ask the hook `name` what to call, and call it."""
        asked = ast.Starred(hook(name, *args, keywords=keywords), ast.Load())
        return ast.Call(hook_named("call"), [asked], [])

    def seen(self, node: ast.expr) -> ast.expr:
        """An operand of an operation that is left to Python."""
        is_computed = isinstance(node, ast.Constant | ast.Compare | ast.BinOp)
        return self.visit(node) if is_computed else hook("see", self.visit(node))

    def test(self, node: ast.expr) -> ast.expr:
        return self.seen(node)

    def iterated(self, node: ast.expr, target: ast.expr | None = None) -> ast.expr:
        return hook("iterate", self.visit(node), depth_of(target))

    # Expressions.

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self.outside or isinstance(node.ctx, ast.Load):
            return node
        owner = hook("OuterVariables", thunk(variable(node.id)))
        return ast.Subscript(owner, ast.Constant(self.mangled(node.id)), node.ctx)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        return self.changed(node, value=self.visit(node.value))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        operands = self.visit(node.left), self.visit(node.right)
        return self.run("binary", OPERATORS[type(node.op)], *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return self.changed(node, operand=self.seen(node.operand))
        return self.run("unary", OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        *tested, last = node.values
        return self.changed(node, values=[*map(self.seen, tested), self.visit(last)])

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return ast.IfExp(self.test(node.test), self.visit(node.body), self.visit(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if all(isinstance(each, ast.Is | ast.IsNot) for each in node.ops):
            return self.generic_visit(node)
        if len(node.ops) > 1:
            return ast.Compare(self.seen(node.left), node.ops, [*map(self.seen, node.comparators)])
        operands = self.visit(node.left), self.visit(node.comparators[0])
        return self.run("binary", OPERATORS[type(node.ops[0])], *operands)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        name = self.mangled(node.attr)
        if not isinstance(node.ctx, ast.Load):
            owner = hook("AttributesOf", self.visit(node.value))
            return ast.Subscript(owner, ast.Constant(name), node.ctx)
        if isinstance(node.value, ast.Name) and node.value.id in self._modules:
            return node  # A module has no properties to follow.
        return self.run("attribute", self.visit(node.value), name)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            return self.run("item", self.visit(node.value), self.visit(node.slice))
        return ast.Subscript(
            hook("ItemsOf", self.visit(node.value)), self.visit(node.slice), node.ctx
        )

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return hook("slice", *self.each([node.lower, node.upper, node.step]))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, *args = self.each([node.func, *node.args])
        return self.at_call(
            self.run("bind", function, *args, keywords=self.each(node.keywords)), node
        )

    def at_call(self, new: ast.expr, node: ast.Call) -> ast.expr:
        """In a chain of method calls, Python reports each on the line of its own name."""
        line = node.func.end_lineno if isinstance(node.func, ast.Attribute) else node.lineno
        return (
            new
            if line == node.lineno
            else placed(new, self.changed(node, lineno=line, col_offset=0))
        )

    def visit_keyword(self, node: ast.keyword) -> Any:
        return self.changed(node, value=(self.visit if node.arg else self.seen)(node.value))

    def visit_Starred(self, node: ast.Starred) -> Any:
        is_read = isinstance(node.ctx, ast.Load)
        return self.changed(node, value=(self.iterated if is_read else self.visit)(node.value))

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        values = [self.visit(v) if key else self.seen(v) for key, v in zip(node.keys, node.values)]
        return ast.Dict(self.each(node.keys), values)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value = hook("printable", self.visit(node.value))
        return self.changed(node, value=value, format_spec=self.each(node.format_spec))

    def visit_comprehension(self, node: ast.comprehension) -> Any:
        source = self.iterated(node.iter, node.target)
        return ast.comprehension(self.visit(node.target), source, [*map(self.test, node.ifs)], 0)

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(self.iterated(node.value))

    # A nested function or class stays as it is. It is rewritten if and when it is called, so what
    # outlives the transform is the user's own code.

    def visit_arguments(self, node: ast.arguments) -> Any:
        defaults = {name: self.each(getattr(node, name)) for name in ("defaults", "kw_defaults")}
        return self.changed(node, **defaults)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return self.changed(node, args=self.visit(node.args))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Any:
        decorators = self.each(node.decorator_list)
        return self.changed(node, args=self.visit(node.args), decorator_list=decorators)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return node

    visit_TypeAlias = visit_ClassDef

    # Statements.

    def assigned(self, targets: Sequence[ast.expr], value: ast.expr, depth: int) -> ast.stmt:
        return ast.Assign(
            self.each(list(targets)), hook("unpack", value, depth) if depth else value
        )

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        depth = max(map(depth_of, node.targets))
        is_pairwise = depth == 1 and isinstance(node.value, ast.Tuple)
        return self.assigned(node.targets, self.visit(node.value), 0 if is_pairwise else depth)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return self.assigned([node.target], self.visit(node.value), 0) if node.value else node

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        # The parts of the target are evaluated once, though it is both read and written.
        held = {field: self.temporary(field) for field in _parts_of(node.target)}
        first = [assignment(name, self.visit(getattr(node.target, f))) for f, name in held.items()]
        target = self.changed(node.target, **{f: variable(name) for f, name in held.items()})
        old = self.visit(self.changed(target, ctx=ast.Load()))
        new = self.run("in_place", OPERATORS[type(node.op)], old, self.visit(node.value))
        last = [ast.Delete([variable(name, ast.Del) for name in held.values()])] if held else []
        return [*first, ast.Assign([self.visit(target)], placed(new, node)), *last]

    def visit_If(self, node: ast.If | ast.While) -> Any:
        blocks = {"body": self.block(node.body), "orelse": self.block(node.orelse)}
        return self.changed(node, test=self.test(node.test), **blocks)

    def visit_While(self, node: ast.While) -> Any:
        return OperationRewriter.visit_If(self, node)

    def visit_For(self, node: ast.For) -> Any:
        blocks = {"body": self.block(node.body), "orelse": self.block(node.orelse)}
        source = self.iterated(node.iter, node.target)
        return self.changed(node, target=self.visit(node.target), iter=source, **blocks)

    def visit_Assert(self, node: ast.Assert) -> Any:
        return ast.Assert(self.test(node.test), self.each(node.msg))

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        manager = hook("managed", self.visit(node.context_expr))
        return ast.withitem(placed(manager, node.context_expr), self.each(node.optional_vars))

    def handler(self, node: ast.ExceptHandler, body: list[ast.stmt]) -> Any:
        caught = self.visit(node.type) if node.type else hook_named("BaseException")
        return self.changed(node, type=placed(hook("catches", caught), node), body=body)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> Any:
        return self.handler(node, self.block(node.body))

    def visit_Match(self, node: ast.Match) -> Any:
        return ast.Match(hook("matched", self.visit(node.subject)), self.each(node.cases))

    def visit_match_case(self, node: ast.match_case) -> Any:
        guard = node.guard and placed(self.test(node.guard), node.guard)
        return ast.match_case(node.pattern, guard, self.block(node.body))


def depth_of(target: ast.expr | None) -> int:
    """How many levels of a value an assignment to `target` takes apart."""
    if not isinstance(target, ast.Tuple | ast.List):
        return 0
    return 1 + max(map(depth_of, target.elts), default=0)


def _parts_of(target: ast.expr) -> Iterator[str]:
    return (field for field in ("value", "slice") if hasattr(target, field))
