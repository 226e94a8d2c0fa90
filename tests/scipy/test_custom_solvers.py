"""`lax.custom_root` and `lax.custom_linear_solve`, against closed forms and plain runs."""

import numpy as np
import pytest

import fnad
from fnad import lax
from fnad.errors import ShapeError, UnsupportedError
from tests.oracles import assert_same
from tests.scipy.checks import X, check_compiled, check_value_and_gradient


def bisection(f, guess):
    low, high = 0 * guess, 9 + guess
    for _ in range(60):
        middle = (low + high) / 2
        if f(middle) > 0:
            high = middle
        else:
            low = middle
    return low


def cube_root(a):
    return lax.custom_root(lambda u: u**3 - a, 0.0, bisection, lambda g, y: y / g(1.0))


def coupled(x):
    def f(u):
        return {"a": u["a"] - np.cos(x[:2] * u["b"]) / 2, "b": u["b"] - x[2] * np.sin(u["a"].sum())}

    def iterate(f, u):
        for _ in range(60):
            u = fnad.tree.map(np.subtract, u, f(u))
        return u, np.float64(60)

    def tangent_solve(g, y):
        return iterate(lambda u: fnad.tree.map(np.subtract, g(u), y), y)[0]

    return lax.custom_root(f, {"a": np.zeros(2), "b": 0.0}, iterate, tangent_solve, has_aux=True)


def richardson(matvec, b):
    u = 0 * b
    while np.abs(b - matvec(u)).max() > 1e-14:
        u = u + (b - matvec(u)) / 4
    return u


def unsymmetric(x):
    matvec = lambda u: (3 + x) * u + 1j * x[0] * np.roll(u, 1)
    return lax.custom_linear_solve(matvec, x + 1j, richardson, richardson)


def symmetric(x):
    matvec = lambda u: 3 * u + x * (x @ u) / 9
    return lax.custom_linear_solve(matvec, np.ones(6), richardson, symmetric=True)


CASES = [lambda x: cube_root(x[0] * x[1]), coupled, unsymmetric, symmetric]


@pytest.mark.parametrize("f", CASES)
def test_the_value_and_the_gradient(f):
    check_value_and_gradient(f)


@pytest.mark.slow
@pytest.mark.parametrize("f", CASES)
def test_compiled_and_batched_to_second_order(f):
    check_compiled(f)


def test_a_third_derivative():
    third = fnad.grad(fnad.jacfwd(fnad.grad(cube_root)))
    assert_same(third(8.0), np.float64(10 / 27 * 8.0 ** (-8 / 3)))


def test_the_gradient_of_a_batch():
    total = lambda a: fnad.vmap(cube_root)(a * X).sum()
    assert_same(fnad.grad(total)(2.0), np.cbrt(2 * X).sum() / 6)


def test_reverse_mode_asks_for_the_transposed_solver():
    f = lambda b: lax.custom_linear_solve(lambda u: 4 * u, b, richardson).sum()
    with pytest.raises(UnsupportedError, match="transpose_solve, or symmetric=True"):
        fnad.grad(f)(X)
    assert_same(fnad.jvp(f, (X,), (X,))[1], X.sum() / 4)


def test_a_tangent_solve_that_iterates_is_not_transposed_blindly():
    f = lambda a: lax.custom_root(lambda u: 3 * u - a, X, lambda f, u: a / 3, richardson).sum()
    with pytest.raises(UnsupportedError, match=r"Wrap that loop in fnad\.lax\.custom_linear_solve"):
        fnad.grad(f)(X)
    wrapped = lambda g, y: lax.custom_linear_solve(g, y, richardson, richardson)
    f = lambda a: lax.custom_root(lambda u: 3 * u - a, X, lambda f, u: a / 3, wrapped).sum()
    assert_same(fnad.grad(f)(X), np.full(6, 1 / 3))


def test_a_function_that_changes_the_shape_is_refused():
    f = lambda a: lax.custom_root(lambda u: u.sum() - a, X, lambda f, u: u, lambda g, y: y).sum()
    with pytest.raises(ShapeError, match=r"must give the shapes \(6,\), but gave \(\)"):
        fnad.grad(f)(1.0)
