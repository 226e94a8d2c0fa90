"""Sweeps each elementwise derivative against mpmath, from tiny to huge arguments."""

import itertools
import warnings
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import fnad

EXPONENTS = [-300, -160, -100, -36, -21, -9, -4, 2, 4, 7, 12, 21, 36, 100, 160, 300]
MODERATE = [0.03, 0.3, 0.49, 0.7, 1 - 2**-20, 1 + 2**-20, 1.7, 4.1, 9.3, 13.0, 25.5, 55.0, 705.0]
POSITIVE = sorted([1.3 * 10.0**e for e in EXPONENTS] + MODERATE)
REALS = [sign * x for x in POSITIVE for sign in (1, -1)]
SPARSE = [1.3e-200, 1.1e-25, 1e-7, 0.4, 2.5, 33.3, 1.2e7, 1.4e25, 1.7e200]
SIGNED_SPARSE = [*SPARSE, -1.2e-200, -0.7, -41.0, -1.5e200]
COMPLEX = [
    size * turn
    for size in (1e-200, 1e-25, 1e-7, 0.4, 1.0, 3.0, 40.0, 1e7, 1e25, 1e200)
    for turn in (0.6 + 0.8j, -0.8 - 0.6j, 1 + 1e-7j, -1e-7 + 1j)
]


def within(low, high, points=REALS):
    return [x for x in points if low < x.real < high and abs(x.imag) < high]


class Sweep(NamedTuple):
    function: object
    reference: object
    operands: tuple
    # The error allowed, in units of what rounding the operands and the result would cause.
    slack: float


SWEEPS = {}


def sweep(name, reference, *operands):
    """An operand that is a tuple is held constant."""
    in_scipy = not hasattr(np, name)
    function = getattr(special if in_scipy else np, name)
    kind = "-complex" if isinstance(operands[-1][0], complex) else ""
    SWEEPS[name + kind] = Sweep(function, reference, operands, 500 if in_scipy else 8)


for name, reference in {
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "sqrt": mp.sqrt,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    **{name: getattr(mp, name) for name in ["exp", "expm1", "log", "log10", "log1p"]},
    **{name: getattr(mp, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"arc{n}": getattr(mp, f"a{n}") for n in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
}.items():
    limit = 800 if name.startswith(("exp", "sin", "cos", "tan")) else np.inf
    sweep(name, reference, within(-limit, limit))
    sweep(name, reference, within(-limit, limit, COMPLEX))
sweep("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), REALS)
sweep("divide", lambda x, y: x / y, SIGNED_SPARSE, SIGNED_SPARSE)
sweep("power", mp.power, SPARSE, [-41.0, -0.7, 1e-7, 0.4, 1.0, 2.5, 33.3])
sweep("hypot", mp.hypot, SIGNED_SPARSE, SIGNED_SPARSE)
sweep("arctan2", mp.atan2, SIGNED_SPARSE, SIGNED_SPARSE)
sweep("logaddexp", lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), *[[-700.0, -3.0, 1e-9, 50.0]] * 2)
sweep("logaddexp2", lambda x, y: mp.log(2**x + 2**y, 2), *[[-900.0, -3.0, 1e-9, 50.0]] * 2)

UNIT = within(0, 1)
TAME = within(-800, 800)
TAME_COMPLEX = within(-5, 5, COMPLEX)
SHAPES = [1e-7, 0.4, 2.5, 33.3, 1.2e7]
erfcx = lambda x: mp.exp(x * x) * mp.erfc(x)
dawsn = lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x)
scaled_i = lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x))
scaled_k = lambda v, x: mp.besselk(v, x) * mp.exp(x)

for points in (within(-26, 26), TAME_COMPLEX):
    sweep("erf", mp.erf, points)
    sweep("erfc", mp.erfc, points)
    sweep("erfi", mp.erfi, points)
    sweep("ndtr", lambda x: mp.erfc(-x / mp.sqrt(2)) / 2, points)
for points in (within(-1e13, 1e13), within(-50, 50, COMPLEX)):
    sweep("erfcx", erfcx, points)
    sweep("dawsn", dawsn, points)
for points in (within(-60, 60), TAME_COMPLEX):
    sweep("gamma", mp.gamma, points)
    sweep("rgamma", mp.rgamma, points)
    sweep("digamma", mp.digamma, points)
