"""How time and memory grow with the size of a program: at one size and at ten times that.

python benchmarks/growth.py
"""

import itertools
import os
import subprocess
import sys
import time
import tracemalloc

import numpy as np
from compare import load
from memory import megabytes


def looped(xp, operations, over=lambda steps: steps):
    """A Python loop of so many operations, with constants that keep its steps distinct."""

    def function(x):
        for step in over(range(operations // 5)):
            x = xp.sin(x) * (0.5 + 1e-6 * step) + x * 0.5 + 0.01
        return xp.sum(x)

    return function


def unrolled(xp, operations):
    """The same over an iterator, which cannot be compiled as a loop."""
    return looped(xp, operations, iter)


def filling(xp, operations):
    """A Python loop that reads and writes one element at a time."""

    def function(x):
        y = xp.zeros(operations // 5 + 1)
        for i in range(operations // 5):
            y[i + 1] = xp.sin(y[i]) + x[i % len(x)]
        return xp.sum(y)

    return function


def seconds_for(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def compile_seconds(library, operations, transform, program="unrolled"):
    ad, xp, _, wait = load(library)
    wait(ad.jit(xp.sin)(np.ones(3)))
    function = globals()[program](xp, int(operations))
    function = ad.jit(ad.grad(function) if transform == "grad" else function)
    return seconds_for(lambda: wait(function(np.ones(100))))


def report_compiles():
    rows = [("fnad", "looped"), ("fnad", "unrolled"), ("jax", "unrolled")]
    for transform, (library, program) in itertools.product(("value", "grad"), rows):
        cells = []
        for operations in ("1000", "10000"):
            command = [sys.executable, "-Wignore", __file__, library, operations]
            seconds = float(subprocess.check_output([*command, transform, program]))
            cells.append(f"{operations} operations {seconds:5.2f} s")
        print(f"first call, {transform:5} {library:4} {program:8}:", " | ".join(cells), flush=True)


def report_eager_gradients(ad, xp):
    for program in (looped, filling):
        for operations in (10_000, 100_000):
            gradient, x = ad.grad(program(xp, operations)), np.ones(8)
            seconds = min(seconds_for(gradient, x) for _ in range(3))
            tracemalloc.start()
            gradient(x)
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            print(
                f"eager {program.__name__:8} {operations:6} ops: {seconds:5.2f} s, {peak:5.1f} MB"
            )


def report_repeated_calls(ad, xp):
    function, x = ad.jit(ad.grad(lambda x: xp.sum(xp.tanh(x @ x)))), np.ones((64, 64))
    for calls in (1000, 10_000):
        for _ in range(calls):
            function(x)
        print(f"resident after {calls:6} more calls: {megabytes('VmRSS'):.1f} MB")


def main():
    if sys.argv[1:]:
        return print(compile_seconds(*sys.argv[1:]))
    ad, xp, *_ = load("fnad")
    report_eager_gradients(ad, xp)
    report_repeated_calls(ad, xp)
    report_compiles()


if __name__ == "__main__":
    os.environ["FNAD_CACHE_DIR"] = ""  # Leave the user's own cache alone.
    main()
