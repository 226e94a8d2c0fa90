"""What each name of NumPy's is in `fnad.numpy`, and so in the Array API namespace."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from fnad.numpy import stand_ins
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
    if name in stand_ins.STAND_INS:
        return stand_ins.STAND_INS[name]
    if isinstance(member := vars(np).get(name), type) and member in stand_ins.SCALAR_TYPES:
        return stand_ins.scalar_type(member)
    return _mirrored(name)
