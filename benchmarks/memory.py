"""Peak memory of the jitted fusion and matmul programs, beside JAX. Linux only.

    python benchmarks/memory.py

Each figure comes from a process of its own. It is how far the resident set rises over its size once
the inputs exist and the library has compiled a first function, during the compile and three calls.
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from compare import load, map_leaves
from workloads import WORKLOADS


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(library, name):
    ad, xp, convert, wait = load(library)
    function, arguments = WORKLOADS[name][1](ad, xp)
    function, arguments = ad.jit(function), wait(map_leaves(convert, arguments))
    wait(ad.jit(ad.grad(lambda x: xp.sum(xp.tanh(x @ x))))(np.ones((32, 32))))
    ctypes.CDLL(None).malloc_trim(0)  # Else freed memory could be used again uncounted.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = megabytes("VmRSS")
    for _ in range(3):
        wait(function(*arguments))
    return megabytes("VmHWM") - before


def main():
    if sys.platform != "linux":
        sys.exit("This benchmark reads /proc, which only Linux has.")
    if len(sys.argv) == 3:
        return print(measure(*sys.argv[1:]))
    for name, (group, _) in WORKLOADS.items():
        if group in ("fusion", "matmul"):
            ours, theirs = (
                float(subprocess.check_output([sys.executable, __file__, library, name]))
                for library in ("fnad", "jax")
            )
            print(f"{name:20} fnad {ours:6.1f} MB | jax {theirs:6.1f} MB")


if __name__ == "__main__":
    os.environ["FNAD_CACHE_DIR"] = ""  # Leave the user's own cache alone.
    main()
