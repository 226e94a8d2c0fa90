"""Rewrites branches and loops too, for when `jit` or `vmap` hides the values that steer them.

The user's statements stay in the user's frame, and an object from `flow/` decides which run.
If a condition is traced, it lets both arms run, each under a trace of its own:

    if a:                 block = If(frame)
        A                 try:
    else:                     if block.takes(a): A
        B                 except:
                              if not block.absorbs(): raise
                          try:
                              if block.goes_on(): B
                          except:
                              if not block.absorbs(): raise
                          block.end()

`return`, `break` and `continue` only set a flag in the frame, and the statements after them ask
`frame.proceeds()`. The frame reaches the function's variables through the cells of a lambda.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any

from fnad.transforms.frontend.rewriting import names
from fnad.transforms.frontend.rewriting.names import Names
from fnad.transforms.frontend.rewriting.operations import OPERATORS, OperationRewriter, depth_of
from fnad.transforms.frontend.rewriting.syntax import (
    FRAME,
    all_placed,
    assignment,
    definition,
    hook,
    hook_named,
    method,
    parameters,
    placed,
    thunk,
    variable,
)

# These cannot move into a nested function without changing their meaning.
_TIED_TO_FRAME = ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr
_ITEMS, _RESULTS = ".items", ".results"
# For a comprehension's first iterable if a call has just made it, so that nothing else will use it.
_NEW_ITEMS = ".new_items"


class ReadRewriter(OperationRewriter):
    """Also tells the front end what is read from outside, and which objects are new.

    Expressions that choose are staged, but statements stay Python's own.
    """

    def __init__(
        self,
        arguments: ast.arguments,
        body: Sequence[ast.stmt],
        class_name: str | None,
        free: Names,
        first_argument: str | None,
    ) -> None:
        super().__init__(body, class_name, ())
        self.lines: dict[str, list[int]] = {}
        for name, line in names.bindings([arguments, *body]):
            if name not in self.outside:
                self.lines.setdefault(name, []).append(line)
        self._free, self._first_argument = free, first_argument
        self._helpers: list[ast.stmt] = []
        self._comprehension_depth = 0

    def rewritten_body(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        statements = self.statements(body)
        cells = ast.Tuple(
            [variable(name) for name in sorted({*self.lines, *self._free})], ast.Load()
        )
        own = tuple((self.mangled(name), *sorted(set(at))) for name, at in self.lines.items())
        return [
            assignment(FRAME, hook("PythonFrame", thunk(cells), own)),
            *self._helpers,
            *statements,
        ]

    def statements(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return self.block(body)

    def run(self, name: str, *args: Any, keywords: Sequence[ast.keyword] = ()) -> ast.expr:
        return hook("made", super().run(name, *args, keywords=keywords))

    def test(self, node: ast.expr) -> ast.expr:
        """Of `a and b` only the truth is needed here, so the two need not have one type."""
        if isinstance(node, ast.BoolOp) and _can_move(node):
            return placed(self._short_circuit(node, list(map(self.test, node.values))), node)
        return placed(hook("truth", self.visit(node)), node)

    # Reads and births.

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_own = node.id in self.lines or node.id.startswith(".")
        if is_own or not isinstance(node.ctx, ast.Load):
            return super().visit_Name(node)
        return method(FRAME, "load", self.mangled(node.id), node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module = "." * node.level + (node.module or "")
        return [node, ast.Expr(method(FRAME, "imported", module, *[x.name for x in node.names]))]

    def visit_List(self, node: ast.List) -> Any:
        new = self.generic_visit(node)
        return hook("made", new) if isinstance(node.ctx, ast.Load) else new

    def visit_Set(self, node: ast.Set) -> ast.expr:
        return hook("made", self.generic_visit(node))

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        return hook("made", super().visit_Dict(node))

    def visit_Yield(self, node: ast.Yield) -> ast.expr:
        return ast.Yield(method(FRAME, "yielding", self.each(node.value)))

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(method(FRAME, "yielding", self.iterated(node.value)))

    # Expressions that choose.

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return hook("negation", self.test(node.operand))
        return super().visit_UnaryOp(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not _can_move(node):
            return super().visit_BoolOp(node)
        return self._short_circuit(node, self.each(node.values))

    @staticmethod
    def _short_circuit(node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        name = "both" if isinstance(node.op, ast.And) else "either"
        return hook(name, values[0], *map(thunk, values[1:]))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_move(node.body, node.orelse):
            return super().visit_IfExp(node)
        arms = map(thunk, self.each([node.body, node.orelse]))
        return hook("choose", self.test(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> Any:
        first, second, *rest = node.left, *node.comparators
        operators = tuple(OPERATORS[type(each)] for each in node.ops)
        if not rest:
            return self.run("binary", operators[0], self.visit(first), self.visit(second))
        if not _can_move(*rest):
            return super().visit_Compare(node)
        later = map(thunk, self.each(rest))
        return hook("chain", operators, self.visit(first), self.visit(second), *later)

    # Calls and comprehensions.

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("super"), [], []) if "__class__" in self._free:
                # It may now be inside a lambda, where it could not find these two for itself.
                args: list[ast.expr] = [variable("__class__"), variable(str(self._first_argument))]
                return ast.Call(node.func, args, [])
            case ast.Call(_, [ast.GeneratorExp() as lazy, *rest]) if self._can_be_a_loop(lazy):
                first, *inner = lazy.generators
                clauses = [self.changed(first, iter=placed(variable(_ITEMS), first.iter)), *inner]
                generator = thunk(self.visit(self.changed(lazy, generators=clauses)), _ITEMS)
                function, source, *others = self.each([node.func, first.iter, *rest])
                args = [function, source, generator, self._as_function(lazy), *others]
                call = self.run("bind_generator", *args, keywords=self.each(node.keywords))
                return self.at_call(call, node)
        return super().visit_Call(node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        if not self._can_be_a_loop(node):
            return self._visit_comprehension(node)
        return ast.Call(self._as_function(node), [self.visit(node.generators[0].iter)], [])

    def _visit_comprehension(self, node: ast.expr) -> ast.expr:
        self._comprehension_depth += 1
        new = self.generic_visit(node)
        self._comprehension_depth -= 1
        return hook("made", new)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_comprehension

    def _can_be_a_loop(self, node: ast.expr) -> bool:
        """A helper is defined at the top of the function, out of sight of other comprehensions."""
        return _can_move(node) and not self._comprehension_depth

    def _as_function(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """A helper that builds the list by loops, from the first iterable."""
        items = _NEW_ITEMS if isinstance(node.generators[0].iter, ast.Call) else _ITEMS
        step: ast.stmt = ast.Expr(method(_RESULTS, "append", node.elt))
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                step = ast.If(condition, [step], [])
            source = variable(items) if clause is node.generators[0] else clause.iter
            step = ast.For(clause.target, source, [step], [])
        start, end = assignment(_RESULTS, ast.List([], ast.Load())), ast.Return(variable(_RESULTS))
        body = [all_placed(each, node) for each in (start, step, end)]
        arguments = all_placed(parameters(items), node)
        own = {name for name, _ in names.bindings(body)}
        free = (names.reads(*body) | {"__class__"}) & {*self.lines, *self._free} - own
        inner = type(self)(arguments, body, self.class_name, free, self._first_argument)
        name = self.temporary("comprehension")
        self._helpers.append(placed(definition(name, arguments, inner.rewritten_body(body)), node))
        return variable(name)


def _can_move(*nodes: ast.expr) -> bool:
    return not any(isinstance(node, _TIED_TO_FRAME) for node in names.in_scope(nodes))


class ControlFlowRewriter(ReadRewriter):
    """Hands statements that branch, loop or jump to the front end."""

    def statements(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        self._liveness = names.Liveness(body, frozenset(self.lines))
        self._loops: list[str] = []
        if not any(isinstance(node, _COMPOUND) for node in names.in_scope(body)):
            self._is_straight = True
            return super().block(body)
        self._is_straight = False
        last = placed(ast.Return(None), body[-1])
        whole = [*body] if isinstance(body[-1], ast.Return) else [*body, last]
        start = ast.Expr(method(FRAME, "begin", self._own(self._liveness.always)))
        result = placed(ast.Return(method(FRAME, "result")), body[-1])
        return [start, self._absorbing(FRAME, self.block(whole)), result]

    def _own(self, live: Iterable[str]) -> frozenset[str]:
        return frozenset(self.mangled(name) for name in live if name in self.lines)

    def _live_after(self, node: ast.stmt) -> frozenset[str]:
        return self._own(self._liveness.after[node])

    def block(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        group, has_jumped = found, False
        for statement in statements:
            if has_jumped:
                group = []
                found.append(placed(ast.If(method(FRAME, "proceeds"), group, []), statement))
            group += super().block([statement])
            has_jumped = names.may_jump(statement)
        return found

    @staticmethod
    def _absorbing(block: str, body: list[ast.stmt]) -> ast.stmt:
        """An exception in a traced arm may only happen at run time, so `block` gets to see it."""
        unless_absorbed = ast.If(
            ast.UnaryOp(ast.Not(), method(block, "absorbs")), [ast.Raise()], []
        )
        return ast.Try(body, [ast.ExceptHandler(None, None, [unless_absorbed])], [], [])

    def _closed(
        self, statements: Sequence[ast.stmt], *, if_proceeds: bool = False
    ) -> list[ast.stmt]:
        """A block whose traced arms all end with it, as what follows must run on every path."""
        body = self.block(statements)
        if if_proceeds and body:
            body = [ast.If(method(FRAME, "proceeds"), body, [])]
        elif not any(map(names.may_jump, statements)):
            return body
        name = self.temporary("block")
        start = assignment(name, hook("Suite", variable(FRAME), self._live_after(statements[-1])))
        return [start, self._absorbing(name, body), ast.Expr(method(name, "end"))]

    # Jumps.

    def visit_Return(self, node: ast.Return) -> Any:
        if self._is_straight:
            return self.generic_visit(node)
        return ast.Expr(method(FRAME, "returns", self.each(node.value)))

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.Expr(method(self._loops[-1], "breaks"))

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.Expr(method(self._loops[-1], "continues"))

    # Branches.

    def visit_If(self, node: ast.If | ast.While) -> Any:
        name = self.temporary("if")
        found = [assignment(name, hook("If", variable(FRAME), self._live_after(node)))]
        rest: list[ast.stmt] = [node]
        # An `elif` goes beside its `if`, as Python allows only so many nested blocks.
        while len(rest) == 1 and isinstance(arm := rest[0], ast.If):
            test = method(name, "takes", self.test(arm.test))
            test = test if arm is node else ast.BoolOp(ast.And(), [method(name, "goes_on"), test])
            found.append(
                placed(self._absorbing(name, [ast.If(test, self.block(arm.body), [])]), arm)
            )
            rest = arm.orelse
        if rest:
            found.append(
                self._absorbing(name, [ast.If(method(name, "goes_on"), self.block(rest), [])])
            )
        return [*found, ast.Expr(method(name, "end"))]

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(hook_named("AssertionError"), [node.msg] if node.msg else [], [])
        check = all_placed(ast.If(ast.UnaryOp(ast.Not(), node.test), [ast.Raise(error)], []), node)
        self._liveness.after[check] = self._liveness.after[node]
        return ast.If(variable("__debug__"), self.visit(check), [])

    # Loops.

    def _loop(self, node: ast.For | ast.While, kind: str, *args: Any) -> list[ast.stmt]:
        name, item = self.temporary("loop"), self.temporary("item")
        live = tuple(map(self._own, vars(self._liveness.loops[node]).values()))
        start = assignment(name, hook(kind, variable(FRAME), node.lineno, live, *args))
        self._loops.append(name)
        step = self.block(node.body)
        self._loops.pop()
        if isinstance(node, ast.For):
            step.insert(0, self.assigned([node.target], variable(item), depth_of(node.target)))
        else:  # The loop says whether the body is next, or the test.
            step = [
                ast.If(
                    variable(item), step, [ast.Expr(method(name, "tests", self.test(node.test)))]
                )
            ]
        steps = ast.For(
            variable(item, ast.Store), variable(name), [self._absorbing(name, step)], []
        )
        found = [start, steps]
        if node.orelse:
            orelse = ast.If(method(FRAME, "proceeds"), self.block(node.orelse), [])
            found.append(self._absorbing(name, [orelse]))
        return [*found, ast.Expr(method(name, "end"))]

    def visit_For(self, node: ast.For) -> Any:
        is_new = isinstance(node.iter, ast.Call) or getattr(node.iter, "id", None) == _NEW_ITEMS
        return self._loop(node, "for_statement", self.visit(node.iter), is_new)

    def visit_While(self, node: ast.While) -> Any:
        return self._loop(node, "WhileStatement")

    # Blocks with something to do at their end.

    def visit_With(self, node: ast.With) -> Any:
        return self.changed(node, items=self.each(node.items), body=self._closed(node.body))

    def visit_Try(self, node: ast.Try | ast.TryStar) -> Any:
        body = self._closed(node.body)
        if node.handlers:
            body = [ast.With([ast.withitem(hook("Handled", variable(FRAME)))], body)]
        handlers = [self.handler(each, self._closed(each.body)) for each in node.handlers]
        orelse = self._closed(node.orelse, if_proceeds=names.may_jump(node))
        final = self._closed(node.finalbody)
        if final:
            name = self.temporary("jumps")
            resume = ast.Expr(method(FRAME, "resume_jumps", variable(name)))
            final = [assignment(name, method(FRAME, "suspend_jumps")), *final, resume]
        return placed(type(node)(body, handlers, orelse, final), node)

    visit_TryStar = visit_Try


_COMPOUND = ast.If, ast.For, ast.While, ast.Try, ast.TryStar, ast.With, ast.Match, ast.Assert
