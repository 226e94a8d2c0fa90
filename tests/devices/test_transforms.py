"""Computation follows the data through every transform, and keeps fnad's promises there."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import fnad
import fnad.numpy as fnp
from fnad import lax
from fnad.backends.placement import LARGEST_CONSTANT
from fnad.errors import DeviceError
from tests.devices.checks import assert_follows, fetched, on_gpu
from tests.devices.standin import traffic
from tests.oracles import assert_same, normal

X, W, LABELS = normal(5, 3), normal(3, 4), np.array([0, 3, 1, 3, 2])
BIG = normal(LARGEST_CONSTANT + 1)


def loss(w, x):
    hidden = np.tanh(x @ w + np.arange(4.0))
    hidden[1:, 0] += np.mean(x)
    picked = hidden[np.arange(len(x)), LABELS[: len(x)]]
    return np.sum(np.where(picked > 0, np.sqrt(abs(picked)), 0)) + np.linalg.norm(hidden)


@fnad.custom_function
def cube(ctx, x):
    ctx.save_for_backward(x)
    return x**3


@cube.backward
def _(ctx, g):
    return 3 * g * ctx.saved_tensors[0] ** 2


@fnad.custom_function(opaque=True, out_like=lambda x: x)
def doubled(ctx, x):
    return x + x


@doubled.backward
def _(ctx, g):
    return g + g


def looped(w, x):
    def step(state, row):
        state = np.sin(state + row @ w)
        return state, lax.cond(state[0] > 0, lambda: state[:2], lambda: np.ones(2))

    state, rows = lax.scan(step, np.zeros(4), x)
    return state.sum() + rows.sum()


def with_tape(w, x):
    with fnad.Tape() as tape:
        w, unused = tape.watch(w), tape.watch(x)
        value = loss(w, tape.watch(x))
    return tape.gradient(value, [w, unused])


def buffered(w, x):
    out = fnp.zeros((2, LARGEST_CONSTANT))
    out[0, :4] = x[0] @ w
    return np.sum(np.tril(np.outer(out[0, :200], out[0, :200])))


EAGER = {
    "value_and_grad": fnad.value_and_grad(loss, (0, 1)),
    "unused": fnad.grad(lambda w, x: np.sum(x)),
    "constant_gradient": fnad.grad(lambda w, x: np.sum(w) + w[0, 0]),
    "hessian": fnad.hessian(loss),
    "jacfwd": fnad.jacfwd(lambda w, x: (w, x * 2)),
    "jacrev": fnad.jacrev(lambda w, x: (w, np.sin(w[0]))),
    "linearize": lambda w, x: fnad.linearize(loss, w, x)[1](W, X),
    "per_example": fnad.vmap(fnad.grad(lambda w, row: loss(w, row[None])), (None, 0)),
    "chunks": fnad.vmap(lambda w, row: row @ w, (None, 0), chunk_size=2),
    "checkpoint": fnad.grad(fnad.checkpoint(loss)),
    "custom": fnad.grad(lambda w, x: cube(w).sum()),
    "custom_forward": fnad.jacfwd(lambda w, x: cube(w).sum()),
    "partition": fnad.value_and_grad(
        lambda w, x: np.partition(x, 2, 0)[2] @ w[np.argpartition(x[0], 1)[1], :3]
    ),
    "branching": fnad.grad(lambda w, x: w[w > 0].sum() * int(np.argmax(x)) if x.max() else 0.0),
    "buffers": fnad.grad(buffered),
    "tape": with_tape,
    "loops": fnad.grad(looped),
    "while": lambda w, x: lax.while_loop(lambda v: np.sum(v * v) < 99, lambda v: v * 2, x),
    "at": lambda w, x: fnad.at(x)[[0, 0, 2], 1].add(w[:, 0]),
    "special": fnad.grad(lambda w, x: np.sum(scipy.special.erf(w) * scipy.special.dawsn(w))),
    "linalg": fnad.grad(lambda w, x: np.linalg.solve(x.T @ x + np.eye(3), w).sum()),
    "scipy_linalg": lambda w, x: fnad.scipy.linalg.solve(x.T @ x, w),
    "logsumexp": fnad.grad(lambda w, x: fnad.scipy.special.logsumexp(x @ w)),
    "ravel": lambda w, x: fnad.tree.ravel([w, x])[1](2 * fnad.tree.ravel([w, x])[0]),
    "nn": lambda w, x: fnad.nn.cross_entropy(fnad.nn.gelu(x @ w), LABELS),
    "attention": lambda w, x: fnad.nn.dot_product_attention(
        *[x[:, None]] * 3, np.eye(5), is_causal=True
    ),
}

COMPILED = {
    "jit": fnad.jit(fnad.value_and_grad(loss)),
    "grad_of_jit": fnad.grad(fnad.jit(loss)),
    "vmap_of_jit": fnad.vmap(fnad.jit(lambda w, row: row @ w), (None, 0)),
    "loops": fnad.jit(fnad.grad(looped)),
    "opaque": fnad.jit(fnad.value_and_grad(lambda w, x: doubled(x @ w).sum())),
    "incremental": lambda w, x: [step(w, x) for step in [fnad.incremental(loss)] * 2],
    "long_loop": lambda w, x: lax.fori_loop(0, 500, lambda i, v: np.cos(v) + X[0], x),
    "closure": lambda w, x: fnad.jit(lambda v: lax.map(lambda r: r @ w, x * v))(2.0),
    "graph": lambda w, x: fnad.trace(lambda v: loss(v, x), w)(w),
    "mixed_precision": fnad.jit(fnad.autocast(lambda w, x: np.round(x) @ np.round(w), "bfloat16")),
}


@pytest.mark.parametrize("name", EAGER)
def test_eager(cupy, name):
    assert_follows(EAGER[name], W, X)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled(compiling, name):
    if hasattr(COMPILED[name], "cache_clear"):
        COMPILED[name].cache_clear()
    assert_follows(COMPILED[name], W, X)


def test_a_training_step_stays_on_the_gpu(compiling):
    def step(w, x, key):
        optimizer = fnad.optim.adam(0.1)
        noisy = lambda w: loss(w + fnad.random.normal(key, w.shape), x)
        return optimizer.update(fnad.grad(noisy)(w), optimizer.init(w), w)[0]

    assert_follows(step, W, X, fnad.random.key(0))
    assert_follows(fnad.jit(step), W, X, fnad.random.key(0))


def test_a_key_gives_the_same_samples_on_its_device(cupy):
    assert_follows(lambda key: fnad.random.permutation(key, 6), fnad.random.key(0))


def test_check_grads(cupy):
    fnad.check_grads(lambda w, x: np.tanh(x @ w), on_gpu((W, X)))


def test_arrays_from_a_closure_may_come_first(cupy):
    x = on_gpu(X)
    got = fnad.grad(lambda w: np.sum(np.add(x[0, 0], cupy.sin(x[0, 0] * (x @ w)))))(on_gpu(W))
    assert_same(fetched(got), X.T @ np.cos(X[0, 0] * (X @ W)) * X[0, 0])


def test_a_gradient_is_where_its_argument_is(cupy):
    of_w, of_x = fnad.grad(loss, (0, 1))(W, on_gpu(X))
    assert_same((of_w, fetched(of_x)), fnad.grad(loss, (0, 1))(W, X))
    assert type(fnad.grad(lambda scale, x: np.sum(scale * x))(2.0, on_gpu(X))) is np.float64


def test_results_share_no_memory_with_arguments(cupy):
    x = on_gpu(np.array(1.0))
    for result in [*fnad.jvp(lambda x: x, (x,), (x,)), fnad.vjp(lambda x: x, x)[0]]:
        result += 1
    assert x.item() == 1


def test_an_element_outlasts_a_write(cupy):
    def swapped(x):
        x = x.copy()
        x[2] += 1
        x[0], x[1] = x[1], x[0]
        return x

    assert_same(fetched(eagerly(swapped, X[0])), swapped(X[0]))
    assert_follows(lambda x: fnad.jvp(swapped, (x,), (x,)), X[0])


def test_a_broadcast_is_not_written_through(cupy):
    def first_set(x, value):
        x = x.copy()
        x[0] = 1
        x[1] = value
        return x

    assert_follows(fnad.vmap(first_set, (None, 0)), X[0], W[0])


@pytest.mark.parametrize("transform", [fnad.grad, fnad.jit])
@pytest.mark.parametrize("combine", [lambda x, y: (x * y).sum(), np.dot])
def test_mixing_devices_is_an_error(cupy, transform, combine):
    with pytest.raises(DeviceError, match=r"on gpu:0 and .* on cpu(?s:.*)device_put"):
        transform(combine)(on_gpu(BIG), BIG)


def test_mixing_gpus_is_an_error(stand_in):
    with pytest.raises(DeviceError, match=r"on gpu:1 and .* on gpu:0(?s:.*)device_put"):
        fnad.grad(loss)(on_gpu(W), on_gpu(X, "gpu:1"))


# These call CuPy's own operators, which work on the current device.
PLAIN = {"attention", "custom", "custom_forward", "nn", "ravel", "scipy_linalg"}


@pytest.mark.parametrize("name", [name for name in EAGER if name not in PLAIN])
def test_the_gpu_need_not_be_the_current_one(stand_in, name):
    assert_same(fetched(EAGER[name](*on_gpu((W, X), "gpu:1")), gpu=1), EAGER[name](W, X))


def test_the_device_is_in_the_key_of_jit(stand_in):
    double = fnad.jit(lambda x: 2 * x)
    for _ in range(2):
        assert_same(double(X), 2 * X)
        for gpu in (0, 1):
            assert_same(fetched(double(on_gpu(X, f"gpu:{gpu}")), gpu), 2 * X)
    assert double.cache_info()[:3] == (3, 3, 3)


def test_a_function_that_closes_over_a_device_array_follows_changes(stand_in):
    w = on_gpu(W)
    project = fnad.jit(lambda x: x @ w)
    for _ in range(2):
        assert_same(fetched(project(X)), X @ W)
    assert project.cache_info().misses == 1
    w[0, 0] = 7
    assert_same(fetched(project(X)), X @ w.get())


def test_a_gradient_neither_waits_nor_sends_data(stand_in):
    def function(w, x):
        return np.mean(np.maximum(x[1:] @ w, 0) ** 2) + np.tril(w)[np.array([0, 0])].sum()

    w, x = on_gpu((W, normal(10_000, 3)))
    waits, sent = traffic.synchronisations, traffic.uploaded_bytes
    fnad.grad(function, (0, 1))(w, x)
    assert traffic.synchronisations == waits
    assert traffic.uploaded_bytes - sent < 200


def eagerly(function, *args):
    """`function` as fnad runs it, where CuPy alone would answer otherwise."""
    return fnad.vjp(lambda _: function(*map(fnp.asarray, on_gpu(args))), 0.0)[0]


@pytest.mark.parametrize("position", [5, -6])
def test_a_bad_index_raises(cupy, position):
    positions = np.array([0, position])
    for use in (lambda x, i: x[i], lambda x, i: fnad.at(x)[i].set(0), np.take):
        with pytest.raises(IndexError, match=f"index {position} is out of bounds"):
            eagerly(use, X[:, 0], positions)


def test_the_last_write_wins(cupy):
    positions, rows = np.array([1, 4, -1, 1, 1]), normal(5, 3, seed=1)
    want = X.copy()
    want[positions] = rows
    assert_same(fetched(fnad.at(on_gpu(X))[on_gpu(positions)].set(on_gpu(rows))), want)


@pytest.mark.parametrize("mode", ["add", "multiply", "min", "max"])
@pytest.mark.parametrize("dtype", [bool, "i1", "u2", "f2", ml_dtypes.bfloat16, "f8", "c8"])
def test_updates_take_every_dtype(cupy, mode, dtype):
    x, part = np.array([1, 0, 100]).astype(dtype), np.array([2, 100, 0, 3]).astype(dtype)
    assert_follows(lambda x, part: getattr(fnad.at(x)[[0, 2, 1, 0]], mode)(part), x, part)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_extreme_updates_keep_nans(cupy):
    x, part = np.array([np.nan, 0, 0]), np.array([1, np.nan, 1, 1])
    assert_follows(lambda x, part: fnad.at(x)[[0, 1, 1, 2]].max(part), x, part)


@pytest.mark.parametrize("function", [np.linalg.cholesky, np.linalg.inv])
@pytest.mark.parametrize("stack", [(), (5,)])
def test_a_failed_factorisation_raises(cupy, function, stack):
    with pytest.raises(fnad.errors.LinAlgError):
        eagerly(function, np.zeros((*stack, 2, 2)))


@pytest.mark.parametrize("function", [np.floor_divide, np.remainder, np.fmod])
def test_division_with_a_remainder_is_exact(cupy, function):
    floats = np.array([1, -1, 0.1, -0.1, 0.0, -0.0, 1e18, np.inf, -np.inf, np.nan])
    for x in (floats, np.array([2**62 + 1, -(2**62) - 1, 7, -7, 0])):
        with np.errstate(all="ignore"):
            want = function(x[:, None], x)
        got = fetched(eagerly(function, x[:, None], x))
        np.testing.assert_array_equal(got, want, strict=True)
        assert (np.signbit(got) == np.signbit(want))[want == want].all()


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", ml_dtypes.bfloat16])
def test_dtypes_are_those_of_numpy(cupy, dtype):
    x = np.arange(1, 7).reshape(2, 3).astype(dtype)
    for function in (
        scipy.special.erf,
        np.sin,
        np.max,
        np.sort,
        lambda x: x * 2,
        lambda x: x < 300,
    ):
        assert_same(fetched(eagerly(function, x)), function(x))


def test_debugging(cupy, capsys):
    fnad.debug_print("{}", on_gpu(np.arange(2)))
    assert capsys.readouterr().out == "[0 1]\n"
    with pytest.raises(fnad.errors.NaNError, match="log"), fnad.debug_nans():
        fnad.grad(lambda x: np.log(x).sum())(on_gpu(X))


def cleared(x, i, j):
    y = x.copy()
    y[i:j] = 0
    return y


@pytest.mark.parametrize("f", [cleared, lambda x, i, j: x[i:j] * 2, lambda x, i, j: x[x > i - j]])
def test_lengths_that_are_known_only_at_run_time(compiling, f):
    x, bounds = normal(9), (np.array(2), np.array(3))
    assert_same(fetched(fnad.jit(f)(on_gpu(x), *bounds)), f(x, *bounds))
