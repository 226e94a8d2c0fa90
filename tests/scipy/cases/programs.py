"""Whole models, in the styles in which they are found."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats as st

HOURS = np.linspace(0, 6, 7)
INFLOW = scipy.interpolate.CubicSpline(HOURS, 1 + 0.3 * np.sin(HOURS))


@dataclass
class Reactor:
    rates: dict

    def change(self, t, c):
        a, b = c
        made = self.rates["forward"] * a * math.exp(-0.1 * b)
        return [INFLOW(t) - made, made - self.rates["loss"] * b]

    def run(self):
        path = scipy.integrate.solve_ivp(
            self.change, [0, 6], [0, 0], t_eval=HOURS, rtol=1e-11, atol=1e-12
        )
        if not path.success:
            raise RuntimeError(path.message)
        return path.y[1]


def reactor(x):
    return Reactor({"forward": x[0], "loss": x[1]}).run()


def doses(x):
    state, troughs = np.zeros(2), []
    for _ in range(3):
        state = state + np.array([x[2], 0])
        change = lambda y, t: np.array([-x[0] * y[0], x[0] * y[0] - x[1] * y[1] / (1 + y[1])])
        state = scipy.integrate.odeint(change, state, [0, 1], rtol=1e-12, atol=1e-13)[-1]
        troughs.append(state[1])
    return np.array(troughs)


def shooting(x):
    def miss(slope):
        bend = lambda t, y: [y[1], -x[0] * np.sin(y[0])]
        path = scipy.integrate.solve_ivp(
            bend, (0, 1), [0, slope], t_eval=[1], rtol=1e-12, atol=1e-13
        )
        return path.y[0, -1] - x[1]

    return scipy.optimize.brentq(miss, 0, 5, xtol=1e-14)


def filtered_layout(x):
    """A density filter with SciPy's matrices, whose sums are a `numpy.matrix`."""
    weights = scipy.sparse.diags([1.0, 2, 1], [-1, 0, 1], (6, 6)).tocsc()
    return np.asarray(weights * x[np.newaxis].T / weights.sum(1))[:, 0]


def crank_nicolson(x):
    n = 8
    second = scipy.sparse.diags([1.0, -2, 1], [-1, 0, 1], shape=(n, n))
    laplacian = scipy.sparse.kron(scipy.sparse.identity(n), second) + scipy.sparse.kron(
        second, scipy.sparse.identity(n)
    )
    one, u = scipy.sparse.identity(n * n), np.cos(x[1] * np.arange(n * n))
    left, right = (one - x[0] / 2 * laplacian).tocsr(), (one + x[0] / 2 * laplacian).tocsr()
    for _ in range(30):
        u = scipy.sparse.linalg.spsolve(left, right.dot(u) + 0.1 * np.sin(u))
    return u[::9]


def hidden_markov(x):
    states = [st.norm(loc=x[k], scale=x[k + 2]) for k in range(2)]
    moves = scipy.linalg.expm(np.array([[-x[4], x[4]], [x[5], -x[5]]]))
    belief, total = np.array([0.5, 0.5]), 0.0
    for seen in np.sin(np.arange(40.0)):
        belief = (belief @ moves) * np.array([each.pdf(seen) for each in states])
        total += np.log(belief.sum())
        belief /= belief.sum()
    return total


def market(x):
    def cleared(guess):
        try:
            return scipy.optimize.newton(lambda p: x[0] / p - x[1] * p**2, guess, tol=1e-14)
        except RuntimeError:
            return np.nan

    expected = lambda price: scipy.integrate.quad(lambda z: z * st.lognorm.pdf(z, x[2]), 0, price)[
        0
    ]
    return expected(cleared(1.0))


def kalman(x):
    a, c = np.array([[x[0], 0.1], [0, x[2]]]), np.array([[1.0, 0]])
    p = scipy.linalg.solve_discrete_lyapunov(a, np.diag(x[3:5]))
    mean, total = np.zeros(2), 0
    for seen in np.cos(np.arange(25.0)):
        s = c @ p @ c.T + x[5]
        total += st.multivariate_normal.logpdf(seen, c @ mean, s)
        gain = p @ c.T @ scipy.linalg.inv(s)
        mean, p = (
            a @ (mean + gain @ (seen - c @ mean)),
            a @ (p - gain @ c @ p) @ a.T + np.diag(x[3:5]),
        )
    return total


CASES = [reactor, doses, shooting, filtered_layout, crank_nicolson, hidden_markov, market, kalman]
