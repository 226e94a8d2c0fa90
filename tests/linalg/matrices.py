"""Matrices to test on."""

import numpy as np
import pytest

from tests.oracles import normal

slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)
real_and_complex = pytest.mark.parametrize("dtype", [np.float64, np.complex128])
# For rules that are the same for both: complex operands also show a missing conjugate.
mostly_complex = pytest.mark.parametrize("dtype", [slow(np.float64), np.complex128])
four_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, complex])


def square(*stack, n=4, dtype=float):
    """Well-conditioned, and in need of pivoting."""
    return normal(*stack, n, n, dtype=dtype) + np.roll(2 * n**0.5 * np.eye(n, dtype=dtype), 1, 0)


def definite(*stack, n=4, dtype=float):
    """Each triangle stands for a different positive definite matrix."""
    return normal(*stack, n, n, dtype=dtype) + (5 * n**0.5 + 2) * np.eye(n, dtype=dtype)


def of_rank(rank, m, n, dtype=float):
    return normal(m, rank, dtype=dtype) @ normal(rank, n, dtype=dtype, seed=1)
