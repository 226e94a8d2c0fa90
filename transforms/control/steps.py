"""From the step of a user's loop to the primitive `loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fnad.core import trees
from fnad.core.lengths import RUN_TIME, filled, is_fixed, values_of
from fnad.core.program import split
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX, ArrayType, Value, type_of
from fnad.primitives.control import Loop, index_first, rows_at
from fnad.primitives.integers import Integer, as_length, greatest, size_of
from fnad.primitives.logic import cast, require, where
from fnad.primitives.reductions import flipped
from fnad.primitives.regions import concatenated
from fnad.primitives.shapes import reshaped
from fnad.primitives.sums import reduce_sum
from fnad.transforms.boundary import Function
from fnad.transforms.control.bodies import (
    Body,
    Layout,
    call_body,
    known_stays_known,
    run_body,
    unify,
)
from fnad.transforms.control.counters import with_counters_from_index
from fnad.transforms.control.independent import at_once
from fnad.transforms.control.lost_effects import warning_of_lost_effects
from fnad.transforms.control.programs import build
from fnad.transforms.control.segments import in_segments

# A layout, and values for its leaves.
Filled = tuple[Layout, list[Value]]
_NO_ROWS: Filled = Layout(trees.flatten(None)[1], [], "xs"), []


def _parts(results: Layout) -> tuple[Layout, Layout]:
    """The layouts of the carry and the output that a step gives."""
    carry, ys = results.structure.children()
    first, rest = split(results.leaves, carry.num_leaves)
    return Layout(carry, first, "carry"), Layout(ys, rest, "output")


def _next_carry(carry: Layout, results: Layout, name: str) -> Layout:
    problem = f"The carry of {name} must keep its structure, shapes and dtypes"
    return unify(carry, _parts(results)[0], problem, ("goes in as {}", "comes out as {}"))


def run_step(step: Function, name: str, carry: Filled, *rest: Filled) -> tuple[Filled, Filled]:
    """The next carry and the output, from one direct call of `step(carry, *rest)`."""
    results, outs = run_body(step, name, carry, *rest)
    layout = _next_carry(carry[0], results, name)
    values, ys = split(outs, len(layout.leaves))
    return (layout, layout.cast(values)), (_parts(results)[1], ys)


class TracedLoop:
    """A loop of `count` steps, whose `step(index, carry, *row)` gives the next carry and an output.

    A Python number in the carry adopts the dtype that the step gives it, and a length that the step
    may change becomes one of run time. That may change what the step computes, so it is traced
    again until the carry stays the same.
    """

    def __init__(
        self, step: Function, name: str, count: Integer, init: Filled, *xs: Filled
    ) -> None:
        self._name, self._count, (self.carry, self._init) = name, count, init
        self._xs = xs[0] if xs else _NO_ROWS
        while True:
            self._body = self._trace(step, [layout for layout, _ in xs])
            earlier, self.carry = self.carry, _next_carry(self.carry, self._body.results, name)
            if self.carry.is_same(earlier):
                break
        self._ys = _parts(self._body.results)[1]

    def _trace(self, step: Function, rows: Sequence[Layout]) -> Body:
        with StagingTrace(self._name) as trace:
            index = trace.new_index(self._count)
            inputs: list[list[Value]] = [
                [trace.new_input(t, "the carry") for t in self.carry.types]
            ]
            for layout in rows:
                # The primitive's rows have fixed shapes, so the step reads any other itself.
                pairs = zip(layout.types, self._xs[1])
                inputs.append(
                    [
                        trace.new_input(t, "the xs")
                        if is_fixed(t.shape)
                        else rows_at([x], index)[0]
                        for t, x in pairs
                    ]
                )
            body = warning_of_lost_effects(partial(step, index))
            results, outs = call_body(body, self._name, [self.carry, *rows], inputs)
            carries, ys = split(outs, len(self.carry.leaves))
            if results.structure.children()[0] == self.carry.structure:
                carries = _next_carry(self.carry, results, self._name).cast(carries)
            stacked = [row for y in ys for row in values_of(y.shape) or [y]]
            pieces = [reshaped(y, (size_of(y.shape),)) for y in ys if not is_fixed(y.shape)]
            program, captured = trace.finish([np.True_, *carries, *stacked, *pieces])
        return Body(index_first(program, len(captured)), captured, results)

    def _loop(self) -> Loop:
        n_joined = sum(not is_fixed(type_.shape) for type_ in self._ys.types)
        return Loop(self._body.program, len(self._body.captured), len(self.carry.leaves), n_joined)

    def run(self, *, reverse: bool = False, checkpoint: bool = False) -> tuple[Filled, Filled]:
        """The last carry, and the stacked outputs."""
        length = None if isinstance(self._count, Tracer) else max(int(self._count), 0)
        it = replace(self._loop(), length=length, reverse=reverse)
        xs = [x for x in self._xs[1] if is_fixed(x.shape[1:])]
        xs = xs if length is None else [reshaped(x, (length, *x.shape[1:])) for x in xs]
        args = [cast(self._count, INDEX), *self._body.captured, *self.carry.cast(self._init), *xs]
        with known_stays_known(args, it.body):
            is_plain = not (xs or self._ys.leaves or checkpoint)
            if is_plain and (carries := at_once(it, args)) is not None:
                return (self.carry, carries), (self._ys, [])
            found = it.outputs(_applied(it, args, checkpoint))
            rows = as_length(greatest(self._count, 0))
            stacks, joined = iter(found.ys), iter(found.joined)
            ys = [
                next(stacks)
                if is_fixed(t.shape)
                else _stacked(
                    next(joined), [next(stacks) for n in t.shape if n == RUN_TIME], t, rows, reverse
                )
                for t in self._ys.types
            ]
            return self._last(found.carries), (self._ys, ys)

    def run_while(
        self,
        goes_on: Callable[..., Value],
        captured: Sequence[Value],
        *,
        checkpoint: bool,
    ) -> Filled:
        """The last carry. `goes_on(steps taken, *captured, *carry)` is asked before each step."""
        it, init = self._loop(), self.carry.cast(self._init)

        def step(index: Value, *args: Value) -> list[Value]:
            own, rest = split(args, len(captured))
            carries = it.body(index, *rest)[1:]
            return [goes_on(index + 1, *own, *carries), *carries]

        first, *rest = it.body.input_types
        body = build(step, [first, *map(type_of, captured), *rest])
        args = [*captured, *self._body.captured, *init]
        with known_stays_known(args, body):
            count = where(
                goes_on(np.int64(0), *captured, *init), np.int64(self._count), np.int64(0)
            )
            tested = replace(it, body=body, n_consts=len(captured) + it.n_consts)
            return self._last(it.outputs(_applied(tested, [count, *args], checkpoint)).carries)

    def _last(self, carries: Sequence[Value]) -> Filled:
        """A run-time length that no step changes is still known to be the first carry's."""

        def pinned(x: Value, type_: ArrayType) -> Value:
            pairs = zip(type_.shape, x.shape)
            shape = tuple(own if n is RUN_TIME else n for n, own in pairs)
            return x if is_fixed(x.shape) else reshaped(x, shape)

        return self.carry, list(map(pinned, carries, self.carry.types))


def _applied(it: Loop, args: Sequence[Value], checkpoint: bool) -> list[Value]:
    it, args = with_counters_from_index(it, args)
    return in_segments(it, args) if checkpoint else it(*args)


def _stacked(
    flat: Value, lengths: Sequence[Value], row: ArrayType, rows: int, reverse: bool
) -> Value:
    """Outputs of run-time shape as one array, with a check that all steps gave the same shape."""
    message = "Each step of a loop must give outputs of one shape, but a length of {} differs."
    common = []
    for each in lengths:
        first = rows_at([concatenated([each, np.zeros(1, INDEX)], 0)], 0)[0]
        agree = reduce_sum(cast(each != first, INDEX), axes=(0,)) == 0
        common.append(as_length(require(first, agree, error="ShapeError", message=message)))
    stack = reshaped(flat, (rows, *filled(row.shape, common)))
    return flipped(stack, 0) if reverse else stack
