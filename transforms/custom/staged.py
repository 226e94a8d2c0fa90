"""The primitive for a custom call that is held as programs.

`custom_call(*operands, name, program, count, roles, rule)` is `program(*operands)`. The first
`count` results are the function's; any others are saved for its rule, and have no derivative.
An operand with a role must not be differentiated. `rule` is one of these tuples, or a `LazyRule`:

(VJP, saving, backward, places, faults)
    `saving` is like `program`, and gives what is saved too. `backward` takes the operands, all of
    that, and the cotangents of the inexact results, and gives those of the operands at `places`.
    `faults` pairs other operands with what is wrong with their gradients, should they be needed.
(JVP, pushing, slots)
    `pushing` takes the operands, and a tangent of the operand in each slot (zeros for None).
    It gives the results, and the tangents of the inexact ones.
(CODE, equivalent)
    The derivative is that of another program with the same results.
(REFUSED, message)
    There is none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from fnad.core.errors import InvalidProgramError, ShapeError, UnsupportedError
from fnad.core.primitive import Cotangent, MultiResultPrimitive
from fnad.core.program import Program, Var, evaluate, require_types, split, without_dead_code
from fnad.core.types import ArrayType, Value, is_inexact
from fnad.primitives.families import batch_size
from fnad.primitives.reductions import reduce_sum
from fnad.primitives.shapes import or_zeros
from fnad.transforms.autodiff.backward import backward, unmasked
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.control.programs import (
    Flags,
    batch_results,
    build,
    per_program,
    present,
    with_batch,
)
from fnad.transforms.custom import linearity
from fnad.transforms.custom.calls import any_traced, inexact, spread
from fnad.transforms.custom.definition import CLOSED_OVER, not_differentiable
from fnad.transforms.custom.eager import slot_tangents

Rule: TypeAlias = tuple[Any, ...]
VJP, JVP, CODE, REFUSED = "vjp", "jvp", "code", "refused"


class LazyRule:
    """A rule that is traced when first needed. It may call its own function, or never be needed."""

    def __init__(self, trace: Callable[[], Rule]) -> None:
        self._trace = trace

    @cached_property
    def traced(self) -> Rule:
        return self._trace()

    def __repr__(self) -> str:
        return "..."


def resolved(rule: Rule | LazyRule) -> Rule:
    return rule.traced if isinstance(rule, LazyRule) else rule


def _rule_for(needs: Sequence[bool], params: dict[str, Any]) -> Rule | None:
    """The rule for differentiating these operands, or None if the call does not depend on them."""
    roles = params["roles"]

    def refuse_if_read(programs: Sequence[Program]) -> None:
        for i, (needed, role) in enumerate(zip(needs, roles)):
            read = (program.inputs[i] in program.last_uses for program in programs)
            if needed and role and (role != CLOSED_OVER or any(read)):
                raise not_differentiable(params["name"], role)

    refuse_if_read([params["program"]])
    if all(role for needed, role in zip(needs, roles) if needed):
        return None
    rule = resolved(params["rule"])
    if rule[0] == REFUSED:
        raise UnsupportedError(rule[1])
    for place, message in rule[4] if rule[0] == VJP else ():
        if needs[place]:
            raise ShapeError(message)
    refuse_if_read([part for part in rule if isinstance(part, Program)])
    return rule


def _vjp(needs: Flags, *args: Value, **params: Any) -> Any:
    rule, count, total = _rule_for(needs, params), params["count"], len(params["program"].outputs)
    active = [rule is not None and i < count for i in range(total)]
    if rule is None:
        return custom_call(*args, **params), None, active
    if rule[0] == JVP:
        return linearity.pullback_from_jvp(params["name"], rule[1], args, count, rule[2])
    if rule[0] == CODE:
        by_code = lambda gs: _pull_back_code(rule[1], needs, args, gs)
        return custom_call(*args, **params), by_code, active
    _, saving, pulling, places, _ = rule
    results = custom_call(*args, **params | {"program": saving})
    outs = results[:count]

    def pullback(cotangents: Sequence[Cotangent]) -> list[Value]:
        gs = inexact(list(map(unmasked, cotangents)), outs)
        fixed = _residuals(saving, args, results, params)
        program, wanted = _pruned(pulling, tuple(map(needs.__getitem__, places)))
        found = program(*fixed, *map(or_zeros, gs, inexact(outs, outs)))
        return list(map(dict(zip([places[i] for i in wanted], found)).get, range(len(args))))

    return results[:total], pullback, active


def _jvp(tangents: Sequence[Value], *args: Value, **params: Any) -> Any:
    needs = present(tangents)
    rule, count, total = _rule_for(needs, params), params["count"], len(params["program"].outputs)
    if rule is None:
        return custom_call(*args, **params), [None] * total
    if rule[0] == JVP:
        given = slot_tangents(tangents, rule[2], rule[1].input_types[len(args) :])
        outs, found = split(rule[1](*args, *given), count)
        return outs, spread(found, outs)
    if rule[0] == CODE:
        with ForwardTrace("jvp") as trace:
            found = [trace.split(y)[1] for y in rule[1](*map(trace.join, args, tangents))]
        return custom_call(*args, **params), found
    _, saving, pulling, places, _ = rule
    results = custom_call(*args, **params | {"program": saving})
    program, wanted = _pruned(pulling, tuple(map(needs.__getitem__, places)))
    fixed, seeds = _residuals(saving, args, results, params), [tangents[places[i]] for i in wanted]
    found = linearity.tangents_from_backward(params["name"], program, fixed, seeds)
    return results[:total], spread(found, results[:count]) + [None] * (total - count)


@per_program
def _pruned(program: Program, keep: Flags) -> tuple[Program, list[int]]:
    """`program` with only the flagged outputs, and their positions."""
    wanted = [i for i, flag in enumerate(keep) if flag]
    outputs = [program.outputs[i] for i in wanted]
    return without_dead_code(Program(program.inputs, program.nodes, outputs)), wanted


def _residuals(
    saving: Program, args: Sequence[Value], results: Sequence[Value], params: dict[str, Any]
) -> list[Value]:
    """What a backward program takes first. The intermediates differentiate through `saving`."""
    outs, saved = split(results, params["count"])
    if any_traced(args) and any(is_inexact(value.dtype) for value in saved):
        picking, equivalent, used = _intermediates(saving, params["count"])
        saved = custom_call(
            *[args[i] for i in used],
            *saved,
            name=params["name"],
            program=picking,
            count=len(saved),
            roles=("",) * len(picking.inputs),
            rule=(CODE, equivalent),
        )
    return [*args, *outs, *saved]


@per_program
def _intermediates(saving: Program, count: int) -> tuple[Program, Program, list[int]]:
    """Two programs of some operands and the intermediates: one picks those, one computes them."""
    pure = [node for node in saving.nodes if node.outputs]
    code = without_dead_code(Program((), pure, saving.outputs[count:]))
    used = [i for i, var in enumerate(saving.inputs) if var in code.last_uses]
    given = list(map(Var, code.output_types))
    inputs = [*(saving.inputs[i] for i in used), *given]
    return Program(inputs, (), given), Program(inputs, code.nodes, code.outputs), used


def _pull_back_code(
    program: Program, needs: Flags, args: Sequence[Value], gs: Sequence[Cotangent]
) -> list[Cotangent]:
    with ReverseTrace("grad") as trace:
        inputs = [trace.new_input(x) if needed else x for x, needed in zip(args, needs)]
        slots = [trace.split(y)[1] for y in program(*inputs)]
    return backward(
        trace.tape, zip(slots, gs), [trace.split(x)[1] for x in inputs], keep_masks=True
    )


def _batch(batched: Flags, *args: Value, program: Program, rule: Any, **rest: Any) -> list[Value]:
    size, count = batch_size(batched, args), rest["count"]
    # Each example keeps its own cotangent, even of a result that is the same for all of them.
    mapped, flags = with_batch(size)(program, batched, (True,) * count)
    lazy = LazyRule(lambda: _batched_rule(resolved(rule), batched, count, size))
    return batch_results(custom_call(*args, program=mapped, rule=lazy, **rest), flags)


def _batched_rule(rule: Rule, batched: Flags, count: int, size: int) -> Rule:
    def mapped(program: Program, inputs: Flags) -> Program:
        return with_batch(size)(program, inputs, (True,) * len(program.outputs))[0]

    if rule[0] == REFUSED:
        return rule
    if rule[0] == CODE:
        return CODE, mapped(rule[1], batched)
    if rule[0] == JVP:
        tangents = tuple(slot is not None and batched[slot] for slot in rule[2])
        return JVP, mapped(rule[1], batched + tangents), rule[2]
    _, saving, pulling, places, faults = rule
    saving, flags = with_batch(size)(saving, batched, (True,) * count)
    known = batched + flags
    each = mapped(pulling, known + (True,) * (len(pulling.inputs) - len(known)))

    def summed(*args: Value) -> list[Value]:
        pairs = zip(places, each(*args))
        return [g if batched[i] else reduce_sum(g, axes=(0,)) for i, g in pairs]

    return VJP, saving, build(summed, each.input_types), places, faults


def _infer(
    *types: ArrayType, name: str, program: Program, count: int, roles: tuple[str, ...], rule: Any
) -> list[ArrayType]:
    require_types(f"the operands of {name}", types, program.input_types)
    results = program.output_types
    if len(roles) != len(types) or not 0 <= count <= len(results):
        raise InvalidProgramError(f"the counts of the custom call {name} are out of range")
    if not isinstance(rule, LazyRule):
        _check_rule(rule, list(types), results, count)
    return results


def _check_rule(rule: Rule, types: list[ArrayType], results: list[ArrayType], count: int) -> None:
    def require(program: Program, inputs: list[ArrayType], outputs: list[ArrayType]) -> None:
        require_types("the inputs of a custom rule", program.input_types, inputs)
        require_types("the outputs of a custom rule", program.output_types, outputs)

    def operand(place: Any) -> ArrayType:
        if type(place) is not int or not 0 <= place < len(types):
            raise InvalidProgramError(f"a custom rule refers to the unknown operand {place!r}")
        return types[place]

    derivatives = inexact(results[:count], results)
    match rule:
        case (
            "vjp",
            Program() as saving,
            Program() as pulling,
            tuple() as places,
            tuple() as faults,
        ):
            if not {*places, *dict(faults)} <= set(range(len(types))):
                raise InvalidProgramError("a custom rule gives the gradient of an unknown operand")
            kept = saving.output_types
            require(saving, types, results + kept[len(results) :])
            require(pulling, types + kept + derivatives, list(map(operand, places)))
        case ("jvp", Program() as pushing, tuple() as slots) if count == len(results):
            given = pushing.input_types[len(types) :]
            tangents = [
                t if i is None or not is_inexact(operand(i).dtype) else types[i]
                for i, t in zip(slots, given, strict=True)
            ]
            require(pushing, types + tangents, results + derivatives)
        case ("code", Program() as equivalent) if count == len(results):
            require(equivalent, types, results)
        case ("refused", str()):
            pass
        case _:
            raise InvalidProgramError("a custom call has a rule of an unknown form")


custom_call: MultiResultPrimitive = MultiResultPrimitive(
    "custom_call",
    forward=lambda xp, *args, program, **_: evaluate(program, *args),
    infer=_infer,
    value_and_pullback=_vjp,
    value_and_tangent=_jvp,
    batch=_batch,
    inlines=True,
)
