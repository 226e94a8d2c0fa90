"""What a function changes outside itself: arguments, objects, globals and random generators."""

import copy
import dataclasses
import random
import types

import numpy as np
import pytest

import fnad
from fnad import errors
from tests.frontend.oracle import POINTS, RUNS, assert_close, every_run
from tests.oracles import assert_same

X = POINTS[0]
WORKSPACE = np.zeros(7)
LAST = None


def smooth(x, out):
    for i in range(1, len(x)):
        out[i] = x[i - 1] + 0.5 * out[i - 1]
    x[0] = 9
    return out.sum()


@pytest.mark.parametrize("name", ["jit", "grad", "jit grad", "grad jit", "hessian"])
@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[:7], a[7:]),
        lambda a: (a[:7], a[3:10]),
        lambda a: (a[:7], a[:7][::-1]),
        lambda a: (a, a),
    ],
    ids=["apart", "shifted", "reversed", "same"],
)
def test_the_caller_sees_writes_to_arguments(name, views):
    f = smooth
    for transform in reversed(name.split()):
        f = getattr(fnad, transform)(f)
    for _ in range(2):
        ours, theirs = POINTS.ravel().copy(), POINTS.ravel().copy()
        f(*views(ours))
        smooth(*views(theirs))
        assert_close(ours, theirs)


def test_one_jitted_function_tells_overlapping_arguments_from_others():
    jitted = fnad.jit(smooth)
    for shift in (7, 3, 7, 0):
        ours, theirs = POINTS.ravel().copy(), POINTS.ravel().copy()
        assert_close(jitted(ours[:7], ours[shift:][:7]), smooth(theirs[:7], theirs[shift:][:7]))
        assert_close(ours, theirs)


def test_under_vmap_each_example_writes_to_its_own_row():
    ours, theirs = [POINTS.copy(), np.ones((7, 2))], [POINTS.copy(), np.ones((7, 2))]
    fnad.vmap(smooth, (0, 1))(*ours)
    for i in range(2):
        smooth(theirs[0][i], theirs[1][:, i])
    assert_close(ours, theirs)


def test_check_grads_starts_each_call_from_the_same_point():
    x, out = X.copy(), np.ones(7)
    fnad.check_grads(lambda x, out: smooth(x, out) * x[1], [x, out])
    assert_close((x, out), (X, np.ones(7)))


def test_an_argument_that_is_also_a_global():
    def f(x):
        x[0] = 5.0
        return WORKSPACE[0] * x[1]

    for run in (RUNS["jit"], RUNS["vjp"]):
        WORKSPACE[:] = 1
        assert run(f)(WORKSPACE) == 5 and WORKSPACE[0] == 5


def test_a_read_only_argument_refuses_as_in_numpy():
    x = X.copy()
    x.flags.writeable = False
    for transform in (fnad.jit, fnad.grad):
        with pytest.raises(ValueError, match="read-only"):
            transform(smooth)(x, X.copy())


def test_after_an_error_jit_has_written_nothing_and_grad_what_came_before():
    def f(x):
        x[0] = 5.0
        assert x[1] > 0
        return x.sum()

    for transform, first in ((fnad.jit, X[0]), (fnad.grad, 5)):
        with pytest.raises(AssertionError):
            transform(f)(x := X.copy())
        assert x[0] == first


class Simulator:
    def __init__(self):
        self.u, self.v, self.t = np.linspace(0, 1, 7), np.zeros(7), 0.0
        self.inner = self.u[1:-1]
        self.totals, self.history, self.pair = {"energy": 0.0}, [], [0.0, 1.0]
        self.last = None

    def advance(self, x):
        self.inner += 0.1 * x[1:-1]
        self.v = 0.9 * self.v + self.u
        self.t += 0.25
        for name, value in self.totals.items():
            self.totals[name] = value + self.v @ self.v
        a, b = self.pair
        self.pair[0] = a + b * x[0]
        self.history.append(self.t * x[0])
        self.last = types.SimpleNamespace(x=x * 2, parts=[self.v[0], "text"])
        return self.t * self.u.sum() * len(self.history)

    def numbers(self):
        found = [self.u, self.inner, self.v, self.t, self.totals, self.history, self.pair]
        return [*found, self.last.x, self.last.parts[0]]


@every_run
def test_state_advances_as_in_the_plain_run(run):
    ours, theirs = Simulator(), Simulator()
    step = run(lambda x: ours.advance(x))
    for x in (*POINTS, *POINTS):
        assert_close(step(x), theirs.advance(x))
        assert_same(ours.numbers(), theirs.numbers(), 1e-12)
        leaves = zip(*map(fnad.tree.leaves, (ours.numbers(), theirs.numbers())))
        assert all(type(a) is type(b) for a, b in leaves)
    assert np.shares_memory(ours.u, ours.inner)
    # The first call makes NumPy's numbers of Python's.
    assert not hasattr(step, "cache_info") or step.cache_info().misses <= 2


def test_state_that_is_swapped_keeps_its_identity():
    state = types.SimpleNamespace(old=X.copy(), new=np.zeros(7))

    def run(state, rate):
        for _ in range(7):
            state.new[1:] = rate * state.old[:-1]
            state.old, state.new = state.new, state.old

    theirs, first = copy.deepcopy(state), state.old
    jitted = fnad.jit(lambda rate: run(state, rate))
    for _ in range(3):
        jitted(1.1), run(theirs, 1.1)
        assert_close(vars(state), vars(theirs))
    assert state.new is first and jitted.cache_info().misses == 1


