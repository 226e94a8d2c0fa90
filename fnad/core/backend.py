"""How an array library plugs in. Computation follows the data."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fnad.core.types import PYTHON_SCALARS, Value

if TYPE_CHECKING:
    from fnad.core.primitive import Primitive


class Backend(dict["Primitive", Callable[..., Value]]):
    """Maps each primitive to the function that runs it on one library's arrays."""

    def __init__(self, name: str, xp: Any) -> None:
        self.name, self.xp = name, xp

    def override(self, kernels: Mapping[Primitive, Callable[..., Value]]) -> None:
        """Use these in place of the primitives' own forward rules."""
        self.update(kernels)

    def __missing__(self, primitive: Primitive) -> Callable[..., Value]:
        kernel = self[primitive] = partial(forward_rule(primitive), self.xp)
        return kernel


# Quicker forward rules that serve every backend.
FORWARD_OVERRIDES: dict[Primitive, Callable[..., Value]] = {}


def forward_rule(primitive: Primitive) -> Callable[..., Value]:
    return FORWARD_OVERRIDES.get(primitive, primitive.forward)


HOST = Backend("numpy", np)
# The usual types of the host's values, which are quicker to look up than to test for.
HOST_TYPES = frozenset({np.ndarray, *np.sctypeDict.values(), *PYTHON_SCALARS})

# The backends of other libraries, by the type of their arrays. It stays empty until such an
# array has been seen, so testing it is all that work on the host pays for devices.
DEVICE_BACKENDS: dict[type, Backend] = {}


def is_on_device(x: object) -> bool:
    """Whether `x` is a CuPy array. The first one loads the backend."""
    kind = type(x)
    if kind.__module__ != "cupy":
        return False
    if kind not in DEVICE_BACKENDS:
        load_backend(sys.modules["cupy"])
    return kind in DEVICE_BACKENDS


def load_backend(cupy: Any) -> None:
    if cupy.ndarray not in DEVICE_BACKENDS:
        importlib.import_module("fnad.backends.cupy").backend_for(cupy)
