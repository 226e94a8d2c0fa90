"""Factorisations, solves and Fourier transforms."""

import numpy as np
import scipy.linalg
from hypothesis import strategies as st

from tests.primitives.table import INEXACT, REAL, Example, array, case, filled_shapes, shapes

stacks = st.sampled_from([(), (2,), (0,), (2, 1)])
sizes = st.integers(1, 4)


def matrices(draw, m=None, n=None):
    m = m or draw(sizes)
    return array(draw, (*draw(stacks), m, n or m), INEXACT, -1, 1)


def separated(draw, m=None, n=None):
    """Its pivots, eigenvalues and singular values are far from zero and from each other."""
    a = matrices(draw, m, n)
    return a / 2 + (3 * np.eye(*a.shape[-2:]) * np.arange(1, a.shape[-1] + 1)).astype(a.dtype)


def right_side(draw, a):
    return array(draw, (*a.shape[:-1], draw(st.integers(0, 3))), a.dtype)


def each(function, signature, *dtypes):
    return np.vectorize(function, signature=signature, otypes=dtypes)


def adjoint(a):
    return a.conj().mT


def lu_factor(a):
    if a.size == 0:
        return a, np.zeros((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    return each(scipy.linalg.lu_factor, "(m,n)->(m,n),(k)", a.dtype, np.int32)(a)


@case("cholesky")
def _(draw):
    return Example([separated(draw)], np.linalg.cholesky)


@case("lu")
def _(draw):
    a = np.flip(separated(draw, draw(sizes), draw(sizes)), -2).copy()
    return Example([a], lu_factor, {"strict": draw(st.booleans())})


@case("qr")
def _(draw):
    a, complete = separated(draw, draw(sizes), draw(sizes)), draw(st.booleans())
    reference = lambda a: list(np.linalg.qr(a, "complete" if complete else "reduced"))
    return Example([a], reference, {"complete": complete})


@case("swap_rows")
def _(draw):
    b, undo = matrices(draw, draw(sizes), draw(sizes)), draw(st.booleans())

    def reference(pivots, b):
        b = b.copy()
        for *at, row in list(np.ndindex(pivots.shape))[:: -1 if undo else 1]:
            pair = [row, pivots[(*at, row)]]
            b[(*at, pair)] = b[(*at, pair[::-1])]
        return b

    return Example(
        [array(draw, b.shape[:-1], "int32", 0, b.shape[-2]), b], reference, {"undo": undo}
    )


@case("triangular_solve")
def _(draw):
    a, flags = separated(draw), {key: draw(st.booleans()) for key in ("lower", "adjoint", "unit")}

    def reference(a, b):
        a = np.tril(a) if flags["lower"] else np.triu(a)
        a = np.where(np.eye(a.shape[-1]) * flags["unit"], 1, a)
        return np.linalg.solve(adjoint(a) if flags["adjoint"] else a, b)

    return Example([a, right_side(draw, a)], reference, flags)


# In these two a matrix and its factors move together: tests/linalg checks those derivatives.
@case("solve")
def _(draw):
    a, flipped = np.flip(separated(draw), -2).copy(), draw(st.booleans())
    reference = lambda a, _, __, b: np.linalg.solve(adjoint(a) if flipped else a, b)
    args = [a, *lu_factor(a), right_side(draw, a)]
    return Example(args, reference, {"adjoint": flipped}, tied=(0, 1, 2))


@case("least_squares")
def _(draw):
    a = separated(draw, draw(sizes), draw(sizes))
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    args = [a, adjoint(vh) / s[..., None, :], adjoint(u), right_side(draw, a)]
    return Example(args, lambda a, _, __, b: np.linalg.pinv(a) @ b, tied=(0, 1, 2))


@case("det")
def _(draw):
    return Example([matrices(draw)], np.linalg.det)


@case("slogdet")
def _(draw):
    return Example([np.flip(separated(draw), -2).copy()], lambda a: list(np.linalg.slogdet(a)))


@case("cofactors")
def _(draw):
    def reference(a, direction=None):
        inverse, volume = np.linalg.inv(a), np.linalg.det(a)[..., None, None]
        if direction is None:
            return volume * inverse.mT
        change = inverse @ direction
        return volume * (np.linalg.trace(change)[..., None, None] * inverse - change @ inverse).mT

    a = separated(draw, draw(st.integers(2, 4))) / 4
    return Example([a, *[array(draw, a.shape, a.dtype)] * draw(st.integers(0, 1))], reference)


@case("eigh")
def _(draw):
    vectors, triangle = draw(st.booleans()), draw(st.sampled_from("LU"))
    reference = lambda a: np.linalg.eigh(a, triangle)[: 1 + vectors]
    a = matrices(draw)
    return Example([a], reference, {"vectors": vectors, "lower": triangle == "L"})


@case("eig")
def _(draw):
    vectors = draw(st.sampled_from(["none", "all", "reordered"]))
    count = 1 if vectors == "none" else 2
    reference = lambda a: [x.astype(np.result_type(a, 1j)) for x in np.linalg.eig(a)[:count]]
    return Example([separated(draw)], reference, {"vectors": vectors})


@case("svd")
def _(draw):
    a = matrices(draw, draw(sizes), draw(sizes))
    a = a.astype(np.promote_types(a.dtype, float))  # In single precision, signs may differ.
    vectors = draw(st.sampled_from(["none", "thin", "full"]))

    def reference(a):
        u, s, vh = np.linalg.svd(a, vectors == "full")
        return [s] if vectors == "none" else [s, u, vh]

    smooth = vectors != "full" or a.shape[-1] == a.shape[-2]
    return Example([a], reference, {"vectors": vectors}, smooth)


@case("expm")
def _(draw):
    def series(a):
        total = identity = np.eye(a.shape[-1], dtype=a.dtype)
        for k in range(40, 0, -1):
            total = identity + a @ total / k
        return total

    return Example([matrices(draw)], series)


@case("length")
def _(draw):
    return Example([array(draw, draw(shapes), REAL, 0.5, 4)], np.sqrt)


@case("fft")
def _(draw):
    kind, shape = draw(st.sampled_from(["fft", "ifft", "rfft", "irfft"])), draw(filled_shapes)
    x = array(draw, shape, REAL if kind == "rfft" else ["complex128"])
    axis = draw(st.integers(0, x.ndim - 1))
    n = max(2 * shape[axis] - draw(st.integers(1, 2)), 1) if kind == "irfft" else shape[axis]
    params = {"n": n, "axis": axis, "norm": draw(st.sampled_from(["backward", "ortho", "forward"]))}
    return Example([x], lambda x: getattr(np.fft, kind)(x, **params), {"kind": kind, **params})
