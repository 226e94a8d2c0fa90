"""Which names a piece of code binds and reads, and which variables are *live* at each point.

A variable is live if its present value may yet be read. A dead one need not come out of a branch or
go round a loop, so it may be unset there, or change its type.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

Names = frozenset[str]
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp
_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
_NONE: Names = frozenset()
# Through these, code can read any variable without naming it.
_REFLECTION = frozenset({"locals", "vars", "eval", "exec", "breakpoint"})


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all within them, but for the insides of nested functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            pending += ast.iter_child_nodes(node)


def bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    """Each name that the code binds in its own scope, with the line."""
    for node in in_scope(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                yield name, node.lineno
            case ast.alias(name, other):
                yield other or name.partition(".")[0], node.lineno
            case ast.MatchMapping(rest=str(name)):
                yield name, node.lineno
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, node.lineno
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
                yield node.name, node.lineno


def declared_outside(nodes: Iterable[ast.AST]) -> Names:
    """The names in `global` and `nonlocal` statements."""
    found = (node for node in in_scope(nodes) if isinstance(node, ast.Global | ast.Nonlocal))
    return frozenset(name for node in found for name in node.names)


def reads(*nodes: ast.AST | None) -> Names:
    """Every name that the code may read, in nested scopes too."""
    found: set[str] = set()
    for node in filter(None, nodes):
        if isinstance(node, ast.Name):
            found.update(() if isinstance(node.ctx, ast.Store) else [node.id])
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found |= {node.target.id, *reads(node.value)}
        elif isinstance(node, ast.Nonlocal):
            found.update(node.names)
        elif isinstance(node, COMPREHENSIONS):
            own = {name for name, _ in bindings(each.target for each in node.generators)}
            found |= reads(*ast.iter_child_nodes(node)) - own | reads(node.generators[0].iter)
        else:
            found |= reads(*ast.iter_child_nodes(node))
    return frozenset(found)


def _read_later(body: Sequence[ast.stmt]) -> Names:
    """The names that may be read at any time: by closures, lazy generators and `finally`."""
    nodes = list(in_scope(body))
    consumed = {id(node.args[0]) for node in nodes if isinstance(node, ast.Call) and node.args}
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            inside = node.body if isinstance(node.body, list) else [node.body]
            own = {name for name, _ in bindings([node.args, *inside])} - declared_outside(inside)
            found |= reads(*inside) - own
        elif isinstance(node, (*_DEFINITIONS, ast.GeneratorExp)) and id(node) not in consumed:
            found |= reads(node)
        elif isinstance(node, ast.Try | ast.TryStar):
            found |= reads(*node.finalbody)
    return frozenset(found)


def _assigned(*targets: ast.AST) -> Names:
    """The variables that assigning to `targets` surely sets."""
    found = (node for node in in_scope(targets) if isinstance(node, ast.Name))
    return frozenset(node.id for node in found if isinstance(node.ctx, ast.Store))


@dataclass
class LoopLiveness:
    """What is live at the start of a step, between steps, once the steps run out, and after all."""

    in_step: Names
    between_steps: Names
    at_else: Names
    after: Names


class Liveness:
    """For a function's body: `after[statement]`, and `loops[statement]` for each loop."""

    def __init__(self, body: Sequence[ast.stmt], variables: Names) -> None:
        self.always = _read_later(body) if _REFLECTION.isdisjoint(reads(*body)) else variables
        self.after: dict[ast.stmt, Names] = {}
        self.loops: dict[ast.stmt, LoopLiveness] = {}
        self._enclosing: list[LoopLiveness] = []
        # What a handler may read, if an exception comes now.
        self._on_error = self.always
        self._before_all(body, _NONE)

    def _before_all(self, statements: Sequence[ast.stmt], live: Names) -> Names:
        for statement in reversed(statements):
            live = self.after[statement] = live | self._on_error
            live = self._before(statement, live)
        return live | self._on_error

    def _before(self, node: ast.stmt, live: Names) -> Names:
        match node:
            case ast.Return() | ast.Raise():
                return reads(node)
            case ast.Break():
                return self._enclosing[-1].after
            case ast.Continue():
                return self._enclosing[-1].between_steps
            case ast.If(test, body, orelse):
                return reads(test) | self._before_all(body, live) | self._before_all(orelse, live)
            case ast.For() | ast.While():
                return self._before_loop(node, live)
            case ast.Try() | ast.TryStar():
                return self._before_try(node, live)
            case ast.With(items, body):
                # The manager may swallow an exception, and so skip any part of the body.
                return reads(*items) | self._before_all(body, live) | live & _assigned(*body)
            case ast.Match(subject, cases):
                tests = reads(subject, *[x for case in cases for x in (case.pattern, case.guard)])
                return tests.union(live, *[self._before_all(case.body, live) for case in cases])
            case ast.Assign(targets):
                return live - _assigned(*targets) | reads(node)
            case ast.AnnAssign(target, _, ast.expr()):
                return live - _assigned(target) | reads(node)
            case ast.FunctionDef(name) | ast.ClassDef(name):
                return live - {name} | reads(node)
        return live | reads(node)

    def _before_loop(self, node: ast.For | ast.While, live: Names) -> Names:
        at_else = self._before_all(node.orelse, live)
        header = node.test if isinstance(node, ast.While) else node.target
        sets = _assigned(header) if isinstance(node, ast.For) else _NONE
        is_endless = isinstance(header, ast.Constant) and bool(header.value)
        between = reads(header) | (_NONE if is_endless else at_else)
        loop = self.loops[node] = LoopLiveness(_NONE, between, at_else, live)
        self._enclosing.append(loop)
        while True:
            in_body = self._before_all(node.body, loop.between_steps)
            loop.in_step = in_body - sets | (reads(header) if isinstance(node, ast.For) else _NONE)
            if loop.in_step <= loop.between_steps:
                break
            loop.between_steps |= loop.in_step
        self._enclosing.pop()
        return loop.between_steps | reads(getattr(node, "iter", None))

    def _before_try(self, node: ast.Try | ast.TryStar, live: Names) -> Names:
        self._before_all(node.finalbody, live)
        outside, at_else = self._on_error, self._before_all(node.orelse, live)
        handlers = [self._before_all(each.body, live) | reads(each.type) for each in node.handlers]
        self._on_error = outside.union(*handlers)
        live = self._before_all(node.body, at_else)
        self._on_error = outside
        return live


def may_jump(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether a `return`, `break` or `continue` may leave this statement."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
        return True
    if isinstance(node, (*_DEFINITIONS, ast.expr)):
        return False
    steps = node.body if isinstance(node, ast.For | ast.While) else []
    return any(may_jump(child, in_loop or child in steps) for child in ast.iter_child_nodes(node))
