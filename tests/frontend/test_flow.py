"""Python's own branches and loops, on traced values."""

import dataclasses
import itertools
import math
import warnings

import numpy as np
import pytest
import tqdm

import fnad
from fnad import errors
from fnad.transforms.frontend.flow.loops import LoopStatement
from tests.frontend.oracle import POINTS, assert_close, check, every_run, loops_of

X = POINTS[0]
CASES, COMPILED = [], []


def case(f):
    CASES.append(f)
    return f


def compiled(f):
    """A case whose loops must all be compiled."""
    COMPILED.append(f)
    return case(f)


@case
def branches(x):
    if x[0] > 0 and not x[1] > 0:
        y = x[2]
    elif -1 < x[0] < x[1] or x[3] > 9:
        y = 0
    else:
        y = math.sin(x[3])
    return y * (2 if x[4] > 0 else x[5]) + (x[0] > 0 or x[1]) + (x[2] and x[3])


@case
def early_returns(x):
    if x[0] > 0:
        if x[2] > 1:
            return x * 2
        x = x + 1
    elif x[1] > 5:
        return -x
    y = np.sin(x)
    if y[1] > 0:
        return y
    return y**2


@case
def writes_in_arms(x):
    a, b = np.zeros(3), x.copy()
    if x[0] > 0:
        a[1] = x[1]
        b[::2] *= 2
    else:
        a += 1
    return a, b


@case
def a_branch_that_is_not_taken_raises_nothing(x):
    table = np.arange(3.0)
    if x[0] > 50:
        return table[7] + 1 / 0 + math.sqrt(-1)
    return math.sqrt(x[2]) if x[2] > 0 else math.log(-x[2])


@case
def set_in_one_branch(x):
    if x[0] > 0:
        extra = x[1]
    return extra * x[2] if x[0] > 0 else x[3]


@case
def unlike_values(x):
    mode, f, force = ("up", math.sin, 0.0) if x[0] > 0 else ("down", math.cos, x * x)
    size = np.sum(x + force)
    return f(size) * (2 if mode == "up" else 3)


@case
def a_key_that_is_set_in_one_branch(x):
    seen, names = {}, ["first"]
    for name, value in zip("abc", x):
        if value > 0:
            seen[name] = value
            names.append(name)
    return x[0] * ("b" in seen) + seen.get("c", 2.0) + x[1] * (names[-1] == "c") * len(names)


@case
def an_object_that_may_have_been_replaced(x):
    body = Body(x[:2] * 1, 0.0)
    for v in x:
        if v > 1:
            body = Body(np.zeros(2), body.speed)
        body.step(v)
    return body.position


@case
def a_write_through_a_chosen_object(x):
    body, first = Body(x[:2] * 1, 0.0), {"u": x * 2}
    state = first
    if x[0] > 0:
        body, state = Body(body.position * 0.5, 1.0), {"u": np.ones(7)}
    body.position[1] += x[3]
    state["u"] *= x[4]
    return body.position, state["u"], first["u"]


@case
def chosen_object(x):
    a, b = {"total": 1.0}, {"total": 2.0}
    chosen = a if x[0] > 0 else b
    chosen["total"] += x[1]
    return a["total"], b["total"]


@case
def jumps_through_finally_and_with(x):
    log = np.zeros(1)
    for v in x[:3]:
        try:
            with np.errstate(all="ignore"):
                if v > 1:
                    break
                if v < 0:
                    continue
            log += v
        finally:
            log *= 2
    return log


@compiled
def search(x):
    for i, v in enumerate(x):  # noqa: B007  (It is read after the loop.)
        if v < -1.3:
            continue
        if v > 2:
            break
    else:
        i, v = -1, 0.0
    return i * v


@compiled
def return_from_a_nest(x):
    for i in range(7):
        for j in range(i):
            if x[i] + x[j] > 2.6:
                return x[i] * x[j]
    return x.sum()


@compiled
def newton(x):
    target, root, steps = x @ x + 1, 1.0, 0
    while abs(root * root - target) > 1e-14 * target:
        root, steps = (root + target / root) / 2, steps + 1
        if steps > 50:
            raise RuntimeError("no convergence")
    else:
        root *= 2
    return root


@compiled
def all_kinds_of_sequence(x):
    total = 0
    for i, (a, b) in enumerate(zip(x, reversed(x)), 1):
        total += i * a * np.sin(b)
    for i in range(6, -1, -1):
        total = total * 0.5 + x[i]
    for weight, power in [(0.1 * k, k % 3) for k in range(9)]:
        total += weight * x[0] ** power
    for i, j in itertools.product(range(3), range(2, 7, 2)):
        total += x[i] * x[j]
    for row in np.outer(x, x):
        total += row.max()
    for k in itertools.count(1):
        if k * abs(x[0]) > 1:
            break
    return total * k


