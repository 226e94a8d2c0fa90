"""Runs a loop so that it keeps some values of each step, and then goes back through those steps.

A value of a fixed shape is stacked. One whose shape varies is flattened and joined to those before
it, and its lengths are stacked; going back takes each piece off the end again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fnad.core.lengths import RUN_TIME, filled, value_of
from fnad.core.program import Program, split
from fnad.core.types import INDEX, ArrayType, Operand, Value, type_of
from fnad.primitives.control import COUNT, Loop
from fnad.primitives.integers import as_length, size_of
from fnad.primitives.logic import cast
from fnad.primitives.regions import span, take_region, whole
from fnad.primitives.shapes import reshaped
from fnad.transforms.control.programs import build, per_program


class BackwardStep(NamedTuple):
    """What a step of the backward loop is given."""

    counter: Value
    # What the forward step of the same index saved.
    saved: list[Value]
    consts: list[Value]
    carries: list[Value]
    rows: list[Value]
    pieces: list[Value]


def lengths_of(x: Value, declared: ArrayType) -> list[Value]:
    """The lengths of `x` on the axes where its type leaves them to run time."""
    pairs = zip(x.shape, declared.shape)
    return [cast(value_of(n), INDEX) for n, wanted in pairs if wanted is RUN_TIME]


def flattened(x: Value) -> Value:
    return reshaped(x, (size_of(x.shape),))


def unflattened(flat: Value, start: Value, type_: ArrayType, lengths: Iterator[Value]) -> Value:
    """The array of `type_` that lies in `flat` from `start` on."""
    shape = filled(type_.shape, map(as_length, lengths))
    return reshaped(take_region(flat, (span(start, size_of(shape)),)), shape)


@per_program
def _stacking(saving: Program, it: Loop) -> Loop:
    """`it`, with the body `saving`, which gives what it saves after the outputs of `it.body`."""
    types = saving.output_types[len(it.body.outputs) :]

    def step(*args: Value) -> list[Value]:
        outs, saved = split(saving(*args), len(it.body.outputs))
        found = it.outputs(outs)
        rows = [cast(value_of(piece.shape[0]), INDEX) for piece in found.joined]
        for x, type_ in zip(saved, types):
            rows += lengths_of(x, type_) or [x]
        pieces = [flattened(x) for x, type_ in zip(saved, types) if RUN_TIME in type_.shape]
        return found._replace(ys=found.ys + rows, joined=found.joined + pieces).flat()

    n_joined = it.n_joined + sum(RUN_TIME in type_.shape for type_ in types)
    return replace(it, body=build(step, saving.input_types), n_joined=n_joined)


class History:
    """One run of the loop `it` on `args`, with `saving` in the place of its body."""

    def __init__(self, it: Loop, saving: Program, args: Sequence[Value]) -> None:
        self._it, self._types = it, saving.output_types[len(it.body.outputs) :]
        stacking = _stacking(saving, it)
        found = stacking.outputs(stacking(*args))
        ys, self._stacks = split(found.ys, len(it.outputs(it.body.outputs).ys))
        joined, self._joined = split(found.joined, it.n_joined)
        self.results = found._replace(ys=ys, joined=joined).flat()
        # What is known of the count bounds the index, so it is better than the number of steps.
        self._count = found.status if it.may_leave_early else args[0]

    def backwards(
        self,
        step: Callable[[BackwardStep], Sequence[Value]],
        consts: Sequence[Value],
        carries: Sequence[tuple[Value, ArrayType]],
        xs: Sequence[Value] = (),
        joined: Sequence[tuple[Value, int]] = (),
    ) -> list[Value]:
        """Run `step`, which gives carries and then rows, for the same indices in the other order.

        `carries` come with their types. Each of `joined` is cut as the loop's joined result of that
        number was. Gives the last carries, and the stacked rows.
        """
        flats = [*(array for array, _ in joined), *self._joined]

        def body(index: Value, *args: Value) -> list[Operand]:
            counts = len(consts), len(flats), len(flats), len(carries), len(xs), self._it.n_joined
            own, arrays, ends, state, rows, sizes, stacked = split(args, *counts)
            pieces = []
            for i, (_, number) in enumerate(joined):
                ends[i] -= sizes[number]
                piece = span(ends[i], as_length(sizes[number]))
                pieces.append(take_region(arrays[i], (piece, *whole(arrays[i].shape[1:]))))
            saved, remaining, i = [], iter(stacked), len(joined)
            for type_ in self._types:
                if lengths := [next(remaining) for n in type_.shape if n is RUN_TIME]:
                    ends[i] -= value_of(size_of(filled(type_.shape, map(as_length, lengths))))
                    saved.append(unflattened(arrays[i], ends[i], type_, iter(lengths)))
                    i += 1
                else:
                    saved.append(next(remaining))
            return [np.True_, *ends, *step(BackwardStep(index, saved, own, state, rows, pieces))]

        types = [
            COUNT,
            *map(type_of, consts),
            *(ArrayType((RUN_TIME, *x.shape[1:]), x.dtype) for x in flats),
            *[COUNT] * len(flats),
            *(type_ for _, type_ in carries),
            *(ArrayType(x.shape[1:], x.dtype) for x in (*xs, *self._stacks)),
        ]
        counts = len(consts) + len(flats), len(flats) + len(carries)
        back = Loop(
            build(body, types), *counts, length=self._it.length, reverse=not self._it.reverse
        )
        ends = [cast(value_of(x.shape[0]), INDEX) for x in flats]
        operands = *consts, *flats, *ends, *(x for x, _ in carries), *xs, *self._stacks
        return back(self._count, *operands)[1 + len(flats) :]
