"""The product of two arrays summed over shared axes: every matrix product and einsum step.

`spec` is in einsum's notation, "bij,jk->bik". A label stands at most once in a term and in at least
two of the three, and its axes have one length: nothing broadcasts.
"""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fnad.core.errors import ShapeError
from fnad.core.lengths import Length, may_match
from fnad.core.primitive import Primitive
from fnad.core.tracing import context
from fnad.core.types import ArrayType, RealArray, Value, widened
from fnad.primitives.families import add_all, require_same_dtype
from fnad.primitives.masks import Mask, finite_outside, in_all, restricted
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import reshaped, transposed
from fnad.primitives.sums import dtype_for_adding, reduce_sum

# BLAS keeps several partial sums, so this many terms lose about as much as a plain sum may.
_LONGEST_BLAS_SUM = 2**15
# What `@` means for matrices and vectors, by the operands' ranks.
MATMUL_SPECS = {(2, 2): "ij,jk->ik", (2, 1): "ij,j->i", (1, 2): "j,jk->k", (1, 1): "j,j->"}


class Labels(NamedTuple):
    """The three terms of a spec, and its labels by their part in a batched matrix product."""

    left: str
    right: str
    out: str
    batch: str
    rows: str
    inner: str
    columns: str


@lru_cache(maxsize=4096)
def parse(spec: str) -> Labels:
    left, right, out = spec.replace("->", ",").split(",")
    terms = (left, right, out)
    repeats_a_label = any(len(set(term)) != len(term) for term in terms)
    has_lone_label = any(sum(label in term for term in terms) < 2 for label in "".join(terms))
    if repeats_a_label or has_lone_label:
        raise ShapeError(f"{spec!r} is not a contraction of two arrays")
    return Labels(
        *terms,
        batch="".join(label for label in out if label in left and label in right),
        rows="".join(label for label in out if label not in right),
        inner="".join(label for label in left if label not in out),
        columns="".join(label for label in out if label not in left),
    )


def unused_labels(used: str, count: int) -> str:
    alphabet = itertools.chain(string.ascii_letters, map(chr, itertools.count(0x3B1)))
    return "".join(itertools.islice((label for label in alphabet if label not in used), count))


def _contract_type(a: ArrayType, b: ArrayType, *, spec: str) -> ArrayType:
    require_same_dtype("a matrix product", a, b)
    labels = parse(spec)
    lengths = dict(zip(labels.left + labels.right, a.shape + b.shape))
    lengths |= {
        label: n for label, n in zip(labels.left, a.shape) if type(lengths.get(label)) is Length
    }
    expected: list[Any] = [tuple(map(lengths.get, term)) for term in (labels.left, labels.right)]
    if not all(map(may_match, expected, (a.shape, b.shape))):
        raise ShapeError(f"shapes {a.shape} and {b.shape} are not aligned for the product {spec}")
    return ArrayType(tuple(lengths[label] for label in labels.out), a.dtype)


def _contract_forward(xp: Any, a: RealArray, b: RealArray, *, spec: str) -> RealArray:
    dtype = _contract_type(a, b, spec=spec).dtype
    if (wide := widened(dtype)) != dtype:
        return _contract_forward(xp, a.astype(wide), b.astype(wide), spec=spec).astype(dtype)
    left, right, out, batch, rows, inner, columns = parse(spec)
    lengths = dict(zip(left + right, a.shape + b.shape))

    def as_matrices(x: RealArray, term: str, *groups: str) -> RealArray:
        x = x.transpose([term.index(label) for label in "".join(groups)])
        sizes = [math.prod(lengths[label] for label in group) for group in groups]
        # With a batch axis, even of length 1, CuPy copies an operand that is transposed.
        return x.reshape(sizes[1:] if sizes[0] == 1 else sizes)

    a, b = as_matrices(a, left, batch, rows, inner), as_matrices(b, right, batch, inner, columns)
    natural = batch + rows + columns
    product = (xp.matmul(a, b) if inner else a * b).reshape([lengths[label] for label in natural])
    return product.transpose([natural.index(label) for label in out])


def _contract_vjp(g: Value, needs: Sequence[bool], _: Any, a: Value, b: Value, *, spec: str) -> Any:
    of_a, of_b = _transposed_specs(spec)
    return [
        _in_blocks(g, b, of_a) if needs[0] else None,
        _in_blocks(a, g, of_b) if needs[1] else None,
    ]


def _in_blocks(a: Value, b: Value, spec: str) -> Value:
    """A product with its long single-precision sums halved, as BLAS may add terms in turn."""
    is_long = type(a.shape) is tuple and a.size > _LONGEST_BLAS_SUM
    if is_long and dtype_for_adding(a.dtype, a.size) != a.dtype and not context.trace.staged:
        labels = parse(spec)
        for label in labels.inner:
            axes = labels.left.index(label), labels.right.index(label)
            if type(length := a.shape[axes[0]]) is int and length > _LONGEST_BLAS_SUM:
                first, second = (
                    _in_blocks(slice_along(a, axes[0], half), slice_along(b, axes[1], half), spec)
                    for half in (slice(length // 2), slice(length // 2, None))
                )
                return first + second
    return contract(a, b, spec=spec)


@lru_cache(maxsize=4096)
def _transposed_specs(spec: str) -> tuple[str, str]:
    left, right, out = parse(spec)[:3]
    return f"{out},{right}->{left}", f"{left},{out}->{right}"


def _contract_jvp(
    tangents: Sequence[Value | None], _: Any, a: Value, b: Value, *, spec: str
) -> Value | None:
    pairs = [(tangents[0], b), (a, tangents[1])]
    return add_all([contract(x, y, spec=spec) for x, y in pairs if x is not None and y is not None])


def _contract_batch(batched: Sequence[bool], a: Value, b: Value, *, spec: str) -> Value:
    left, right, out = parse(spec)[:3]
    new = unused_labels(spec, 1)
    return contract(a, b, spec=f"{new * batched[0]}{left},{new * batched[1]}{right}->{new}{out}")


def _contract_with_masks(masks: Sequence[Mask], a: Value, b: Value, *, spec: str) -> Value:
    """A line that is masked in one operand also makes the line that it meets harmless."""
    labels, operands = parse(spec), [a, b]
    terms, reached = (labels.left, labels.right), list(masks)
    for own, mask in enumerate(masks):
        if mask is not None and mask is not True:
            met = _projected(mask, terms[own], terms[1 - own])
            operands[1 - own] = finite_outside(operands[1 - own], met)
            reached[own] = _projected(mask, terms[own], labels.out)
    return restricted(contract(*operands, spec=spec), in_all(reached))


def _projected(mask: Value, term: str, target: str) -> Value:
    """Whether any element is set for each position of `target`, to whose shape it broadcasts."""
    kept = [label for label in term if label in target]
    mask = reduce_sum(mask, axes=tuple(i for i, label in enumerate(term) if label not in kept))
    lengths = dict(zip(kept, mask.shape))
    mask = transposed(mask, [kept.index(label) for label in target if label in kept])
    return reshaped(mask, tuple(lengths.get(label, 1) for label in target))


contract: Primitive = Primitive(
    "contract",
    forward=_contract_forward,
    infer=_contract_type,
    vjp=_contract_vjp,
    jvp=_contract_jvp,
    batch=_contract_batch,
    with_masks=_contract_with_masks,
    takes_run_time_lengths=True,
)
