"""`custom_call`: a function of values that is differentiated by a rule, not through its code."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fnad.core.errors import InvalidProgramError
from fnad.core.primitive import Cotangent, MultiResultPrimitive
from fnad.core.program import Program, evaluate, require_types
from fnad.core.tracing import context, resume
from fnad.core.types import ArrayType, Value
from fnad.primitives.families import batch_size
from fnad.transforms.control.programs import Flags, batch_results, present, with_batch
from fnad.transforms.custom.calls import any_traced
from fnad.transforms.custom.definition import CLOSED_OVER, not_differentiable
from fnad.transforms.custom.linearity import outermost_staging

# A `Program`, or a Python function that stands in for one while the operands are known.
OnValues = Callable[..., list[Value]]
Values = Sequence[Value]
Derivatives = Sequence["Value | None"]
PullbackFunction = Callable[[Sequence[Cotangent]], Sequence[Cotangent]]


@dataclass
class CustomOp:
    """The parameters of a `custom_call`, whose results are `program(*operands)`."""

    name: str
    program: OnValues
    # For each operand, "" if the rule covers it. Else it must not be differentiated, and this is
    # what the error calls it.
    roles: tuple[str, ...]
    rule: Rule
    # Any results after this many were saved for the rule, and have no derivative.
    count: int = sys.maxsize

    def apply(self, args: Values, program: OnValues | None = None) -> list[Value]:
        """Make the call under the current trace. `program` may replace its own, to save more."""
        program, trace = program or self.program, context.trace
        if not isinstance(program, Program):
            if not any_traced(args):
                return program(*args)
            # Python cannot be staged. It need not be: if a pullback is called under jit, the
            # operands that it was recorded with are still known.
            if staging := outermost_staging():
                trace = staging.parent
        with resume(trace):
            return custom_call(*args, **vars(self) | {"program": program})


class Rule(ABC):
    """The derivative of a custom call, in both modes. It keeps any programs in its attributes."""

    @abstractmethod
    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        """The results of `op`, and a function from their cotangents to those of the operands."""

    @abstractmethod
    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        """The results of `op`, and their tangents."""

    def batch(self, op: CustomOp, batched: Flags, size: int) -> tuple[CustomOp, Flags]:
        """`size` calls of `op` as one, and which of its results have the batch axis."""
        assert isinstance(op.program, Program)
        # Each example keeps its own cotangent, even of a result that is the same for all of them.
        program, flags = with_batch(size)(op.program, batched, (True,) * op.count)
        rule = LazyRule(lambda: self.batch_parts(batched, op.count, size))
        return CustomOp(op.name, program, op.roles, rule, op.count), flags

    def batch_parts(self, batched: Flags, count: int, size: int) -> Rule:
        """The rule of the call that `batch` makes."""
        return self

    def programs(self) -> dict[str, Program]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Program)}

    def map_programs(self, rewrite: Callable[[Program], Program]) -> Rule:
        rule = copy.copy(self)
        vars(rule).update({name: rewrite(part) for name, part in self.programs().items()})
        return rule

    def __repr__(self) -> str:
        return "..."


class LazyRule(Rule):
    """A rule that is made when first needed. It may call its own function, or never be needed."""

    def __init__(self, make: Callable[[], Rule]) -> None:
        self.resolved = functools.cache(make)

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        return self.resolved().vjp(op, needs, args)

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        return self.resolved().jvp(op, tangents, args)

    def batch_parts(self, batched: Flags, count: int, size: int) -> Rule:
        return self.resolved().batch_parts(batched, count, size)

    def programs(self) -> dict[str, Program]:
        return self.resolved().programs()

    def map_programs(self, rewrite: Callable[[Program], Program]) -> Rule:
        return LazyRule(lambda: self.resolved().map_programs(rewrite))


def _depends(op: CustomOp, needs: Flags) -> bool:
    """Whether the call depends on the flagged operands. It raises if its rule omits one."""
    if not any(op.roles):
        return True
    uncovered = {i: role for i, role in enumerate(op.roles) if role and needs[i]}

    def refuse_if_read(programs: Iterable[Any]) -> None:
        # The search for closed-over values may find more than the code goes on to read.
        for program, (i, role) in itertools.product(programs, uncovered.items()):
            if role != CLOSED_OVER or program.inputs[i] in program.last_uses:
                raise not_differentiable(op.name, role)

    refuse_if_read([op.program])
    if len(uncovered) == sum(needs):
        return False
    refuse_if_read(op.rule.programs().values())
    return True


def _value_and_pullback(needs: Flags, *args: Value, **params: Any) -> Any:
    op = CustomOp(**params)
    depends = _depends(op, needs)
    outs, pullback = op.rule.vjp(op, needs, args) if depends else (op.apply(args), None)
    return outs, pullback, [depends and i < op.count for i in range(len(outs))]


def _value_and_tangent(tangents: Derivatives, *args: Value, **params: Any) -> Any:
    op = CustomOp(**params)
    depends = _depends(op, present(tangents))
    outs, found = op.rule.jvp(op, tangents, args) if depends else (op.apply(args), [])
    return outs, [*found, *[None] * (len(outs) - len(found))]


def _batch(batched: Flags, *args: Value, **params: Any) -> Any:
    op = CustomOp(**params)
    mapped, flags = op.rule.batch(op, batched, batch_size(batched, args))
    return batch_results(mapped.apply(args), flags)


def _infer(
    *types: ArrayType, name: str, program: Program, count: int, roles: tuple[str, ...], rule: Any
) -> list[ArrayType]:
    require_types(f"the operands of {name}", types, program.input_types)
    if len(roles) != len(types) or not 0 <= count <= len(program.outputs):
        raise InvalidProgramError(f"the counts of the custom call {name} are out of range")
    return program.output_types


custom_call = MultiResultPrimitive(
    "custom_call",
    forward=lambda xp, *args, program, **_: evaluate(program, *args),
    infer=_infer,
    value_and_pullback=_value_and_pullback,
    value_and_tangent=_value_and_tangent,
    batch=_batch,
    inlines=True,
    has_foreign_rules=True,
    takes_run_time_lengths=True,
)
