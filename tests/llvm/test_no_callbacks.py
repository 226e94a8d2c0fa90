"""Common operations run natively, and give what NumPy and SciPy do."""

import numpy as np
import pytest
import scipy.special

import fnad
from fnad.backends.llvm.runtime import callbacks
from fnad.primitives.elementwise import UFUNC_PRIMITIVES

rng = np.random.default_rng(0)
INTEGERS = np.r_[0, 1, -1, 2, 127, -128, rng.integers(-100, 100, 15)]
EDGES = [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
COMPLEX = np.array([complex(x, y) for x in EDGES for y in EDGES] + [0.3 - 1.7j, -4.1 + 0.2j])


@pytest.fixture(autouse=True)
def no_callbacks(monkeypatch):
    monkeypatch.setattr(callbacks, "callback", lambda node: pytest.fail(f"{node.primitive}"))


def check(function, *args, rtol=0):
    with np.errstate(all="ignore"):
        expected = function(*args)
    for got, wanted in zip(*map(fnad.tree.leaves, (fnad.jit(function)(*args), expected))):
        np.testing.assert_allclose(got, wanted, rtol=rtol, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_operations(dtype):
    def operations(x, y):
        divisors = np.gcd(x, y), np.lcm(x, y), np.reciprocal(x | 1)
        return x ** (y & 127), np.bitwise_count(x), x[3] ** (y[4] & 63), *divisors

    check(operations, INTEGERS.astype(dtype), np.roll(INTEGERS, 3).astype(dtype))


def test_a_negative_integer_exponent_raises_as_in_numpy():
    with pytest.raises(ValueError, match="negative integer powers"):
        fnad.jit(lambda x, y: x**y)(np.arange(20), np.arange(20) - 1)


def test_an_exponent_is_not_checked_where_it_is_not_used():
    check(lambda y: np.concatenate([y, 2 ** (y - 1), y]), np.arange(1, 21))


def test_integer_steps_in_a_loop():
    def walk(n, count):
        for i in range(count):
            n = (n * 3 + 2 ** (i % 7) + np.bitwise_count(n)) % 10007
        return n

    check(walk, np.int64(5), 300)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_every_complex_ufunc_of_one_operand(dtype):
    ufuncs = [f for f in UFUNC_PRIMITIVES if {"D->D", "D->?"} & set(f.types)]
    assert {np.sqrt, np.arctanh, np.isinf} <= set(ufuncs)
    check(lambda z: [f(z) for f in ufuncs], COMPLEX.astype(dtype), rtol=4 * np.finfo(dtype).eps)


def test_complex_totals_and_small_products():
    def totals(z):
        square = z[:9].reshape(3, 3)
        return np.cumsum(z), np.cumprod(z), z.prod(), z.max(), z.argmin(), square @ square, z**z

    check(totals, -rng.random(40) + 1j * rng.normal(size=40), rtol=1e-13)


def test_special_functions():
    def functions(x, z):
        several = *scipy.special.airy(x), *scipy.special.sici(x), *scipy.special.fresnel(x)
        of_complex = [getattr(scipy.special, name)(z) for name in ("erf", "wofz", "loggamma")]
        orders = scipy.special.eval_hermite(3, x), scipy.special.spherical_jn(2, x)
        return *several, *of_complex, *orders, scipy.special.lambertw(z), np.ldexp(x, 3)

    check(functions, rng.random(21) * 5, rng.normal(size=21) + 1j * rng.normal(size=21))


@pytest.mark.parametrize("dtype", ["bool", "int16", "int64", "float16", "float64", "complex64"])
@pytest.mark.parametrize(("shape", "axis"), [((16,), 0), ((9, 40, 3), 1), ((70, 301), -1)])
def test_sorts_break_ties_as_numpy_does(dtype, shape, axis):
    def arranged(x):
        orders = np.argsort(x, axis), np.argsort(x, axis, stable=True), np.argpartition(x, 4, axis)
        return np.sort(x, axis), np.partition(x, [2, 7], axis), *orders

    x = rng.integers(0, 12, shape).astype(dtype)
    if x.dtype.kind in "fc":
        x.flat[::7] = np.nan
    check(arranged, x)


@pytest.mark.parametrize("limit", [-1.0, 0.5])
def test_a_sort_of_run_time_length(limit):
    check(lambda x: (np.sort(x[x < limit]), np.argsort(x[x < limit])), rng.random(50))


def test_searching():
    def search(table, x):
        return np.searchsorted(table, x), np.digitize(x, table), np.interp(x, table, table**2)

    check(search, np.sort(rng.random(30)), rng.random(50), rtol=1e-14)


@pytest.mark.parametrize("name", ["bits", "uniform", "normal", "exponential"])
def test_random_bits(name):
    check(lambda key: getattr(fnad.random, name)(key, (50,)), fnad.random.key(1), rtol=1e-5)
