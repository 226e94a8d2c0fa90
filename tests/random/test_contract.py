"""What all samplers promise: transforms, shapes, dtypes and errors."""

import inspect

import ml_dtypes
import numpy as np
import pytest

import fnad
from fnad import errors, random
from tests.oracles import assert_batches, assert_same
from tests.random import distributions
from tests.random.distributions import CALLS, COV, FAMILIES, INF, P

pytestmark = pytest.mark.filterwarnings("error")

KEY, OTHER_KEY = random.split(random.key(3))

# Compiling takes long, so the default run has one sampler of each kind.
QUICK = {"choice weighted", "gamma", "truncated_normal"}
every_call = pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CALLS],
)


@every_call
def test_jit_is_native_and_gives_the_same_samples(name):
    draw, parameters, _ = CALLS[name]
    assert_same(fnad.jit(draw)(KEY, *parameters), draw(KEY, *parameters), 1e-13)
    assert not fnad.trace(draw, KEY, *parameters).plan().fallbacks


@every_call
def test_vmap_over_keys_and_over_parameters(name):
    draw, parameters, others = CALLS[name]
    for batched in [True] + [False] * len(others), [not others] + [True] * len(others):
        assert_batches(draw, (KEY, *parameters), (OTHER_KEY, *others), batched, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_shapes(name):
    draw, parameters = getattr(random, name), FAMILIES[name].parameters[0]
    assert isinstance(draw(KEY, *parameters), np.generic)
    assert draw(KEY, *parameters, shape=(2, 0)).shape == (2, 0)
    if parameters:
        columns = [np.full((2, 1), parameters[0]), *[np.full(3, p) for p in parameters[1:]]]
        shape = np.broadcast_shapes(*[column.shape for column in columns])
        assert_same(draw(KEY, *columns), draw(KEY, *parameters, shape=shape))
        with pytest.raises(errors.ShapeError, match="needs it to end with"):
            draw(KEY, *columns, shape=1)


@pytest.mark.slow
def test_shapes_of_vectors():
    assert random.dirichlet(KEY, np.ones((4, 3)), (2, 4)).shape == (2, 4, 3)
    assert random.dirichlet(KEY, P, 0).shape == (0, 3)
    assert random.multinomial(KEY, [[3], [50]], np.ones((4, 3))).sum(-1).tolist() == [
        [3] * 4,
        [50] * 4,
    ]
    assert random.multinomial(KEY, 3, P, shape=(0, 3)).shape == (0, 3)
    assert random.multinomial(KEY, 3, [1]).tolist() == [3]
    assert random.multivariate_normal(KEY, np.ones((4, 1, 2)), [COV] * 3).shape == (4, 3, 2)
    assert random.multivariate_normal(KEY, P[:2], COV, 0).shape == (0, 2)
    assert random.orthogonal(KEY, 0).shape == (0, 0)
    assert random.ball(KEY, 3, [1, 2]).shape == (2, 3)


def test_choice_takes_along_an_axis():
    table = np.arange(24).reshape(2, 3, 4)
    positions = random.choice(KEY, 3, (5, 6))
    assert_same(random.choice(KEY, table, (5, 6), axis=-2), table[:, positions])
    assert isinstance(random.choice(KEY, [4, 5]), np.int64)
    assert random.choice(KEY, [], 0).shape == (0,)
    assert sorted(random.choice(KEY, 9, 9, False)) == list(range(9))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_narrow_dtype_rounds_the_same_samples(name):
    draw = lambda **dtype: getattr(random, name)(
        KEY, *FAMILIES[name].parameters[0], shape=5, **dtype
    )
    wide = draw()
    assert wide.dtype == (np.int64 if name in ("geometric", "poisson") else np.float64)
    floats, integers = [np.float32, np.float16, ml_dtypes.bfloat16], [np.int32, np.uint8]
    allowed, refused = (floats, integers) if wide.dtype == float else (integers, floats)
    for dtype in allowed:
        assert_same(draw(dtype=dtype), wide.astype(dtype))
    with pytest.raises(errors.DtypeError, match=name):
        draw(dtype=refused[0])


@pytest.mark.parametrize(
    ("name", "position"),
    [(name, i) for name, family in FAMILIES.items() for i in range(len(family.parameters[0]))],
)
def test_parameters_out_of_range_are_refused(name, position):
    is_location = name in ("triangular", "truncated_normal") or (name, position) == (
        "double_sided_maxwell",
        0,
    )
    for bad in [np.nan] if is_location else [np.nan, -1, INF]:
        parameters = list(FAMILIES[name].parameters[0])
        parameters[position] = bad
        with pytest.raises(errors.InvalidValueError, match=f"of {name}"):
            getattr(random, name)(KEY, *parameters)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.gamma(KEY, 0), errors.InvalidValueError, "positive"),
        (lambda: random.gamma(KEY, 1j), errors.DtypeError, "real"),
        (lambda: random.gamma(0, 1), errors.ArgumentError, "fnad.random.key"),
        (lambda: random.poisson(KEY, 1e19), errors.InvalidValueError, r"from 0 to 9e\+18"),
        (lambda: random.poisson(KEY, 999, 5, np.int8), errors.InvalidValueError, "for int8"),
        (lambda: random.geometric(KEY, 1e-30), errors.InvalidValueError, "for int64"),
        (lambda: random.geometric(KEY, 0), errors.InvalidValueError, r"\(0, 1\]"),
        (lambda: random.binomial(KEY, 2.5, 0.5), errors.InvalidValueError, "whole number"),
        (lambda: random.binomial(KEY, 2**53 + 1, 0.5), errors.InvalidValueError, "whole number"),
        (lambda: random.binomial(KEY, 2, 1.1), errors.InvalidValueError, "from 0 to 1"),
        (lambda: random.multinomial(KEY, 2, [0, 0]), errors.InvalidValueError, "all zero"),
        (lambda: random.multinomial(KEY, 2, P, shape=4), errors.ShapeError, "broadcast"),
        (lambda: random.multinomial(KEY, 2, [1], shape=4), errors.ShapeError, "end with 1"),
        (lambda: random.dirichlet(KEY, 1.0), errors.ShapeError, "last axis"),
        (lambda: random.truncated_normal(KEY, 1, 1), errors.InvalidValueError, "not below"),
        (lambda: random.triangular(KEY, 0, 2, 1), errors.InvalidValueError, "not between"),
        (lambda: random.triangular(KEY, 1, 1, 1), errors.InvalidValueError, "not below"),
        (lambda: random.choice(KEY, 0), errors.InvalidValueError, "empty"),
        (lambda: random.choice(KEY, 2.5), TypeError, "integer"),
        (lambda: random.choice(KEY, 3, 4, False), errors.InvalidValueError, "4 of 3"),
        (lambda: random.choice(KEY, 4, p=P), errors.ShapeError, r"shape \(4,\)"),
        (lambda: random.choice(KEY, 3, p=-P), errors.InvalidValueError, "not negative"),
        (lambda: random.choice(KEY, 2, 2, False, [0, 1]), errors.InvalidValueError, "above zero"),
        (lambda: random.gumbel(KEY, mode="best"), errors.InvalidValueError, "mode"),
        (lambda: random.bits(KEY, (), int), errors.DtypeError, "unsigned"),
        (lambda: random.rademacher(KEY, (), np.uint8), errors.DtypeError, "holds -1"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("cov", "method", "error", "message"),
    [
        (np.eye(3), "cholesky", errors.ShapeError, r"end with \(2, 2\)"),
        (COV, "qr", errors.InvalidValueError, "one of"),
        (np.ones((2, 2)), "cholesky", errors.LinAlgError, "positive definite"),
        (np.tril(COV), "cholesky", errors.InvalidValueError, "symmetric"),
        (COV[::-1] + COV[::-1].T, "eigh", errors.InvalidValueError, "semidefinite"),
        (1 - np.eye(2), "svd", errors.InvalidValueError, "semidefinite"),
        (-COV, "svd", errors.InvalidValueError, "semidefinite"),
    ],
)
def test_a_bad_covariance_is_refused(cov, method, error, message):
    with pytest.raises(error, match=message):
        random.multivariate_normal(KEY, np.zeros(2), cov, method=method)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gamma", "poisson"])
