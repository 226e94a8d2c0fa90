"""Fixtures that run a test on the stand-in, and with `-m gpu` on a real GPU."""

import functools

import pytest

import fnad
from fnad.backends import execution
from fnad.backends.cupy import compiled
from fnad.core.program import all_nodes, evaluate
from fnad.transforms.control import native
from tests.devices import standin


def replaying(program, xp):
    """In place of generated kernels, which take g++ to run here: the backend's operations."""
    for node in all_nodes(program):
        for body in node.subprograms():
            body.derived[native._WRAPPED] = True  # Or a long loop would ask to be compiled again.

    def run(*args):
        return [xp.array(out) for out in evaluate(program, *map(xp.asarray, args))]

    return run


@pytest.fixture(autouse=True)
def _no_shared_code(monkeypatch):
    monkeypatch.setattr(execution, "_executables", execution.RecentlyUsed(256))


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(compiled, "CudaExecutable", replaying)
    with standin.installed() as module:
        yield module


@pytest.fixture
def stand_in_with_kernels():
    with standin.installed() as module:
        yield module


@functools.cache
def _why_no_gpu():
    return fnad.backend_info()["gpu_unavailable"]


@pytest.fixture
def real_gpu():
    if reason := _why_no_gpu():
        pytest.skip(reason)
    return pytest.importorskip("cupy")


ON_GPU = pytest.param("real_gpu", marks=pytest.mark.gpu)
WITH_KERNELS = pytest.param("stand_in_with_kernels", marks=pytest.mark.cuda)


@pytest.fixture(params=["stand_in", ON_GPU])
def cupy(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["stand_in", WITH_KERNELS, ON_GPU])
def compiling(request):
    """Like `cupy`, for tests of compiled code."""
    return request.getfixturevalue(request.param)
