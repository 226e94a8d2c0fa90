"""A plain object trains and is saved just as a dict of its parameters is."""

import dataclasses
import pickle

import numpy as np
import pytest

import fnad
from fnad import errors, optim
from tests.oracles import assert_same, normal

X = normal(5, 4)


class Layer:
    __slots__ = ("bias", "weight")

    def __init__(self, weight, bias=None):
        self.weight, self.bias = weight, bias


@dataclasses.dataclass(frozen=True)
class Model:
    layers: list
    gain: float = 0.5
    heads: int = 2
    order: np.ndarray = dataclasses.field(default_factory=lambda: np.arange(4)[::-1])
    activation: object = np.tanh
    name: str = "small"


def fresh():
    return Model([Layer(normal(4, 4), normal(4)), Layer(normal(4, 2))])


def as_dict(model):
    first, second = model.layers
    return {"w": first.weight, "b": first.bias, "v": second.weight, "gain": np.float64(model.gain)}


def loss(model):
    first, second = model.layers
    hidden = model.activation(X[:, model.order] @ first.weight + first.bias) * model.gain
    return np.sum((hidden.reshape(5, model.heads, -1).reshape(5, 4) @ second.weight - 1) ** 2)


def loss_of_dict(p):
    return np.sum((np.tanh(X[:, ::-1] @ p["w"] + p["b"]) * p["gain"] @ p["v"] - 1) ** 2)


def stepper(optimizer, loss):
    def step(model, state):
        value, grads = fnad.value_and_grad(loss)(model)
        updates, state = optimizer.update(
            grads, state, model, value=value, grad=grads, value_fn=loss
        )
        return optim.apply_updates(model, updates), state

    return step


def trained(step, model, state, steps=3):
    for _ in range(steps):
        model, state = step(model, state)
    return model, state


FROZEN = {"w": True, "b": True, "v": False, "gain": False}
BY_NAME = {"layers": [True, False], "gain": False}
OPTIMIZERS = {
    "sgd": lambda mask: optim.sgd(0.01, 0.9),
    "adamw": lambda mask: optim.adamw(0.1, weight_decay=0.5, mask=mask),
    "rmsprop": lambda mask: optim.skip_nonfinite(optim.rmsprop(0.1, centered=True)),
    "lion": lambda mask: optim.chain(optim.clip_by_global_norm(1), optim.lion(0.1)),
    "frozen": lambda mask: optim.selective_transform(optim.adagrad(0.1), freeze_mask=mask),
    "lbfgs": lambda mask: optim.lbfgs(),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_takes_the_steps_of_a_dict(name):
    theirs, ours = OPTIMIZERS[name](FROZEN), OPTIMIZERS[name](BY_NAME)
    start = as_dict(model := fresh())
    want, _ = trained(stepper(theirs, loss_of_dict), start, theirs.init(start))
    got, state = trained(stepper(ours, loss), model, ours.init(model))
    assert_same(as_dict(got), want)
    assert (type(got), got.heads, got.name, got.layers[1].bias) == (Model, 2, "small", None)
    assert_same(as_dict(model), as_dict(fresh()))
    assert b"Model" not in pickle.dumps(state)


def test_a_compiled_run_resumes_bit_for_bit(tmp_path):
    optimizer, path = optim.adam(0.1), tmp_path / "state.safetensors"
    step, start = fnad.jit(stepper(optimizer, loss)), (fresh(), optimizer.init(fresh()))
    fnad.tree.save(path, halfway := trained(step, *start))
    resumed, _ = trained(step, *fnad.tree.load(path, like=start))
    straight, _ = trained(step, *halfway)
    assert fnad.tree.ravel(resumed)[0].tobytes() == fnad.tree.ravel(straight)[0].tobytes()
    assert_same(as_dict(resumed), as_dict(trained(stepper(optimizer, loss), *start, 6)[0]))
    assert (resumed.activation, type(resumed.heads)) == (np.tanh, int)
    assert step.cache_info().misses <= 2
    start[0].layers[1].weight = np.ones(3)
    with pytest.raises(errors.ShapeError, match=r"\['layers'\]\[1\]\['weight'\]"):
        fnad.tree.load(path, like=start)


def test_masks_gradients_of_none_averages_and_vectors():
    model = fresh()
    grads = fnad.grad(loss)(model)
    grads.layers[0].bias = None
    weights_only = lambda m: dataclasses.replace(m, layers=[Layer(False, True)] * 2, gain=True)
    optimizer = optim.selective_transform(optim.sgd(1.0), freeze_mask=weights_only)
    moved = optim.apply_updates(model, optimizer.update(grads, optimizer.init(model), model)[0])
    changed = {k for k, x in as_dict(moved).items() if np.any(x != as_dict(model)[k])}
    assert changed == {"w", "v"}
    middle = optim.incremental_update(moved, model, 0.5)
    assert_same(middle.layers[1].weight, (moved.layers[1].weight + model.layers[1].weight) / 2)
    averager = optim.ema(0.9)
    assert_same(as_dict(averager.update(model, averager.init(model))[0]), as_dict(model))
    vector, unravel = fnad.tree.ravel(model)
    assert vector.shape == (29,)
    assert_same(as_dict(unravel(2 * vector)), fnad.tree.map(lambda x: 2 * x, as_dict(model)))


def test_mistakes():
    with pytest.raises(errors.ArgumentError, match=r"each of \['gain', 'layers'\]"):
        optim.selective_transform(optim.sgd(1.0), freeze_mask={"layer": True}).init(fresh())
    model = fresh()
    model.layers.append(model)
    with pytest.raises(errors.ArgumentError, match="refers to itself"):
        optim.adam(0.1).init(model)
