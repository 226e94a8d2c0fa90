import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest
from scipy import special, stats

import fnad
from fnad import errors, random
from fnad.random._threefry import threefry
from tests.oracles import assert_same, without_source

pytestmark = pytest.mark.filterwarnings("error")

KEY = random.key(2026)
LOGITS = np.log([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25]])
TABLE = np.arange(12.0).reshape(3, 4)

# Each takes a module with JAX's signatures, and a key.
DRAWS = {
    "split": lambda r, k: r.split(k, 3),
    "split to a shape": lambda r, k: r.split(k, (5, 4)),
    "fold_in": lambda r, k: r.fold_in(k, 7),
    "uniform scalar": lambda r, k: r.uniform(k),
    "uniform": lambda r, k: r.uniform(k, (3, 11)),
    "uniform float32": lambda r, k: r.uniform(k, (40,), np.float32),
    "uniform float16": lambda r, k: r.uniform(k, (5,), np.float16),
    "uniform bfloat16": lambda r, k: r.uniform(k, (5,), ml_dtypes.bfloat16),
    "uniform bounds": lambda r, k: r.uniform(k, (3, 2), float, np.array([-4, 1]), 3.0),
    "uniform empty": lambda r, k: r.uniform(k, (0, 2)),
    "bernoulli": lambda r, k: r.bernoulli(k, 0.3, (50,)),
    "bernoulli array": lambda r, k: r.bernoulli(k, np.linspace(0, 1, 30, dtype=np.float32)),
    "randint": lambda r, k: r.randint(k, (30,), -5, 1000),
    "randint scalar": lambda r, k: r.randint(k, (), 0, 10),
    "randint int32": lambda r, k: r.randint(k, (9, 2), np.array([0, 50]), 99, np.int32),
    "randint uint8": lambda r, k: r.randint(k, (30,), 0, 256, np.uint8),
    "categorical": lambda r, k: r.categorical(k, LOGITS, shape=(20, 2)),
    "categorical axis": lambda r, k: r.categorical(k, LOGITS, 0),
    "categorical scalar": lambda r, k: r.categorical(k, LOGITS[0]),
    "categorical distinct": lambda r, k: r.categorical(k, LOGITS, -1, (2, 2), False),
    "permutation": lambda r, k: r.permutation(k, 10),
    "permutation twice sorted": lambda r, k: r.permutation(k, 2000),
    "permutation axis": lambda r, k: r.permutation(k, TABLE, 1),
    "permutation independent": lambda r, k: r.permutation(k, TABLE, 1, True),
    "normal": lambda r, k: r.normal(k, (30,)),
    "normal scalar float32": lambda r, k: r.normal(k, (), np.float32),
    "normal complex": lambda r, k: r.normal(k, (4,), complex),
}
every_draw = pytest.mark.parametrize("name", DRAWS)


