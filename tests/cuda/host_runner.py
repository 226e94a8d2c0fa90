"""Runs CUDA C on the host, behind the interface of `cupy.RawModule`.

Arguments are NumPy scalars, or arrays with a `dtype` whose `data.ptr` is host memory. Undefined
integer arithmetic, and an index outside an array in shared memory, stop the process.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from tests.devices.standin import cuda

_HERE = Path(__file__).parent
_KERNEL = re.compile(
    r'extern "C" __global__ void (?:__launch_bounds__\((\d+)\)\s+)?(\w+)\((.*?)\)', re.S
)
_POINTER = re.compile(r"((?:const )?\w+)\s*\*\s*(?:__restrict__ )?")
_SANITISERS = "signed-integer-overflow,shift,integer-divide-by-zero,bounds,bool,alignment"
_KERNEL_FLAGS = [
    *("-O0", "-ffp-contract=off", "-fno-strict-aliasing", "-include", _HERE / "fibers.h"),
    *(f"-fsanitize={_SANITISERS}", "-fsanitize-undefined-trap-on-error"),
]
_FAILURES = {
    1: "lanes of a warp wait at different places",
    2: "warps of a block wait at different places",
    3: "an index is outside its array",
}
_one_grid_at_a_time = threading.Lock()


def _load(source, flags, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", *flags, "-o", library, "-xc++", "-"]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"g++ refused the source:\n{done.stderr[:4000]}")
        return ctypes.CDLL(str(library), mode)


@functools.cache
def _scheduler():
    # A shadow stack would refuse the jumps between fibers.
    flags = ["-O1", "-fcf-protection=none"]
    return _load((_HERE / "scheduler.cpp").read_text(), flags, ctypes.RTLD_GLOBAL)


@functools.lru_cache(maxsize=512)
def _compile(code):
    """The kernels of `code`, by name."""
    _scheduler()
    signatures, entries = {}, []

    def with_bounds(kernel):
        bound, name, parameters = kernel.groups()
        signatures[name] = (
            int(bound or 1024),
            list(map(_type_of, filter(None, parameters.split(",")))),
        )
        bounded = _POINTER.sub(r"Bounded<\1> ", parameters)
        types = [parameter.rsplit(maxsplit=1)[0] for parameter in bounded.split(",") if parameter]
        values = ", ".join(f"*({type_}*)values[{i}]" for i, type_ in enumerate(types))
        entries.append(f'extern "C" void enter_{name}(void** values) {{ {name}({values}); }}')
        return f"static void {name}({bounded})"

    library = _load("\n".join([_KERNEL.sub(with_bounds, code), *entries]), _KERNEL_FLAGS)
    return {k: RawKernel(k, library[f"enter_{k}"], *rest) for k, rest in signatures.items()}


def _type_of(parameter):
    words = re.findall(r"\w+|\*", parameter)[:-1]
    return " ".join(word for word in words if word not in ("const", "__restrict__"))


def _bytes_of(argument, type_):
    """What is passed for `argument`. Types in kernels are named as dtypes are."""
    if isinstance(argument, np.generic):
        given, value = argument.dtype.name, argument.tobytes()
    elif hasattr(getattr(argument, "data", None), "ptr"):
        if not argument.flags.c_contiguous:
            raise TypeError("a kernel ignores strides, and this array is not contiguous")
        given = f"{argument.dtype.name} *"
        value = np.array([argument.data.ptr, argument.size], np.uint64).tobytes()
    else:
        given = type(argument).__name__ + " of Python"
    if given != type_:
        raise TypeError(f"the kernel takes {type_}, but got {given}")
    return ctypes.create_string_buffer(value)


class RawKernel:
    def __init__(self, name, entry, most_threads, types):
        self.name, self._entry, self._most_threads, self._types = name, entry, most_threads, types

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= self._most_threads):
            raise ValueError(f"{self.name} cannot run as {blocks} blocks of {threads} threads")
        if type(args) is not tuple or len(args) != len(self._types):
            raise TypeError(f"{self.name} takes a tuple of {len(self._types)} arguments")
        values = list(map(_bytes_of, args, self._types))
        cuda._enqueue(lambda: self._run(values, blocks, threads))

    def _run(self, values, blocks, threads):
        table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        with _one_grid_at_a_time:
            failure = _scheduler().run_grid(self._entry, table, blocks, threads)
        if failure:
            raise RuntimeError(f"in {self.name}, {_FAILURES[failure]}")


class RawModule:
    def __init__(self, *, code, options=()):
        self.code, self.options = code, options

    def get_function(self, name):
        return _compile(self.code)[name]
