"""Sparse matrices with traced entries on a known pattern."""

import scipy.sparse as _scipy

import fnad.scipy._counterparts.sparse.arithmetic
import fnad.scipy._counterparts.sparse.construction
import fnad.scipy._counterparts.sparse.writing  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror
from fnad.scipy.sparse import linalg

# fmt: off
__all__ = [
    "block_array", "block_diag", "bmat", "bsr_array", "bsr_matrix", "coo_array", "coo_matrix",
    "csc_array", "csc_matrix", "csr_array", "csr_matrix", "dia_array", "dia_matrix", "diags",
    "diags_array", "dok_array", "dok_matrix", "hstack", "kron", "kronsum", "lil_array",
    "lil_matrix", "linalg", "spdiags", "tril", "triu", "vstack",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
