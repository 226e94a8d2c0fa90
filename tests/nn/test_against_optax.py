"""The optimisers take the paths that Optax's take, and the initialisers draw what JAX's draw."""

import numpy as np
import pytest

import fnad
from fnad import nn, optim
from tests.oracles import assert_same, normal

pytestmark = pytest.mark.peers

START = {"w": normal(3, 2), "b": normal(2)}
MASK = {"w": True, "b": False}


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


@pytest.fixture
def optax(jax):
    return pytest.importorskip("optax")


def loss(params):
    return (
        ((params["w"] @ params["b"] - 1) ** 2).sum()
        + (params["w"] ** 4).sum()
        + (params["b"] ** 2).sum()
    )


OPTIMIZERS = {
    "nesterov": lambda m: m.sgd(0.01, 0.9, nesterov=True),
    "nadam": lambda m: m.adam(0.1, nesterov=True),
    "nadamw": lambda m: m.adamw(0.1, weight_decay=0.1, mask=MASK, nesterov=True),
    "rmsprop": lambda m: m.rmsprop(0.01),
    "rmsprop as in PyTorch": lambda m: m.rmsprop(0.01, 0.99, 1e-3, eps_in_sqrt=False),
    "rmsprop with momentum": lambda m: m.rmsprop(lambda n: 0.02 / (1.0 + n // 4), momentum=0.9),
    "centred rmsprop": lambda m: m.rmsprop(0.01, 0.8, 1e-3, 1.0, True, True, 0.5, True),
    "unbiased rmsprop": lambda m: m.rmsprop(0.01, eps=0.1, centered=True, bias_correction=True),
    "adagrad": lambda m: m.adagrad(0.3),
    "lion": lambda m: m.lion(0.05),
    "masked lion": lambda m: m.lion(0.05, 0.8, 0.9, weight_decay=0.3, mask=MASK),
    "ema": lambda m: m.chain(m.sgd(0.01), m.ema(0.7)),
    "biased ema": lambda m: m.chain(m.sgd(0.01), m.ema(0.7, debias=False)),
    "freeze": lambda m: m.chain(m.freeze(MASK), m.adam(0.1)),
    "selective_transform": lambda m: m.selective_transform(m.adamw(0.1), freeze_mask=MASK),
    "lbfgs": lambda m: m.lbfgs(0.1, 4, linesearch=None),
    "unscaled lbfgs": lambda m: m.lbfgs(0.01, 4, False, None),
}


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_optimisers_take_the_same_path(optax, make):
    def end(module):
        optimizer, params = make(module), START
        state = optimizer.init(params)
        for _ in range(12):
            updates, state = optimizer.update(fnad.grad(loss)(params), state, params)
            params = fnad.tree.map(np.asarray, module.apply_updates(params, updates))
        return params

    assert_same(end(optim), end(optax), rtol=1e-7)


def test_the_same_lbfgs_loop_finds_the_same_minimum(jax, optax):
    def end(module, jit):
        optimizer, evaluate = module.lbfgs(), module.value_and_grad_from_state(loss)

        @jit
        def step(params, state):
            value, grad = evaluate(params, state=state)
            updates, state = optimizer.update(
                grad, state, params, value=value, grad=grad, value_fn=loss
            )
            return module.apply_updates(params, updates), state

        params, state = START, optimizer.init(START)
        for _ in range(30):
            params, state = step(params, state)
        return np.asarray(loss(params))

    assert_same(end(optim, fnad.jit), end(optax, jax.jit), rtol=1e-10)


def test_incremental_update(optax):
    other = fnad.tree.map(np.cos, START)
    want = fnad.tree.map(np.asarray, optax.incremental_update(START, other, 0.3))
    assert_same(optim.incremental_update(START, other, 0.3), want)


INITIALIZERS = {
    **dict.fromkeys(set(nn.initializers.__all__) - {"zeros", "ones"}, ()),
    "constant": (2.5,),
    "variance_scaling": (0.5, "fan_geo_avg", "normal", (0, 1), 3, 2),
    "he_uniform": (1, 0),
    "truncated_normal": (2.0, None, -1.0, 0.5),
}


@pytest.mark.parametrize("name", sorted(INITIALIZERS))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_initialisers_draw_the_same_values(jax, name, dtype):
    ours, theirs = (getattr(m.initializers, name)(*INITIALIZERS[name]) for m in (nn, jax.nn))
    # A truncated normal is drawn in float64 and rounded, where JAX spends fewer bits on float32.
    is_truncated = name.endswith("_normal")
    drawn_as = np.float64 if is_truncated else dtype
    for shape in (2, 3, 4, 5), (1, 2, 3, 9):
        want = np.asarray(theirs(jax.random.key(3), shape, drawn_as)).astype(dtype)
        assert_same(ours(fnad.random.key(3), shape, dtype), want, rtol=2e-5)
