"""The optimisers against their formulas, and the schedules at known points."""

import numpy as np
import pytest

import fnad
from fnad import errors, optim
from tests.oracles import assert_same, normal

OPTIMIZERS = {
    "sgd": optim.sgd(0.1),
    "momentum": optim.sgd(optim.linear_schedule(0.1, 0.05, 50), 0.5),
    "nesterov": optim.sgd(0.1, 0.5, nesterov=True),
    "adam": optim.adam(optim.cosine_decay_schedule(0.3, 150)),
    "clipped adamw": optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(0.1, b1=0.5, eps=0.1)),
    "skipping": optim.skip_nonfinite(optim.sgd(0.1, 0.5)),
}
every_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)


def stepper(optimizer, loss):
    def step(params, state):
        updates, state = optimizer.update(fnad.grad(loss)(params), state, params)
        return optim.apply_updates(params, updates), state

    return step


def path(optimizer, params, gradients):
    state = optimizer.init(params)
    for grads in gradients:
        updates, state = optimizer.update(grads, state, params)
        params = optim.apply_updates(params, updates)
    return params


@every_optimizer
def test_a_jitted_step_compiles_once_and_descends(optimizer):
    target = {"z": normal(3, dtype=np.complex64), "x": normal(2, 2), "s": np.float32(1)}

    def loss(params):
        return sum(np.sum(abs(params[name] - target[name]) ** 2) for name in target)

    params = fnad.tree.map(lambda leaf: 0 * leaf, target)
    step, state = stepper(optimizer, loss), optimizer.init(params)
    jitted = fnad.jit(step)
    assert_same(jitted(params, state), step(params, state))
    for _ in range(150):
        params, state = jitted(params, state)
    assert_same(params, target, rtol=2e-3)
    assert jitted.cache_info().misses == 1


@every_optimizer
def test_a_step_can_be_scanned_and_batched(optimizer):
    step = stepper(optimizer, lambda x: np.sum(np.cosh(x)))

    def three_steps(x):
        return fnad.lax.fori_loop(0, 3, lambda _, carry: step(*carry), (x, optimizer.init(x)))[0]

    starts = normal(2, 3, dtype=np.float32)
    want = [step(*step(*step(x, optimizer.init(x))))[0] for x in starts]
    assert_same(fnad.vmap(three_steps)(starts), np.stack(want))


def test_momentum_follows_its_formula():
    x, g, h = normal(3, 4)
    assert_same(path(optim.sgd(0.1, 0.9), x, [g, h]), x - 0.1 * (g + 0.9 * g + h))
    assert_same(path(optim.sgd(0.1, 0.9, True), x, [g]), x - 0.1 * 1.9 * g)


def test_adam_follows_its_formula():
    x, g, h = normal(3, 4, dtype=complex)
    mean, mean_square = (0.9 * g + h) / 1.9, (0.999 * abs(g) ** 2 + abs(h) ** 2) / 1.999
    steps = g / (abs(g) + 1e-8) + mean / (np.sqrt(mean_square) + 1e-8)
    assert_same(path(optim.adam(0.1), x, [g, h]), x - 0.1 * steps.conj())


@pytest.mark.parametrize("mask", [[True, False], lambda ps: [p.ndim > 1 for p in ps]])
def test_adamw_decays_what_the_mask_chooses(mask):
    params = [normal(2, 2, dtype=complex), normal(2)]
    optimizer = optim.adamw(0.1, weight_decay=0.5, mask=mask)
    assert_same(path(optimizer, params, [[0 * p for p in params]]), [0.95 * params[0], params[1]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_parameters_get_float32_state(dtype):
    import ml_dtypes  # noqa: F401

    x, grads = np.ones(2, dtype), np.array([1e-4, 0], dtype)
    assert optim.adam(0.25).init(x).mean_square.dtype == np.float32
    assert_same(path(optim.adam(0.25), x, [grads]), np.array([0.75, 1], dtype))


def test_the_learning_rate_can_be_differentiated():
    x, g, h = normal(3, 4)
    fnad.check_grads(lambda rate, b1, g: path(optim.adamw(rate, b1), x, [g, h]), [0.1, 0.8, g])


def test_clipping_scales_all_leaves_together():
    grads = [np.array([3j]), np.float32(4)]
    assert optim.global_norm(grads) == 5
    assert_same(optim.clip_by_global_norm(1).update(grads, ())[0], [g / 5 for g in grads])
    assert_same(optim.clip_by_global_norm(9).update(grads, ())[0], grads)
    assert_same(optim.clip_by_global_norm(1).update(np.zeros(2), ())[0], np.zeros(2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("transform", [lambda f: f, fnad.jit])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_step_that_is_not_finite_changes_no_bit(transform, bad):
    optimizer, params = optim.skip_nonfinite(optim.adamw(0.1)), [np.array([-0.0, 0.0]), normal(2)]
    _, state = optimizer.update([np.ones(2)] * 2, optimizer.init(params), params)
    updates, after = transform(optimizer.update)([np.ones(2), np.array([1, bad])], state, params)
    bits = lambda tree: [leaf.tobytes() for leaf in fnad.tree.leaves(tree)]
    assert bits((optim.apply_updates(params, updates), after)) == bits((params, state))


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        (optim.constant_schedule(2.0), [2, 2, 2, 2, 2]),
        (optim.linear_schedule(1, 3, 2, transition_begin=1), [1, 1, 2, 3, 3]),
        (optim.exponential_decay(8, 2, 0.25), [8, 4, 2, 1, 0.5]),
        (optim.exponential_decay(8, 2, 0.25, 1, staircase=True), [8, 8, 8, 2, 2]),
        (optim.cosine_decay_schedule(10, 3, alpha=0.2), [10, 8, 4, 2, 2]),
        (optim.warmup_cosine_decay_schedule(0, 4, 2, 4, 2), [0, 2, 4, 3, 2]),
        (optim.join_schedules([lambda n: n, lambda n: 10.0 + n], [2]), [0, 1, 10, 11, 12]),
    ],
)
def test_schedules(schedule, values):
    assert list(map(schedule, range(5))) == pytest.approx(values)
    assert fnad.jit(fnad.vmap(schedule))(np.arange(5)) == pytest.approx(values)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: optim.sgd(-0.1), ValueError, "learning_rate.*-0.1"),
        (lambda: optim.adam(0.1, b2=1.0), ValueError, "b2.*1.0"),
        (lambda: optim.clip_by_global_norm(0), ValueError, "max_norm"),
        (lambda: optim.adam(0.1).init(np.arange(2)), errors.DtypeError, "int64"),
        (lambda: optim.apply_updates(np.arange(2), np.ones(2)), errors.DtypeError, "int64"),
        (lambda: optim.adamw(0.1).update(1.0, None), errors.ArgumentError, "params"),
        (lambda: path(optim.sgd(0.1), np.ones(3), [np.ones(1)]), ValueError, r"\[3\].*\[1\]"),
        (lambda: optim.warmup_cosine_decay_schedule(0, 1, 5, 5), ValueError, "warmup_steps"),
        (lambda: optim.join_schedules([abs, abs], []), errors.ArgumentError, "boundaries"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_gradients_whose_squares_overflow_are_clipped_and_not_zeroed():
    huge = np.full(2, 1e20, np.float32)
    assert_same(optim.clip_by_global_norm(1.0).update(huge, ())[0], np.float32([0.5**0.5] * 2))
    assert_same(optim.global_norm(huge), np.float32(2**0.5 * 1e20))
