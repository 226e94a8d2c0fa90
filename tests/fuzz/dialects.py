"""The two worlds that a generated program runs in: fnad, and real NumPy with Python loops."""

import copy
import functools
import types

import numpy as np

import fnad
import fnad.numpy
from tests.oracles import without_source

SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan]


def data(shape, dtype, seed, special=False):
    """An array of moderate numbers. With `special`, some are extreme, not finite, or equal."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        x = random.integers(-6 * (dtype.kind == "i"), 10, shape, dtype)
        odd = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 64], dtype)
    else:
        x = random.standard_normal(shape)
        x = x + 1j * random.standard_normal(shape) if dtype.kind == "c" else x
        odd = SPECIAL_VALUES
    if special:
        x = np.where(random.random(shape) < 0.3, random.choice(odd, shape), x)
    return np.array(x, dtype)


def indices(shape, length, seed):
    return np.random.default_rng(seed).integers(-length, length, shape)


def called(function, *args):
    """As a body is called: on copies, and with results that alias nothing."""
    copy = lambda x: x.copy() if isinstance(x, np.ndarray) else x
    return fnad.tree.map(copy, function(*fnad.tree.map(copy, args)))


def scan(step, carry, xs, reverse):
    ys = [None] * len(xs)
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[i] = called(step, carry, xs[i])
    return carry, np.array(ys)


def fori_loop(lower, upper, step, carry, checkpoint=False):
    for i in np.arange(lower, upper) if isinstance(upper, np.generic) else range(lower, upper):
        carry = called(step, i, carry)
    return called(lambda same: same, carry)


def while_loop(test, step, carry, max_steps=None, checkpoint=False):
    while test(carry):
        carry = called(step, carry)
    return called(lambda same: same, carry)


def switch(index, branches, *operands):
    return called(branches[min(max(int(index), 0), len(branches) - 1)], *operands)


def looped(function, axis=0):
    return lambda xs: np.array([called(function, x) for x in np.moveaxis(xs, axis, 0)])


def updated(x, key, method, value):
    y = x.copy()
    if method == "set":
        y[key] = value
    else:
        # Left to broadcast an array itself, `ufunc.at` can read past its end.
        value = np.broadcast_to(value, np.shape(y[key])) if np.ndim(value) else value
        getattr(np, {"min": "minimum", "max": "maximum"}.get(method, method)).at(y, key, value)
    return y


def with_custom_vjp(function):
    custom = fnad.custom_vjp(function)
    custom.defvjp(lambda x: (custom(x), x), lambda x, g: fnad.vjp(function, x)[1](g))
    return custom


def with_custom_jvp(function):
    custom = fnad.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: fnad.jvp(function, primals, tangents))
    return custom


def with_backward(function):
    @fnad.custom_function
    def custom(ctx, x):
        ctx.save_for_backward(x)
        return function(x)

    custom.backward(lambda ctx, g: fnad.vjp(function, *ctx.saved_tensors)[1](g)[0])
    return custom


def copying(function):
    """It may give back a view of another array, where the oracle gives a copy."""
    return without_source(lambda *args: fnad.tree.map(copy.copy, function(*args)))


WRAPPERS = {
    "jit": lambda function: copying(fnad.jit(function)),
    "checkpoint": lambda function: copying(fnad.checkpoint(function)),
    "with_custom_vjp": with_custom_vjp,
    "with_custom_jvp": with_custom_jvp,
    "with_backward": with_backward,
}
FNAD = {
    "np": fnad.numpy,
    "lax": types.SimpleNamespace(
        **vars(fnad.lax) | {"cond": copying(fnad.lax.cond), "switch": copying(fnad.lax.switch)}
    ),
    "vmap": fnad.vmap,
    "updated": lambda x, key, method, value: getattr(fnad.at(x)[key], method)(value),
    "data": data,
    "indices": indices,
    **WRAPPERS,
}
NUMPY = FNAD | {
    "np": np,
    "lax": types.SimpleNamespace(
        scan=scan,
        fori_loop=fori_loop,
        while_loop=while_loop,
        switch=switch,
        cond=lambda pred, yes, no, *operands: called(yes if pred else no, *operands),
        map=lambda function, xs: looped(function)(xs),
    ),
    "vmap": looped,
    "updated": updated,
    **dict.fromkeys(WRAPPERS, lambda function: functools.partial(called, function)),
}
