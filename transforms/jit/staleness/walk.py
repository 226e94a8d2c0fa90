"""For code that is not rewritten: follows what it may read, and guards each place on the way.

Nothing of the user's is run: attributes are looked up statically, and a property is followed
through its code. An object at the end of a path is *open*, as it may be passed on and read
elsewhere: all its items are guarded, and all its attributes that any of the code names.
"""

from __future__ import annotations

import array
import contextlib
import functools
import operator
import sys
import threading
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np
import optree

from fnad.backends.registry import is_on_device
from fnad.core.tracing import Tracer
from fnad.core.trees import NAMESPACE
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.foreign import Labelling, labelling_of
from fnad.transforms.boundary import Transformed
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.state.guards import MAPPINGS, Guards
from fnad.transforms.frontend.state.structures import ATOMS
from fnad.transforms.jit.staleness.reads import WRITING_METHODS, Path, Subscript, reads_of

MOST_GUARDS = 5_000
_MOST_VISITS = 200_000

_MISSING: Any = object()
# Through these built-ins, code can read attributes whose names are not in its bytecode.
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "replace", "attrgetter"}
)
_ARRAY_METADATA = frozenset({"shape", "ndim", "size", "dtype"})
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_NOT_COMPUTATION = frozenset({"__repr__", "__eq__", "__hash__", "__del__", "__setstate__"})
_BINDING = (FunctionType, classmethod, staticmethod, Transformed)
_FIELDS = (MemberDescriptorType, type(Subscript.key))
_CONTAINERS = (list, dict, set, deque)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


class _Open(NamedTuple):
    value: Any
    visited: set[str]


