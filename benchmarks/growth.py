"""How time and memory grow with the size of a program: at one size and at ten times that.

python benchmarks/growth.py
"""

import subprocess
import sys
import time
import tracemalloc

import numpy as np
from compare import load
from memory import megabytes


def unrolled(xp, operations):
    """A Python loop of so many operations, with constants that keep its steps distinct."""

    def function(x):
        for step in range(operations // 5):
            x = xp.sin(x) * (0.5 + 1e-6 * step) + x * 0.5 + 0.01
        return xp.sum(x)

    return function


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


def compile_seconds(library, operations, transform):
    ad, xp, _, wait = load(library)
    wait(ad.jit(xp.sin)(np.ones(3)))
    function = unrolled(xp, int(operations))
    function = ad.jit(ad.grad(function) if transform == "grad" else function)
    return seconds_for(lambda: wait(function(np.ones(100))))


def report_compiles():
    for transform in ("value", "grad"):
        for operations in ("1000", "10000"):
            cells = []
            for library in ("fnad", "jax"):
                command = [sys.executable, __file__, library, operations, transform]
                try:
                    cells.append(
                        f"{library} {float(subprocess.check_output(command, timeout=120)):6.2f} s"
                    )
                except subprocess.TimeoutExpired:
                    cells.append(f"{library} over 120 s")
            print(
                f"first call, {transform:5} of {operations:>6} operations:",
                " | ".join(cells),
                flush=True,
            )


def report_eager_gradients(ad, xp):
    for program in (unrolled, filling):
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
    if len(sys.argv) == 4:
        return print(compile_seconds(*sys.argv[1:]))
    ad, xp, *_ = load("fnad")
    report_eager_gradients(ad, xp)
    report_repeated_calls(ad, xp)
    report_compiles()


if __name__ == "__main__":
    main()
