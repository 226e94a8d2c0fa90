"""L-BFGS against dense BFGS and SciPy, and its line search against the Wolfe conditions."""

import numpy as np
import pytest
import scipy.optimize

import fnad
from fnad import errors, optim
from tests.oracles import assert_same, normal

pytestmark = pytest.mark.filterwarnings("error")
START = np.array([-1.2, 1.0, 0.5])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def stepper(optimizer, loss):
    def step(params, state, **extra):
        value, grads = optim.value_and_grad_from_state(loss)(params, state=state, **extra)
        updates, state = optimizer.update(
            grads, state, params, value=value, grad=grads, value_fn=loss, **extra
        )
        return optim.apply_updates(params, updates), state

    return step


def minimised(loss, params, steps, optimizer=None, transform=fnad.jit, **extra):
    optimizer = optimizer or optim.lbfgs()
    step, state = transform(stepper(optimizer, loss)), optimizer.init(params)
    for _ in range(steps):
        params, state = step(params, state, **extra)
    return params


def test_the_direction_is_that_of_dense_bfgs_on_the_remembered_steps():
    hessian, points = np.diag([1.0, 3, 10, 30]), normal(5, 4)
    optimizer = optim.lbfgs(memory_size=3, linesearch=None)
    state = optimizer.init(points[0])
    for x in points:
        update, state = optimizer.update(hessian @ x, state, x)
    pairs = [(s, hessian @ s) for s in np.diff(points, axis=0)[-3:]]
    inverse = np.eye(4) * np.dot(*pairs[-1]) / np.sum(pairs[-1][1] ** 2)
    for s, y in pairs:
        projection = np.eye(4) - np.outer(y, s) / (s @ y)
        inverse = projection.T @ inverse @ projection + np.outer(s, s) / (s @ y)
    assert_same(update, -inverse @ hessian @ points[-1])


def test_it_needs_about_as_many_steps_as_scipy_and_compiles_once():
    options = {"gtol": 1e-9, "ftol": 0}
    reference = scipy.optimize.minimize(
        rosenbrock, START, jac=scipy.optimize.rosen_der, method="L-BFGS-B", options=options
    )
    optimizer = optim.lbfgs()
    step, x, state = fnad.jit(stepper(optimizer, rosenbrock)), START, optimizer.init(START)
    for _ in range(reference.nit + 8):
        x, state = step(x, state)
    assert_same(x, reference.x, rtol=1e-8)
    for _ in range(50):  # It is safe to go on at the minimum.
        x, state = step(x, state)
    assert_same(x, np.ones(3))
    assert step.cache_info().misses == 1


LINES = {
    "too short": (lambda x: (x - 300) ** 2, 1.0),
    "too long": (lambda x: (x - 1) ** 4, 1e4),
    "undefined beyond": (lambda x: -5 * x - np.log(1 - x), 40.0),
    "overflowing": (lambda x: np.exp(x) - 9 * x, 1e5),
    "concave at first": (lambda x: np.cos(x + 0.01), 0.01),
    "wavy": (lambda x: 0.1 * (x - 2) ** 2 - np.sin(9 * x), 3.0),
    "lost in rounding": (lambda x: 1e20 + (x - 1) ** 2, 7.0),
}


def searched(search, loss, direction):
    value, slope = fnad.value_and_grad(loss)(0.0)
    return search.update(direction, search.init(0.0), 0.0, value=value, grad=slope, value_fn=loss)


@pytest.mark.parametrize(("loss", "direction"), LINES.values(), ids=LINES)
@pytest.mark.parametrize("flatness", [0.9, 0.01])
def test_a_step_meets_the_strong_wolfe_conditions(loss, direction, flatness):
    step, _ = searched(optim.scale_by_zoom_linesearch(30, curv_rtol=flatness), loss, direction)
    slope = fnad.grad(loss)
    assert loss(step) <= loss(0.0) + 1e-4 * step * slope(0.0)
    assert abs(slope(step)) <= flatness * abs(slope(0.0))


