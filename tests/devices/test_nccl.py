"""The calls of NCCL, on one GPU. A group of one rank gives back what it is given."""

from types import SimpleNamespace

import numpy as np
import pytest

from fnad.backends.mpi.nccl import NcclGroup
from tests.devices.checks import fetched, on_gpu


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int64"])
def test_a_group_of_one(real_gpu, dtype):
    if not pytest.importorskip("cupy.cuda.nccl").available:
        pytest.skip("NCCL is not installed")
    group = NcclGroup(SimpleNamespace(rank=0, size=1, bcast=lambda name: name))
    buffer = on_gpu(want := np.arange(5).astype(dtype))
    group.all_reduce(buffer, "sum")
    group.reduce(buffer, "max", 0)
    group.broadcast(buffer, 0)
    assert np.array_equal(fetched(buffer), want)
