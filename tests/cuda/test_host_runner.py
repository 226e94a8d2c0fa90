"""The host runner notices the faults that it is there to notice."""

import numpy as np
import pytest

from fnad.backends.cuda.prelude import PRELUDE
from tests.cuda.host_runner import RawModule
from tests.devices.standin import cupy

pytestmark = pytest.mark.cuda

KERNELS = """
#define MIRROR(width, barrier) { \\
    __shared__ int32 row[64]; \\
    row[threadIdx.x] = start + threadIdx.x; \\
    barrier; \\
    out[threadIdx.x] = row[threadIdx.x ^ (width - 1)]; }
extern "C" __global__ void block_barrier(int32* out, int32 start) MIRROR(64, __syncthreads())
extern "C" __global__ void warp_barrier(int32* out, int32 start) MIRROR(32, __syncwarp())
extern "C" __global__ void weak_barrier(int32* out, int32 start) MIRROR(64, __syncwarp())
extern "C" __global__ void no_barrier(int32* out, int32 start) MIRROR(32, )
extern "C" __global__ void half_a_block() { if (threadIdx.x < 32) __syncthreads(); }
extern "C" __global__ void half_a_warp() { if (threadIdx.x % 2) __shfl_xor_sync(~0u, 1, 1); }
extern "C" __global__ void __launch_bounds__(32) turns(uint32* count, uint32* out) {
    out[atomicAdd(count, 1u)] = blockIdx.x;
}
"""


def launch(name, *args, blocks=1, threads=64):
    RawModule(code=PRELUDE + KERNELS).get_function(name)((blocks,), (threads,), args)


@pytest.mark.parametrize(
    ("name", "width", "is_sound"),
    [
        ("block_barrier", 64, True),
        ("warp_barrier", 32, True),
        ("weak_barrier", 64, False),
        ("no_barrier", 32, False),
    ],
)
def test_a_missing_barrier_changes_the_result(name, width, is_sound):
    out = cupy.empty(64, np.int32)
    launch(name, out, np.int32(100))
    assert np.array_equal(out.get(), 100 + (np.arange(64) ^ width - 1)) == is_sound


@pytest.mark.parametrize("name", ["half_a_block", "half_a_warp"])
def test_a_barrier_that_some_threads_skip_raises(name):
    with pytest.raises(RuntimeError, match="different places"):
        launch(name)


def test_an_index_outside_an_argument_raises():
    with pytest.raises(RuntimeError, match="outside"):
        launch("block_barrier", cupy.empty(63, np.int32), np.int32(0))


def test_blocks_run_once_each_and_out_of_order():
    out = cupy.empty(20, np.uint32)
    launch("turns", cupy.zeros(1, np.uint32), out, blocks=20, threads=1)
    assert out.get().tolist() != sorted(out.get()) == list(range(20))


def test_arguments_must_fit_the_signature():
    out, start = cupy.empty(128, np.int32), np.int32(0)
    others = [cupy.empty(64, np.int64), out[::2], np.empty(64, np.int32)]
    for args in [(out,), (out, 0), (out, np.int64(0)), *((other, start) for other in others)]:
        with pytest.raises(TypeError):
            launch("block_barrier", *args)
    with pytest.raises(ValueError, match="64 threads"):
        launch("turns", out, out)
