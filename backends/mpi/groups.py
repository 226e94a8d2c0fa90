"""Sets of ranks that combine a flat array in place, wherever that array is."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fnad.backends.llvm.runtime.system import yield_core
from fnad.backends.mpi.nccl import NcclGroup
from fnad.core.types import RealArray

_SPIN_SECONDS = 0.05
_NAP_SECONDS = 0.0002


def wait(request: Any) -> None:
    """Poll, as MPI's own wait ignores Ctrl-C, and spins on a core that a late rank may need."""
    start = time.monotonic()
    while not request.Test():
        if time.monotonic() - start < _SPIN_SECONDS:
            yield_core()
        else:
            time.sleep(_NAP_SECONDS)


class HostGroup:
    """Combines NumPy arrays through an MPI communicator. An `op` is "sum" or "max"."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._communicator = mpi, communicator
        self._ops = {"sum": mpi.SUM, "max": mpi.MAX}

    def all_reduce(self, buffer: RealArray, op: str) -> None:
        wait(self._communicator.Iallreduce(self._mpi.IN_PLACE, buffer, self._ops[op]))

    def reduce(self, buffer: RealArray, op: str, root: int) -> None:
        """Only `root` gets the result."""
        buffers = (
            (self._mpi.IN_PLACE, buffer) if self._communicator.rank == root else (buffer, None)
        )
        wait(self._communicator.Ireduce(*buffers, self._ops[op], root))

    def broadcast(self, buffer: RealArray, root: int) -> None:
        wait(self._communicator.Ibcast(buffer.view(np.uint8), root))


class Group:
    """The ranks of an MPI communicator."""

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._communicator = communicator
        self._on_host = HostGroup(mpi, communicator)

    @cached_property
    def _on_gpu(self) -> NcclGroup:
        return NcclGroup(self._communicator)

    def holding(self, buffer: RealArray) -> HostGroup | NcclGroup:
        return self._on_host if type(buffer) is np.ndarray else self._on_gpu

    def gather(self, item: Any) -> list[Any]:
        return list(self._communicator.allgather(item))


class Topology:
    """The groups of all ranks, of this host's, and of each host's first (None on the others)."""

    def __init__(self, mpi: Any, world: Any) -> None:
        host = world.Split_type(mpi.COMM_TYPE_SHARED, world.rank)
        leaders = world.Split(mpi.UNDEFINED if host.rank else 0, world.rank)
        self.world, self.host = Group(mpi, world), Group(mpi, host)
        self.leaders = None if host.rank else Group(mpi, leaders)


def _all_reduce(topology: Topology, buffer: RealArray, op: str) -> None:
    topology.world.holding(buffer).all_reduce(buffer, op)


def _parameter_server(topology: Topology, buffer: RealArray, op: str) -> None:
    world = topology.world.holding(buffer)
    world.reduce(buffer, op, 0)
    world.broadcast(buffer, 0)


def _hierarchical(topology: Topology, buffer: RealArray, op: str) -> None:
    host = topology.host.holding(buffer)
    host.reduce(buffer, op, 0)
    if topology.leaders:
        topology.leaders.holding(buffer).all_reduce(buffer, op)
    host.broadcast(buffer, 0)


STRATEGIES: dict[str, Callable[[Topology, RealArray, str], None]] = {
    "all_reduce": _all_reduce,
    "parameter_server": _parameter_server,
    "hierarchical": _hierarchical,
}
