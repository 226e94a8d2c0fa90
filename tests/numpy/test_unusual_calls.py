"""Calls that are rare or easily got wrong, against NumPy and Python themselves."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fnad
import fnad.numpy as fnp
from tests.oracles import assert_same

X = np.array([[7.0, 0.0, 13.0], [3.0, 1.0, 2.0]])


def primal(f):
    return lambda x: fnad.jvp(f, (x,), (np.ones_like(x),))[0]


def example_of_a_batch(f):
    return lambda x: fnad.tree.map(lambda y: y[0], fnad.vmap(f)(x[None]))


each_transform = pytest.mark.parametrize("transform", [fnad.jit, primal, example_of_a_batch])


def with_a_dtype(x, dtype):
    filled = np.zeros(x.shape, dtype)
    filled[...] = x
    return [
        *(x.astype(dtype), np.array(x, dtype), np.array([x[0], x[1]], dtype), filled),
        *(np.ones_like(x, dtype), np.full(2, x[0, 0], dtype), np.full_like(x, x[0], dtype)),
        *(np.concatenate([x, x], dtype=dtype, casting="unsafe"), np.fromiter(x[0], dtype)),
        *(np.linspace(x[0, 0], 9, 3, dtype=dtype), np.arange(3, dtype=dtype) + x),
        *(x.astype(dtype).sum(0), x.astype(dtype) * x, np.eye(2, dtype=dtype) @ x),
    ]


@each_transform
@pytest.mark.parametrize("dtype", [">f8", ">f4", ">i2", ">c16"])
def test_a_big_endian_dtype_keeps_the_values(transform, dtype):
    f = lambda x: with_a_dtype(x, dtype)
    for got, want in zip(transform(f)(X), f(X), strict=True):
        np.testing.assert_array_equal(got, want)
        assert got.dtype.char == want.dtype.char


@each_transform
@pytest.mark.parametrize("shape", [-1, (-2, -3), (2, -1)])
def test_resize_refuses_a_negative_length(transform, shape):
    for part in (np.copy, lambda x: x.copy()[:]):
        with pytest.raises(ValueError, match="negative dimensions"):
            transform(lambda x, part=part: part(x).resize(shape, refcheck=False))(X)


@each_transform
def test_cho_solve_takes_scipys_factors_of_a_stack(transform):
    stack = np.array([[[5.0, 1.0], [1.0, 3.0]], [[2.0, 0.5], [0.5, 7.0]]])
    factors = [scipy.linalg.cho_factor(a, lower=True)[0] for a in stack]
    f = lambda b: scipy.linalg.cho_solve((np.stack(factors), np.array([True, True])), b)
    assert_same(transform(f)(np.stack([X, X])), np.linalg.solve(stack, X))


def test_nextafter_moves_a_float16():
    x, toward = np.array([0.0, 0.75, 300.0, 2000.0], np.float16), np.float16(1000)
    np.testing.assert_array_equal(fnad.jit(np.nextafter)(x, toward), np.nextafter(x, toward))


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:Casting complex")
@pytest.mark.parametrize("fill", [np.nan, np.inf, 2.5 + 1j])
def test_full_like_casts_its_value_as_numpy_does(fill):
    f = lambda x: np.full_like(x, fill)
    assert_same(fnad.jit(f)(np.arange(3)), f(np.arange(3)))


@each_transform
@pytest.mark.parametrize("ufunc", [np.logical_and, np.logical_or, np.logical_xor])
def test_a_logical_reduction_writes_to_an_array_of_numbers(transform, ufunc):
    def f(x):
        reduced = ufunc.reduce(x > 2, out=np.zeros_like(x[0]))
        return reduced, ufunc.accumulate(x > 2, out=np.zeros_like(x))

    assert_same(transform(f)(X), f(X))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="out=... is new")
@each_transform
@pytest.mark.parametrize("module", [np, fnp])
def test_an_ellipsis_for_out_gives_arrays(transform, module):
    def f(x):
        found = [module.exp(x[0, 0], out=...), module.add.reduce(x[0], out=...)]
        found += module.modf(x[1, 0] / 2, out=...)
        for each in found:
            each[...] += 1  # A scalar would refuse this.
        return found

    assert_same(transform(f)(X), f(X))


@each_transform
def test_equiv_casting_lets_no_python_number_adapt(transform):
    assert_same(transform(lambda x: np.multiply(x, 5.0, casting="equiv"))(X), 5 * X)
    with pytest.raises(TypeError):
        transform(lambda x: np.multiply(x, 5, casting="equiv"))(X)


DIGITS = [-22, -3, -1, 0, 1, 2, 5, 15, 22]
rounded = lambda x: [round(x, digits) for digits in DIGITS]
compiled_rounded = fnad.jit(rounded)
near_ties = st.builds(
    lambda whole, digits: float(f"{whole}.5e{-digits}"),
    st.integers(-(10**15), 10**15) | st.integers(-99, 99),
    st.sampled_from(DIGITS),
)


@settings(max_examples=20 * settings().max_examples)
@given(near_ties | st.floats() | st.integers(-(10**6), 10**6).map(lambda n: 5 * n))
@example(0.45)
@example(2.675)
def test_round_is_pythons(x):
    assert list(map(float, compiled_rounded(x))) == pytest.approx(rounded(x), 0, 0, nan_ok=True)


def test_round_is_pythons_under_grad():
    assert fnad.grad(lambda s: s * round(s, 1))(0.45) == 0.5


def test_corrcoef_keeps_its_curvature_at_a_perfect_fit():
    """Rounding takes some of these past 1, where NumPy clips."""
    for y in np.random.default_rng(0).normal(size=(20, 4)):
        c = y - y.mean()
        want = -(np.eye(4) - 0.25 - np.outer(c, c) / (c @ c)) / (1.7**2 * (c @ c))
        got = fnad.hessian(lambda x, y=y: np.corrcoef(x, y)[0, 1])(1.7 * y)
        np.testing.assert_allclose(got, want, atol=1e-9)
