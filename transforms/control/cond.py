"""How `cond` is differentiated and batched."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

from fnad.core.lengths import is_fixed
from fnad.core.primitive import Cotangent, Unbatchable, Unbatched
from fnad.core.program import Program, Var, split
from fnad.core.tracing import context
from fnad.core.types import Value
from fnad.primitives.control import COUNT, Branches, cond
from fnad.primitives.families import batch_size
from fnad.transforms.autodiff.backward import Accumulating, Take
from fnad.transforms.control.branch_results import BranchResults
from fnad.transforms.control.lanes import on_active_lanes, select_lanes
from fnad.transforms.control.linearization import ForwardPass, held_flags, linearized, sums_so_far
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    either,
    interleaved,
    packed,
    present,
    separated,
    transform_branches,
    unpacked,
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
    types = cond.infer(COUNT, *branches[0].input_types, branches=branches)
    if not all(is_fixed(type_.shape) for type_ in types):
        raise Unbatchable
    results: list[Value] = []
    for position, branch in enumerate(branches):
        active = index == position
        outs = on_active_lanes(branch, active, args, batched[1:])
        results = [select_lanes(active, x, old) for x, old in zip(outs, results or outs)]
    return results


def _vjp(needs: Flags, index: Value, *args: Value, branches: Branches) -> Any:
    """Each branch also gives its residuals, and the pullback is another `cond`."""
    linearizations = [linearized(branch, needs[1:], held_flags(args)) for branch in branches]
    count = len(branches[0].outputs)
    saving = [each.forward(each.extra_residuals) for each in linearizations]
    layout = BranchResults(saving, count, in_loop=isinstance(context.trace, ForwardPass))
    values = [*cond(index, *args, branches=layout.branches), *args]

    # Outside jit the values have the lengths of the branch that was taken, which fit no other.
    types = cond.infer(COUNT, *branches[0].input_types, branches=layout.branches)
    types += branches[0].input_types

    # What a trace around this one saves for all the cotangents must do for fewer too, and those
    # may read more: the lengths for the zeros that stand in for the others.
    def residuals_among(variables: Iterable[Sequence[Var]]) -> list[bool]:
        pairs = zip(variables, linearizations)
        return list(either(*[[var in each.residuals for var in own] for own, each in pairs]))

    may_be_read = [
        *residuals_among(each.outputs for each in linearizations),
        *[True] * (len(values) - count - len(args)),
        *residuals_among(each.inputs for each in linearizations),
    ]

    def pull_back(gs: Sequence[Cotangent], take: Take) -> list[Cotangent]:
        sums = sums_so_far(take, needs, (index, *args))[1:]
        pullbacks = [each.pullback(present(gs), present(sums)) for each in linearizations]
        given = present([*gs, *sums])
        flags = either(present(sums), *[pullback.found for pullback in pullbacks])

        def backward(number: int) -> Program:
            linearization, pullback = linearizations[number], pullbacks[number]

            def pull(*operands: Value) -> list[Value]:
                forward, arrays = split(operands, len(values))
                outs, extras, inputs = split(forward, count, len(values) - count - len(args))
                known = dict(zip(linearization.extra_residuals, layout.extras_of(number, extras)))
                known |= zip(linearization.outputs, outs)
                known |= zip(linearization.inputs, inputs)
                gs, sums = split(unpacked(arrays, given), count)
                found = pullback(linearization.recomputed(pullback.reads, known), gs, sums)
                return packed([s if g is None else g for g, s in zip(found, sums)], flags, inputs)

            return build(pull, [*types, *compress(types[:count] + branches[0].input_types, given)])

        models = [*values[:count], *args]
        programs = list(map(backward, range(len(branches))))
        operands = [*values, *packed([*gs, *sums], given, models)]
        # An operand that no branch reads must not look needed, or a loop around would save it.
        used = [any(p.inputs[i] in p.last_uses for p in programs) for i in range(len(operands))]
        used[: len(values)] = either(used[: len(values)], may_be_read)
        taking = tuple(
            Program(list(compress(p.inputs, used)), p.nodes, p.outputs) for p in programs
        )
        return [None, *unpacked(cond(index, *compress(operands, used), branches=taking), flags)]

    active = either(*[linearization.active for linearization in linearizations])
    return values[:count], Accumulating(pull_back), active


cond.define(value_and_pullback=_vjp, value_and_tangent=_jvp, batch=_batch)
