"""How `while` is differentiated and batched."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import UnsupportedError
from fnad.core.primitive import Cotangent, Unbatched
from fnad.core.program import Program, split
from fnad.core.tracing import context, current_source
from fnad.core.types import INDEX, Value
from fnad.primitives import control
from fnad.primitives.control import PREDICATE, scan, while_loop
from fnad.primitives.families import batch_size
from fnad.primitives.logic import cast
from fnad.transforms.batching.trace import BatchTracer, batch_values
from fnad.transforms.control import lanes
from fnad.transforms.control.linearization import linearized, on_tape
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    carry_fixpoint,
    either,
    interleaved,
    interleaved_types,
    per_program,
    present,
    separated,
    with_batch,
    with_batch_axis,
    with_tangents,
)

# Outside jit, reverse mode runs the loop as a series of scans. The first has this many iterations,
# and this many scans have one length before the length grows.
_FIRST_LENGTH, _SCANS_OF_ONE_LENGTH = 8, 16


@per_program
def _ignoring_tangents(cond: Program, active: Flags) -> Program:
    types = interleaved_types(cond.input_types, active)
    return build(lambda *args: cond(*separated(args, active)[0]), types)


def _jvp(
    tangents: Sequence[Value],
    *args: Value,
    cond: Program,
    body: Program,
    n_consts: int,
    **rest: Any,
) -> Any:
    n_carries = len(body.outputs)
    body, active, flags = carry_fixpoint(
        with_tangents, body, present(tangents), n_consts, n_carries
    )
    outs = while_loop(
        *interleaved(args, tangents, active),
        cond=_ignoring_tangents(cond, active),
        body=body,
        n_consts=n_consts + sum(active[:n_consts]),
        **rest,
    )
    return separated(outs, flags)


@per_program
def _lane_by_lane(
    body: Program, cond: Program, batched: Flags, size: int
) -> tuple[Program, Program]:
    """The test and body of a loop that runs until all lanes are done.

    An extra last carry says which lanes are still active. The others keep their carries.
    """
    n_consts = len(body.inputs) - len(body.outputs)
    test = with_batch(size)(cond, batched, ())[0]

    def advance(active: Value, args: Sequence[Value]) -> list[Value]:
        if not all(map(lanes.can_be_predicated, body.nodes)):
            mapped = with_batch(size)(body, batched, batched[n_consts:])[0]
            return mapped(*lanes.with_stand_ins(active, args, batched))
        run = lambda *xs: lanes.predicated(body, *xs)
        outs, flags = zip(*batch_values(run, [active, *args], [True, *batched]))
        return with_batch_axis(outs, flags, batched[n_consts:], size)

    def step(*operands: Value) -> list[Value]:
        *args, active = operands
        pairs = zip(advance(active, args) if body.outputs else (), args[n_consts:])
        carries = [lanes.select_lanes(active, new, old) for new, old in pairs]
        return carries + test(*args[:n_consts], *carries)

    types = test.input_types + test.output_types
    return build(lambda *args: [lanes.any_lane(args[-1])], types), build(step, types)


def _batch(
    batched: Flags, *args: Value, cond: Program, body: Program, n_consts: int, **rest: Any
) -> Sequence[Value | Unbatched]:
    size, n_carries = batch_size(batched, args), len(body.outputs)
    if not size:
        return with_batch_axis(args[n_consts:], batched[n_consts:], [True] * n_carries, size)
    mapped, inputs, flags = carry_fixpoint(with_batch(size), body, batched, n_consts, n_carries)
    test, (lanes_differ,) = with_batch(size)(cond, inputs, ())
    if lanes_differ:
        flags = (True,) * n_carries
        inputs = batched[:n_consts] + flags
    operands = with_batch_axis(args, batched, inputs, size)
    if lanes_differ:
        operands += with_batch(size)(cond, inputs, ())[0](*operands)
        test, mapped = _lane_by_lane(body, cond, inputs, size)
    outs = while_loop(*operands, cond=test, body=mapped, n_consts=n_consts, **rest)
    return batch_results(outs, flags)


@per_program
def _step_unless_done(body: Program, cond: Program) -> Program:
    """A scan's body that runs one iteration of the loop if its extra last carry says to go on."""
    n_consts = len(body.inputs) - len(body.outputs)

    def advance(*args: Value) -> list[Value]:
        carries = body(*args)
        return carries + cond(*args[:n_consts], *carries)

    stay = lambda *args: [*args[n_consts:], np.False_]
    branches = build(stay, body.input_types), build(advance, body.input_types)
    step = lambda *args: control.cond(cast(args[-1], INDEX), *args[:-1], branches=branches)
    return build(step, [*body.input_types, PREDICATE])


def _without_pullback(needs: Flags, args: Sequence[Value], **params: Any) -> Any:
    """The loop, with a pullback that raises. That is no error unless a gradient does reach it."""

    def activity(body: Program, needs: Flags, forced: Flags) -> tuple[None, Flags]:
        return None, either(linearized(body, needs, None).active, forced)

    def refuse(_: Sequence[Cotangent]) -> None:
        problem = (
            "Reverse mode must store each step of this loop, but under jit their number is unknown."
        )
        cure = "Give while_loop max_steps=, give fori_loop known bounds, or use forward mode."
        raise UnsupportedError(f"{problem}\n  {current_source()}\n{cure}")

    body = params["body"]
    active = carry_fixpoint(activity, body, needs, params["n_consts"], len(body.outputs))[2]
    return while_loop(*args, **params), refuse, active


def _as_scan(length: int, *args: Value, cond: Program, body: Program, n_consts: int) -> list[Value]:
    """Up to `length` steps. The last operand, like the last result, says whether to go on."""
    step, counts = _step_unless_done(body, cond), {"n_carries": len(args) - n_consts}
    return scan(*args, body=step, length=length, reverse=False, n_consts=n_consts, **counts)


def _in_any_lane(goes_on: Any) -> bool:
    while isinstance(goes_on, BatchTracer):
        goes_on = goes_on.value
    return bool(goes_on.any())


def _as_scans(*args: Value, max_steps: int | None = None, **params: Any) -> list[Value]:
    """The loop as scans, which can store residuals since their lengths are known.

    Under jit that is one scan of `max_steps`. Otherwise scans are run until the loop is done.
    """
    consts, state = split([*args, *params["cond"](*args)], params["n_consts"])
    if context.trace.staged:
        assert max_steps is not None
        return _as_scan(max_steps, *consts, *state, **params)[:-1]
    done, length = 0, _FIRST_LENGTH
    while _in_any_lane(state[-1]):
        state, done = _as_scan(length, *consts, *state, **params), done + length
        # Each length is compiled once, so there should be few. A scan is never longer than all
        # those before it, so at most half of the iterations come after the loop is done.
        length = done if done >= _SCANS_OF_ONE_LENGTH * length else length
    return state[:-1]


def _vjp(needs: Flags, *args: Value, **params: Any) -> Any:
    if context.trace.staged and params.get("max_steps") is None:
        return _without_pullback(needs, args, **params)
    return on_tape(functools.partial(_as_scans, **params), needs, args)


while_loop.define(value_and_pullback=_vjp, value_and_tangent=_jvp, batch=_batch)
