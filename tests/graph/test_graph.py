"""`fnad.trace`, and calling and reading the result."""

import inspect

import numpy as np
import pytest

import fnad
from fnad.errors import ArgumentError, DtypeError, ShapeError
from tests.graph import model
from tests.oracles import assert_same, unrolled

X = np.linspace(-1, 1, 6).reshape(2, 3)
PARAMS = {"w": np.array([1.0, 2.0, 3.0]), "b": 0.5}


def predict(params, x, scale=1.0, *, kind="tanh"):
    hidden = x @ params["w"] + params["b"]
    return getattr(np, kind)(hidden).sum() * scale


@pytest.fixture(scope="module")
def graph():
    return fnad.trace(predict, PARAMS, X, scale=2.0, kind="sin", trainable_argnums=0)


def test_it_shows_its_inputs_nodes_and_outputs(graph):
    assert [v.name for v in graph.inputs] == ["params['w']", "params['b']", "x", "scale"]
    assert [node.operation for node in graph.nodes] == ["contract", "add", "sin", "sum", "multiply"]
    first = graph.nodes[0]
    assert (first.shape, first.dtype) == ((2,), np.float64)
    assert first.operands == (graph.inputs[2], graph.inputs[0])
    assert first.source == (__file__, predict.__code__.co_firstlineno + 1)
    assert graph.outputs == graph.nodes[-1].results
    assert "hidden = x @" in str(graph) and "%2: float64[2] = sin(%1)" in str(graph)
    assert str(inspect.signature(graph)) == "(params, x, scale, *, kind)"


def test_a_long_graph_has_a_short_repr():
    def long(x):
        for _ in unrolled(300):
            x = np.sin(x)
        return x

    graph = fnad.trace(long, X)
    assert len(repr(graph).splitlines()) < 70 < len(str(graph).splitlines())


def test_shared_work_is_done_once_even_through_jit():
    graph = fnad.trace(lambda x: np.sin(x * 2) + fnad.jit(lambda y: np.sin(y * 2))(x), X)
    assert [node.operation for node in graph.nodes] == ["multiply", "sin", "add"]
    assert len(fnad.trace(lambda x: (x * 0.0, x * -0.0), X).nodes) == 2


def test_it_is_called_like_its_function(graph):
    want = predict(PARAMS, X + 1, 3, kind="sin")
    assert_same(graph(PARAMS, X + 1, 3, kind="sin"), want)
    reordered = dict(reversed(PARAMS.items()))
    assert_same(graph(kind="sin", scale=3.0, x=X + 1, params=reordered), want)


@pytest.mark.parametrize(
    "transform",
    [fnad.jit, fnad.grad, fnad.hessian, lambda f: lambda x: fnad.vmap(f)(np.stack([x, 2 * x]))],
)
def test_it_goes_under_transforms(graph, transform):
    got, want = (
        transform(lambda x, f=f: f(PARAMS, x, 2.0, kind="sin"))(X) for f in (graph, predict)
    )
    assert_same(got, want)


def test_loops_and_custom_rules_survive():
    params, x, _ = model.arguments()
    assert_same(model.gradient(model.graph(), params, x), model.gradient(model.predict, params, x))


@pytest.mark.parametrize(
    ("args", "kind", "error", "text"),
    [
        ((PARAMS, X), "sin", ArgumentError, r"predict\(params, x, scale, kind=\)"),
        ((PARAMS, X, 1.0), "cos", ArgumentError, "needs 'sin' as `kind`"),
        ((PARAMS, X.T, 1.0), "sin", ShapeError, r"float64\[2,3\] as `x`, but got float64\[3,2\]"),
        ((PARAMS, X.astype("f4"), 1.0), "sin", DtypeError, "float32"),
        ((PARAMS, X, 1j), "sin", DtypeError, "complex128"),
        ((PARAMS, X, "one"), "sin", ArgumentError, "as `scale`, but got 'one'"),
        (({"w": X[0]}, X, 1.0), "sin", ArgumentError, r"\['w', 'b'\] as `params`"),
        ((PARAMS, [X], 1.0), "sin", ArgumentError, "as `x`, but got a list"),
    ],
)
def test_arguments_that_do_not_fit(graph, args, kind, error, text):
    with pytest.raises(error, match=text):
        graph(*args, kind=kind)


def test_parameters_and_constants_are_copies():
    w, offset = np.ones(3), np.ones(3)
    graph = fnad.trace(lambda w, x: w * x + offset, w, X[0], trainable_argnums=0)
    other = graph.with_parameters(w)
    w[:] = offset[:] = 7
    assert_same(graph(graph.parameters, X[0]), X[0] + 1)
    assert_same(other.parameters, np.ones(3))
    assert_same(graph.with_parameters(w).parameters, w)
    assert_same(graph.parameters, np.ones(3))
    with pytest.raises(ShapeError):
        graph.with_parameters(X)


def test_trainable_argnums():
    assert fnad.trace(np.add, 1.0, 2.0).parameters == ()
    assert fnad.trace(np.add, 1.0, 2.0, trainable_argnums=(-1, 0)).parameters == (2.0, 1.0)
    for wrong in (2, (0, 0), "x"):
        with pytest.raises(ArgumentError, match="trainable_argnums"):
            fnad.trace(np.add, 1.0, 2.0, trainable_argnums=wrong)


def test_traced_values_are_not_kept(graph):
    with pytest.raises(ArgumentError, match="closes over"):
        fnad.grad(lambda a: fnad.trace(lambda x: a * x, 1.0)(1.0))(1.0)
    with pytest.raises(ArgumentError, match="cannot keep"):
        fnad.grad(graph.with_parameters)(PARAMS)
