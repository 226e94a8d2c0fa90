"""The whole NumPy namespace, for use inside transforms.

Outside a transform every name does what NumPy's does. Inside one, functions also take lists of
traced values, and the arrays that they make can have traced values written into them.
"""

import importlib as _importlib
from typing import Any as _Any

import numpy as _numpy

from fnad.numpy import _objects
from fnad.numpy.handles import methods as _methods  # noqa: F401
from fnad.numpy.mirror import mirror as _mirror

__all__ = [name for name in _numpy.__all__ if name not in ("core", "f2py")]

_find = _mirror(_numpy, globals())


def __getattr__(name: str) -> _Any:
    if name in ("fft", "linalg", "polynomial", "random"):
        return _importlib.import_module(f"{__name__}.{name}")
    if name in _objects.STAND_INS:
        return _objects.STAND_INS[name]
    if isinstance(member := vars(_numpy).get(name), type) and member in _objects.SCALAR_TYPES:
        return _objects.scalar_type(member)
    return _find(name)


def __dir__() -> list[str]:
    return __all__
