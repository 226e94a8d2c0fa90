"""Takes a function through the CUDA backend: compiled by NVRTC, and run on the host."""

import functools
import importlib.util
import shutil

import numpy as np
import pytest

import fnad
from fnad.backends.compiler.simplify import simplify
from fnad.backends.cuda.executable import CudaExecutable
from fnad.backends.cuda.source import OPTIONS
from fnad.core.backend import DEVICE_BACKENDS, HOST
from tests.devices.standin import cupy as standin


@functools.cache
def what_is_missing():
    if not shutil.which("g++"):
        return "g++ is not installed"
    if not importlib.util.find_spec("cupy"):
        return "CuPy is not installed (extra: cuda-checks)"
    try:
        importlib.import_module("cupy.cuda").nvrtc.getVersion()
    except Exception as error:
        return f"NVRTC does not load (extra: cuda-checks): {error}"
    return None


def compile_for_gpu(source, architecture="sm_90"):
    """The PTX. The options are ours, and then the one that CuPy appends."""
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, "-ftz=true", f"-arch={architecture}"])
        assert nvrtc.getCUBIN(program)
        return nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        pytest.fail(f"NVRTC refused the source:\n{nvrtc.getProgramLog(program)[:4000]}")
    finally:
        nvrtc.destroyProgram(program)


class _ThroughNumPy(dict):
    """Does library calls on the host, so that these tests judge only the generated code."""

    def __bool__(self):
        return True

    def __missing__(self, primitive):
        return lambda *args, **params: HOST[primitive](*[x._data for x in args], **params)


class Compiled:
    """`function` for arguments like `args`. It takes and gives NumPy arrays, the results flat."""

    def __init__(self, function, *args):
        self.executable = CudaExecutable(simplify(fnad.trace(function, *args)._program), standin)
        self.source = self.executable.module.source
        self.launches = [x for group in self.executable.module.launches.values() for x in group]
        self.ptx = compile_for_gpu(self.source)

    def on_device(self, *arrays):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(DEVICE_BACKENDS, standin.ndarray, _ThroughNumPy())
            return self.executable(*arrays)

    def __call__(self, *args):
        leaves = [np.asarray(x) for x in fnad.tree.leaves(args)]
        arrays = list(map(standin.asarray, leaves))
        results = [y.get() for y in self.on_device(*arrays)]
        assert all(x.get().tobytes() == leaf.tobytes() for x, leaf in zip(arrays, leaves))
        return results


def generated(function, *args):
    return Compiled(function, *args)(*args)


def together(calls):
    """The results of each `(function, args)`, from one module, as compilers are slow to start."""
    counts = []

    def all_of(arguments):
        results = [fnad.tree.leaves(f(*args)) for (f, _), args in zip(calls, arguments)]
        counts[:] = map(len, results)
        return results

    flat = iter(generated(all_of, [list(args) for _, args in calls]))
    return [[next(flat) for _ in range(count)] for count in counts]
