"""Whole programs, written as users write them, against NumPy, finite differences and JAX."""

import functools
import importlib

import numpy as np
import pytest
import scipy.linalg

import fnad
import fnad.numpy
from tests.oracles import assert_batches, assert_same, check_function, normal
from tests.programs import idioms, research, scientific

PROGRAMS = scientific.PROGRAMS
JITTABLE = [name for name, program in PROGRAMS.items() if program.jittable]


@functools.cache
def expected(name):
    """The value on real NumPy, and its central differences."""
    f, x = PROGRAMS[name].make(np)
    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    return f(x), np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)


def assert_differentiates(name, module, outer=lambda function: function):
    f, x = PROGRAMS[name].make(module)
    value, gradient = outer(fnad.value_and_grad(f))(x)
    assert_same(value, expected(name)[0], 1e-10)
    assert_same(gradient, expected(name)[1], 1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient(name):
    assert_differentiates(name, fnad.numpy)


@pytest.mark.parametrize("name", [name for name, program in PROGRAMS.items() if program.plain])
def test_gradient_on_real_numpy(name):
    assert_differentiates(name, np)


@pytest.mark.parametrize("name", JITTABLE)
def test_compiled_gradient(name):
    assert_differentiates(name, fnad.numpy, fnad.jit)


@pytest.mark.parametrize("name", JITTABLE)
def test_batched_gradient(name):
    f, x = PROGRAMS[name].make(fnad.numpy)
    assert_batches(fnad.value_and_grad(f), [x], [1.001 * x], rtol=1e-9)


@pytest.mark.parametrize("name", PROGRAMS)
def test_forward_mode_and_hessian(name):
    f, x = PROGRAMS[name].make(fnad.numpy)
    assert_same(fnad.jacfwd(f)(x), expected(name)[1], 1e-6)
    direction, gradient = normal(*x.shape), fnad.grad(f)
    change = (gradient(x + 1e-6 * direction) - gradient(x - 1e-6 * direction)) / 2e-6
    assert_same(np.tensordot(fnad.hessian(f)(x), direction, x.ndim), change, 1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("idiom", idioms.IDIOMS)
def test_idiom(idiom):
    # An odd function would sum opposite forces to zero, and leave only rounding to compare.
    x, gradient = normal(4, 3), fnad.grad(lambda x: np.sum(np.sin(idiom(x) + 1)))
    check_function(idiom, x, order=2)
    assert np.isfinite(gradient(x)).all()
    assert_same(fnad.jit(gradient)(x), gradient(x))
    assert_batches(gradient, [x], [-x])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_singularity_that_is_read_still_shows():
    gradient = fnad.grad(lambda x: np.sqrt(x)[0] ** 2)
    for function in (gradient, fnad.jit(gradient)):
        np.testing.assert_array_equal(function(np.zeros(2)), [np.nan, 0])


def test_an_error_from_inside_scipy_shows_the_users_line_and_the_cure():
    message = r"(?s)scipy\.linalg\.schur.*test_programs.*custom_function"
    with pytest.raises(fnad.errors.TracedValueError, match=message):
        fnad.grad(lambda a: scipy.linalg.schur(a)[0].sum())(np.eye(2))


def test_nditer_follows_the_order_in_memory():
    check_function(lambda x: fnad.numpy.array(list(fnad.numpy.nditer(x.T))), normal(2, 3))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: fnad.numpy.nditer(x, ["multi_index"]), "nditer"),
        (lambda x: fnad.numpy.polynomial.Polynomial(x) * 2, "Arithmetic on a Polynomial"),
    ],
)
def test_what_is_lacking_is_refused_by_name(function, name):
    with pytest.raises(fnad.errors.UnsupportedError, match=name):
        fnad.grad(function)(np.ones(3))


@pytest.mark.peers
@pytest.mark.parametrize("name", research.PROGRAMS)
def test_research_program_agrees_with_jax(name):
    jax = pytest.importorskip("jax")
    importlib.import_module("jax.scipy.linalg")
    program = research.PROGRAMS[name]
    with jax.enable_x64():
        want = [np.asarray(output) for output in program(jax, jax.numpy)]
    assert_same(list(program(fnad, fnad.numpy)), want, 1e-7)
