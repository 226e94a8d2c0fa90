"""How `cond` is differentiated and batched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.primitive import Cotangent, Unbatched
from fnad.core.program import Program, Var, split
from fnad.core.tracing import Tracer
from fnad.core.types import ArrayType, RealArray, Value, type_of
from fnad.primitives.control import Branches, cond
from fnad.primitives.families import batch_size
from fnad.primitives.shapes import full_like
from fnad.transforms.autodiff.backward import Take
from fnad.transforms.control.cotangents import (
    Kinds,
    common_kind,
    kinds_of,
    pack,
    packed_types,
    unpack,
)
from fnad.transforms.control.lanes import on_active_lanes, select_lanes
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
    either,
    interleaved,
    per_program,
    present,
    separated,
    transform_branches,
    with_batch,
    with_tangents,
)


def _jvp(tangents: Sequence[Value], index: Value, *args: Value, branches: Branches) -> Any:
    active = present(tangents[1:])
    branches, flags = transform_branches(with_tangents, branches, active)
    outs = cond(index, *interleaved(args, tangents[1:], active), branches=branches)
    return separated(outs, flags)


def _batch(
    batched: Flags, index: Value, *args: Value, branches: Branches
) -> Sequence[Value | Unbatched]:
    size = batch_size(batched, (index, *args))
    if not batched[0]:
        branches, flags = transform_branches(with_batch(size), branches, batched[1:])
        return batch_results(cond(index, *args, branches=branches), flags)
    results: list[Value] = []
    for position, branch in enumerate(branches):
        active = index == position
        outs = on_active_lanes(branch, active, args, batched[1:])
        results = [select_lanes(active, x, old) for x, old in zip(outs, results or outs)]
    return results


@per_program
def _saving(
    _: Program, linearization: Linearization, saved: tuple[Var | ArrayType, ...]
) -> Program:
    """A branch that also gives its residuals, as `_shared_places` has laid them out.

    All branches must give the same types, so it gives zeros in the places that it does not use.
    """
    own = [var for var in saved if isinstance(var, Var)]
    forward = linearization.forward(own)

    def run(*args: Value) -> list[Value]:
        outs, values = split(forward(*args), len(linearization.outputs))
        found = dict(zip(own, values))
        return outs + [found[x] if isinstance(x, Var) else full_like(x, 0) for x in saved]

    return build(run, forward.input_types)


def _shared_places(linearizations: Sequence[Linearization]) -> list[list[Var | ArrayType]]:
    """Lay out the branches' residuals as extra results of the `cond`.

    Only one branch runs, so residuals of different branches share a place if they have one type.
    For each branch and place this gives a residual, or else the place's type.
    """
    types: list[ArrayType] = []
    placed: list[dict[int, Var]] = []
    for linearization in linearizations:
        places: dict[int, Var] = {}
        at_hand = {*linearization.inputs, *linearization.outputs}
        for var in linearization.residuals():
            if var not in at_hand:
                free = (i for i, t in enumerate(types) if t == var.type and i not in places)
                places[place := next(free, len(types))] = var
                types[place : place + 1] = [var.type]
        placed.append(places)
    return [[places.get(i, type_) for i, type_ in enumerate(types)] for places in placed]


@per_program
def _backward_branch(
    branch: Program,
    pullback: Pullback,
    places: tuple[int, ...],
    types: tuple[ArrayType, ...],
    given: Kinds,
    kinds: Kinds,
) -> Program:
    """One branch of the backward `cond`.

    It takes values of `types`, among which its own residuals are at `places`, and then cotangents.
    """

    def pull(*args: Value) -> list[Value]:
        values, arrays = split(args, len(types))
        gs, sums = split(unpack(arrays, given), len(branch.outputs))
        found = pullback({var: values[i] for var, i in zip(pullback.residuals, places)}, gs, sums)
        totals = [total if g is None else g for g, total in zip(found, sums)]
        return pack(totals, kinds, branch.input_types)

    return build(pull, [*types, *packed_types(given, branch.output_types + branch.input_types)])


def _vjp(needs: Flags, index: Value, *args: Value, branches: Branches) -> Any:
    # Recomputing from an operand is not free: a loop around this would store it in each iteration.
    linearizations = [
        linearized(b, needs[1:], (Availability.STORED,) * len(args)) for b in branches
    ]
    saved = _shared_places(linearizations)
    saving = tuple(map(_saving, branches, linearizations, map(tuple, saved)))
    outs = cond(index, *args, branches=saving)
    values = [*outs, *args]
    positions = [
        {var: i for i, var in enumerate([*linearization.outputs, *extra, *linearization.inputs])}
        for linearization, extra in zip(linearizations, saved)
    ]

    def pull_back(gs: Sequence[Cotangent], take: Take) -> list[Cotangent]:
        sums = sums_so_far(take, needs, (index, *args))[1:]
        pullbacks = [each.pullback(kinds_of(gs), kinds_of(sums)) for each in linearizations]
        reads = [[at[var] for var in p.residuals] for p, at in zip(pullbacks, positions)]
        used = sorted(set().union(*reads))
        types = tuple(type_of(values[i]) for i in used)
        given = kinds_of([*gs, *sums])
        kinds = tuple(
            common_kind(*[pullback.kinds[i] or total for pullback in pullbacks])
            for i, total in enumerate(kinds_of(sums))
        )
        backward = tuple(
            _backward_branch(branch, pullback, tuple(map(used.index, read)), types, given, kinds)
            for branch, pullback, read in zip(branches, pullbacks, reads)
        )
        arrays = pack([*gs, *sums], given, branches[0].output_types + branches[0].input_types)
        found = cond(index, *[values[i] for i in used], *arrays, branches=backward)
        return [None, *unpack(found, kinds)]

    def taken(index: RealArray, *args: Value) -> list[Value]:
        return branches[int(index)](*args)

    active = either(*[linearization.active for linearization in linearizations])
    known = not isinstance(index, Tracer)
    either_way = with_unrolled_fallback(pull_back, taken if known else None, needs, (index, *args))
    return outs[: len(active)], either_way, active


cond.define(value_and_pullback=_vjp, value_and_tangent=_jvp, batch=_batch)
