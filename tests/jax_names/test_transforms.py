"""`pure_callback`, the policies of `checkpoint`, and JAX's keywords of the transforms."""

import pickle

import numpy as np
import pytest
import scipy.special

import fnad
from fnad import checkpoint_policies as policies
from fnad import errors, lax
from fnad.ad_checkpoint import checkpoint_name
from tests.oracles import assert_same, check_function, normal

X = normal(3, 4)
both_ways = pytest.mark.parametrize("run", [lambda f: f, fnad.jit], ids=["eager", "jit"])


@both_ways
def test_a_callback_gets_arrays_of_its_own_and_static_values(run):
    def host(pair, *, unit):
        assert [type(x) for x in pair] == [np.ndarray] * 2 and unit == "m"
        pair[0][:] = 0
        return {"total": pair[1] + 1, "count": 3}

    like = {"count": fnad.ShapeDtypeStruct((), "int32"), "total": X}
    x = X.copy()
    got = run(lambda x: (fnad.pure_callback(host, like, (x, x), unit="m"), x + 0))(x)
    assert_same(got, ({"total": X + 1, "count": np.int32(3)}, X))


@both_ways
@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        (None, [[(), (2,)]] * 12),
        ("expand_dims", [[(3, 4), (1, 1, 2)]]),
        ("broadcast_all", [[(3, 4), (3, 4, 2)]]),
    ],
)
def test_a_callback_under_vmap(run, method, shapes):
    seen = []

    def host(x, y):
        seen.append([x.shape, y.shape])
        return x + y.sum(axis=-1)

    function = lambda x: fnad.pure_callback(host, x, x, np.ones(2), vmap_method=method)
    assert_same(run(fnad.vmap(fnad.vmap(function)))(X), X + 2)
    assert seen == shapes


def test_a_callback_has_only_the_derivative_that_it_is_given():
    struve = lambda order, x: fnad.pure_callback(scipy.special.struve, x, order, x)
    for derivative in (fnad.grad, fnad.jacfwd, lambda f: fnad.jit(fnad.grad(f))):
        with pytest.raises(errors.UnsupportedError, match="custom_jvp"):
            derivative(lambda x: struve(0, x))(1.0)
    with_rule = fnad.custom_jvp(lambda x: struve(0, x))
    with_rule.defjvps(lambda t, _, x: t * (2 / np.pi - struve(1, x)))
    check_function(with_rule, X)
    assert_same(with_rule(X), scipy.special.struve(0, X))


@both_ways
@pytest.mark.parametrize(
    ("host", "error"),
    [
        (np.ravel, errors.ShapeError),
        (lambda x: 1j * x, errors.ShapeError),
        (np.linalg.inv, ValueError),
    ],
)
def test_a_callback_that_goes_wrong(run, host, error):
    with pytest.raises(error):
        run(lambda x: fnad.pure_callback(host, x, x))(X)


def layer(x, w):
    hidden = checkpoint_name(np.sin(x @ w), "hidden")
    return np.sin(np.einsum("bi,bj->bij", hidden, hidden)).sum()


@pytest.mark.parametrize(
    ("policy", "products", "sines"),
    [
        (None, 2, 1),
        (policies.nothing_saveable, 2, 1),
        (policies.everything_saveable, 0, 0),
        (policies.dots_saveable, 0, 1),
        (policies.dots_with_no_batch_dims_saveable, 1, 1),
        (policies.save_only_these_names("hidden"), 2, 0),
        (policies.save_any_names_but_these("hidden"), 2, 1),
        (
            policies.save_from_both_policies(
                policies.dots_saveable, policies.save_only_these_names("hidden")
            ),
            0,
            0,
        ),
    ],
)
def test_a_policy_spares_operations_from_being_repeated(policy, products, sines, tmp_path):
    w, function = normal(4, 4), fnad.checkpoint(layer, policy=policy)

    def counts(function):
        listing = str(fnad.trace(fnad.value_and_grad(function), X, w))
        return np.array([listing.count(f"= {name}(") for name in ("contract", "sin")])

    assert list(counts(function) - counts(layer)) == [products, sines]
    fnad.trace(function, X, w).save(tmp_path / "graph")
    for each in (function, fnad.load(tmp_path / "graph")):
        assert_same(fnad.grad(each, (0, 1))(X, w), fnad.grad(layer, (0, 1))(X, w))


def test_a_policy_in_a_loop_and_under_every_transform():
    step = fnad.checkpoint(lambda x, w: (np.tanh(x @ w), None), policy=policies.dots_saveable)
    check_function(lambda x, ws: lax.scan(step, x, ws)[0], X, normal(3, 4, 4), order=2)


def test_keywords():
    jitted = fnad.jit(np.sin, backend="cpu", in_shardings=None, compiler_options=None)
    assert_same(pickle.loads(pickle.dumps(jitted))(X), np.sin(X))
    assert_same(fnad.jit(np.sin, device=fnad.devices("cpu")[0])(X), np.sin(X))
    assert_same(fnad.vmap(lambda: 1.0, 0, 0, "batch", 2)(), np.ones(2))
    blocks = fnad.jacrev(lambda x, n: n * x, (0, 1), allow_int=True)(X[0], 3)
    assert blocks[1] is None
    assert_same(blocks[0], 3 * np.eye(4))
    assert not np.shares_memory(fnad.device_put(X, "cpu", may_alias=False), X)
    assert fnad.eval_shape(np.sum, fnad.ShapeDtypeStruct([2], np.float32)).dtype == np.float32
    for call in (
        lambda: fnad.jit(np.sin, out_shardings="x"),
        lambda: fnad.jit(np.sin, compiler_options={"xla_dump_to": "."}),
        lambda: fnad.random.PRNGKey(0, impl="rbg"),
    ):
        with pytest.raises(errors.UnsupportedError):
            call()
