"""A checkpoint comes back bit for bit, or is refused with an error that says where and why."""

import collections
import copy
import functools
import hashlib
import json
import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
from fnad.errors import (
    ArgumentError,
    DtypeError,
    InvalidProgramError,
    InvalidValueError,
    ShapeError,
    TracedValueError,
    UnsupportedError,
)
from tests.devices import standin
from tests.graph.test_bad_files import places
from tests.tree import training
from tests.tree.state import SAMPLE, Gate, Layer, Phase, assert_identical, state

INTEGERS = [f"{kind}{size}" for size in (1, 2, 4, 8) for kind in "iu"]
DTYPES = list(map(np.dtype, ["?", *INTEGERS, *"efdFD", ml_dtypes.bfloat16]))
often = settings(max_examples=settings().max_examples * 6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints") / "state.safetensors"


def reloaded(path, tree, **options):
    fnad.tree.save(path, tree)
    return fnad.tree.load(path, **options)


def blank(tree):
    return fnad.tree.map(lambda x: x * False if hasattr(x, "dtype") else type(x)(), tree)


def test_the_sample_of_version_1_loads():
    assert_identical(fnad.tree.load(SAMPLE), state())
    assert_identical(fnad.tree.load(str(SAMPLE), like=blank(state())), state())


def test_version_1_is_still_what_is_written(path):
    fnad.tree.save(path, state())
    assert path.read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_bits_of_any_dtype_come_back(path, dtype):
    noise = np.random.default_rng(0).integers(2 if dtype.kind == "b" else 256, size=(24, 16))
    x = noise.astype(np.uint8).view(dtype)[:, 0].reshape(2, 3, 4)
    tree = [x, x[::-1, 1], x[0, 0, 0], x[0, 0, 0, ...], x[:, :0], np.broadcast_to(x[0, 0], (2, 4))]
    for like in (None, tree):
        got = reloaded(path, tree, like=like)
        assert_identical(got, tree)
        assert all(a.flags.writeable and a.flags.aligned for a in got if type(a) is np.ndarray)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (0, 2, 1)])
def test_the_layout_in_memory_comes_back(path, axes):
    x = (np.arange(24) * (1 + 1j)).reshape(2, 3, 4).transpose(axes)
    got = reloaded(path, x)
    assert got.strides == x.strides and np.array_equal(got, x)


def test_big_endian_and_mapped_arrays_come_back_as_usual_ones(path, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3.0))
    tree = [np.array([1, 258], ">i4"), np.array([1j], ">c16"), np.load(tmp_path / "x.npy", "r")]
    want = [np.array([1, 258], "i4"), np.array([1j]), np.arange(3.0)]
    assert_identical(reloaded(path, tree, like=tree), want)


LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.floats(width=32).map(np.float32),
    st.lists(st.integers(0, 9)).map(np.array),
)
KEYS = st.text(st.characters(), max_size=3) | st.sampled_from([0, "0", "a.b", "__metadata__"])


def containers(parts):
    lists, dicts = st.lists(parts, max_size=3), st.dictionaries(KEYS, parts, max_size=3)
    named = st.builds(Layer, parts, parts) | st.builds(Gate, parts)
    return lists | lists.map(tuple) | dicts | dicts.map(collections.OrderedDict) | named


@often
@given(st.recursive(LEAVES, containers, max_leaves=8))
def test_any_pytree_comes_back(path, tree):
    assert_identical(reloaded(path, tree), tree)
    assert_identical(fnad.tree.load(path, like=tree), tree)


def test_a_numpy_generator_resumes_from_its_state(path):
    rng, resumed = np.random.default_rng(3), np.random.default_rng()
    resumed.bit_generator.state = reloaded(path, rng.bit_generator.state)
    assert rng.random() == resumed.random()


def test_loaded_arrays_are_their_own(path):
    x = np.zeros(3)
    first, second = reloaded(path, [x, x])
    first += 1
    fnad.tree.save(path, np.ones(9))
    assert first.tolist() == [1, 1, 1] and not second.any()


def test_like_may_be_a_result_of_eval_shape(path):
    saved = training.trained(training.start(), 1)
    assert_identical(reloaded(path, saved, like=fnad.eval_shape(training.start)), saved)


def test_like_gives_the_containers(path):
    saved = collections.defaultdict(list, a=1, b=collections.deque([2], 5))
    like = collections.defaultdict(set, b=collections.deque([0], 7), a=0)
    got = reloaded(path, saved, like=like)
    assert got == saved and list(got) == ["b", "a"]
    assert (got.default_factory, got["b"].maxlen) == (set, 7)


def test_a_python_number_stands_for_any_scalar(path):
    saved = [np.int32(5), np.array(0.5, "f4"), 0.25]
    assert_identical(reloaded(path, saved, like=[0, np.inf, 0]), saved)


