"""Primitives that stand for one program: a compiled call, and a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fnad.backends import execution
from fnad.core.primitive import Cotangent, MultiResultPrimitive, Rule, Unbatched
from fnad.core.program import Node, Program, Var, evaluate, require_types, split
from fnad.core.types import ArrayType, Value
from fnad.primitives.control import barrier
from fnad.primitives.families import batch_size
from fnad.primitives.masked_programs import call_masked
from fnad.primitives.masks import with_mask
from fnad.primitives.shapes import tagged
from fnad.transforms.control.linearization import Linearization, Pullback, linearized
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    interleaved,
    packed,
    per_program,
    present,
    separated,
    unpacked,
    with_batch,
    with_tangents,
)
from fnad.transforms.control.residuals import NEVER, Repetition, if_cheap

barrier.with_masks = lambda masks, *xs: list(map(with_mask, barrier(*xs), masks))
barrier.define(
    value_and_pullback=lambda needs, *xs: (barrier(*xs), list, needs),
    value_and_tangent=lambda tangents, *xs: (barrier(*xs), tangents),
    batch=lambda batched, *xs: batch_results(barrier(*xs), batched),
)


def _result_types(*types: ArrayType, program: Program) -> list[ArrayType]:
    require_types("the operands of a call", types, program.input_types)
    return program.output_types


def _unless_saved(node: Node) -> float:
    """The price of repeating an operation under `checkpoint`."""
    is_saved = node.primitive is tagged and node.params["tag"] is None
    return NEVER if is_saved or node.has_effects else 0


@per_program
def _forward_pass(
    program: Program, needs: Flags, repeat: Repetition
) -> tuple[Linearization, Program | None]:
    """A program that also gives the residuals that are not inputs or outputs, if there are any.

    The program itself is not returned: it keeps this result, and a cycle would delay its release.
    """
    linearization = linearized(program, needs, (True,) * len(needs), repeat)
    saved = linearization.extra_residuals
    return linearization, linearization.forward(saved) if saved else None


@per_program
def _backward_pass(
    program: Program, linearization: Linearization, pullback: Pullback
) -> tuple[Program, Sequence[Var]]:
    """The program from some residuals and the cotangents, and which residuals those are."""
    recompute, given = linearization.recomputation(pullback.reads), pullback.given

    def pull(*args: Value) -> list[Value]:
        residuals, gs = split(args, len(recompute.inputs))
        found = pullback(recompute(*residuals), unpacked(gs, given))
        return packed(found, pullback.found, program.input_types)

    types = recompute.input_types + list(compress(program.output_types, given))
    return build(pull, types), recompute.inputs


def _call_primitive(name: str, forward: Rule, *, saves: bool) -> MultiResultPrimitive:
    """A primitive that applies `program`, and whose rules apply transformed programs likewise."""

    def value_and_tangent(tangents: Sequence[Value], *args: Value, program: Program) -> Any:
        active = present(tangents)
        pushed, flags = with_tangents(program, active, ())
        return separated(primitive(*interleaved(args, tangents, active), program=pushed), flags)

    def batch(batched: Flags, *args: Value, program: Program) -> Sequence[Value | Unbatched]:
        mapped, flags = with_batch(batch_size(batched, args))(program, batched, ())
        return batch_results(primitive(*args, program=mapped), flags)

    def value_and_pullback(needs: Flags, *args: Value, program: Program) -> Any:
        linearization, saving = _forward_pass(program, needs, if_cheap if saves else _unless_saved)
        outs = primitive(*args, program=saving or program)
        known = dict(zip([*linearization.outputs, *linearization.extra_residuals], outs))
        known.update(zip(linearization.inputs, args))
        known = {var: known[var] for var in linearization.residuals}

        def pull_back(gs: Sequence[Cotangent]) -> list[Cotangent]:
            pullback = linearization.pullback(present(gs))
            backward, residuals = _backward_pass(program, linearization, pullback)
            operands = [known[var] for var in residuals]
            operands += packed(gs, pullback.given, program.output_types)
            # Without a barrier the compiler would merge the recomputation with the forward pass, or
            # run it early, and either would keep its values in memory after all.
            operands = operands if saves else barrier(*operands)
            return unpacked(primitive(*operands, program=backward), pullback.found)

        return outs[: len(program.outputs)], pull_back, linearization.active

    primitive: MultiResultPrimitive = MultiResultPrimitive(
        name,
        forward=forward,
        infer=_result_types,
        value_and_pullback=value_and_pullback,
        value_and_tangent=value_and_tangent,
        batch=batch,
        with_masks=lambda *args, program: call_masked(primitive, *args, program=program),
        takes_run_time_lengths=True,
        inlines=True,
    )
    return primitive


# `program(*operands)`, compiled. So are its derivatives and its batched forms.
call = _call_primitive("call", lambda xp, *xs, program: execution.run(program, *xs), saves=True)

# `program(*operands)`, of which reverse mode keeps only the operands and what is `tagged` so.
checkpoint = _call_primitive(
    "checkpoint", lambda xp, *xs, program: evaluate(program, *xs), saves=False
)
