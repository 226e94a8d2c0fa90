"""Train a convolutional network with batch norm and dropout on scikit-learn's digits.

With --dtype float16 or bfloat16, its convolutions and matrix products run in that precision.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import fnad
from fnad import nn, optim

EPOCHS, BATCH_SIZE = 12, 64


def initial_network(key):
    """The parameters, and the running mean and variance of each batch norm."""

    def weight(key, *shape):
        return fnad.random.normal(key, shape, np.float32) * float(np.prod(shape[1:]) / 2) ** -0.5

    def block(key, inputs, outputs):
        ones = np.ones(outputs, np.float32)
        return {"kernel": weight(key, outputs, inputs, 3, 3), "gain": ones, "shift": 0 * ones}

    keys = fnad.random.split(key, 3)
    blocks = [block(keys[0], 1, 16), block(keys[1], 16, 32)]
    head = weight(keys[2], 10, 32 * 4 * 4), np.zeros(10, np.float32)
    return {"blocks": blocks, "head": head}, [(0 * b["gain"], b["gain"]) for b in blocks]


def network(params, statistics, x, key=None):
    """The logits and the new statistics. It trains if it is given a key for dropout."""
    training, new_statistics = key is not None, []
    for block, running in zip(params["blocks"], statistics):
        x = nn.conv2d(x, block["kernel"], padding="same")
        x, mean, variance = nn.batch_norm(x, *running, block["gain"], block["shift"], training)
        new_statistics.append((mean, variance))
        x = nn.relu(x)
    x = nn.max_pool2d(x, 2).reshape(len(x), -1)
    return nn.linear(nn.dropout(key, x, 0.3, training), *params["head"]), new_statistics


def training_step(model, optimizer):
    """One compiled call. A step whose gradients overflow changes only the loss scale."""

    @fnad.jit
    def step(params, statistics, state, scale, key, images, labels):
        def scaled_loss(params):
            logits, new_statistics = model(params, statistics, images, key)
            loss = nn.cross_entropy(logits, labels)
            return scale.scale(loss), (loss, new_statistics)

        grads, (loss, new_statistics) = fnad.grad(scaled_loss, has_aux=True)(params)
        grads = scale.unscale(grads)
        finite = optim.all_finite(grads)
        updates, state = optimizer.update(grads, state, params)
        statistics = fnad.tree.map(lambda a, b: np.where(finite, a, b), new_statistics, statistics)
        return optim.apply_updates(params, updates), statistics, state, scale.adjust(finite), loss

    return step


def train(model, images, labels):
    batches = len(images) // BATCH_SIZE
    schedule = optim.warmup_cosine_decay_schedule(0, 0.01, batches, EPOCHS * batches)
    optimizer = optim.skip_nonfinite(optim.adamw(schedule, weight_decay=0.01))
    step = training_step(model, optimizer)

    start_key, *epoch_keys = fnad.random.split(fnad.random.key(0), 1 + EPOCHS)
    params, statistics = initial_network(start_key)
    state, scale = optimizer.init(params), fnad.LossScale()
    for epoch in (progress := trange(EPOCHS, desc="training", unit="epoch")):
        order_key, *keys = fnad.random.split(epoch_keys[epoch], 1 + batches)
        order = fnad.random.permutation(order_key, len(images))[: batches * BATCH_SIZE]
        for key, batch in zip(keys, order.reshape(batches, BATCH_SIZE)):
            params, statistics, state, scale, loss = step(
                params, statistics, state, scale, key, images[batch], labels[batch]
            )
        progress.set_postfix(loss=f"{loss:.4f}", scale=f"{scale.value:.0f}")
    return params, statistics


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    dtype = parser.parse_args().dtype
    model = network if dtype == "float32" else fnad.autocast(network, dtype)

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, labels, test_size=0.2, random_state=0, stratify=labels
    )
    logits, _ = model(*train(model, train_images, train_labels), test_images)
    print(f"test accuracy: {np.mean(logits.argmax(axis=1) == test_labels):.3f}")


if __name__ == "__main__":
    main()
