"""`x.at`, the slices of `lax`, segments and scans give what JAX's do, under every transform."""

import operator

import numpy as np
import pytest

import fnad
from fnad import errors, lax, nn, ops
from tests.oracles import assert_same, cases, check_function, normal

X, ROWS = normal(4, 5), normal(6, 2)
STRAY = np.array([0, 7, -1, 2, -9, 2])
IDS = np.array([2, 0, 2, 5, -1, 0])


def affine(first, second):
    return first[0] * second[0], second[0] * first[1] + second[1]


# Each takes the library, and `at`, which is `x.at` for JAX and `fnad.at(x)` here.
OPERATIONS = {
    "at": [
        (lambda lib, at, x: at(x)[1:3, ::2].set(x[0, :3]), X),
        (lambda lib, at, x, i: at(x)[i].add(x[0]), X, np.array([1, 1, -1])),
        (lambda lib, at, x, i: at(x)[i].subtract(x[0]), X, np.array([1, 1, -1])),
        (lambda lib, at, x, i: at(x)[i, 2].divide(3.0), X, np.array([1, 1, -1])),
        (lambda lib, at, x, i: at(x * x)[i].power(1.5), X, np.array([1, 1, -1])),
        (lambda lib, at, x, i: at(x)[:, i].get(mode="fill", fill_value=2.0), X, STRAY),
        (lambda lib, at, x, i: at(x)[..., None, i].get(mode="clip"), X, STRAY),
        (lambda lib, at, x, i: at(x)[i, i].add(x[0, 0], mode="drop"), X, STRAY),
        (
            lambda lib, at, x, i: at(x)[i].max(0.1, mode="clip", wrap_negative_indices=False),
            X,
            STRAY,
        ),
        (lambda lib, at, x, i: at(x)[i, 1:].set(x[0, 1:], mode="drop"), X, np.int64(4)),
        (lambda lib, at, x, i: at(x)[i].get(mode="fill"), np.arange(4), STRAY),
    ],
    "slices": [
        (lambda lib, at, x, i: lib.lax.dynamic_slice(x, i, (2, 3)), X, np.array([3, -4])),
        (lambda lib, at, x, i: lib.lax.dynamic_slice_in_dim(x, i, 2, 1), X, np.int64(-9)),
        (lambda lib, at, x, i: lib.lax.dynamic_index_in_dim(x, i, 1, False), X, np.uint8(200)),
        (lambda lib, at, x, i: lib.lax.dynamic_update_slice(x, x[:2, :2] ** 2, (i, 1)), X, 9),
        (lambda lib, at, x, i: lib.lax.dynamic_update_slice_in_dim(x, -x[:3], i, 0), X, -2),
        (lambda lib, at, x, i: lib.lax.dynamic_update_index_in_dim(x, x[:, 0], i, 1), X, 2),
    ],
    "selecting": [
        (lambda lib, at, x: lib.lax.select(x > 0, x**2, -x), X),
        (lambda lib, at, x: lib.lax.top_k(x, 3)[0], X),
        (
            lambda lib, at, x: 1.0 * lib.lax.top_k(x, 2, axis=0)[1].astype(int),
            X.round().astype(int),
        ),
    ],
    "scans": [
        (lambda lib, at, x: lib.lax.associative_scan(affine, (x, x + 1), axis=1), X),
        (lambda lib, at, x: lib.lax.associative_scan(operator.matmul, x, True), normal(7, 2, 2)),
        (lambda lib, at, x: lib.lax.associative_scan(operator.add, x), X[:1]),
    ],
    "segments": [
        (lambda lib, at, x, i: lib.ops.segment_sum(x, i, 4), ROWS, IDS),
        (lambda lib, at, x, i: lib.ops.segment_sum(x, i, 4, mode="clip"), ROWS, IDS),
        (lambda lib, at, x, i: lib.ops.segment_prod(x, i, 4), ROWS, IDS),
        (lambda lib, at, x, i: lib.ops.segment_max(x, i, 3)[::2], ROWS, IDS),
        (lambda lib, at, x, i: lib.ops.segment_min(x, i, 4), np.arange(6), IDS),
    ],
    "layers": [
        (lambda lib, at, x: [f(x) for f in (lib.nn.elu, lib.nn.selu, lib.nn.leaky_relu)], X),
        (lambda lib, at, x: [f(x) for f in (lib.nn.tanh, lib.nn.swish, lib.nn.log_sigmoid)], X),
    ],
}


