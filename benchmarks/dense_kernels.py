"""Classic dense kernels in NumPy's row-and-slice style. Each writes its result to an argument."""

import numpy as np

KERNELS = {}


def kernel(make_arguments):
    def register(function):
        KERNELS[function.__name__] = function, lambda: make_arguments(np.random.default_rng(0))
        return function

    return register


def dominant(rng, n):
    """A symmetric matrix that needs no pivoting."""
    a = rng.random((n, n))
    return a + a.T + n * np.eye(n)


@kernel(lambda rng: (dominant(rng, 2000), rng.random(2000), np.zeros(2000)))
def forward_substitution(low, b, x):
    for i in range(len(x)):
        x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]


@kernel(lambda rng: (rng.random((150, 150)), rng.random((150, 180))))
def triangular_product(a, b):
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    b *= 1.5


@kernel(lambda rng: (rng.random((160, 160)), rng.random((160, 120))))
def rank_k_update(c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]


@kernel(lambda rng: (dominant(rng, 220),))
def lu_by_dots(a):
    n = len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]


@kernel(lambda rng: (dominant(rng, 400),))
def lu_by_updates(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@kernel(lambda rng: (dominant(rng, 300),))
def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@kernel(lambda rng: (rng.random((240, 200)), np.zeros((240, 200)), np.zeros((200, 200))))
def gram_schmidt(a, q, r):
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]


@kernel(lambda rng: (rng.random((600, 500)), np.zeros((500, 500))))
def covariance(data, out):
    count = data.shape[0]
    data -= data.sum(axis=0) / count
    for i in range(data.shape[1]):
        out[i, i:] = data[:, i] @ data[:, i:] / (count - 1)
        out[i:, i] = out[i, i:]


@kernel(lambda rng: (rng.random((350, 350)), rng.random((350, 350))))
def jacobi_2d(a, b):
    for _ in range(40):
        b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.25 * (b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


@kernel(lambda rng: (rng.random((25, 25, 25)), rng.random((25, 25, 25))))
def heat_3d(a, b):
    for _ in range(50):
        b[1:-1, 1:-1, 1:-1] = 0.25 * a[1:-1, 1:-1, 1:-1] + 0.125 * (
            (a[2:, 1:-1, 1:-1] + a[:-2, 1:-1, 1:-1])
            + (a[1:-1, 2:, 1:-1] + a[1:-1, :-2, 1:-1])
            + (a[1:-1, 1:-1, 2:] + a[1:-1, 1:-1, :-2])
        )
        a[1:-1, 1:-1, 1:-1] = 0.25 * b[1:-1, 1:-1, 1:-1] + 0.125 * (
            (b[2:, 1:-1, 1:-1] + b[:-2, 1:-1, 1:-1])
            + (b[1:-1, 2:, 1:-1] + b[1:-1, :-2, 1:-1])
            + (b[1:-1, 1:-1, 2:] + b[1:-1, 1:-1, :-2])
        )


@kernel(lambda rng: (rng.random((200, 200)),))
def seidel_2d(a):
    n = len(a)
    for _ in range(15):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, 1:-1] + a[i, 2:] + a[i + 1, 1:-1]
            for j in range(1, n - 1):
                a[i, j] = (a[i, j] + a[i, j - 1]) / 5.0


@kernel(lambda rng: (rng.integers(1, 1000, (300, 300)).astype(np.int32),))
def shortest_paths(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k : k + 1] + distance[k])


@kernel(lambda rng: (rng.integers(1, 200, 400), rng.random(400), np.zeros(10_000)))
def knapsack(weights, values, best):
    for i in range(len(weights)):
        w = weights[i]
        best[w:] = np.maximum(best[w:], best[: len(best) - w] + values[i])


@kernel(lambda rng: (rng.random(1000) / 1000, np.zeros(1000)))
def levinson_durbin(r, y):
    alpha, beta = -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(r[:k][::-1].copy(), y[:k])) / beta
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha


@kernel(
    lambda rng: (
        rng.random((8, 32, 32, 3), np.float32),
        rng.random((5, 5, 3, 16), np.float32),
        np.zeros((8, 28, 28, 16), np.float32),
    )
)
def convolution_by_windows(images, weights, out):
    size = len(weights)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            products = images[:, i : i + size, j : j + size, :, None] * weights
            out[:, i, j, :] = products.sum(axis=1).sum(axis=1).sum(axis=1)
