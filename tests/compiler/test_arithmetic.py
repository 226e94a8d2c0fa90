"""Compiled elementwise operations give NumPy's bits on the values where C and NumPy part ways."""

import ml_dtypes
import mpmath
import numpy as np
import pytest

import fnad
from tests.oracles import assert_same, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = [np.equal, np.not_equal, np.less, np.greater_equal]
COMMON = [np.add, np.subtract, np.multiply, np.floor_divide, np.remainder, np.fmod, *COMPARISONS]
UNARY = [np.negative, np.abs, np.sign, np.square, np.floor, np.isnan, np.isinf, np.isfinite]


def extremes(dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        small = [0, 1, 2, 7, -1, -2, -7, limits.bits - 1, limits.bits, limits.bits + 1]
        return np.array([limits.min, limits.max, *(n for n in small if n >= limits.min)], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 2.5, 3, 7, np.inf, limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([*sizes, *(-np.array(sizes, float)), np.nan]).astype(dtype)


def assert_identical(got, want):
    for a, b in zip(got, want, strict=True):
        assert a.dtype == b.dtype
        if b.dtype.kind not in "biu":
            a, b = a.astype(float), b.astype(float)
            np.testing.assert_array_equal(np.signbit(a)[b == 0], np.signbit(b)[b == 0])
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers(dtype):
    binary = [*COMMON, np.left_shift, np.right_shift, np.maximum, np.minimum, np.bitwise_xor]
    function = lambda x: [*(f(x[:, None], x) for f in binary), *(f(x) for f in UNARY), x**5, ~x]
    assert_identical(fnad.jit(function)(extremes(dtype)), function(extremes(dtype)))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", ml_dtypes.bfloat16])
def test_floats(dtype):
    binary = [*COMMON, np.divide, np.copysign]
    if dtype is ml_dtypes.bfloat16:
        binary = [np.add, np.multiply, np.divide, *COMPARISONS]
    unary = [f for f in UNARY if f is not np.sign] + [np.sqrt, np.rint, np.trunc, np.signbit]
    function = lambda x: [*(f(x[:, None], x) for f in binary), *(f(x) for f in unary), x + 0, x * 0]
    assert_identical(fnad.jit(function)(extremes(dtype)), function(extremes(dtype)))


def test_casts():
    dtypes = ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"]
    arrays = [np.array([0, 1, 2.7, 100.5, 127] * 3).astype(dtype) for dtype in dtypes]
    function = lambda *xs: [x.astype(dtype) for x in xs for dtype in [*dtypes, ml_dtypes.bfloat16]]
    assert_identical(fnad.jit(function)(*arrays), function(*arrays))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_fixed_powers(dtype):
    exponents = [*range(-7, 14), -1.5, -0.5, 0.5, 1.5, 2.5, 0.3, 40]
    x = np.concatenate([extremes(dtype), np.geomspace(1e-30, 1e30, 2001).astype(dtype)])
    for exponent, got in zip(exponents, fnad.jit(lambda x: [x**n for n in exponents])(x)):
        # Windows's powf flushes the least subnormals to zero, which pow does not.
        want = (x.astype(float) ** float(x.dtype.type(exponent))).astype(dtype)
        is_ordinary = np.isfinite(want) & (want != 0)
        assert_identical([got[~is_ordinary]], [want[~is_ordinary]])
        np.testing.assert_array_max_ulp(got[is_ordinary], want[is_ordinary], 4)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("shape", [(), (3,), (21, 37)])
def test_complex_numbers(dtype, shape):
    def function(z, w):
        chosen = np.where(z.real > 0, z, w.conj())
        return [z * w - z / w, np.exp(z), abs(z), z**2, chosen.sum(), z.imag * w, np.roll(z, 1) + w]

    z, w = (normal(*shape, dtype=dtype, seed=seed) for seed in range(2))
    assert_same(fnad.jit(function)(z, w), function(z, w))


def test_complex_special_values():
    parts = [0.0, 1.0, -2.0, 710.0, -800.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(x, y) for x in parts for y in parts])
    function = lambda z: [np.exp(z), z[:, None] / z, abs(z)]
    wanted = function(z)
    # On Windows NumPy overflows in both parts here, though exp(710) cos(y) is finite.
    for y in (0, 1, -2, 710, -800):
        wanted[0][z == complex(710, y)] = complex(mpmath.exp(mpmath.mpc(710, y)))
    for got, want in zip(fnad.jit(function)(z), wanted):
        np.testing.assert_allclose(got.real, want.real, rtol=1e-14)
        np.testing.assert_allclose(got.imag, want.imag, rtol=1e-14)


def test_no_multiplication_is_fused_with_an_addition():
    x, y = normal(100), normal(100, seed=1)
    assert not fnad.jit(lambda a, b, c, d: a * b - c * d)(x, y, x.copy(), y.copy()).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(3_000_001,), (300_001, 10), (3, 1_000_001)])
def test_long_sums_are_as_accurate_as_pairwise_ones(dtype, shape):
    x = np.full(shape, 0.1, dtype)
    exact = np.longdouble(x.flat[0]) * x.size
    total = fnad.jit(np.sum)(x)
    assert abs(total - exact) <= 8 * np.finfo(dtype).eps * exact
    x.flat[7] = np.inf
    assert fnad.jit(np.sum)(x) == np.inf
