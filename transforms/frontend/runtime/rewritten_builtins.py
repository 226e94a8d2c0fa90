"""Built-ins that compare or loop, written in Python, to be rewritten as a user's code is.

They are used only where a traced value is involved.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def extreme(
    items: Any, key: Callable[[Any], Any] | None, is_better: Callable[[Any, Any], Any]
) -> Any:
    """`min` or `max` of a sequence that is not empty."""
    best = items[0]
    if key is None:
        for item in items:
            best = item if is_better(item, best) else best
        return best
    score = key(best)
    for position in range(1, len(items)):
        candidate = key(items[position])
        if is_better(candidate, score):
            best, score = items[position], candidate
    return best


def reduce(function: Callable[[Any, Any], Any], items: Iterable[Any], total: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def any_is(wanted: bool, items: Iterable[Any]) -> Any:
    """Whether the truth of any item is `wanted`."""
    for item in items:  # noqa: SIM110  (This is how `any` is written.)
        if bool(item) == wanted:
            return True
    return False


def each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    return [function(item) for item in items]
