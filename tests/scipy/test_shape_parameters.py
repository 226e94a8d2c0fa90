"""Derivatives in orders and shapes, against mpmath."""

import mpmath
import numpy as np
import pytest
from scipy import special

import fnad


def student(df, t):
    return mpmath.betainc(df / 2, 0.5, 0, df / (df + t * t), True) / 2


BESSEL = [(0, 0.01), (0.3, 2), (-2.5, 1), (7, 0.1), (40, 55), (3, 200)]
BETA = [(0.01, 0.02, 0.3), (2, 5, 1e-6), (3, 0.5, 0.999), (300, 500, 0.36), (20, 30, 0.95)]
# Each is differentiated in its first argument.
FUNCTIONS = [
    (special.jv, mpmath.besselj, BESSEL),
    (special.yv, mpmath.bessely, BESSEL),
    (special.iv, mpmath.besseli, BESSEL[:-1]),
    (special.kv, mpmath.besselk, BESSEL[1:]),
    (special.betainc, lambda a, b, x: mpmath.betainc(a, b, 0, x, True), BETA),
    (
        lambda b, a, x: special.betainc(a, b, x),
        lambda b, a, x: mpmath.betainc(a, b, 0, x, True),
        BETA,
    ),
    (special.stdtr, student, [(0.3, -2), (4, -0.1), (30, -8), (500, -1)]),
    (special.gammainc, lambda a, x: mpmath.gammainc(a, 0, x, True), [(0.1, 2), (5, 0.3), (90, 80)]),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("f", "exact", "point"), [(f, exact, each) for f, exact, points in FUNCTIONS for each in points]
)
def test_the_first_two_derivatives(f, exact, point):
    point = list(map(float, point))
    with mpmath.workdps(60):
        along = lambda v: exact(v, *map(mpmath.mpf, point[1:]))
        first, second = (float(mpmath.diff(along, point[0], n, h=1e-15).real) for n in (1, 2))
    assert np.isclose(fnad.grad(f)(*point), first, rtol=1e-9, atol=0)
    assert np.isclose(fnad.grad(fnad.grad(f))(*point), second, rtol=1e-6, atol=0)