class Walk:
    """The guards for functions, and for the objects that they are given."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.guards = Guards()
        # The code that may change something outside itself.
        self.writers: set[CodeType] = set()
        self.is_complete = True
        self._names: set[str] = set()
        self._open: list[_Open] = []
        self._seen: dict[tuple[Any, ...], Any] = {}
        self._queue: deque[tuple[Callable[..., None], Any, Any]] = deque()
        self._use_all(roots)
        while self._queue:
            self._drain()
            for entry in self._open if self.is_complete else ():
                self._named_attributes(entry)

    def _later(self, visit: Callable[..., None], value: Any, detail: Any) -> None:
        key = visit, id(value), detail if visit is Walk._follow else id(detail)
        if type(value) not in ATOMS and key not in self._seen:
            self._seen[key] = value, detail  # Kept alive, so that no other object gets the id.
            self._queue.append((visit, value, detail))

    def _drain(self) -> None:
        while self._queue:
            if len(self.guards) > MOST_GUARDS or len(self._seen) > _MOST_VISITS:
                self.is_complete = False
                self._queue.clear()
                return
            visit, value, detail = self._queue.popleft()
            visit(self, value, detail)

    def _use_all(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in ATOMS:
                self._later(Walk._follow, value, ())

    def _read(self, value: Any, paths: Iterable[Path], place: str, *owners: Any) -> None:
        self.guards.holds(value, place, *owners)
        for path in paths:
            self._later(Walk._follow, value, path)

    # Whose code it is.

    @staticmethod
    def _is_users(namespace: Mapping[str, Any]) -> bool:
        return author_of(namespace.get("__name__")) is Author.USER

    def _users_classes(self, kind: type) -> list[type]:
        modules = ((base, sys.modules.get(base.__module__)) for base in kind.__mro__)
        return [base for base, module in modules if module is None or self._is_users(vars(module))]

    # Functions.

    def _called(self, function: Any, first: Any) -> None:
        """`function` is called, with `first` as its first argument if that is known."""
        kind = type(function)
        if kind is FunctionType and self._is_users(function.__globals__):
            self._code(function, first)
        elif kind is MethodType:
            self._later(Walk._called, function.__func__, function.__self__)
        elif issubclass(kind, functools.partial):
            self._later(Walk._called, function.func, next(iter(function.args), _MISSING))
            self._use_all([*function.args[1:], function.keywords])
        elif issubclass(kind, type):
            self._later(Walk._follow, function, ())
        elif self._users_classes(kind):
            self._later(Walk._follow, function, ("__call__",))
        else:
            self._library_callable(function, first)
            return
        if kind is not FunctionType and first is not _MISSING:
            self._use_all([first])

    def _code(self, function: FunctionType, first: Any) -> None:
        code, namespace = function.__code__, function.__globals__
        reads = reads_of(code)
        self._names |= reads.attributes | (_REFLECTION & reads.globals.keys())
        if reads.may_write:
            self.writers.add(code)
        self.guards.holds(code, "{}.__code__", function)  # IPython's autoreload replaces it.
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._read(defaults, [()], f"{{}}.{name}", function)
        for name, paths in reads.globals.items():
            if name in namespace:
                self._read(namespace[name], paths, "{}[{}]", namespace, name)
            else:
                self.guards.require("{} not in {}", name, namespace)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name in reads.variables and (value := _contents(cell)) is not _MISSING:
                self._read(value, reads.variables[name], "{}.cell_contents", cell)
        self._use_all(sys.modules.get(name) for name in reads.imports)
        if first is not _MISSING:
            for path in reads.variables.get(code.co_varnames[0], ()) if code.co_argcount else [()]:
                self._later(Walk._follow, first, path)

    def _library_callable(self, function: Any, first: Any) -> None:
        """A library's code is not watched, but the user's functions that it wraps are.

        Our own closures, such as optimisers, keep no state: all that they hold is the user's.
        """
        attributes = _instance_dict(function)
        is_ours = type(function) is FunctionType and author_of(function.__module__) is Author.FNAD
        self._arrays_of(function)
        inner: list[Any] = [attributes.get(name) for name in ("__wrapped__", "pyfunc")]
        if type(function) is FunctionType:
            inner += map(_contents, function.__closure__ or ())
            if type(overloads := attributes.get("registry")) is MappingProxyType:  # singledispatch
                self._use_all([overloads])
        elif (definition := attributes.get("_definition")) is not None:  # A custom function.
            for rule in ("evaluate", "forward", "backward", "jvp"):
                self._later(Walk._follow, definition, (rule,))
        elif issubclass(
            type(owner := _builtin_owner(function)), (np.ndarray, ContextVar, *_CONTAINERS)
        ):
            self._use_all([owner])
        for part in inner:  # The loop adds to this list as it goes.
            if issubclass(type(part), tuple) and len(inner) < MOST_GUARDS:
                inner += part
            elif callable(part) and not issubclass(type(part), type):
                self._later(Walk._called, part, first if part is inner[0] else _MISSING)
            elif is_ours and part is not _MISSING:
                self._use_all([part])
        if first is not _MISSING and inner[0] is None:
            self._use_all([first])

    # Paths.

    def _follow(self, value: Any, path: Path) -> None:
        kind = type(value)
        if issubclass(kind, Array | Tracer):
            self._traced(value)
        elif labelling := labelling_of(kind):
            self._labelled(labelling, value)
        elif is_on_device(value):
            if not path or path[0] not in _ARRAY_METADATA:
                self.guards.device_contents(value)
        elif not path:
            self._whole(value)
        elif not isinstance(step := path[0], Subscript):
            self._attribute(value, step, path[1:])
        elif _has_item(value, step.key):
            self._read(value[step.key], [path[1:]], "{}[{}]", value, step.key)
        else:
            self._use_all([value])

    def _labelled(self, labelling: Labelling, value: Any) -> None:
        if handles := labelling.handles_in(value):
            self._use_all(handles)
        else:
            self.guards.labelled(value)

    def _traced(self, value: Any) -> None:
        if not issubclass(type(value), Tracer):
            self._read(value._root._value, [()], "{}._value", value._root)
        elif not value.trace.finished:
            self.guards.require("False")

    def _attribute(self, value: Any, name: str, rest: Path) -> None:
        kind, place = type(value), f"{{}}.{name}" if name.isidentifier() else None
        if place is None or (issubclass(kind, ModuleType) and not self._is_users(vars(value))):
            return
        if issubclass(kind, np.ndarray) and name in _ARRAY_METADATA:
            self.guards.require(f"{place} == {{}}", value, getattr(value, name))
            return
        if kind in _CONTAINERS and name in WRITING_METHODS:
            return
        is_class = issubclass(kind, type)
        owners = (vars(base) for base in (value if is_class else kind).__mro__)
        shared = next((owner[name] for owner in owners if name in owner), _MISSING)
        is_stored = not is_class and name in _instance_dict(value)
        if issubclass(type(shared), property):
            self._later(Walk._called, shared.fget, _MISSING if is_class else value)
        elif is_stored or _is_plain(shared):
            if (found := getattr(value, name, _MISSING)) is not _MISSING:
                self._read(found, [rest], place, value)
        elif name == "__dict__":
            self._use_all([_instance_dict(value)])
        else:  # It is computed, by `__getattr__` or by a descriptor that is unknown here.
            self._use_all([value, getattr(shared, "func", shared)])

    # Open objects.

    def _whole(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self.guards.contents(value)
            self._use_all(np.ndarray.ravel(value) if value.dtype == object else ())
        elif issubclass(kind, (list, deque, *MAPPINGS)):
            self.guards.items(value)
            self._use_all(value.values() if issubclass(kind, MAPPINGS) else value)
        elif issubclass(kind, _DICT_VIEWS):
            self._use_all([value.mapping])
        elif issubclass(kind, (UserDict, UserList, ChainMap)):
            self._later(Walk._follow, value, ("maps" if issubclass(kind, ChainMap) else "data",))
        elif kind is ContextVar:
            self._read(value.get(_MISSING), [()], "{}.get({})", value, _MISSING)
            with contextlib.suppress(LookupError):
                self._use_all([value.get()])  # Its default, which may be edited in place.
        elif kind is weakref.ref:
            self._use_all([value()])
        elif kind is operator.attrgetter or value is getattr:
            self._names.add("getattr")
        elif issubclass(kind, (array.array, memoryview, np.void)):
            self.guards.require("{}.tobytes() == {}", value, value.tobytes())
        elif issubclass(kind, set | bytearray):
            self.guards.require("{} == {}", value, value.copy())
        elif issubclass(kind, tuple | frozenset):
            self._use_all(value)
        elif callable(value) and not issubclass(kind, type):
            self._later(Walk._called, value, _MISSING)
        if issubclass(kind, ModuleType):
            is_open = self._is_users(vars(value))
        elif issubclass(kind, type):
            is_open = bool(self._users_classes(value))
        else:
            is_open = bool(self._users_classes(kind) or _has_open_attributes(value))
        if is_open:
            self._open.append(_Open(value, set()))
        self._arrays_of(value)

    def _arrays_of(self, value: Any) -> None:
        """A library's code is not followed, so it may read any array that its object holds."""
        module = type(value).__module__
        is_librarys = author_of(module) in (Author.NUMPY, Author.LIBRARY) and module != "builtins"
        if is_librarys and not _is_bag(value):
            for name, part in (attributes := _instance_dict(value)).items():
                if issubclass(type(part), np.ndarray | np.generic):
                    self._read(part, [()], "{}[{}]", attributes, name)

    def _named_attributes(self, entry: _Open) -> None:
        value, visited = entry
        is_class = issubclass(type(value), type)
        classes = self._users_classes(value if is_class else type(value))
        stored = {} if is_class else _instance_dict(value)
        is_record = (classes and not is_class) or _is_bag(value)
        reads_all = is_record and (
            not _REFLECTION.isdisjoint(self._names)
            or not optree.tree_is_leaf(value, namespace=NAMESPACE)
        )
        names = {name for name in stored if reads_all or name in self._names}
        if reads_all and issubclass(type(value), threading.local):  # Each thread has its own.
            self.guards.require("len(vars({})) == {}", value, len(stored))
        elif reads_all:
            self.guards.require("len({}) == {}", stored, len(stored))
        for base in classes:
            for name, member in vars(base).items():
                is_implicit = _is_operator(name, member, is_class)
                if name in self._names or is_implicit or (reads_all and type(member) in _FIELDS):
                    names.add(name)
                    if type(member) is FunctionType:  # Overridden ones too, for `super()`.
                        self._later(Walk._called, member, _MISSING if is_class else value)
        for name in names - visited:
            self._later(Walk._follow, value, (str(name),))
        visited |= names


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _instance_dict(value: Any) -> Mapping[str, Any]:
    base: Any = threading.local if issubclass(type(value), threading.local) else object
    try:
        return base.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _builtin_owner(function: Any) -> Any:
    return function.__self__ if type(function) is BuiltinMethodType else None


