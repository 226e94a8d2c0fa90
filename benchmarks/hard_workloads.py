"""Array programs on which fnad's lead is smallest, in the form of `workloads.py`.

python compare.py --workloads hard_workloads.py
"""

import runpy
from pathlib import Path

import numpy as onp

_base = runpy.run_path(Path(__file__).with_name("workloads.py"))
WORKLOADS, workload, normal = _base["WORKLOADS"], _base["workload"], _base["normal"]
WORKLOADS.clear()


def put(x, index, value):
    if type(x).__module__.startswith("jax"):
        return x.at[index].set(value)
    x = x.copy()
    x[index] = value
    return x


@workload("products")
def both_sides(ad, np):
    return lambda a, p, r: (a @ p, r @ a), (normal(0, 4000, 5000), normal(1, 5000), normal(2, 4000))


@workload("products")
def skinny_product(ad, np):
    arguments = normal(0, 8, 20_000, dtype="float32"), normal(1, 20_000, 1500, dtype="float32")
    return lambda x, w: np.maximum(x @ w, 0), arguments


@workload("products")
def square_1536(ad, np):
    arguments = normal(0, 1536, 1536, dtype="float32"), normal(1, 1536, 1536, dtype="float32")
    return lambda a, b: np.tanh(a @ b / 40), arguments


@workload("products")
def gaussian_process(ad, np):
    def loss(p, x, y):
        k = p[0] * np.exp(-p[1] * (x[:, None] - x) ** 2) + p[2] * np.eye(len(x))
        return y @ np.linalg.solve(k, y) + 2 * np.sum(np.log(np.diag(np.linalg.cholesky(k))))

    return ad.grad(loss), (onp.array([1.0, 2.0, 0.3]), normal(0, 600), normal(1, 600))


@workload("products")
def gram_vector(ad, np):
    return lambda a, x: (a @ x) @ a, (normal(0, 4000, 5000), normal(1, 5000))


@workload("products")
def covariance(ad, np):
    return lambda x: np.cov(x), (normal(0, 1000, 2000),)


@workload("products")
def cholesky_2000(ad, np):
    x = normal(0, 2000, 2000)
    return lambda a: np.linalg.cholesky(a), (x + x.T + 200 * onp.eye(2000),)


@workload("writes")
def interior_3d(ad, np):
    def step(u, _):
        c = slice(1, -1)
        around = (
            u[2:, c, c] + u[:-2, c, c] + u[c, 2:, c] + u[c, :-2, c] + u[c, c, 2:] + u[c, c, :-2]
        )
        return put(u, (c, c, c), 0.25 * u[c, c, c] + 0.125 * around), None

    return lambda u: ad.lax.scan(step, u, None, length=50)[0], (normal(0, 26, 26, 26),)


@workload("writes")
def histogram_1m(ad, np):
    return lambda r, w: np.histogram(r, 1000, weights=w)[0], (normal(0, 10**6), normal(1, 10**6))


@workload("writes")
def embedding(ad, np):
    tokens = onp.random.default_rng(0).integers(30_000, size=(64, 128))
    loss = lambda table, i: np.sum(np.tanh(table[i].mean(axis=1)) ** 2)
    return ad.grad(loss), (normal(0, 30_000, 64, dtype="float32"), tokens)


@workload("cliffs")
def gravity_5d(ad, np):
    def energy(x):
        return np.sum(1 / np.sqrt(np.sum((x[:, None] - x) ** 2, axis=-1) + 0.01))

    return ad.grad(energy), (normal(0, 1000, 5),)


@workload("cliffs")
def riccati_12(ad, np):
    def cost(a):
        def step(p, _):
            return np.eye(12) + a.T @ np.linalg.solve(np.eye(12) + p, p) @ a, None

        return np.trace(ad.lax.scan(step, np.eye(12), None, length=300)[0])

    return ad.grad(cost), (normal(0, 12, 12, scale=0.3),)


@workload("in_loops")
def integer_steps(ad, np):
    def step(n, i):
        return (n * 3 + 2 ** (i % 7) + np.bitwise_count(n)) % 10007, n

    return lambda n: ad.lax.scan(step, n, np.arange(5000))[1], (onp.array(5),)


@workload("in_loops")
def sorts_in_a_loop(ad, np):
    def total(rows):
        step = lambda best, row: (np.sort(np.concatenate([best, row]))[-8:], None)
        return np.sum(ad.lax.scan(step, np.zeros(8), rows)[0] ** 2)

    return ad.grad(total), (normal(0, 2000, 8),)


@workload("in_loops")
def split_step(ad, np):
    def overlap(potential, psi):
        spread = np.exp(-0.001j * np.arange(-128, 128) ** 2)

        def step(psi, _):
            psi = psi * np.exp(-0.01j * (potential + np.abs(psi) ** 2))
            return np.fft.ifft(spread * np.fft.fft(psi)), None

        return np.sum(np.abs(ad.lax.scan(step, psi + 0j, None, length=300)[0][:50]) ** 2)

    return ad.grad(overlap), (normal(0, 256), normal(1, 256))
