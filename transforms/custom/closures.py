"""Lets a rule that is traced late see what it closed over at the time of the call.

A rule is traced only when a derivative needs it, which may be long after the call. It cannot be
traced ahead, as one that calls its own function has another rule for every order of derivative.
Two things may have changed by then:

- The traces of the values that it reads may have finished. Those values must be operands of the
  call already, so `Closure` finds them without running the rule, and `reviving` lets it read them.
- Its variables may have been assigned again, as a loop's are. `as_at_the_call` undoes that while
  the rule is traced, so that the rule agrees with the function.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from fnad.core.tracing import Trace, Tracer, running_traces
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.handle import stored_values

# The search is breadth first, and gives up after this many objects.
_MOST_OBJECTS = 2000
_LIBRARIES = frozenset({"fnad", "numpy", "scipy"})

_revival_lock = threading.RLock()
_revived: dict[Trace, int] = {}  # The thread that revived each trace.


class Closure:
    """The live tracers and the variables that can be reached from `roots`."""

    def __init__(self, *roots: Any) -> None:
        thread = threading.get_ident()
        live = {*running_traces(), *(t for t, owner in _revived.copy().items() if owner == thread)}
        found: dict[int, Tracer] = {}
        self._variables: list[tuple[CellType, Any]] = []
        queue, seen = deque(roots), dict[int, Any]()
        while queue and len(seen) < _MOST_OBJECTS:
            item = queue.popleft()
            if id(item) in seen:
                continue
            seen[id(item)] = item
            if issubclass(type(item), Array):
                values = stored_values(item)
                found |= {id(v): v for v in values if isinstance(v, Tracer) and v.trace in live}
            elif type(item) is CellType:
                with contextlib.suppress(ValueError):  # The variable is not assigned yet.
                    queue.appendleft(item.cell_contents)
                    self._variables.append((item, item.cell_contents))
            else:
                queue += itertools.islice(_referents(item), _MOST_OBJECTS // 4)
        self.tracers = list(found.values())

    @contextlib.contextmanager
    def as_at_the_call(self) -> Iterator[None]:
        """A block in which the variables that were assigned since have their old values again."""
        moved = []
        for cell, then in self._variables:
            with contextlib.suppress(ValueError):  # The variable was deleted.
                if cell.cell_contents is not then:
                    moved.append((cell, cell.cell_contents))
                    cell.cell_contents = then
        try:
            yield
        finally:
            for cell, now in moved:
                cell.cell_contents = now


def _referents(item: Any) -> Iterable[Any]:
    kind = type(item)
    if kind is FunctionType:
        return _free_values(item)
    if kind is MethodType:
        return item.__func__, item.__self__
    if kind is functools.partial:
        return item.func, item.args, item.keywords
    if issubclass(kind, dict | list | tuple):
        return item.values() if isinstance(item, dict) else item
    if issubclass(kind, type | ModuleType):
        return ()
    try:
        members = list(object.__getattribute__(item, "__dict__").values())
    except AttributeError:
        members = [getattr(item, name, None) for name in getattr(kind, "__slots__", ())]
    if _in_library(kind.__module__):
        return [m for m in members if callable(m) or type(m).__name__ == "Definition"]
    return members


def _in_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _free_values(function: FunctionType) -> Iterator[Any]:
    yield from function.__closure__ or ()
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    if not _in_library(function.__globals__.get("__name__")):
        yield from map(function.__globals__.get, _names(function.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@contextlib.contextmanager
def reviving(traces: Iterable[Trace]) -> Iterator[None]:
    """Let a staging trace capture the tracers of `traces`, even if those have finished."""
    with _revival_lock:
        finished = {trace for trace in traces if trace.finished}
        for trace in finished:
            trace.finished, _revived[trace] = False, threading.get_ident()
        try:
            yield
        finally:
            for trace in finished:
                trace.finished = True
                del _revived[trace]