def _has_item(container: Any, key: Any) -> bool:
    if type(container) in (list, tuple):
        return type(key) is int and -len(container) <= key < len(container)
    return type(container) is dict and key in container


def _is_plain(member: Any) -> bool:
    """Whether reading a class's member runs no code, and gives the same each time."""
    kind = type(member)
    is_known = issubclass(kind, _BINDING + _FIELDS) or not hasattr(kind, "__get__")
    return is_known and member is not _MISSING


def _is_bag(value: Any) -> bool:
    """Whether holding attributes is all that its class is for."""
    kind = type(value)
    return kind.__name__.endswith("Namespace") or issubclass(kind, threading.local | Mapping)


def _has_open_attributes(value: Any) -> bool:
    """Whether a library's object only holds attributes, which are then watched. Ours never do."""
    is_ours = type(value).__module__.partition(".")[0] == "fnad"
    is_bag = _is_bag(value) and type(value) not in MAPPINGS
    return is_bag or (bool(_instance_dict(value)) and not callable(value) and not is_ours)


def _is_operator(name: str, member: Any, of_class: bool) -> bool:
    """Whether Python may call a method without the code naming it."""
    if type(member) is not FunctionType or name in _NOT_COMPUTATION:
        return False
    return name.startswith("__") and (of_class or name not in _CONSTRUCTORS)