def test_a_search_that_cannot_finish_takes_its_best_step_or_none():
    search = optim.scale_by_zoom_linesearch
    assert searched(search(4), lambda x: -x, 1.0)[0] == 8
    assert searched(search(20, max_learning_rate=3), lambda x: -x, 1.0)[0] == 3
    for step, state in searched(search(4), np.sin, 1.0), searched(search(2), *LINES["too long"]):
        assert step == state.learning_rate == 0


def test_pytrees_keep_their_dtypes_and_extra_keywords_reach_the_loss():
    target = {"z": normal(2, dtype=np.complex64), "s": np.float32(2), "none": None, "n": np.int8(3)}

    def loss(p, weight):
        return np.sum(np.cosh(abs(p["z"] - target["z"]) ** 2 + 1)) + weight * (p["s"] - 2) ** 2

    start = target | {"z": np.zeros(2, np.complex64), "s": np.float32(0)}
    assert_same(minimised(loss, start, 25, weight=3.0), target, rtol=1e-4)


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.selective_transform(optim.lbfgs(), freeze_mask=[False, True]),
        optim.skip_nonfinite(optim.chain(optim.freeze([False, True]), optim.lbfgs())),
    ],
)
def test_frozen_parameters_stay_in_the_loss(optimizer):
    loss = lambda p: np.sum((p[0] - p[1]) ** 2)
    assert_same(minimised(loss, [0 * START, START], 3, optimizer, lambda f: f), [START, START])


def test_the_saved_evaluation_is_used_only_where_it_was_made():
    calls = []

    def loss(x):
        calls.append(float(fnad.stop_gradient(x)[0]))  # It needs values, so it runs in Python.
        return rosenbrock(x)

    optimizer, evaluate = optim.lbfgs(), optim.value_and_grad_from_state(loss)
    x, state = stepper(optimizer, loss)(START, optimizer.init(START))
    for point, evaluations in (x, 0), (x + 1, 1):
        calls.clear()
        want = rosenbrock(point), scipy.optimize.rosen_der(point)
        assert_same(evaluate(point, state=state), want)
        assert len(calls) == evaluations


def few_steps(target):
    loss = lambda x: np.sum(np.cosh(3 * (x - target))) + np.sum(x**2)
    optimizer = optim.lbfgs(memory_size=2)
    step = stepper(optimizer, loss)
    return fnad.lax.fori_loop(0, 3, lambda _, carry: step(*carry), (START, optimizer.init(START)))[
        0
    ]


def test_examples_of_a_batch_search_separately():
    targets = np.stack([START + 0.1, normal(3)])
    assert_same(fnad.vmap(few_steps)(targets), np.stack([few_steps(t) for t in targets]), 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("transform", [lambda f: f, fnad.jit], ids=["eager", "jit"])
def test_steps_can_be_differentiated(transform):
    fnad.check_grads(transform(few_steps), [START + 0.1])
    assert_same(transform(fnad.jacrev(few_steps))(START), fnad.jacfwd(few_steps)(START), 1e-9)


def update_with(**extra):
    optimizer = optim.lbfgs()
    return optimizer.update(START, optimizer.init(START), START, **extra)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (update_with, errors.ArgumentError, "value_fn=loss"),
        (lambda: update_with(value=START, grad=START, value_fn=sum), errors.ShapeError, "value"),
        (lambda: optim.lbfgs(linesearch=None).update(1.0, None), errors.ArgumentError, "params"),
        (lambda: optim.lbfgs(memory_size=0), ValueError, "memory_size.*0"),
        (lambda: optim.scale_by_zoom_linesearch(2.5), ValueError, "max_linesearch_steps"),
        (lambda: optim.scale_by_zoom_linesearch(9, increase_factor=1), ValueError, "increase"),
        (lambda: optim.scale_by_zoom_linesearch(9, initial_guess_strategy=1), ValueError, "keep"),
        (lambda: minimised(np.sum, START, 1, optim.sgd(0.1)), ValueError, "fnad.value_and_grad"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
