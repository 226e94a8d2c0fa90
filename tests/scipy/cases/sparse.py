import numpy as np
from scipy import sparse as sp
from scipy.sparse import linalg as sl

ROWS, COLUMNS = np.array([0, 1, 2, 0, 2, 0]), np.array([0, 1, 2, 1, 0, 0])
CONSTANT = sp.csr_array(np.array([[2.0, 0, 1], [0, 3, 0], [-1, 0, 4]]))
FACTORS = sl.splu(CONSTANT.tocsc())
V = np.array([1.0, -2.0, 0.5])


def made(x, kind=sp.csr_array):
    return kind((x, (ROWS, COLUMNS)), shape=(3, 3))


def stiffness(x):
    return sp.diags([-x[:5], 3 + x, -x[:5]], [-1, 0, 1], format="csc")


def assembled_by_element(x):
    k = sp.lil_matrix((7, 7))
    for e in range(6):
        k[e, e] += x[e]
        k[e + 1, e + 1] += x[e]
        k[e, e + 1] -= x[e]
        k[e + 1, e] -= x[e]
    k[0, :] = 0
    k[0, 0] = 1
    return sl.spsolve(k.tocsr(), np.arange(7.0))


def by_blocks(x):
    k, other = sp.lil_array((4, 4)), sp.dok_array((4, 4))
    for e in range(3):
        k[np.ix_([e, e + 1], [e, e + 1])] += x[e] * np.array([[1, -1], [-1, 1]])
        other[e, 3] = x[e + 3]
    k.setdiag(x[:2], 2)
    return (k + other).toarray()


def written(x):
    a = made(x)
    a[0, 1] = x[0] * x[1]
    a *= x[2]
    a.setdiag(x[3:])
    b = CONSTANT.copy()
    b.data = b.data * x[:5]
    c = CONSTANT.copy()
    c.data[1:3] = x[:2]
    a += b
    a.eliminate_zeros()
    return a.toarray(), c @ V


def time_steps(x):
    implicit, u = sl.splu(sp.eye(6, format="csc") + 0.1 * stiffness(x)), np.ones(6)
    for _ in range(20):
        u = implicit.solve(u - 0.01 * (stiffness(x) @ u**2))
    return u


def graph_laplacian(x):
    weights = made(x, sp.csr_matrix)
    degrees = np.asarray(weights.sum(axis=1)).ravel()
    return (sp.diags(degrees) - weights) * V, weights.sum(0).A1, np.array(weights.todense() * 2)


def matrix_free(x):
    product = lambda v: (3 + x) * v + 0.3 * x[0] * np.roll(v, 1)
    return sl.gmres(sl.LinearOperator((6, 6), product), x**2, rtol=1e-13)[0]


def preconditioned(x):
    a = stiffness(x) + sp.eye(6, k=2) * x[0]
    guess = sl.LinearOperator(a.shape, sl.spilu(a.tocsc()).solve)
    return sl.bicgstab(a, np.ones(6), M=guess, rtol=1e-13)[0]


def modes(x):
    values, vectors = sl.eigsh(stiffness(x), 2, sp.diags(1 + x), sigma=0, v0=np.ones(6))
    return values, vectors**2


def dense(*matrices):
    return [a.toarray() for a in matrices]


