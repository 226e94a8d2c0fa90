"""An error names the leaf or the line, and a cure that the user has not tried."""

import math
import re

import numpy as np
import pytest

import fnad
from fnad import lax
from fnad.errors import FnadError
from tests.oracles import without_source

X = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("call", "leaf"),
    [
        (lambda: fnad.grad(lambda p: 1.0)({"w": X, "to": {"ids": np.arange(3)}}), "['to']['ids']"),
        (lambda: fnad.jit(lambda b: 1)({"id": np.array(["a"])}), "<U1 as `args[0]['id']`"),
        (lambda: fnad.jit(lambda x: {"u": {1}})(X), "`result['u']`"),
        (lambda: fnad.vmap(lambda p: p["a"])({"a": X, "b": X[:2]}), "`args[0]['b']` has 2"),
        (lambda: fnad.vjp(lambda x: {"u": x}, X)[1]({"u": X[:2]}), "`result['u']`"),
        (lambda: fnad.jvp(lambda p: 1.0, ([{"a": 1.0}],), ([{"b": 1.0}],)), "`tangents[0][0]`"),
        (lambda: lax.scan(lambda c, x: (c, x), {"n": "s"}, X), "`carry['n']`"),
        (lambda: fnad.tree.map(max, {"a": [1, 2]}, {"a": [1]}), "`rest[0]['a']` is a list of len"),
    ],
)
def test_an_error_about_a_pytree_names_the_leaf(call, leaf):
    with pytest.raises(FnadError, match=re.escape(leaf)):
        call()


def bad_index(x):
    return x[x.argmax() + 1]


def bad_root(x):
    return math.sqrt(-x[0])


def bad_factor(x):
    return np.linalg.cholesky(-x[0] * np.eye(12))


def bad_eigenvalues(x):
    return np.linalg.eigvals(np.diag(x) * np.inf)


@pytest.mark.parametrize("f", [bad_index, bad_root, bad_factor, bad_eigenvalues])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_an_error_from_compiled_code_shows_the_line_once(f, in_a_loop):
    compiled = fnad.jit(lambda x: lax.map(f, np.stack([x, x])) if in_a_loop else f(x))
    with pytest.raises((IndexError, ValueError)) as caught:
        compiled(X)
    places = re.findall(r"test_messages.py:(\d+)", str(caught.value))
    assert places == [str(f.__code__.co_firstlineno + 1)]


@pytest.mark.parametrize(
    ("transform", "cure"), [(fnad.jit, "static_argnums"), (fnad.vmap, "in_axes")]
)
def test_the_way_to_make_a_value_known_is_that_of_the_transform(transform, cure):
    with pytest.raises(FnadError, match=cure):
        transform(without_source(lambda x: x if x.sum() > 0 else -x))(X)


@pytest.mark.parametrize("module", [np, fnad.numpy])
def test_only_code_without_fnad_numpy_is_told_to_import_it(module):
    convert = eval("lambda x: numpy.asarray(x).sum()", {"numpy": np, "np": module})
    with pytest.raises(FnadError) as caught:
        fnad.grad(convert)(X)
    assert ("import fnad.numpy" in str(caught.value)) == (module is np)
