"""The whole NumPy namespace, for use inside transforms.

Outside a transform every name does what NumPy's does. Inside one, functions also take lists of
traced values, and the arrays that they make can have traced values written into them.
"""

from typing import Any as _Any

from fnad.core.libraries import implemented_in as _implemented_in
from fnad.numpy import _names, _operations
from fnad.numpy.handles.array import connect as _connect

__all__ = _names.PUBLIC

_connect(_operations)
_implemented_in(
    numpy="fnad.numpy._functions",
    special="fnad.numpy.scipy_special.ufuncs",
    pandas="fnad.numpy.labelled.frames",
    xarray="fnad.numpy.labelled.datasets",
)


def __getattr__(name: str) -> _Any:
    member = _names.find(name)
    if name in _names.MIRRORED:  # Others, such as `float32`, depend on the running transform.
        globals()[name] = member
    return member


def __dir__() -> list[str]:
    return __all__
