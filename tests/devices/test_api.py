"""Finding devices and moving arrays, with a GPU and without."""

import json
import sys

import numpy as np
import pytest

import fnad
from fnad.errors import DeviceError, UnsupportedError
from tests.devices.checks import fetched
from tests.devices.standin import traffic
from tests.oracles import assert_same, normal

X = normal(2, 3)


class Foreign:
    """Another library's array, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_without_cupy_there_is_the_cpu(no_cupy):
    (cpu,) = fnad.devices()
    assert (str(cpu), cpu.kind, cpu.warp_size) == ("cpu", "cpu", None)
    assert cpu.name and 0 < cpu.free_memory <= cpu.total_memory
    assert fnad.device_put(X) is fnad.device_put(X, "auto") is fnad.device_put(X, cpu) is X
    assert fnad.synchronize() is None
    info = json.loads(json.dumps(fnad.backend_info()))
    assert (info["default_device"], info["cupy"], info["numpy"]) == ("cpu", None, np.__version__)
    assert "not installed" in info["gpu_unavailable"]


def test_without_a_gpu_moving_can_be_compiled(no_cupy):
    assert_same(fnad.jit(fnad.grad(lambda x: fnad.device_put(x * x, "auto").sum()))(X), 2 * X)


def test_the_memory_of_the_cpu_is_measured():
    before = fnad.memory_stats("cpu")["allocated"]
    held = np.ones(2**23)
    assert fnad.memory_stats("cpu")["allocated"] - before > held.nbytes / 2


@pytest.mark.parametrize(
    "ask",
    [
        lambda d: fnad.device_put(X, d),
        fnad.default_device,
        fnad.devices,
        fnad.memory_stats,
        fnad.synchronize,
    ],
)
def test_a_missing_or_unknown_device_says_why(no_cupy, ask):
    with pytest.raises(DeviceError, match=r"CuPy is not installed.*fnad\[cuda13\]"):
        ask("gpu")
    for name in ("tpu", "gpu:-1", "cuda:0", 0):
        with pytest.raises(DeviceError, match='Use "cpu", "gpu"'):
            ask(name)


def test_readings(cupy):
    *gpus, cpu = fnad.devices()
    assert gpus == fnad.devices("gpu") and [cpu] == fnad.devices("cpu")
    assert list(map(str, gpus)) == [f"gpu:{i}" for i in range(cupy.cuda.runtime.getDeviceCount())]
    for gpu in gpus:
        assert isinstance(gpu.name, str) and 0 < gpu.free_memory <= gpu.total_memory
        assert gpu.compute_capability >= (5, 0) and gpu.multiprocessors and gpu.warp_size == 32
    assert json.loads(json.dumps(fnad.backend_info()))["gpu_unavailable"] is None
    with pytest.raises(DeviceError, match=f'the last GPU is "{gpus[-1]}"'):
        fnad.device_put(X, f"gpu:{len(gpus)}")


def test_a_pytree_goes_there_and_back(cupy):
    arrays = [X, X.T, np.broadcast_to(X, (2, 2, 3)), np.float32(2), X[:0], np.array([True])]
    there = fnad.device_put({"arrays": arrays, "rate": 0.5, "name": "run", "none": None}, "auto")
    assert_same(fetched(there["arrays"]), arrays)
    assert 0 not in there["arrays"][2].strides
    assert fnad.device_put(there)["arrays"][0] is there["arrays"][0]
    back = fnad.device_get(there)
    assert list(back.items())[1:] == [("rate", 0.5), ("name", "run"), ("none", None)]
    assert type(back["arrays"][3]) is np.float32


def test_between_gpus(stand_in):
    assert_same(fetched(fnad.device_put(fnad.device_put(X, "gpu:1"), "gpu:0"), 0), X)


def test_dlpack_arrays_come_in_without_a_copy(cupy):
    assert np.shares_memory(fnad.device_put(Foreign(X), "cpu"), X)
    there = fnad.device_put(Foreign(X), "gpu")
    assert_same(fetched(there), X)
    assert fnad.device_put(Foreign(there), "gpu").data.ptr == there.data.ptr


def test_moves_are_differentiated_and_batched(stand_in):
    def pipeline(x):
        first = np.sin(fnad.device_put(x, "gpu:1"))
        return np.sum(fnad.device_get(fnad.device_put(first, "gpu:0") ** 2) * x)

    plain = lambda x: np.sum(np.sin(x) ** 2 * x)
    for transform in (fnad.grad, fnad.jacfwd, fnad.vmap, fnad.hessian):
        assert_same(transform(pipeline)(X), transform(plain)(X))
    with pytest.raises(UnsupportedError, match="Move the arguments before the call"):
        fnad.jit(pipeline)(X)


def test_default_device(stand_in):
    with fnad.default_device("gpu:1") as device:
        assert str(device) == "gpu:1"
        assert fnad.device_put(X).device.id == stand_in.zeros(1).device.id == 1
        with fnad.default_device("cpu"):
            assert fnad.device_put(X) is X
        assert fnad.backend_info()["default_device"] == "gpu:1"
    assert fnad.device_put(X).device.id == 0


def test_the_memory_of_a_gpu_is_measured(cupy):
    held = fnad.device_put(normal(2**17), "gpu")
    full, size = fnad.memory_stats("gpu"), held.nbytes
    del held
    freed = fnad.memory_stats("gpu")
    assert full["allocated"] - freed["allocated"] >= size <= freed["cached"]
    assert full["reserved"] == freed["reserved"] == freed["allocated"] + freed["cached"]


def test_released_memory_leaves_its_peak(cupy):
    size = fnad.device_put(normal(2**20), "gpu").nbytes
    fnad.release_memory("gpu")
    stats = fnad.memory_stats("gpu")
    assert stats["cached"] < size <= stats["peak"] - stats["allocated"]


def test_a_limit_on_memory_holds_until_it_is_lifted(cupy):
    x = normal(2**20)
    fnad.release_memory("gpu")
    fnad.set_memory_limit(fnad.memory_stats("gpu")["reserved"] + x.nbytes // 2, "gpu")
    try:
        with pytest.raises(MemoryError):
            fnad.device_put(x, "gpu")
    finally:
        fnad.set_memory_limit(None, "gpu")
    assert_same(fetched(fnad.device_put(x, "gpu")), x)


@pytest.mark.parametrize("limit", [0, -1, 0.5, "1 GB"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(fnad.errors.ArgumentError, match="positive integer"):
        fnad.set_memory_limit(limit, "cpu")


def test_the_memory_of_the_cpu_is_released_but_not_limited():
    @fnad.jit
    def with_scratch(x):
        return np.cumsum(np.outer(x, x).ravel())[::-1].cumsum()[-1]

    want = with_scratch(np.ones(2500))
    with_scratch(np.ones(2500))  # Large scratch memory is kept from the second call on.
    held = fnad.memory_stats("cpu")
    fnad.release_memory("cpu")
    released = fnad.memory_stats("cpu")
    assert held["allocated"] - released["allocated"] > 40e6
    assert released["peak"] - released["allocated"] > 40e6
    assert with_scratch(np.ones(2500)) == want
    with pytest.raises(fnad.errors.DeviceError, match="ulimit"):
        fnad.set_memory_limit(2**30, "cpu")


def test_synchronize_waits_for_gpus(stand_in):
    before = traffic.synchronisations
    fnad.synchronize("cpu")
    assert traffic.synchronisations == before
    fnad.synchronize("gpu:1")
    assert traffic.synchronisations == before + 1
    fnad.synchronize()
    assert traffic.synchronisations == before + 2
