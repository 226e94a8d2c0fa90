"""How many of the machine's cores this process should use."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from fnad.backends.environment import requested_count

MAX_THREADS = 1024
_RANKS_ON_HOST = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")


@cache
def thread_count() -> int:
    """How many threads share a parallel loop, the caller included."""
    requested = requested_count("FNAD_NUM_THREADS", MAX_THREADS, "every core")
    return requested or min(_fair_share_of_cores(), MAX_THREADS)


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
