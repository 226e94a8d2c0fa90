"""Results of a traced function that share memory with its arguments, or with each other.

A program gives new arrays, so a write through such a result could not reach what it was a view of.
After a write to either, a use of the other raises instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.tracing import context
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.convert import kind_of
from fnad.numpy.handles.handle import Handle, aliases_of, may_alias
from fnad.numpy.handles.sharing import base_of, home_of
from fnad.transforms.frontend.runtime.operands import is_traced
from fnad.transforms.frontend.state.structures import is_handle

# Pairs of positions in a list of arguments and then results. The first may also be an array that
# the function closed over.
Aliases = tuple[tuple[int | Handle, int], ...]


def aliases_among(arguments: Sequence[Any], results: Sequence[Any]) -> Aliases:
    """For each result that may be a view of an earlier array: that, and its own position."""
    found: list[tuple[int | Handle, int]] = []
    seen: dict[int, int] = {}
    for position, x in enumerate([*arguments, *results]):
        if is_handle(x) and kind_of(x) is ARRAY:
            for base in [base_of(x), *aliases_of(base_of(x))] if position >= len(arguments) else []:
                if id(base) in seen:
                    found.append((seen[id(base)], position))
                elif home_of(base) is not context.trace.owner and is_traced(base):
                    found.append((base, position))
            seen.setdefault(id(base_of(x)), position)
    return tuple(found)


def tie(aliases: Aliases, arrays: Sequence[Any], name: str) -> None:
    """Note `aliases` between the caller's own arguments and results, which `arrays` lists."""
    problem = (
        f"An array that {name} returned was a view of another in the function, but is a copy here."
        " One of the two was written to, so the other cannot be used."
    )
    cure = f"Take the view outside {name}, or return a .copy()."
    for first, second in aliases:
        old: Any = arrays[first] if type(first) is int else first
        if is_handle(old) and is_handle(new := arrays[second]):
            may_alias(base_of(new), [base_of(old)], (problem, cure))
