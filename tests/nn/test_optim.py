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
    "nadam": optim.adam(optim.cosine_decay_schedule(0.3, 150), nesterov=True),
    "rmsprop": optim.rmsprop(0.1, eps=0.1),
    "centred rmsprop": optim.rmsprop(0.05, eps=0.1, centered=True, momentum=0.5, nesterov=True),
    "adagrad": optim.adagrad(0.5),
    "lion": optim.lion(optim.exponential_decay(0.5, 20, 0.3), 0.3, 0.5),
    "averaged updates": optim.chain(optim.sgd(0.1), optim.ema(0.5)),
    "lbfgs without a search": optim.lbfgs(0.5, 3, linesearch=None),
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


def test_nadam_follows_its_formula():
    x, g = normal(2, 4)
    ahead = 0.9 * 0.1 * g / (1 - 0.9**2) + g
    assert_same(path(optim.adam(0.1, nesterov=True), x, [g]), x - 0.1 * ahead / (abs(g) + 1e-8))


def test_rmsprop_follows_its_formula():
    x, g, h = normal(3, 4, dtype=complex)
    first, second = 0.1 * abs(g) ** 2, 0.09 * abs(g) ** 2 + 0.1 * abs(h) ** 2
    steps = g / np.sqrt(first + 0.01) + h / np.sqrt(second + 0.01)
    assert_same(path(optim.rmsprop(0.1, eps=0.01), x, [g, h]), x - 0.1 * steps.conj())
    centred = optim.rmsprop(0.1, eps=0.01, initial_scale=1, eps_in_sqrt=False, centered=True)
    step = g / (np.sqrt(0.9 + first - abs(0.1 * g) ** 2) + 0.01)
    assert_same(path(centred, x, [g]), x - 0.1 * step.conj())


def test_adagrad_follows_its_formula():
    x, g, h = normal(3, 4)
    steps = g / np.sqrt(0.1 + 1e-7 + g**2) + h / np.sqrt(0.1 + 1e-7 + g**2 + h**2)
    assert_same(path(optim.adagrad(0.1), x, [g, h]), x - 0.1 * steps)
    assert_same(path(optim.adagrad(0.1, 0, 0), x, [0 * g]), x)


def test_lion_follows_its_formula():
    x, g, h = normal(3, 40)
    want = 0.95 * (0.95 * x - 0.1 * np.sign(g)) - 0.1 * np.sign(0.9 * 0.01 * g + 0.1 * h)
    assert_same(path(optim.lion(0.1, weight_decay=0.5), x, [g, h]), want)


@pytest.mark.parametrize(
    "make",
    [
        lambda rate, decay: optim.rmsprop(rate, decay, centered=True, momentum=decay),
        optim.adagrad,
        lambda rate, decay: optim.lion(rate, weight_decay=decay),
        lambda rate, decay: optim.chain(optim.sgd(rate), optim.ema(decay)),
    ],
)
def test_settings_can_be_differentiated(make):
    x, g, h = normal(3, 4)
    fnad.check_grads(lambda rate, decay, g: path(make(rate, decay), x, [g, h]), [0.1, 0.8, g])


@pytest.mark.parametrize("transform", [lambda f: f, fnad.jit], ids=["eager", "jit"])
def test_averages_of_parameters(transform):
    samples = [{"w": w, "count": np.int32(i)} for i, w in enumerate(normal(3, 4, dtype="f4"))]
    averager, mean = optim.ema(0.5), samples[0]
    state = averager.init(mean)
    for n, sample in enumerate(samples, 1):
        decaying, state = transform(averager.update)(sample, state)
        mean = transform(optim.incremental_update)(sample, mean, np.float64(1 / n))
    a, b, c = (sample["w"] for sample in samples)
    assert_same(decaying, {"w": (a + 2 * b + 4 * c) / 7, "count": np.int32(2)})
    assert_same(mean, {"w": (a + b + c) / 3, "count": np.int32(2)})


