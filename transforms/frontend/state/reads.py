"""What a function has read from outside while `jit` traced it, and so what its trace depends on.

An object is *outside* if it was reached from the function itself, a static argument or a global.
Only reads of those count: anything else was made during the trace, and will be the same next time.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections import deque
from collections.abc import Container, Hashable, Iterable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fnad.backends.registry import is_on_device
from fnad.core.tracing import Tracer
from fnad.core.types import RealArray
from fnad.numpy.handles.handle import stored_values
from fnad.numpy.handles.plain_views import address_of, owner_of
from fnad.numpy.handles.sharing import base_of
from fnad.transforms.boundary import Transformed
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.state.guards import MAPPINGS, Guards
from fnad.transforms.frontend.state.places import (
    UNBOUND,
    Attribute,
    Count,
    Item,
    LocalVariable,
    Place,
)
from fnad.transforms.frontend.state.structures import ATOMS, is_handle, own_dict, slots_of

CONTAINERS = (list, deque, set, *MAPPINGS)
# With more views of one array than this, comparing all of it once is quicker than comparing each.
_MOST_VIEWS = 16
_PLAIN_LOOKUP = vars(object)["__getattribute__"]


class Reads:
    def __init__(self, copies: Container[int]) -> None:
        """`copies` has the ids of what stands for the arguments and the state during the trace."""
        self._copies = copies
        self.guards = Guards()
        self.outside: dict[int, Any] = {}
        # What each place held when it was first read.
        self.places: dict[Hashable, tuple[Place, Any]] = {}
        self.containers: dict[int, Any] = {}
        # The plain arrays that were reached, and copies of the views whose elements were used. Both
        # are by the id of the array that owns their memory.
        self.arrays: dict[int, RealArray] = {}
        self.used: dict[int, dict[Hashable, tuple[RealArray, RealArray]]] = {}
        # What went to code that was not rewritten, which may have read any of it.
        self.unseen: dict[int, Any] = {}
        # The files that such code was given the names of, and their versions at that time.
        self._files: dict[str | bytes, Hashable] = {}

    def is_outside(self, value: Any) -> bool:
        if issubclass(type(value), np.ndarray):
            return id(owner_of(value)) in self.arrays
        return id(value) in self.outside or type(value) is ModuleType

    def reach(self, value: Any) -> None:
        """Note that `value` is outside. So is all that it holds for good."""
        kind = type(value)
        if kind in ATOMS or id(value) in self.outside or id(value) in self._copies:
            return
        self.outside[id(value)] = value
        self.reach(kind)
        if issubclass(kind, np.ndarray):
            self.arrays[id(owner_of(value))] = owner_of(value)
            self.guards.require("{}.shape == {}", value, value.shape)
        elif is_handle(value):
            self._reach_handle(base_of(value))
        elif is_on_device(value):
            self.guards.device_contents(value)
        elif issubclass(kind, tuple | frozenset):
            self.reach_all(value)
        elif kind is MethodType:
            self.reach_all([value.__self__, value.__func__])
        elif kind is BuiltinMethodType:
            self.reach(value.__self__)
        elif issubclass(kind, functools.partial):
            self.reach_all([value.func, value.args, value.keywords])
        elif issubclass(kind, Transformed):
            self.reach(value.__wrapped__)

    def reach_all(self, values: Iterable[Any]) -> None:
        for value in values:
            self.reach(value)

    def _reach_handle(self, base: Any) -> None:
        """It belongs to an outer transform."""
        value = stored_values(base)[1]
        if isinstance(value, Tracer) and not value.trace.finished:
            self.guards.require("False")
        else:
            self.guards.holds(value, "{}({})[1]", stored_values, base)
            if type(value) is np.ndarray:
                self.guards.contents(value)

    def place(self, place: Place, value: Any) -> None:
        self.places.setdefault(place.key, (place, value))
        self.reach(value)

    def container(self, container: Any, items: Iterable[Any]) -> None:
        """All of a container was read. These are the items that it had at the start."""
        if id(container) not in self.containers:
            self.containers[id(container)] = container
            self.reach_all(items)

    def elements(self, array: RealArray) -> None:
        """The elements of an outside array have become part of the trace."""
        owner = owner_of(array)
        views = self.used.setdefault(id(owner), {})
        if len(views) >= _MOST_VIEWS:
            array = owner
        key = address_of(array), array.shape, array.strides, array.dtype
        if key not in views:
            views[key] = array, np.array(array, order="K", subok=False)
            self.reach_all(np.ndarray.ravel(array) if array.dtype == object else ())

    def call(self, function: FunctionType) -> None:
        """An outside function was called."""
        if author_of(function.__globals__.get("__name__")) is Author.USER:
            # IPython's autoreload replaces the code of the function that it already has.
            self.guards.holds(function.__code__, "{}.__code__", function)
            self.guards.holds(function.__defaults__, "{}.__defaults__", function)
        self.reach_all([function.__defaults__, *(function.__closure__ or ())])
        if function.__kwdefaults__:
            self.guards.holds(function.__kwdefaults__, "{}.__kwdefaults__", function)
            for name, default in function.__kwdefaults__.items():
                self.place(Item(function.__kwdefaults__, name), default)

    def files_among(self, arguments: Iterable[Any]) -> None:
        """Code that is not rewritten got these, and may read any file that one of them names."""
        for path in (os.fspath(x) for x in arguments if issubclass(type(x), str | os.PathLike)):
            if os.path.isfile(path):
                self._files.setdefault(path, _version_of(path))

    def written_arrays(self) -> list[RealArray]:
        """The owners of the outside arrays that no longer hold what they did."""
        return [
            self.arrays[key]
            for key, views in self.used.items()
            if any(_differ(*x) for x in views.values())
        ]

    def restore_arrays(self) -> None:
        for views in self.used.values():
            for view, then in reversed([pair for pair in views.values() if _differ(*pair)]):
                np.ndarray.view(view, np.ndarray)[...] = then

    def finish(self, state: Iterable[Place]) -> Guards:
        """The guards for all that was read but `state`. The function's writes must be undone."""
        guards, changing = self.guards, {place.key: id(place.owner) for place in state}
        for container in self.containers.values():
            if isinstance(container, dict):  # Each value is a place of its own.
                guards.items(container.keys())
            elif isinstance(container, list) and id(container) in changing.values():
                guards.require("len({}) == {}", container, len(container))
                self.places |= {
                    (p := Item(container, i)).key: (p, x) for i, x in enumerate(container)
                }
            else:
                guards.items(container)
        for key, (place, value) in self.places.items():
            if key not in changing:
                _guard(guards, place, value)
        for views in self.used.values():
            for view, then in views.values():
                guards.contents(view, then)
        for path, version in self._files.items():
            if os.path.isfile(path) and _version_of(path) == version:  # Else it was written to.
                guards.require("{}({}) == {}", _version_of, path, version)
        return guards


