import numpy as np
import pytest

import fnad
from fnad import enable_grad, grad, jit, lax, no_grad, vmap
from tests.custom.functions import saves_input
from tests.oracles import assert_same, normal

X = normal(3)
WAYS = {
    "grad": grad,
    "jacfwd": fnad.jacfwd,
    "jit grad": lambda f: jit(grad(f)),
    "grad jit": lambda f: grad(jit(f)),
    "grad vmap": lambda f: grad(lambda x: vmap(f)(x[None])[0]),
    "grad scan": lambda f: grad(lambda x: lax.map(f, x[None])[0]),
}
every_way = pytest.mark.parametrize("derive", WAYS.values(), ids=WAYS)


def assigned(x):
    out = np.zeros_like(x)
    out[...] = x
    return out


@every_way
@pytest.mark.parametrize(
    "compute",
    [np.sin, np.copy, assigned, jit(lambda x: x), lambda x: x[::-1], lambda x: saves_input(x, x)],
)
def test_results_are_constants(derive, compute):
    def loss(x):
        constant = no_grad(compute)(x)
        return np.sum(x * constant[:3][:])

    assert_same(derive(loss)(X), compute(X))


@every_way
def test_blocks_nest(derive):
    def loss(x):
        with no_grad():
            with no_grad():
                with enable_grad():
                    counted = x * 2
                    with no_grad():
                        first = x * 3
                second = x * 5
            third = x * 7
        return np.sum(counted + first + second + third + x)

    assert_same(derive(loss)(X), np.full(3, 3.0))


@every_way
def test_a_view_that_is_read_while_paused_keeps_its_derivative(derive):
    def loss(x):
        y = x.copy()
        view = y[:]
        y *= 2
        with no_grad():
            view + 1
        return view.sum()

    assert_same(derive(loss)(X), np.full(3, 2.0))


def test_a_derivative_begun_inside_is_not_paused():
    slope = no_grad()(grad(np.sin))
    assert slope(0.0) == 1
    assert_same(grad(lambda x: x * slope(x))(1.0), np.cos(1.0))


def test_a_cached_trace_is_not_altered():
    sine = jit(enable_grad(np.sin))
    assert grad(no_grad(sine))(0.0) == 0
    assert grad(sine)(0.0) == 1
    assert sine.cache_info().misses == 1


def test_a_paused_value_converts_to_a_plain_one():
    def loss(x):
        with no_grad():
            return float(x[0]) + x[1].item() + np.asarray(x)[2]

    assert_same(fnad.value_and_grad(loss)(X), (X.sum(), np.zeros(3)))


def test_outside_a_transform_arrays_stay_plain_and_an_error_leaves_no_pause():
    with no_grad(), enable_grad():
        assert type(fnad.numpy.ones(2)) is type(jit(np.sin)(X)) is np.ndarray

    def loss(x):
        with pytest.raises(KeyError), no_grad():
            raise KeyError
        return x * x

    assert grad(loss)(3.0) == 6
