"""The initialisers against the distributions that they promise."""

import numpy as np
import pytest
import scipy.stats

import fnad
from fnad import errors
from fnad.nn import initializers
from tests.oracles import assert_same, check_function

KEY = fnad.random.key(0)
CUT = scipy.stats.truncnorm(-2, 2)


def cut_normal(variance):
    return scipy.stats.truncnorm(-2, 2, scale=np.sqrt(variance) / CUT.std())


def uniform(variance):
    return scipy.stats.uniform(-np.sqrt(3 * variance), 2 * np.sqrt(3 * variance))


# For the shape (5, 20, 80), whose fans are 100 and 400 by default.
@pytest.mark.parametrize(
    ("init", "distribution"),
    [
        (initializers.uniform(3), scipy.stats.uniform(0, 3)),
        (initializers.normal(3), scipy.stats.norm(0, 3)),
        (initializers.truncated_normal(3, lower=-1), scipy.stats.truncnorm(-1, 2, scale=3)),
        (initializers.glorot_normal(), cut_normal(1 / 250)),
        (initializers.glorot_uniform(), uniform(1 / 250)),
        (initializers.he_normal(), cut_normal(2 / 100)),
        (initializers.he_uniform(in_axis=1, out_axis=0), uniform(2 / 1600)),
        (initializers.lecun_normal(batch_axis=0), cut_normal(1 / 20)),
        (initializers.lecun_uniform(), uniform(1 / 100)),
        (initializers.variance_scaling(4, "fan_out", "normal"), scipy.stats.norm(0, 0.1)),
        (initializers.variance_scaling(2, "fan_geo_avg", "uniform"), uniform(0.01)),
    ],
)
def test_samples_fit_their_distribution(init, distribution):
    samples = init(KEY, (5, 20, 80))
    assert (samples.shape, samples.dtype) == ((5, 20, 80), np.float64)
    assert scipy.stats.kstest(samples.ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("distribution", ["normal", "truncated_normal", "uniform"])
def test_complex_samples_have_the_variance_and_no_preferred_angle(distribution):
    z = initializers.variance_scaling(200, "fan_in", distribution)(KEY, (200, 200), np.complex64)
    assert z.dtype == np.complex64
    assert np.mean(abs(z) ** 2) == pytest.approx(1, abs=0.02)
    assert max(abs(z.mean()), abs(np.mean(z**2))) < 0.03


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(("shape", "axis"), [((3, 5), -1), ((5, 3), -1), ((3, 2, 4), 0)])
def test_orthogonal(shape, axis, dtype):
    weight = initializers.orthogonal(2, axis)(KEY, shape, dtype)
    assert weight.shape == shape
    matrix = np.moveaxis(weight, axis, 0).reshape(shape[axis], -1)
    assert_same(np.linalg.svdvals(matrix), np.full(3, 2.0))


def test_orthogonal_prefers_no_sign():
    matrices = fnad.vmap(lambda k: initializers.orthogonal()(k, (2, 2)))(
        fnad.random.split(KEY, 999)
    )
    assert abs(matrices.mean(0)).max() < 0.1


def test_delta_orthogonal_keeps_the_length_of_each_pixel():
    kernel = initializers.delta_orthogonal()(KEY, (3, 3, 2, 4)).transpose(3, 2, 0, 1)
    x = fnad.random.normal(KEY, (1, 2, 4, 4))
    y = fnad.nn.conv2d(x, kernel, padding="same")
    assert_same(np.linalg.norm(y, axis=1), np.linalg.norm(x, axis=1))


def test_constants():
    assert_same(initializers.zeros(None, (2, 3)), np.zeros((2, 3)))
    assert_same(initializers.ones(KEY, (2,), np.int8), np.ones(2, np.int8))
    assert_same(initializers.constant([1, 2], np.float32)(KEY, (3, 2)), np.float32([[1, 2]] * 3))


@pytest.mark.parametrize(
    "make",
    [
        *(initializers.constant, initializers.uniform, initializers.truncated_normal),
        *(initializers.normal, initializers.delta_orthogonal),
        lambda scale, **rest: initializers.variance_scaling(scale, "fan_in", "uniform", **rest),
    ],
)
def test_transforms_and_dtypes(make):
    check_function(lambda scale: make(scale)(KEY, (1, 2, 3)), np.float64(0.5))
    for dtype in "float32", "float16", "bfloat16":
        assert make(np.float64(0.5), dtype=dtype)(KEY, (1, 2, 3)).dtype == dtype
        assert make(0.5)(KEY, (1, 0, 3), dtype).dtype == dtype


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: initializers.he_normal()(KEY, (3,)), errors.ShapeError, r"\(3,\).*bias"),
        (lambda: initializers.he_normal(out_axis=0)(KEY, (3, 3)), errors.ShapeError, "different"),
        (lambda: initializers.normal()(KEY, (3,), int), errors.DtypeError, "int64"),
        (lambda: initializers.normal()(KEY, (-3,)), ValueError, "shape.*-3"),
        (lambda: initializers.normal(-1)(KEY, (3,)), ValueError, "stddev.*-1"),
        (lambda: initializers.normal(KEY, (3,))(KEY, (3,), float), errors.ShapeError, "stddev"),
        (lambda: initializers.variance_scaling(1, "in", "normal"), ValueError, "fan_in.*'in'"),
        (lambda: initializers.variance_scaling(1, "fan_in", "t"), ValueError, "uniform.*'t'"),
        (lambda: initializers.orthogonal()(KEY, (3,)), errors.ShapeError, "two axes"),
        (lambda: initializers.delta_orthogonal()(KEY, (3, 4, 2)), errors.ShapeError, "no more"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
