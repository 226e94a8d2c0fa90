"""Finding devices, and moving arrays between them."""

from __future__ import annotations

import copy
import dataclasses
import numbers
import platform
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import fnad
from fnad.backends.placement import device_of, moved, transferred
from fnad.backends.protocol import Device, DeviceReadings
from fnad.backends.registry import (
    ACCELERATORS,
    CPU,
    device_named,
    devices_of,
    is_on_device,
)
from fnad.core import trees
from fnad.core.errors import ArgumentError, UnsupportedError
from fnad.core.source import at_user_line
from fnad.core.tracing import context
from fnad.core.trees import Tree
from fnad.core.types import PYTHON_SCALARS
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import is_traced, read
from fnad.numpy.handles.handle import current_value
from fnad.numpy.handles.plain import to_plain
from fnad.transforms.boundary import form_of, is_array_like, outgoing
from fnad.transforms.sparse_matrices import is_any_sparse, is_sparse, moved_sparse, with_data

DeviceLike = str | DeviceReadings | None

_default: ContextVar[str] = ContextVar("default_device", default="auto")


def _meant(device: DeviceLike) -> Device:
    return device_named(_default.get() if device is None else str(device))


def _accelerators() -> list[Device]:
    return [device for backend in ACCELERATORS.values() for device in devices_of(backend)]


def devices(kind: str | None = None) -> list[DeviceReadings]:
    """Fresh readings of the GPUs and then the CPU, which is always there, or only of one `kind`.

    Each has `kind` ("cpu" or "gpu"), `index`, `name`, and `total_memory` and `free_memory` in
    bytes. A GPU also has `compute_capability`, `multiprocessors` and `warp_size`. Such an object
    can stand for its device's name, which `str` gives.
    """
    if kind is None:
        found = [*_accelerators(), CPU]
    else:
        named = _meant(kind)
        found = devices_of(named.backend) if kind == named.backend.kind else [named]
    return [backend.readings(number) for backend, number in found]


def device_put(
    x: Tree,
    device: DeviceLike = None,
    *,
    src: DeviceLike = None,
    donate: bool = False,
    may_alias: bool | None = None,
) -> Tree:
    """The pytree `x` with its arrays on `device`, or else on the default device.

    Arrays and sparse matrices on a GPU are CuPy's, and those on the CPU are NumPy's and SciPy's.
    One that is there already is not copied, even if it comes from another library through DLPack.
    Python numbers and other leaves stay as they are. It can be differentiated and batched, but not
    compiled.

    With `may_alias=False` every array is copied. JAX's hints `src` and `donate` change nothing.
    """
    target = _meant(device)
    leaves, structure = trees.flatten_in_order(x)
    placed = [_put(leaf, target) for leaf in leaves]
    if may_alias is False:
        placed = [copy.copy(leaf) if is_array_like(leaf) else leaf for leaf in placed]
    return structure.unflatten(placed)


def device_get(x: Tree) -> Tree:
    """The pytree `x` with NumPy arrays in place of those on a GPU, which the host waits for."""
    return device_put(x, "cpu")


def _put(leaf: Any, device: Device) -> Any:
    if isinstance(leaf, Array):
        return _put_traced(leaf, device)
    if is_sparse(leaf) and isinstance(leaf.data, Array):
        return with_data(leaf, _put_traced(leaf.data, device))
    if is_any_sparse(leaf):
        return moved_sparse(leaf, device)
    is_ours = CPU.backend.owns(type(leaf)) or is_on_device(leaf)
    if not is_ours and hasattr(type(leaf), "__dlpack__"):
        leaf = _from_dlpack(leaf)
    if type(leaf) in PYTHON_SCALARS or not is_array_like(leaf) or device_of(leaf) == device:
        return leaf
    array = moved(to_plain(leaf), device)
    if device == CPU:
        return array if array.shape else array[()]
    return outgoing([array])[0]


def _from_dlpack(exporter: Any) -> Any:
    place, number = exporter.__dlpack_device__()
    kinds = [backend.kind for backend in ACCELERATORS.values() if place in backend.dlpack_types]
    device = device_named(f"{kinds[0]}:{number}") if kinds else CPU
    with device.selected():
        return device.backend.xp.from_dlpack(exporter)


def _put_traced(leaf: Array, device: Device) -> Any:
    if context.trace.staged and is_traced(leaf):
        if not _accelerators():
            return leaf
        problem = "An array cannot be moved inside jit, a loop or a branch: they run on one device."
        raise UnsupportedError(at_user_line(problem, "Move the arguments before the call."))
    if device_of(current_value(leaf)) == device:
        return leaf
    value = transferred(read(leaf), device) if is_traced(leaf) else moved(read(leaf), device)
    return outgoing([value], [form_of(leaf)])[0]


class default_device:
    """A block in which `device` is the one that is meant where none is named.

    That is so for `device_put`, `memory_stats` and `synchronize`, and for CuPy's own functions.
    Outside any block the default is "auto". `with` gives the device's readings. Arrays that exist
    stay where they are, and computation still follows them.
    """

    def __init__(self, device: DeviceLike) -> None:
        self._device = _meant(device)
        self._exit = ExitStack()

    def __enter__(self) -> DeviceReadings:
        readings = self._device.backend.readings(self._device.number)
        self._exit.enter_context(self._device.selected())
        self._exit.callback(_default.reset, _default.set(str(self._device)))
        return readings

    def __exit__(self, *exception: object) -> None:
        self._exit.close()


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """The bytes that this process holds on `device`, or else on the default device.

    `allocated` are in use, `cached` are kept for later arrays, `reserved` is their sum, and `peak`
    is the most that has been reserved. For a GPU these come from CuPy's memory pool. For the CPU
    they are of the resident memory of the process, in which a cache cannot be told apart.
    """
    backend, number = _meant(device)
    use = backend.memory(number)
    return use._asdict() | {"reserved": use.allocated + use.cached}


def release_memory(device: DeviceLike = None) -> None:
    """Give back the memory that is kept for later use on `device`, or else on the default device.

    Arrays stay as they are. Later calls take their memory anew, which is slower.
    """
    backend, number = _meant(device)
    backend.release_memory(number)


def set_memory_limit(nbytes: int | None, device: DeviceLike = None) -> None:
    """Let this process reserve at most `nbytes` on a GPU, or else on the default device.

    An allocation beyond that raises a `MemoryError`. None lifts the limit.
    """
    if nbytes is not None and not (isinstance(nbytes, numbers.Integral) and nbytes > 0):
        raise ArgumentError(
            f"A memory limit is a positive integer of bytes or None, not {nbytes!r}."
        )
    backend, number = _meant(device)
    backend.limit_memory(number, nbytes and int(nbytes))


def synchronize(device: DeviceLike = None) -> None:
    """Wait until `device` has done the work given to it, or else the default device.

    Work on a GPU is queued, so call this before reading a clock. For the CPU it returns at once.
    """
    _meant(device).synchronize()


def backend_info() -> dict[str, Any]:
    """Versions and devices as plain data, for a log or a bug report.

    `gpu_unavailable` says why no GPU can be used, and is None if one can.
    """
    info = {
        "default_device": str(_meant(None)),
        "devices": [dataclasses.asdict(device) for device in devices()],
        "python": platform.python_version(),
        "fnad": fnad.__version__,
        **CPU.backend.versions(),
    }
    for backend in ACCELERATORS.values():
        reason = None if backend.device_count() else backend.why_no_device()
        info |= {**backend.versions(), f"{backend.kind}_unavailable": reason}
    return info