sweep("erfinv", mp.erfinv, within(-1, 1))
sweep("log_ndtr", lambda x: mp.log(mp.ncdf(x)), within(-1e13, 30))
sweep("gammaln", mp.loggamma, POSITIVE)
sweep("betaln", lambda a, b: mp.log(mp.beta(a, b)), SHAPES, SHAPES)
sweep("beta", mp.beta, SHAPES[:-1], SHAPES[:-1])
# Not (-3, 2), where both gammas have poles and poch jumps as its second operand moves.
sweep("poch", mp.rf, [-3.0, *SHAPES], [1e-7, 0.5, 5.0])
sweep("binom", mp.binomial, [2.0, 7.5, 90.0], [1e-7, 0.4, 3.0, 5.0])
sweep("zeta", mp.zeta, [0.01, 0.5, 1.001, 2.5, 33.3])
sweep("expit", lambda x: 1 / (1 + mp.exp(-x)), TAME)
sweep("log_expit", lambda x: -mp.log1p(mp.exp(-x)), TAME)
sweep("logit", lambda p: mp.log(p / (1 - p)), UNIT)
sweep("entr", lambda x: -x * mp.log(x), POSITIVE)
sweep("exprel", lambda x: mp.expm1(x) / x, TAME)
sweep("xlogy", lambda x, y: x * mp.log(y), SIGNED_SPARSE, SPARSE)
sweep("xlog1py", lambda x, y: x * mp.log1p(y), SIGNED_SPARSE, SPARSE)
sweep("rel_entr", lambda x, y: x * mp.log(x / y), SPARSE, SPARSE)
sweep("kl_div", lambda x, y: x * mp.log(x / y) - x + y, SPARSE, SPARSE)
sweep("pseudo_huber", lambda d, r: r * r / (1 + mp.hypot(1, r / d)), SHAPES, [-41.0, *SHAPES])
sweep("boxcox", lambda x, p: mp.expm1(p * mp.log(x)) / p, SHAPES, [-2.0, 1e-12, 0.01, 3.0])
sweep("inv_boxcox", lambda y, p: mp.exp(mp.log1p(p * y) / p), SHAPES[:-1], [1e-12, 0.01, 3.0])
sweep("expi", mp.ei, TAME)
sweep("exp1", mp.e1, within(0, 800))
sweep("ellipk", mp.ellipk, within(-1e8, 1))
sweep("ellipe", mp.ellipe, within(-1e8, 1))
sweep("gammaincc", lambda a, x: mp.gammainc(a, x, regularized=True), SHAPES[:-1], SHAPES[:-1])
sweep("betainc", lambda a, b, x: mp.betainc(a, b, 0, x, True), (0.5, 9.0), (1.0, 3.5), UNIT[3:])
for order in (0, 1):
    sweep(f"j{order}", lambda x, v=order: mp.besselj(v, x), TAME)
    sweep(f"i{order}e", lambda x, v=order: scaled_i(v, x), within(-1e13, 1e13))
    sweep(f"k{order}e", lambda x, v=order: scaled_k(v, x), [1e-9, 0.3, 4.1, 705.0, 1e7])
    sweep(f"y{order}", lambda x, v=order: mp.bessely(v, x), [1e-9, 0.3, 4.1, 705.0])
sweep("i1", lambda x: mp.besseli(1, x), TAME)
sweep("jv", mp.besselj, (0.5, 3.0), SHAPES[:-1])
sweep("ive", scaled_i, (0.5, 3.0), SHAPES)
sweep("kve", scaled_k, (0.5, 2.25), SHAPES)


def exact_derivatives(reference, point, position, order, digits=90):
    """The derivative in one operand, and the sum of its changes as each operand scales."""
    with mp.workdps(digits):
        at = [mp.mpmathify(x) for x in point]
        step, nudge = (abs(at[position]) or 1) * mp.mpf(10) ** -20, mp.mpf(10) ** -15

        def derivative(at):
            moved = lambda x: reference(*at[:position], x, *at[position + 1 :])
            return mp.diff(moved, at[position], order, h=step)

        want = derivative(at)
        noise = (1 + abs(reference(*at))) * mp.mpf(10) ** (35 - digits) / step**order
        if abs(want) < noise and digits < 700:
            return exact_derivatives(reference, point, position, order, 2 * digits)
        nudged = ([*at[:i], x * (1 + nudge), *at[i + 1 :]] for i, x in enumerate(at))
        return complex(want), float(sum(abs(derivative(other) - want) for other in nudged) / nudge)


def forward(function):
    return lambda x: fnad.jvp(function, (x,), (np.ones_like(x),))[1]


def reverse(function):
    return lambda x: fnad.vjp(function, x)[1](np.ones_like(x))[0]


def failures(name, dtype, order):
    function, reference, operands, slack = SWEEPS[name]
    dtype = np.result_type(dtype, type(operands[-1][0])(0))
    limits = np.finfo(dtype)
    for position in [i for i, points in enumerate(operands) if isinstance(points, list)]:
        for point in itertools.product(*operands):
            with np.errstate(all="ignore"):
                args = [dtype.type(x) for x in point]
                in_range = all(x == 0 or limits.tiny < abs(y) < np.inf for x, y in zip(point, args))
                if not (in_range and np.isfinite(function(*args))):
                    continue
            want, spread = exact_derivatives(reference, [x.item() for x in args], position, order)
            if not abs(want) < float(limits.max):
                continue
            allowed = slack * (float(limits.eps) * (abs(want) + spread) + float(limits.tiny))
            for modes in itertools.product((forward, reverse), repeat=order):
                slope = lambda x, args=args, i=position: function(*args[:i], x, *args[i + 1 :])
                for mode in modes:
                    slope = mode(slope)
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    got = slope(args[position])
                if caught or got.dtype != dtype or not abs(complex(got) - want) <= allowed:
                    yield point, position, got, want, [str(warning.message) for warning in caught]
                    break


@pytest.mark.parametrize(
    "name",
    [n if hasattr(np, n) else pytest.param(n, marks=pytest.mark.slow) for n in SWEEPS],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_first_derivatives(name, dtype):
    assert not list(failures(name, dtype, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "reciprocal",
        "sqrt",
        "cbrt",
        "log",
        "log1p",
        "expm1",
        "tan",
        "tanh",
        "arcsin",
        "arccos",
        "arctan",
        "arcsinh",
        "arccosh",
        "arctanh",
        "logaddexp",
        "erf",
        "erfcx",
        "log_ndtr",
        "expit",
        "logit",
        "exprel",
        "j1",
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_second_derivatives(name, dtype):
    assert not list(failures(name, dtype, 2))