@compiled
def pairs_and_comprehensions(x):
    total = sum(i * v for i, v in enumerate(x)) + sum([a * b for a, b in zip(x, x[::-1])])
    for i, j in itertools.combinations(range(7), 2):
        total += np.sin(x[i] - x[j]) * j
    for (i, j), v in np.ndenumerate(np.outer(x[:2], x)):
        total += v * (i - j)
    for _ in tqdm.trange(9, disable=True):
        total = 0.5 * total + sum(a * b for a, b in itertools.pairwise(x))
    return total


@compiled
def adaptive_steps(x):
    times, states = [0.0], [x[0]]
    while times[-1] < 2:
        step = 0.3 / (1 + states[-1] ** 2)
        times.append(times[-1] + step)
        states.append(states[-1] + step * np.cos(states[-1] * x[2]))
    slopes = np.gradient(states, times)
    return np.trapezoid(states, times), np.interp([0.5, 1.7, 9], times, states), slopes.max()


@compiled
def appending(x):
    states, rows, kept, pairs = [x[0], x[1]], [], [], []
    for i in range(1, 30):
        states.append(0.5 * states[-1] - 0.2 * states[i - 1] + x[i % 7])
        rows.append(x * i)
        pairs += [(i, x[i % 7])]
        if states[-1] > 0.1:
            kept.append(states[-1])
    return np.array(states), np.stack(rows)[-2], np.sum(kept), len(kept), states[5], np.array(pairs)


@compiled
def appending_in_a_nest(x):
    return np.array([[a * b for b in x] for a in x]), np.sum([a - b for a in x for b in x if a > b])


@compiled
def a_list_as_an_array(x):
    y = [0] * 8
    for i in range(7):
        y[i + 1] = y[i] * 0.5 + x[i]
    return y


@compiled
def swapping(x):
    old, new = x, np.zeros(7)
    for _ in range(9):
        new[1:-1] = (old[2:] + old[:-2]) / 2
        old, new = new, old
    return old * 2 + new


@compiled
def types_that_settle(x):
    total, best, previous, count = 0, None, None, 0
    for v in x:
        total += v * x
        if v > -1 and (best is None or v < best):
            best = v
        if previous is not None:
            count += v > previous
        previous = v
    return total, best, count


@compiled
def what_is_known_stays_known(x):
    t, steps, sizes = 0.0, 0, []
    while t < 1:
        t, steps, x = t + 0.125, steps + 1, np.sin(x)
        sizes.append(steps % 3)
    return np.fft.rfft(x, steps).real, {0: x, 1: 2 * x, 2: -x}[sizes[-1]]


@dataclasses.dataclass
class Body:
    position: np.ndarray
    speed: float
    time: float = 0.0

    def step(self, push):
        self.speed += push
        self.position[0] += self.speed
        self.time += 0.5

    def stepped(self, push):
        return Body(self.position + self.speed, self.speed * push)


@compiled
def objects(x):
    body, other, totals, steps = Body(np.zeros(2), 0.0), Body(x[:2], 1.0), {"sum": 0.0}, 0

    def count():
        nonlocal steps
        steps += 1

    for v in x:
        body.step(v)
        other = other.stepped(v)
        totals["sum"] += v * body.time
        count()
    return body.position, other.position, totals, steps


@compiled
def a_state_machine(x):
    state, total = "idle", 0.0
    for v in x:
        if state == "idle" and v > 0.5:
            state = "busy"
        elif state == "busy" and v < 0:
            state = "idle"
        total += v if state == "busy" else 0
    return total


@compiled
def a_growing_array(x):
    found = np.empty(0)
    for v in x:
        found = np.append(found, v * v)
    return found @ x


@case
def appending_an_array_that_changes(x):
    u, history = x.copy(), []
    for _ in range(6):
        u *= 1.1
        history.append(u)
    return np.array(history)


@case
def an_alias_from_before_the_loop(x):
    first = u = x.copy()
    for _ in range(6):
        u[0] += 1
        u = u * 0.5
    return first, u


@case
def an_iterator_that_is_used_again(x):
    values, total = iter(x), 0.0
    for i in range(5):
        total += i * next(values)
    return total + sum(values) ** 2


@case
def keys_made_of_the_index(x):
    weights = {f"w{i}": 0.1 * i for i in range(6)}
    return sum(weights.get(f"w{i}", 9) * x[i] for i in range(7))


