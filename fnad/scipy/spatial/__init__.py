"""Distances, neighbours and rotations."""

import scipy.spatial as _scipy

import fnad.scipy._counterparts.neighbours  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror
from fnad.scipy.spatial import distance, transform

# fmt: off
__all__ = [
    "KDTree", "cKDTree", "distance", "distance_matrix", "transform",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
