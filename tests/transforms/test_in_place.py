"""Under `jit`, arguments that are written to or donated are changed in place."""

import pickle
import tracemalloc

import numpy as np
import pytest

import fnad

rng = np.random.default_rng(0)


def peak_bytes(function, *args):
    """Of a first call, which allocates the scratch memory, and a second."""
    fnad.jit(np.negative)(1.0)
    tracemalloc.start()
    try:
        function(*args), function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def check(function, *args):
    ours, theirs, compiled = (
        [np.copy(x) for x in args],
        [np.copy(x) for x in args],
        fnad.jit(function),
    )
    for _ in range(3):
        got, expected = compiled(*ours), function(*theirs)
        for a, b in zip(fnad.tree.leaves([got, ours]), fnad.tree.leaves([expected, theirs])):
            np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-14)


def attend(cache, x, position):
    for layer in range(len(cache)):
        cache[layer, position] = x
        scores = cache[layer, : position + 1] @ x
        x = np.exp(scores - scores.max()) @ cache[layer, : position + 1] / (position + 1)
    return x


def descend(w, x):
    w -= 0.1 * fnad.grad(lambda w: np.sum(np.sqrt(w[:2] * x)))(w)


def sweep(a):
    for i in range(1, len(a)):
        a[i, 1:] += 0.5 * a[i - 1, :-1]


def scale(a):
    a *= 0.5


def test_no_copy_is_made():
    large = np.ones((16, 5000, 64))
    for function, *args in [(attend, np.ones(64), np.int64(7)), (sweep,), (scale,)]:
        assert peak_bytes(fnad.jit(function), large, *args) < large.nbytes / 4


def exchange(a, b):
    a[:], b[:] = b.copy(), a.copy()


def rotate(a, b):
    before = a + b
    a[1:] = a[:-1] * b[1:]
    b[...] = a[::-1] - b
    return before, a * 2


def momentum(p, v):
    v *= 0.9
    v += np.sin(p)
    p -= 0.1 * v


def scratch_copy(a, b):
    other = a.copy()
    a[0] = b[1]
    other[2] = 7.0
    return other @ b


def interiors(a, b):
    for _ in range(20):
        b[1:-1] = a[2:] - 0.5 * a[:-2]
        a[1:-1] += 0.1 * b[:-2]


@pytest.mark.parametrize("size", [3, 50, 300_000])
@pytest.mark.parametrize("function", [exchange, rotate, momentum, scratch_copy, interiors])
def test_it_is_the_plain_run(function, size):
    check(function, rng.random(size), rng.random(size))


def test_a_cache():
    check(attend, rng.random((12, 40, 5)), rng.random(5), np.int64(6))


def test_a_derivative_that_needs_masks_steps_once():
    check(descend, np.array([1.0, 2.0, *[0.0] * 30]), np.ones(2))

    def twice(w):
        w[3] += 1.0
        w -= 0.1 * fnad.grad(lambda w: np.sum(np.sqrt(w)[:4]))(w)

    check(twice, np.array([1.0, 2.0, 3.0, 4.0, *[0.0] * 60]))


def few_writes(a, rows):
    for i in range(len(rows)):
        a[0, :3] += 1.0
        a[rows[i], i] -= 1.0


def many_writes(a, rows):
    for row in rows:
        a[:-1] += a[row]


def scattered(a, rows):
    np.add.at(a, (rows[:-1], 2), 1.0)
    if a[0, 0] > 0:
        a[1, rows[0] : rows[0] + 2] = 0.0
    return a[rows[-1]]


@pytest.mark.parametrize("function", [few_writes, many_writes, scattered])
def test_an_error_undoes_the_writes(function):
    a, rows, compiled = rng.random((50, 30)), np.array([3, 3, *range(20)]), fnad.jit(function)
    check(function, a, rows)
    compiled(a, rows)
    before, rows[-1] = a.copy(), 50
    with pytest.raises(IndexError):
        compiled(a, rows)
    np.testing.assert_array_equal(a, before)


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:20], x[20:]),
        lambda x: (x[:20], x[5:25]),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x[:20], x[:20]),
    ],
)
def test_arguments_that_come_to_share_memory(views):
    compiled, ours = fnad.jit(momentum), rng.random(40)
    compiled(np.ones(20), np.ones(20)), compiled(np.ones(20), np.ones(20))
    theirs = ours.copy()
    compiled(*views(ours)), momentum(*views(theirs))
    np.testing.assert_allclose(ours, theirs)


def test_an_argument_that_comes_to_be_an_outside_array():
    outside = np.arange(20.0)

    def add_twice(a):
        a += outside[::-1]
        a += outside[::-1]

    compiled = fnad.jit(add_twice)
    compiled(np.ones(20)), compiled(np.ones(20)), compiled(outside)
    np.testing.assert_array_equal(outside, np.full(20, 38.0))


def test_a_written_argument_that_is_returned_is_the_result_itself():
    def f(x, a):
        a[3] += x
        return a.copy(), a, a[::-1]

    compiled, a = fnad.jit(f), np.zeros(20)
    for total in (2.0, 4.0, 6.0):
        copy, same, reverse = compiled(2.0, a)
        assert same is a and not np.shares_memory(copy, a)
        assert a[3] == copy[3] == reverse[-4] == total


def test_a_read_only_argument_is_refused():
    compiled, a = fnad.jit(scale), np.ones(20)
    compiled(a), compiled(a)
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(a)
    assert a[0] == 0.25


def test_under_a_transform_earlier_values_are_kept():
    compiled = fnad.jit(scale)

    def f(x):
        factor = np.full(20, 3.0)
        y = x * factor
        compiled(factor)
        return np.sum(y * factor)

    np.testing.assert_array_equal(fnad.grad(f)(np.ones(20)), np.full(20, 4.5))


def functional(state, row, x):
    table = fnad.at(state["table"])[row].set(x)
    return {"decayed": state["decayed"] * 0.5, "table": table}, x.sum()


@pytest.mark.parametrize(
    "option", [{"donate_argnums": 0}, {"donate_argnums": [-3]}, {"donate_argnames": "state"}]
)
def test_donated_arrays_become_the_results(option):
    step = pickle.loads(pickle.dumps(fnad.jit(functional, **option)))
    state = {"table": np.zeros((50, 4)), "decayed": np.ones((50, 4))}
    arrays = dict(state)
    for row in range(3):
        state, total = step(state, row, x := np.full(4, row + 1.0))
    assert all(state[name] is arrays[name] for name in arrays) and total == x.sum()
    assert state["table"][:4, 0].tolist() == [1, 2, 3, 0] and state["decayed"][0, 0] == 0.125


def test_what_cannot_be_donated_is_left_alone():
    f, x = fnad.jit(lambda a, b: a + b[::-1], donate_argnums=0), np.arange(20.0)
    np.testing.assert_array_equal(f(x, x), np.full(20, 19.0))
    np.testing.assert_array_equal(f(np.broadcast_to(1.0, 20), x), 20 - np.arange(20))
    np.testing.assert_array_equal(fnad.grad(lambda a: f(a, a) @ a)(x), 38 + 0 * x)
    np.testing.assert_array_equal(x, np.arange(20.0))