@case
def a_handler_in_a_loop(x):
    total = 0.0
    for i in range(9):
        try:
            total += x[i]
        except IndexError:
            total *= 2
    return total


def depth(v, n):
    return v if n == 0 else math.sin(depth(v, n - 1))


@case
def recursion(x):
    return depth(x[0], 5)


@pytest.mark.parametrize("f", CASES, ids=lambda f: f.__name__)
def test_it_is_the_plain_run(f):
    check(f)


@pytest.mark.parametrize("f", COMPILED, ids=lambda f: f.__name__)
def test_loops_are_compiled(f):
    if f is swapping:  # A graph cannot write to its arguments.
        f = lambda x: swapping(x.copy())
    assert set(loops_of(f, X)) == {True}


def test_the_plan_says_why_a_loop_is_unrolled():
    def f(x):
        for function in [np.sin, np.cos] * 3:
            x = function(x)
        for _ in range(2):
            x = x * x
        for i in range(9):
            x = x + len(str(i))
        return x

    objects, short, text = loops_of(f, X)
    assert "Python objects" in objects and "short" in short and "string" in text
    assert "was unrolled: it is short" in str(fnad.trace(f, X).plan())


def test_the_trace_does_not_grow_with_the_length():
    def simulate(x, n):
        history = []
        for _ in range(n):
            x = np.sin(x)
            history.append(x)
        return np.vstack(history).sum() + np.concatenate(history)[-1] + np.stack(history, 1)[0, 0]

    sizes = [len(fnad.trace(lambda x, n=n: simulate(x, n), X).nodes) for n in (20, 10**5)]
    assert sizes[0] == sizes[1]


def test_a_list_that_a_loop_fills_is_returned_as_a_list():
    def halvings(x):
        found = [x]
        while x > 1:
            x /= 2
            found.append(x)
        return found

    jitted = fnad.jit(halvings)
    assert [jitted(x) for x in (9.0, 0.5, 3.0)] == [halvings(x) for x in (9.0, 0.5, 3.0)]
    assert jitted.cache_info().misses == 1


def test_a_result_may_be_of_either_type():
    jitted = fnad.jit(lambda x: None if x[0] < 0 else x[:2] if x[1] < 0 else x)
    assert jitted(-X) is None and jitted(X).shape == (2,) and jitted(abs(X)).shape == (7,)


class Unstable(Exception):
    def __init__(self, value):
        super().__init__(f"it reached {value:.2f}")
        self.value = value


def guarded(x):
    for v in x:
        assert v > -1.3, f"{v} is too low"
        if v > 3:
            raise Unstable(v)
    return x.sum()


@every_run
def test_the_users_own_exceptions_are_raised_at_run_time(run):
    f = run(guarded)
    assert_close(f(X), X.sum())
    with pytest.raises(AssertionError, match=r"-1\.5 is too low"):
        f(POINTS[1])
    with pytest.raises(Unstable, match=r"it reached 3\.50") as caught:
        f(X + 1)
    assert float(str(caught.value.value)) == 3.5
    assert "raise Unstable(v)" in str(caught.traceback[-1].statement) or any(
        "raise Unstable" in str(entry.statement) for entry in caught.traceback
    )


def test_under_vmap_only_an_example_that_comes_there_raises():
    assert_close(fnad.vmap(guarded)(np.stack([X, X / 2])), X.sum() * np.array([1, 0.5]))
    with pytest.raises(Unstable, match=r"3\.50"):
        fnad.vmap(guarded)(np.stack([X, X + 1]))


@pytest.mark.parametrize("root", [math.sqrt, lambda v: guarded(np.array([v - 1.3]))])
def test_under_vmap_a_handler_does_not_act_for_all_on_the_error_of_one(root):
    def f(v):
        try:
            return root(v)
        except (ValueError, AssertionError):
            return 0.0

    def outside(x):
        try:
            return fnad.vmap(f)(x).sum()
        except (ValueError, AssertionError):
            return x[0]

    with pytest.raises((ValueError, AssertionError)):
        fnad.vmap(f)(X)
    assert fnad.grad(outside)(X)[0] == 1


def test_a_variable_that_was_not_set_raises_as_in_python():
    def f(x):
        if x > 0:
            y = x
        return y + 1

    assert fnad.jit(f)(1.0) == 2
    with pytest.raises(UnboundLocalError, match="'y'"):
        fnad.jit(f)(-1.0)


