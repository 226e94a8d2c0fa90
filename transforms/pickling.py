"""Lets the functions that fnad makes go wherever the user's own could: to multiprocessing, joblib.

A function that took its original's name, as a decorator's result does, is pickled by that name.
Any other is made again from the originals.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any


class Picklable:
    """A subclass says what it is made from, and how to make it again in an empty instance."""

    __qualname__: str

    def _recipe(self) -> Any:
        raise NotImplementedError

    def _follow(self, recipe: Any) -> None:
        raise NotImplementedError

    def __reduce__(self) -> Any:
        # The recipe is state rather than an argument, as it may lead back to this function.
        name = getattr(self, "__qualname__", "")
        if _named(self.__module__, name) is not self:
            return _empty, (type(self),), [self._recipe()]
        if self.__module__ != "__main__":
            return name
        return _found_or_empty, (type(self), self._marker), self._carrier

    def __setstate__(self, state: list[Any] | Callable[[], Any]) -> None:
        if not vars(self):
            self._follow(state() if callable(state) else state[0])

    # `pickle` refers to a script's functions by name. cloudpickle copies them, as its workers never
    # ran the script. A transformed function should be treated likewise, but cannot tell which of
    # the two is at work. So it is stored as two plain functions, and lets the pickler decide. If
    # `_marker` comes back as itself, it went by name, and the function that has it is at hand.
    # Otherwise the copy of `_carrier` holds the recipe.

    @cached_property
    def _marker(self) -> Callable[[], None]:
        return self._as_attribute("_marker", lambda: None)

    @cached_property
    def _carrier(self) -> Callable[[], Any]:
        recipe = self._recipe()
        return self._as_attribute("_carrier", lambda: recipe)

    def _as_attribute(self, name: str, function: Callable[[], Any]) -> Callable[[], Any]:
        function.__module__, function.__qualname__ = self.__module__, f"{self.__qualname__}.{name}"
        return function


def _named(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _empty(kind: type) -> Any:
    return object.__new__(kind)


def _found_or_empty(kind: type, marker: Callable[[], None]) -> Any:
    found = _named(marker.__module__, marker.__qualname__.rpartition(".")[0])
    return found if getattr(found, "_marker", None) is marker else _empty(kind)