def test_code_is_taken_from_like(path):
    def tree(gain):
        static = [functools.partial(lambda x: x), object()]
        return [Gate(gain, static), np.tanh, fnad.jit(np.sum), {Phase.TRAIN: Phase.WARM_UP}]

    saved, like = tree(2.0), tree(0.0)
    got = reloaded(path, saved, like=like)
    assert got == [Gate(2.0, like[0].steps), *like[1:]]
    names = "'Phase.TRAIN', Phase.WARM_UP, sum, tanh, tests.tree.state.Gate"
    with pytest.warns(UserWarning, match=f"stand-ins for {names}") as caught:
        got = fnad.tree.load(path)
    assert got[0].gain == 2.0 and got[1] == "tanh" and caught[0].filename == __file__
    assert reloaded(path, got, like=like)[0] == Gate(2.0, like[0].steps)


def test_a_module_that_the_file_names_is_not_imported(path, monkeypatch):
    path.with_name("onlooker.py").touch()
    monkeypatch.syspath_prepend(path.parent)
    pair = collections.namedtuple("Pair", "a b", module="onlooker")
    with pytest.warns(UserWarning, match=r"onlooker\.Pair"):
        assert reloaded(path, pair(1, 2)).b == 2
    assert "onlooker" not in sys.modules


W = np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    ("like", "error", "text"),
    [
        ({"w": Layer(W.T, 0)}, ShapeError, "float32[2,3] where `like['w'].w` is float32[3,2]"),
        ({"w": Layer(W.astype(float), 0)}, DtypeError, "`like['w'].w` is float64[2,3]"),
        ({"w": Layer(0.0, 0)}, ShapeError, "`like['w'].w` is float64[]"),
        ({"w": Layer(W, np.int8(0))}, DtypeError, "int64[] where `like['w'].b` is int8[]"),
        ({"w": Layer(W, "0")}, ArgumentError, "`like['w'].b` is '0'"),
        ({"w": Layer(None, 0)}, ArgumentError, "a single value where `like['w'].w` is None"),
        ({"w": (W, 0)}, ArgumentError, "a Layer of ['w', 'b'] where `like['w']` is a tuple"),
        ({"w": Layer(W, 0), "v": W}, ArgumentError, "nothing for `like['v']`"),
        ({}, ArgumentError, "something for `like['w']`"),
    ],
)
def test_a_mismatch_names_the_leaf(path, like, error, text):
    with pytest.raises(error, match=rf"state\.safetensors does not fit.*{re.escape(text)}"):
        reloaded(path, {"w": Layer(W, 7)}, like=like)


@pytest.mark.parametrize(
    ("saved", "like", "text"),
    [
        (fnad.LossScale(factor=2), fnad.LossScale(factor=4), r"2000, 2\.0.*2000, 4\.0"),
        (Gate(1.0, np.tanh), Gate(1.0, np.sin), "tanh.*sin"),
        (Phase.TRAIN, Phase.WARM_UP, "TRAIN.*WARM_UP"),
    ],
)
def test_other_settings_are_a_mismatch(path, saved, like, text):
    with pytest.raises(ArgumentError, match=text):
        reloaded(path, [saved], like=[like])


@pytest.mark.parametrize(
    "leaf",
    [
        np.random.default_rng(0),
        np.random.default_rng(0).normal,
        functools.partial(np.add, W),
        np.ma.masked_array([1.0], [True]),
        np.array(["a"]),
        np.array([None]),
        np.datetime64("2020"),
        {1, 2},
        fnad.eval_shape(np.sin, W),
    ],
    ids=lambda leaf: type(leaf).__name__,
)
def test_a_leaf_that_would_not_come_back_is_refused(path, leaf):
    fnad.tree.save(path, 1)
    with pytest.raises(UnsupportedError, match=re.escape("`tree['a'][1]` cannot be saved")):
        fnad.tree.save(path, {"a": [W, leaf]})
    assert fnad.tree.load(path) == 1


def test_other_mistakes_in_saving(path):
    for transform in (fnad.jit, fnad.grad):
        with pytest.raises(TracedValueError, match=r"`tree\[0\]`.*outside the transform"):
            transform(lambda x: fnad.tree.save(path, [x]))(1.0)
    with pytest.raises(ArgumentError, match="must be a path, not a dict"):
        fnad.tree.save({"w": W}, path)
    with pytest.raises(InvalidValueError, match="32 levels of nesting"):
        fnad.tree.save(path, functools.reduce(lambda tree, _: [tree], range(40), W))


def test_arrays_go_to_the_devices_of_like(path):
    with standin.installed() as cupy:
        want = {"w": np.arange(6.0).reshape(2, 3).T, "t": np.array(2.0), "host": W, "step": 3}
        saved = want | fnad.device_put({"w": want["w"], "t": want["t"]}, "gpu")
        assert_identical(reloaded(path, saved), want)
        got = fnad.tree.load(path, like=saved)
        assert list(map(type, got.values())) == [cupy.ndarray, cupy.ndarray, np.ndarray, int]
        assert np.array_equal(got["w"].get(), want["w"]) and got["t"].get() == 2


