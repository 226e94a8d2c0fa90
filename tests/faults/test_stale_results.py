"""Edits that reach a jitted function by a roundabout way. `tests/staleness` has the usual ones."""

import threading
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fnad
from fnad import optim

X = np.array([1.0, 2.0, 3.0])


def a_method_chosen_by_name():
    settings = {"dt": 1.0}

    class Solver:
        def step_euler(self, x):
            return x * settings["dt"]

    solver = Solver()
    return lambda x: getattr(solver, "step_" + "euler")(x), lambda: settings.update(dt=2.0)


def a_default_of_getattr_on_a_module():
    module = types.ModuleType("settings")
    return lambda x: x * getattr(module, "rate", 1), lambda: setattr(module, "rate", 2)


def a_redefined_property():
    model = type("Model", (), {"scale": property(lambda _: 1)})()
    return lambda x: x * model.scale, lambda: setattr(type(model), "scale", property(lambda _: 2))


def a_member_of_a_set():
    springs = {spring := type("Spring", (), {"k": 1})()}
    return lambda x: x * sum(each.k for each in springs), lambda: setattr(spring, "k", 2)


def a_singleton():
    class Settings:
        only, rate = None, 1

        def __new__(cls):
            cls.only = cls.only or super().__new__(cls)
            return cls.only

    only = Settings()
    return lambda x: x * Settings().rate, lambda: setattr(only, "rate", 2)


def an_attribute_of_a_function():
    term = lambda x: x
    term.weight, weighted = 1, lambda f, x: f.weight * f(x)
    return lambda x: weighted(term, x), lambda: setattr(term, "weight", 2)


def a_write_by_another_jitted_function():
    state = {"rate": 1.0}
    return lambda x: x * state["rate"], lambda: fnad.jit(lambda x: state.update(rate=2.0))(X)


def a_learning_rate():
    sgd = optim.sgd(rate := np.array(0.1))
    return lambda g: sgd.update(g, sgd.init(g))[0], lambda: rate.fill(0.5)


def a_mask_of_weight_decay():
    adamw = optim.adamw(0.1, weight_decay=1.0, mask=(mask := [True]))
    return lambda x: adamw.update([x], adamw.init([x]), [x])[0][0], lambda: mask.__setitem__(
        0, False
    )


def one_element_of_a_large_array():
    data = np.zeros((10_000, 100))
    return lambda x: x * data[17].sum(), lambda: data.__setitem__((17, 3), 1)


@pytest.mark.parametrize(
    "make",
    [
        a_method_chosen_by_name,
        a_default_of_getattr_on_a_module,
        a_redefined_property,
        a_member_of_a_set,
        a_singleton,
        an_attribute_of_a_function,
        a_write_by_another_jitted_function,
        a_learning_rate,
        a_mask_of_weight_decay,
        one_element_of_a_large_array,
    ],
)
def test_an_edit_is_seen(make):
    f, edit = make()
    before = (compiled := fnad.jit(f))(X)
    edit()
    assert not np.allclose(before, f(X))
    assert_allclose(compiled(X), f(X))


def test_an_edit_by_another_thread_during_the_trace():
    settings = types.SimpleNamespace(rate=1.0)
    editor = threading.Thread(target=setattr, args=(settings, "rate", 2.0))

    @fnad.jit
    def scaled(x):
        y = x * settings.rate
        if not editor.ident:
            editor.start()
            editor.join()
        return y

    scaled(X)
    assert_allclose(scaled(X), 2 * X)


def test_a_counter_without_axes_is_compiled_once():
    step = fnad.jit(lambda count: count + 1, inline=True)
    assert step(step(step(np.zeros((), np.int32)))) == 3
    assert step.cache_info().misses == 1
