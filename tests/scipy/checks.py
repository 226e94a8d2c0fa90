"""Holds a function that calls real SciPy to its plain run, and to finite differences of that."""

import numpy as np

import fnad
from tests.oracles import assert_same

X = np.array([0.63, 1.27, 0.41, 0.88, 1.52, 0.35])
DIRECTION = np.array([0.7, -0.4, 0.9, 0.5, -0.8, 0.3])


def flattened(f):
    """With its results as one vector of reals."""

    def flat(x):
        parts = [np.ravel(y) for y in fnad.tree.leaves(f(x))]
        return np.concatenate([part for y in parts for part in (y.real * 1.0, y.imag * 1.0)])

    return flat


def loss_of(f):
    def loss(x):
        y = flattened(f)(x)
        return np.sum(np.sin(0.3 * y + 0.7 * np.arange(y.shape[0])))

    return loss


def difference(f, x, direction, h=2e-4):
    at = lambda k: f(x + k * h * direction)
    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * h)


def gradient_by_differences(loss):
    return [difference(loss, X, unit) for unit in np.eye(len(X))]


def assert_near(got, want, tolerance):
    assert np.all(np.isfinite(want))
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(np.abs(want).max(), 1e-3))


def check_value_and_gradient(f):
    """Without jit."""
    got, want = fnad.vjp(lambda x: (x, f(x)), X, has_aux=True)[2], f(X.copy())
    for ours, theirs in zip(fnad.tree.leaves(got), fnad.tree.leaves(want), strict=True):
        assert_same(np.asarray(ours), np.asarray(theirs), 1e-9)
    loss = loss_of(f)
    assert_near(fnad.grad(loss)(X), gradient_by_differences(loss), 1e-5)


def check_compiled(f):
    """Both modes, second order and vmap, in one compiled program. It is run on two batches."""
    loss = loss_of(f)

    def derivatives(x):
        return fnad.jvp(fnad.value_and_grad(loss), (x,), (DIRECTION,))

    compiled = fnad.jit(fnad.vmap(derivatives))
    compiled(np.stack([X * 1.002, X * 0.997]))
    points = np.stack([X, X * 1.001])
    (values, gradients), (slopes, bends) = compiled(points)
    assert compiled.cache_info().misses == 1
    assert_near(values, [loss(x.copy()) for x in points], 1e-8)
    assert_near(gradients[0], gradient_by_differences(loss), 1e-5)
    assert_near([*slopes, *gradients[0]], [*gradients @ DIRECTION, *gradients[0]], 1e-7)
    gradient = lambda x: compiled(np.stack([x, x]))[0][1][0]
    assert_near(bends[0], difference(gradient, X, DIRECTION), 1e-4)
