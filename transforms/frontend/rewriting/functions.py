"""Compiles the rewritten form of a function, once for each code object."""

from __future__ import annotations

import ast
import copy
import enum
import functools
import importlib
import inspect
import os
import sys
import threading
import weakref
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fnad.numpy.handles.foreign import LABELLING_PACKAGES
from fnad.transforms.frontend.rewriting import names, syntax
from fnad.transforms.frontend.rewriting.control_flow import ControlFlowRewriter, ReadRewriter
from fnad.transforms.frontend.rewriting.operations import OperationRewriter
from fnad.transforms.frontend.rewriting.sources import (
    FunctionSource,
    NoSource,
    compile_like,
    find_source,
    nested_code,
)

IS_ENABLED = os.environ.get("FNAD_REWRITE") != "0"
ARRAY_LIBRARIES = {"cupy"}
PROGRESS_BARS = "tqdm"
_FUNCTION = ".function"
# Python 3.11 cannot parse in two threads at once, and the filters of warnings are shared too.
_REWRITING = threading.RLock()


class Author(enum.Enum):
    """Whose code it is, which decides whether it is rewritten."""

    FNAD = "it handles traced values as it is"
    NUMPY = "fnad has its own version of most of it"
    LIBRARY = "the standard library, or partly compiled: rewritten if given a traced value"
    LABELLING = "pandas or xarray: never rewritten, and given traced data in a form that it takes"
    ARRAYS = "an array library whose hooks hand traced arrays to fnad: never rewritten"
    USER = "all other code: always rewritten"


@functools.cache
def author_of(module: str | None) -> Author:
    package = str(module).partition(".")[0]
    if package in ("fnad", "numpy"):
        return Author[package.upper()]
    if str(module).startswith(tuple(ARRAY_LIBRARIES)):
        return Author.ARRAYS
    if package in LABELLING_PACKAGES:
        return Author.LABELLING
    if package == PROGRESS_BARS:  # Its locks and clocks are no state of the user's program.
        return Author.LIBRARY
    folders = getattr(sys.modules.get(package), "__path__", None)
    if package in sys.stdlib_module_names and not _is_users_file(package):
        return Author.LIBRARY
    is_installed = bool(folders) and not _is_users_file(package)
    return Author.LIBRARY if is_installed and _has_compiled_parts(package) else Author.USER


def _is_users_file(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None:
        return False
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not is_installed and not file.startswith(os.path.dirname(os.__file__) + os.sep)


def _has_compiled_parts(package: str) -> bool:
    """By the modules that are loaded. Some keep those parts next door, as jax does in jaxlib."""
    ours = (module for name, module in list(sys.modules.items()) if name.startswith(package))
    files = (str(vars(module).get("__file__")) for module in ours if isinstance(module, ModuleType))
    return any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)


class Rewriting:
    """The rewritten forms of one code object."""

    def __init__(self, function: FunctionType) -> None:
        self.author = author_of(function.__globals__.get("__name__"))
        # For each value of `hides_values`: the code, or else why there is none.
        self._forms: dict[bool, CodeType | str] = {}

    def function(self, original: FunctionType, hides_values: bool) -> FunctionType | str:
        """`original` rewritten, with the same globals, closure and defaults. Or else why not."""
        if (code := self._forms.get(hides_values)) is None:
            try:
                with _REWRITING:
                    code = _rewritten(original, hides_values)
            except NoSource as reason:
                code = str(reason)
            self._forms[hides_values] = code
        if isinstance(code, str):
            return code
        new = FunctionType(
            code, original.__globals__, None, original.__defaults__, original.__closure__
        )
        if code.co_kwonlyargcount:
            new.__kwdefaults__ = original.__kwdefaults__
        return new


# By id, as hashing a code object takes as long as reading it.
_REWRITINGS: dict[int, Rewriting] = {}


def rewriting_of(function: FunctionType) -> Rewriting:
    if (found := _REWRITINGS.get(key := id(function.__code__))) is None:
        found = _REWRITINGS[key] = Rewriting(function)
        weakref.finalize(function.__code__, _REWRITINGS.pop, key, None).atexit = False
    return found


