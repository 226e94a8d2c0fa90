"""Saved graphs come back whole, and the format stays what it was."""

import collections
import dataclasses
import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
from fnad.core import trees
from fnad.errors import ArgumentError, InvalidProgramError, ShapeError, UnsupportedError
from fnad.graph.saving import version1
from fnad.graph.saving.settings import settings_of
from fnad.numpy.handles.convert import apply
from fnad.transforms.custom.definition import FUNCTIONS
from tests.graph import model
from tests.oracles import assert_same
from tests.primitives.table import load

CASES = load()


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("graphs") / "graph.fnad"

    def reload(graph):
        graph.save(path)
        return fnad.load(path)

    return reload


@pytest.mark.parametrize("source", ["sample", "sample saved again", "fresh"])
def test_the_model_runs_and_differentiates(source, reloaded):
    graph = model.graph() if source == "fresh" else fnad.load(model.SAMPLE)
    graph = graph if source == "sample" else reloaded(graph)
    params, x, activation = model.arguments()
    assert_same(graph.parameters, params)
    got = graph(graph.parameters, x, activation, mode=model.Mode.TEST)
    want = model.predict(params, x, activation, mode=model.Mode.TEST)
    assert_same((got["y"], got["extra"][0]), (want["y"], want["extra"][0]))
    assert got["extra"][1:] == (None, "TEST", 2)
    assert_same(model.gradient(graph, params, x), model.gradient(model.predict, params, x))
    assert str(graph.nodes[0].source).startswith("<model.py>:")
    with pytest.raises(ArgumentError, match="tanh"):
        graph(params, x, np.sin, mode=model.Mode.TEST)


@pytest.mark.parametrize("version", [1, 2])
def test_released_operations_keep_their_names_and_parameters(version):
    """Files name these. To rename one, raise the version and translate the old name on loading."""
    released = json.loads(model.SAMPLE.with_name(f"version{version}_operations.json").read_text())
    for name, parameters in released.items():
        if version == 1 and name in version1.LOOPS:
            continue
        now = settings_of(fnad.registry.primitives[name])
        required = {key for key, setting in now.items() if setting.is_required}
        assert required <= set(parameters) <= set(now), name


TRAIN_ELSEWHERE = """
import json, sys
import numpy as np
import fnad
from fnad.core.primitive import PRIMITIVES

graph = fnad.load(sys.argv[1])
print(json.dumps(list(PRIMITIVES)))
params, x = graph.parameters, np.ones(2)
assert params["layer"].w.dtype.name == "bfloat16" and params["gate"].gain == 2.0
step = fnad.grad(graph)(params, x)
graph.with_parameters(fnad.tree.map(lambda p, g: p - g, params, step)).save(sys.argv[1])
"""


def test_a_process_without_the_source_trains_it_further(tmp_path):
    def loss(params, x):
        w, b = params["layer"]
        body = lambda c, row: (model.halved_gradient(c * row), None)
        return fnad.lax.scan(body, params["gate"].gain, x * w.astype(float) + b)[0]

    layer = model.Layer(np.ones(2, ml_dtypes.bfloat16), np.float64(0.5))
    params, path = {"layer": layer, "gate": model.Gate(2.0)}, tmp_path / "model.fnad"
    fnad.trace(loss, params, np.ones(2), trainable_argnums=0).save(path)
    command = [sys.executable, "-c", TRAIN_ELSEWHERE, path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=100)
    assert done.returncode == 0, done.stderr
    trained = fnad.load(path).parameters
    want = fnad.tree.map(lambda p, g: p - g, params, fnad.grad(loss)(params, np.ones(2)))
    assert type(trained["gate"]) is model.Gate
    assert_same(trained["gate"].gain, float(want["gate"].gain))
    assert_same(trained["layer"], want["layer"])
    assert set(json.loads(done.stdout)) >= set(CASES)


# The parameter of `perform` is Python, so a graph that holds one is refused.
WITH_SETTINGS = {n for n in CASES if settings_of(fnad.registry.primitives[n])} - {"perform"}


