"""`checkpoint` and `chunk_size` keep the results, and lower the peak of memory."""

import tracemalloc

import numpy as onp
import pytest

import fnad
import fnad.numpy as np
from fnad import errors, lax
from tests.oracles import assert_same, normal

both_ways = pytest.mark.parametrize("run", [lambda f: f, fnad.jit], ids=["eager", "jit"])


def peak_and_result(function, *args):
    """Measured on the first call, as compiled code may keep its working memory."""
    tracemalloc.start()
    try:
        result = function(*args)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def block(x, w):
    for _ in range(6):
        x = np.tanh(x @ w)
    return x


def in_python(layer):
    def loss(w, x):
        for _ in range(6):
            x = layer(x, w)
        return x.sum()

    return loss


def in_a_loop(layer):
    return lambda w, x: lax.fori_loop(0, 6, lambda _, x: layer(x, w), x).sum()


@both_ways
@pytest.mark.parametrize("stack", [in_python, in_a_loop])
def test_checkpoint_lowers_the_peak(run, stack):
    w, x = normal(8, 8) / 3, normal(20_000, 8)
    run(fnad.grad(stack(block)))(w, x[:2])  # Imports are not to be measured.
    plain, want = peak_and_result(run(fnad.grad(stack(block))), w, x)
    lower, got = peak_and_result(run(fnad.grad(stack(fnad.checkpoint(block)))), w, x)
    assert_same(got, want)
    assert plain > 36 * x.nbytes
    assert lower < 0.6 * plain


@both_ways
def test_checkpoint_takes_any_known_arguments(run):
    @fnad.checkpoint
    def f(x, count, *, how):
        return {"value": sum(how["f"](x) for _ in range(count)), "label": "sum"}

    assert_same(run(fnad.grad(lambda x: f(x, 3, how={"f": np.sin})["value"]))(0.0), 3.0)
    assert f(0.0, 2, how={"f": onp.cos}) == {"value": 2, "label": "sum"}


def test_a_checkpoint_may_branch_in_python():
    @fnad.checkpoint
    def f(x):
        while x * x < 50:
            x = x * x
        return x

    assert fnad.value_and_grad(f)(2.0) == (16, 32)
    assert fnad.grad(fnad.grad(f))(3.0) == 2
    for transform in (fnad.jit, fnad.vmap):
        assert transform(f)(onp.array([2.0])) == 16


@both_ways
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("wrap", [fnad.checkpoint, fnad.jit])
def test_masks_pass_in_and_out_of_a_call(run, wrap):
    inwards = lambda x: np.where(x > 0, wrap(np.sqrt)(x), 0).sum()
    outwards = lambda x: wrap(np.where)(x > 0, np.sqrt(x), 0).sum()
    unused = lambda x: wrap(lambda x: (np.maximum(x, 0) / 4, np.sqrt(x)))(x)[0].sum()
    for f in (inwards, outwards, unused):
        assert_same(run(fnad.grad(f))(onp.array([4.0, -1.0])), onp.array([0.25, 0]))


@both_ways
@pytest.mark.parametrize("chunk_size", [1, 3, 7, 50])
def test_chunks_give_the_same_results(run, chunk_size):
    def f(x, w):
        return {"y": np.tanh(w @ x), "same": w.sum(), "spread": w[0]}

    def mapped(x, w, **chunks):
        return fnad.vmap(f, (1, None), {"y": -1, "same": None, "spread": 0}, **chunks)(x, w)

    loss = lambda x, w, **chunks: sum(np.sum(y**2) for y in mapped(x, w, **chunks).values())
    args = normal(3, 7), normal(2, 3)
    for g in (mapped, fnad.grad(loss, (0, 1))):
        assert_same(run(lambda *xs, g=g: g(*xs, chunk_size=chunk_size))(*args), g(*args))


@both_ways
@pytest.mark.parametrize("jacobian", [fnad.jacfwd, fnad.jacrev, fnad.hessian])
def test_jacobians_in_chunks(run, jacobian):
    def f(x, y):
        return np.sin(np.outer(x, y)), {"note": "kept", "sum": x.sum(), "count": 3}

    args = normal(3), normal(2)
    got, aux = run(jacobian(f, (0, 1), has_aux=True, chunk_size=2))(*args)
    assert_same(got, jacobian(lambda x, y: f(x, y)[0], (0, 1))(*args))
    assert aux == {"note": "kept", "sum": pytest.approx(args[0].sum()), "count": 3}


@both_ways
def test_chunks_lower_the_peak(run):
    w = normal(200, 200)
    f = lambda x: np.tanh(np.outer(x, x) @ w).sum(axis=0) @ w[0]
    xs = normal(64, 200)
    run(fnad.vmap(f))(xs[:2])  # Imports are not to be measured.
    plain, want = peak_and_result(run(fnad.vmap(f)), xs)
    lower, got = peak_and_result(run(fnad.vmap(f, chunk_size=4)), xs)
    assert_same(got, want)
    assert lower < plain / 4


@pytest.mark.parametrize("chunk_size", [0, -1, 2.0, True])
@pytest.mark.parametrize("transform", [fnad.vmap, fnad.jacfwd, fnad.jacrev, fnad.hessian])
def test_a_bad_chunk_size(transform, chunk_size):
    with pytest.raises(errors.ArgumentError, match="positive integer"):
        transform(np.sin, chunk_size=chunk_size)
