"""Train a classifier on scikit-learn's handwritten digits, and find its hardest examples."""

import argparse
import itertools

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import fnad

EPOCHS, BATCH_SIZE, LEARNING_RATE = 60, 32, 0.2


def initial_layers(rng, sizes):
    return [
        (rng.normal(0, np.sqrt(2 / inputs), (inputs, outputs)), np.zeros(outputs))
        for inputs, outputs in itertools.pairwise(sizes)
    ]


def predict(layers, x):
    """The logits of one image, or of a batch. This is ordinary NumPy."""
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ weight + bias, 0)
    weight, bias = layers[-1]
    return x @ weight + bias


def loss(layers, images, labels):
    return fnad.nn.cross_entropy(predict(layers, images), labels)


@fnad.jit
def difficulty(layers, images, labels):
    """How hard each example pulls on the weights: the length of its own gradient."""
    grads = fnad.vmap(fnad.grad(loss), in_axes=(None, 0, 0))(layers, images, labels)
    return fnad.vmap(fnad.optim.global_norm)(grads)


def train(rng, images, labels):
    layers = initial_layers(rng, [64, 128, 10])
    layers, images, labels = fnad.device_put((layers, images, labels))
    loss_and_grads = fnad.jit(fnad.value_and_grad(loss))
    for _ in (progress := trange(EPOCHS, desc="training", unit="epoch")):
        losses = []
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH_SIZE):
            value, grads = loss_and_grads(layers, images[batch], labels[batch])
            layers = fnad.tree.map(lambda p, g: p - LEARNING_RATE * g, layers, grads)
            losses.append(value)
        progress.set_postfix(loss=f"{np.mean(fnad.device_get(losses)):.4f}", refresh=False)
    return layers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help='"cpu", "gpu", "gpu:1" or "auto"')
    device = parser.parse_args().device

    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images / 16, labels, test_size=0.2, random_state=0, stratify=labels
    )
    with fnad.default_device(device):
        layers = train(np.random.default_rng(0), train_images, train_labels)
        pulls = difficulty(layers, *fnad.device_put((test_images, test_labels)))
    layers, pulls = fnad.device_get((layers, pulls))

    guesses = predict(layers, test_images).argmax(axis=1)
    print("hardest test examples:")
    for i in np.argsort(-pulls)[:5]:
        print(f"  #{i:<3} is {test_labels[i]}, read as {guesses[i]}, gradient norm {pulls[i]:.1f}")
    print(f"test accuracy: {np.mean(guesses == test_labels):.2f}")


if __name__ == "__main__":
    main()
