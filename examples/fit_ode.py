"""Fits a predator-prey model to noisy counts, by differentiating through an adaptive ODE solver.

The solver is a `while_loop` inside a `scan`. Its Jacobian is compiled once and handed to SciPy.
"""

import numpy
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import fnad
import fnad.numpy as np

TRUE_RATES = numpy.array([1.1, 0.4, 0.1, 0.4])
START = numpy.array([10.0, 5.0])
TIMES = numpy.linspace(0, 15, 61)


def lotka_volterra(state, rates):
    prey, predators = state
    birth, predation, conversion, death = rates
    return np.stack(
        [prey * (birth - predation * predators), predators * (conversion * prey - death)]
    )


def bogacki_shampine(field, y, h):
    """One third-order step, and an estimate of its error."""
    k1 = field(y)
    k2 = field(y + h / 2 * k1)
    k3 = field(y + 3 * h / 4 * k2)
    new = y + h / 9 * (2 * k1 + 3 * k2 + 4 * k3)
    return new, h / 72 * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * field(new))


def solve(field, start, times, tolerance=1e-6):
    """The solution at `times[1:]`, from `start` at `times[0]`."""

    def attempt(state):
        left, y, h = state
        h_used = np.minimum(h, left)
        new, error = bogacki_shampine(field, y, h_used)
        # The step size is a choice of the solver, and no part of the model's derivative.
        excess = fnad.stop_gradient(np.max(np.abs(error) / (1 + np.abs(y)))) / tolerance
        left, y = fnad.lax.cond(excess <= 1, lambda: (left - h_used, new), lambda: (left, y))
        return left, y, h * np.clip(0.9 * (excess + 1e-9) ** (-1 / 3), 0.2, 2)

    def advance(carry, interval):
        unfinished = lambda state: state[0] > 0
        _, y, h = fnad.lax.while_loop(unfinished, attempt, (interval, *carry), max_steps=200)
        return (y, h), y

    return fnad.lax.scan(advance, (start, 0.01), np.diff(times))[1]


def observe():
    """Counts with 5% noise, from SciPy's solver."""
    field = lambda _, y: lotka_volterra(y, TRUE_RATES)
    exact = solve_ivp(field, TIMES[[0, -1]], START, t_eval=TIMES[1:], rtol=1e-10, atol=1e-10).y.T
    return exact * numpy.exp(0.05 * numpy.random.default_rng(0).standard_normal(exact.shape))


def main():
    counts = observe()

    def residuals(log_rates):
        rates = np.exp(log_rates)
        return np.log(solve(lambda y: lotka_volterra(y, rates), START, TIMES) / counts).ravel()

    guess = numpy.log([1.0, 0.5, 0.15, 0.5])
    fit = least_squares(fnad.jit(residuals), guess, fnad.jit(fnad.jacfwd(residuals)))
    gradient = fnad.jit(fnad.grad(lambda log_rates: np.sum(residuals(log_rates) ** 2) / 2))
    print("true rates:  ", TRUE_RATES)
    print("fitted rates:", numpy.exp(fit.x).round(3))
    for name, point in (("guess", guess), ("fit", fit.x)):
        print(f"gradient of the misfit at the {name}: {numpy.linalg.norm(gradient(point)):.1e}")
    return numpy.exp(fit.x)


if __name__ == "__main__":
    main()
