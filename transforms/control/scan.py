"""How `scan` is differentiated and batched.

Forward mode and batching transform the body, and stay one loop. Reverse mode makes two: the forward
loop also stacks each iteration's residuals, and a second loop reads those from last to first. It
carries the carries' cotangents, and sums those of the constants.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from fnad.core.primitive import Cotangent, Unbatched
from fnad.core.program import Program, Var, all_nodes, split
from fnad.core.types import ArrayType, Value, widened
from fnad.primitives.control import in_order, rows_at, scan, stack_rows, stacked_from
from fnad.primitives.families import batch_size
from fnad.primitives.logic import cast
from fnad.primitives.shapes import move_axis
from fnad.transforms.autodiff.backward import Accumulating, Take
from fnad.transforms.control.cotangents import (
    DENSE,
    MASKED,
    ZERO,
    Kinds,
    common_kind,
    kinds_of,
    pack,
    packed_types,
    unpack,
)
from fnad.transforms.control.linearization import (
    Availability,
    Linearization,
    Pullback,
    linearized,
    sums_so_far,
    with_unrolled_fallback,
)
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    carry_fixpoint,
    either,
    interleaved,
    per_program,
    present,
    separated,
    with_batch,
    with_batch_axis,
    with_tangents,
)


def _unrolled(
    *args: Value, body: Program, length: int, reverse: bool, n_consts: int, n_carries: int
) -> list[Value]:
    consts, carries, xs = split(args, n_consts, n_carries)
    steps: list[list[Value]] = [[]] * length
    for step in in_order(length, reverse):
        carries, steps[step] = split(body(*consts, *carries, *rows_at(xs, step)), n_carries)
    return carries + stack_rows(steps)


def _jvp(
    tangents: Sequence[Value],
    *args: Value,
    body: Program,
    n_consts: int,
    n_carries: int,
    **rest: Any,
) -> Any:
    body, active, flags = carry_fixpoint(
        with_tangents, body, present(tangents), n_consts, n_carries
    )
    outs = scan(
        *interleaved(args, tangents, active),
        body=body,
        n_consts=n_consts + sum(active[:n_consts]),
        n_carries=n_carries + sum(flags[:n_carries]),
        **rest,
    )
    return separated(outs, flags)


def _swap_leading_axes(values: Sequence[Value], batched: Flags, first: int) -> list[Value]:
    pairs = enumerate(zip(values, batched))
    return [move_axis(x, 0, 1) if flag and i >= first else x for i, (x, flag) in pairs]


def _batch(
    batched: Flags, *args: Value, body: Program, **params: Any
) -> Sequence[Value | Unbatched]:
    size, n_consts, n_carries = batch_size(batched, args), params["n_consts"], params["n_carries"]
    body, inputs, flags = carry_fixpoint(with_batch(size), body, batched, n_consts, n_carries)
    operands = with_batch_axis(args, batched, inputs, size)
    outs = scan(*_swap_leading_axes(operands, inputs, n_consts + n_carries), body=body, **params)
    return batch_results(_swap_leading_axes(outs, flags, n_carries), flags)


class _ForwardLoop(NamedTuple):
    linearization: Linearization
    body: Program
    saved: list[Var]  # The residuals, which the body gives after its own outputs.
    active: Flags
    # A constant's cotangent is a sum over all iterations, which starts as a zero that is masked
    # everywhere. So these are MASKED, or ZERO for a constant that is not differentiated.
    sum_kinds: Kinds


@per_program
def _forward_loop(body: Program, needs: Flags, n_consts: int, n_carries: int) -> _ForwardLoop:
    costs = (Availability.INVARIANT,) * n_consts + (Availability.STORED,) * n_carries
    costs += (Availability.HELD,) * (len(needs) - len(costs))

    def linearize(body: Program, needs: Flags, forced: Flags) -> tuple[Linearization, Flags]:
        linearization = linearized(body, needs, costs)
        return linearization, either(linearization.active, forced)

    linearization, needs, active = carry_fixpoint(linearize, body, needs, n_consts, n_carries)
    sum_kinds = tuple(MASKED if need else ZERO for need in needs[:n_consts])
    consts, _, xs = split(linearization.inputs, n_consts, n_carries)
    at_hand = {*consts, *xs, *linearization.outputs[n_carries:]}
    saved = [var for var in linearization.residuals(sum_kinds) if var not in at_hand]
    return _ForwardLoop(linearization, linearization.forward(saved), saved, active, sum_kinds)


def _stay_in_place(body: Program, n_consts: int) -> list[bool]:
    """For each carry, whether it seems to be updated in place, for less than its size in work."""
    written = {node.outputs[0].type for node in all_nodes(body) if node.primitive.overwrites}
    return [
        new is old or new.type in written for new, old in zip(body.outputs, body.inputs[n_consts:])
    ]


def _iteration_pullback(loop: _ForwardLoop, carries: Kinds, ys: Kinds) -> tuple[Pullback, Kinds]:
    """The pullback of one iteration, and kinds for the carries' cotangents that fit all of them."""
    in_place = _stay_in_place(loop.body, len(loop.sum_kinds))
    while True:
        pullback = loop.linearization.pullback(carries + ys, loop.sum_kinds)
        found = pullback.kinds[len(loop.sum_kinds) :]
        # A last carry that nobody uses has a zero cotangent. Masking that keeps a NaN in the last
        # iteration out of the gradient. But a mask costs the carry's whole size in each iteration,
        # so a carry that is updated in place goes without.
        widened = tuple(
            common_kind(new if stays and not kind else kind, new)
            for kind, new, stays in zip(carries, found, in_place)
        )
        if widened == carries:
            return pullback, carries
        carries = widened


