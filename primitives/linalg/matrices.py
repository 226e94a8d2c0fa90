"""The constructor of matrix primitives, and the matrix operations that their rules use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, overload

import numpy as np

from fnad.core.errors import DtypeError, LinAlgError
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import ArrayType, DType, Shaped, Value
from fnad.primitives.arithmetic import conj
from fnad.primitives.contraction import contract, unused_labels
from fnad.primitives.families import require_same_dtype
from fnad.primitives.logic import cast, equal, greater_equal, where
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import batch_all, broadcasted, reshaped, transposed

_Kind = TypeVar("_Kind", bound=Primitive)
_Matrices = TypeVar("_Matrices", bound=Shaped)


@overload
def matrix_primitive(
    name: str, *, jvp: Rule, vjp: Rule, kind: type[_Kind], **rules: Any
) -> _Kind: ...
@overload
def matrix_primitive(name: str, *, jvp: Rule, vjp: Rule, **rules: Any) -> Primitive: ...
def matrix_primitive(
    name: str, *, jvp: Rule, vjp: Rule, kind: type[Primitive] = Primitive, **rules: Any
) -> Primitive:
    """A primitive whose operands have the same leading axes.

    `vjp` is the adjoint of `jvp` under real(sum(conj(g) * t)), which is how such rules are
    published: cotangents are conjugated on the way in and out. Neither rule sees an empty operand.
    """

    def conjugated(g: Any) -> Any:
        return list(map(conjugated, g)) if type(g) is list else None if g is None else conj(g)

    def pull(g: Any, needs: Sequence[bool], out: Any, *args: Value, **params: Any) -> Any:
        if any(x.size == 0 for x in args):
            return [None] * len(args)
        return conjugated(vjp(conjugated(g), needs, out, *args, **params))

    def push(tangents: Sequence[Value], out: Any, *args: Value, **params: Any) -> Any:
        if any(x.size == 0 for x in args):
            return [None] * len(out) if primitive.multiple_results else None
        return jvp(tangents, out, *args, **params)

    def batch(batched: Sequence[bool], *args: Value, **params: Any) -> Any:
        return primitive(*batch_all(batched, args), **params)

    primitive = kind(name, vjp=pull, jvp=push, batch=rules.pop("batch", batch), **rules)
    return primitive


def identity_instead(choose: Rule, a: Value, **_: Any) -> tuple[Value]:
    """The `safe_operands` rule of a factorisation: none fails on the identity."""
    return (choose(a, identity_like(a)),)


def require_matrices(*types: Shaped, square: bool = False) -> None:
    """Raise unless these are stacks that LAPACK takes, of one dtype."""
    require_same_dtype("linear algebra", *types)
    for type_ in types:
        if len(type_.shape) < 2:
            problem = f"{len(type_.shape)}-dimensional array given."
            raise LinAlgError(f"{problem} Array must be at least two-dimensional")
        if square and type_.shape[-1] != type_.shape[-2]:
            raise LinAlgError(f"Last 2 dimensions of the array must be square, not {type_.shape}")
        if type_.dtype.char not in "fdFD":
            raise DtypeError(f"array type {type_.dtype} is unsupported in linalg")


def checked_matrices(a: _Matrices) -> _Matrices:
    """`a`, an array or its type, checked to be a stack of matrices."""
    require_matrices(a)
    return a


def checked_square(a: _Matrices) -> _Matrices:
    """`a`, an array or its type, checked to be a stack of square matrices."""
    require_matrices(a, square=True)
    return a


def stacked_like(a: Shaped, *core: int, dtype: DType | None = None) -> ArrayType:
    """The type with an array of shape `core` for each matrix of `a`."""
    return ArrayType((*a.shape[:-2], *core), a.dtype if dtype is None else dtype)


@contextmanager
def own_errors() -> Iterator[None]:
    """Raise the array module's `LinAlgError` as ours."""
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise LinAlgError(str(error)) from None


def swapped(x: Value) -> Value:
    """The transposes."""
    return transposed(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def adjoint(x: Value) -> Value:
    """The conjugate transposes."""
    return conj(swapped(x))


def dot(first: Value, *rest: Value) -> Value:
    """The matrix product, from left to right."""
    stack = unused_labels("ijk", first.ndim - 2)
    for factor in rest:
        first = contract(first, factor, spec=f"{stack}ij,{stack}jk->{stack}ik")
    return first


def as_row(x: Value) -> Value:
    """Vectors as matrices of one row, which scale the columns of others."""
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return reshaped(x, (*x.shape, 1))


def per_matrix(x: Value) -> Value:
    """One number for each matrix, ready to broadcast over it."""
    return reshaped(x, (*x.shape, 1, 1))


def rows(x: Value, start: int, stop: int | None = None) -> Value:
    return slice_along(x, x.ndim - 2, slice(start, stop))


def columns(x: Value, start: int, stop: int | None = None) -> Value:
    return slice_along(x, x.ndim - 1, slice(start, stop))


def on_diagonal(m: int, n: int) -> Value:
    return equal(np.arange(m)[:, None], np.arange(n))


def in_lower(m: int, n: int, offset: int = 0) -> Value:
    """Whether each place is on or below the diagonal `offset` to the right of the main one."""
    return greater_equal(np.arange(offset, m + offset)[:, None], np.arange(n))


def tril(x: Value, offset: int = 0) -> Value:
    return where(in_lower(x.shape[-2], x.shape[-1], offset), x, 0)


def triu(x: Value, offset: int = 0) -> Value:
    return where(in_lower(x.shape[-2], x.shape[-1], offset - 1), 0, x)


def identity_like(model: Shaped) -> Value:
    return broadcasted(cast(on_diagonal(*model.shape[-2:]), model.dtype), model.shape)


def diagonal(x: Value) -> Value:
    """The diagonals of square matrices."""
    n = x.shape[-1]
    return slice_along(reshaped(x, (*x.shape[:-2], n * n)), x.ndim - 2, slice(None, None, n + 1))


def diagonal_matrix(x: Value) -> Value:
    return where(on_diagonal(x.shape[-1], x.shape[-1]), as_row(x), 0)


def plus_adjoint(x: Value) -> Value:
    return x + adjoint(x)


def lower_half(x: Value) -> Value:
    """The lower triangle with half the diagonal: `plus_adjoint` of it restores a Hermitian `x`."""
    return where(on_diagonal(*x.shape[-2:]), 0.5 * x, tril(x))


def hermitian_from_lower(x: Value) -> Value:
    """The matrix that LAPACK sees when it reads the lower triangle."""
    return plus_adjoint(lower_half(x))


def fold_onto_lower(g: Value) -> Value:
    """The adjoint of `hermitian_from_lower`."""
    return lower_half(plus_adjoint(g))
