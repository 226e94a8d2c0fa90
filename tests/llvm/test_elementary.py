"""The inline elementary functions, against wider arithmetic and NumPy's special values."""

import ctypes
import itertools
import os
import subprocess
import sys
from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.special

from fnad.backends.llvm import elementary
from fnad.backends.llvm.builder import IRModule, vector
from fnad.backends.llvm.runtime.engine import NativeCode
from tests.llvm.isolated import needs_x86

NAMES = sorted(elementary.FUNCTIONS)
MAX_ULP = 4
# Widths below, at and above a register's, and whether each is inlined.
WIDTHS = {1: True, 2: False, 16: True, 32: False}
BY_MPMATH = {
    "erf": mpmath.erf,
    "erfc": lambda x: mpmath.erfc(min(max(x, -30), 30)),
    "gammaln": lambda x: mpmath.inf if x <= 0 and x % 1 == 0 else mpmath.loggamma(x).real,
}

every_function = pytest.mark.parametrize("name", NAMES)
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def _no_floating_point_warnings():
    with np.errstate(all="ignore"):
        yield


def sech_squared(x):
    return (np.cosh(x.astype(np.longdouble)) ** -2).astype(x.dtype)


sech_squared.nin = 1


def ufunc(name):
    if name == "sech_squared":
        return sech_squared
    return getattr(np, name, None) or getattr(scipy.special, name)


@cache
def compiled(name, dtype, lanes, inline):
    element = "float" if dtype == np.float32 else "double"
    module = IRModule()
    function = module.function("void", ["i64", *["ptr"] * (ufunc(name).nin + 1)])
    count, out, *inputs = function.parameters
    with function.loop(0, count, lanes) as i:
        operands = [p.offset(element, i).load(vector(element, lanes)) for p in inputs]
        out.offset(element, i).store(elementary.call(name, *operands, inline=inline))
    module.define("run", function, exported=True)
    return NativeCode(module)


def native(name, *operands, lanes=16, inline=True):
    dtype, size = operands[0].dtype, operands[0].size
    padded = [np.pad(x, (0, -size % lanes)) for x in operands]
    arrays = [np.empty_like(padded[0]), *padded]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
    run = signature(compiled(name, dtype, lanes, inline).address("run"))
    run(size, *(array.ctypes.data for array in arrays))
    return arrays[0][:size]


def neighbourhoods(centres, dtype, count, rng):
    """Numbers at every relative distance from the centres."""
    distance = rng.choice([-1, 1], count) * 2 ** rng.uniform(-np.finfo(dtype).nmant - 2, -1, count)
    return rng.choice(centres, count) * (1 + distance)


def numbers(dtype, count, rng):
    """The whole range, and more densely where functions change method or are hard to compute."""
    info = np.finfo(dtype)
    lowest = info.minexp - info.nmant
    exponents = np.array([info.minexp, lowest, lowest - 1, info.maxexp, info.maxexp + 1])
    parts = [
        2 ** rng.uniform(lowest, info.maxexp - 1e-3, count),
        2 ** rng.uniform(-30, 45, count),
        *(rng.uniform(0, limit, count) for limit in (1, 2, 8, 40, -lowest)),
        neighbourhoods([0.5, 0.75, 1, 1.5, 2, np.log(2) / 2, np.pi / 4], dtype, count, rng),
        neighbourhoods([*exponents, *exponents * np.log(2)], dtype, count, rng),
        np.round(2 ** rng.uniform(0, 42, count)) * (np.pi / 2),
    ]
    return (np.concatenate(parts) * rng.choice([-1, 1], len(parts) * count)).astype(dtype)


