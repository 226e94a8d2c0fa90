"""Functions as scientists write them, with no thought of derivatives.

Each takes a NumPy-like module and returns `(f, x)`, where `f` maps the array `x` to a scalar.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as onp
from numpy.random import default_rng
from scipy import special


class Program(NamedTuple):
    make: Callable
    jittable: bool  # No branch and no shape depends on a value.
    plain: bool  # It works with real `numpy` too.


PROGRAMS = {}


def program(*, jittable, plain):
    return lambda make: PROGRAMS.setdefault(make.__name__, Program(make, jittable, plain))


@program(jittable=True, plain=True)
def nbody_views(np):
    """Leapfrog on one state array, updated only through views and by a mutating helper."""
    rng = default_rng(1)
    mass = rng.uniform(0.5, 1.5, 4)

    def kick(pos, vel, dt):
        d = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
        r2 = (d**2).sum(axis=2) + 0.1
        np.fill_diagonal(r2, 1.0)
        vel += dt * (d * (mass / r2**1.5)[:, :, None]).sum(axis=1)

    def f(x):
        state = x.copy()
        table = state.reshape(4, 4)
        pos, vel = table[:, :2], table[:, 2:]
        for _ in range(5):
            kick(pos, vel, 0.05)
            pos += 0.05 * vel
            vel.T[1] -= 0.01
        for row in pos:
            row *= 1.1
        state[::5] *= -1
        return state.dot(np.arange(1.0, 17.0)) + np.linalg.norm(pos[0] - pos[-1])

    return f, rng.normal(size=16)


@program(jittable=False, plain=True)
def sigma_clip(np):
    """Robust photometry: iterated sigma clipping and a Huber loss filled in by masks."""
    x0 = default_rng(3).normal(10, 1, 30)
    x0[[4, 17]] = 19.0, 4.5

    def f(flux):
        good = flux
        while True:
            keep = np.abs(good - np.median(good)) < 2.5 * good.std()
            if keep.all():
                break
            good = good[keep]
        r = (flux - good.mean()) / good.std()
        big = abs(r) > 1.345
        loss = np.empty_like(r)
        loss[~big] = 0.5 * r[~big] ** 2
        loss[big] = 1.345 * (abs(r[big]) - 0.6725)
        loss[np.where(r < 0)[0]] *= 2
        return loss.sum() / len(good)

    return f, x0


@program(jittable=True, plain=False)
def truss_fem(np):
    """Truss compliance: element matrices assembled with np.ix_, solved on the free dofs."""
    bars = [(0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (0, 3)]
    nodes = onp.array([[0, 0], [0, 1], [1, 0], [1, 1], [2, 0.3]])

    def f(xy):
        K = np.zeros((10, 10))
        volume = 0
        for a, b in bars:
            dx, dy = xy[b] - xy[a]
            length = np.hypot(dx, dy)
            angle = np.arctan2(dy, dx)
            c, s = np.cos(angle), np.sin(angle)
            k = np.array([[c * c, c * s], [c * s, s * s]]) / length
            dofs = [2 * a, 2 * a + 1, 2 * b, 2 * b + 1]
            K[np.ix_(dofs, dofs)] += np.block([[k, -k], [-k, k]])
            volume += length
        load = np.zeros(10)
        load[-1] = -1
        free = np.arange(4, 10)
        u = np.zeros(10)
        u[free] = np.linalg.solve(K[free][:, free], load[free])
        return load.dot(u) * volume

    return f, nodes + 0.05 * default_rng(5).normal(size=(5, 2))


@program(jittable=True, plain=True)
def spectrum(np):
    """Spectral line fit: polyval, convolve, interp on a shifted grid, gradient, trapezoid."""
    rng = default_rng(8)
    wave, pixels = onp.linspace(-3, 3, 41), onp.sort(rng.uniform(-2.5, 2.5, 25))
    data = 1 - 0.5 * onp.exp(-(pixels**2)) + 0.02 * rng.normal(size=25)

    def f(p):
        depth, width, shift, blur = p[:4]
        model = np.polyval(p[4:], wave) * (1 - depth / (1 + (wave / width) ** 2))
        kernel = np.exp(-0.5 * (np.arange(-3, 4) / blur) ** 2)
        kernel /= kernel.sum()
        model = np.convolve(model, kernel, mode="same")
        seen = np.interp(pixels, wave + shift, model)
        slope = np.gradient(seen, pixels)
        return np.trapezoid((seen - data) ** 2, pixels) + 0.1 * np.trapezoid(slope**2, x=pixels)

    return f, onp.array([0.6, 0.7, 0.11, 1.2, 0.01, -0.03, 1.05])


@program(jittable=True, plain=True)
def special_likelihood(np):
    """Zero-inflated negative binomial, probit, beta and von Mises terms, from scipy.special."""
    rng = default_rng(11)
    X, counts = rng.normal(size=(20, 2)), rng.poisson(2.0, 20)
    sign, angle, share = rng.choice([-1, 1], 20), rng.vonmises(0.3, 2, 20), rng.beta(2, 3, 20)

    def f(p):
        eta = X @ p[:2]
        mu, r, kappa, zero = np.exp(eta), np.exp(p[2]), np.exp(p[3]), special.expit(p[4])
        nb = special.gammaln(counts + r) - special.gammaln(r) - special.gammaln(counts + 1)
        nb += special.xlogy(counts, mu / (mu + r)) - r * np.log1p(mu / r)
        ll = np.where(
            counts == 0, np.logaddexp(np.log(zero), np.log1p(-zero) + nb), np.log1p(-zero) + nb
        )
        ll += special.log_ndtr(sign * eta) + np.log(0.5 * (1 + special.erf(eta / np.sqrt(2))))
        ll += kappa * np.cos(angle - p[0]) - np.log(2 * np.pi * special.i0(kappa))
        ll += (r - 1) * np.log(share) + (kappa - 1) * np.log(1 - share) - special.betaln(r, kappa)
        return -ll.mean() + special.digamma(r) ** 2 + special.j0(kappa)

    return f, onp.array([0.3, -0.4, 0.6, 0.2, -1.0])


@program(jittable=True, plain=False)
def pivoted_elimination(np):
    """Gaussian elimination that swaps rows by a computed pivot, and back substitution."""

    def f(a):
        n = len(a)
        system, order = np.hstack([a, np.arange(n).reshape(-1, 1)]), np.arange(n)
        for k in range(n):
            p = k + np.argmax(np.abs(system[k:, k]))
            system[[k, p]] = system[[p, k]]
            order[k], order[p] = order[p], order[k]
            system[k + 1 :] -= np.outer(system[k + 1 :, k] / system[k, k], system[k])
        x = np.zeros(n)
        for i in reversed(range(n)):
            x[i] = (system[i, -1] - system[i, i + 1 : n] @ x[i + 1 :]) / system[i, i]
        return x @ order

    return f, default_rng(1).normal(size=(4, 4))


@program(jittable=False, plain=False)
def adaptive_pendulum(np):
    """Heun's method with step control, keeping its history in lists."""

    def f(p):
        def rate(y):
            return np.array([y[1], -p[1] * np.sin(y[0])])

        t, h, y = 0.0, 0.1, np.array([p[0], 0])
        times, states = [t], [y]
        while t < 1:
            h = min(h, 1 - t)
            k1 = rate(y)
            k2 = rate(y + h * k1)
            error = np.linalg.norm(h / 2 * (k2 - k1), np.inf)
            if error < 1e-2:
                t += h
                y = y + h / 2 * (k1 + k2)
                times.append(t)
                states.append(y)
            h *= min(2, max(0.2, 0.9 * (1e-2 / error) ** 0.5))
        return np.trapezoid(np.array(states)[:, 0] ** 2, times)

    return f, onp.array([1.0, 2.0])


