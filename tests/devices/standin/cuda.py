"""Stands in for `cupy.cuda`: two devices, whose memory is the host's."""

import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

DEVICE_COUNT = 2
TOTAL_MEMORY = 1 << 34


@dataclass
class Traffic:
    """How often the host has waited for a device, and the bytes sent to one or copied there."""

    synchronisations: int = 0
    uploaded_bytes: int = 0
    copied_bytes: int = 0


traffic = Traffic()


class _State(threading.local):
    device = 0
    left = ()
    stream = None


_state = _State()
_used = [0] * DEVICE_COUNT
_reserved = [0] * DEVICE_COUNT
_limits = [0] * DEVICE_COUNT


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
        if 0 < _limits[self.device_id] < _used[self.device_id] + self.size:
            raise MemoryError(f"Out of memory allocating {self.size:,} bytes")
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

    def free_all_blocks(self):
        _reserved[_state.device] = self.used_bytes()

    def set_limit(self, size=None):
        _limits[_state.device] = size


class Stream:
    """It puts its work off until something waits for it, so a missing wait gives a wrong result.

    Only kernels of our own and matrix products are queued. The default stream does all at once.
    """

    def __init__(self, *, non_blocking=False):
        self.ptr, self._queue, self._done = 0, [], 0

    def __enter__(self):
        self._outer, _state.stream = _state.stream, self
        return self

    def __exit__(self, *exception):
        _state.stream = self._outer

    def _add(self, work):
        self._queue.append(work)
        if self is _DEFAULT_STREAM:
            self._queue.pop()()

    def _work_up_to(self, count):
        while self._done < count:
            self._done += 1
            self._queue[self._done - 1]()

    def record(self):
        return self, len(self._queue)

    def wait_event(self, event):
        self._add(lambda: event[0]._work_up_to(event[1]))

    def synchronize(self):
        self._work_up_to(len(self._queue))
        _wait()


_DEFAULT_STREAM = Stream()


def get_current_stream():
    return _state.stream or _DEFAULT_STREAM


def _enqueue(work):
    get_current_stream()._add(work)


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