@every_run
def test_globals_hold_real_values(run):
    def f(x):
        global LAST
        WORKSPACE[:] = x**2
        LAST = {"sum": WORKSPACE.sum()}
        return LAST["sum"]

    f = run(f)
    for x in POINTS:
        f(x)
        assert_close(WORKSPACE, x**2)
        assert type(LAST["sum"]) is np.float64 and LAST["sum"] == pytest.approx(x @ x)


def test_a_counter_or_a_log_that_reaches_no_result_runs_only_while_tracing():
    calls, shapes = np.zeros(1), []

    def f(x):
        calls[0] += 1
        shapes.append(x.shape)
        return 2 * x

    jitted = fnad.jit(f)
    for x in (X, X, X[:2], X):
        jitted(x)
    assert calls == 2 and shapes == [(7,), (2,)] and jitted.cache_info().misses == 2


def test_a_flag_that_the_function_flips():
    state = types.SimpleNamespace(is_first=True)

    def f(x):
        factor, state.is_first = 2 if state.is_first else 1, False
        return factor * x

    jitted = fnad.jit(f)
    assert [jitted(1.0) for _ in range(3)] == [2, 1, 1]


@pytest.mark.parametrize("transform", [fnad.jit, fnad.grad])
def test_changes_to_a_container_argument_reach_the_caller(transform):
    def f(state, log):
        state["w"] = state["w"] - 1
        log.append(state["w"][0])
        return state["w"].sum()

    state, log = {"w": X.copy()}, [np.ones(1)]
    transform(f)(state, log)
    assert_close((state, log), ({"w": X - 1}, [np.ones(1), X[0] - 1]))


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    gain: float = 1.5
    activation: object = np.tanh
    repeats: int = 2


class Model:
    def __init__(self, scale):
        self.layers = [Layer(scale * X), Layer(X, activation=np.sin)]
        self.name, self.rows = "model", np.arange(7)[::-1]

    def __call__(self, x):
        for layer in self.layers:
            for _ in range(layer.repeats):
                x = layer.gain * layer.activation(layer.weights * x[self.rows])
        return x.sum()

    def shrink(self):
        self.layers[0].weights *= 0.5
        self.layers[1].gain /= 2
        return self


def test_an_object_is_an_argument_without_being_registered():
    jitted = fnad.jit(lambda model, x: model(x))
    for scale in (1.0, 2.0):
        assert_close(jitted(Model(scale), X), Model(scale)(X))
    assert jitted.cache_info().misses == 1
    (other := Model(1.0)).layers[1].activation = np.cos
    assert_close(jitted(other, X), other(X))


def test_the_gradient_in_an_object_is_an_object_like_it():
    def by_gain(gain):
        (model := Model(1.0)).layers[1].gain = gain
        return model(X)

    for transform in (fnad.grad, lambda f: fnad.jit(fnad.grad(f))):
        gradient = transform(lambda model: model(X))(Model(1.0))
        assert type(gradient) is Model and gradient.name == "model"
        assert_close(gradient.layers[1].gain, fnad.grad(by_gain)(1.5))


def test_a_method_changes_the_callers_object():
    ours, theirs, jitted = Model(1.0), Model(1.0), fnad.jit(Model.shrink)
    for _ in range(2):
        assert_close(jitted(ours)(X), theirs.shrink()(X))
        assert_close(ours(X), theirs(X))


def test_an_object_that_refers_to_itself_is_taken_as_it_is():
    model = Model(1.0)
    model.me = model
    assert_close(fnad.jit(lambda model, x: model.me(x))(model, X), model(X))


def walk(x, normal, steps):
    x = x + normal(size=7)
    for _ in range(steps):
        x = x + normal(x[0], 0.1) if x[1] > 0 else x * normal()
    return x


@pytest.mark.parametrize("name", ["jit", "vjp", "jit vjp"])
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_come_from_the_stream_of_the_plain_run(name, make):
    ours, theirs = make(0), make(0)
    f = RUNS[name](lambda x: walk(x, ours.normal, 20))
    for _ in range(3):
        assert_close(f(X), walk(X, theirs.normal, 20))
    assert ours.random() == theirs.random()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: walk(x, np.random.normal, 20),
        lambda x: x * random.random() + random.gauss(0, 1),
        lambda x: x[np.random.permutation(7)] + np.random.poisson(x**2) + np.random.choice(x),
        lambda x: np.random.shuffle(y := x.copy()) or y,
        lambda x: np.random.seed(3) or walk(x, np.random.normal, 9),
        lambda x: walk(x, np.random.default_rng(1).normal, 20),
    ],
)
def test_other_ways_to_draw(f):
    found = []
    for function in (f, fnad.jit(f)):
        np.random.seed(0), random.seed(0)
        found.append([function(x) for x in (X, X, -X)])
    assert_close(*found)


def test_draws_stay_fresh_when_it_is_an_integer_that_has_to_be_known():
    def f(x, steps, rng):
        first = u = x * rng.normal()
        for _ in range(steps):
            u[0] += 1
            u = u * rng.normal()
        return first, u

    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    jitted = fnad.jit(lambda x, steps: f(x, steps, ours))
    for _ in range(2):
        assert_close(jitted(X, 3), f(X, 3, theirs))


def test_a_draw_that_cannot_be_fresh_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="every call will repeat") as caught:
        fnad.jit(lambda x: x + float(f"{rng.random():.2f}"))(1.0)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="every example will repeat"):
        fnad.vmap(lambda x: x + rng.random())(X)


def test_an_outside_array_cannot_keep_a_batch():
    def f(x):
        WORKSPACE[:] = x
        return WORKSPACE.sum()

    with pytest.raises(errors.MutationError, match="outlives vmap"):
        fnad.vmap(f)(POINTS)