def assert_same_samples(name, got, want):
    assert_same(got, want)
    if not name.startswith("normal"):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("key", "counter", "want"),
    [  # Random123's known answers for threefry2x32 with 20 rounds.
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
@pytest.mark.parametrize("size", [1, 100, 40_000])
def test_threefry_gives_the_published_vectors(key, counter, want, size):
    words = threefry(np.array(key, np.uint32), counter[0], np.full(size, counter[1], np.uint32))
    assert [np.unique(word).tolist() for word in words] == [[want[0]], [want[1]]]


@every_draw
def test_eager_jit_and_vmap_agree(name):
    draw = lambda key: DRAWS[name](random, key)
    keys = random.split(KEY, 3)
    eager = [draw(key) for key in keys]
    assert type(eager[0]) is np.ndarray if eager[0].shape else isinstance(eager[0], np.generic)
    assert_same_samples(name, fnad.jit(draw)(keys[0]), eager[0])
    assert_same_samples(name, fnad.vmap(draw)(keys), np.stack(eager))
    assert_same_samples(name, fnad.vjp(lambda x: draw(keys[0]), 1.0)[0], eager[0])


@pytest.mark.peers
@every_draw
def test_samples_are_those_of_jax(name):
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        want = np.asarray(DRAWS[name](jax.random, jax.random.PRNGKey(2026)))
    if name == "categorical distinct":
        want = want.astype(np.int64)  # The only draw for which JAX gives int32.
    assert_same_samples("normal" if "bounds" in name else name, DRAWS[name](random, KEY), want)


def test_streams_never_change():
    key = random.key(42)
    assert random.split(key).tolist() == [[1832780943, 270669613], [64467757, 2916123636]]
    assert random.fold_in(key, 9).tolist() == [1128875147, 2463678267]
    assert random.uniform(key, 2).tolist() == [0.4267275666499091, 0.015010069515314584]
    assert random.uniform(key, 2, np.float32).tolist() == [0.48870956897735596, 0.6797971725463867]
    assert random.bernoulli(key, 0.5, 6).tolist() == [True, True, False, False, False, False]
    assert random.randint(key, 4, 0, 1000).tolist() == [85, 718, 503, 271]
    assert random.randint(key, 2, 0, 10**9, np.int32).tolist() == [533032644, 747600914]
    assert random.randint(key, 2, 0, 10**18).tolist() == [235669928308126719, 397191885441852130]
    assert random.categorical(key, LOGITS[1], shape=8).tolist() == [0, 0, 0, 0, 0, 2, 1, 2]
    assert random.permutation(key, 8).tolist() == [7, 4, 2, 5, 3, 6, 0, 1]
    assert_same(random.normal(key, 2), np.array([-0.18471174528191164, -2.1698245603977546]))


def test_a_sample_does_not_depend_on_how_many_follow():
    long = random.uniform(KEY, 70_000)
    for size in (3, 16, 17, 33_000):
        np.testing.assert_array_equal(random.uniform(KEY, size), long[:size])


@pytest.mark.parametrize("seed", [0, -1, 2**40 + 5, -(2**63), np.int32(-3), np.uint8(200)])
def test_key_holds_the_seed(seed):
    want = np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)
    assert_same(random.key(seed), want)
    assert_same(fnad.jit(random.key)(seed), want)


def test_fold_in_takes_traced_data():
    assert_same(fnad.vmap(lambda i: random.fold_in(KEY, i))(np.arange(4)), random.split(KEY, 4))
    assert_same(fnad.jit(random.fold_in)(KEY, 3), random.fold_in(KEY, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_continuous_distributions(dtype):
    assert stats.kstest(random.uniform(KEY, 50_000, dtype, -1, 3), "uniform", (-1, 4)).pvalue > 0.01
    assert stats.kstest(random.normal(KEY, 50_000, dtype), "norm").pvalue > 0.01


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_normals_are_finite(dtype):
    samples = random.normal(KEY, 50_000, dtype)
    assert samples.dtype == dtype
    assert abs(samples.astype(float).mean()) < 0.02 and abs(samples.astype(float).std() - 1) < 0.02


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-128, 128, np.int8),
        (0, 3 * 2**30, np.uint32),
        (-(2**31), 2**31, np.int32),
        (0, 2**32, np.int64),
        (-(2**62), 2**63, np.int64),
        (0, 2**64, np.uint64),
    ],
)
def test_randint_is_unbiased_on_wide_ranges(low, high, dtype):
    samples = random.randint(KEY, 20_000, low, high, dtype)
    assert samples.dtype == dtype and low <= int(samples.min()) and int(samples.max()) < high
    assert (
        stats.chisquare(np.histogram(samples.astype(float), 8, (float(low), float(high)))[0]).pvalue
        > 0.01
    )


