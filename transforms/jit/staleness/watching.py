"""Makes the check for a traced function, and keeps a function's own writes from failing it."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from fnad.transforms.boundary import Function, function_name
from fnad.transforms.frontend.state.guards import Check
from fnad.transforms.jit.staleness.walk import MOST_GUARDS, Walk


class _WriterWatch:
    """The check for a function that may change what it reads, such as a cache or a counter."""

    def __init__(self, function: Function, static_values: Sequence[Any], walk: Walk) -> None:
        self._function, self._static_values = function, static_values
        self.writers, self._check = walk.writers, walk.guards.compile()

    def holds(self) -> bool:
        return self._check()

    def renew(self) -> None:
        self._check = Walk(self._function, self._static_values).guards.compile()


_WRITER_WATCHES: weakref.WeakValueDictionary[int, _WriterWatch] = weakref.WeakValueDictionary()


def watch(function: Function, *static_values: Any) -> Check:
    """A check that all that `function` could have read is as it is now. Call it after tracing."""
    walk = Walk(function, static_values)
    if not walk.is_complete:
        warnings.warn(
            f"{function_name(function)} reaches more than {MOST_GUARDS} objects outside its"
            " arguments, so fnad watches only the nearest for changes. Pass the data as arguments,"
            " or call .cache_clear() after changing it.",
            RuntimeWarning,
            stacklevel=2,
        )
    if not walk.writers:
        return walk.guards.compile()
    watcher = _WriterWatch(function, static_values, walk)
    _WRITER_WATCHES[id(watcher)] = watcher
    return watcher.holds


@contextlib.contextmanager
def ignoring_own_writes(function: Function, *static_values: Any) -> Iterator[None]:
    """A block for tracing `function`, in which its own writes do not make its other traces stale.

    Otherwise two traces of a function that counts its calls would outdate each other for ever.
    """
    watchers = [reference() for reference in _WRITER_WATCHES.valuerefs()]
    current = [watcher for watcher in watchers if watcher and watcher.holds()]
    yield
    if changed := [watcher for watcher in current if not watcher.holds()]:
        writers = Walk(function, static_values).writers
        for watcher in changed:
            if not writers.isdisjoint(watcher.writers):
                watcher.renew()
