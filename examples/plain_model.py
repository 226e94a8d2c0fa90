"""Train a model that is made of plain classes, stop, and resume it from a checkpoint."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fnad
from fnad import nn, optim


class Dense:
    def __init__(self, rng, inputs, outputs):
        self.weight = rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs))
        self.bias = np.zeros(outputs)

    def __call__(self, x):
        return x @ self.weight + self.bias


@dataclass
class Classifier:
    """Its floating-point attributes are the parameters. Nothing here is registered with fnad."""

    layers: list[Dense]
    activation: Callable = nn.relu

    def __call__(self, x):
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)

    def loss(self, images, labels):
        return nn.cross_entropy(self(images), labels)


OPTIMIZER = optim.adamw(0.01, weight_decay=0.1)


def fresh_state():
    rng = np.random.default_rng(0)
    model = Classifier([Dense(rng, *sizes) for sizes in itertools.pairwise([64, 64, 10])])
    return model, OPTIMIZER.init(model)


@fnad.jit
def step(model, state, images, labels):
    gradient = fnad.grad(Classifier.loss)(model, images, labels)  # It is a Classifier too.
    updates, state = OPTIMIZER.update(gradient, state, model)
    return optim.apply_updates(model, updates), state


def trained(model, state, images, labels):
    for _ in range(100):
        model, state = step(model, state, images, labels)
    return model, state


def main():
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images / 16, labels, test_size=0.2, random_state=0, stratify=labels
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "halfway.safetensors")
        fnad.tree.save(path, trained(*fresh_state(), train_images, train_labels))
        halfway = fnad.tree.load(path, like=fresh_state())
    model, _ = trained(*halfway, train_images, train_labels)
    print(f"test accuracy: {np.mean(model(test_images).argmax(axis=1) == test_labels):.2f}")


if __name__ == "__main__":
    main()
