"""Combines CuPy arrays through NCCL, on the current stream and without waiting for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import DistributedError, DtypeError
from fnad.core.types import RealArray, real_dtype

DATA_TYPES = {
    "float32": "NCCL_FLOAT32",
    "float64": "NCCL_FLOAT64",
    "int64": "NCCL_INT64",
    "uint8": "NCCL_UINT8",
}
OPS = {"sum": "NCCL_SUM", "max": "NCCL_MAX"}


class NcclGroup:
    """`HostGroup` for GPU arrays. A rank keeps to the device of the first array that it sends."""

    def __init__(self, ranks: Any) -> None:
        import cupy
        from cupy.cuda import nccl

        if not nccl.available:
            raise DistributedError(
                "Collectives on GPU arrays need NCCL: pip install nvidia-nccl-cu13 (or -cu12)."
            )
        self._cuda, self._nccl, self._ranks = cupy.cuda, nccl, ranks
        self._communicator: Any = None
        self._device: int | None = None

    def all_reduce(self, buffer: RealArray, op: str) -> None:
        self._run("allReduce", _as_real(buffer), getattr(self._nccl, OPS[op]))

    def reduce(self, buffer: RealArray, op: str, root: int) -> None:
        self._run("reduce", _as_real(buffer), getattr(self._nccl, OPS[op]), root)

    def broadcast(self, buffer: RealArray, root: int) -> None:
        self._run("broadcast", buffer.view(np.uint8), root)

    def _run(self, method: str, buffer: RealArray, *options: int) -> None:
        if buffer.dtype.name not in DATA_TYPES:
            raise DtypeError(f"NCCL cannot combine {buffer.dtype}.")
        data_type, address = getattr(self._nccl, DATA_TYPES[buffer.dtype.name]), buffer.data.ptr
        with buffer.device:
            run = getattr(self._connected(buffer.device.id), method)
            stream = self._cuda.get_current_stream().ptr
            run(address, address, buffer.size, data_type, *options, stream)

    def _connected(self, device: int) -> Any:
        if self._communicator is None:
            ranks = self._ranks
            name = ranks.bcast(None if ranks.rank else self._nccl.get_unique_id())
            self._communicator = self._nccl.NcclCommunicator(ranks.size, name, ranks.rank)
            self._device = device
        if device != self._device:
            raise DistributedError(
                f"This rank has used gpu:{self._device}, but now has an array on gpu:{device}."
                " Run one process for each GPU, and move its arrays there with fnad.device_put."
            )
        return self._communicator


def _as_real(buffer: RealArray) -> RealArray:
    """NCCL has no complex numbers, but their parts add separately."""
    return buffer.view(real_dtype(buffer.dtype))
