"""Unmodified SciPy programs, each beside its peer in the same run. Needs the extra `bench`."""

import functools
import os
import timeit

import numpy as np
from scipy import integrate, sparse, stats
from scipy.sparse.linalg import spsolve

import fnad


def seconds(function, *args):
    """The best of several runs, after one to warm up."""
    timer = timeit.Timer(functools.partial(function, *args))
    count, _ = timer.autorange()
    return min(timer.repeat(5, count)) / count


def finite_elements(side=316):
    """The compliance of a plate that conducts heat, with about 100,000 unknowns."""
    nodes = np.arange((side + 1) ** 2).reshape(side + 1, side + 1)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], -1)
    corners = corners.reshape(-1, 4)
    element = np.array([np.roll([4.0, -1, -2, -1], k) for k in range(4)]) / 6
    rows, columns = np.repeat(corners, 4, 1).ravel(), np.tile(corners, 4).ravel()
    free = nodes[:, 1:].ravel()
    load = np.full(len(free), 1 / len(free))

    def compliance(density):
        entries = np.outer(0.001 + density**3, element.ravel()).ravel()
        matrix = sparse.coo_array((entries, (rows, columns))).tocsc()
        return load @ spsolve(matrix[free][:, free], load)

    # A new point each time, or the factorisation of the last call would serve again.
    rng = np.random.default_rng(0)
    anew = lambda function: seconds(lambda: function(rng.uniform(0.3, 0.8, side * side)))
    plain, both = anew(compliance), fnad.value_and_grad(compliance)
    yield "finite elements, value and gradient", "the plain run", anew(both), plain
    yield "the same under jit", "the plain run", anew(fnad.jit(both)), plain


def ode_fit():
    """The gradient of the misfit of Lotka and Volterra's equations to 20 observations."""
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    times = np.linspace(0, 10, 20)
    seen = 2 + np.stack([np.sin(times), np.cos(times)], 1)

    def change(t, y, p):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]

    def misfit(p):
        options = {"t_eval": times, "args": (p,), "rtol": 1e-6, "atol": 1e-8}
        return np.sum((integrate.solve_ivp(change, (0, 10), [2.0, 1.0], **options).y.T - seen) ** 2)

    def by_diffrax(p):
        term = diffrax.ODETerm(lambda *args: jax.numpy.array(change(*args)))
        control, save = diffrax.PIDController(1e-6, 1e-8), diffrax.SaveAt(ts=times)
        problem = term, diffrax.Dopri5(), 0.0, 10.0, None, jax.numpy.array([2.0, 1.0]), p
        path = diffrax.diffeqsolve(*problem, saveat=save, stepsize_controller=control)
        return ((path.ys - seen) ** 2).sum()

    p = np.array([1.1, 0.4, 0.1, 0.4])
    ours, theirs = fnad.jit(fnad.grad(misfit)), jax.jit(jax.grad(by_diffrax))
    np.testing.assert_allclose(ours(p), theirs(p), rtol=1e-3)
    peer = seconds(lambda p: theirs(p).block_until_ready(), jax.numpy.array(p))
    yield "the gradient of an ODE fit", "diffrax", seconds(ours, p), peer


def stencil_jacobian(side=300):
    """The residual of Bratu's problem."""

    def residual(x):
        u = np.pad(x.reshape(side, side), 1)
        inner = u[1:-1, 1:-1]
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return (around - 4 * inner + np.exp(inner) / side**2).ravel()

    x = np.random.default_rng(0).random(side * side)
    ours = seconds(fnad.sparse_jacobian(residual), x)
    yield "the Jacobian of a stencil", "one plain call", ours, seconds(residual, x)


def log_density():
    """A likelihood of 10,000 pairs of observations, with its gradient."""
    rng = np.random.default_rng(0)
    heights, waits = rng.normal(size=10_000), rng.gamma(2.0, size=10_000)

    def through_stats(p):
        normal = stats.norm.logpdf(heights, p[0], p[1])
        return np.sum(normal + stats.gamma.logpdf(waits, p[2], scale=p[3]))

    def written_out(p):
        normal = -0.5 * ((heights - p[0]) / p[1]) ** 2 - np.log(p[1] * np.sqrt(2 * np.pi))
        z = waits / p[3]
        gamma = (p[2] - 1) * np.log(z) - z - fnad.scipy.special.gammaln(p[2]) - np.log(p[3])
        return np.sum(normal + gamma)

    p = np.array([0.1, 1.2, 2.1, 0.9])
    for name, transform in [
        ("a log density", lambda f: f),
        ("with its gradient", fnad.value_and_grad),
    ]:
        ours, formula = (seconds(fnad.jit(transform(f)), p) for f in (through_stats, written_out))
        yield name, "the formula", ours, formula


BENCHMARKS = finite_elements, ode_fit, stencil_jacobian, log_density

if __name__ == "__main__":
    os.environ["FNAD_CACHE_DIR"] = ""  # Leave the user's own cache alone.
    import sys

    for benchmark in BENCHMARKS:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            for name, peer, ours, theirs in benchmark():
                print(f"{name:38} {1e3 * ours:9.3f} ms  {ours / theirs:6.2f} x {peer}", flush=True)
