"""Runs code that leaves some of its results in its own arguments."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fnad.backends.llvm.runtime.launcher import Launcher
from fnad.backends.protocol import Donations


def with_donations(launch: Launcher, donations: Donations) -> Launcher:
    """Adapt a plan's launcher, which gives only the other results, to those of its program."""
    in_order, written = sorted(donations.items()), frozenset(donations.values())

    def adapted(arrays: list[Any]) -> list[Any] | None:
        results = launch(arrays) if _can_overwrite(arrays, written) else None
        if results is not None:
            for result, argument in in_order:
                results.insert(result, arrays[argument])
        return results

    return adapted if donations else launch


def _can_overwrite(arrays: Sequence[Any], written: Collection[int]) -> bool:
    """Whether the `written` arrays are writeable, and share no memory with any other."""
    owners = set()
    for i, array in enumerate(arrays):
        if type(array) is not np.ndarray or (i in written and not array.flags.writeable):
            return False
        owner = array if array.base is None else array.base
        if type(owner) is np.ndarray and owner.flags.owndata:
            owners.add(id(owner))
    if len(owners) == len(arrays):  # The usual case needs no comparison of pairs.
        return True
    pairs = ((arrays[i], other) for i in written for j, other in enumerate(arrays) if i != j)
    return not any(np.may_share_memory(a, b) for a, b in pairs)
