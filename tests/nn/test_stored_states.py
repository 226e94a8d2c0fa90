"""Pickles of earlier releases load, and training goes on from them as it did then."""

import pickle

import pytest

import fnad
from fnad import optim
from fnad.optim import _states
from tests.nn.stored_states import OPTIMIZERS, SAMPLES, three_steps
from tests.oracles import assert_same


def sample(name):
    return pickle.loads((SAMPLES / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_continues(name):
    stored = sample(name)
    params, state, _ = stored["run"]
    assert fnad.tree.flatten(state)[1] == fnad.tree.flatten(OPTIMIZERS[name]().init(params))[1]
    assert_same(three_steps(name, *stored["run"]), stored["continued"], rtol=1e-5)


def test_every_kind_of_state_has_a_sample():
    written = b"".join(path.read_bytes() for path in SAMPLES.glob("*.pickle"))
    kinds = [name for name in vars(_states) if name.endswith("State")]
    assert kinds and all(kind.encode() in written for kind in kinds)


@pytest.mark.parametrize(
    "name",
    [
        *("GradientTransformation", "adam", "adamw", "all_finite", "apply_updates", "chain"),
        *("clip_by_global_norm", "global_norm", "sgd", "skip_nonfinite"),
    ],
)
def test_pickled_references_to_the_first_release_resolve(name):
    assert pickle.loads(f"cfnad.optim._optimizers\n{name}\n.".encode()) is getattr(optim, name)
