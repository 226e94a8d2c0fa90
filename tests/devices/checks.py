"""Holds what a function does on a GPU to what it does on the CPU."""

import numpy as np

import fnad
from fnad.backends.registry import is_on_device
from tests.oracles import assert_same


def on_gpu(tree, device="gpu"):
    return fnad.device_put(tree, device)


def fetched(tree, gpu=0):
    """`tree` on the host, having checked that all of it was on that GPU."""
    for leaf in fnad.tree.leaves(tree):
        assert is_on_device(leaf), f"a {type(leaf).__name__} is on the host"
        assert leaf.device.id == gpu
    return fnad.device_get(tree)


def assert_follows(function, *args, rtol=None):
    """With its arguments on a GPU, `function` gives the same results, and gives them there."""
    assert_same(fetched(function(*on_gpu(args))), function(*args), rtol)


def like(tree):
    """Tangents or cotangents for `tree`, which are not all alike."""

    def direction(x):
        if x.dtype.kind in "biu":
            return None
        return np.asarray(np.cos(np.arange(x.size) + 1).reshape(x.shape), x.dtype)

    return fnad.tree.map(direction, tree)
