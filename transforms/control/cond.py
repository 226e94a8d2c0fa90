"""How `cond` is differentiated and batched."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.primitive import Cotangent
from fnad.core.program import Node, Program, Var, replay, split
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX, ArrayType, Value, type_of
from fnad.primitives.control import Branches, cond
from fnad.primitives.families import batch_size
from fnad.primitives.gathering import gather
from fnad.primitives.logic import cast, where
from fnad.primitives.reductions import argmax, reduce_max
from fnad.primitives.shapes import full_like, reshaped, stop_gradient
from fnad.transforms.autodiff.backward import Take
from fnad.transforms.batching.trace import batch_values
from fnad.transforms.control.cotangents import (
    Kinds,
    common_kind,
    kinds_of,
    pack,
    packed_types,
    unpack,
)
from fnad.transforms.control.linearization import (
    Cost,
    Linearization,
    Pullback,
    linearized,
    or_on_tape,
    sums_so_far,
)
from fnad.transforms.control.programs import (
    Flags,
    agree,
    batch_results,
    build,
    either,
    interleaved,
    per_program,
    present,
    separated,
    with_batch,
    with_tangents,
)


def _jvp(tangents: Sequence[Value], index: Value, *args: Value, branches: Branches) -> Any:
    active = present(tangents[1:])
    branches, flags = agree(with_tangents, branches, active)
    outs = cond(index, *interleaved(args, tangents[1:], active), branches=branches)
    return separated(outs, flags)


def select_lanes(active: Value, x: Value, otherwise: Value) -> Value:
    """`where`, along the first axis of `x`."""
    return where(reshaped(active, (*active.shape, *[1] * (x.ndim - 1))), x, otherwise)


def any_lane(active: Value) -> Value:
    return reduce_max(active, axes=(0,)) if active.size else np.False_


def predicated(program: Program, active: Value, *args: Value) -> list[Value]:
    """Replay a program without subprograms so that it raises only if `active`."""

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        def choose(x: Value, harmless: Value) -> Value:
            return cast(where(active, x, harmless), x.dtype)

        safe_operands = node.primitive.safe_operands
        return replay(
            node, safe_operands(choose, *operands, **node.params) if safe_operands else operands
        )

    with np.errstate(all="ignore"):
        return program.interpret(args, visit)


def is_plain(node: Node) -> bool:
    """Whether a node, once defused, can be run on any values."""
    primitive = node.primitive
    lasting = primitive.has_effects and not primitive.safe_operands
    return not (
        lasting or (primitive.is_differentiable and not primitive.vjp) or any(node.subprograms())
    )


def with_stand_ins(active: Value, args: Sequence[Value], batched: Flags) -> list[Value]:
    """Fill the inactive lanes from an active one, so that they can do nothing that it does not."""
    lane = argmax(active, axis=0)
    return [
        select_lanes(active, x, gather(stop_gradient(x), lane, axes=(0,))) if flag else x
        for x, flag in zip(args, batched)
    ]


@per_program
def _zeros_for(program: Program) -> Program:
    return build(lambda *_: [full_like(t, 0) for t in program.output_types], program.input_types)


def _on_lanes(branch: Program, active: Value, args: Sequence[Value], batched: Flags) -> list[Value]:
    """A branch's results in the active lanes. The others neither raise, hang nor spread a NaN."""
    if all(is_plain(n) and (n.primitive.mask_vjp or not n.primitive.vjp) for n in branch.nodes):
        # Masks on the cotangents keep the lanes apart, and all of it can be fused.
        pairs = batch_values(lambda *xs: predicated(branch, *xs), [active, *args], [True, *batched])
        return [x if flag else reshaped(x, (1, *x.shape)) for x, flag in pairs]
    mapped, flags = with_batch(active.size)(branch, batched, ())
    operands = with_stand_ins(active, args, batched) if active.size else args
    outs = cond(cast(any_lane(active), INDEX), *operands, branches=(_zeros_for(mapped), mapped))
    return [x if flag else reshaped(x, (1, *x.shape)) for x, flag in zip(outs, flags)]


def _batch(batched: Flags, index: Value, *args: Value, branches: Branches) -> list[Value]:
    size = batch_size(batched, (index, *args))
    if not batched[0]:
        branches, flags = agree(with_batch(size), branches, batched[1:])
        return batch_results(cond(index, *args, branches=branches), flags)
    results: list[Value] = []
    for position, branch in enumerate(branches):
        active = index == position
        outs = _on_lanes(branch, active, args, batched[1:])
        results = [select_lanes(active, x, old) for x, old in zip(outs, results or outs)]
    return results


@per_program
def _saving(
    _: Program, linearization: Linearization, saved: tuple[Var | ArrayType, ...]
) -> Program:
    """A branch that also gives `saved`, with zeros for the types among them."""
    own = [var for var in saved if isinstance(var, Var)]
    forward = linearization.forward(own)

    def run(*args: Value) -> list[Value]:
        outs, values = split(forward(*args), len(linearization.outputs))
        found = dict(zip(own, values))
        return outs + [found[x] if isinstance(x, Var) else full_like(x, 0) for x in saved]

    return build(run, forward.input_types)


def _shared_places(linearizations: Sequence[Linearization]) -> list[list[Var | ArrayType]]:
    """For each branch, what it puts in each extra result. Residuals of one type share a place."""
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
    """It takes values of `types`, its residuals at `places` among them, and then cotangents."""

    def pull(*args: Value) -> list[Value]:
        values, arrays = split(args, len(types))
        gs, sums = split(unpack(arrays, given), len(branch.outputs))
        found = pullback({var: values[i] for var, i in zip(pullback.residuals, places)}, gs, sums)
        totals = [total if g is None else g for g, total in zip(found, sums)]
        return pack(totals, kinds, branch.input_types)

    return build(pull, [*types, *packed_types(given, branch.output_types + branch.input_types)])


def _vjp(needs: Flags, index: Value, *args: Value, branches: Branches) -> Any:
    # The operands count as stored, as an enclosing loop would have to store them.
    linearizations = [linearized(b, needs[1:], (Cost.STORED,) * len(args)) for b in branches]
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

    def taken(index: Value, *args: Value) -> list[Value]:
        return branches[int(index)](*args)

    active = either(*[linearization.active for linearization in linearizations])
    known = not isinstance(index, Tracer)
    either_way = or_on_tape(pull_back, taken if known else None, needs, (index, *args))
    return outs[: len(active)], either_way, active


cond.define(value_and_pullback=_vjp, value_and_tangent=_jvp, batch=_batch)
