"""Holds a function to independent answers: NumPy's, a loop's, and finite differences."""

import types

import numpy as np
import pytest

import fnad


def normal(*shape, dtype=float, seed=0):
    x, y = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return np.asarray(x + 1j * y if np.dtype(dtype).kind == "c" else x).astype(dtype)


def without_source(function):
    """The function as `exec` would have made it, so that fnad cannot rewrite it."""
    code = function.__code__.replace(co_filename="<string>")
    closure, defaults = function.__closure__, function.__defaults__
    return types.FunctionType(code, function.__globals__, None, defaults, closure)


def unrolled(steps):
    """Something to loop over that is never compiled."""
    return [None] * steps


def assert_same(got, want, rtol=None):
    """Equal in structure, shape and dtype, and in value to the precision of that dtype."""
    got, want = fnad.tree.leaves(got), fnad.tree.leaves(want)
    assert len(got) == len(want)
    for a, b in zip(got, want):
        assert isinstance(a, np.ndarray | np.generic | int | float | complex), type(a)
        a, b = np.asarray(a), np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind in "biu":
            np.testing.assert_array_equal(a, b)
            continue
        tolerance = rtol or float(np.spacing(np.ones((), b.dtype).real)) ** 0.75
        a, b = a.astype(complex), b.astype(complex)
        scale = np.abs(b[np.isfinite(b)]).max(initial=0)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)


def assert_batches(function, args, others=None, batched=None, rtol=None):
    """vmap gives what a loop does, on a batch of `args` and `others`."""
    batched = batched or [True] * len(args)
    others = [b if flag else a for a, b, flag in zip(args, others or args, batched)]
    stacked = [np.stack([a, b]) if flag else a for a, b, flag in zip(args, others, batched)]
    got = fnad.vmap(function, tuple(0 if flag else None for flag in batched))(*stacked)
    looped = zip(*(fnad.tree.leaves(function(*example)) for example in (args, others)))
    assert_same(got, [np.stack(pair) for pair in looped], rtol)


def check_function(function, *args, order=1, static_shape=True, rtol=None):
    """Take `function`, written with real NumPy, through every transform.

    `order` is how many derivatives to check. Without `static_shape`, the shape of its result
    depends on values, so it is tried only under the derivative transforms.
    """
    want = function(*map(np.copy, args))
    inexact = any(np.asarray(arg).dtype.kind in "fc" for arg in args)
    if inexact:
        assert_same(fnad.vjp(function, *args)[0], want, rtol)
    if static_shape:
        assert_same(fnad.jit(function)(*args), want, rtol)
        moved = [arg * 1.01 if np.asarray(arg).dtype.kind in "fc" else arg for arg in args]
        assert_batches(function, args, moved, rtol=rtol)
    if inexact and order:
        fnad.check_grads(function, args, order)


def cases(table):
    """Parametrise a test's `case` by the rows of `table`, which lists them under names."""
    rows = [(f"{name}{i}", row) for name, group in table.items() for i, row in enumerate(group)]
    return pytest.mark.parametrize("case", [row for _, row in rows], ids=[name for name, _ in rows])
