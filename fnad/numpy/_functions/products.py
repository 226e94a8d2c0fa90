"""Matrix products and einsum, all as the one contraction primitive."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fnad.core.errors import ShapeError
from fnad.core.types import Value, broadcast_shapes
from fnad.numpy._convert import ArrayLike, apply, as_array
from fnad.numpy._dispatch import implements
from fnad.numpy._functions.reductions import sum as total
from fnad.numpy._ufuncs import cast, implements_ufunc, promote
from fnad.primitives import gathering, reductions, shapes
from fnad.primitives.contraction import contract, unused_labels

_MATMUL_SPECS = {(2, 2): "ij,jk->ik", (2, 1): "ij,j->i", (1, 2): "j,jk->k", (1, 1): "j,j->"}

# An operand of einsum with its labels.
Term = tuple[Value, str]


def _strong(*operands: ArrayLike) -> list[ArrayLike]:
    """The operands in their common dtype. Products treat Python numbers as arrays."""
    arrays = list(map(as_array, operands))
    return arrays if len({x.dtype for x in arrays}) == 1 else promote(*arrays)


def _require_aligned(name: str, a: ArrayLike, b: ArrayLike) -> None:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ShapeError(f"{name}: shapes {a.shape} and {b.shape} are not aligned")


@implements_ufunc(np.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike) -> ArrayLike:
    a, b = _strong(x1, x2)
    _require_aligned("matmul", a, b)
    if spec := _MATMUL_SPECS.get((a.ndim, b.ndim)):
        return apply(contract, a, b, spec=spec)
    batch = unused_labels("ijk", len(broadcast_shapes(a.shape[:-2], b.shape[:-2])))
    left = batch[len(batch) + 2 - a.ndim :] + "ij" if a.ndim > 1 else "j"
    right = batch[len(batch) + 2 - b.ndim :] + "jk" if b.ndim > 1 else "j"
    out = batch + "i" * (a.ndim > 1) + "k" * (b.ndim > 1)
    return apply(lambda x, y: _contract_pair((x, left), (y, right), out), a, b)


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> ArrayLike:
    a, b = _strong(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    _require_aligned("dot", a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> ArrayLike:
    a, b = _strong(a, b)
    if not np.iterable(axes):
        axes = range(-axes, 0), range(axes)
    of_a, of_b = (normalize_axis_tuple(side, x.ndim) for side, x in zip(axes, (a, b), strict=True))
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ShapeError(f"shape-mismatch for sum: axes {of_a} of {a.shape}, {of_b} of {b.shape}")
    labels = unused_labels("", a.ndim + b.ndim)
    left, shared = labels[: a.ndim], dict(zip(of_b, of_a))
    right = "".join(labels[shared.get(axis, a.ndim + axis)] for axis in range(b.ndim))
    out = "".join(label for label in left + right if (label in left) != (label in right))
    return apply(contract, a, b, spec=f"{left},{right}->{out}")


def _diagonals(x: Value, labels: str) -> Term:
    """Take the diagonal wherever a label is repeated."""
    for label in dict.fromkeys(labels):
        axes = tuple(axis for axis, other in enumerate(labels) if other == label)
        if len(axes) > 1:
            if len({x.shape[axis] for axis in axes}) > 1:
                raise ShapeError(f"einsum: the axes labelled {label!r} differ in shape {x.shape}")
            x = gathering.gather(x, *[np.arange(x.shape[axes[0]])] * len(axes), axes=axes)
            labels = label + labels.replace(label, "")
    return x, labels


def _summed_down_to(x: Value, labels: str, kept: str) -> Term:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    x = reductions.reduce_sum(x, axes=axes) if axes else x
    return x, "".join(label for label in labels if label in kept)


def _without_broadcast_axes(term: Term, other: Term) -> Term:
    (x, labels), lengths = term, dict(zip(other[1], other[0].shape))
    kept = [(key, n) for key, n in zip(labels, x.shape) if n != 1 or lengths.get(key, 1) == 1]
    return shapes.reshaped(x, [n for _, n in kept]), "".join(label for label, _ in kept)


def _contract_pair(first: Term, second: Term, out: str) -> Value:
    first, second = _without_broadcast_axes(first, second), _without_broadcast_axes(second, first)
    a, left = _summed_down_to(*first, out + second[1])
    b, right = _summed_down_to(*second, out + left)
    return contract(a, b, spec=f"{left},{right}->{out}")


def _contract_all(*values: Value, inputs: list[str], out: str) -> Value:
    terms = list(map(_diagonals, values, inputs))
    path: Any = [(0, 1)] * (len(terms) - 1)
    if len(terms) > 2:
        import opt_einsum

        spec = f"{','.join(labels for _, labels in terms)}->{out}"
        sizes = [x.shape for x, _ in terms]
        path = opt_einsum.contract_path(spec, *sizes, shapes=True)[0]
    for group in path:
        chosen = [terms.pop(position) for position in sorted(group, reverse=True)]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            needed = out + "".join(labels for _, labels in terms + chosen)
            kept = "".join(key for key in dict.fromkeys(first[1] + second[1]) if key in needed)
            kept = kept if terms or chosen else out
            chosen.append((_contract_pair(first, second, kept), kept))
        terms += chosen
    x, labels = _summed_down_to(*terms[0], out)
    return shapes.transposed(x, [labels.index(label) for label in out])


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> ArrayLike:
    from opt_einsum.parser import parse_einsum_input

    # NumPy checks the subscripts, and the dtypes, on operands without data.
    first = 1 if isinstance(operands[0], str) else 0
    places = range(1, len(operands)) if first else range(0, len(operands) - 1, 2)
    arrays = [as_array(operands[place]) for place in places]
    models = list(operands)
    for place, x in zip(places, arrays):
        models[place] = np.zeros((1,) * x.ndim, x.dtype)
    dtype = np.einsum(*models, dtype=dtype, casting=casting).dtype
    inputs, result, _ = parse_einsum_input(models)
    return apply(
        _contract_all,
        *[cast(x, dtype) for x in arrays],
        inputs=inputs.split(","),
        out=result,
    )


@implements(np.trace)
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: Any = None,
) -> ArrayLike:
    x = np.moveaxis(as_array(a), (axis1, axis2), (-2, -1))
    rows = np.arange(max(-offset, 0), min(x.shape[-2], x.shape[-1] - offset))
    return total(x[..., rows, rows + offset], -1, dtype)
