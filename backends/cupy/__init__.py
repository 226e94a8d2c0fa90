"""The CuPy backend. Its devices are NVIDIA's GPUs, for which programs are compiled to CUDA."""

from __future__ import annotations

import importlib
import sys
from contextlib import AbstractContextManager
from typing import Any

from fnad.backends.protocol import Backend, Device, DeviceReadings, Donations, Executable, MemoryUse
from fnad.core.backend import Kernels
from fnad.core.program import Program
from fnad.core.types import RealArray

_INSTALL = 'Install it with pip install "fnad[cuda13]", or "fnad[cuda12]" for CUDA 12.'
_HARDWARE = "It needs an NVIDIA GPU, and a driver for the version of CUDA that CuPy was built for."


class CupyBackend(Backend):
    """Every program makes one, so CuPy and the modules of this folder are imported on use."""

    kind, library = "gpu", "cupy"
    dlpack_types = (2, 13)  # A GPU's own memory, and managed memory.
    sparse_library = "cupyx.scipy.sparse"

    def __init__(self) -> None:
        self._peaks: dict[int, int] = {}

    @property
    def xp(self) -> Any:
        return importlib.import_module("cupy")

    def owns(self, cls: type) -> bool:
        return cls is getattr(sys.modules.get("cupy"), "ndarray", None)

    def number_of(self, array: RealArray) -> int:
        return int(array.device.id)

    def put(self, array: RealArray, number: int) -> RealArray:
        from fnad.backends.cupy.adapters import here

        with self.selected(number):
            # CuPy makes a copy on the current device.
            return array.copy() if self.owns(type(array)) else here(self.xp, array)

    def to_host(self, array: RealArray) -> RealArray:
        return array.get()

    def put_sparse(self, matrix: Any, number: int) -> Any:
        library = importlib.import_module(self.sparse_library)
        if not hasattr(library, type(matrix).__name__):
            matrix = matrix.tocsr()
        with self.selected(number):
            return getattr(library, type(matrix).__name__)(matrix)

    def kernels(self) -> Kernels:
        from fnad.backends.cupy.kernels import CupyKernels

        return CupyKernels(self.xp)

    def compile(self, program: Program, number: int, donations: Donations) -> Executable:
        from fnad.backends.cupy.compiled import PinnedExecutable

        return PinnedExecutable(program, Device(self, number))

    def device_count(self) -> int:
        return self._survey()[0]

    def why_no_device(self) -> str:
        return self._survey()[1]

    def _survey(self) -> tuple[int, str]:
        """How many GPUs there are, and what it means if there are none."""
        try:
            runtime = self.xp.cuda.runtime
        except ImportError as error:
            if error.name == "cupy":
                return 0, f"CuPy is not installed. {_INSTALL}"
            return 0, f"CuPy could not be imported ({str(error).strip()}). {_INSTALL}"
        try:
            return runtime.getDeviceCount(), f"CuPy finds no GPU. {_HARDWARE}"
        except RuntimeError as error:
            return 0, f"CuPy finds no GPU ({error}). {_HARDWARE}"

    def current_number(self) -> int:
        return int(self.xp.cuda.runtime.getDevice())

    def selected(self, number: int) -> AbstractContextManager[object]:
        device: AbstractContextManager[object] = self.xp.cuda.Device(number)
        return device

    def synchronize(self, number: int) -> None:
        self.xp.cuda.Device(number).synchronize()

    def readings(self, number: int) -> DeviceReadings:
        properties = self.xp.cuda.runtime.getDeviceProperties(number)
        free, total = self.xp.cuda.Device(number).mem_info
        return DeviceReadings(
            self.kind,
            number,
            properties["name"].decode(),
            total,
            free,
            (properties["major"], properties["minor"]),
            properties["multiProcessorCount"],
            properties["warpSize"],
        )

    def memory(self, number: int) -> MemoryUse:
        """The bytes of CuPy's pool. It notes no peak, but only grows until it is emptied."""
        pool = self.xp.get_default_memory_pool()
        with self.selected(number):
            self._peaks[number] = max(self._peaks.get(number, 0), pool.total_bytes())
            return MemoryUse(pool.used_bytes(), pool.free_bytes(), self._peaks[number])

    def release_memory(self, number: int) -> None:
        self.memory(number)  # To note the peak.
        with self.selected(number):
            self.xp.get_default_memory_pool().free_all_blocks()

    def limit_memory(self, number: int, nbytes: int | None) -> None:
        with self.selected(number):
            self.xp.get_default_memory_pool().set_limit(size=nbytes or 0)

    def versions(self) -> dict[str, Any]:
        versions = dict.fromkeys(["cupy", "cuda_driver", "cuda_runtime"])
        try:
            versions["cupy"] = self.xp.__version__
        except ImportError:
            return versions
        if self.device_count():
            versions["cuda_driver"] = self.xp.cuda.runtime.driverGetVersion()
            versions["cuda_runtime"] = self.xp.cuda.runtime.runtimeGetVersion()
        return versions
