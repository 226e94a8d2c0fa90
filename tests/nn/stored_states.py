"""Training runs whose states are kept as pickles in `samples/`.

    python tests/nn/stored_states.py NAME...

writes samples with the fnad that is on the path. Each holds a run after three steps, and the
same after three more. A sample stands for users' files, so never write one again: those of
`FIRST_RELEASE` were written by commit 3f2c286.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import fnad
from fnad import optim

SAMPLES = Path(__file__).parent / "samples"

FIRST_RELEASE = {
    "sgd": lambda: optim.sgd(optim.linear_schedule(0.1, 0.01, 9)),
    "momentum": lambda: optim.sgd(0.05, 0.9, nesterov=True),
    "adam": lambda: optim.adam(0.1),
    "clipped_adamw": lambda: optim.skip_nonfinite(
        optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(0.1, weight_decay=0.1))
    ),
}
OPTIMIZERS = FIRST_RELEASE | {
    "rmsprop": lambda: optim.rmsprop(0.02, centered=True, momentum=0.5),
    "adagrad": lambda: optim.adagrad(0.1),
    "lion": lambda: optim.lion(0.3, 0.9, 0.5),
    "ema": lambda: optim.chain(optim.sgd(0.1), optim.ema(0.8)),
    "frozen": lambda: optim.selective_transform(
        optim.adam(0.1), freeze_mask={"w": False, "z": True}
    ),
    "lbfgs": lambda: optim.lbfgs(memory_size=4),
}


def loss(params):
    return np.sum(np.cosh(params["w"] - 1)) + np.sum(abs(params["z"] - 1j) ** 4) / 9


def three_steps(name, params, state, scale):
    optimizer = OPTIMIZERS[name]()
    for _ in range(3):
        grads = scale.unscale(fnad.grad(lambda p, by: by.scale(loss(p)))(params, scale))
        extra = {"value": loss(params), "grad": grads, "value_fn": loss} if name == "lbfgs" else {}
        updates, state = optimizer.update(grads, state, params, **extra)
        params, scale = optim.apply_updates(params, updates), scale.adjust(optim.all_finite(grads))
    return params, state, scale


def write(name):
    params = {"w": np.array([[0.5, -1], [2, 3]]), "z": np.complex64([1 + 2j, -0.5])}
    scale = fnad.LossScale(4.0, growth_interval=2)
    run = three_steps(name, params, OPTIMIZERS[name]().init(params), scale)
    with open(SAMPLES / f"{name}.pickle", "xb") as file:
        pickle.dump({"run": run, "continued": three_steps(name, *run)}, file, protocol=4)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        write(name)