@program(jittable=True, plain=False)
def kalman_filter(np):
    """The likelihood of a track with a missing reading, from a filter that updates itself."""
    readings = default_rng(5).normal(size=(6, 1)).cumsum(0)
    readings[3] = onp.nan
    observe = onp.array([[1.0, 0.0]])

    @dataclasses.dataclass
    class Filter:
        motion: onp.ndarray
        drift: onp.ndarray
        noise: float
        mean: onp.ndarray = dataclasses.field(default_factory=lambda: np.zeros((2, 1)))
        cov: onp.ndarray = dataclasses.field(default_factory=lambda: np.eye(2))

        def step(self, reading):
            self.mean = np.dot(self.motion, self.mean)
            self.cov = self.motion.dot(self.cov).dot(self.motion.T) + self.drift
            if np.isnan(reading).any():
                return 0
            residual = reading - observe @ self.mean
            spread = np.linalg.multi_dot([observe, self.cov, observe.T]) + self.noise
            gain = self.cov @ observe.T @ np.linalg.inv(spread)
            self.mean += gain @ residual
            self.cov -= gain @ spread @ gain.T
            misfit = np.squeeze(residual.T @ np.linalg.solve(spread, residual))
            return misfit + np.linalg.slogdet(spread).logabsdet

    def f(p):
        tracker = Filter(np.array([[1, p[0]], [0, 1]]), np.diag(np.exp(p[1:3])), np.exp(p[3]))
        return sum(tracker.step(reading) for reading in readings)

    return f, onp.array([0.9, -1, -2, 0.1])


