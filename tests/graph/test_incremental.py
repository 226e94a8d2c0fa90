"""`fnad.incremental` gives the function's results, and runs only what it must."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnad
from tests.oracles import assert_same

SHIFT = 0.0


def blend(a, b, t, finish="sin"):
    left, right = np.exp(a), np.cos(b)
    return getattr(np, finish)(left * t + SHIFT), left + right, right


@pytest.fixture
def a():
    return np.array([0.0, 1.0, np.nan])


def test_only_what_is_downstream_runs(a):
    f, b = fnad.incremental(blend), np.ones(3)

    def executed(*args):
        assert_same(f(*args), blend(*args))
        assert f.stats.executed + f.stats.reused == 6
        return f.stats.executed

    assert executed(a, b, 2.0) == 6
    assert executed(a.copy(), b, 2.0) == 0
    assert f.stats.hit_rate == 1 and f.stats.seconds > 0 and f.stats.cached_bytes >= 6 * a.nbytes
    assert executed(a, b, 3.0) == 3
    b[1] = 5
    assert executed(a, b, 3.0) == 2
    a[0] = -0.0
    assert executed(a, b, 3.0) == 5
    assert executed(a, b, 3.0, "tanh") == 3
    assert executed(a, b[:1], 3.0, "tanh") == 2
    f.clear()
    assert f.stats.cached_bytes == 0
    assert executed(a, b, 3.0) == 6


def test_a_changed_global_is_seen_and_the_rest_is_reused(a, monkeypatch):
    f = fnad.incremental(blend)
    f(a, a, 1.0)
    monkeypatch.setitem(globals(), "SHIFT", 1.0)
    assert_same(f(a, a, 1.0), blend(a, a, 1.0))
    assert f.stats.executed == 3


def test_a_changed_loop_body_is_seen():
    rate = [2.0]
    f = fnad.incremental(lambda x: fnad.lax.fori_loop(0, 3, lambda i, c: c * rate[0], x))
    assert f(1.0) == 8
    rate[0] = 3.0
    assert f(1.0) == 27


def test_editing_results_leaves_the_cache_alone(a):
    function = lambda x: (x, x[1:], np.exp(x), np.arange(3.0))
    f = fnad.incremental(function)
    for _ in range(3):
        results = f(a)
        assert_same(results, function(a))
        for result in results:
            result[:] = 9


def test_an_error_leaves_the_cache_right():
    f = fnad.incremental(lambda x, i: (2 * x)[i])
    assert f(np.ones(2), 0) == 2
    with pytest.raises(IndexError):
        f(np.zeros(2), 5)
    assert f(np.zeros(2), 0) == 0


def test_effects_always_happen_and_in_order(capsys):
    def noisy(x, y):
        fnad.debug_print("first {}", x + y)
        fnad.debug_print("second {}", x)
        return np.exp(x)

    f = fnad.incremental(noisy)
    f(1.0, 2.0), f(1.0, 2.0)
    assert capsys.readouterr().out == "first 3.0\nsecond 1.0\n" * 2


def test_static_arguments_transforms_and_pickling():
    f = fnad.incremental(lambda x, n: np.sin(x)[:n].sum(), static_argnums=1)
    x = np.arange(3.0)
    assert_same(f(x, 2), np.sin(1.0))
    assert_same(fnad.grad(f)(x, 2), np.cos(x) * [1, 1, 0])
    assert_same(pickle.loads(pickle.dumps(fnad.incremental(blend)))(x, x, 1.0), blend(x, x, 1.0))


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0.0, 1.0, 2.0])), max_size=12))
def test_any_sequence_of_edits(edits):
    def function(a, b, c):
        u = np.tanh(np.exp(a) * 2 + 1)
        return u * b + np.sin(b * c), (u + c).sum(), c

    f, args = fnad.incremental(function), np.ones((3, 2))
    for position, value in edits:
        args[position, 0] = value
        assert_same(f(*args), function(*args))