def arguments(name, dtype, count):
    rng = np.random.default_rng(0)
    x = numbers(dtype, count, rng)
    if ufunc(name).nin == 1:
        return [x]
    if name == "power":  # exponents that spread the results over the whole range
        related = rng.uniform(-1.1, 1.1, x.size) * np.finfo(dtype).maxexp / np.log2(np.abs(x))
        related = np.where(x < 0, np.round(related), related)
    else:
        related = x * rng.uniform(-3, 3, x.size)
    y = np.concatenate([rng.permutation(x), np.nan_to_num(related.astype(dtype))])
    return [np.tile(x, 2), y]


def true_values(name, operands):
    if name == "nextafter":
        return np.nextafter(*operands)
    if name.startswith("logaddexp"):  # NumPy's formula, which rounds the difference
        gap = -np.abs(np.subtract(*operands)).astype(np.longdouble)
        return np.maximum(*operands) + ufunc(name)(gap, 0)
    if operands[0].dtype == np.float32:
        return ufunc(name)(*(x.astype(np.float64) for x in operands))
    if np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("long double is no wider than double here")
    if name in BY_MPMATH:
        with mpmath.workprec(80):
            values = [BY_MPMATH[name](mpmath.mpf(x)) for x in operands[0].tolist()]
            return np.array([np.longdouble(mpmath.nstr(value, 24)) for value in values])
    return ufunc(name)(*(x.astype(np.longdouble) for x in operands))


def ulp_errors(name, operands, result):
    true = true_values(name, operands)
    if name == "expit":  # SciPy gives 0 as soon as exp(-x) overflows
        true[np.isinf(np.exp(-operands[0]))] = 0
    rounded = true.astype(result.dtype)
    size = np.abs(rounded)
    if name.startswith("logaddexp"):  # NumPy's formula ends in a sum, which may cancel
        size = np.maximum(size, np.abs(true - np.maximum(*operands)).astype(result.dtype))
    same = (result == rounded) | (np.isnan(result) & np.isnan(rounded))
    errors = np.abs(result - true) / np.spacing(np.minimum(size, np.finfo(size.dtype).max * 0.75))
    return np.where(np.isfinite(rounded) & np.isfinite(result), errors, np.where(same, 0, np.inf))


def assert_accurate(name, operands):
    errors = ulp_errors(name, operands, native(name, *operands))
    worst = errors.argmax()
    assert errors[worst] <= MAX_ULP, [x[worst] for x in operands]


def assert_identical(result, expected):
    np.testing.assert_array_equal(result, expected)
    signed = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[signed]), np.signbit(expected[signed]))


def special_arguments(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2.5, 1e4, 2**info.nmant + 1]
    sizes = np.array([*sizes, info.max, np.inf, np.nan], dtype)
    grid = itertools.product([*sizes, *-sizes], repeat=ufunc(name).nin)
    return [np.array(column, dtype) for column in zip(*grid)]


@every_function
@both_precisions
def test_accuracy_over_the_whole_range(name, dtype):
    count = 100 if name in BY_MPMATH and dtype == np.float64 else 2000
    assert_accurate(name, arguments(name, dtype, count))


@pytest.mark.slow
@every_function
@both_precisions
def test_accuracy_densely(name, dtype):
    count = 3000 if name in BY_MPMATH and dtype == np.float64 else 100_000
    assert_accurate(name, arguments(name, dtype, count))


@every_function
@both_precisions
def test_special_values_are_numpys(name, dtype):
    operands = special_arguments(name, dtype)
    result, expected = native(name, *operands), ufunc(name)(*operands)
    exact = ~np.isfinite(expected) | (expected == 0)
    if name == "gammaln":  # SciPy overflows on the way to 744.4
        exact &= np.abs(operands[0]) != np.finfo(np.float64).smallest_subnormal
    assert_identical(result[exact], expected[exact])
    assert_accurate(name, [x[~exact] for x in operands])


