"""Scalar kernels written with `fori_loop`, beside the same loops under Numba.

    python benchmarks/loops.py [name ...]

fnad checks every index, and Numba checks none. Times are the shortest of many calls.
"""

import os
import sys
import timeit

import numba
import numpy as np

import fnad

loop = fnad.lax.fori_loop


def recurrence(x, y):
    def step(i, y):
        y[i] = 0.5 * y[i - 1] + x[i]
        return y

    return loop(1, len(x), step, y)


def plain_recurrence(x, y):
    y = y.copy()
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return y


def seidel(a):
    def point(i, j, a):
        a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
        return a

    n = len(a)
    return loop(1, n - 1, lambda i, a: loop(1, n - 1, lambda j, a: point(i, j, a), a), a)


def plain_seidel(a):
    a, n = a.copy(), len(a)
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
    return a


SWEEPS = 50


def jacobi(a):
    def smoothed(source, target):
        def point(i, target):
            target[i] = 0.3 * (source[i - 1] + source[i] + source[i + 1])
            return target

        return loop(1, len(source) - 1, point, target)

    def sweep(_, pair):
        b = smoothed(*pair)
        return smoothed(b, pair[0]), b

    return loop(0, SWEEPS, sweep, (a, a))[0]


def sliced_jacobi(a):
    def sweep(_, pair):
        a, b = pair
        b[1:-1] = 0.3 * (a[:-2] + a[1:-1] + a[2:])
        a[1:-1] = 0.3 * (b[:-2] + b[1:-1] + b[2:])
        return a, b

    return loop(0, SWEEPS, sweep, (a, a))[0]


def plain_jacobi(a):
    a, b = a.copy(), a.copy()
    for _ in range(SWEEPS):
        for i in range(1, len(a) - 1):
            b[i] = 0.3 * (a[i - 1] + a[i] + a[i + 1])
        for i in range(1, len(a) - 1):
            a[i] = 0.3 * (b[i - 1] + b[i] + b[i + 1])
    return a


def triangular_solve(lower, b):
    def row(i, x):
        x[i] = loop(0, i, lambda j, s: s - lower[i, j] * x[j], b[i]) / lower[i, i]
        return x

    return loop(0, len(b), row, np.zeros_like(b))


def sliced_solve(lower, b):
    def row(i, x):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
        return x

    return loop(0, len(b), row, np.zeros_like(b))


def plain_solve(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        s = b[i]
        for j in range(i):
            s -= lower[i, j] * x[j]
        x[i] = s / lower[i, i]
    return x


def product_by_rows(a, b):
    def term(i, k, j, c):
        c[i, j] += a[i, k] * b[k, j]
        return c

    n = len(a)
    row = lambda i, k, c: loop(0, n, lambda j, c: term(i, k, j, c), c)
    return loop(0, n, lambda i, c: loop(0, n, lambda k, c: row(i, k, c), c), np.zeros_like(a))


def plain_product_by_rows(a, b):
    c, n = np.zeros_like(a), len(a)
    for i in range(n):
        for k in range(n):
            for j in range(n):
                c[i, j] += a[i, k] * b[k, j]
    return c


def product_by_sums(a, b):
    def element(i, j, c):
        c[i, j] = loop(0, n, lambda k, s: s + a[i, k] * b[k, j], 0.0)
        return c

    n = len(a)
    return loop(0, n, lambda i, c: loop(0, n, lambda j, c: element(i, j, c), c), np.zeros_like(a))


def plain_product_by_sums(a, b):
    c, n = np.zeros_like(a), len(a)
    for i in range(n):
        for j in range(n):
            s = 0.0
            for k in range(n):
                s += a[i, k] * b[k, j]
            c[i, j] = s
    return c


def histogram(bins, weights):
    def count(i, totals):
        totals[bins[i]] += weights[i]
        return totals

    return loop(0, len(bins), count, np.zeros_like(weights[:256]))


def plain_histogram(bins, weights):
    totals = np.zeros(256)
    for i in range(len(bins)):
        totals[bins[i]] += weights[i]
    return totals


def kernels():
    """By name: the function, the same for Numba, and their arguments."""
    random = np.random.default_rng(0)
    line, square = random.random(100_000), random.random((1000, 1000))
    system = square + 1000 * np.eye(1000), line[:1000].copy()
    factors = random.random((200, 200)), random.random((200, 200))
    return {
        "recurrence": (recurrence, plain_recurrence, (line, np.zeros_like(line))),
        "seidel": (seidel, plain_seidel, (square,)),
        "jacobi": (jacobi, plain_jacobi, (line[:10_000].copy(),)),
        "sliced_jacobi": (sliced_jacobi, plain_jacobi, (line[:10_000].copy(),)),
        "triangular_solve": (triangular_solve, plain_solve, system),
        "sliced_solve": (sliced_solve, plain_solve, system),
        "product_by_rows": (product_by_rows, plain_product_by_rows, factors),
        "product_by_sums": (product_by_sums, plain_product_by_sums, factors),
        "histogram": (histogram, plain_histogram, (random.integers(0, 256, 100_000), line)),
    }


def milliseconds(functions, args):
    """The first call of each, and then the quickest. They take turns, so load affects all alike."""
    calls = [timeit.Timer(lambda f=f: f(*args)) for f in functions]
    first = [call.timeit(1) for call in calls]
    best = np.min([[min(call.repeat(5, 1)) for call in calls] for _ in range(20)], axis=0)
    return 1000 * np.array(first), 1000 * best


def main(names):
    print(f"{'':18}{'Numba':>9}{'fnad':>9}{'ratio':>7}{'gradient':>10}   first calls, all in ms")
    for name, (function, plain, args) in kernels().items():
        if names and name not in names:
            continue
        floats = tuple(i for i, x in enumerate(args) if x.dtype.kind == "f")
        gradient = fnad.value_and_grad(lambda *xs, f=function: f(*xs).sum(), floats)
        functions = [numba.njit(plain), fnad.jit(function), fnad.jit(gradient)]
        first, (theirs, ours, backward) = milliseconds(functions, args)
        np.testing.assert_allclose(functions[1](*args), functions[0](*args), rtol=1e-9)
        figures = f"{theirs:9.3f}{ours:9.3f}{ours / theirs:7.2f}{backward:10.3f}"
        print(f"{name:18}{figures}   {' '.join(f'{ms:5.0f}' for ms in first)}")


if __name__ == "__main__":
    os.environ["FNAD_CACHE_DIR"] = ""  # Leave the user's own cache alone.
    main(sys.argv[1:])