def test_an_average_of_half_precision_is_kept_in_float32():
    x, averager = np.ones(2, np.float16), optim.ema(0.9999, debias=False)
    average, state = averager.update(x, averager.init(x))
    assert_same((average, state.mean), (np.float16([1e-4] * 2), np.float32([1e-4] * 2)))


@every_optimizer
def test_a_gradient_of_none_leaves_its_parameter_and_its_state(optimizer):
    x, g, h = normal(3, 4)
    params = {"z": x, "rest": [x + 1, x + 2]}
    _, state = optimizer.update({"z": g, "rest": [g, h]}, optimizer.init(params), params)
    updates, after = optimizer.update({"rest": None, "z": h}, state, params)
    moved = optim.apply_updates(params, updates)
    assert updates["rest"] is None and list(moved) == ["z", "rest"]
    assert_same(moved["rest"], params["rest"])
    assert not np.array_equal(moved["z"], x)
    is_tree = lambda node: isinstance(node, dict)
    rests = lambda state: [t["rest"] for t in fnad.tree.leaves(state, is_tree) if is_tree(t)]
    assert_same(rests(after), rests(state))


@every_optimizer
def test_integer_leaves_ride_along(optimizer):
    params, loss = (
        {"w": normal(3), "ids": np.array([2, 0])},
        lambda p: np.sum(p["w"][p["ids"]] ** 2),
    )
    grads = fnad.grad(loss, allow_int=True)(params)
    want = {"w": path(optimizer, params["w"], [grads["w"]] * 2), "ids": params["ids"]}
    assert_same(path(optimizer, params, [grads] * 2), want)


@every_optimizer
@pytest.mark.parametrize("mask", [{"a": False, "b": True}, lambda p: {k: k == "b" for k in p}])
def test_frozen_parameters_stay_and_the_others_train_as_if_alone(optimizer, mask):
    x, g, h = normal(3, 4)
    params, grads = {"a": x, "b": [x, x]}, [{"a": y, "b": [1e3 * y, y]} for y in (g, h)]
    want = {"a": path(optimizer, x, [g, h]), "b": [x, x]}
    selective = optim.selective_transform(optimizer, freeze_mask=mask)
    assert_same(path(selective, params, grads), want)
    assert_same(path(optim.chain(optim.freeze(mask), optimizer), params, grads), want)
    assert_same(selective.init(params), optimizer.init(x))


@every_optimizer
def test_a_state_shares_no_memory_with_the_caller(optimizer):
    x, g = normal(2, 4)
    updates, state = optimizer.update(g, optimizer.init(x), x)
    assert not any(np.shares_memory(a, b) for a in fnad.tree.leaves(state) for b in (x, g, updates))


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


def test_the_order_of_a_dict_is_kept():
    params, grads = {"b": 1.0, "a": 2.0}, {"a": 1.0, "b": 1.0}
    updates, state = optim.adam(0.1).update(grads, optim.adam(0.1).init(params))
    assert list(optim.apply_updates(params, updates)) == list(state.mean) == ["b", "a"]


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
        (lambda: optim.apply_updates({"w": 1.0}, 1.0), errors.ArgumentError, "structure"),
        (lambda: path(optim.adam(0.1), [1.0, 2], [[1.0, 1.0]]), errors.DtypeError, "Give None"),
        (lambda: path(optim.rmsprop(0.1), np.ones(3), [np.ones(1)]), ValueError, r"\[3\].*\[1\]"),
        (lambda: optim.rmsprop(0.1, decay=1), ValueError, "decay.*1"),
        (lambda: optim.adagrad(0.1, -1), ValueError, "initial_accumulator_value"),
        (lambda: optim.lion(0.1).update(1.0, None), errors.ArgumentError, "lion.*params"),
        (lambda: optim.ema(1.0), ValueError, "decay"),
        (lambda: optim.incremental_update(1.0, 2.0, 1.5), ValueError, "step_size.*1.5"),
        (lambda: optim.incremental_update(np.ones(1), np.ones(3), 0.5), ValueError, r"\[3\]"),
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
