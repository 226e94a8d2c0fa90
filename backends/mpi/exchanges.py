"""The collectives, on real arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.backends.mpi.buckets import exchanged
from fnad.backends.mpi.groups import STRATEGIES, Topology
from fnad.backends.mpi.job import current_job
from fnad.core.errors import ArgumentError
from fnad.core.types import ArrayType, RealArray

# How error messages refer to each operand.
Names = tuple[str, ...]


def _exchange(
    xp: Any,
    action: str,
    arrays: Sequence[RealArray],
    names: Names,
    exchange: Callable[[Topology, RealArray], None],
) -> list[RealArray]:
    job = current_job()
    if job.size == 1:
        return [array.copy() for array in arrays]
    lines = [
        f"gives {name or 'an array'} as {ArrayType(x.shape, x.dtype)}"
        for name, x in zip(names, arrays)
    ]
    intent = (f"{action}{'' if xp is np else ' on a GPU'}", *lines)
    with job.together(intent) as topology:
        return exchanged(xp, arrays, lambda bucket: exchange(topology, bucket))


def _reduce(
    xp: Any, arrays: Sequence[RealArray], names: Names, op: str, strategy: str
) -> list[RealArray]:
    combine, between_ranks = STRATEGIES[strategy], "max" if op == "max" else "sum"
    action = f"is in all_reduce(op={op!r}, strategy={strategy!r})"
    exchange = lambda topology, bucket: combine(topology, bucket, between_ranks)
    return _exchange(xp, action, arrays, names, exchange)


def total(xp: Any, *arrays: RealArray, names: Names, strategy: str) -> list[RealArray]:
    return _reduce(xp, arrays, names, "sum", strategy)


def mean(xp: Any, *arrays: RealArray, names: Names, strategy: str) -> list[RealArray]:
    return [x / current_job().size for x in _reduce(xp, arrays, names, "mean", strategy)]


def maximum(xp: Any, *arrays: RealArray, names: Names, strategy: str) -> list[RealArray]:
    """Neither MPI nor NCCL says what becomes of a NaN, so those travel apart, as flags."""
    floats = [i for i, x in enumerate(arrays) if x.dtype.kind == "f"]
    flags = [xp.isnan(arrays[i]).astype(np.uint8) for i in floats]
    results = _reduce(xp, [*arrays, *flags], names, "max", strategy)
    for i, is_nan in zip(floats, results[len(arrays) :]):
        results[i] = xp.where(is_nan, results[i].dtype.type(np.nan), results[i])
    return results[: len(arrays)]


def _require_rank(root: int) -> None:
    if not 0 <= root < (size := current_job().size):
        raise ArgumentError(f"root must be a rank, from 0 to {size - 1}, but is {root}.")


def from_root(xp: Any, *arrays: RealArray, names: Names, root: int) -> list[RealArray]:
    def send(topology: Topology, bucket: RealArray) -> None:
        topology.world.holding(bucket).broadcast(bucket, root)

    _require_rank(root)
    return _exchange(xp, f"is in broadcast(root={root})", arrays, names, send)


def to_root(xp: Any, *arrays: RealArray, names: Names, root: int) -> list[RealArray]:
    """The sums on `root`, and zeros on the other ranks."""

    def collect(topology: Topology, bucket: RealArray) -> None:
        topology.world.holding(bucket).reduce(bucket, "sum", root)
        if current_job().rank != root:
            bucket.fill(0)

    _require_rank(root)
    return _exchange(xp, f"is in the gradient of broadcast(root={root})", arrays, names, collect)
