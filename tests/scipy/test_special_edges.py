"""Derivatives of special functions outside their usual range."""

import mpmath
import numpy as np
import pytest
from scipy import special

import fnad
from tests.scipy.checks import difference


@pytest.mark.parametrize("f", [special.eval_legendre, special.eval_chebyt, special.eval_chebyu])
@pytest.mark.parametrize("n", [-4, -3, -2, -1, -3.0, -2.0, -1.0, -2.5, -0.5, 0, 3])
def test_a_polynomial_of_negative_degree(f, n):
    function = lambda x: f(n, x)
    for _ in range(2):
        want, function = difference(function, 0.3, 1.0), fnad.grad(function)
        assert np.isclose(function(0.3), want, atol=1e-8)


def test_a_hypergeometric_series_that_ends_stays_ended():
    for f in (lambda z: special.hyp2f1(-1, 2, 1.5, z), lambda z: special.hyp2f1(2, -1, 1.5, z)):
        assert np.isclose(fnad.grad(f)(3.0), -2 / 1.5) and fnad.grad(fnad.grad(f))(3.0) == 0
    assert fnad.grad(fnad.grad(lambda z: special.hyp1f1(-1, 2, z)))(900.0) == 0


@pytest.mark.parametrize("a", [999.0, 1001.0, 1e6, 1e13])
@pytest.mark.parametrize("deviations", [-3, 0, 2])
def test_the_gamma_density_of_a_large_shape(a, deviations):
    x = a + deviations * a**0.5
    with mpmath.workdps(50):
        want = float(mpmath.exp((a - 1) * mpmath.log(x) - x - mpmath.loggamma(a)))
    assert np.isclose(fnad.grad(special.gammainc, 1)(a, x), want, rtol=1e-8, atol=0)
