"""The known backends, and how to find the one that an array or a device's name belongs to."""

from __future__ import annotations

import re

from fnad.backends.numpy import NumpyBackend
from fnad.backends.protocol import Backend, Device
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.errors import DeviceError

CPU = Device(NumpyBackend(), 0)

# All backends but the host's, by their `library`, in the order in which "auto" tries them.
ACCELERATORS: dict[str, Backend] = {}


def register(backend: Backend) -> None:
    """Make a backend's arrays and devices known."""
    ACCELERATORS[backend.library] = backend


def is_on_device(x: object) -> bool:
    """Whether `x` is an array of any backend but the host's. The first one loads its kernels."""
    cls = type(x)
    if cls.__module__ not in ACCELERATORS:
        return False
    backend = ACCELERATORS[cls.__module__]
    if cls not in DEVICE_BACKENDS and backend.owns(cls):
        DEVICE_BACKENDS.setdefault(cls, backend.kernels())
    return cls in DEVICE_BACKENDS


def device_holding(array: object) -> Device:
    """The device of an array for which `is_on_device` is true."""
    backend = ACCELERATORS[type(array).__module__]
    return Device(backend, backend.number_of(array))


def sparse_backend_of(x: object) -> Backend | None:
    """The backend, other than the host's, of which `x` is a sparse matrix."""
    package = type(x).__module__.rpartition(".")[0]
    return next((b for b in ACCELERATORS.values() if b.sparse_library == package), None)


def devices_of(backend: Backend) -> list[Device]:
    return [Device(backend, number) for number in range(backend.device_count())]


def device_named(name: str) -> Device:
    """The device that a user means by `name`, which is checked to exist."""
    if name == "cpu":
        return CPU
    if name == "auto":
        usable = (backend for backend in ACCELERATORS.values() if backend.device_count())
        return next((Device(backend, backend.current_number()) for backend in usable), CPU)
    by_kind = {backend.kind: backend for backend in ACCELERATORS.values()}
    if not (match := re.fullmatch(r"(\w+)(?::(\d+))?", name)) or match[1] not in by_kind:
        names = "".join(f', "{kind}", "{kind}:1"' for kind in by_kind)
        raise DeviceError(f'There is no device {name!r}. Use "cpu"{names} or "auto".')
    backend, noun = by_kind[match[1]], match[1].upper()
    if not (devices := devices_of(backend)):
        raise DeviceError(
            f'There is no device "{name}": {backend.why_no_device()}'
            f' With "auto", the CPU is used where there is no {noun}.'
        )
    number = backend.current_number() if match[2] is None else int(match[2])
    if number >= len(devices):
        raise DeviceError(f'There is no device "{name}": the last {noun} is "{devices[-1]}".')
    return devices[number]
