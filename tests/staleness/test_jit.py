"""jit traces afresh when what a function read has changed, and only then."""

import functools
import gc
import weakref

import numpy as np

import fnad

RATE = 2.0


def scaled(x):
    return RATE * x


def test_a_rebound_global(monkeypatch):
    inner = fnad.jit(lambda x: scaled(x) ** 2)
    f = fnad.jit(fnad.grad(lambda x: inner(x)))
    assert (f(1.0), f(1.0)) == (8, 8)
    monkeypatch.setitem(globals(), "RATE", float("2"))
    assert f(1.0) == 8 and f.cache_info().misses == 1
    monkeypatch.setitem(globals(), "RATE", 3.0)
    assert (f(1.0), inner(1.0)) == (18, 9)


def test_captured_arrays_edited_in_place():
    for size in (3, 100_000):
        w = np.zeros(size)
        f = fnad.jit(lambda x, w=w: (x * w).sum())
        for count in range(1, 4):
            w[count - 1] = 1
            assert f(1.0) == f(1.0) == count


def test_a_known_array_of_an_outer_transform_edited_in_place():
    def outer(x):
        w = fnad.numpy.ones(2)
        f = fnad.jit(lambda y: (y * w).sum())
        first = f(x)
        w[0] = 5
        second = f(x)
        w[1] = x
        return first + second + f(x)

    assert fnad.grad(outer)(1.0) == 2 + 6 + 7


def test_attributes_of_a_static_self():
    class Model:
        scale = 2.0

        @functools.partial(fnad.jit, static_argnums=0)
        def apply(self, x):
            return self.scale * x

    model = Model()
    assert model.apply(1.0) == 2
    model.scale = 3.0
    assert model.apply(1.0) == 3


def test_the_parameters_of_a_graph():
    graph = fnad.trace(np.multiply, np.ones(1), 1.0, trainable_argnums=0)
    f = fnad.jit(lambda x: graph(graph.parameters, x))
    assert f(2.0) == 2
    graph.parameters[0] = 4
    assert f(2.0) == 8


def test_a_cell_that_comes_to_hold_a_traced_value():
    factor = 2.0
    f = fnad.jit(lambda x: factor * x)

    def outer(value):
        nonlocal factor
        factor = value
        return f(3.0)

    assert outer(2.0) == 6
    assert fnad.grad(outer)(2.0) == fnad.grad(outer)(2.0) == 3
    assert outer(4.0) == 12


def test_a_function_with_state_of_its_own_is_traced_once_for_each_signature():
    calls, tables, log = 0, {}, []

    def function(x):
        nonlocal calls
        calls = calls + 1
        log.append(len(log))
        if len(x) not in tables:
            tables[len(x)] = np.arange(len(x))
        return x @ tables[len(x)]

    f, df = fnad.jit(function), fnad.jit(fnad.grad(function))
    for _ in range(3):
        assert (f(np.ones(2)), f(np.ones(3)), df(np.ones(3))[2]) == (1, 3, 2)
    assert calls == 3
    tables[2][1] = 7
    assert f(np.ones(2)) == 7


def test_captured_arrays_go_with_the_jitted_function():
    def make():
        w = np.ones(100_000)
        return fnad.jit(lambda x: (x * w).sum()), weakref.ref(w)

    gc.disable()
    try:
        f, reference = make()
        assert f(1.0) == 100_000
        del f
        assert reference() is None
    finally:
        gc.enable()


def test_what_a_function_in_the_static_part_of_a_node_reads_is_watched():
    settings = {"scale": 2.0}
    scaled = fnad.tree_util.Partial(lambda shift, x: settings["scale"] * x + shift, 1.0)
    apply = fnad.jit(lambda function, x: function(x))
    assert [apply(scaled, 3.0), apply(scaled, 4.0)] == [7.0, 9.0]
    settings["scale"] = 10.0
    assert apply(scaled, 3.0) == 31.0
    assert apply.cache_info().misses == 2
