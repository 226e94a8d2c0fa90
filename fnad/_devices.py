"""Finding devices, and moving arrays between them."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import platform
import re
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import numpy as np

from fnad.backends import hardware
from fnad.backends.hardware import Device
from fnad.backends.placement import device_name, gpu_of, moved, transfer
from fnad.core import trees
from fnad.core.backend import is_on_device
from fnad.core.errors import DeviceError, UnsupportedError
from fnad.core.source import at_user_line
from fnad.core.tracing import context
from fnad.core.trees import Tree
from fnad.core.types import PYTHON_SCALARS
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import is_traced, read
from fnad.numpy.handles.plain import to_plain
from fnad.transforms.boundary import form_of, is_array_like, outgoing

DeviceLike = str | Device | None

# What DLPack calls the memory of a GPU: its own, and managed.
_DLPACK_GPU = (2, 13)

_default: ContextVar[str] = ContextVar("default_device", default="auto")


def _number(device: DeviceLike) -> int | None:
    """The number of the GPU that `device` names, which is checked to exist. None is the CPU."""
    name = _default.get() if device is None else str(device)
    if name == "cpu" or (name == "auto" and not hardware.gpu_count()):
        return None
    if not (match := re.fullmatch(r"auto|gpu(?::(\d+))?", name)):
        raise DeviceError(f'There is no device {name!r}. Use "cpu", "gpu", "gpu:1" or "auto".')
    if not (count := hardware.gpu_count()):
        raise DeviceError(
            f'There is no device "{name}": {hardware.why_no_gpu()}'
            ' With "auto", the CPU is used where there is no GPU.'
        )
    gpu = hardware.current_gpu() if match[1] is None else int(match[1])
    if gpu >= count:
        raise DeviceError(f'There is no device "{name}": the last GPU is "gpu:{count - 1}".')
    return gpu


def devices(kind: str | None = None) -> list[Device]:
    """Fresh readings of the GPUs and then the CPU, which is always there, or only of one `kind`.

    Each has `kind` ("cpu" or "gpu"), `index`, `name`, and `total_memory` and `free_memory` in
    bytes. A GPU also has `compute_capability`, `multiprocessors` and `warp_size`. Such an object
    can stand for its device's name, which `str` gives.
    """
    if kind is None:
        return list(map(hardware.read, [*range(hardware.gpu_count()), None]))
    gpu = _number(kind)
    return list(map(hardware.read, range(hardware.gpu_count()) if kind == "gpu" else [gpu]))


def device_put(x: Tree, device: DeviceLike = None) -> Tree:
    """The pytree `x` with its arrays on `device`, or else on the default device.

    Arrays on a GPU are CuPy's, and those on the CPU are NumPy's. One that is there already is not
    copied, even if it comes from another library through DLPack. Python numbers and leaves that
    are not arrays stay as they are. It can be differentiated and batched, but not compiled.
    """
    gpu = _number(device)
    leaves, structure = trees.flatten_in_order(x)
    return structure.unflatten([_put(leaf, gpu) for leaf in leaves])


def device_get(x: Tree) -> Tree:
    """The pytree `x` with NumPy arrays in place of those on a GPU, which the host waits for."""
    return device_put(x, "cpu")


def _put(leaf: Any, gpu: int | None) -> Any:
    if isinstance(leaf, Array):
        return _put_traced(leaf, gpu)
    is_ours = issubclass(type(leaf), np.ndarray | np.generic) or is_on_device(leaf)
    if not is_ours and hasattr(type(leaf), "__dlpack__"):
        leaf = _from_dlpack(leaf)
    if type(leaf) in PYTHON_SCALARS or not is_array_like(leaf) or gpu_of(leaf) == gpu:
        return leaf
    array = moved(to_plain(leaf), gpu)
    if gpu is None:
        return array if array.shape else array[()]
    return outgoing([array])[0]


def _from_dlpack(exporter: Any) -> Any:
    place, index = exporter.__dlpack_device__()
    if place not in _DLPACK_GPU:
        return np.from_dlpack(exporter)
    with hardware.selected(_number(device_name(index))):
        return hardware.cupy().from_dlpack(exporter)


def _put_traced(leaf: Array, gpu: int | None) -> Any:
    if context.trace.staged and is_traced(leaf):
        if not hardware.gpu_count():
            return leaf
        problem = "An array cannot be moved inside jit, a loop or a branch: they run on one device."
        raise UnsupportedError(at_user_line(problem, "Move the arguments before the call."))
    if gpu_of(leaf._peek()) == gpu:
        return leaf
    value = transfer(read(leaf), gpu=gpu) if is_traced(leaf) else moved(read(leaf), gpu)
    return outgoing([value], [form_of(leaf)])[0]


class default_device:
    """A block in which `device` is the one that is meant where none is named.

    That is so for `device_put`, `memory_stats` and `synchronize`, and for CuPy's own functions.
    Outside any block the default is "auto". `with` gives the device's readings. Arrays that exist
    stay where they are, and computation still follows them.
    """

    def __init__(self, device: DeviceLike) -> None:
        self._gpu = _number(device)
        self._exit = ExitStack()

    def __enter__(self) -> Device:
        readings = hardware.read(self._gpu)
        self._exit.enter_context(hardware.selected(self._gpu))
        self._exit.callback(_default.reset, _default.set(device_name(self._gpu)))
        return readings

    def __exit__(self, *exception: object) -> None:
        self._exit.close()


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """The bytes that this process holds on `device`, or else on the default device.

    `allocated` are in use, `cached` are kept for later arrays, and `reserved` is their sum. For a
    GPU these come from CuPy's memory pool. For the CPU, `allocated` is the resident memory of the
    process, in which a cache cannot be told apart.
    """
    gpu = _number(device)
    allocated, cached = (hardware.resident_bytes(), 0) if gpu is None else hardware.pool_bytes(gpu)
    return {"allocated": allocated, "reserved": allocated + cached, "cached": cached}


def synchronize(device: DeviceLike = None) -> None:
    """Wait until `device` has done the work given to it, or else the default device.

    Work on a GPU is queued, so call this before reading a clock. For the CPU it returns at once.
    """
    if (gpu := _number(device)) is not None:
        hardware.cupy().cuda.Device(gpu).synchronize()


def backend_info() -> dict[str, Any]:
    """Versions and devices as plain data, for a log or a bug report.

    `gpu_unavailable` says why no GPU can be used, and is None if one can.
    """
    has_gpu = bool(hardware.gpu_count())
    libraries = ("fnad", "numpy", "scipy", "llvmlite")
    return {
        "default_device": device_name(_number(None)),
        "devices": [dataclasses.asdict(device) for device in devices()],
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in libraries},
        **hardware.cuda_versions(),
        "gpu_unavailable": None if has_gpu else hardware.why_no_gpu(),
    }
