"""The whole NumPy namespace, for use inside transforms.

Outside a transform every name does what NumPy's does. Inside one, functions also take lists of
traced values, and the arrays that they make can have traced values written into them.
"""

import typing as _typing

from fnad.core.libraries import implemented_in as _implemented_in
from fnad.numpy import _names, _operations
from fnad.numpy.handles.array import connect as _connect

_connect(_operations)
_implemented_in(
    numpy="fnad.numpy._functions",
    special="fnad.numpy.scipy_special.ufuncs",
    pandas="fnad.numpy.labelled.frames",
    xarray="fnad.numpy.labelled.datasets",
)

if _typing.TYPE_CHECKING:  # Editors see NumPy's own names and types, and so can report a wrong one.
    from fnad.numpy._listed import *
else:
    __all__ = _names.PUBLIC

    def __getattr__(name):
        member = _names.find(name)
        if name in _names.MIRRORED:  # Others, such as `float32`, depend on the running transform.
            globals()[name] = member
        return member

    def __dir__():
        return __all__
