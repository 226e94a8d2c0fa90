"""How many of the machine's cores this process should use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from fnad.core.errors import InvalidValueError

MAX_THREADS = 1024
_RANKS_ON_HOST = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")


@cache
def thread_count() -> int:
    """How many threads share a parallel loop, the caller included."""
    requested = os.environ.get("FNAD_NUM_THREADS", "").strip()
    if not requested:
        return min(_fair_share_of_cores(), MAX_THREADS)
    if not (requested.isdecimal() and 1 <= int(requested) <= MAX_THREADS):
        raise InvalidValueError(
            f"FNAD_NUM_THREADS={requested!r} is not a whole number from 1 to {MAX_THREADS}. "
            "Correct it, or unset it to use every core."
        )
    return int(requested)


def _fair_share_of_cores() -> int:
    sizes = (os.environ.get(name, "") for name in _RANKS_ON_HOST)
    ranks = max(1, next((int(size) for size in sizes if size.isdecimal()), 1))
    own = _cores_of(0)
    # A launcher that pins its ranks has already divided up its own cores.
    shared = min(max(own, _cores_of(os.getppid())) if ranks > 1 else own, _container_quota())
    return max(1, min(own, shared // ranks))


def _cores_of(process: int) -> int:
    with suppress(AttributeError, OSError):  # Only Linux tells of affinity.
        return len(os.sched_getaffinity(process))
    return os.cpu_count() or 1


def _container_quota() -> int:
    with suppress(OSError, ValueError):  # no control group, or "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    return MAX_THREADS