@pytest.mark.parametrize("name", sorted(WITH_SETTINGS))
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_the_parameters_of_every_primitive_come_back(name, data, reloaded):
    example, primitive = data.draw(CASES[name]), fnad.registry.primitives[name]
    graph = fnad.trace(lambda *args: apply(primitive, *args, **example.params), *example.args)
    again = reloaded(graph)
    assert_same(again._program(*example.args), graph._program(*example.args))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.broadcast_to(np.int8(3), (2, 2)),
        np.array([np.nan, -0.0, np.inf], np.float16),
        np.array(1 + 2j),
        np.complex64(1j),
        np.zeros((0, 3), complex),
        np.array([True, False]),
        np.uint64(2**64 - 1),
        np.arange(3, dtype=">i4"),
    ],
    ids=repr,
)
def test_arrays_come_back_bit_for_bit(array, reloaded):
    graph = reloaded(fnad.trace(lambda p: (p, array), array, trainable_argnums=0))
    want = array.astype(array.dtype.newbyteorder("="))
    for got in (graph.parameters, graph(graph.parameters)[1]):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def test_parameters_have_readable_names(tmp_path):
    params = {"a.b": 1.0, "a": {"b": 2.0}, "layers": [model.Layer(3.0, 4.0)]}
    fnad.trace(lambda params: 0.0, params, trainable_argnums=0).save(tmp_path / "g")
    tensors = safetensors.numpy.load_file(tmp_path / "g")
    assert (tensors["params.a.b"], tensors["params.a.b_"], tensors["params.layers.0.b"]) == (
        1,
        2,
        4,
    )


def test_odd_pytrees_come_back(reloaded):
    @fnad.tree.register_dataclass
    @dataclasses.dataclass
    class Odd:
        x: object
        fixed: object = dataclasses.field(metadata={"static": True})

    fixed = [b"\0", 1j, -0.0, np.float32(2), np.dtype(int), {"k": (None, 2**70)}]
    tree = collections.defaultdict(None, {(1, "a"): collections.deque([Odd(1.0, fixed)]), 2: True})
    graph = reloaded(fnad.trace(lambda t: t, tree, trainable_argnums=0))
    assert graph.parameters == graph(tree) == tree


def test_stand_ins_and_the_real_classes_both_fit(reloaded, monkeypatch):
    monkeypatch.setattr(trees, "PUT_TOGETHER", {})
    gate = model.Gate(2.0)
    graph = reloaded(fnad.trace(lambda g: g.gain * g.steps, gate, trainable_argnums=0))
    assert type(graph.parameters) is not model.Gate and repr(graph.parameters) == "Gate(gain=2.0)"
    assert graph(graph.parameters) == graph(gate) == 6
    with pytest.raises(ArgumentError, match="static part"):
        graph(model.Gate(2.0, steps=4))


@pytest.mark.parametrize("derivative", [fnad.grad, fnad.jacfwd, fnad.hessian])
def test_transformed_opaque_calls_come_back(derivative, reloaded):
    function, x = fnad.vmap(derivative(lambda x: model.opaque_exp(x, scale=2.0))), np.arange(3.0)
    assert_same(reloaded(fnad.trace(function, x))(x), function(x))


def test_a_missing_opaque_function_is_named(monkeypatch):
    monkeypatch.setattr(FUNCTIONS, "_functions", {})
    with pytest.raises(UnsupportedError, match="sample_exp"):
        fnad.load(model.SAMPLE)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, graph = tmp_path / "g", fnad.trace(np.sin, np.ones(2), trainable_argnums=0)
    graph.save(path)
    path.chmod(0o640)
    old, nested = path.read_bytes(), 1.0
    for _ in range(40):
        nested = [nested]
    with pytest.raises(InvalidProgramError, match=r"cannot be saved.*nesting"):
        fnad.trace(lambda x: x, nested).save(path)
    unnamed = fnad.custom_function(lambda ctx, x: x, opaque=True, out_like=lambda x: x)
    with pytest.raises(UnsupportedError, match="no name"):
        fnad.trace(unnamed, 1.0).save(path)
    edited = graph.with_parameters(np.zeros(2))
    edited.parameters = np.zeros(3)
    with pytest.raises(ShapeError):
        edited.save(path)

    def full_disk(descriptor):
        raise OSError("no space left")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(os, "fsync", full_disk)
        graph.with_parameters(np.zeros(2)).save(path)
    assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]
    mode = path.stat().st_mode
    graph.save(path)
    assert path.stat().st_mode == mode


def test_missing_paths_are_named(tmp_path):
    path = tmp_path / "nowhere" / "g"
    for action in (fnad.load, fnad.trace(np.sin, 1.0).save):
        with pytest.raises(FileNotFoundError, match=r"nowhere[/\\]+g"):
            action(path)
