"""One program at several sizes, on both sides of the compiler's thresholds.

    python compare.py --workloads sweeps.py

Each does about the same work at every size, so a cliff shows as a jump in the time.
"""

import runpy
from functools import partial
from pathlib import Path

import numpy as onp

normal = runpy.run_path(Path(__file__).with_name("workloads.py"))["normal"]
WORKLOADS = {}


def sweep(*sizes):
    def register(build):
        for size in sizes:
            WORKLOADS[f"{build.__name__}_{size}"] = build.__name__, partial(build, size)

    return register


@sweep(2, 3, 4, 5, 8, 9, 16, 17, 33)
def gravity(dimensions, ad, np):
    def energy(x):
        return np.sum(1 / np.sqrt(np.sum((x[:, None] - x) ** 2, axis=-1) + 0.01))

    return ad.grad(energy), (normal(0, int(2000 / (dimensions + 3) ** 0.5), dimensions),)


@sweep(2, 4, 5, 8, 9, 17, 127, 129)
def softmax(width, ad, np):
    def entropy(x):
        p = np.exp(x - np.max(x, axis=1, keepdims=True))
        return np.sum((p / np.sum(p, axis=1, keepdims=True)) ** 2)

    return ad.grad(entropy), (normal(0, 200_000 // width, width),)


@sweep(2, 3, 4, 5, 8, 9, 10, 11, 16)
def products(n, ad, np):
    count = 100_000 // n**2
    return lambda a, b: a @ b, (normal(0, count, n, n), normal(1, count, n, n))


@sweep(1, 2, 3, 4, 8, 9, 16, 32)
def skinny(rows, ad, np):
    arguments = normal(0, rows, 4000, dtype="float32"), normal(1, 4000, 2000, dtype="float32")
    return lambda x, w: x @ w, arguments


@sweep(1, 2, 3, 4, 8, 9, 17)
def narrow(columns, ad, np):
    return lambda a, x: a @ x, (normal(0, 2000, 2000), normal(1, 2000, columns))


@sweep(2, 4, 5, 8, 9, 12, 17)
def solves(n, ad, np):
    count = 20_000 // n**2
    return np.linalg.solve, (normal(0, count, n, n) + n * onp.eye(n), normal(1, count, n, 1))


@sweep(4, 5, 8, 9, 63, 65, 255, 257)
def recurrence(n, ad, np):
    def total(w, h):
        step = lambda h, _: (np.tanh(w @ h + 0.1), None)
        return np.sum(ad.lax.scan(step, h, None, length=400_000 // (n * n + 400))[0])

    return ad.grad(total), (normal(0, n, n, scale=n**-0.5), normal(1, n))


@sweep(8192, 16384, 32768)
def fourier(n, ad, np):
    return lambda x: np.abs(np.fft.rfft(x)), (normal(0, 131072 // n, n),)
