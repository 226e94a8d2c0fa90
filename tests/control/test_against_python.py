"""Each program is written once, and run with `fnad.lax` and with plain Python loops and `if`s."""

import numpy as onp
import pytest

import fnad
import fnad.numpy as np
from tests.oracles import assert_same, normal


class Python:
    """The meaning of `fnad.lax`."""

    @staticmethod
    def scan(f, carry, xs=None, length=None, reverse=False):
        steps = range(length or len(fnad.tree.leaves(xs)[0]))[:: -1 if reverse else 1]
        ys = {}
        for i in steps:
            carry, ys[i] = f(carry, fnad.tree.map(lambda x, i=i: x[i], xs))
        return carry, fnad.tree.map(lambda *rows: np.stack(rows), *map(ys.get, sorted(ys)))

    @staticmethod
    def while_loop(test, body, carry, max_steps=None):
        while test(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    map = staticmethod(lambda f, xs: np.stack([f(x) for x in xs]))
    cond = staticmethod(lambda pred, yes, no, *xs: (yes if pred else no)(*xs))
    switch = staticmethod(lambda i, fs, *xs: fs[min(max(int(i), 0), len(fs) - 1)](*xs))


def recurrent(lax, x, w):
    def cell(h, row):
        h = np.tanh(w @ h + row)
        return h, {"energy": np.sum(h**2), "state": h}

    last, ys = lax.scan(cell, np.zeros(3), x)
    return last.sum() + ys["energy"].sum() + ys["state"][1, 2]


def backwards_with_unused_results(lax, x, w):
    def step(carry, row):
        count, a, b = carry
        return (count + 1, b * np.sin(row), a + w[0] * count), (a * row, count)

    return lax.scan(step, (0, w[1], np.ones(3)), x, reverse=True)[1][0].sum()


def activity_spreads_through_carries(lax, x, w):
    step = lambda c, _: ((c[0] * x[0, 0], c[1] + c[0], np.sin(c[2] + c[1])), None)
    return lax.scan(step, (1.0, 0.0, 0.0), length=4)[0][2] * w[0, 0]


def nested_loops_over_elements(lax, x, w):
    padded = np.concatenate([np.ravel(x), np.zeros(70)])

    def row(i, table):
        def element(j, table):
            table = table.copy()
            table[3 * i + j + 1] = np.sin(table[3 * i + j]) * w[j, j] + padded[3 * i + j] ** 2
            return table

        return lax.fori_loop(0, 3, element, table)

    return lax.fori_loop(0, 4, row, np.zeros(80)).sum()


def branches_with_products(lax, x, w):
    yes, no = lambda v: np.sqrt(v[0]) * (w @ v), lambda v: np.log(-v[0]) * v @ w @ w
    return lax.map(lambda v: lax.cond(v[0] > 0, yes, no, v), x).sum()


def elementwise_branches(lax, x, w):
    options = [lambda v: np.log(-v) * w[0, 0], lambda v: 2.0, lambda v: np.sqrt(v - 1) + w[1].sum()]
    return sum(lax.switch(np.floor(v + 1).astype(int), options, v) for v in x[0] * 2)


def branch_that_reads_elements(lax, x, w):
    table = np.concatenate([np.ravel(x), np.ones(70)])

    def step(i, total):
        return lax.cond(table[i] > 0, lambda: total * table[i + 1], lambda: total + w[0, 1])

    return lax.fori_loop(0, 11, step, 1.0)


def bounded_while(lax, x, w):
    grow = lambda c: (c[0] + 0.3 + np.abs(c[1][0]), np.tanh(w @ c[1]))
    time, state = lax.while_loop(lambda c: c[0] < 2 + x[0, 0], grow, (0.0, x[1]), max_steps=20)
    return time * state.sum()


def while_in_scan(lax, x, w):
    def step(c, row):
        halve = lambda v: v * 0.5 * np.cos(w[0, 0] * 0.1)
        return lax.while_loop(lambda v: v @ v > 0.5, halve, c + row, max_steps=8), None

    return lax.scan(step, w[2], x)[0].prod()


def checkpointed_steps(lax, x, w):
    wrap = fnad.checkpoint if lax is fnad.lax else lambda f: f
    layer = wrap(lambda h, row: (np.sin(w @ np.exp(-h * h) + row), h[0]))
    last, firsts = wrap(lambda: lax.scan(layer, w[0], x))()
    return last.sum() * firsts.sum()


PROGRAMS = [
    recurrent,
    backwards_with_unused_results,
    activity_spreads_through_carries,
    nested_loops_over_elements,
    branches_with_products,
    elementwise_branches,
    branch_that_reads_elements,
    bounded_while,
    while_in_scan,
    checkpointed_steps,
]
X, W = normal(4, 3), normal(3, 3)
XS, WS = normal(3, 4, 3), normal(3, 3, 3)


def gradient(f):
    return fnad.grad(f, (0, 1))


def tangent(f):
    return lambda x, w: fnad.jvp(f, (x, w), (XS[0], WS[0]))


def over_x(mapper, f):
    return lambda _, w: mapper(f, (0, None))(XS, w)


def over_w(mapper, f):
    return lambda x, _: mapper(f, (None, 0))(x, WS)


def looped(f, axes):
    def call(*args):
        outs = [f(*[a if ax is None else a[i] for a, ax in zip(args, axes)]) for i in range(3)]
        return fnad.tree.map(lambda *rows: np.stack(rows), *outs)

    return call


def summed(f):
    return lambda x, w: sum(np.sum(leaf**2) for leaf in fnad.tree.leaves(f(x, w)))


# Each takes a function, and what stands for `jit` and for `vmap`.
TRANSFORMS = {
    "value": lambda f, jit, vmap: f,
    "jit-grad": lambda f, jit, vmap: jit(gradient(f)),
    "grad": lambda f, jit, vmap: gradient(f),
    "jvp": lambda f, jit, vmap: tangent(f),
    "grad-vmap": lambda f, jit, vmap: gradient(summed(over_x(vmap, f))),
}
MORE_TRANSFORMS = {
    "grad-jit": lambda f, jit, vmap: gradient(jit(f)),
    "grad-of-x": lambda f, jit, vmap: jit(fnad.grad(f)),
    "linearize": lambda f, jit, vmap: lambda *xs: fnad.linearize(f, *xs)[1](XS[0], WS[0]),
    "vmap-grad": lambda f, jit, vmap: over_x(vmap, gradient(f)),
    "jit-vmap-grad": lambda f, jit, vmap: jit(over_w(vmap, gradient(f))),
    "jit-grad-vmap": lambda f, jit, vmap: jit(gradient(summed(over_x(vmap, f)))),
    "jvp-vmap": lambda f, jit, vmap: tangent(over_w(vmap, f)),
    "vmap-vmap": lambda f, jit, vmap: over_w(vmap, lambda x, w: over_x(vmap, f)(x, w) * x[0, 0]),
    "jvp-grad": lambda f, jit, vmap: jit(tangent(gradient(f))),
    "grad-jvp": lambda f, jit, vmap: gradient(summed(tangent(f))),
    "grad-grad": lambda f, jit, vmap: gradient(summed(gradient(f))),
    "jit-grad-grad": lambda f, jit, vmap: jit(gradient(summed(gradient(f)))),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    "name", [*TRANSFORMS, *(pytest.param(n, marks=pytest.mark.slow) for n in MORE_TRANSFORMS)]
)
def test_matches_python_control_flow(name, program):
    transform = (TRANSFORMS | MORE_TRANSFORMS)[name]
    got = transform(lambda x, w: program(fnad.lax, np.asarray(x), w), fnad.jit, fnad.vmap)(X, W)
    want = transform(lambda x, w: program(Python, x, w), lambda f: f, looped)(X, W)
    assert all(onp.isfinite(leaf).all() for leaf in fnad.tree.leaves(want))
    assert_same(got, want, rtol=1e-10)


@pytest.mark.parametrize("program", [recurrent, branches_with_products, bounded_while])
def test_matches_finite_differences(program):
    fnad.check_grads(lambda x, w: program(fnad.lax, x, w), (X, W), order=1)