CASES = [
    lambda x: dense(
        *[made(x, k) for k in (sp.coo_array, sp.csr_array, sp.csc_array, sp.bsr_array)]
    ),
    lambda x: dense(*[made(x, k) for k in (sp.coo_matrix, sp.csr_matrix, sp.csc_matrix)]),
    lambda x: dense(
        *[k(made(x)) for k in (sp.bsr_matrix, sp.dok_matrix, sp.dia_array, sp.coo_array)]
    ),
    lambda x: dense(sp.csr_array((x[:4], [2, 0, 1, 1], [0, 2, 4])), sp.csc_array(np.outer(x, V))),
    lambda x: dense(
        sp.dia_matrix((x.reshape(2, 3), [0, -1]), (3, 3)), sp.spdiags([x, -x], [1, -2], 6, 6)
    ),
    lambda x: dense(
        sp.diags(x), sp.diags_array([x[0], -2, x[1]], offsets=[-1, 0, 1], shape=(4, 4))
    ),
    lambda x: dense(made(x, sp.coo_array).tocsc().todia().tocsr().tolil().tocoo().asformat("csc")),
    lambda x: dense(
        sp.kron(made(x), CONSTANT), sp.kron(np.eye(2), made(x)), sp.kronsum(made(x), CONSTANT)
    ),
    lambda x: dense(
        sp.bmat([[made(x), None], [CONSTANT, made(x).T]]), sp.block_diag([made(x), np.eye(2)])
    ),
    lambda x: dense(
        sp.block_array([[made(x), CONSTANT]]),
        sp.hstack([made(x)] * 2),
        sp.vstack([made(x), CONSTANT]),
    ),
    lambda x: dense(
        made(x) + CONSTANT,
        CONSTANT - 2 * made(x).T,
        -made(x) / x[0],
        x[1] * CONSTANT,
        CONSTANT * x[2],
    ),
    lambda x: dense(
        made(x) @ made(x), CONSTANT.T @ made(x), made(x) * CONSTANT, made(x).multiply(x[:3])
    ),
    lambda x: dense(
        made(x, sp.csr_matrix) * made(x, sp.csc_matrix), made(x, sp.csr_matrix) ** 2, made(x) ** 2
    ),
    lambda x: dense(
        made(x)[1:],
        made(x)[:, [2, 0]],
        made(x)[V > 0][:, :2],
        sp.tril(made(x)),
        sp.triu(made(x), 1),
    ),
    lambda x: dense(
        abs(made(x - 1)),
        made(x, sp.coo_array).sqrt(),
        made(x).power(x[0]),
        (made(x) * 1j).conj().imag,
    ),
    lambda x: [
        made(x) @ V,
        V @ made(x),
        CONSTANT @ x[:3],
        x.reshape(2, 3) @ CONSTANT,
        CONSTANT.dot(x.reshape(3, 2)),
    ],
    lambda x: [
        made(x)[0, 0],
        made(x)[1, 2],
        made(x).diagonal(1),
        made(x).trace(),
        made(x).data,
        made(x) + np.eye(3),
    ],
    lambda x: [
        made(x).sum(),
        made(x).sum(0),
        made(x).mean(axis=1),
        made(x).max(),
        sl.norm(made(x)),
        sl.norm(made(x), 1),
    ],
    assembled_by_element,
    by_blocks,
    written,
    graph_laplacian,
    lambda x: [sl.spsolve(made(x), x[:3]), sl.spsolve(CONSTANT, x.reshape(3, 2))],
    lambda x: sl.spsolve(made(x) * (1 + 2j) + 1j * x[0] * CONSTANT, V),
    lambda x: [
        sl.splu(made(x + 1j * x**2, sp.csc_array)).solve(V + 1j * x[3:], how) for how in "NTH"
    ],
    lambda x: [sl.factorized(stiffness(x))(x), FACTORS.solve(x[:3]), FACTORS.solve(x[3:], "T")],
    lambda x: sl.spsolve_triangular(sp.tril(stiffness(x), format="csr"), x),
    time_steps,
    lambda x: [solver(stiffness(x), x, rtol=1e-13)[0] for solver in (sl.cg, sl.minres)],
    lambda x: [
        solver(made(x), V, rtol=1e-12)[0]
        for solver in (sl.gmres, sl.cgs, sl.lgmres, sl.gcrotmk, sl.tfqmr)
    ],
    lambda x: sl.gmres(made(x + 1j * x[::-1]), V, rtol=1e-13)[0],
    matrix_free,
    preconditioned,
    modes,
    lambda x: sl.eigsh(stiffness(x), 3, which="SA", return_eigenvectors=False),
]
