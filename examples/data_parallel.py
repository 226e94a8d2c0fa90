"""Trains a classifier of three spirals on several processes, each with a part of every batch.

    pip install ".[mpi]" && mpiexec -n 2 python examples/data_parallel.py

The result is the same for any number of ranks, to rounding. Without mpiexec it is one rank.
"""

import argparse
import itertools

import numpy as np

import fnad
from fnad import distributed

STEPS = 300
BATCH_SIZE = 250  # It need not divide evenly among the ranks.


def spirals(rng, count):
    labels, radius = rng.integers(0, 3, count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi / 3 * labels + 5 * radius + rng.normal(0, 0.2, count)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), labels


def initial_layers(rng, sizes):
    return [(rng.normal(0, n**-0.5, (n, m)), np.zeros(m)) for n, m in itertools.pairwise(sizes)]


def predict(layers, x):
    for weight, bias in layers[:-1]:
        x = np.tanh(x @ weight + bias)
    weight, bias = layers[-1]
    return x @ weight + bias


def loss(layers, points, labels):
    return fnad.nn.cross_entropy(predict(layers, points), labels)


def accuracy(layers, points, labels):
    return np.mean(predict(layers, points).argmax(axis=1) == labels)


def say(message):
    if distributed.rank() == 0:
        print(message)


def train(rng, strategy):
    optimizer = fnad.optim.adam(0.01)
    loss_and_grads = distributed.data_parallel(fnad.value_and_grad(loss), strategy=strategy)

    @fnad.jit
    def step(layers, state, points, labels):
        value, grads = loss_and_grads(layers, points, labels)
        updates, state = optimizer.update(grads, state, layers)
        return fnad.optim.apply_updates(layers, updates), state, value

    # Each rank draws weights of its own, and then takes those of rank 0.
    own_rng = np.random.default_rng([1, distributed.rank()])
    layers = distributed.broadcast(initial_layers(own_rng, [2, 64, 64, 3]))
    state = optimizer.init(layers)
    for number in range(1, STEPS + 1):
        layers, state, value = step(layers, state, *distributed.shard(spirals(rng, BATCH_SIZE)))
        if number % 100 == 0:
            say(f"step {number}: loss {value:.10f}")
    return layers


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    strategies = ["all_reduce", "parameter_server", "hierarchical"]
    parser.add_argument("--strategy", choices=strategies, default=strategies[0])
    strategy = parser.parse_args().strategy

    say(f"ranks: {distributed.size()}, strategy: {strategy}")
    rng = np.random.default_rng(0)  # The same on every rank, so that all see the same batches.
    layers = train(rng, strategy)
    score = distributed.data_parallel(accuracy)(layers, *distributed.shard(spirals(rng, 1000)))
    say(f"test accuracy: {score:.2f}")


if __name__ == "__main__":
    main()
