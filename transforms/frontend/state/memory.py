"""Lets plain arrays hold traced values.

A plain array stays plain, in the user's variables and objects, for as long as it can. When a traced
value is written to it, a handle takes over its memory as its *shadow*. From then on rewritten code
uses that handle, or a view of it, wherever it meets any plain array on that memory.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.core.types import RealArray, is_numeric
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.plain_views import owner_of, same_view


class Shadow(NamedTuple):
    # Weak, or a loop that fills a new array in each step would keep them all.
    array: weakref.ref[RealArray]
    handle: Array


def can_be_shadowed(array: object) -> bool:
    """Whether it is a plain array of numbers. A subclass has a meaning that a handle would lose."""
    if type(array) is not np.ndarray and type(array) is not np.memmap:
        return False
    return is_numeric(owner_of(array).dtype)


class Memory(dict[int, list[Shadow]]):
    """The shadows, by the id of the array that owns their memory. The last one counts first."""

    def add(self, array: RealArray, handle: Array) -> None:
        key, this = id(owner_of(array)), weakref.ref(self)

        def forget(_: object) -> None:
            if (memory := this()) is not None:
                memory._keep(
                    key, [each for each in memory.get(key, ()) if each.array() is not None]
                )

        self.setdefault(key, []).append(Shadow(weakref.ref(array, forget), handle))

    def remove(self, handle: Array) -> None:
        for key, shadows in list(self.items()):
            self._keep(key, [each for each in shadows if each.handle is not handle])

    def _keep(self, key: int, shadows: list[Shadow]) -> None:
        if shadows:
            self[key] = shadows
        else:
            self.pop(key, None)

    def shadows(self) -> Iterator[tuple[RealArray, Array]]:
        for shadow in [each for shadows in list(self.values()) for each in shadows]:
            if (array := shadow.array()) is not None:
                yield array, shadow.handle

    def find(self, array: RealArray) -> Array | None:
        """The handle that now stands for a plain array, if there is one."""
        for shadow in reversed(self.get(id(owner_of(array)), ())):
            whole = shadow.array()
            if whole is None or not (array is whole or np.shares_memory(array, whole)):
                continue
            is_plain = type(array) in (np.ndarray, np.memmap)
            if is_plain and (view := same_view(array, whole, shadow.handle)) is not None:
                return view
            problem = "This array shares part of its memory with one that holds traced values."
            raise MutationError(at_user_line(problem, "Give one of the two a copy: x.copy()."))
        return None
