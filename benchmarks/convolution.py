"""Time a convolutional training step in fnad, JAX and PyTorch, and check that they agree.

    python benchmarks/convolution.py [--libraries fnad,jax,torch] [--rounds 3] [--seconds 1]

`conv_step` is one step of gradient descent on 64 float32 images of 3 x 32 x 32: three blocks of
3 x 3 convolution, ReLU and 2 x 2 max pooling, then a dense layer and a cross-entropy loss. Each
library runs in a process of its own, and they take turns, so that drift hits all alike. The ratio
is the faster peer's time over fnad's: above 1, fnad is faster.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np

BATCH, SIDE, CHANNELS, CLASSES, LEARNING_RATE = 64, 32, (3, 32, 64, 128), 10, 0.1


def problem():
    """The weight and bias of each layer in one list, the images and the labels."""
    rng = np.random.default_rng(0)
    shapes = [(outputs, inputs, 3, 3) for inputs, outputs in itertools.pairwise(CHANNELS)]
    shapes.append((CLASSES, CHANNELS[-1] * (SIDE >> len(shapes)) ** 2))
    params = []
    for shape in shapes:
        params += [rng.normal(0, np.prod(shape[1:]) ** -0.5, shape), rng.normal(0, 0.1, shape[0])]
    images = rng.standard_normal((BATCH, CHANNELS[0], SIDE, SIDE), np.float32)
    return [p.astype(np.float32) for p in params], images, rng.integers(CLASSES, size=BATCH)


def loss_with(nn):
    """The loss, from a namespace with the names of `torch.nn.functional`."""

    def loss(params, x, labels):
        for weight, bias in zip(params[:-2:2], params[1:-2:2]):
            x = nn.max_pool2d(nn.relu(nn.conv2d(x, weight, bias, padding=1)), 2)
        return nn.cross_entropy(nn.linear(x.reshape(BATCH, -1), *params[-2:]), labels)

    return loss


def descend(params, grads):
    return [p - LEARNING_RATE * g for p, g in zip(params, grads)]


def with_fnad(*arguments):
    import fnad

    gradient = fnad.grad(loss_with(fnad.nn))
    step = fnad.jit(lambda params, *batch: descend(params, gradient(params, *batch)))
    return lambda: step(*arguments)


def with_jax(*arguments):
    import jax
    from jax import lax

    class Functional:
        relu = jax.nn.relu

        def conv2d(x, weight, bias, padding):
            return lax.conv(x, weight, (1, 1), "SAME" if padding else "VALID") + bias[:, None, None]

        def max_pool2d(x, size):
            window = (1, 1, size, size)
            return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")

        def linear(x, weight, bias):
            return x @ weight.T + bias

        def cross_entropy(logits, labels):
            return -jax.nn.log_softmax(logits)[np.arange(BATCH), labels].mean()

    gradient, arguments = jax.grad(loss_with(Functional)), jax.device_put(arguments)
    step = jax.jit(lambda params, *batch: descend(params, gradient(params, *batch)))
    return lambda: jax.block_until_ready(step(*arguments))


def with_torch(params, images, labels):
    import torch

    params = [torch.from_numpy(p).requires_grad_() for p in params]
    images, labels = torch.from_numpy(images), torch.from_numpy(labels)
    loss = loss_with(torch.nn.functional)

    def step():
        grads = torch.autograd.grad(loss(params, images, labels), params)
        with torch.no_grad():
            return descend(params, grads)

    return step


LIBRARIES = {"fnad": with_fnad, "jax": with_jax, "torch": with_torch}


def seconds_for(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure(library, seconds):
    """The first and the median time, and the length and a projection of each parameter's move."""
    params, *batch = problem()
    step = LIBRARIES[library](params, *batch)
    first, times = seconds_for(step), []
    while len(times) < 3 or sum(times) < seconds:
        times.append(seconds_for(step))
    moves = [(np.asarray(new, float) - old).ravel() for new, old in zip(step(), params)]
    marks = [[np.linalg.norm(m), m @ np.cos(np.arange(m.size)) / m.size**0.5] for m in moves]
    return {"first": first, "run": statistics.median(times), "marks": marks}


def in_own_process(library, seconds):
    # A pinned OpenBLAS core type would slow NumPy alone.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    command = [sys.executable, __file__, "--worker", library, "--seconds", str(seconds)]
    return json.loads(subprocess.check_output(command, env=env))


def agree(marks, others):
    marks, others = np.array(marks), np.array(others)
    return (abs(marks - others) <= 1e-3 * others[:, :1]).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", default=",".join(LIBRARIES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="of timing in each round")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return print(json.dumps(measure(options.worker, options.seconds)))

    rounds = {library: [] for library in options.libraries.split(",")}
    for _, library in itertools.product(range(options.rounds), rounds):
        rounds[library].append(in_own_process(library, options.seconds))
    best = {library: min(rows, key=lambda row: row["run"]) for library, rows in rounds.items()}
    for library, row in best.items():
        print(f"conv_step {library:6}{row['run'] * 1e3:7.1f} ms (first {row['first']:.2f} s)")
    ours = best.pop("fnad", None)
    if ours and best:
        if not all(agree(ours["marks"], row["marks"]) for row in best.values()):
            sys.exit("The results differ.")
        print(f"ratio {min(row['run'] for row in best.values()) / ours['run']:.2f}")


if __name__ == "__main__":
    os.environ["FNAD_CACHE_DIR"] = ""  # Leave the user's own cache alone.
    main()
