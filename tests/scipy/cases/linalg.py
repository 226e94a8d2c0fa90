import numpy as np
import scipy
from scipy import linalg as la

BASE = np.sin(np.arange(9.0) ** 2).reshape(3, 3)
INPUT = np.array([[0.0], [0.5], [1.0]])
# SciPy 1.16 itself takes `s` for `e`, and raises.
CROSS_TERM = {"s": INPUT / 9} if np.lib.NumpyVersion(scipy.__version__) >= "1.17.0" else {}


def square(x):
    return BASE + np.outer(x[:3], x[3:]) + 3 * np.diag(x[:3])


def definite(x):
    return square(x) @ square(x).T


def tall(x):
    return np.vstack([square(x), x[3:]])


def band(x):
    return np.stack([x, -x[::-1], 4 + x, x**2])


CASES = [
    lambda x: [
        la.inv(square(x)),
        la.det(square(x)),
        la.norm(square(x)),
        la.norm(tall(x), 2),
        la.pinv(tall(x)),
    ],
    lambda x: [
        la.solve(square(x), x[:3]),
        la.solve_triangular(square(x), x[3:]),
        la.lu_solve(la.lu_factor(square(x)), BASE),
    ],
    lambda x: [
        la.cho_solve(la.cho_factor(definite(x)), x[:3]),
        la.cholesky(definite(x)),
        la.expm(square(x) / 3),
    ],
    lambda x: [[np.abs(y) for y in la.eigh(definite(x))], la.eigvalsh(square(x), lower=False)],
    lambda x: [
        np.abs(y)
        for y in la.eigh(
            definite(x), 2 * np.eye(3) + np.outer(x[:3], x[:3]), subset_by_index=[0, 1]
        )
    ],
    lambda x: [
        [y**2 for y in la.eigh_tridiagonal(x, x[1:])],
        la.eigvalsh_tridiagonal(x, x[:5], "i", (1, 2)),
    ],
    lambda x: [la.eigvals(square(x)), np.abs(la.eig(square(x))[1])],
    lambda x: [
        la.svd(tall(x), full_matrices=False),
        la.svdvals(tall(x)),
        la.svd(square(x), lapack_driver="gesvd"),
    ],
    lambda x: [
        la.qr(square(x)),
        la.qr(tall(x), mode="economic", pivoting=True),
        la.qr(tall(x), mode="r"),
    ],
    lambda x: [la.lu(tall(x)), la.lstsq(tall(x), x[:4])[0]],
    lambda x: [
        la.solve_banded((1, 2), band(x), x),
        la.solve_banded((1, 1), band(x)[1:] * (1 + 1j), np.outer(x, x[:2])),
    ],
    lambda x: [la.solveh_banded(band(x)[:3], x), la.solveh_banded(band(x)[2:], x, lower=True)],
    lambda x: [la.sqrtm(definite(x)), la.sqrtm(np.eye(3) * 4 + square(x) * 1j)],
    lambda x: la.logm(definite(x) + BASE / 9),
    lambda x: [
        la.solve_continuous_lyapunov(square(x), definite(x)),
        la.solve_discrete_lyapunov(square(x) / 9, np.eye(3)),
    ],
    lambda x: la.solve_sylvester(square(x), np.diag(x[:2]) + 1j, x.reshape(3, 2)),
    lambda x: la.solve_continuous_are(square(x) - 4 * np.eye(3), INPUT * x[0], definite(x), x[1]),
    lambda x: la.solve_discrete_are(
        square(x) / 4, INPUT + x[0], np.diag(x[:3]), x[3:4], **CROSS_TERM
    ),
    lambda x: [
        la.toeplitz(x, x[::-1]),
        la.toeplitz(x * 1j),
        la.hankel(x),
        la.circulant(x),
        la.block_diag(square(x), x),
    ],
]