def test_a_variable_of_two_shapes_is_named_with_both_lines():
    def f(x):
        if x[0] > 0:  # noqa: SIM108  (Each arm needs a line of its own.)
            y = x[:2]
        else:
            y = np.outer(x, x)
        first, second = y
        return first + second

    lines = r"(?s)`y` is float64\[2\] or float64\[7, 7\].*y = x\[:2\].*y = np\.outer"
    with pytest.raises(errors.TracedValueError, match=lines):
        fnad.jit(f)(X)


def test_an_array_that_may_be_another_is_not_used_after_that_was_written_to():
    def f(x):
        a, b = x * 1, x * 2
        y = a if x[0] > 0 else b
        y[0] = 0
        return a

    with pytest.raises(errors.MutationError, match="may or may not be the same"):
        fnad.jit(f)(X)


def test_prints_and_warnings_happen_at_run_time_with_real_values(capsys):
    def f(x):
        for i, v in enumerate(x):
            if v > 1:
                print("step", i, f"{v:.1f}", "%d" % v)  # noqa: UP031
        if x[0] > 0:
            warnings.warn(f"x starts at {x[0]}", stacklevel=1)
        return x

    jitted = fnad.jit(f)
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"starts at 0\.3") as caught:
            jitted(X)
        assert capsys.readouterr().out == "step 2 2.5 2\nstep 5 1.9 1\n"
        assert caught[0].filename == __file__


def test_an_unknown_effect_happens_once_for_each_step(tmp_path):
    def f(x, file):
        for i in range(9):
            file.write(str(i))
            x = x * 2
        return x

    with (tmp_path / "log").open("w") as file:
        fnad.jit(lambda x: f(x, file))(X)
    assert (tmp_path / "log").read_text() == "012345678"


def test_an_unknown_effect_under_a_traced_condition_is_refused(tmp_path):
    path = tmp_path / "log"

    def f(x):
        if x > 0:
            path.write_text("positive")
        return x

    with pytest.raises(errors.UnsupportedError, match=r"write_text.*branch at test_flow"):
        fnad.jit(f)(-1.0)
    assert not path.exists()


def test_recursion_on_a_traced_condition_has_a_limit():
    def halve(x):
        return x if x < 1 else halve(x / 2)

    with pytest.raises(errors.TracedValueError, match="nested more than 64 deep"):
        fnad.jit(halve)(100.0)
    assert fnad.jit(depth)(0.5, 3) == pytest.approx(depth(0.5, 3))


def test_a_long_unrolling_warns_with_its_line_and_reason():
    def f(x):
        for function in [np.sin] * 5100:
            x = function(x)
        return x

    with pytest.warns(RuntimeWarning, match=r"test_flow.py:\d+ is being unrolled.*Python objects"):
        fnad.eval_shape(f, X)


def test_only_an_integer_that_is_used_as_a_size_is_specialised_on():
    def f(x, size, power, steps):
        out = np.zeros(size)
        for _ in range(steps):
            out += x[0] * power
        return np.fft.fft(out).real

    jitted = fnad.jit(f)
    for args in ((3, 2, 5), (3, 4, 9), (5, 2, 5), (3, 1, 0)):
        assert_close(jitted(X, *args), f(X, *args))
    assert jitted.cache_info().misses == 2


def test_a_graph_is_saved_unless_its_values_decide_whether_it_raises(tmp_path):
    def f(x, steps=20):
        for i in range(steps):
            assert i * i < 500, f"{i} is too far"
            x = np.sin(x)
        return x

    fnad.trace(f, X).save(path := tmp_path / "f.fnad")
    assert_close(fnad.load(path)(X), f(X))
    assert loops_of(f, X) == [True]
    with pytest.raises(AssertionError, match="23 is too far"):
        fnad.trace(lambda x: f(x, 30), X)
    with pytest.raises(errors.UnsupportedError, match=r"(?s)raise AssertionError.*assert v > -1"):
        fnad.trace(guarded, X).save(path)


def test_the_loop_of_a_builtin_is_reported_at_the_line_that_calls_it():
    def f(x):
        return sum(x[0] * np.arange(50.0))

    (loop,) = fnad.trace(f, X).plan().loops
    assert loop.is_compiled and loop.source == (__file__, f.__code__.co_firstlineno + 1)


def test_a_failed_try_at_a_loop_that_appends_keeps_its_real_cause(monkeypatch):
    def f(x):
        items, kept = [x[0]], None
        for i in range(9):
            items.append(x[0] * i)
            kept = x if kept is None else kept + x
        return items, kept

    causes, failed = [], LoopStatement._failed
    monkeypatch.setattr(LoopStatement, "_failed", lambda *a: (causes.append(a[1]), failed(*a)))
    assert loops_of(f, X) == [True]
    assert len(causes) == 1 and "`kept`" in str(causes[0])