def test_a_traced_parameter_is_checked_only_where_it_is_used(name):
    draw = lambda x: getattr(random, name)(KEY, x) * 1.0
    with pytest.raises(errors.InvalidValueError, match="is nan"):
        fnad.jit(draw)(np.nan)
    guarded = lambda x: fnad.lax.cond(x > 0, draw, lambda x: 0.0, x)
    got = fnad.jit(fnad.vmap(guarded))(np.array([np.nan, 20, -3]))
    assert_same(got, np.array([0, draw(20), 0]))


def test_lists_may_hold_traced_numbers():
    draw = lambda x: random.choice(KEY, [x, 2 * x], 4, p=[x, 1])
    assert_same(fnad.jit(draw)(0.5), draw(0.5))


@pytest.mark.slow
def test_loops_and_implicit_gradients_survive_saving(tmp_path):
    draw = lambda a, key: random.gamma(key, a) * random.poisson(key, 20 * a)
    fnad.trace(draw, 0.7, KEY).save(tmp_path / "draw.fnad")
    loaded = fnad.load(tmp_path / "draw.fnad")
    assert_same(fnad.value_and_grad(loaded)(0.9, KEY), fnad.value_and_grad(draw)(0.9, KEY))


def test_prngkey_is_key():
    assert_same(random.PRNGKey(2**40 + 1), np.array([256, 1], np.uint32))


@pytest.mark.peers
def test_signatures_are_those_of_jax():
    jax = pytest.importorskip("jax")
    # fnad has one generator and one kind of key, and does not shard arrays.
    absent = {"clone", "key_data", "key_dtype", "key_impl", "wrap_key_data"}
    unsupported = lambda name: {"out_sharding"} | ({"dtype"} if name == "key" else set())

    def parameters(function, without=()):
        listed = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in listed if p.name not in without]

    theirs = dict(inspect.getmembers(jax.random, inspect.isfunction))
    assert theirs.keys() - absent == set(random.__all__)
    for name in random.__all__:
        assert parameters(getattr(random, name)) == parameters(theirs[name], unsupported(name))


AS_IN_JAX = [
    *["bits", "cauchy", "choice", "choice both", "choice weighted"],
    *["double_sided_maxwell", "exponential", "geometric", "gumbel", "laplace", "logistic"],
    *["lognormal", "maxwell", "multivariate_normal", "orthogonal", "pareto", "rademacher"],
    *["rayleigh", "triangular", "truncated_normal", "wald", "weibull_min"],
]


@pytest.mark.peers
@pytest.mark.parametrize("name", AS_IN_JAX)
def test_samples_without_rejection_are_those_of_jax(name, monkeypatch):
    jax = pytest.importorskip("jax")
    draw, parameters, _ = CALLS[name]
    got = draw(KEY, *parameters)
    monkeypatch.setattr(distributions, "random", jax.random)
    with jax.enable_x64():
        want = np.asarray(draw(KEY, *parameters))
    np.testing.assert_allclose(got, want, rtol=1e-10)
