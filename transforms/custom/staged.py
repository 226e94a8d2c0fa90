"""Traces a custom function to a program, and its rule to more programs once that is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fnad.core.errors import ShapeError
from fnad.core.program import Program, Var
from fnad.core.staging import StagingTrace
from fnad.core.tracing import EVAL, Trace, Tracer
from fnad.core.trees import Structure, Tree
from fnad.core.types import Shaped, Value, is_inexact, type_of
from fnad.transforms.custom.calls import Call, Results, as_argument, cotangent_tree, inexact, spread
from fnad.transforms.custom.closures import Closure, reviving
from fnad.transforms.custom.definition import CLOSED_OVER, not_differentiable
from fnad.transforms.custom.primitive import CustomOp, LazyRule, Rule, Values
from fnad.transforms.custom.rules import JvpRule, StagedVjpRule


class _PartTrace(StagingTrace):
    """Stages one part of a custom function: the function itself, or a part of its rule."""

    def __init__(self, call: Call, forward: _PartTrace | None = None) -> None:
        super().__init__(f"the custom function {call.name}")
        self._call, self._forward = call, forward
        self.declared: list[Value] = []

    @property
    def owner(self) -> Trace:
        """A backward pass may write to the arrays that its forward pass made."""
        return self._forward or self

    def arguments_behind(self, var: Var) -> list[str]:
        return super().arguments_behind(var) or (["its arguments"] if self._forward else [])

    def declare(self, models: Sequence[Shaped], description: str) -> list[Value]:
        """New inputs with the types of `models`."""
        inputs: list[Value] = [self.new_input(type_of(x), description) for x in models]
        self.declared += inputs
        return inputs

    def taking(self, inputs: Values, program: Program, captured: Values) -> Program:
        """What `finish` gave, as a program of exactly `inputs`, which may be unread or repeated."""
        read = dict(zip(map(id, [*captured, *self.declared]), program.inputs))
        variables = [read.pop(id(x), Var(type_of(x))) for x in inputs]
        if read:
            raise not_differentiable(self._call.name, CLOSED_OVER)
        return Program(variables, program.nodes, program.outputs)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.parent = EVAL  # A cached program must not keep a finished tape alive.


class _Forward(NamedTuple):
    """A traced run of the function, or of its forward rule."""

    trace: _PartTrace
    outs: list[Value]
    structure: Structure
    saved: Tree


def _trace_forward(call: Call, *, saves: bool) -> _Forward:
    with _PartTrace(call) as trace:
        args = trace.declare(call.operand_types, "its arguments")
        if saves:
            result, saved = call.run_forward(call.present(args, as_argument), args)
        else:
            result, saved = call.definition.result(*call.arguments(args)), None
        return _Forward(trace, *call.read_result(result), saved)


class StagedCall:
    """A call as programs. Each takes the operands, and then the values that it closes over."""

    def __init__(self, call: Call, closure: Closure) -> None:
        self._call, self._closure = call, closure
        # With `custom_function`, the function is its own forward rule, and is traced only once.
        self._first = first = _trace_forward(call, saves=not call.definition.evaluate)
        program, captured = first.trace.finish(first.outs)
        self._closed = list({id(x): x for x in (*captured, *closure.tracers)}.values())
        self._program = first.trace.taking(first.trace.declared + self._closed, program, captured)

    def results(self, operands: Values) -> Results:
        call, count = self._call, len(self._program.outputs)
        roles = call.roles + (CLOSED_OVER,) * len(self._closed)
        op = CustomOp(call.name, self._program, roles, LazyRule(self._trace_rule), count)
        return op.apply([*operands, *self._closed]), self._first.structure

    def _trace_rule(self) -> Rule:
        with reviving(x.trace for x in self._closed if isinstance(x, Tracer)):
            return self._trace_jvp() if self._call.definition.jvp else self._trace_vjp()

    def _in_order(self, rule: str, structure: Structure, outs: Values) -> list[Any]:
        """A rule's results, which must be like the function's own, in the order of those."""
        expected = self._first.outs, self._first.structure
        self._call.require_same_results(f"those of its {rule}", (outs, structure), expected)
        return self._first.structure.flatten_up_to(structure.unflatten(outs))

    def _trace_jvp(self) -> Rule:
        call, (slots, types) = self._call, self._call.tangent_slots()
        with _PartTrace(call) as trace, self._closure.as_at_the_call():
            args = trace.declare(call.operand_types, "its arguments")
            tangents = trace.declare(types, "a tangent")
            outs, found, structure = call.run_jvp(args, tangents)
        padded = [y if t is None else t for y, t in zip(outs, spread(found, outs))]
        outs, padded = (self._in_order("jvp rule", structure, x) for x in (outs, padded))
        staged = trace.finish(outs + inexact(padded, outs))
        return JvpRule(trace.taking(args + self._closed + tangents, *staged), slots, types)

    def _trace_vjp(self) -> Rule:
        call, forward = self._call, self._first
        if call.definition.evaluate:
            with self._closure.as_at_the_call():
                forward = _trace_forward(call, saves=True)
        outs = self._in_order("forward rule", forward.structure, forward.outs)
        args = forward.trace.declared
        needs = [is_inexact(x.dtype) and not role for x, role in zip(args, call.roles)]
        # The backward pass captures the values of the forward pass that it reads.
        with reviving([forward.trace]), _PartTrace(call, forward.trace) as trace:
            gs = trace.declare(inexact(outs, outs), "a cotangent")
            cotangent = cotangent_tree(self._first.structure, outs, gs)
            given = dict(enumerate(call.run_backward(forward.saved, args, needs, cotangent)))
            faults = tuple((i, str(g)) for i, g in given.items() if isinstance(g, ShapeError))
            found = {i: g for i, g in given.items() if not isinstance(g, ShapeError | None)}
            backward, captured = trace.finish(list(found.values()))
        inputs = args + self._closed
        at_hand = set(map(id, inputs + outs))
        results = outs + [x for x in captured if id(x) not in at_hand]
        return StagedVjpRule(
            forward.trace.taking(inputs, *forward.trace.finish(results)),
            trace.taking(inputs + results + gs, backward, captured),
            tuple(found),
            faults,
        )
