"""Rotations. Traced ones need SciPy 1.17 or later."""

import scipy.spatial.transform as _scipy

import fnad.scipy._counterparts.rotations  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "Rotation",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
