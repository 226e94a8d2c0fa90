"""A training state with a little of everything that a checkpoint can hold.

samples/version1.safetensors is `fnad.tree.save(SAMPLE, state())` as version 1 of the format wrote
it. Never write it again: it stands for the files that users have.
"""

import collections
import dataclasses
import enum
import struct
from pathlib import Path

import ml_dtypes
import numpy as np

import fnad

SAMPLE = Path(__file__).with_name("samples") / "version1.safetensors"

Layer = collections.namedtuple("Layer", "w b")
Phase = enum.Enum("Phase", "WARM_UP TRAIN")


@fnad.tree.register_dataclass
@dataclasses.dataclass
class Gate:
    gain: object
    steps: object = dataclasses.field(default=3, metadata={"static": True})


def state():
    layer = Layer(np.arange(6.0).reshape(3, 2).T, np.array([0.5, -2, 3], ml_dtypes.bfloat16))
    params = {"layers": [layer], "gate": Gate(np.array(1 - 2j, np.complex64))}
    return {
        "params": params,
        "optimiser": fnad.optim.adam(0.1).init(params["layers"]),
        "scale": fnad.LossScale(1024.0, growth_interval=10),
        "key": fnad.random.key(7),
        "step": 1200,
        "best": 0.1,
        "notes": collections.OrderedDict(name="run é", done=False, seed=2**100, raw=b"\0"),
        "odd": {(1, "a"): collections.deque([1j]), 2: (None, np.zeros((0, 3), bool))},
    }


def assert_identical(got, want):
    """The same structure, and leaves of the same class, dtype, shape and bits."""
    assert fnad.tree.structure(got) == fnad.tree.structure(want)
    for a, b in zip(fnad.tree.leaves(got), fnad.tree.leaves(want), strict=True):
        assert type(a) is type(b)
        if isinstance(b, np.ndarray | np.generic):
            assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
        elif isinstance(b, float):
            assert struct.pack("d", a) == struct.pack("d", b)
        else:
            assert a == b
