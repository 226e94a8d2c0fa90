"""The NumPy backend. Its one device is the host, for which programs are compiled by LLVM."""

from __future__ import annotations

import platform
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from fnad.backends.numpy.allocator import keep_freed_memory
from fnad.backends.numpy.kernels import KERNELS
from fnad.backends.protocol import Backend, DeviceReadings, Donations, Executable, MemoryUse
from fnad.core.backend import HOST, Kernels
from fnad.core.errors import DeviceError
from fnad.core.program import Program
from fnad.core.types import RealArray

keep_freed_memory()
HOST.update(KERNELS)


class NumpyBackend(Backend):
    """What is slow to import, such as LLVM, is imported by the method that needs it."""

    kind, library, dlpack_types = "cpu", "numpy", (1,)
    xp = np

    def owns(self, cls: type) -> bool:
        return issubclass(cls, np.ndarray | np.generic)

    def number_of(self, array: RealArray) -> int:
        return 0

    def put(self, array: RealArray, number: int) -> RealArray:
        return array

    def to_host(self, array: RealArray) -> RealArray:
        return array

    def kernels(self) -> Kernels:
        return HOST

    def compile(self, program: Program, number: int, donations: Donations) -> Executable:
        from fnad.backends.llvm.executable import NativeExecutable

        return NativeExecutable(program, donations=donations)

    def device_count(self) -> int:
        return 1

    def why_no_device(self) -> str:
        return ""

    def current_number(self) -> int:
        return 0

    def selected(self, number: int) -> AbstractContextManager[object]:
        return nullcontext()

    def synchronize(self, number: int) -> None:
        """NumPy has finished its work by the time that it returns."""

    def readings(self, number: int) -> DeviceReadings:
        import psutil

        memory = psutil.virtual_memory()
        return DeviceReadings(self.kind, number, _processor_name(), memory.total, memory.available)

    def memory(self, number: int) -> MemoryUse:
        """The resident memory of the process, in which a cache cannot be told apart."""
        import psutil

        from fnad.backends.llvm.runtime.system import peak_resident_bytes

        resident = psutil.Process().memory_info().rss
        return MemoryUse(resident, 0, max(resident, peak_resident_bytes()))

    def release_memory(self, number: int) -> None:
        from fnad.backends.llvm.runtime.launcher import release_spare_memory

        release_spare_memory()

    def limit_memory(self, number: int, nbytes: int | None) -> None:
        if nbytes is not None:
            raise DeviceError(
                "Only a GPU's memory can be limited, as NumPy takes its own from the system."
                " Limit the whole process there, as with `ulimit -v` or a job's settings."
            )

    def versions(self) -> dict[str, Any]:
        from importlib.metadata import version

        return {name: version(name) for name in ("numpy", "scipy", "llvmlite")}


def _processor_name() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(x.split(":", 1)[1].strip() for x in lines if x.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()
