"""Random chains of array operations, on shapes that reach every kind of loop, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
from tests.oracles import assert_same, normal

# Unrolled, one masked vector, several vectors with a tail, and enough for threads and blocks.
LENGTHS = [1, 2, 3, 4, 5, 8, 10, 16, 33, 130, 700]
MOST_ELEMENTS = 300_000


def pick(random, options):
    return options[random.integers(len(options))]


def some_axis(random, x):
    return int(random.integers(x.ndim))


def some_key(random, x):
    def item(n):
        start, stop = sorted(random.integers(0, n + 1, 2).tolist())
        span = slice(start, max(stop, start + 1) if start < n else None, pick(random, [1, 1, 2]))
        choices = [slice(None), slice(None), slice(None, None, -1), int(random.integers(n))]
        return pick(random, [*choices, span if start < n else slice(None)])

    return (*map(item, x.shape), ...)


def partner(random, x, pool):
    """An earlier value that broadcasts to `x`."""
    fits = lambda y: (
        y.ndim <= x.ndim and all(b in (1, a) for a, b in zip(x.shape[::-1], y.shape[::-1]))
    )
    return pick(random, [y for y in [*pool, x] if fits(y)])


def combine(random, x, pool):
    return pick(random, [np.add, np.multiply, np.subtract, np.maximum])(x, partner(random, x, pool))


def transform(random, x, pool):
    return pick(random, [np.tanh, np.sin, np.abs, lambda v: np.where(v > 0.1, v, 0.5 * v)])(x)


def reduce(random, x, pool):
    axes = tuple(np.flatnonzero(random.integers(2, size=x.ndim)).tolist())
    return pick(random, [np.mean, np.max])(x, axis=axes, keepdims=bool(random.integers(4)))


def normalise(random, x, pool):
    return x - np.mean(x, axis=some_axis(random, x), keepdims=True)


def rearrange(random, x, pool):
    return np.transpose(x, random.permutation(x.ndim).tolist())


def reshape(random, x, pool):
    return x.reshape(pick(random, [-1, x.shape[::-1], (x.shape[0], -1), (-1, x.shape[-1])]))


def select(random, x, pool):
    return x[some_key(random, x)]


def roll(random, x, pool):
    return x + np.roll(x, int(random.integers(-3, 4)), some_axis(random, x))


def join(random, x, pool):
    parts = [x, -x, x * x, x, 2 * x][: random.integers(2, 6)]
    return pick(random, [np.concatenate, np.stack])(parts, some_axis(random, x))


def write(random, x, pool):
    y, key = 1.5 * x, some_key(random, x)
    before = y[some_key(random, x)] * 2
    y[key] = partner(random, y[key], pool) + y[key][::-1] if y[key].ndim else 1.0
    y[some_key(random, x)] += 1
    pool.append(before)
    return y


def gather(random, x, pool):
    axis = some_axis(random, x)
    rows = random.integers(-x.shape[axis], x.shape[axis], pick(random, LENGTHS[:9]))
    return x[(slice(None),) * axis + (rows,)]


def scatter(random, x, pool):
    rows = random.integers(len(x), size=len(x))
    return pick(random, [fnad.at(x)[rows].add, fnad.at(x)[rows].set])(x * x)


def multiply(random, x, pool):
    columns = pick(random, [(), *[(n,) for n in LENGTHS[:9]]])
    weights = normal(x.shape[-1], *columns, dtype=x.dtype) / x.shape[-1]
    return x @ weights if random.integers(2) or x.ndim < 2 else x.mT @ x / x.shape[-2]


def expand(random, x, pool):
    return x[..., None] * normal(pick(random, LENGTHS[:9]), dtype=x.dtype)


def accumulate(random, x, pool):
    axis = some_axis(random, x)
    return np.cumsum(x, axis) / x.shape[axis]


def iterate(random, x, pool):
    seed = random.integers(2**32)

    def step(carry, scale):
        own = np.random.default_rng(seed)
        new = pick(own, [combine, roll, write, normalise, scatter])(own, carry, list(pool))
        return np.tanh(new * scale) if own.integers(2) else new, carry.mean()

    last, means = fnad.lax.scan(step, x, normal(3, dtype=x.dtype), reverse=bool(seed % 2))
    return last + means[1]


OPERATIONS = [combine, combine, transform, reduce, normalise, rearrange, reshape, select, roll]
OPERATIONS += [join, write, gather, scatter, multiply, expand, accumulate, iterate]


def chain(seed, x):
    random, pool = np.random.default_rng(seed), [x]
    for _ in range(random.integers(2, 10)):
        source = pick(random, [pool[-1], pool[-1], pick(random, pool)])
        source = source if source.ndim and source.size <= MOST_ELEMENTS and source.ndim < 5 else x
        pool.append(pick(random, OPERATIONS)(random, source, pool))
    return [pool[-1], pick(random, pool)]


shapes = st.lists(st.sampled_from(LENGTHS), min_size=1, max_size=3).filter(
    lambda shape: np.prod(shape) <= MOST_ELEMENTS
)


@settings(max_examples=3 * settings().max_examples)
@given(st.integers(0, 2**32), shapes, st.sampled_from(["float64", "float64", "float32"]))
def test_values_and_gradients_are_those_of_eager_code(seed, shape, dtype):
    x = normal(*shape, dtype=dtype)
    function = lambda x: chain(seed, x)
    assert_near(fnad.jit(function)(x), function(x))
    if dtype == "float64":
        gradient = fnad.grad(lambda x: sum(np.sum(np.sin(y)) for y in function(x)))
        assert_near([fnad.jit(gradient)(x)], [gradient(x)])


def assert_near(got, want):
    """Offset by one, as a chain may cancel to nothing but rounding errors."""
    tolerance = 1e-9 if want[0].dtype == np.float64 else 1e-3
    assert_same([y + 1 for y in got], [y + 1 for y in want], tolerance)


@pytest.mark.parametrize("n", [257, 1000])
def test_a_large_transposition(n):
    x = normal(n, n, dtype="float32")
    function = lambda x: [x + np.roll(x.T, 1, 1), (x * x.T).sum(0), (x - x.T).max(1)]
    assert_same(fnad.jit(function)(x), function(x))