@program(jittable=True, plain=False)
def beam_propagation(np):
    """An aberrated pupil, taken through a Kerr medium by split steps."""

    def f(c):
        x = np.linspace(-1, 1, 8)
        X, Y = np.meshgrid(x, x)
        r = np.hypot(X, Y)
        field, pupil = np.zeros((8, 8), dtype=complex), r <= 0.9
        field[pupil] = np.exp(1j * (c[0] * (2 * r**2 - 1) + c[1] * (X + Y**3))[pupil])
        k = 2 * np.pi * np.fft.fftfreq(8, d=x[1] - x[0])
        for _ in range(2):
            phase = np.exp(-1j * c[2] * np.add.outer(k**2, k**2) / 100)
            field = np.fft.ifft2(np.fft.fft2(field) * phase)
            field *= np.exp(1j * c[3] * (field.real**2 + field.imag**2))
        field.imag *= 0.5
        spot = abs(np.fft.fftshift(np.fft.fft2(field, s=(16, 16), norm="ortho"))) ** 2
        return spot[8, 8] / spot.sum() + np.unwrap(np.angle(field[4])).std()

    return f, onp.array([0.4, 0.3, 0.5, 0.2])


@program(jittable=True, plain=False)
def quantum_circuit(np):
    """Gates applied by tensordot, then an energy and an entanglement entropy."""
    cnot = onp.eye(4)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)
    hamiltonian = functools.reduce(onp.kron, [onp.diag([1, -1]), [[0, 1], [1, 0]], onp.eye(2)])

    def gate(angle):
        c, s = np.cos(angle / 2), np.sin(angle / 2)
        return np.diag([1, np.exp(1j * angle)]) @ np.array([[c, -1j * s], [-1j * s, c]])

    def f(angles):
        psi = np.zeros((2, 2, 2), np.complex128)
        psi.flat[0] = 1
        for layer in angles:
            for q, angle in enumerate(layer):
                psi = np.moveaxis(np.tensordot(gate(angle), psi, axes=([1], [q])), 0, q)
            for pair in ((0, 1), (1, 2)):
                psi = np.moveaxis(np.tensordot(cnot, psi, ((2, 3), pair)), (0, 1), pair)
        v = psi.flatten()
        w = np.linalg.eigvalsh(np.outer(v, v.conj()).reshape(2, 4, 2, 4).trace(axis1=1, axis2=3))
        return np.real(v.conj() @ hamiltonian @ v) - np.sum(w * np.log2(w))

    return f, default_rng(6).normal(size=(2, 3))


@program(jittable=True, plain=True)
def mesh_normals(np):
    """Vertex normals and a Laplacian, assembled with ufunc.at."""
    faces = onp.array([[0, 1, 2], [0, 2, 3], [0, 3, 4], [1, 2, 5], [2, 3, 5]])

    def f(vertices):
        a, b, c = vertices[faces.T]
        of_faces = np.cross(b - a, c - a)
        areas, normals = np.linalg.norm(of_faces, axis=-1) / 2, np.zeros_like(vertices)
        for corner in faces.T:
            np.add.at(normals, corner, of_faces)
        normals /= np.sqrt(np.einsum("ij,ij->i", normals, normals))[..., None]
        laplacian = np.zeros_like(vertices, shape=(6, 6))
        np.subtract.at(laplacian, (faces, np.roll(faces, 1, 1)), areas[:, None])
        laplacian += laplacian.T
        laplacian[np.diag_indices_from(laplacian)] = -laplacian.sum(1)
        return normals[:, 2].sum() + np.linalg.eigh(laplacian)[0][1]

    return f, default_rng(9).normal(size=(6, 3))


@program(jittable=False, plain=False)
def time_warping(np):
    """Dynamic programming with Python's min, and a walk back along the best path."""
    template = onp.sin(onp.arange(5.0))

    def f(series):
        cost = np.full((len(series) + 1, 6), float("inf"))
        cost[0, 0] = 0
        for i, j in itertools.product(range(len(series)), range(5)):
            best = min(cost[i, j], cost[i, j + 1], cost[i + 1][j])
            cost[i + 1, j + 1] = abs(series[i] - template[j]) + best
        i, j, path = len(series), 5, []
        while i > 1 and j > 1:
            path.append((i - 1, j - 1))
            moves = [(i - 1, j - 1), (i - 1, j), (i, j - 1)]
            i, j = moves[np.argmin([cost[move] for move in moves])]
        ours, theirs = map(list, zip(*path))
        return cost[-1, -1] + np.mean((series[ours] - template[theirs]) ** 2) + sorted(series)[1]

    return f, default_rng(11).normal(size=6)


@program(jittable=True, plain=True)
def portfolio_risk(np):
    """Sharpe ratio, drawdown, expected shortfall, rolling volatility and trend."""
    returns = default_rng(12).normal(0.01, 0.05, (40, 5))

    def f(weights):
        daily = returns @ (weights / np.abs(weights).sum())
        equity = np.cumprod(1 + daily)
        drawdown = 1 - equity / np.maximum.accumulate(equity)
        shortfall = np.mean(daily, where=daily <= np.percentile(daily, 5))
        rolling = np.lib.stride_tricks.sliding_window_view(daily, 5).std(axis=-1)
        trend, _ = np.polyfit(np.arange(40), np.log(equity), 1)
        return daily.mean() / daily.std(ddof=1) - drawdown.max() + shortfall + rolling[-1] + trend

    return f, default_rng(13).uniform(0.1, 1, 5)