@every_function
@both_precisions
def test_a_lane_depends_on_neither_width_nor_neighbours(name, dtype):
    parts = zip(arguments(name, dtype, 200), special_arguments(name, dtype))
    operands = [np.concatenate(pair) for pair in parts]
    order = np.random.default_rng(1).permutation(operands[0].size)
    expected = native(name, *operands)[order]
    for lanes, inline in WIDTHS.items():
        shuffled = [x[order] for x in operands]
        assert_identical(native(name, *shuffled, lanes=lanes, inline=inline), expected)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "fmod"])
@pytest.mark.parametrize("lanes", [4, 8, 64])
@both_precisions
def test_the_other_widths(name, lanes, dtype):
    operands = arguments(name, dtype, 50)
    assert_identical(native(name, *operands, lanes=lanes, inline=False), native(name, *operands))


@both_precisions
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", 0, 1),
        ("cos", 0, 1),
        ("cosh", 0, 1),
        ("expit", [0, 40, 1e30], [0.5, 1, 1]),
        ("expm1", [-40, -1e30, -np.inf], -1),
        ("sin", [np.pi / 2, -np.pi / 2], [1, -1]),
        ("cos", [np.pi, 2 * np.pi], [-1, 1]),
        ("arctan", [1, np.inf], [np.pi / 4, np.pi / 2]),
        ("arcsin", 1, np.pi / 2),
        ("arccos", [-1, 0], [np.pi, np.pi / 2]),
        ("log1p", 1, np.log(2)),
        ("log", 2, np.log(2)),
        ("tanh", [20, -1e30, np.inf], [1, -1, 1]),
        ("erfc", [0, -6, 30], [1, 2, 0]),
        ("erf", [6, -1e30, np.inf], [1, -1, 1]),
    ],
)
def test_familiar_values_are_exact(name, x, expected, dtype):
    assert (native(name, np.array(x, dtype, ndmin=1)) == np.array(expected, dtype)).all()


@both_precisions
def test_powers_of_two_and_ten_are_exact(dtype):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(dtype(1), n)
    assert_identical(native("exp2", n.astype(dtype)), twos)
    assert_identical(native("power", np.full_like(twos, 2), n.astype(dtype)), twos)
    assert_identical(native("log2", twos), n.astype(dtype))
    n = np.arange(-info.precision * 2, info.precision * 2)
    assert_identical(native("log10", np.array([f"1e{i}" for i in n], dtype)), n.astype(dtype))


@both_precisions
def test_a_power_that_the_type_can_hold_is_exact(dtype):
    cases = [(x, n, x**n) for x in range(-1000, 1001) for n in range(54)]
    cases = [case for case in cases if abs(case[2]) <= 2 ** (np.finfo(dtype).nmant + 1)]
    cases += [(x * x, 0.5, x) for x in range(4000)]
    cases += [(x, 1, x) for x in numbers(dtype, 2000, np.random.default_rng(2))]
    x, y, expected = np.array(cases, dtype).T
    assert_identical(native("power", x, y), expected)


@both_precisions
def test_the_root_of_a_cube_is_exact(dtype):
    roots = np.arange(-256, int(2 ** (np.finfo(dtype).nmant / 3)))
    assert_identical(native("cbrt", (roots**3).astype(dtype)), roots.astype(dtype))


@pytest.mark.parametrize("name", ["tanh", "erf", "expit", "sin", "cos"])
@both_precisions
def test_bounded_functions_never_pass_one(name, dtype):
    assert np.abs(native(name, np.linspace(-40, 40, 200_001, dtype=dtype))).max() <= 1


def test_calls_share_one_definition():
    module = IRModule()
    function = module.function("double", ["double"])
    once = elementary.call("sin", *function.parameters, inline=True)
    defined = dict(module.definitions)
    elementary.call("sin", once, inline=False)
    assert module.definitions == defined


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
def test_lesser_processors(level):
    """The first has no fused multiply-add, and neither has AVX-512."""
    command = [sys.executable, "-m", "pytest", "-q", __file__]
    subprocess.run(command, env=os.environ | {"FNAD_CPU": level}, check=True)
