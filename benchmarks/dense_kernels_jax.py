"""The kernels of `dense_kernels.py` for JAX, with the same loops. Each returns all its arguments.

JAX has no slices of changing length, so those are whole rows under a mask.
"""

import jax.numpy as jnp
from jax import lax


def before(i, x):
    return jnp.where(jnp.arange(len(x)) < i, x, 0)


def after(i, x):
    return jnp.where(jnp.arange(len(x)) > i, x, 0)


def forward_substitution(low, b, x):
    row = lambda i, x: x.at[i].set((b[i] - before(i, low[i]) @ x) / low[i, i])
    return low, b, lax.fori_loop(0, len(x), row, x)


def triangular_product(a, b):
    def row(i, b):
        element = lambda j, b: b.at[i, j].add(after(i, a[:, i]) @ b[:, j])
        return lax.fori_loop(0, b.shape[1], element, b)

    return a, 1.5 * lax.fori_loop(0, len(b), row, b)


def rank_k_update(c, a):
    def row(i, c):
        term = lambda k, line: line + before(i + 1, 1.5 * a[i, k] * a[:, k])
        scaled = jnp.where(jnp.arange(len(c)) <= i, 1.2 * c[i], c[i])
        return c.at[i].set(lax.fori_loop(0, a.shape[1], term, scaled))

    return lax.fori_loop(0, len(c), row, c), a


def lu_by_dots(a):
    def row(i, a):
        lower = lambda j, a: a.at[i, j].set((a[i, j] - before(j, a[i]) @ a[:, j]) / a[j, j])
        upper = lambda j, a: a.at[i, j].add(-before(i, a[i]) @ a[:, j])
        return lax.fori_loop(i, len(a), upper, lax.fori_loop(0, i, lower, a))

    return (lax.fori_loop(0, len(a), row, a),)


def lu_by_updates(a):
    def eliminate(k, a):
        a = a.at[:, k].set(jnp.where(jnp.arange(len(a)) > k, a[:, k] / a[k, k], a[:, k]))
        return a - jnp.outer(after(k, a[:, k]), after(k, a[k]))

    return (lax.fori_loop(0, len(a) - 1, eliminate, a),)


def cholesky(a):
    def row(i, a):
        element = lambda j, a: a.at[i, j].set((a[i, j] - before(j, a[i]) @ a[j]) / a[j, j])
        a = lax.fori_loop(0, i, element, a)
        return a.at[i, i].set(jnp.sqrt(a[i, i] - before(i, a[i]) @ a[i]))

    return (lax.fori_loop(0, len(a), row, a),)


def gram_schmidt(a, q, r):
    def column(k, state):
        a, q, r = state
        length = jnp.sqrt(a[:, k] @ a[:, k])
        unit = a[:, k] / length

        def project(j, state):
            a, r = state
            overlap = unit @ a[:, j]
            return a.at[:, j].add(-unit * overlap), r.at[k, j].set(overlap)

        a, r = lax.fori_loop(k + 1, a.shape[1], project, (a, r.at[k, k].set(length)))
        return a, q.at[:, k].set(unit), r

    return lax.fori_loop(0, a.shape[1], column, (a, q, r))


def covariance(data, out):
    data = data - data.sum(axis=0) / len(data)

    def row(i, out):
        line = jnp.where(jnp.arange(len(out)) >= i, data[:, i] @ data / (len(data) - 1), out[i])
        return out.at[i].set(line).at[:, i].set(line)

    return data, lax.fori_loop(0, len(out), row, out)


def in_turn(average, a, b, steps):
    inside = (slice(1, -1),) * a.ndim

    def step(_, state):
        a, b = state
        b = b.at[inside].set(average(a))
        return a.at[inside].set(average(b)), b

    return lax.fori_loop(0, steps, step, (a, b))


def jacobi_2d(a, b):
    average = lambda u: 0.25 * (u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1])
    return in_turn(average, a, b, 40)


def heat_3d(a, b):
    def average(u, c=slice(1, -1)):
        across = (u[2:, c, c] + u[:-2, c, c]) + (u[c, 2:, c] + u[c, :-2, c])
        return 0.25 * u[c, c, c] + 0.125 * (across + (u[c, c, 2:] + u[c, c, :-2]))

    return in_turn(average, a, b, 50)


def seidel_2d(a):
    def row(i, a):
        line = a[i].at[1:-1].add(a[i - 1, 1:-1] + a[i, 2:] + a[i + 1, 1:-1])
        element = lambda left, x: ((x + left) / 5.0,) * 2
        return a.at[i, 1:-1].set(lax.scan(element, line[0], line[1:-1])[1])

    return (lax.fori_loop(0, 15, lambda _, a: lax.fori_loop(1, len(a) - 1, row, a), a),)


def shortest_paths(distance):
    through = lambda k, d: jnp.minimum(d, d[:, k, None] + d[k])
    return (lax.fori_loop(0, len(distance), through, distance),)


def knapsack(weights, values, best):
    def offer(i, best):
        taken = jnp.maximum(best, jnp.roll(best, weights[i]) + values[i])
        return jnp.where(jnp.arange(len(best)) >= weights[i], taken, best)

    return weights, values, lax.fori_loop(0, len(weights), offer, best)


def levinson_durbin(r, y):
    def grow(k, state):
        y, alpha, beta = state
        mirrored = lambda x: before(k, jnp.roll(x[::-1], k))
        beta = beta * (1.0 - alpha * alpha)
        alpha = -(r[k] + mirrored(r) @ y) / beta
        return (y + alpha * mirrored(y)).at[k].set(alpha), alpha, beta

    return r, lax.fori_loop(1, len(r), grow, (y.at[0].set(-r[0]), -r[0], 1.0))[0]


def convolution_by_windows(images, weights, out):
    def window(number, out):
        i, j = jnp.divmod(number, out.shape[2])
        part = lax.dynamic_slice(images, (0, i, j, 0), (len(images), *weights.shape[:3]))
        return out.at[:, i, j].set((part[..., None] * weights).sum(axis=(1, 2, 3)))

    return images, weights, lax.fori_loop(0, out.shape[1] * out.shape[2], window, out)
