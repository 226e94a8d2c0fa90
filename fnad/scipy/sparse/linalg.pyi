"""Sparse solvers. A derivative is one more solve, which reuses any factorisation."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.sparse.linalg import *
from scipy.sparse.linalg import LinearOperator as LinearOperator
from scipy.sparse.linalg import bicgstab as bicgstab
from scipy.sparse.linalg import cg as cg
from scipy.sparse.linalg import cgs as cgs
from scipy.sparse.linalg import eigsh as eigsh
from scipy.sparse.linalg import factorized as factorized
from scipy.sparse.linalg import gcrotmk as gcrotmk
from scipy.sparse.linalg import gmres as gmres
from scipy.sparse.linalg import lgmres as lgmres
from scipy.sparse.linalg import minres as minres
from scipy.sparse.linalg import norm as norm
from scipy.sparse.linalg import spilu as spilu
from scipy.sparse.linalg import splu as splu
from scipy.sparse.linalg import spsolve as spsolve
from scipy.sparse.linalg import spsolve_triangular as spsolve_triangular
from scipy.sparse.linalg import tfqmr as tfqmr
