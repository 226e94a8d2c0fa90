"""Each way of spreading loops over threads: its results, and the grid that it gets."""

import itertools

import numpy as np
import pytest

import fnad
from fnad.backends.cuda.kernels import KernelPrinter
from tests.cuda.toolchain import Compiled, generated, together
from tests.oracles import assert_same, normal

pytestmark = pytest.mark.cuda


def assert_all_same(calls):
    for got, (function, args) in zip(together(calls), calls, strict=True):
        assert_same(got, function(*args))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def rows_and_columns(x):
    y = softmax(x)
    return y * y.sum(-1, keepdims=True), y.sum(0), np.cumsum(y, -1).max(-1), (y * y).sum()


def test_elementwise_work_is_one_launch_that_strides_over_the_grid():
    function, x, y = lambda x, y: np.tanh(x.T * y) + 1, normal(1100, 1001), normal(1100)
    compiled = Compiled(function, x, y)
    (launch,) = compiled.launches
    assert 100_000 < launch.blocks * launch.threads < x.size
    assert_same(compiled(x, y), function(x, y))


@pytest.mark.parametrize("length", [10, 1000])
def test_a_softmax_is_one_launch_with_its_rows_in_shared_memory(length):
    compiled = Compiled(softmax, normal(300, length))
    (launch,) = compiled.launches
    assert len(launch.buffers) == 2 and "__shared__" in compiled.source.split("kernel0")[1]
    assert launch.blocks * launch.threads >= 300 * min(length, 256)


def test_fused_rows_of_every_size():
    """From several rows in a warp, to rows that shared memory cannot hold."""
    shapes = [(301, 5), (67, 32), (70, 33), (131, 200), (9, 1000), (130, 6000), (7, 11, 130)]
    assert_all_same([(rows_and_columns, [normal(*shape)]) for shape in shapes])


@pytest.mark.parametrize("length", [20, 300])
def test_the_barriers_are_needed(length, monkeypatch):
    x = normal(40, length)
    monkeypatch.setattr(KernelPrinter, "_barrier", lambda self, team: None)
    assert not np.allclose(generated(softmax, x)[0], softmax(x))


def test_a_few_huge_rows_are_not_left_to_one_block():
    function, x = lambda x: (np.tanh(x), x.sum(0), x.sum()), normal(8, 100_000)
    compiled = Compiled(function, x)
    large = [launch for launch in compiled.launches if launch.buffers[0].size == x.size]
    assert large and all(launch.blocks >= len(x) for launch in large)
    assert_same(compiled(x), function(x))


@pytest.mark.parametrize("shape", [(37, 50, 21), (700, 5, 3), (5, 9, 2100)])
def test_reductions_over_every_set_of_axes(shape):
    sets = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]
    calls = [(lambda x, axes=axes: (x.sum(axes), x.max(axes)), [normal(*shape)]) for axes in sets]
    assert_all_same([*calls, (lambda x: [x.sum(axes) for axes in sets], [normal(*shape)])])


def test_reductions_of_every_type():
    def function(x):
        totals = x.sum(1, x.dtype), x[:, :9].prod(1, x.dtype)
        return *totals, x.min(1), x.max(), x.argmax(1), x.any(1), x.all(0)

    x = np.round(2 * normal(6, 300))
    with_nan = np.where(x == 5, np.nan, x)
    dtypes = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32"]
    arrays = [with_nan, *(abs(x).astype(dtype) for dtype in dtypes)]
    with np.errstate(over="ignore"):
        assert_all_same([(function, [array]) for array in arrays])


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), None), ((100_001, 10), 0), ((5, 400_001), 1)]
)
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, axis):
    x = np.full(shape, 0.1, np.float32)
    compiled = Compiled(lambda x: x.sum(axis), x)
    assert "atom" not in compiled.ptx
    np.testing.assert_allclose(compiled(x)[0], x.sum(axis, float), 8 * np.finfo(x.dtype).eps)
    x.flat[0] = np.inf
    assert compiled(x)[0].flat[0] == np.inf


def test_running_totals():
    along = lambda axis: lambda x: np.cumsum(x, axis)
    shapes = [(1000,), (5000,), (50, 300), (9, 40, 33)]
    assert_all_same([(along(a), [normal(*s)]) for s in shapes for a in range(len(s))])


@pytest.mark.parametrize("count", [40, 1000])
def test_scatters_with_repeated_indices(count):
    def scatters(x, rows, values):
        at = fnad.at(x)[rows]
        return [f(values) for f in (at.set, at.add, at.min, at.max)], at.multiply(np.sign(values))

    def by_pairs(x, rows, columns, values):
        return fnad.at(x)[rows[:, None], columns].set(values), x[rows[:, None], columns]

    random = np.random.default_rng(0)
    rows, calls = random.integers(-17, 17, count), []
    forms = [("float64", (9,)), ("float32", ()), ("int64", (3,)), ("uint32", ()), ("int8", (9,))]
    for dtype, rest in forms:
        x, values = (random.integers(1, 100, (n, *rest)).astype(dtype) for n in (17, count))
        if dtype == "float64":
            x[0, 0] = values[1, 1] = np.nan
        calls.append((scatters, [x, rows, values]))
    for width in (3, 8):
        columns = random.integers(2, size=width)
        calls.append((by_pairs, [normal(17, 5), rows, columns, normal(count, width)]))
    assert_all_same(calls)


def test_a_long_scatter_runs_in_parallel():
    rows = np.arange(5000) % 17
    for mode, launches in [("add", 1), ("set", 3)]:
        function = lambda x, values, mode=mode: getattr(fnad.at(x)[rows], mode)(values)
        compiled = Compiled(function, normal(17), normal(5000))
        assert sum(x.blocks * x.threads >= 5000 for x in compiled.launches) == launches


def test_indices_have_64_bits_where_they_need_them():
    x = np.broadcast_to(np.float32(1), (70_000, 70_000))
    compiled = Compiled(lambda x: (x + 1, x.sum()), x)
    assert "70000LL * i0" in compiled.source
