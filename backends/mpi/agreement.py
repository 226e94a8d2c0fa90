"""The check that all ranks are about to do the same thing. Without it, a mistake would hang."""

from __future__ import annotations

import hashlib
import itertools
from typing import Any

import numpy as np

from fnad.backends.mpi.groups import wait

# What a rank is about to do, then a line for each operand.
Intent = tuple[str, ...]
EXIT: Intent = ("has reached the end of its program",)

_MOST_RANKS_LISTED = 8


def disagreement(mpi: Any, communicator: Any, intent: Intent) -> str | None:
    """Wait for all ranks. If their intents differ, each gets the same account of how."""
    digest = hashlib.blake2b("\n".join(intent).encode(), digest_size=7).digest()
    number = int.from_bytes(digest)
    extremes = np.array([number, -number], np.int64)
    wait(communicator.Iallreduce(mpi.IN_PLACE, extremes, mpi.MAX))
    return None if extremes[0] == -extremes[1] else account(communicator.allgather(intent))


def account(intents: list[Intent]) -> str:
    """Say what each rank has in the first line where they differ."""
    rows = itertools.zip_longest(*intents, fillvalue="has no more arrays")
    ranks_by_line: dict[str, list[int]] = {}
    for rank, line in enumerate(next(row for row in rows if len(set(row)) > 1)):
        ranks_by_line.setdefault(line, []).append(rank)
    return "\n".join(f"  {_listed(ranks)}: {line}" for line, ranks in ranks_by_line.items())


def _listed(ranks: list[int]) -> str:
    named = ", ".join(f"rank {rank}" for rank in ranks[:_MOST_RANKS_LISTED])
    others = len(ranks) - _MOST_RANKS_LISTED
    return f"{named} and {others} more" if others > 0 else named
