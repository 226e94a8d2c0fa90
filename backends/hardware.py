"""What the operating system and CuPy report of this machine's devices."""

from __future__ import annotations

import importlib
import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import psutil

from fnad.backends.placement import device_name

_INSTALL = 'Install it with pip install "fnad[cuda13]", or "fnad[cuda12]" for CUDA 12.'


@dataclass(frozen=True)
class Device:
    """The readings of a device. Sizes are in bytes, and the last three are None for the CPU."""

    kind: str
    index: int
    name: str
    total_memory: int
    free_memory: int = field(compare=False)
    compute_capability: tuple[int, int] | None = None
    multiprocessors: int | None = None
    warp_size: int | None = None

    def __str__(self) -> str:
        return device_name(self.index if self.kind == "gpu" else None)


def cupy() -> Any:
    return importlib.import_module("cupy")


def _survey() -> tuple[int, str]:
    """How many GPUs there are, and what it means if there are none."""
    try:
        runtime = cupy().cuda.runtime
    except ImportError as error:
        if error.name == "cupy":
            return 0, f"CuPy is not installed. {_INSTALL}"
        return 0, f"CuPy could not be imported ({str(error).strip()}). {_INSTALL}"
    cure = "It needs an NVIDIA GPU, and a driver for the version of CUDA that CuPy was built for."
    try:
        return runtime.getDeviceCount(), f"CuPy finds no GPU. {cure}"
    except RuntimeError as error:
        return 0, f"CuPy finds no GPU ({error}). {cure}"


def gpu_count() -> int:
    return _survey()[0]


def why_no_gpu() -> str:
    return _survey()[1]


def current_gpu() -> int:
    return int(cupy().cuda.runtime.getDevice())


def selected(gpu: int | None) -> AbstractContextManager[Any]:
    """A block in which CuPy's current device is `gpu`, if that is one."""
    return nullcontext() if gpu is None else cupy().cuda.Device(gpu)


def read(gpu: int | None) -> Device:
    if gpu is None:
        memory = psutil.virtual_memory()
        return Device("cpu", 0, _processor_name(), memory.total, memory.available)
    properties = cupy().cuda.runtime.getDeviceProperties(gpu)
    free, total = cupy().cuda.Device(gpu).mem_info
    return Device(
        "gpu",
        gpu,
        properties["name"].decode(),
        total,
        free,
        (properties["major"], properties["minor"]),
        properties["multiProcessorCount"],
        properties["warpSize"],
    )


def _processor_name() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(x.split(":", 1)[1].strip() for x in lines if x.startswith("model name"))
    except (OSError, StopIteration):
        return platform.processor() or platform.machine()


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def pool_bytes(gpu: int) -> tuple[int, int]:
    """The bytes of CuPy's memory pool on `gpu` that are in use, and that are free."""
    pool = cupy().get_default_memory_pool()
    with selected(gpu):
        return pool.used_bytes(), pool.free_bytes()


def cuda_versions() -> dict[str, Any]:
    """Those that cannot be read are None."""
    versions = dict.fromkeys(["cupy", "cuda_driver", "cuda_runtime"])
    try:
        versions["cupy"] = cupy().__version__
    except ImportError:
        return versions
    if gpu_count():
        runtime = cupy().cuda.runtime
        versions.update(
            cuda_driver=runtime.driverGetVersion(), cuda_runtime=runtime.runtimeGetVersion()
        )
    return versions
