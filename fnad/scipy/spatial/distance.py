"""Distances between points."""

import scipy.spatial.distance as _scipy

import fnad.scipy._counterparts.distances  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "cdist", "cityblock", "cosine", "euclidean", "minkowski", "pdist", "sqeuclidean", "squareform",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
