"""Sparse matrices with traced entries on a known pattern."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.sparse import *
from scipy.sparse import block_array as block_array
from scipy.sparse import block_diag as block_diag
from scipy.sparse import bmat as bmat
from scipy.sparse import bsr_array as bsr_array
from scipy.sparse import bsr_matrix as bsr_matrix
from scipy.sparse import coo_array as coo_array
from scipy.sparse import coo_matrix as coo_matrix
from scipy.sparse import csc_array as csc_array
from scipy.sparse import csc_matrix as csc_matrix
from scipy.sparse import csr_array as csr_array
from scipy.sparse import csr_matrix as csr_matrix
from scipy.sparse import dia_array as dia_array
from scipy.sparse import dia_matrix as dia_matrix
from scipy.sparse import diags as diags
from scipy.sparse import diags_array as diags_array
from scipy.sparse import dok_array as dok_array
from scipy.sparse import dok_matrix as dok_matrix
from scipy.sparse import hstack as hstack
from scipy.sparse import kron as kron
from scipy.sparse import kronsum as kronsum
from scipy.sparse import lil_array as lil_array
from scipy.sparse import lil_matrix as lil_matrix
from fnad.scipy.sparse import linalg as linalg
from scipy.sparse import spdiags as spdiags
from scipy.sparse import tril as tril
from scipy.sparse import triu as triu
from scipy.sparse import vstack as vstack