@cases(OPERATIONS)
def test_under_every_transform(case):
    function, *args = case
    check_function(lambda *args: function(fnad, fnad.at, *args), *args)


@pytest.mark.peers
@cases(OPERATIONS)
def test_against_jax(case):
    jax = pytest.importorskip("jax")
    function, *args = case
    with jax.enable_x64():
        want = function(jax, lambda x: x.at, *map(jax.numpy.asarray, args))
    got = fnad.jit(lambda *args: function(fnad, lambda x: x.at, *args))(*args)
    assert_same(got, jax.tree.map(np.asarray, want))


@pytest.mark.peers
def test_attention_with_lengths_and_a_window():
    jax = pytest.importorskip("jax")
    q, k, v = (normal(2, 6, 2, 3, dtype=np.float32, seed=seed) for seed in range(3))
    lengths = np.array([6, 4], np.int32)
    options = {"query_seq_lengths": lengths, "key_value_seq_lengths": lengths}
    for window in (None, 1, (2, 0)):
        want = jax.nn.dot_product_attention(q, k, v, local_window_size=window, **options)
        got = nn.dot_product_attention(q, k, v, local_window_size=window, **options)
        assert_same(got, np.asarray(want))


def test_values_by_loops():
    sums = np.zeros((6, 2))
    for row, i in zip(ROWS, IDS):
        sums[i] += row * (i >= 0)
    assert_same(ops.segment_sum(ROWS, IDS), sums)
    for length in range(9):
        assert_same(lax.associative_scan(np.add, np.arange(length)), np.arange(length).cumsum())
    assert_same(
        lax.top_k(np.array([1, np.nan, 3, 1]), 3), (np.array([np.nan, 3, 1]), np.array([1, 2, 0]))
    )
    assert_same(lax.dynamic_slice(X, (9, -2), (2, 3)), X[2:, 2:])
    assert_same(fnad.at(np.zeros(3))[[0, 0]].apply(np.cos), np.array([np.cos(1), 0, 0]))


def test_results_share_no_memory_with_operands():
    x = X.copy()
    results = [lax.dynamic_slice(x, (0, 0), x.shape), lax.dynamic_update_slice(x, x, (0, 0))]
    results += [fnad.at(x)[1:].get(), lax.associative_scan(operator.iadd, x), *lax.top_k(x, 5)]
    assert not any(np.shares_memory(x, y) for y in results)
    assert_same(x, X)


def test_every_array_in_a_transform_has_at_but_does_not_own_to_it():
    table = np.arange(3.0)

    def function(x):
        assert not hasattr(x, "at") and getattr(x, "at", None) is getattr(table, "at", None) is None
        return table.at[0].set(x[1]) + np.zeros(3).at[2].add(x[0]) + x.at[1].get()

    assert_same(fnad.jit(function)(np.array([4.0, 5.0])), np.array([10.0, 6.0, 11.0]))
    assert_same(fnad.jacrev(function)(np.ones(2)), np.array([[0.0, 2], [0, 1], [1, 1]]))
    assert_same(table, np.arange(3.0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.at[4].set(0), IndexError, "out of bounds"),
        (lambda x: x.at[-1].get(wrap_negative_indices=False), IndexError, "out of bounds"),
        (lambda x: x.at[0].set(0, mode="wrap"), errors.ArgumentError, "mode must be"),
        (lambda x: x.at[0].apply(lambda y: y), errors.ArgumentError, "takes a ufunc"),
        (lambda x: lax.dynamic_slice(x, (0,), (1, 1)), errors.ShapeError, "for each axis"),
        (lambda x: lax.dynamic_slice(x, (0, 0), (5, 1)), errors.ShapeError, "does not fit"),
        (lambda x: lax.dynamic_slice(x, (0, 0.5), (1, 1)), errors.ArgumentError, "an integer"),
        (lambda x: lax.dynamic_update_slice(x > 0, x, (0, 0)), errors.DtypeError, "its dtype"),
        (lambda x: lax.select(x > 0, x, 0.0), errors.ShapeError, "np.where"),
        (lambda x: lax.top_k(x, 6), errors.ShapeError, "6 elements"),
        (lambda x: lax.associative_scan(np.add, (x, x[1:])), errors.ShapeError, "one length"),
        (lambda x: ops.segment_sum(x, x[:, 0].astype(int)), errors.TracedValueError, "num_segm"),
        (lambda x: ops.segment_sum(x, IDS, 2), errors.ShapeError, "does not fit"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        fnad.jit(call)(X)
