"""Fits an orbit to a star's radial velocities, differentiating through SciPy's root finder.

Kepler's equation `E - e sin E = M` has no closed-form solution, and `brentq` cannot be traced. The
implicit function theorem gives the root's derivative from the root alone, so the solver becomes an
opaque custom function. Its one rule serves the gradient and the Hessian, under vmap and jit.
"""

import math

import numpy as np
from scipy.optimize import brentq, minimize

import fnad

# Amplitude, eccentricity, argument of periapsis, and mean anomaly at time zero.
TRUE_ORBIT = np.array([50.0, 0.6, 1.0, 0.5])
NOISE = 2.0


@fnad.custom_function(name="examples.kepler", opaque=True, out_like=lambda mean, e: mean)
def eccentric_anomaly(ctx, mean, e):
    root = brentq(lambda E: E - e * math.sin(E) - mean, mean - 2, mean + 2, xtol=1e-14)
    ctx.save_for_backward(root, e)
    return root


@eccentric_anomaly.backward
def _(ctx, g):
    root, e = ctx.saved_tensors
    of_mean = g / (1 - e * np.cos(root))
    return of_mean, of_mean * np.sin(root)


def velocity(orbit, time):
    """The radial velocity at a time that is given in periods."""
    amplitude, e, periapsis, phase = orbit
    half = eccentric_anomaly(2 * np.pi * time + phase, e) / 2
    true_anomaly = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(half), np.sqrt(1 - e) * np.cos(half))
    return amplitude * (np.cos(true_anomaly + periapsis) + e * np.cos(periapsis))


def main():
    random = np.random.default_rng(0)
    times = random.uniform(0, 1, 40)
    velocities = fnad.vmap(velocity, (None, 0))
    observed = velocities(TRUE_ORBIT, times) + NOISE * random.standard_normal(times.size)

    def misfit(orbit):
        return np.sum(((velocities(orbit, times) - observed) / NOISE) ** 2) / 2

    guess = np.array([40.0, 0.3, 0.5, 0.0])
    fnad.check_grads(misfit, (guess,), order=2)
    bounds = [(0, None), (0, 0.95), (None, None), (None, None)]
    fit = minimize(fnad.jit(fnad.value_and_grad(misfit)), guess, jac=True, bounds=bounds)
    errors = np.sqrt(np.diag(np.linalg.inv(fnad.hessian(misfit)(fit.x))))
    names = "amplitude", "eccentricity", "periapsis", "phase"
    for name, true, fitted, error in zip(names, TRUE_ORBIT, fit.x, errors):
        print(f"{name:13} true {true:6.3f}   fitted {fitted:6.3f} +/- {error:.3f}")
    return fit.x, errors


if __name__ == "__main__":
    main()
