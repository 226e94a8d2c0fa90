"""What each name of NumPy's is in `fnad.numpy`, and so in the Array API namespace."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from fnad.numpy import _objects
from fnad.numpy.mirror import mirror

PUBLIC = [name for name in np.__all__ if name not in ("core", "f2py")]
# The names that have been mirrored so far. `mirror` takes it for the namespace of `fnad.numpy`.
MIRRORED: dict[str, Any] = {"__name__": "fnad.numpy"}
_mirrored = mirror(np, MIRRORED)


def find(name: str) -> Any:
    if name in MIRRORED:
        return MIRRORED[name]
    if name in ("fft", "linalg", "polynomial", "random"):
        return importlib.import_module(f"fnad.numpy.{name}")
    if name in _objects.STAND_INS:
        return _objects.STAND_INS[name]
    if isinstance(member := vars(np).get(name), type) and member in _objects.SCALAR_TYPES:
        return _objects.scalar_type(member)
    return _mirrored(name)
