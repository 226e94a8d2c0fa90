import numpy
import pytest

import fnad
import fnad.numpy as np
from fnad import errors
from tests.oracles import assert_same, check_function, normal

X = 0.5 + numpy.abs(normal(3, 2))


def written_into(rng, x):
    noise = rng.standard_normal(x.shape)
    noise *= x
    return noise


def shuffled(rng, x):
    x = x.copy()
    rng.shuffle(x)
    return x


DRAWS = {
    "written into": written_into,
    "normal": lambda rng, x: rng.normal(x[0], x),
    "normal with a size": lambda rng, x: rng.normal(scale=x[0], size=(4, 2)),
    "lognormal": lambda rng, x: rng.lognormal(x[0], x),
    "laplace": lambda rng, x: rng.laplace(x[0, 0], x[0, 1]),
    "gumbel": lambda rng, x: rng.gumbel(1, x) + rng.logistic(x),
    "exponential": lambda rng, x: rng.exponential(x) + rng.rayleigh(x),
    "uniform": lambda rng, x: rng.uniform(-x, 3) + rng.random(),
    "choice": lambda rng, x: rng.choice(x[:, 0], 2, replace=False),
    "permutation": lambda rng, x: rng.permutation(x),
    "shuffle": shuffled,
}


def global_state(np):
    np.random.seed(3)
    return np.random


@pytest.mark.filterwarnings("ignore:numpy.random was used")
@pytest.mark.parametrize("source", [lambda np: np.random.default_rng(3), global_state])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_numpys_under_every_transform(name, source):
    function = lambda x: DRAWS[name](source(np), x)
    assert_same(function(X), DRAWS[name](source(numpy), X))
    check_function(function, X)


def test_outside_a_transform_the_generator_is_numpys():
    assert type(np.random.default_rng(0)) is numpy.random.Generator


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda rng, x: rng.gamma(x), errors.UnsupportedError, "gamma"),
        (lambda rng, x: rng.normal(0, -x), ValueError, "scale < 0"),
        (lambda rng, x: rng.normal(x, size=(3, 5)), ValueError, "broadcast"),
    ],
)
def test_refusals(draw, error, message):
    with pytest.raises(error, match=message):
        fnad.grad(lambda x: draw(np.random.default_rng(0), x).sum())(X)