def _rewritten(function: FunctionType, hides_values: bool) -> CodeType:
    code = function.__code__
    if not IS_ENABLED:
        raise NoSource("FNAD_REWRITE is 0")
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise NoSource("it is asynchronous")
    source = find_source(function)
    node = source.node
    body: list[ast.stmt] = node.body if isinstance(node.body, list) else [_returning(node.body)]
    try:
        if not hides_values:
            hidden = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            used = names.reads(*body) - hidden
            modules = {
                name for name in used if isinstance(function.__globals__.get(name), ModuleType)
            }
            return _compiled(
                code, source, OperationRewriter(body, source.class_name, modules), body
            )
        first = next((each.arg for each in (*node.args.posonlyargs, *node.args.args)), None)
        scope = node.args, body, source.class_name, frozenset(code.co_freevars), first
        try:
            return _compiled(code, source, ControlFlowRewriter(*scope), body)
        except SyntaxError:  # With ours added, it has more nested blocks than Python allows.
            return _compiled(code, source, ReadRewriter(*scope), body)
    except RecursionError:
        raise NoSource("its expressions are nested too deeply") from None


def _returning(value: ast.expr) -> ast.stmt:
    return syntax.placed(ast.Return(value), value)


@functools.cache
def hooks_module() -> ModuleType:
    """It calls back into this module, so it cannot be imported at the top."""
    return importlib.import_module("fnad.transforms.frontend.runtime.hooks")


def _compiled(
    code: CodeType, source: FunctionSource, rewriter: OperationRewriter, body: list[ast.stmt]
) -> CodeType:
    """Compile the new body where the same names are free, and private names mean the same."""
    arguments = copy.deepcopy(source.node.args)
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for parameter in ast.walk(arguments):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    # This is never run. It keeps each free variable free, even if its only use was compiled away.
    uses = ast.Tuple(list(map(syntax.variable, code.co_freevars)), ast.Load())
    unreachable = ast.If(ast.Constant(False), [ast.Expr(syntax.thunk(uses))], [])
    inner = syntax.definition(_FUNCTION, arguments, [unreachable, *rewriter.rewritten_body(body)])
    outer: Any = syntax.definition(".scope", syntax.parameters(*code.co_freevars), [inner])
    if source.class_name:
        (owner,) = ast.parse(f"class {source.class_name}: pass").body
        outer = rewriter.changed(owner, body=[syntax.placed(outer, source.node)])
    module = compile_like(code, [syntax.all_placed(outer, source.node)])
    new = next(each for each in nested_code(module) if each.co_name == _FUNCTION)
    assert new.co_freevars == code.co_freevars
    originals = {_identity(each): each for each in nested_code(code) if _is_definition(each)}
    return _linked(new, originals, code).replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _is_definition(code: CodeType) -> bool:
    return code.co_name == "<lambda>" or not code.co_name.startswith("<")


def _identity(code: CodeType) -> object:
    """Where a nested function or class is written."""
    spans = sorted(span for span in code.co_positions() if None not in span and span[3])
    where = (spans[:1], spans[-1:]) if code.co_name == "<lambda>" else ()
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_argcount, str(where)


def _linked(code: CodeType, originals: dict[object, CodeType], model: CodeType) -> CodeType:
    """`code` with the hooks in it, and with the user's own code for its nested functions."""

    def link(constant: object) -> object:
        if not isinstance(constant, CodeType):
            return (
                hooks_module() if type(constant) is str and constant == syntax.HOOKS else constant
            )
        is_ours = any(syntax.HOOKS in each.co_consts for each in (constant, *nested_code(constant)))
        if not is_ours and (original := originals.get(_identity(constant))):
            return original
        name = "<listcomp>" if constant.co_name.startswith(".") else constant.co_name
        inner = _linked(constant, originals, model)
        return inner.replace(co_name=name, co_qualname=f"{model.co_qualname}.<locals>.{name}")

    return code.replace(co_consts=tuple(map(link, code.co_consts)))
