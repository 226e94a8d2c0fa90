"""Makes the check for a traced function, and keeps a function's own writes from failing it."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from fnad.transforms.frontend.state.guards import Check
from fnad.transforms.jit.staleness.walk import MOST_GUARDS, Walk


class _WriterWatch:
    """The check for code that may change what it reads, such as a cache or a counter."""

    def __init__(self, roots: Sequence[Any], walk: Walk) -> None:
        self._roots, self.writers, self._check = roots, walk.writers, walk.guards.compile()

    def holds(self) -> bool:
        return self._check()

    def renew(self) -> None:
        self._check = Walk(self._roots).guards.compile()


_WRITER_WATCHES: weakref.WeakValueDictionary[int, _WriterWatch] = weakref.WeakValueDictionary()


def watch(*roots: Any) -> Check:
    """A check that all that these functions and objects lead to is as it is now."""
    walk = Walk(roots)
    if not walk.is_complete:
        warnings.warn(
            f"Code that is not rewritten reaches more than {MOST_GUARDS} objects outside the"
            " arguments, so fnad watches only the nearest for changes. Pass the data as arguments,"
            " or call .cache_clear() after changing it.",
            RuntimeWarning,
            stacklevel=2,
        )
    if not walk.writers:
        return walk.guards.compile()
    watcher = _WriterWatch(roots, walk)
    _WRITER_WATCHES[id(watcher)] = watcher
    return watcher.holds


@contextlib.contextmanager
def ignoring_own_writes(*roots: Any) -> Iterator[None]:
    """A block for tracing a function, in which its own writes do not make its other traces stale.

    Otherwise two traces of a function that counts its calls would outdate each other for ever.
    """
    watchers = [reference() for reference in _WRITER_WATCHES.valuerefs()]
    current = [watcher for watcher in watchers if watcher and watcher.holds()]
    yield
    if changed := [watcher for watcher in current if not watcher.holds()]:
        writers = Walk(roots).writers
        for watcher in changed:
            if not writers.isdisjoint(watcher.writers):
                watcher.renew()
