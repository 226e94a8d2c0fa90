import numpy as np
from scipy import optimize as opt

T = np.linspace(0, 2, 9)
NOISE = 0.02 * np.sin(7 * T)
EXACT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}


def kepler(angle, mean, eccentricity):
    return angle - eccentricity * np.sin(angle) - mean


def system(u, x):
    return [u[0] ** 3 + u[0] + x[0] * u[1] - x[1], np.exp(u[1]) + u[1] - x[2] * u[0] - 2 * x[3]]


def bowl(u, x):
    return np.sum((u - x[:3]) ** 2) + x[3] * np.exp(0.3 * u[0] * u[1]) + 0.1 * u[2] ** 4


def slope_of_bowl(u, x):
    bump = 0.3 * x[3] * np.exp(0.3 * u[0] * u[1])
    return 2 * (u - x[:3]) + np.array([bump * u[1], bump * u[0], 0.4 * u[2] ** 3])


def curvature_of_bowl(u, x):
    bump = 0.3 * x[3] * np.exp(0.3 * u[0] * u[1])
    mixed = bump * (1 + 0.3 * u[0] * u[1])
    rows = [[0.3 * bump * u[1] ** 2, mixed, 0], [mixed, 0.3 * bump * u[0] ** 2, 0]]
    return 2 * np.eye(3) + np.array([*rows, [0, 0, 1.2 * u[2] ** 2]])


def decay(t, a, b):
    return a * np.exp(-b * t)


def slopes_of_decay(t, a, b):
    return np.stack([np.exp(-b * t), -a * t * np.exp(-b * t)], 1)


def data(x):
    return decay(T, x[0], x[1]) + 0.1 * x[2] * T + NOISE


def with_branches(x):
    def excess(p):
        if p < 0:
            return p - x[0]
        total = 0.0
        for k in range(1, 12):
            total += p**k / k**2
        return total - x[0]

    root, report = opt.brentq(excess, -1, 1, xtol=1e-15, full_output=True)
    assert report.converged
    return root


def in_a_loop(x):
    y = x[0]
    for _ in range(12):
        y = opt.brentq(lambda new, y=y: new - y + 0.1 * x[1] * new**3, -5, 5, xtol=1e-15)
    return y


def nested(x):
    inner = lambda a: opt.brentq(lambda u: u**3 + u - a, -9, 9, xtol=1e-15)
    return opt.brentq(lambda a: inner(a * x[0]) + a - x[1], -3, 3, xtol=1e-15)


def large_and_sparse(x):
    def bratu(u):
        return np.diff(np.pad(u, 1), 2) * 161**2 + x[0] * np.exp(x[1] * u)

    return opt.fsolve(bratu, np.zeros(160), xtol=1e-13)[::40]


def fit(x, **options):
    slopes = lambda p: slopes_of_decay(T, *p)
    return opt.least_squares(lambda p: decay(T, *p) - data(x), [1, 0.5], slopes, **EXACT, **options)


def fields(result, *names):
    return [result[name] for name in names]


def curve(x, **options):
    return opt.curve_fit(decay, T * x[3], data(x), jac=slopes_of_decay, **EXACT, **options)


def minimum(x, **options):
    return fields(opt.minimize(bowl, np.ones(3), (x,), jac=slope_of_bowl, **options), "x", "fun")


CASES = [
    lambda x: opt.brentq(kepler, 0, 4, (x[1], x[0]), xtol=1e-15),
    lambda x: [
        solver(lambda u: kepler(u, x[1], x[0]), x[2] - 1, 4, xtol=1e-14)
        for solver in (opt.bisect, opt.brenth, opt.ridder, opt.toms748)
    ],
    with_branches,
    in_a_loop,
    nested,
    lambda x: opt.newton(kepler, 1.0, args=(x[1], x[0]), tol=1e-13),
    lambda x: opt.newton(lambda u: u**3 - x, np.ones(6), lambda u: 3 * u**2, tol=1e-13),
    lambda x: opt.newton(lambda z: z * z + x[0] * z + x[1], 1j, lambda z: 2 * z + x[0], tol=1e-14),
    lambda x: opt.root_scalar(kepler, (x[1], x[0]), bracket=[0, 4], xtol=1e-15).root,
    lambda x: (
        opt.root_scalar(lambda u: (u * u - x[0], 2 * u), x0=1.0, fprime=True, xtol=1e-14).root
    ),
    lambda x: opt.fsolve(system, [0.5, 0.5], args=x, xtol=1e-12),
    lambda x: opt.fsolve(lambda u: u**3 - x[0], 1, xtol=1e-12, full_output=True)[0],
    large_and_sparse,
    lambda x: opt.root(system, x[4:], args=(x,), tol=1e-13).x,
    lambda x: opt.root(lambda u: u[0] - x, [0.0], method="lm", jac=lambda u: np.ones((6, 1))).x,
    lambda x: opt.fixed_point(
        lambda u: np.cos(x[:2] * u[::-1] / 2), [1, 1], (), 1e-15, 500, "iteration"
    ),
    lambda x: minimum(x, method="trust-exact", hess=curvature_of_bowl, tol=1e-7),
    lambda x: minimum(x, method="trust-exact", hess=curvature_of_bowl, tol=1e-7)[1],
    lambda x: minimum(x, method="BFGS", tol=1e-7)[1],
    lambda x: minimum(x, bounds=[(None, None), (0, x[5]), (0, 9)], tol=1e-15)[1],
    lambda x: opt.minimize(bowl, np.ones(3), (x,), method="Nelder-Mead", tol=1e-9).fun,
    lambda x: opt.minimize_scalar(lambda u: np.cosh(u - x[0]) + x[1] * u, tol=1e-10).fun,
    lambda x: (
        opt.minimize_scalar(lambda u: (u - 3) ** 2, bounds=(0, x[1]), options={"xatol": 1e-13}).x
    ),
    lambda x: [
        np.cosh(solver(lambda u: np.cosh(u - x[0]) + x[1] * u, tol=1e-12) - x[0]) * 1e-3
        for solver in (opt.brent, opt.golden)
    ],
    lambda x: opt.fminbound(lambda u: (u - x[0]) ** 2, -1, 2, xtol=1e-12),
    lambda x: [
        bowl(solver(bowl, np.ones(3), args=(x,), disp=False, **options), x)
        for solver, options in [
            (opt.fmin, {"xtol": 1e-9}),
            (opt.fmin_bfgs, {"fprime": slope_of_bowl, "gtol": 1e-7}),
            (opt.fmin_cg, {"fprime": slope_of_bowl, "gtol": 1e-7}),
            (opt.fmin_powell, {"xtol": 1e-9, "ftol": 1e-15}),
        ]
    ],
    lambda x: fields(fit(x), "x", "cost", "fun", "jac"),
    lambda x: fields(fit(x, loss="soft_l1", f_scale=0.1 * x[3]), "x", "cost"),
    lambda x: fit(x, bounds=([0, 0], [2, x[5] + 0.3]), method="dogbox").x,
    lambda x: opt.leastsq(
        lambda p: p[0] + p[1] * T - data(x), [1, 1], Dfun=lambda p: np.c_[T**0, T]
    )[0],
    curve,
    # SciPy's own covariance moves in the ninth digit when an input moves in the last, so it is
    # kept no larger than the parameters.
    lambda x: curve(x, p0=[1, 1], sigma=0.1 * (1 + x[4] * T), absolute_sigma=True, bounds=(0, 9)),
]
