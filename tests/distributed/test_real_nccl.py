"""Holds the stand-in for NCCL, and so what fnad calls, to the installed CuPy."""

import inspect
import re

import pytest

from fnad.backends.mpi.nccl import DATA_TYPES, OPS
from tests.distributed import standin_nccl

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def nccl():
    from cupy.cuda import nccl

    assert nccl.available, 'pip install ".[cuda-checks]"'
    return nccl


def documented_parameters(member):
    """Cython puts the signature in the docstring. Those with a default are left out."""
    declarations = re.search(r"\((.*)\)", member.__doc__)[1].split(",")
    return [text.split()[-1] for text in declarations if text and "=" not in text]


@pytest.mark.parametrize("name", [*DATA_TYPES.values(), *OPS.values()])
def test_constants(nccl, name):
    assert getattr(standin_nccl, name) == getattr(nccl, name)


@pytest.mark.parametrize("name", ["allReduce", "reduce", "broadcast"])
def test_methods(nccl, name):
    ours = inspect.signature(getattr(standin_nccl.NcclCommunicator, name)).parameters
    assert list(ours) == documented_parameters(getattr(nccl.NcclCommunicator, name))


@pytest.mark.parametrize("name", ["NcclCommunicator", "get_unique_id"])
def test_setting_up(nccl, name):
    ours = inspect.signature(getattr(standin_nccl, name)).parameters
    assert list(ours) == documented_parameters(getattr(nccl, name))
