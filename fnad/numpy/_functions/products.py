"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.lengths import may_equal, may_match
from fnad.core.types import broadcast_shapes
from fnad.numpy._functions.einsum import contract_pair
from fnad.numpy._functions.reductions import sum as total
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, shape_of
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import implements_ufunc, promote
from fnad.primitives.contraction import MATMUL_SPECS, contract, unused_labels


def in_common_dtype(*operands: ArrayLike) -> list[ArrayLike]:
    """The operands in their common dtype. Products treat Python numbers as arrays."""
    arrays = list(map(as_array, operands))
    is_uniform = len(arrays) == 2 and arrays[0].dtype == arrays[1].dtype
    return arrays if is_uniform else promote(*arrays)


def _require_aligned(name: str, a: ArrayLike, b: ArrayLike) -> None:
    if not (a.ndim and b.ndim) or not may_equal(shape_of(a)[-1], shape_of(b)[-min(2, b.ndim)]):
        raise ShapeError(f"{name}: shapes {shape_of(a)} and {shape_of(b)} are not aligned")


def matmul(x1: ArrayLike, x2: ArrayLike) -> ArrayLike:
    a, b = in_common_dtype(x1, x2)
    of_a, of_b = shape_of(a), shape_of(b)
    if (spec := MATMUL_SPECS.get((len(of_a), len(of_b)))) and may_equal(of_a[-1], of_b[0]):
        return apply(contract, a, b, spec=spec)
    _require_aligned("matmul", a, b)
    batch = unused_labels("ijk", len(broadcast_shapes(of_a[:-2], of_b[:-2])))
    left = batch[len(batch) + 2 - a.ndim :] + "ij" if a.ndim > 1 else "j"
    right = batch[len(batch) + 2 - b.ndim :] + "jk" if b.ndim > 1 else "j"
    out = batch + "i" * (a.ndim > 1) + "k" * (b.ndim > 1)
    return apply(lambda x, y: contract_pair((x, left), (y, right), out), a, b)


def _vecdot(x1: ArrayLike, x2: ArrayLike) -> ArrayLike:
    a, b = in_common_dtype(x1, x2)
    if not (a.ndim and b.ndim) or not may_equal(shape_of(a)[-1], shape_of(b)[-1]):
        raise ShapeError(f"vecdot: shapes {shape_of(a)} and {shape_of(b)} are not aligned")
    labels = unused_labels("", len(broadcast_shapes(shape_of(a), shape_of(b))))
    left, right = labels[-a.ndim :], labels[-b.ndim :]
    return apply(lambda x, y: contract_pair((x, left), (y, right), labels[:-1]), a.conj(), b)


def _of_ranks(name: str, operands: tuple[ArrayLike, ...], ranks: tuple[int, ...]) -> list[Any]:
    arrays = list(map(as_array, operands))
    if any(x.ndim < least for x, least in zip(arrays, ranks)):
        raise ShapeError(f"{name}: too few dimensions in {[x.shape for x in arrays]}")
    return arrays


def _matvec(x1: ArrayLike, x2: ArrayLike) -> ArrayLike:
    a, b = _of_ranks("matvec", (x1, x2), (2, 1))
    return matmul(a, b[..., None])[..., 0]


def _vecmat(x1: ArrayLike, x2: ArrayLike) -> ArrayLike:
    a, b = _of_ranks("vecmat", (x1, x2), (1, 2))
    return matmul(a.conj()[..., None, :], b)[..., 0, :]


def _generalised(name: str, product: Callable[..., Any]) -> None:
    """Register a ufunc that works on the last axes of its operands, or on those that it is told."""

    def call(
        *operands: ArrayLike, axes: Any = None, axis: int | None = None, keepdims: bool = False
    ) -> ArrayLike:
        if axes is None and axis is None and not keepdims:
            return product(*operands)
        arrays = list(map(as_array, operands))
        if product is not _vecdot and (axis is not None or keepdims):
            raise ArgumentError(f"{name} takes `axes`, but neither `axis` nor `keepdims`")
        if axes is None:
            axes = [-1 if axis is None else axis] * (2 + keepdims)
        cores = [np.ravel(core).astype(int).tolist() for core in axes]
        result = product(
            *[traced_np.moveaxis(x, c, range(-len(c), 0)) for x, c in zip(arrays, cores)]
        )
        result = as_array(result)[..., None] if keepdims else as_array(result)
        places = cores[2] if len(cores) > 2 else []
        return traced_np.moveaxis(result, range(-len(places), 0), places)[()]

    implements_ufunc(getattr(np, name))(call)


_generalised("matmul", matmul)
_generalised("vecdot", _vecdot)
_generalised("matvec", _matvec)
_generalised("vecmat", _vecmat)


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> ArrayLike:
    a, b = in_common_dtype(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    _require_aligned("dot", a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ArrayLike:
    a, b = in_common_dtype(a, b)
    if not np.iterable(axes):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = (normalize_axis_tuple(side, x.ndim) for side, x in zip(axes, (a, b), strict=True))
    if not may_match([shape_of(a)[i] for i in of_a], [shape_of(b)[i] for i in of_b]):
        raise ShapeError(
            f"shape-mismatch for sum: axes {of_a} of {shape_of(a)}, {of_b} of {shape_of(b)}"
        )
    labels = unused_labels("", a.ndim + b.ndim)
    left, shared = labels[: a.ndim], dict(zip(of_b, of_a))
    right = "".join(labels[shared.get(axis, a.ndim + axis)] for axis in range(b.ndim))
    out = "".join(label for label in left + right if (label in left) != (label in right))
    return apply(contract, a, b, spec=f"{left},{right}->{out}")


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> ArrayLike:
    return _vecdot(as_array(a).ravel(), as_array(b).ravel())


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> ArrayLike:
    a, b = in_common_dtype(a, b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> ArrayLike:
    return as_array(a).reshape(-1, 1) * as_array(b).ravel()


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> ArrayLike:
    a, b = as_array(a), as_array(b)
    rank = max(a.ndim, b.ndim)
    blocks, block = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([length for n in blocks for length in (n, 1)])
    b = b.reshape([length for n in block for length in (1, n)])
    return (a * b).reshape([m * n for m, n in zip(blocks, block)])


@implements(np.cross)
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> ArrayLike:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (list(np.moveaxis(x, at, 0)) for x, at in zip(in_common_dtype(a, b), (axisa, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise ShapeError(f"a cross product needs 2 or 3 components, not {len(u)} and {len(v)}")
    if 2 in (len(u), len(v)):
        np.cross(np.zeros(len(u)), np.zeros(len(v)))  # NumPy warns of these, and from 2.5 raises.

    def minor(i: int, j: int) -> ArrayLike:
        """A missing third component is zero, even beside an infinity."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return minor(0, 1)
    return np.stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


@implements(np.trace)
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: Any = None,
) -> ArrayLike:
    x = traced_np.moveaxis(as_array(a), (axis1, axis2), (-2, -1))
    rows = np.arange(max(-offset, 0), min(x.shape[-2], x.shape[-1] - offset))
    return total(x[..., rows, rows + offset], -1, dtype)
