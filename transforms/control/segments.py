"""Checkpoints a long loop, so that its gradient takes memory for about √n of its n steps.

The loop becomes one over *segments*, each a `checkpoint` of a loop over some steps. Reverse mode
keeps the carries between segments, and the residuals of one segment at a time. Each segment is one
step longer than the one before, so the count need not be known beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fnad.core.program import Program, split
from fnad.core.types import INDEX, Value
from fnad.primitives.arithmetic import maximum, minimum
from fnad.primitives.control import COUNT, PREDICATE, Loop, rows_at
from fnad.primitives.logic import cast
from fnad.primitives.reductions import flipped
from fnad.primitives.shapes import reshaped
from fnad.transforms.control.call import checkpoint
from fnad.transforms.control.programs import build

_MOST_SEGMENTS = 2**31


def in_segments(it: Loop, args: Sequence[Value]) -> list[Value]:
    """What `it(*args)` gives."""
    count, consts, carries, xs = it.inputs(args)
    types = it.inputs(it.operand_types)
    # Here the count and all of `xs` are constants, as a step finds its own row.
    const_types = [COUNT, *types.consts, *types.xs]
    n_stacks = len(it.body.outputs) - 1 - it.n_carries

    def step(offset: Value, first: Value, total: Value, *rest: Value) -> list[Value]:
        own, arrays, state = split(rest, it.n_consts, len(xs))
        index = total - 1 - first - offset if it.reverse else first + offset
        found = it.outputs(it.body(index, *own, *state[1:], *rows_at(arrays, index)))
        return [found.status, *found.flat()]

    inner = build(step, [COUNT, COUNT, *const_types, PREDICATE, *types.carries])
    inner_loop = Loop(inner, 1 + len(const_types), 1 + it.n_carries, it.n_joined)

    def segment(number: Value, total: Value, *rest: Value) -> list[Value]:
        fixed, (first, *state) = split(rest, len(const_types) - 1)
        steps, goes_on, *found = inner_loop(
            minimum(number + 1, total - first), first, total, *fixed, np.True_, *state
        )
        return [goes_on & (first + steps < total), first + steps, *found]

    segment_types = [COUNT, *const_types, COUNT, *types.carries]
    program = build(segment, segment_types)
    outer: Program = build(lambda *xs: checkpoint(*xs, program=program), segment_types)
    segments = minimum(maximum(count, 0), _MOST_SEGMENTS)
    outer_loop = Loop(outer, len(const_types), 1 + it.n_carries, n_stacks)
    found = it.outputs(outer_loop(segments, count, *consts, *xs, cast(0, INDEX), *carries)[1:])
    ys = [flipped(y, 0) if it.reverse else y for y in found.ys]
    if it.length is not None:
        ys = [reshaped(y, (it.length, *y.shape[1:])) for y in ys]
    return found._replace(ys=ys).flat()
