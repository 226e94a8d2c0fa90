"""`numpy.linalg`, also taking lists of traced values."""

import typing as _typing

import numpy as _numpy

from fnad.numpy.mirror import mirror as _mirror

if _typing.TYPE_CHECKING:  # Editors see NumPy's own names and types.
    from fnad.numpy._listed.linalg import *
else:
    __all__ = list(_numpy.linalg.__all__)
    __getattr__ = _mirror(_numpy.linalg, globals())
