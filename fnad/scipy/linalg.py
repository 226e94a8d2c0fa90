"""Dense solvers, factorisations and matrix functions.

On plain arrays they are SciPy's. On traced ones nothing is overwritten, whatever `overwrite_a` and
`overwrite_b` allow, and there is no warning of a singular or ill-conditioned matrix.
"""

import scipy.linalg as _scipy

import fnad.scipy._counterparts.decompositions  # noqa: F401  (It registers its counterparts.)
from fnad.scipy._counterparts.dense import (
    block_diag,
    cho_factor,
    cho_solve,
    cholesky,
    expm,
    lu_factor,
    lu_solve,
    solve,
    solve_triangular,
)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "block_diag", "cho_factor", "cho_solve", "cholesky", "circulant", "det", "eig", "eigh",
    "eigh_tridiagonal", "eigvals", "eigvalsh", "eigvalsh_tridiagonal", "expm", "hankel", "inv",
    "logm", "lstsq", "lu", "lu_factor", "lu_solve", "norm", "pinv", "qr", "solve", "solve_banded",
    "solve_continuous_are", "solve_continuous_lyapunov", "solve_discrete_are",
    "solve_discrete_lyapunov", "solve_sylvester", "solve_triangular", "solveh_banded", "sqrtm",
    "svd", "svdvals", "toeplitz",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
