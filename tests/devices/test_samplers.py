"""A sampler gives the same samples on the device of its key or its parameters."""

import numpy as np
import pytest

import fnad
from fnad import random
from tests.devices.checks import assert_follows, fetched, on_gpu
from tests.oracles import assert_same
from tests.random.distributions import CALLS

KEY = random.key(1)
DRAWS = CALLS | {
    "bernoulli": (random.bernoulli, (np.full(9, 0.4, np.float32),)),
    "categorical": (lambda key, x: random.categorical(key, x, 0, 2, False), (np.arange(4.0),)),
    "randint": (lambda key, high: random.randint(key, 3, 0, high), (2**40,)),
    "split": (random.split, ()),
    "uniform": (lambda key, high: random.uniform(key, 3, maxval=high), (2.0,)),
}
QUICK = {"categorical", "choice weighted", "gamma", "randint", "uniform"}


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in DRAWS]
)
def test_samples_follow_the_key(cupy, name):
    draw, parameters = DRAWS[name][:2]
    assert_follows(draw, KEY, *map(np.asarray, parameters))


def test_samples_follow_a_parameter(cupy):
    b = np.full(20_000, 3.0)
    assert_same(fetched(random.pareto(KEY, b=on_gpu(b))), random.pareto(KEY, b))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma", "wald"])
def test_implicit_gradients(cupy, name):
    slopes = fnad.grad(lambda a, key: getattr(random, name)(key, a).sum())
    assert_follows(slopes, np.array([0.3, 4.0]), KEY)
