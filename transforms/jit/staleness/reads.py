"""What a code object reads from outside itself, found from its bytecode.

`config.layers[0].rate` gives the path (`layers`, `[0]`, `rate`) from the variable `config`. Where
a path ends, the value is put to some use that is not followed, so all of it may matter. Bytecode
that is not recognised only ends a path early, which errs on the side of watching more.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, TypeAlias


class Subscript(NamedTuple):
    """A step of a path that subscripts with a constant. Any other step is an attribute's name."""

    key: Any


Path: TypeAlias = tuple[str | Subscript, ...]
Instruction: TypeAlias = tuple[str, Any]

# Methods that change a container, and tell nothing about what it held.
WRITING_METHODS = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "clear"})
_CHANGING_NAMES = WRITING_METHODS | {"pop", "popleft", "setdefault", "remove", "fill", "setattr"}
_CHANGING_OPERATIONS = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"}

# The low bits of these operations' arguments are flags.
_FLAG_BITS = {
    "LOAD_GLOBAL": 1,
    "LOAD_ATTR": int(sys.version_info >= (3, 12)),
    "LOAD_SUPER_ATTR": 2,
    "IMPORT_NAME": 2 * (sys.version_info >= (3, 15)),
}
_SYNONYMS = {
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SUPER_ATTR": "LOAD_ATTR",
    "IMPORT_FROM": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
}
_SUBSCRIPTS = [("BINARY_SUBSCR", 0), ("BINARY_OP", 26)]  # The second is since Python 3.14.
_NAMES, _VARIABLES = frozenset(dis.hasname), frozenset(dis.haslocal + dis.hasfree)


@dataclass
class CodeReads:
    """The paths from each global, and from each parameter or closure variable."""

    globals: defaultdict[str, set[Path]] = field(default_factory=lambda: defaultdict(set))
    variables: defaultdict[str, set[Path]] = field(default_factory=lambda: defaultdict(set))
    # Every attribute that is read, of whatever object.
    attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    may_write: bool = False


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> CodeReads:
    """What `code` reads, with the functions and comprehensions inside it."""
    reads, instructions = CodeReads(), _instructions(code)
    for position, (operation, argument) in enumerate(instructions):
        if operation in ("LOAD_GLOBAL", "LOAD_VARIABLE"):
            roots = reads.globals if operation == "LOAD_GLOBAL" else reads.variables
            path, end = _path(instructions, position + 1)
            if not _only_writes(instructions[end : end + 3], argument):
                roots[argument].add(path)
        elif operation == "LOAD_ATTR" and instructions[position - 1] != ("COPY", 1):
            reads.attributes.add(argument)
        elif operation == "MATCH_CLASS":
            reads.attributes.add("getattr")
        elif operation == "IMPORT_NAME":
            reads.imports.add(argument)
        elif operation in _CHANGING_OPERATIONS:
            reads.may_write = True
    reads.may_write |= not _CHANGING_NAMES.isdisjoint(code.co_names)
    if "super" in reads.globals and code.co_argcount:
        reads.variables[code.co_varnames[0]].add(())
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _include(reads, inner)
    return reads


def _include(reads: CodeReads, code: CodeType) -> None:
    inner = reads_of(code)
    for name, paths in inner.globals.items():
        reads.globals[name] |= paths
    for name in inner.variables.keys() & code.co_freevars:
        reads.variables[name] |= inner.variables[name]
    reads.attributes |= inner.attributes
    reads.imports |= inner.imports
    reads.may_write |= inner.may_write


def _path(instructions: list[Instruction], position: int) -> tuple[Path, int]:
    """The steps that start at `position`, and the position after them."""
    steps: list[str | Subscript] = []
    while True:
        operation, argument = instructions[position]
        if operation == "LOAD_ATTR":
            steps.append(argument)
            position += 1
        elif operation == "LOAD_CONST" and instructions[position + 1] in _SUBSCRIPTS:
            steps.append(Subscript(argument))
            position += 2
        else:
            return tuple(steps), position


def _only_writes(following: list[Instruction], name: str) -> bool:
    """Whether the value just loaded is only assigned into, or counted up."""
    match following:
        case [("STORE_ATTR", _), *_] | [("COPY", 1), ("LOAD_ATTR", _), _]:  # x.a = y, x.a += y
            return True
        case [("LOAD_CONST", _), ("STORE_SUBSCR", _), _]:  # x[0] = y
            return True
        case [("LOAD_CONST", _), ("COPY", 2), ("COPY", 2)]:  # x[0] += y
            return True
        case [("LOAD_CONST", _), ("BINARY_OP", _), ("STORE_GLOBAL" | "STORE_DEREF", target)]:
            return bool(target == name)  # x += 1
    return False


def _instructions(code: CodeType) -> list[Instruction]:
    """Like `dis.get_instructions`, but many times quicker, and alike in all versions of Python."""
    variables = list(dict.fromkeys(code.co_varnames + code.co_cellvars)) + list(code.co_freevars)
    found: list[Instruction] = []
    raw, high = code.co_code, 0
    for number, low in zip(raw[::2], raw[1::2]):
        if not number:  # Room for the interpreter's caches.
            continue
        operation, argument, high = dis.opname[number], high | low, 0
        if operation == "EXTENDED_ARG":
            high = argument << 8
        elif number in _NAMES:
            name = code.co_names[argument >> _FLAG_BITS.get(operation, 0)]
            found.append((_SYNONYMS.get(operation, operation), name))
        elif number in _VARIABLES:
            found += _variable_instructions(operation, argument, variables)
        elif operation == "LOAD_CONST":
            found.append((operation, code.co_consts[argument]))
        else:
            found.append((_SYNONYMS.get(operation, operation), argument))
    return [*found, ("", None)]


def _variable_instructions(operation: str, argument: int, names: list[str]) -> list[Instruction]:
    if operation.count("FAST") == 2:  # Two in one, since Python 3.13.
        first = "LOAD_VARIABLE" if operation.startswith("LOAD") else ""
        second = "" if operation.endswith("STORE_FAST") else "LOAD_VARIABLE"
        return [(first, names[argument >> 4]), (second, names[argument & 15])]
    is_load = operation.startswith("LOAD") and operation != "LOAD_CLOSURE"
    return [("LOAD_VARIABLE" if is_load else operation, names[argument])]
