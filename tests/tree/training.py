"""A small training run. As a script, it continues the checkpoint at a path by some steps."""

import sys

import numpy as np

import fnad
from tests.tree.state import Gate

OPTIMISER = fnad.optim.adam(0.05)


def start():
    w = np.linspace(-1, 1, 12, dtype="f4").reshape(3, 4).T
    return {
        "w": w,
        "optimiser": OPTIMISER.init(w),
        "scale": fnad.LossScale(4.0, growth_interval=2),
        "key": fnad.random.key(0),
        "step": 0,
        # The order of this set differs between processes.
        "gate": Gate(0.5, frozenset("abcdefgh")),
    }


def trained(state, steps):
    for _ in range(steps):
        w, scale, gain = state["w"], state["scale"], state["gate"].gain
        key, batch_key = fnad.random.split(state["key"])
        x = fnad.random.normal(batch_key, (8, 4), "f4")
        loss = lambda w, x=x, scale=scale, gain=gain: scale.scale(np.tanh(gain * x @ w).var())
        grads = scale.unscale(fnad.grad(loss)(w))
        updates, optimiser = OPTIMISER.update(grads, state["optimiser"], w)
        state = state | {
            "w": fnad.optim.apply_updates(w, updates),
            "optimiser": optimiser,
            "scale": scale.adjust(fnad.optim.all_finite(grads)),
            "key": key,
            "step": state["step"] + 1,
        }
    return state


if __name__ == "__main__":
    _, path, steps = sys.argv
    fnad.tree.save(path, trained(fnad.tree.load(path, like=start()), int(steps)))
