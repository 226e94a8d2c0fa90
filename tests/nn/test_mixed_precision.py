"""Half precision, `autocast` and `LossScale`."""

import ml_dtypes
import numpy as np
import pytest

import fnad
from fnad import errors, lax, nn, optim
from tests.oracles import assert_same, normal

halves = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
eager_and_jit = pytest.mark.parametrize("transform", [lambda f: f, fnad.jit], ids=["eager", "jit"])
A, B = (normal(4, 4, dtype=np.float32, seed=seed) for seed in range(2))


def rounded(x, dtype):
    return x.astype(dtype).astype(np.float32)


def product(a, b, dtype):
    return rounded(rounded(a, dtype) @ rounded(b, dtype), dtype)


@halves
@pytest.mark.parametrize("transform", [lambda f: lambda x: fnad.vjp(f, x)[0], fnad.jit])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(0),
        lambda x: x.cumsum(0)[-1],
        lambda x: x.T @ x,
        lambda x: (x * 100.0).mean(0),
        lambda x: (x * np.resize([0, 64], (4096, 1)).astype(x.dtype)).var(0),
        lambda x: nn.conv2d(x.reshape(1, -1, 2, 1), x.reshape(1, -1, 2, 1)),
        lambda x: fnad.grad(lambda b: np.sum(x + b))(x[0]),
        lambda x: np.where(x > 0.5, 2.0 * x + 1, 0.5),
    ],
)
def test_sums_accumulate_in_float32_and_scalars_are_weak(dtype, transform, function):
    x = np.ones((4096, 2))
    assert_same(transform(function)(x.astype(dtype)), function(x).astype(dtype), rtol=1e-6)


@halves
@eager_and_jit
def test_the_gradient_of_a_row_read_many_times_accumulates_in_float32(dtype, transform):
    gradient = transform(fnad.grad(lambda table: table[np.zeros(4096, int)].sum()))
    assert_same(gradient(np.ones((2, 1), dtype)), np.array([[4096], [0]], dtype))


@halves
@eager_and_jit
def test_the_gradient_of_a_loops_constant_accumulates_in_float32(dtype, transform):
    total = lambda w: lax.map(lambda x: w * x, np.ones(4096, dtype)).sum()
    assert_same(transform(fnad.grad(total))(np.ones((), dtype)), np.array(4096, dtype))


@halves
@eager_and_jit
def test_only_products_are_rounded(dtype, transform):
    def f(a, b):
        return {"y": np.exp(a @ b) + a.sum(), "label": "kept"}

    result = transform(fnad.autocast(f, dtype))(A, b=B)
    assert result["label"] == "kept"
    assert_same(result["y"], np.exp(product(A, B, dtype)) + A.sum())


@halves
@eager_and_jit
@pytest.mark.parametrize("inside", [False, True])
def test_gradients_are_float32_from_half_precision_products(dtype, transform, inside):
    loss = lambda a, b: np.sum((a @ b) * A)
    gradient = fnad.grad(fnad.autocast(loss, dtype))
    gradient = fnad.autocast(fnad.grad(loss), dtype) if inside else gradient
    assert_same(transform(gradient)(A, B), product(A, B.T, dtype))


@halves
def test_convolutions_are_rounded(dtype):
    x, kernel = A.reshape(1, 1, 4, 4), B.reshape(4, 1, 2, 2)
    want = rounded(nn.conv2d(rounded(x, dtype), rounded(kernel, dtype)), dtype)
    assert_same(fnad.autocast(nn.conv2d, dtype)(x, kernel), want)


@fnad.custom_vjp
def custom_matmul(a, b):
    return a @ b


custom_matmul.defvjp(lambda a, b: (a @ b, (a, b)), lambda ab, g: (g @ ab[1].T, ab[0].T @ g))

WAYS_TO_MULTIPLY_TWICE = {
    "scan": lambda a, b: lax.scan(lambda c, _: (c @ b, None), a, length=2)[0],
    "cond": lambda a, b: lax.cond(a.max() > 0, lambda: a @ b @ b, lambda: a),
    "jit": fnad.jit(lambda a, b: a @ b @ b),
    "checkpoint": fnad.checkpoint(lambda a, b: a @ b @ b),
    "vmap": lambda a, b: fnad.vmap(lambda row: row @ b @ b)(a),
    "nested": lambda a, b: lax.fori_loop(0, 2, lambda _, c: fnad.jit(np.matmul)(c, b), a),
    "custom": fnad.jit(lambda a, b: custom_matmul(custom_matmul(a, b), b)),
}


@eager_and_jit
@pytest.mark.parametrize("name", WAYS_TO_MULTIPLY_TWICE)
def test_it_reaches_into_subprograms_and_leaves_them_unchanged(transform, name):
    twice, half = WAYS_TO_MULTIPLY_TWICE[name], np.float16
    y, (pulled, _) = transform(lambda *args: both(fnad.autocast(twice, half), *args))(A, B)
    assert_same(y, product(product(A, B, half), B, half))
    assert_same(pulled, product(product(A, B.T, half), B.T, half))
    assert_same(twice(A, B), A @ B @ B)


