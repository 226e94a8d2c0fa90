"""Sparse solvers. A derivative is one more solve, which reuses any factorisation."""

import scipy.sparse.linalg as _scipy

import fnad.scipy._counterparts.sparse.solvers  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "LinearOperator", "bicgstab", "cg", "cgs", "eigsh", "factorized", "gcrotmk", "gmres", "lgmres",
    "minres", "norm", "spilu", "splu", "spsolve", "spsolve_triangular", "tfqmr",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
