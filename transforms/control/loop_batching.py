"""How a loop is batched.

If all examples take the same steps, the loop stays as it is, with a batched body. If not, they go
in *lockstep* until the last is done, and the others keep their carries meanwhile. Keeping a carry
costs all of it, so if the steps touch little of their arrays, the examples run one by one instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fnad.core.lengths import is_fixed
from fnad.core.primitive import Unbatchable, Unbatched
from fnad.core.program import Program, split
from fnad.core.types import INDEX, ArrayType, Operand, Value, stacked_type
from fnad.primitives.arithmetic import maximum
from fnad.primitives.control import Loop, rows_at
from fnad.primitives.families import batch_size
from fnad.primitives.logic import cast, where
from fnad.primitives.reductions import reduce_max
from fnad.primitives.shapes import move_axis
from fnad.transforms.batching.ragged import Ragged, one_by_one, padded
from fnad.transforms.batching.trace import batch_values
from fnad.transforms.control import lanes
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    carry_fixpoint,
    per_program,
    with_batch,
    with_batch_axis,
)
from fnad.transforms.control.work import elements_touched

# A batched step may touch this many times the elements that its examples would on their own, as it
# works on whole vectors of them.
_MOST_WASTE = 16


def batch(batched: Flags, *args: Any, **params: Any) -> Sequence[Value | Unbatched | Ragged]:
    """Only `xs` may be `Ragged` here, in their number of rows."""
    it, size = Loop(**params), batch_size(batched, list(map(padded, args)))
    taken = it.inputs(args)
    is_ragged = [type(x) is Ragged for x in args]
    if (
        sum(is_ragged) != sum(it.inputs(is_ragged).xs)
        or (any(is_ragged) and not batched[0])
        or not size
    ):
        raise Unbatchable
    body, inputs, outputs = carry_fixpoint(with_batch(size), it, (False, *batched[1:]))
    in_lockstep = batched[0] or outputs[0]
    if in_lockstep:
        if it.n_joined or not all(
            is_fixed(t.shape) for t in it.inputs(it.body.input_types).carries
        ):
            raise Unbatchable
        inputs = tuple(it.inputs(inputs)._replace(carries=[True] * it.n_carries).flat())
        outputs = (True,) * len(outputs)
        body = _lockstep_body(it.body, it, inputs, size)
    if elements_touched(body) > _MOST_WASTE * size * (1 + elements_touched(it.body)):
        found = one_by_one(it, args, batched, size)
        return [
            y if flag or type(y) is Ragged else Unbatched(*rows_at([padded(y)], 0))
            for y, flag in zip(found, outputs)
        ]
    operands = it.inputs(with_batch_axis(map(padded, args), batched, inputs, size))
    operands = operands._replace(xs=_swapped(operands.xs, it.inputs(inputs).xs))
    if in_lockstep:
        (counts,) = with_batch_axis([taken.counter], batched, [True], size)
        return _in_lockstep(replace(it, body=body), counts, *operands[1:])
    carries, stacks = split(
        replace(it, body=_with_batch_second(body, it, outputs))(*operands.flat()), 1 + it.n_carries
    )
    return batch_results(carries + _swapped(stacks, outputs[len(carries) :]), outputs)


def _swapped(values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """Exchange the batch axis and that of the steps, where there is a batch axis."""
    return [move_axis(x, 0, 1) if flag else x for x, flag in zip(values, batched)]


@per_program
def _with_batch_second(body: Program, it: Loop, batched: Flags) -> Program:
    """A batched body, whose pieces start with the axis that they are joined along."""

    def step(*args: Value) -> list[Value]:
        found = it.outputs(body(*args))
        return found._replace(joined=_swapped(found.joined, it.outputs(batched).joined)).flat()

    return build(step, body.input_types) if it.n_joined else body


@per_program
def _lockstep_body(body: Program, it: Loop, batched: Flags, size: int) -> Program:
    """The body for all lanes. A new first carry has each lane's count, which leaving early cuts."""

    def advance(active: Value, args: Sequence[Value]) -> list[Value]:
        everywhere = (True,) * len(body.outputs)
        if not all(map(lanes.can_be_predicated, body.nodes)):
            mapped = with_batch(size)(body, batched, everywhere)[0]
            return mapped(*lanes.with_stand_ins(active, args, batched))
        run = lambda *xs: lanes.predicated(body, *xs)
        outs, flags = zip(*batch_values(run, [active, *args], [True, *batched]))
        return with_batch_axis(outs, flags, everywhere, size)

    def step(*operands: Value) -> list[Operand]:
        before, (counts,), after = split(operands, 1 + it.n_consts, 1)
        index, active, old = before[0], before[0] < counts, after[: it.n_carries]
        goes_on, carries, ys, _ = it.outputs(advance(active, before + after))
        carries = [lanes.select_lanes(active, new, kept) for new, kept in zip(carries, old)]
        ys = [lanes.select_lanes(active, y, cast(0, y.dtype)) for y in ys]
        if not it.may_leave_early:
            return [np.True_, counts, *carries, *ys]
        counts = where(active & ~goes_on, index + 1, counts)
        return [lanes.any_lane(index + 1 < counts), counts, *carries, *ys]

    types = [stacked_type(t, size) if flag else t for t, flag in zip(body.input_types, batched)]
    types.insert(1 + it.n_consts, ArrayType((size,), INDEX))
    return build(step, types)


def _in_lockstep(
    it: Loop, counts: Value, consts: list[Value], carries: list[Value], xs: list[Value]
) -> list[Value | Ragged]:
    counts, it = maximum(counts, 0), replace(it, n_carries=it.n_carries + 1)
    found = it.outputs(it(reduce_max(counts, axes=(0,)), *consts, counts, *carries, *xs))
    steps, stacks = found.carries[0], _swapped(found.ys, [True] * len(found.ys))
    return [*found.carries, *(Ragged(y, {0: steps}) for y in stacks)]