def both(function, *args):
    y, pullback = fnad.vjp(function, *args)
    return y, pullback(A)


def test_it_reaches_into_a_while_loop():
    def f(a, b):
        return lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1] @ b), (0, a))[1]

    assert_same(fnad.autocast(f, "bfloat16")(A, B), product(A, B, "bfloat16"))


def test_it_composes_with_vmap_forward_mode_and_python_control_flow():
    f = fnad.autocast(lambda a, n: a @ B if a.max() > -9 and n == 2 else None, np.float16)
    want = product(A, B, np.float16)
    assert_same(fnad.jvp(lambda a: f(a, 2), (A,), (A,)), (want, want))
    assert_same(fnad.vmap(fnad.autocast(lambda row: row @ B, np.float16))(A), want)
    curvature = fnad.hessian(fnad.autocast(lambda x: x @ A @ x, np.float16))(B[0])
    assert_same(curvature, A + A.T, rtol=2e-3)


@eager_and_jit
def test_an_autocast_array_can_be_a_custom_function_s_setting(transform):
    @fnad.custom_function
    def scaled(ctx, x, *, factor):
        ctx.factor = factor
        return x * factor

    scaled.backward(lambda ctx, g: g * ctx.factor)
    loss = fnad.autocast(lambda a, b: scaled(a, factor=b).sum(), np.float16)
    assert_same(transform(fnad.grad(loss))(A, B), B)
    with pytest.raises(errors.ArgumentError, match="setting"):
        transform(fnad.grad(loss, 1))(A, B)


def test_integer_and_complex_products_are_left_alone():
    for x in (np.arange(4000), A * 1j):
        assert_same(fnad.jit(fnad.autocast(np.matmul, np.float16))(x, x), x @ x)


@pytest.mark.parametrize("dtype", [np.float32, np.int16, "half precision", None])
def test_autocast_refuses_other_dtypes(dtype):
    with pytest.raises(errors.ArgumentError, match="float16 or bfloat16"):
        fnad.autocast(np.matmul, dtype)


@eager_and_jit
def test_gradients_that_underflow_survive_with_scaling(transform):
    loss = lambda w, x: 1e-8 * np.sum(x @ w)
    half = fnad.autocast(loss, np.float16)
    scaled = lambda w, scale: scale.unscale(fnad.grad(lambda w: scale.scale(half(w, B)))(w))
    assert not transform(fnad.grad(half))(A, B).any()
    assert_same(transform(scaled)(A, fnad.LossScale()), fnad.grad(loss)(A, B), rtol=2e-3)


@eager_and_jit
def test_the_scale_halves_doubles_and_stays_in_bounds(transform):
    adjust = transform(fnad.LossScale.adjust)
    scale, seen = fnad.LossScale(2, growth_interval=2, maximum=4), []
    for finite in [0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 0]:
        scale = adjust(scale, np.bool_(finite))
        seen.append(scale.value)
    assert_same(np.array(seen), np.float32([1, 1, 1, 1, 1, 2, 2, 4, 4, 4, 2]))


def test_the_default_scale_doubles_after_2000_clean_steps():
    def step(scale, finite):
        return scale.adjust(finite), scale.value

    _, values = lax.scan(step, fnad.LossScale(), np.arange(4003) > 0)
    assert list(values[[0, 1, 2000, 2001, 4002]]) == [65536, 32768, 32768, 65536, 65536]


def test_overflowing_steps_are_skipped_until_the_scale_fits():
    optimizer = optim.skip_nonfinite(optim.adam(0.1))
    loss = fnad.autocast(lambda w, x: np.sum(x @ w), np.float16)

    @fnad.jit
    def step(w, state, scale):
        grads = scale.unscale(fnad.grad(lambda w: scale.scale(loss(w, np.ones_like(w))))(w))
        updates, state = optimizer.update(grads, state, w)
        return optim.apply_updates(w, updates), state, scale.adjust(optim.all_finite(grads))

    w, state, scale = A, optimizer.init(A), fnad.LossScale()
    for _ in range(3):  # Each gradient is 4 times the scale, and float16 ends at 65504.
        w, state, scale = step(w, state, scale)
    assert_same((w, state, scale.value), (A, optimizer.init(A), np.float32(8192)))
    assert_same(step(w, state, scale)[0], A - 0.1)


def test_loss_scale_refuses_bad_input():
    with pytest.raises(ValueError, match="maximum"):
        fnad.LossScale(2.0**20)
    with pytest.raises(ValueError, match="factor"):
        fnad.LossScale(factor=0.5)
    with pytest.raises(errors.ArgumentError, match="all_finite"):
        fnad.LossScale().adjust(A > 0)
