"""Loops and branches: the primitives that hold programs.

This file says what they mean and what types they take, which is all that the compiler needs.
Their derivatives and batching rules transform whole programs, so `transforms/control` adds those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.errors import InvalidProgramError
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.program import Program, evaluate, require_types, split
from fnad.core.types import BOOL, INDEX, ArrayType, RealArray, Value, stacked_type
from fnad.primitives.shapes import reshaped
from fnad.primitives.slicing import concatenate, index

Branches = tuple[Program, ...]
PREDICATE = ArrayType((), BOOL)


def in_order(length: int, reverse: bool) -> range:
    """The rows that a scan visits."""
    return range(length)[:: -1 if reverse else 1]


def rows_at(xs: Sequence[Value], position: int) -> list[Value]:
    """One row of each array."""
    return [index(x, key=(position, *map(range, x.shape[1:]))) for x in xs]


def stack_rows(steps: Sequence[Sequence[Value]]) -> list[Value]:
    """The inverse of `rows_at`, given its results for every position."""
    return [concatenate(*[reshaped(y, (1, *y.shape)) for y in ys], axis=0) for ys in zip(*steps)]


def stacked_from(types: Sequence[ArrayType], first: int, length: int) -> list[ArrayType]:
    """`types`, with a leading axis of `length` on those from position `first` on."""
    return [*types[:first], *(stacked_type(type_, length) for type_ in types[first:])]


def _scan_forward(
    xp: Any,
    *args: RealArray,
    body: Program,
    length: int,
    reverse: bool,
    n_consts: int,
    n_carries: int,
) -> list[RealArray]:
    consts, carries, xs = split(args, n_consts, n_carries)
    ys = [xp.empty((length, *t.shape), t.dtype) for t in body.output_types[n_carries:]]
    for step in in_order(length, reverse):
        carries, rows = split(evaluate(body, *consts, *carries, *[x[step] for x in xs]), n_carries)
        for y, row in zip(ys, rows):
            y[step] = xp.asarray(row)
    return carries + ys


def _scan_types(
    *types: ArrayType, body: Program, length: int, reverse: bool, n_consts: int, n_carries: int
) -> list[ArrayType]:
    if min(length, n_consts, n_carries) < 0 or n_consts + n_carries > len(types):
        raise InvalidProgramError("a scan's length or operand counts are out of range")
    expected = stacked_from(body.input_types, n_consts + n_carries, length)
    require_types("the operands of a scan", types, expected)
    carries = split(types, n_consts, n_carries)[1]
    require_types("the carries that a scan's body gives", body.output_types[:n_carries], carries)
    return stacked_from(body.output_types, n_carries, length)


# The loop of a known length. `scan(*consts, *carries, *xs)` gives `(*carries, *ys)`. Its body takes
# the constants, the carries and a row of each `xs`, and gives the next carries and a row of each
# `ys`.
scan = MultiResultPrimitive("scan", forward=_scan_forward, infer=_scan_types)


def _while_forward(
    xp: Any,
    *args: RealArray,
    cond: Program,
    body: Program,
    n_consts: int,
    max_steps: int | None = None,
) -> list[RealArray]:
    consts, carries = split(args, n_consts)
    while evaluate(cond, *consts, *carries)[0]:
        carries = evaluate(body, *consts, *carries)
    return carries


def _while_types(
    *types: ArrayType, cond: Program, body: Program, n_consts: int, max_steps: int | None = None
) -> list[ArrayType]:
    if not 0 <= n_consts <= len(types) or (max_steps or 0) < 0:
        raise InvalidProgramError("a while loop's n_consts or max_steps is out of range")
    for program in (cond, body):
        require_types("the operands of a while loop", types, program.input_types)
    require_types("the results of a while loop's condition", cond.output_types, [PREDICATE])
    require_types("the results of a while loop's body", body.output_types, types[n_consts:])
    return body.output_types


# The loop that runs while a condition holds. `while(*consts, *carries)` gives the last carries, and
# `cond` and `body` both take all its operands. The optional `max_steps` promises that `cond` is
# false, or raises, after that many steps.
while_loop = MultiResultPrimitive("while", forward=_while_forward, infer=_while_types)


def _cond_forward(
    xp: Any, chosen: RealArray, *args: RealArray, branches: Branches
) -> list[RealArray]:
    return evaluate(branches[min(max(int(chosen), 0), len(branches) - 1)], *args)


def _cond_types(chosen: ArrayType, *types: ArrayType, branches: Branches) -> list[ArrayType]:
    if not branches or chosen != ArrayType((), INDEX):
        raise InvalidProgramError("a cond needs an int64 scalar and at least one branch")
    for branch in branches:
        require_types("the operands of a cond", types, branch.input_types)
        require_types("the results of a branch", branch.output_types, branches[0].output_types)
    return branches[0].output_types


# The branch. `cond(index, *operands)` applies one of `branches`, which have the same types.
cond = MultiResultPrimitive("cond", forward=_cond_forward, infer=_cond_types)

# Its operands, unchanged. The compiler neither merges work through it nor moves work across it.
barrier = MultiResultPrimitive(
    "barrier", forward=lambda xp, *xs: list(xs), infer=lambda *types: list(types)
)
