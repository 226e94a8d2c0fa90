"""A key keeps the samples that it has been released with, unless those were biased."""

import zlib

import ml_dtypes
import numpy as np
import pytest
from scipy import special, stats

import fnad
from fnad import random

pytestmark = pytest.mark.filterwarnings("error")

KEY = random.key(7)
N = 5000
LOGITS = 3 * np.sin(np.arange(40.0)).reshape(2, 20)
TABLE = np.arange(600).reshape(20, 30)

# Each checksum is what the first release gave. Normals are rounded: their last digits may vary.
RELEASED = [
    (0xA24EB79C, lambda: random.split(KEY, N)),
    (0x64C266E5, lambda: random.uniform(KEY, N, float, -2.5, 7.0)),
    (0x9527AA9D, lambda: random.uniform(KEY, N, np.float32, 0.1, 0.3)),
    (0x376E3CBB, lambda: random.uniform(KEY, N, np.float16, -3, 3)),
    (0xC81AF903, lambda: random.uniform(KEY, N, ml_dtypes.bfloat16, -3, 3)),
    (0xF3E3048F, lambda: random.normal(KEY, N).round(6)),
    (0x09CC6624, lambda: random.normal(KEY, 500, np.float32).round(1)),
    (0x46F8EFEC, lambda: random.normal(KEY, N, complex).round(6)),
    (0x486B19CE, lambda: random.bernoulli(KEY, 0.3, N)),
    (0x42DC42D9, lambda: random.bernoulli(KEY, np.float32(0.3), N)),
    (0xED60223A, lambda: random.bernoulli(KEY, np.float16(0.25), N)),
    (0xE3918A83, lambda: random.bernoulli(KEY, ml_dtypes.bfloat16(0.25), N)),
    (0x8B4524E0, lambda: random.randint(KEY, N, -5, 1000)),
    (0xAFF77FAB, lambda: random.randint(KEY, N, -(2**62), 2**63)),
    (0x8AE868F2, lambda: random.randint(KEY, N, 0, 2**64, np.uint64)),
    (0x0DC13DA9, lambda: random.randint(KEY, N, -100, 100, np.int8)),
    (0x369330E4, lambda: random.categorical(KEY, LOGITS, shape=(N, 2))),
    (0x6D796B51, lambda: random.categorical(KEY, LOGITS.astype(np.float32), 0, (500, 20))),
    (0x8A4B55B1, lambda: random.categorical(KEY, LOGITS.astype(np.float16), shape=(N, 2))),
    (0x8266B9EC, lambda: random.categorical(KEY, LOGITS.astype(np.float32), -1, (15, 2), False)),
    (0x80A26479, lambda: random.permutation(KEY, N)),
    (0xB746F041, lambda: random.permutation(KEY, TABLE, 1)),
    (0x360A9860, lambda: random.permutation(KEY, TABLE, 0, True)),
]


def checksum(x):
    return zlib.crc32(f"{x.dtype}{x.shape}".encode() + x.tobytes())


@pytest.mark.parametrize(("want", "draw"), RELEASED)
def test_samples_are_the_released_ones(want, draw):
    assert checksum(draw()) == want


def has_chance(events, chance):
    return stats.binomtest(int(events.sum()), events.size, chance).pvalue > 1e-4


@pytest.mark.parametrize(
    "offset", [np.float32(-1e7), np.float32(1e30), -1e17, ml_dtypes.bfloat16(1e10)]
)
def test_large_logits_do_not_round_the_noise_away(offset):
    logits = np.full(2, offset)
    assert has_chance(random.categorical(KEY, logits, shape=20_000), 0.5)
    firsts = fnad.vmap(lambda key: random.categorical(key, logits, shape=1, replace=False))
    assert has_chance(firsts(random.split(KEY, N)), 0.5)


def test_unlikely_classes_are_fair_to_each_other_without_replacement():
    logits = np.array([0, -1e9, -1e9], np.float32)
    draw = fnad.vmap(lambda key: random.categorical(key, logits, shape=2, replace=False))
    assert has_chance(draw(random.split(KEY, N))[:, 1] == 1, 0.5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("p", [1e-4, 0.01])
def test_a_narrow_p_keeps_its_chance(dtype, p):
    assert has_chance(random.bernoulli(KEY, dtype(p), 200_000), float(dtype(p)))


def test_a_tiny_float32_p_is_not_rounded_up():
    key = random.key(13512)
    assert random.uniform(key, 1000, np.float32).min() == 0  # One in 2**23 is.
    assert not random.bernoulli(key, np.float32(1e-20), 1000).any()
    assert random.bernoulli(key, np.float32(1), 1000).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_normals_have_tails(dtype):
    samples = random.normal(KEY, 200_000, dtype).astype(float)
    assert has_chance(abs(samples) > 3.5, 2 * special.ndtr(-3.5))


@pytest.mark.parametrize(
    ("bound", "dtype"), [(1e308, float), (3e38, np.float32), (6e4, np.float16)]
)
def test_uniform_between_bounds_whose_distance_overflows(bound, dtype):
    samples = random.uniform(KEY, 2000, dtype, -bound, bound).astype(float)
    assert stats.kstest(samples / bound, "uniform", (-1, 2)).pvalue > 1e-4


def test_no_draws_from_no_classes():
    assert random.categorical(KEY, np.zeros(0), shape=0, replace=False).shape == (0,)
