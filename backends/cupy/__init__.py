"""The CuPy backend. Its devices are NVIDIA's GPUs, for which programs are compiled to CUDA."""

from __future__ import annotations

import importlib
import sys
from contextlib import AbstractContextManager
from typing import Any

from fnad.backends.protocol import Backend, Device, DeviceReadings, Donations, Executable
from fnad.core.backend import Kernels
from fnad.core.program import Program
from fnad.core.types import RealArray

_INSTALL = 'Install it with pip install "fnad[cuda13]", or "fnad[cuda12]" for CUDA 12.'
_HARDWARE = "It needs an NVIDIA GPU, and a driver for the version of CUDA that CuPy was built for."


class CupyBackend(Backend):
    """Every program makes one, so CuPy and the modules of this folder are imported on use."""

    kind, library = "gpu", "cupy"
    dlpack_types = (2, 13)  # A GPU's own memory, and managed memory.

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

    def memory(self, number: int) -> tuple[int, int]:
        """The bytes of CuPy's memory pool."""
        pool = self.xp.get_default_memory_pool()
        with self.selected(number):
            return pool.used_bytes(), pool.free_bytes()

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
