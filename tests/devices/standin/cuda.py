"""Stands in for `cupy.cuda`: two devices, whose memory is the host's."""

import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

DEVICE_COUNT = 2
TOTAL_MEMORY = 1 << 34


@dataclass
class Traffic:
    """How often the host has waited for a device, and how many bytes it has sent to one."""

    synchronisations: int = 0
    uploaded_bytes: int = 0


traffic = Traffic()


class _State(threading.local):
    device = 0
    left = ()


_state = _State()
_used = [0] * DEVICE_COUNT
_reserved = [0] * DEVICE_COUNT


class CUDARuntimeError(RuntimeError):
    pass


def _wait():
    traffic.synchronisations += 1


class Device:
    def __init__(self, device=None):
        self.id = _state.device if device is None else int(device)

    def use(self):
        if not 0 <= self.id < DEVICE_COUNT:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _state.device = self.id
        return self

    def __enter__(self):
        before = _state.device
        self.use()
        _state.left += (before,)
        return self

    def __exit__(self, *exception):
        _state.device, _state.left = _state.left[-1], _state.left[:-1]

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __int__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def synchronize(self):
        _wait()

    @property
    def mem_info(self):
        return TOTAL_MEMORY - _reserved[self.id], TOTAL_MEMORY

    @property
    def compute_capability(self):
        return "90"

    @property
    def attributes(self):
        return {"MultiProcessorCount": 4, "WarpSize": 32, "MaxThreadsPerBlock": 1024}


def _release(device, size):
    _used[device] -= size


class Memory:
    """An allocation on the current device. It keeps `owner`, a NumPy array, alive."""

    def __init__(self, owner):
        self._owner, self.device_id, self.size = owner, _state.device, owner.nbytes
        _used[self.device_id] += self.size
        _reserved[self.device_id] = max(_reserved[self.device_id], _used[self.device_id])
        self.ptr = owner.ctypes.data
        weakref.finalize(self, _release, self.device_id, self.size)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    @property
    def device(self):
        return Device(self.device_id)

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class MemoryPool:
    """Like CuPy's, it speaks of the current device."""

    def used_bytes(self):
        return _used[_state.device]

    def total_bytes(self):
        return _reserved[_state.device]

    def free_bytes(self):
        return self.total_bytes() - self.used_bytes()


def get_current_stream():
    return SimpleNamespace(ptr=0, synchronize=_wait)


def _properties(device):
    return {
        "name": b"Stand-in %d" % device,
        "totalGlobalMem": TOTAL_MEMORY,
        "major": 9,
        "minor": 0,
        "multiProcessorCount": 4,
        "warpSize": 32,
    }


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDevice=lambda: _state.device,
    getDeviceCount=lambda: DEVICE_COUNT,
    getDeviceProperties=_properties,
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
)
