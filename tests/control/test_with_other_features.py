"""Control flow together with effects, the tape, custom functions and unusual dtypes."""

import numpy as onp
import pytest

import fnad
import fnad.numpy as np
from fnad import lax
from tests.oracles import assert_same, normal

both_ways = pytest.mark.parametrize("run", [lambda f: f, fnad.jit], ids=["eager", "jit"])

THRICE = {
    "scan": lambda f, x: lax.fori_loop(0, 3, lambda _, x: f(x), x),
    "while": lambda f, x: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, f(c[1])), (0, x), max_steps=5
    )[1],
    "cond": lambda f, x: lax.cond(np.sum(abs(x)) > 0, lambda x: f(f(f(x))), np.negative, x),
    "checkpoint": lambda f, x: fnad.checkpoint(lambda x: f(f(f(x))))(x),
}
in_each_form = pytest.mark.parametrize("thrice", THRICE.values(), ids=THRICE)


@both_ways
@in_each_form
def test_a_gradient_repeats_no_effect(run, thrice, capsys):
    def step(x):
        fnad.debug_print("at {}", x)
        return x * x

    assert run(fnad.grad(lambda x: thrice(step, x)))(2.0) == 8 * 2.0**7
    assert capsys.readouterr().out.splitlines() == ["at 2.0", "at 4.0", "at 16.0"]


@both_ways
@in_each_form
def test_no_grad_inside_and_around(run, thrice):
    def step(x):
        with fnad.no_grad():
            frozen = x * 1
        return x * frozen

    around = lambda x: x * fnad.no_grad()(thrice)(np.square, x)
    assert run(fnad.grad(lambda x: thrice(step, x)))(2.0) == 2 * 4 * 16
    assert run(fnad.grad(around))(2.0) == 256


@in_each_form
def test_on_a_tape(thrice):
    with fnad.Tape() as tape:
        x, w = tape.watch(2.0), tape.watch(3.0)
        y = thrice(lambda x: x * w, x)
    assert_same(tape.gradient(y, [x, w]), [27.0, 54.0])


@both_ways
@in_each_form
def test_a_custom_rule_holds_inside(run, thrice):
    @fnad.custom_function
    def doubled(ctx, x):
        return x

    doubled.backward(lambda ctx, g: 2 * g)
    total = lambda xs: fnad.vmap(lambda x: thrice(doubled, x))(xs).sum()
    assert_same(run(fnad.grad(total))(onp.ones(2)), onp.full(2, 8.0))


@both_ways
@in_each_form
@pytest.mark.parametrize("dtype", ["float16", "complex64"])
def test_derivatives_keep_their_dtype(run, thrice, dtype):
    x, step = normal(3, dtype=dtype), lambda x: x * x / 2
    gradient = lambda apply: fnad.grad(lambda x: apply(x).sum().real)
    got = run(gradient(lambda x: thrice(step, x)))(x)
    assert_same(got, gradient(lambda x: step(step(step(x))))(x))
