"""An array library needs only a backend of its own: no file outside this folder names `slate`."""

import sys

import numpy as np
import pytest

import fnad
from fnad.backends import registry
from fnad.core.backend import DEVICE_BACKENDS
from fnad.errors import DeviceError
from tests.devices.third_library.backend import SlateBackend
from tests.devices.third_library.slate import Slate
from tests.oracles import assert_same, normal

W, X = normal(3, 4), normal(5, 3)


@pytest.fixture(autouse=True)
def backend(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    registry.register(backend := SlateBackend())
    yield backend
    del registry.ACCELERATORS[backend.library]
    DEVICE_BACKENDS.pop(Slate, None)


def fetched(tree, slot):
    assert all(type(leaf) is Slate and leaf.slot == slot for leaf in fnad.tree.leaves(tree))
    return fnad.device_get(tree)


def loss(w, x):
    hidden = np.tanh(x @ w + np.arange(4.0))
    hidden[..., 0] += np.mean(x)
    return np.sum(np.where(hidden > 0, hidden**2, 0))


TRANSFORMS = {
    "grad": fnad.value_and_grad(loss, (0, 1)),
    "jvp": lambda w, x: fnad.jvp(loss, (w, x), (w, x)),
    "hessian": fnad.hessian(loss),
    "vmap": fnad.vmap(fnad.grad(loss), (None, 0)),
    "jit": lambda w, x: fnad.jit(fnad.vmap(fnad.grad(loss), (None, 0)))(w, x),
    "grad_of_jit": lambda w, x: fnad.grad(fnad.jit(loss))(w, x),
}


@pytest.mark.parametrize("slot", [0, 1])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_computation_follows_its_arrays(name, slot):
    function = TRANSFORMS[name]
    assert_same(fetched(function(*fnad.device_put((W, X), f"slate:{slot}")), slot), function(W, X))


def test_it_compiles_once_for_each_of_its_devices(backend):
    function = fnad.jit(loss)
    for device in ("slate:1", "cpu", "slate:0", "slate:1"):
        assert_same(fnad.device_get(function(*fnad.device_put((W, X), device))), loss(W, X))
    assert backend.compiled == [1, 0]


def test_its_devices_are_found_by_name():
    assert list(map(str, fnad.devices())) == ["slate:0", "slate:1", "cpu"]
    assert fnad.memory_stats("slate") == {"allocated": 7, "reserved": 10, "cached": 3, "peak": 12}
    with fnad.default_device(fnad.devices("slate")[1]):
        assert_same(fetched(fnad.device_put(X), 1), X)
    assert_same(fetched(fnad.device_put(X, "auto"), 0), X)
    info = fnad.backend_info()
    assert (info["slate"], info["slate_unavailable"]) == ("1.0", None)
    with pytest.raises(DeviceError, match='is "slate:1"'):
        fnad.device_put(X, "slate:2")


def test_moves_among_three_libraries_are_differentiated(stand_in):
    def pipeline(x):
        first = np.sin(fnad.device_put(x, "slate:1"))
        second = fnad.device_put(first, "gpu:1") ** 2
        return np.sum(fnad.device_get(fnad.device_put(second, "slate:0") + 1) * x)

    plain = lambda x: np.sum((np.sin(x) ** 2 + 1) * x)
    for transform in (fnad.grad, fnad.jacfwd, fnad.vmap):
        assert_same(transform(pipeline)(X), transform(plain)(X))


def test_operands_of_two_libraries_are_refused(stand_in):
    w, x = fnad.device_put(W, "slate"), fnad.device_put(X, "gpu")
    for function in (fnad.grad(loss), fnad.jit(loss)):
        with pytest.raises(DeviceError, match=r"slate:0.*gpu:0|gpu:0.*slate:0"):
            function(w, x)