def _version_of(path: str | bytes) -> Hashable:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _differ(view: RealArray, then: RealArray) -> bool:
    if not view.flags.writeable or view.dtype.names:
        return False
    return bool(np.ndarray.tobytes(view) != then.tobytes())


def _guard(guards: Guards, place: Place, value: Any) -> None:
    """The usual places are spelled out, which is several times as quick as calling `get`."""
    owner, name = place.owner, place.name
    if type(place) is Attribute and name not in slots_of(type(owner)):
        if issubclass(type(owner), type):
            guards.holds(value, "{}.get({}, {})", vars(owner), name, UNBOUND)
        elif own_dict(owner) is not None:
            is_plain = inspect.getattr_static(type(owner), "__getattribute__") is _PLAIN_LOOKUP
            storage = "{}.__dict__" if is_plain else "object.__getattribute__({}, '__dict__')"
            guards.holds(value, storage + ".get({}, {})", owner, name, UNBOUND)
    elif type(place) is Item and type(owner) in (dict, list) and value is not UNBOUND:
        guards.holds(value, "{}[{}]", owner, name)
    elif type(place) is Item and type(owner) is dict:
        guards.require("{} not in {}", name, owner)
    elif type(place) is LocalVariable and value is not UNBOUND:
        guards.holds(value, "{}.cell_contents", owner)
    elif type(place) is Count and type(owner) is list:
        guards.require("len({}) == {}", owner, value)
    else:
        guards.holds(value, "{}()", place.get)