@per_program
def _backward_body(
    body: Program,
    pullback: Pullback,
    residuals: tuple[Var, ...],
    sum_kinds: Kinds,
    kinds: Kinds,
    n_consts: int,
    n_carries: int,
) -> Program:
    """The body of the backward loop.

    Its constants are the first `n_consts` residuals. It carries the sums and the carries'
    cotangents, and scans over the cotangents of `ys` and the other residuals.
    """
    carry_kinds, y_kinds = kinds[:n_carries], kinds[n_carries:]
    carried = packed_types(sum_kinds + carry_kinds, body.input_types)
    rows = packed_types(y_kinds, body.output_types[n_carries:])
    result_kinds = sum_kinds + carry_kinds + pullback.kinds[len(sum_kinds) + n_carries :]

    def step(*args: Value) -> list[Value]:
        consts, arrays, varying = split(args, n_consts, len(carried) + len(rows))
        sums, gs = split(unpack(arrays, sum_kinds + kinds), len(sum_kinds))
        found = pullback(dict(zip(residuals, consts + varying)), gs, sums)
        return pack(found, result_kinds, body.input_types)

    const_types, varying_types = split([var.type for var in residuals], n_consts)
    return build(step, const_types + carried + rows + varying_types)


@per_program
def _taking_wide(body: Program, flags: Flags) -> Program:
    """`body`, with its flagged inputs given in float32."""
    types = body.input_types
    wide = [ArrayType(t.shape, widened(t.dtype)) if flag else t for t, flag in zip(types, flags)]
    return build(lambda *args: body(*[cast(x, t.dtype) for x, t in zip(args, types)]), wide)


def _vjp(needs: Flags, *args: Value, body: Program, **params: Any) -> Any:
    """Half-precision constants are widened, as their cotangents are sums over all iterations."""
    halves = [need and widened(x.dtype) != x.dtype for need, x in zip(needs, args)]
    flags = tuple(flag and i < params["n_consts"] for i, flag in enumerate(halves))
    if not any(flags):
        return _vjp_in_own_dtypes(needs, *args, body=body, **params)
    wide = [cast(x, widened(x.dtype)) if flag else x for x, flag in zip(args, flags)]
    outs, inner, active = _vjp_in_own_dtypes(needs, *wide, body=_taking_wide(body, flags), **params)

    def pull_back(gs: Sequence[Cotangent], take: Take) -> Any:
        return inner.function(gs, lambda position: None if flags[position] else take(position))

    return outs, Accumulating(pull_back), active


def _vjp_in_own_dtypes(
    needs: Flags, *args: Value, body: Program, length: int, reverse: bool, **counts: int
) -> Any:
    n_consts, n_carries = counts["n_consts"], counts["n_carries"]
    loop = _forward_loop(body, needs, n_consts, n_carries)
    outs = scan(*args, body=loop.body, length=length, reverse=reverse, **counts)
    inputs = list(zip(loop.linearization.inputs, args))
    consts = dict(inputs[:n_consts])
    stacks = dict([*zip(loop.body.outputs, outs)][n_carries:] + inputs[n_consts + n_carries :])

    def pull_back(gs: Sequence[Cotangent], take: Take) -> list[Cotangent]:
        carry_kinds, y_kinds = map(tuple, split(kinds_of(gs), n_carries))
        pullback, carry_kinds = _iteration_pullback(loop, carry_kinds, y_kinds)
        terms, _, x_kinds = map(tuple, split(pullback.kinds, n_consts, n_carries))
        sums = sums_so_far(take, list(map(bool, terms)), args)
        sum_kinds = tuple(DENSE if s is DENSE else term for s, term in zip(kinds_of(sums), terms))
        fixed = [var for var in pullback.residuals if var in consts]
        varying = [var for var in pullback.residuals if var not in consts]
        kinds = carry_kinds + y_kinds
        step = _backward_body(
            body, pullback, (*fixed, *varying), sum_kinds, kinds, len(fixed), n_carries
        )
        found = scan(
            *[consts[var] for var in fixed],
            *pack(sums, sum_kinds, body.input_types),
            *pack(gs, kinds, stacked_from(body.output_types, n_carries, length)),
            *[stacks[var] for var in varying],
            body=step,
            length=length,
            reverse=not reverse,
            n_consts=len(fixed),
            n_carries=sum(sum_kinds + carry_kinds),
        )
        return unpack(found, sum_kinds + carry_kinds + x_kinds)

    unrolled = functools.partial(_unrolled, body=body, length=length, reverse=reverse, **counts)
    either_way = with_unrolled_fallback(pull_back, unrolled, needs, args)
    return outs[: len(body.outputs)], either_way, loop.active


scan.define(value_and_pullback=_vjp, value_and_tangent=_jvp, batch=_batch)
