"""Primitives that stand for one program: a compiled call, and a checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.backends import execution
from fnad.core.primitive import Cotangent, MultiResultPrimitive, Rule, Unbatched
from fnad.core.program import Program, Var, evaluate, require_types, split
from fnad.core.types import ArrayType, Value
from fnad.primitives.control import barrier
from fnad.primitives.families import batch_size
from fnad.transforms.autodiff.backward import Take
from fnad.transforms.control.cotangents import Kinds, kinds_of, pack, packed_types, unpack
from fnad.transforms.control.linearization import (
    Availability,
    Linearization,
    Pullback,
    linearized,
    with_unrolled_fallback,
)
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    interleaved,
    per_program,
    present,
    separated,
    with_batch,
    with_tangents,
)

barrier.define(
    value_and_pullback=lambda needs, *xs: (barrier(*xs), list, needs),
    value_and_tangent=lambda tangents, *xs: (barrier(*xs), tangents),
    batch=lambda batched, *xs: batch_results(barrier(*xs), batched),
)


def _result_types(*types: ArrayType, program: Program) -> list[ArrayType]:
    require_types("the operands of a call", types, program.input_types)
    return program.output_types


@per_program
def _forward_pass(
    program: Program, needs: Flags, saves: bool
) -> tuple[Linearization, Program | None, list[Var]]:
    """The program that also gives the saved values, if there are any, and their variables."""
    linearization = linearized(program, needs, (Availability.HELD,) * len(needs) if saves else None)
    at_hand = {*linearization.inputs, *linearization.outputs}
    saved = [var for var in linearization.residuals() if var not in at_hand]
    return linearization, linearization.forward(saved) if saved else None, saved


@per_program
def _backward_pass(program: Program, pullback: Pullback, kinds: Kinds) -> Program:
    def pull(*args: Value) -> list[Value]:
        residuals, gs = split(args, len(pullback.residuals))
        found = pullback(dict(zip(pullback.residuals, residuals)), unpack(gs, kinds))
        return pack(found, pullback.kinds, program.input_types)

    residual_types = [var.type for var in pullback.residuals]
    return build(pull, residual_types + packed_types(kinds, program.output_types))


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
        linearization, saving, saved = _forward_pass(program, needs, saves)
        outs = primitive(*args, program=saving or program)
        known = dict(zip([*linearization.outputs, *saved], outs))
        known.update(zip(linearization.inputs, args))

        def pull_back(gs: Sequence[Cotangent], _: Take) -> list[Cotangent]:
            kinds = kinds_of(gs)
            pullback = linearization.pullback(kinds)
            operands = [known[var] for var in pullback.residuals]
            operands += pack(gs, kinds, program.output_types)
            # Without a barrier the compiler would merge the recomputation with the forward pass, or
            # run it early, and either would keep its values in memory after all.
            operands = operands if saves else barrier(*operands)
            found = primitive(*operands, program=_backward_pass(program, pullback, kinds))
            return unpack(found, pullback.kinds)

        either_way = with_unrolled_fallback(pull_back, None if saves else program, needs, args)
        return outs[: len(program.outputs)], either_way, linearization.active

    primitive: MultiResultPrimitive = MultiResultPrimitive(
        name,
        forward=forward,
        infer=_result_types,
        value_and_pullback=value_and_pullback,
        value_and_tangent=value_and_tangent,
        batch=batch,
        inlines=True,
    )
    return primitive


# `program(*operands)`, compiled. So are its derivatives and its batched forms.
call = _call_primitive("call", lambda xp, *xs, program: execution.run(program, *xs), saves=True)

# `program(*operands)`, of which reverse mode keeps only the operands.
checkpoint = _call_primitive(
    "checkpoint", lambda xp, *xs, program: evaluate(program, *xs), saves=False
)
