"""Layers and optimisers follow their arguments to a GPU, or to the stand-in for one."""

import numpy as np
import pytest

import fnad
from fnad import nn
from tests.devices.checks import assert_follows
from tests.devices.conftest import _no_shared_code, cupy, real_gpu, stand_in  # noqa: F401
from tests.nn.test_functions import CASES
from tests.nn.test_lbfgs import START, minimised, rosenbrock
from tests.nn.test_optim import every_optimizer, path
from tests.oracles import normal

pytestmark = pytest.mark.usefixtures("cupy")


@pytest.mark.parametrize("name", CASES)
def test_functions(name):
    function, _, *args = CASES[name]
    total = lambda *args: np.sum(fnad.tree.leaves(function(*args))[0] ** 2)
    assert_follows(fnad.value_and_grad(total), *args)


@every_optimizer
def test_optimisers(optimizer):
    assert_follows(lambda x, g, h: path(optimizer, x, [g, h]), *normal(3, 4))


def test_a_line_search():
    assert_follows(lambda x: minimised(rosenbrock, x, 2, transform=lambda f: f), START, rtol=1e-9)


@pytest.mark.parametrize("make", [nn.initializers.he_uniform, nn.initializers.delta_orthogonal])
def test_initialisers(make):
    assert_follows(lambda key: make()(key, (3, 2, 4)), fnad.random.key(0))