def test_a_run_resumed_by_another_process_is_bit_identical(tmp_path):
    path, halfway = tmp_path / "run.safetensors", training.trained(training.start(), 3)
    fnad.tree.save(path, halfway)
    command = [sys.executable, "-m", "tests.tree.training", path, "4"]
    elsewhere = {"cwd": SAMPLE.parents[3], "env": os.environ | {"PYTHONHASHSEED": "random"}}
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, **elsewhere)
    assert done.returncode == 0, done.stderr
    resumed = fnad.tree.load(path, like=halfway)
    assert_identical(resumed, training.trained(training.start(), 7))
    assert resumed["step"] == 7 and not np.array_equal(resumed["w"], halfway["w"])


def test_other_tools_read_the_tensors_by_name():
    tensors = safetensors.numpy.load_file(SAMPLE)
    assert tensors["params.layers.0.w"].tolist() == [[0, 2, 4], [1, 3, 5]]
    assert tensors["params.gate.gain"].tolist() == [1, -2]
    assert {"optimiser.mean_square.0.b", "scale.value", "key"} < tensors.keys()


@pytest.mark.peers
def test_arrays_go_to_and_from_the_peers(path):
    import jax.numpy as jnp
    import safetensors.torch
    import torch

    tree = {"a": jnp.arange(3, dtype=jnp.bfloat16), "b": torch.ones(2, 3).T}
    want = {"a": np.arange(3).astype(ml_dtypes.bfloat16), "b": np.ones((3, 2), "f4")}
    assert_identical(reloaded(path, tree, like=want), want)
    assert torch.equal(safetensors.torch.load_file(path)["a"], torch.arange(3).bfloat16())


# Bad files.

BYTES = SAMPLE.read_bytes()
with safetensors.safe_open(SAMPLE, "numpy") as file:
    METADATA, TENSORS = file.metadata(), safetensors.numpy.load_file(SAMPLE)
DOCUMENT = json.loads(METADATA["checkpoint"])


def load_document(path, document, **metadata):
    """Load a file that safetensors has written, with the checksum that the manual describes."""
    text = json.dumps(document)
    digest = hashlib.sha256(text.encode())
    for name, x in sorted(TENSORS.items()):
        digest.update(json.dumps([name, x.dtype.name, *x.shape]).encode() + x.tobytes())
    fields = {"checkpoint": text, "sha256": digest.hexdigest()}
    safetensors.numpy.save_file(TENSORS, path, METADATA | fields | metadata)
    return fnad.tree.load(path)


def test_a_file_written_as_the_manual_says_loads(path):
    assert_identical(load_document(path, DOCUMENT), state())


@often
@given(st.integers(0, 8 * len(BYTES) - 1) | st.integers(-1600, 127))
def test_a_flipped_bit(path, bit):
    damaged = bytearray(BYTES)
    damaged[bit // 8] ^= 1 << bit % 8
    path.write_bytes(damaged)
    with pytest.raises(InvalidValueError, match=r"state\.safetensors cannot be loaded"):
        fnad.tree.load(path)


@given(st.integers(-40, len(BYTES) - 1).map(lambda size: BYTES[:size]) | st.binary())
def test_truncated_or_random_bytes(path, content):
    path.write_bytes(content)
    with pytest.raises(InvalidValueError, match="truncated"):
        fnad.tree.load(path)


def test_files_of_other_kinds(path):
    with pytest.raises(InvalidValueError, match=r"version 2.*upgrade fnad"):
        load_document(path, DOCUMENT, version="2")
    with pytest.raises(InvalidProgramError, match=r"no fnad graph.*fnad\.tree\.load"):
        fnad.load(SAMPLE)
    fnad.trace(np.sin, 1.0).save(path)
    with pytest.raises(InvalidValueError, match=r"no fnad checkpoint.*fnad\.load"):
        fnad.tree.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        fnad.tree.load(path.with_name("absent"))


PLACES, PARTS = zip(*places(DOCUMENT))


@pytest.mark.filterwarnings("ignore:.*stand-ins")
@often
@given(st.sampled_from(PLACES), st.sampled_from([*PARTS, -1, 0.5, 2**63, "", {}]))
def test_a_mutated_document_is_refused_or_is_a_pytree(path, place, value):
    document = copy.deepcopy(DOCUMENT)
    functools.reduce(lambda owner, step: owner[step], place[:-1], document)[place[-1]] = value
    try:
        tree = load_document(path, document)
    except InvalidValueError:
        return
    assert_identical(reloaded(path, tree, like=tree), tree)
