"""Finds the syntax tree of a function, and proves that it is the one that is running.

A file may have been edited since it was imported. So the tree counts only if compiling it gives the
function's own code again.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import importlib.machinery
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

FunctionNode = ast.FunctionDef | ast.Lambda
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda


class FunctionSource(NamedTuple):
    node: FunctionNode
    # The class that it is written in, which decides what `__private` names mean.
    class_name: str | None


class NoSource(Exception):
    """Its text completes the sentence "fnad cannot rewrite f, because ..."."""


def find_source(function: FunctionType) -> FunctionSource:
    """The definition of a function, from its file or notebook cell."""
    code = function.__code__
    for text in _candidates(function):
        if found := _proven(function, text):
            return found
    if linecache.getlines(code.co_filename):
        raise NoSource(f"{code.co_filename} has changed since it was imported")
    raise NoSource(f"Python has not kept its source, which was in {code.co_filename}")


def compile_like(code: CodeType, statements: list[ast.stmt]) -> CodeType:
    """Compile statements as a module, with the file name and the future flags of `code`."""
    flags = code.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):  # Any were given when the module was imported.
        module: CodeType = compile(
            ast.Module(statements, []), code.co_filename, "exec", flags, dont_inherit=True
        )
    return module


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The functions, classes and comprehensions in `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _candidates(function: FunctionType) -> Iterator[str]:
    """The texts that may hold its definition."""
    file, namespace = function.__code__.co_filename, function.__globals__
    yield "".join(linecache.getlines(file, namespace))
    linecache.checkcache(file)  # The module may have been reloaded since it was read.
    yield "".join(linecache.getlines(file, namespace))
    with contextlib.suppress(OSError):  # From Python 3.13 on, this knows the prompt's input too.
        yield "".join(inspect.findsource(function.__code__)[0])
    if "-c" in sys.orig_argv[:-1]:
        yield sys.orig_argv[sys.orig_argv.index("-c") + 1]
    # A magic such as %%time compiles the rest of its cell under a name that leads to no lines.
    if (shell := namespace.get("get_ipython", lambda: None)()) is not None:
        magics = (x for x in reversed(shell.history_manager.input_hist_raw) if x.startswith("%%"))
        yield from (shell.transform_cell(cell.partition("\n")[2]) for cell in magics)


def _proven(function: FunctionType, text: str) -> FunctionSource | None:
    code, (statements, imports) = function.__code__, _parsed(text)
    for statement in statements:
        if not _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            continue
        found = [each for each in _definitions(statement, None) if _may_define(each.node, code)]
        # A method call on an imported name compiles differently. A notebook compiles each statement
        # apart from the imports, and a module all of them together.
        for context in ([imports], []):
            for ours in nested_code(compile_like(code, [*context, statement])) if found else ():
                if ours == code or _differs_only_in_asserts(ours, function, statement):
                    return found[-1]  # Of nested lambdas, the innermost that holds all the code.
    return None


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[list[ast.stmt], ast.stmt]:
    """A module's statements, and one that imports all the names that they do."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        statements = []
    names = {name for statement in statements for name in _imported(statement)} - {"*"}
    return statements, ast.parse(f"import {', '.join(names)}" if names else "pass").body[0]


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif not isinstance(node, (*_SCOPES, ast.expr)):
        for child in ast.iter_child_nodes(node):
            yield from _imported(child)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _definitions(node: ast.AST, class_name: str | None) -> Iterator[FunctionSource]:
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        yield FunctionSource(node, class_name)
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, node.name if isinstance(node, ast.ClassDef) else class_name)


def _may_define(node: FunctionNode, code: CodeType) -> bool:
    if (
        _first_line(node) != code.co_firstlineno
        or getattr(node, "name", "<lambda>") != code.co_name
    ):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Several lambdas can start on one line. Instructions say which part of the line they are from.
    spans = [span for span in code.co_positions() if span[3] and None not in span]
    starts = [(line, column) for line, _, column, _ in spans]
    ends = [(line, column) for _, line, _, column in spans]
    parameters = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
    return (
        len(parameters) == code.co_argcount
        and all((node.body.lineno, node.body.col_offset) <= start for start in starts)
        and all(end <= (node.body.end_lineno, node.body.end_col_offset) for end in ends)
    )


def _differs_only_in_asserts(ours: CodeType, function: FunctionType, statement: ast.stmt) -> bool:
    """Whether an import hook, such as pytest's, may explain why the function's code is not ours."""
    code, loader = function.__code__, function.__globals__.get("__loader__")
    if loader is None or type(loader) is importlib.machinery.SourceFileLoader:
        return False
    if (ours.co_name, ours.co_firstlineno) != (code.co_name, code.co_firstlineno):
        return False
    asserts = [node for node in ast.walk(statement) if isinstance(node, ast.Assert)]
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    return bool(asserts) and _landmarks(ours, skipped) == _landmarks(code, skipped)


def _landmarks(code: CodeType, skipped_lines: set[int]) -> set[object]:
    """The names, constants and operators of `code`, each with its place in the file."""
    operators = ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP")
    return {
        (each.positions, repr(each.argval))
        for part in (code, *nested_code(code))
        for each in dis.get_instructions(part)
        if each.opcode in dis.hasname or each.opcode in dis.hasconst or each.opname in operators
        if each.positions and each.positions.lineno not in skipped_lines
        if not isinstance(each.argval, CodeType | None)
    }
