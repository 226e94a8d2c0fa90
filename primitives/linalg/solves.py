"""Linear systems. The right-hand side is the last operand, and has a column for each system.

`solve` and `least_squares` take a matrix and also its factors. The factors give the value and the
matrix takes the derivative, so derivatives of every order share one factorisation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fnad.core.errors import IndexingError, ShapeError
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import ArrayType, RealArray, Value
from fnad.primitives.families import add_all
from fnad.primitives.linalg import elimination, matrices
from fnad.primitives.linalg.matrices import dot, require_matrices, stacked_like, tril, triu
from fnad.primitives.masks import Mask, anywhere_along, restricted
from fnad.primitives.shapes import batch_all, inverse_permutation, reshaped, transposed


def as_more_columns(function: Callable[[Value], Value], b: Value, axes: Sequence[int]) -> Value:
    """Apply `function` to `b` with its leading `axes` folded into the columns."""
    kept = [axis for axis in range(b.ndim - 1) if axis not in axes]
    order = [*kept, *axes, b.ndim - 1]
    moved = transposed(b, order)
    folded = moved.shape[len(kept) :]
    x = function(reshaped(moved, (*moved.shape[: len(kept)], math.prod(folded))))
    return transposed(reshaped(x, (*x.shape[:-1], *folded)), inverse_permutation(order))


def _solver(name: str, **rules: Any) -> Primitive:
    def batch(batched: Sequence[bool], *args: Value, **params: Any) -> Value:
        if any(batched[:-1]):
            return primitive(*batch_all(batched, args), **params)
        return as_more_columns(lambda b: primitive(*args[:-1], b, **params), args[-1], [0])

    def with_masks(masks: Sequence[Mask], *args: Value, **params: Any) -> Value:
        columns = anywhere_along(masks[-1], [args[-1].ndim - 2])
        is_reached = any(mask is not None for mask in masks) or None
        return restricted(primitive(*args, **params), is_reached if columns is None else columns)

    primitive: Primitive = matrices.matrix_primitive(
        name, batch=batch, with_masks=with_masks, **rules
    )
    return primitive


def _require_rows(a: ArrayType, b: ArrayType) -> None:
    require_matrices(a, b)
    if a.shape[:-1] != b.shape[:-1]:
        raise ShapeError(f"a matrix of shape {a.shape} does not fit a right-hand side of {b.shape}")


def bad_pivot() -> IndexingError:
    return IndexingError("a pivot is not a row of the matrix: use those that lu_factor gave")


def _checked(pivots: RealArray, b: RealArray) -> RealArray:
    if pivots.size and not 0 <= pivots.min() <= pivots.max() < b.shape[-2]:
        raise bad_pivot()
    return pivots


def _swap_type(pivots: ArrayType, b: ArrayType, *, undo: bool) -> ArrayType:
    require_matrices(b)
    count = min((b.shape[-2], *pivots.shape[-1:]))
    if pivots != stacked_like(b, count, dtype=elimination.PIVOT):
        raise ShapeError(f"pivots of type {pivots} do not fit a matrix of shape {b.shape}")
    return b


# Swaps each row in turn with the one that `pivots` names, or with `undo` takes that back.
swap_rows: Primitive = _solver(
    "swap_rows",
    forward=lambda xp, pivots, b, *, undo: elimination.swap_rows(
        xp, _checked(pivots, b), b, undo=undo
    ),
    infer=_swap_type,
    jvp=lambda tangents, _, pivots, b, *, undo: swap_rows(pivots, tangents[1], undo=undo),
    vjp=lambda g, _, out, pivots, b, *, undo: [None, swap_rows(pivots, g, undo=not undo)],
    safe_operands=lambda choose, pivots, b, **_: (choose(pivots, 0), b),
)


def _square_solver(name: str, part_read: Rule, **rules: Any) -> Primitive:
    """Solves `a x = b`, or `adjoint(a) x = b`, where only `part_read(a, **params)` counts."""

    def jvp(
        tangents: Sequence[Value | None], x: Value, *args: Value, adjoint: bool, **rest: Any
    ) -> Value | None:
        moved = None
        if tangents[0] is not None:
            change = part_read(tangents[0], **rest)
            moved = -dot(matrices.adjoint(change) if adjoint else change, x)
        change = add_all([tangents[-1], moved])
        return None if change is None else primitive(*args[:-1], change, adjoint=adjoint, **rest)

    def vjp(
        g: Value, needs: Sequence[bool], x: Value, *args: Value, adjoint: bool, **rest: Any
    ) -> list[Value | None]:
        of_b = primitive(*args[:-1], g, adjoint=not adjoint, **rest)
        left, right = (x, -of_b) if adjoint else (-of_b, x)
        of_a = part_read(dot(left, matrices.adjoint(right)), **rest) if needs[0] else None
        return [of_a, *[None] * (len(args) - 2), of_b]

    primitive = _solver(name, jvp=jvp, vjp=vjp, **rules)
    return primitive


def _triangular_type(
    a: ArrayType, b: ArrayType, *, lower: bool, adjoint: bool, unit: bool
) -> ArrayType:
    _require_rows(matrices.checked_square(a), b)
    return b


# With `unit` the diagonal is taken to be ones. A zero on it gives infinities, not an error.
triangular_solve = _square_solver(
    "triangular_solve",
    lambda a, *, lower, unit: tril(a, -unit) if lower else triu(a, +unit),
    forward=elimination.substitute,
    infer=_triangular_type,
)


def solve_lower(a: Value, b: Value, *, adjoint: bool = False, unit: bool = False) -> Value:
    return triangular_solve(a, b, lower=True, adjoint=adjoint, unit=unit)


def solve_upper(a: Value, b: Value, *, adjoint: bool = False) -> Value:
    return triangular_solve(a, b, lower=False, adjoint=adjoint, unit=False)


def over_upper(b: Value, a: Value, *, adjoint: bool = False) -> Value:
    """`b` times the inverse of an upper triangle, or of its adjoint."""
    return matrices.adjoint(solve_upper(a, matrices.adjoint(b), adjoint=not adjoint))


def _solve_type(
    a: ArrayType, factors: ArrayType, pivots: ArrayType, b: ArrayType, *, adjoint: bool
) -> ArrayType:
    _require_rows(matrices.checked_square(a), b)
    if (factors, pivots) != (a, ArrayType(a.shape[:-1], elimination.PIVOT)):
        raise ShapeError(f"{factors} and {pivots} are not the LU factors of {a}")
    return b


solve = _square_solver(
    "solve",
    lambda a: a,
    forward=lambda xp, a, factors, pivots, b, *, adjoint: elimination.solve_factored(
        xp, factors, _checked(pivots, b), b, adjoint=adjoint
    ),
    infer=_solve_type,
)


def _least_squares_type(a: ArrayType, left: ArrayType, right: ArrayType, b: ArrayType) -> ArrayType:
    _require_rows(a, b)
    m, n = a.shape[-2:]
    if (left, right) != (stacked_like(a, n, min(m, n)), stacked_like(a, min(m, n), m)):
        raise ShapeError(f"{left} and {right} are not factors of the pseudo-inverse of {a}")
    return stacked_like(a, n, b.shape[-1])


def _pseudo_inverses(
    a: Value, left: Value, right: Value
) -> tuple[Callable[[Value], Value], Callable[[Value], Value]]:
    """Functions that multiply by the pseudo-inverse of `a`, and by its adjoint."""
    adjoints = [matrices.adjoint(x) for x in (a, right, left)]
    return lambda b: least_squares(a, left, right, b), lambda b: least_squares(*adjoints, b)


def _least_squares_jvp(tangents: Sequence[Value | None], x: Value, *args: Value) -> Value | None:
    """Golub and Pereyra's derivative, which holds while the rank stays the same."""
    (a, left, right, b), da, db = args, tangents[0], tangents[-1]
    inverse, inverse_adjoint = _pseudo_inverses(a, left, right)
    if da is None:
        return None if db is None else inverse(db)
    turn = dot(matrices.adjoint(da), inverse_adjoint(x))
    pull = inverse_adjoint(dot(matrices.adjoint(da), b - dot(a, x)))
    change = pull - dot(da, x) - dot(a, turn)
    return turn + inverse(change if db is None else db + change)


def _least_squares_vjp(
    g: Value, needs: Sequence[bool], x: Value, *args: Value
) -> list[Value | None]:
    a, left, right, b = args
    inverse, inverse_adjoint = _pseudo_inverses(a, left, right)
    of_b, of_a = inverse_adjoint(g), None
    if needs[0]:
        of_a = (
            dot(b - dot(a, x), matrices.adjoint(inverse(of_b)))
            + dot(inverse_adjoint(x), matrices.adjoint(g - dot(matrices.adjoint(a), of_b)))
            - dot(of_b, matrices.adjoint(x))
        )
    return [of_a, None, None, of_b]


# The pseudo-inverse of `a`, which is `left @ right`, times `b`.
least_squares: Primitive = _solver(
    "least_squares",
    forward=lambda xp, a, left, right, b: left @ (right @ b),
    expand=lambda a, left, right, b: dot(left, dot(right, b)),
    infer=_least_squares_type,
    jvp=_least_squares_jvp,
    vjp=_least_squares_vjp,
)
