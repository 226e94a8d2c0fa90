import numpy as np
from scipy import integrate
from scipy.integrate import odeint, quad, solve_ivp

T = np.linspace(0, 2, 5)
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def predators(t, y, a, b):
    return [a * y[0] - y[0] * y[1], y[0] * y[1] - b * y[1]]


def stiff(t, y, x):
    return np.array([-3000 * x[0] * (y[0] - np.cos(y[1])), x[1] * y[0] - y[1]])


def falling(x):
    def ground(t, y):
        return y[0] - 0.1 * x[3]

    ground.terminal, ground.direction = True, -1
    drag = lambda t, y: [y[1], -9.8 - x[0] * y[1]]
    path = solve_ivp(drag, (0, 9), [x[1], x[2]], events=ground, **TIGHT)
    return path.t_events[0][0], path.y_events[0][0], path.t[-1], path.y[:, -1]


def crossings(x):
    spring = lambda t, y: [y[1], -x[1] * y[0]]
    path = solve_ivp(spring, (0, 7), x[2:4], t_eval=T, events=[lambda t, y: y[0]], **TIGHT)
    return path.y, path.t_events[0].sum()


def turning_point(x):
    """The period of an oscillator. The integrand is infinite at limits that move."""
    reach = (x[0] / x[1]) ** 0.25
    return quad(lambda q: 1 / np.sqrt(x[0] - x[1] * q**4), -reach, reach, epsrel=1e-11)[0]


def with_a_step(x):
    return quad(lambda t: np.exp(-t) if t < x[0] else x[1] * t, 0, x[4], points=[x[0]])[0]


def over_a_triangle(x):
    return integrate.dblquad(lambda v, u: np.exp(-x[0] * u * v), 0, x[1], 0, lambda u: u * x[2])[0]


CASES = [
    lambda x: solve_ivp(predators, (0, 2), x[:2], t_eval=T, args=(x[2], x[3]), **TIGHT).y,
    lambda x: solve_ivp(predators, (x[4], x[5]), x[:2], "DOP853", args=x[2:4], **TIGHT).y[:, -1],
    lambda x: (
        solve_ivp(lambda t, y: -5 * x[0] * y, (0, 4), [x[1] - 1.27], t_eval=T * x[2], **TIGHT).y
    ),
    lambda x: solve_ivp(lambda t, y: 1j * x[0] * y, (0, 2), x[1:2] + 0j, t_eval=T, **TIGHT).y,
    lambda x: solve_ivp(stiff, (0, 2), x[2:4], "Radau", T, args=(x,), rtol=1e-9, atol=1e-11).y,
    lambda x: solve_ivp(stiff, (0, 2), x[2:4], "LSODA", T, args=(x,), **TIGHT).y,
    lambda x: solve_ivp(predators, (0, 2), x[:2], dense_output=True, args=(1, 1), **TIGHT).sol(
        x[2:]
    ),
    falling,
    crossings,
    lambda x: odeint(lambda y, t: predators(t, y, *x[2:4]), x[:2], T * x[4], **TIGHT),
    lambda x: quad(lambda t, a: np.exp(-a * t * t), x[1], x[2], args=x[0])[0],
    lambda x: quad(lambda t: t ** x[0] * np.exp(-x[1] * t), x[2], np.inf, epsabs=1e-13)[0],
    lambda x: quad(lambda t: x[1] * np.exp(-((t - x[0]) ** 2)), -np.inf, np.inf)[0],
    lambda x: quad(lambda t: t ** (x[0] - 1), 0, x[1], epsabs=1e-13)[0],
    lambda x: quad(lambda t: np.maximum(t - x[0], 0) * np.exp(-t), 0, 3, points=[x[0]])[0],
    turning_point,
    with_a_step,
    lambda x: quad(lambda t: np.exp(-x[0] * t), 0, 2, weight="cos", wvar=5 * x[1])[0],
    lambda x: quad(lambda t: np.exp(1j * x[0] * t), 0, x[1], complex_func=True)[0],
    lambda x: integrate.quad_vec(lambda t: np.sin(x[:3] * t), 0, x[4])[0],
    over_a_triangle,
    lambda x: integrate.fixed_quad(lambda t: np.cos(x[0] * t), x[1], x[2], n=6)[0],
    lambda x: [integrate.simpson(np.sin(x), x=np.cumsum(x)), integrate.simpson(x[:5], dx=x[5])],
    lambda x: integrate.cumulative_trapezoid(np.outer(x, x), np.cumsum(x), axis=0, initial=0),
    lambda x: [integrate.trapezoid(x, x**2), integrate.romb(x[:5], x[5])],
    lambda x: integrate.cumulative_simpson(np.sin(x), x=np.cumsum(x)),
]