def test_randint_takes_traced_bounds():
    draw = lambda high: random.randint(KEY, 5, -3, high)
    for high in (7, 2**62 + 12345):
        assert_same(fnad.jit(draw)(high), draw(high))
    with pytest.raises(errors.InvalidValueError, match="not below"):
        fnad.jit(draw)(-3)


def test_discrete_distributions():
    assert stats.binomtest(random.bernoulli(KEY, 0.2, 9000).sum(), 9000, 0.2).pvalue > 0.01
    draws = random.categorical(KEY, LOGITS + 5, shape=(9000, 2))
    for column, chances in zip(draws.T, special.softmax(LOGITS, 1)):
        assert stats.chisquare(np.bincount(column), 9000 * chances).pvalue > 0.01
    assert not random.categorical(KEY, [0, -np.inf], shape=500).any()
    orders = fnad.vmap(lambda key: random.permutation(key, 3))(random.split(KEY, 3000))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6 and stats.chisquare(counts).pvalue > 0.01


def test_derivatives_pass_through_bounds_and_shuffles():
    fnad.check_grads(lambda a, b: random.uniform(KEY, (3,), float, a, b), (0.5, 2.0))
    fnad.check_grads(lambda x: random.permutation(KEY, x) ** 2, (TABLE,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.normal(0), errors.ArgumentError, "fnad.random.key"),
        (lambda: random.normal(random.split(KEY)), errors.ArgumentError, "vmap"),
        (lambda: random.key(1.5), errors.DtypeError, "integer"),
        (lambda: random.key(2**64), errors.InvalidValueError, "64 bits"),
        (lambda: random.fold_in(KEY, 2**32), errors.InvalidValueError, "32 bits"),
        (lambda: random.uniform(KEY, (-1,)), errors.ShapeError, "negative"),
        (lambda: random.uniform(KEY, (2**16, 2**16)), errors.ShapeError, "Split the key"),
        (lambda: random.uniform(KEY, (), int), errors.DtypeError, "floating"),
        (lambda: random.uniform(KEY, (), float, np.zeros(2)), errors.ShapeError, "minval"),
        (lambda: random.bernoulli(KEY, 1j), errors.DtypeError, "real"),
        (lambda: random.randint(KEY, (), 3, 3), errors.InvalidValueError, "not below"),
        (lambda: random.randint(KEY, (), 0, 300, np.uint8), errors.InvalidValueError, "bounds"),
        (lambda: random.randint(KEY, (), 0, 2.5), errors.DtypeError, "integer"),
        (lambda: random.categorical(KEY, LOGITS, shape=(3,)), errors.ShapeError, "broadcast"),
        (lambda: random.categorical(KEY, [0, 1], 0, 3, False), errors.InvalidValueError, "3 of 2"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("draw", [np.random.rand, np.random.randn])
def test_a_global_draw_in_code_without_source_warns_under_jit(draw):
    noisy = without_source(lambda x: x + draw())
    for _ in range(2):  # The second normal comes from a cache, and leaves the bits untouched.
        with pytest.warns(UserWarning, match="fnad.random") as caught:
            fnad.jit(noisy)(1.0)
        assert caught[0].filename == __file__


def test_other_draws_do_not_warn():
    with warnings.catch_warnings(record=True) as caught:
        fnad.grad(lambda x: x * np.random.rand())(1.0)
        fnad.eval_shape(lambda x: x * np.random.rand(), 1.0)
        fnad.jit(lambda x: x * np.random.default_rng(0).random())(1.0)
    assert not caught


def test_the_warning_needs_no_import_of_its_own():
    script = """
import sys, warnings, numpy as np, fnad
assert "scipy" not in sys.modules
warnings.simplefilter("error")
fnad.jit(lambda x: x + 1)(1.0)
assert "numpy.random" not in sys.modules
fnad.jit(lambda x: x + np.random.rand())(1.0)
"""
    result = subprocess.run([sys.executable], input=script, capture_output=True, text=True)
    assert "UserWarning: A draw from numpy.random" in result.stderr
