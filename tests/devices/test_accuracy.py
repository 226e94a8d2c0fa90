"""Where CuPy's functions lose digits or differ at an edge, a GPU still gives the CPU's answer."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

import fnad
import fnad.numpy as fnp
from tests.devices.checks import fetched, on_gpu
from tests.devices.standin import traffic
from tests.oracles import normal

EDGES = np.array([-np.inf, -60, -3.5, -1, -0.5, -0.0, 0, 1e-9, 0.1, 0.5, 2, 60, np.inf, np.nan])
NEAR_ZERO = np.array([1e-12 + 1e-12j, -1e-9j, 0.5 + 2j, complex(-2, -0.0)])


def eagerly(function, *args):
    """Through fnad's backend. Outside a transform, a call on CuPy's arrays would be CuPy's own."""
    return fetched(fnad.vmap(lambda *rows: function(*rows))(*on_gpu(args)))


@pytest.mark.parametrize(
    "function",
    [np.logaddexp2, special.gammainc, special.gammaincc, special.pseudo_huber, special.xlog1py],
)
def test_pairs_of_edges(cupy, function):
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        want = function(x, y)
    # What is left out has a limit that depends on how it is approached.
    is_defined = ~(np.isinf(x) & np.isinf(y)) | (function is np.logaddexp2)
    assert_allclose(eagerly(function, x, y)[is_defined], want[is_defined], rtol=1e-12)


@pytest.mark.parametrize("function", [special.exprel, special.expi, special.gammasgn])
def test_edges(cupy, function):
    want = function(EDGES)
    if function is special.expi:
        want[np.isposinf(EDGES)] = np.inf  # SciPy 1.16 gives NaN.
    assert_allclose(eagerly(function, EDGES), want, rtol=1e-12)


@pytest.mark.parametrize("function", [special.beta, special.betaln])
def test_beta_where_only_its_denominator_is_infinite(cupy, function):
    a, b = np.array([0.5, -0.25, 0.5, 2.0]), np.array([-3.5, 0.25, -3.25, 3.0])
    assert_allclose(eagerly(function, a, b), function(a, b), rtol=1e-12)


@pytest.mark.parametrize(
    "function", [np.expm1, np.log1p, special.log1p, lambda z: special.xlog1py(2, z)]
)
def test_complex_numbers_near_zero(cupy, function):
    got, want = eagerly(function, NEAR_ZERO), function(NEAR_ZERO)
    assert_allclose([got.real, got.imag], [want.real, want.imag], rtol=1e-14)


def test_the_next_bfloat16(cupy):
    one, two = np.ones(2, ml_dtypes.bfloat16), np.full(2, 2, ml_dtypes.bfloat16)
    assert eagerly(fnp.nextafter, one, two).tolist() == [1 + 2**-7] * 2


@pytest.mark.parametrize(("dtype", "rate"), [("float32", 100), ("float64", 1000), ("D", 1e5)])
def test_the_exponential_of_a_stiff_matrix(cupy, dtype, rate):
    generators = rate * np.array([[[-1, 1], [1, -1]], [[-2, 2], [0, 0]]], dtype)
    limits = [[[0.5, 0.5], [0.5, 0.5]], [[0, 1], [0, 1]]]
    tolerance = 20 * rate * np.finfo(dtype).eps
    assert_allclose(eagerly(linalg.expm, generators), limits, atol=tolerance)


def test_the_products_of_a_gradient_copy_no_operand(stand_in):
    gradient = fnad.grad(lambda a, b: np.sum(np.tanh(a @ b)), (0, 1))
    before = traffic.copied_bytes
    gradient(*on_gpu((normal(4, 5), normal(5, 6))))
    assert traffic.copied_bytes == before
