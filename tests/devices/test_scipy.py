"""SciPy's functions and sparse matrices, with the data on a GPU."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import fnad
from fnad.errors import UnsupportedError
from tests.devices.checks import assert_follows, fetched, on_gpu
from tests.oracles import assert_same
from tests.scipy.cases import integrate, interpolate, programs
from tests.scipy.checks import X, loss_of
from tests.scipy.test_cases import MODULES, label

DENSE = np.array([[2.0, 0, 1], [0, 3, 0], [-1, 0, 4]])
V = np.array([1.0, -2.0, 0.5])
CASES = {m: [pytest.param(f, id=label(m, f)) for f in m.CASES] for m in MODULES}
# Each step of an integrator is hundreds of operations, which the stand-in takes seconds over.
QUICK = [case for m in MODULES if m not in (integrate, programs) for case in CASES[m]]


@pytest.mark.parametrize("f", [*QUICK[::12], interpolate.outside])
def test_a_sample_of_the_covered_functions(stand_in, f):
    assert_follows(fnad.value_and_grad(loss_of(f)), X, rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("f", [*QUICK, *CASES[programs], *CASES[integrate]])
def test_every_covered_function(real_gpu, f):
    assert_follows(fnad.value_and_grad(loss_of(f)), X, rtol=1e-6)


def is_cupys(matrix):
    return type(matrix).__module__.startswith("cupyx.scipy.sparse")


@pytest.mark.parametrize("name", ["csr_array", "csc_matrix", "coo_array", "dia_array", "bsr_array"])
def test_a_sparse_matrix_goes_there_and_back(cupy, name):
    there = fnad.device_put(getattr(sparse, name)(DENSE), "gpu")
    assert is_cupys(there) and type(there).__name__ == name.replace("bsr", "csr")
    assert fnad.device_put(there, "gpu") is there
    back = fnad.device_get(there)
    assert sparse.issparse(back) and np.array_equal(back.toarray(), DENSE)


def energy(matrix, x):
    return x @ (matrix @ x) + np.sum(spsolve(matrix + matrix.T, x) ** 2)


@pytest.mark.parametrize("transform", [lambda f: f, fnad.jit], ids=["eager", "jit"])
def test_a_sparse_argument_and_its_gradient(cupy, transform):
    gradient, args = transform(fnad.grad(energy, (0, 1))), (sparse.csr_array(DENSE), V)
    (of_matrix, of_x), want = gradient(*on_gpu(args)), gradient(*args)
    assert is_cupys(of_matrix)
    assert_same(fnad.device_get(of_matrix).toarray(), want[0].toarray())
    assert_same(fetched(of_x), want[1])


def test_a_sparse_matrix_that_is_not_differentiated(cupy):
    matrix, x = on_gpu((sparse.csr_array(DENSE), V))
    quadratic = lambda x, matrix: x @ (matrix @ x) + np.sum(x @ matrix)
    want = (DENSE + DENSE.T) @ V + DENSE.sum(1)
    assert_same(fetched(fnad.grad(quadratic)(x, matrix)), want)
    assert_same(fetched(fnad.jit(fnad.grad(quadratic))(x, matrix)), want)
    with pytest.raises(UnsupportedError, match=r"argument of fnad\.jit"):
        fnad.jit(lambda x: matrix @ x)(x)
