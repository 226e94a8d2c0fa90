"""Dense solvers, factorisations and matrix functions.

On plain arrays they are SciPy's. On traced ones nothing is overwritten, whatever `overwrite_a` and
`overwrite_b` allow, and there is no warning of a singular or ill-conditioned matrix.
"""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.linalg import *
from scipy.linalg import block_diag as block_diag
from scipy.linalg import cho_factor as cho_factor
from scipy.linalg import cho_solve as cho_solve
from scipy.linalg import cholesky as cholesky
from scipy.linalg import circulant as circulant
from scipy.linalg import det as det
from scipy.linalg import eig as eig
from scipy.linalg import eigh as eigh
from scipy.linalg import eigh_tridiagonal as eigh_tridiagonal
from scipy.linalg import eigvals as eigvals
from scipy.linalg import eigvalsh as eigvalsh
from scipy.linalg import eigvalsh_tridiagonal as eigvalsh_tridiagonal
from scipy.linalg import expm as expm
from scipy.linalg import hankel as hankel
from scipy.linalg import inv as inv
from scipy.linalg import logm as logm
from scipy.linalg import lstsq as lstsq
from scipy.linalg import lu as lu
from scipy.linalg import lu_factor as lu_factor
from scipy.linalg import lu_solve as lu_solve
from scipy.linalg import norm as norm
from scipy.linalg import pinv as pinv
from scipy.linalg import qr as qr
from scipy.linalg import solve as solve
from scipy.linalg import solve_banded as solve_banded
from scipy.linalg import solve_continuous_are as solve_continuous_are
from scipy.linalg import solve_continuous_lyapunov as solve_continuous_lyapunov
from scipy.linalg import solve_discrete_are as solve_discrete_are
from scipy.linalg import solve_discrete_lyapunov as solve_discrete_lyapunov
from scipy.linalg import solve_sylvester as solve_sylvester
from scipy.linalg import solve_triangular as solve_triangular
from scipy.linalg import solveh_banded as solveh_banded
from scipy.linalg import sqrtm as sqrtm
from scipy.linalg import svd as svd
from scipy.linalg import svdvals as svdvals
from scipy.linalg import toeplitz as toeplitz
