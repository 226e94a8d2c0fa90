"""Generated arithmetic gives NumPy's bits on the values where C and NumPy part ways."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from tests.compiler import test_arithmetic as on_cpu
from tests.compiler.test_arithmetic import assert_identical, extremes
from tests.cuda.toolchain import Compiled, compile_for_gpu, generated, together
from tests.oracles import assert_same, normal

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SHORT_FLOATS = [np.float16, ml_dtypes.bfloat16]


def applying(binary, unary):
    return lambda x: [*(f(x[:, None], x) for f in binary), *(f(x) for f in unary)]


def assert_all_identical(calls):
    for got, (function, args) in zip(together(calls), calls, strict=True):
        assert_identical(got, function(*args))


def test_integers_and_booleans():
    bitwise = [np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.maximum, np.minimum]
    on_integers = applying(
        [*on_cpu.COMMON, *bitwise, np.left_shift, np.right_shift],
        [*on_cpu.UNARY, np.invert, lambda x: x**5, lambda x: x ^ np.iinfo(x.dtype).min],
    )
    on_booleans = applying([*on_cpu.COMPARISONS, *bitwise, np.add, np.multiply], [np.invert, abs])
    calls = [(on_integers, [extremes(dtype)]) for dtype in INTEGERS]
    assert_all_identical([*calls, (on_booleans, [np.arange(9) % 2 == 0])])


def test_floats():
    basic = [np.add, np.multiply, np.divide, *on_cpu.COMPARISONS]
    unary = [f for f in on_cpu.UNARY if f is not np.sign]
    unary += [np.sqrt, np.rint, np.trunc, np.signbit, lambda x: x + 0, lambda x: x * 0]
    in_full = applying([*on_cpu.COMMON, np.divide, np.copysign], unary)
    calls = [(in_full, [extremes(dtype)]) for dtype in ("float64", "float32", "float16")]
    calls.append((applying([np.nextafter], [np.sign]), [extremes("float32")]))
    assert_all_identical([*calls, (applying(basic, unary), [extremes(ml_dtypes.bfloat16)])])


def test_constants_keep_their_bits():
    def choosing(values):
        return lambda flags: [np.where(flags, value, values[0]) for value in values]

    dtypes = ["float64", "float32", *SHORT_FLOATS, "int8", "int32", "int64", "uint64"]
    assert_all_identical([(choosing(extremes(d)), [np.arange(9) > 0]) for d in dtypes])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_elementary_functions_at_their_edges(dtype):
    names = "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos"
    unary = [getattr(np, name) for name in f"{names} arctan arcsinh arccosh arctanh".split()]
    unary += [getattr(scipy.special, name) for name in ("erf", "erfc", "expit", "gammaln")]
    binary = [np.power, np.hypot, np.arctan2, np.logaddexp, np.logaddexp2, np.maximum, np.minimum]
    function, x, limits = applying(binary, unary), extremes(dtype), np.finfo(dtype)
    x = x[~(abs(x) < limits.tiny) | (x == 0)]
    for got, want in zip(generated(function, x), function(x), strict=True):
        np.testing.assert_allclose(got, want, rtol=8 * limits.eps, atol=limits.tiny)


def test_casts():
    dtypes = ["bool", *INTEGERS, *SHORT_FLOATS, "float32", "float64"]
    to_all = lambda x: [x.astype(dtype) for dtype in dtypes]
    calls = [(to_all, [np.array([0, 1, 2.7, 100.5, 127] * 3).astype(dtype)]) for dtype in dtypes]
    wrapping = lambda x: [x.astype(dtype) for dtype in INTEGERS]
    assert_all_identical([*calls, (wrapping, [extremes("int64")]), (wrapping, [-np.arange(9.0)])])


@pytest.mark.parametrize("dtype", SHORT_FLOATS)
def test_every_short_float_and_every_tie_between_two(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    calls = [(lambda x: [x.astype(np.float32)], [every])]
    for wide in ["float32", "float64"] if dtype is np.float16 else ["float32"]:
        values = every.astype(wide)
        ties = np.append(values[1:] / 2 + values[:-1] / 2, np.array([65520, 1e30], wide))
        near = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        calls.append((lambda x: [x.astype(dtype)], [near]))
    assert_all_identical(calls)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_complex_numbers(dtype):
    def function(z, w):
        chosen = np.where(z.real > 0, z, 1 - 2j)
        casts = [z.astype("complex64"), z.astype(bool), z.real.astype("complex128")]
        return [z * w - z / w, np.exp(z), abs(z), chosen.sum(), np.roll(z, 1), z @ w.T, *casts]

    z, w = (normal(21, 37, dtype=dtype, seed=seed) for seed in range(2))
    assert_same(generated(function, z, w), function(z, w))


def test_nvrtc_neither_fuses_nor_approximates():
    x = normal(100, dtype="float32")
    compiled = Compiled(lambda a, b, c: np.sqrt(a * b + c) / a, x, x, x)
    for exact in ("mul.rn", "add.rn", "sqrt.rn", "div.rn"):
        assert exact in compiled.ptx
    assert "fma." not in compiled.ptx and "approx" not in compiled.ptx
    assert compile_for_gpu(compiled.source, "sm_75")
