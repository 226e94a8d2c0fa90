"""Traces a custom function to a program, and its rule to more programs once that is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from fnad.core.errors import ShapeError
from fnad.core.program import Constant, Node, Program, Var, without_dead_code
from fnad.core.staging import StagingTrace
from fnad.core.tracing import EVAL, Tracer, context
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, Value, is_inexact, type_of
from fnad.transforms.custom.calls import Call, as_argument, cotangent_tree, inexact
from fnad.transforms.custom.closures import Closure, reviving
from fnad.transforms.custom.definition import CLOSED_OVER, not_differentiable
from fnad.transforms.custom.staged import JVP, VJP, Rule


class _Recording:
    """A staging trace over a call's operands. It is opened again to add a rule."""

    def __init__(self, call: Call) -> None:
        self.call, self.trace = call, StagingTrace(f"the custom function {call.name}")
        self.operands = [self.trace.new_input(call.leaves[i], "its arguments") for i in call.places]

    @contextlib.contextmanager
    def opened(self) -> Iterator[StagingTrace]:
        trace = self.trace
        trace.parent, trace.finished = context.trace, False
        try:
            with trace:
                yield trace
        finally:
            trace.parent = EVAL  # A cached program must not keep a finished tape alive.

    def forward(self) -> tuple[Tree, Tree]:
        return self.call.run_forward(self.call.present(self.operands, as_argument), self.operands)

    def inputs(self, closed: Sequence[Tracer]) -> list[Var]:
        return [self.trace.operand(value) for value in (*self.operands, *closed)]

    def program(self, inputs: Sequence[Var], nodes: Sequence[Node], outs: Sequence[Var]) -> Program:
        program = without_dead_code(Program(inputs, nodes, outs))
        defined = {*inputs, *(var for node in program.nodes for var in node.outputs)}
        if not all(var in defined or isinstance(var, Constant) for var in program.last_uses):
            raise not_differentiable(self.call.name, CLOSED_OVER)
        return program


class TracedCall:
    """`program` takes the call's operands and then the `closed` values, and gives its results."""

    def __init__(self, call: Call, closure: Closure) -> None:
        self._call, self._closure = call, closure
        self._first = first = _Recording(call)
        with first.opened() as trace:
            if call.definition.evaluate:
                result = call.definition.result(*call.arguments(first.operands))
            else:
                result, self._saved = first.forward()
            self._outs, self.structure = call.read_result(result)
            program, captured = trace.finish(self._outs)
            self.closed = list(
                {id(value): value for value in (*captured, *closure.tracers)}.values()
            )
            self.program = Program(first.inputs(self.closed), program.nodes, program.outputs)
        self._first_nodes = len(trace.nodes)

    def trace_rule(self) -> Rule:
        with reviving(self.closed):
            return self._trace_jvp() if self._call.definition.jvp else self._trace_vjp()

    def _require_same_results(
        self, rule: str, structure: Tree, outs: Sequence[Value]
    ) -> list[Value]:
        """The results of a rule, in the order of the function's own."""
        expected = self.structure, self.program.output_types
        self._call.require_same_results(f"those of its {rule}", (structure, outs), expected)
        return self.structure.flatten_up_to(structure.unflatten(outs))

    def _trace_jvp(self) -> Rule:
        recording, (slots, types) = _Recording(self._call), self._call.tangent_slots()
        with recording.opened() as trace, self._closure.as_at_the_call():
            tangents = [trace.new_input(type_, "a tangent") for type_ in types]
            outs, found, structure = self._call.run_jvp(recording.operands, tangents)
            given = iter(found)
            padded = [next(given) if is_inexact(y.dtype) else y for y in outs]
            outs, padded = (
                self._require_same_results("jvp rule", structure, x) for x in (outs, padded)
            )
            inputs = recording.inputs(self.closed) + [tangent.var for tangent in tangents]
            results = list(map(trace.operand, outs + inexact(padded, outs)))
            return JVP, recording.program(inputs, trace.nodes, results), slots

    def _trace_vjp(self) -> Rule:
        call = self._call
        recording = _Recording(call) if call.definition.evaluate else self._first
        with recording.opened() as trace:
            if recording is self._first:
                del trace.nodes[self._first_nodes :]  # What a failed attempt left.
                outs, saved = self._outs, self._saved
            else:
                with self._closure.as_at_the_call():
                    result, saved = recording.forward()
                outs, structure = call.read_result(result)
                outs = self._require_same_results("forward rule", structure, outs)
            forward_nodes = list(trace.nodes)
            types: list[ArrayType] = inexact(list(map(type_of, outs)), outs)
            gs = [trace.new_input(type_, "a cotangent") for type_ in types]
            needs = [is_inexact(x.dtype) and not r for x, r in zip(recording.operands, call.roles)]
            cotangent = cotangent_tree(self.structure, outs, gs)
            gradients = call.run_backward(saved, recording.operands, needs, cotangent)
            inputs, results = recording.inputs(self.closed), list(map(trace.operand, outs))
            given = {i: g for i, g in enumerate(gradients) if g is not None}
            faults = {i: str(g) for i, g in given.items() if isinstance(g, ShapeError)}
            found = {i: trace.operand(g) for i, g in given.items() if i not in faults}
        backward = without_dead_code(
            Program((), trace.nodes[len(forward_nodes) :], [*found.values()])
        )
        made = [var for node in forward_nodes for var in node.outputs]
        kept = results + [var for var in made if var in backward.last_uses and var not in results]
        # A result that is an input, a constant or a repeat needs a variable of its own.
        unclaimed = dict.fromkeys(made)
        received = [Var(var.type) if unclaimed.pop(var, True) else var for var in kept]
        all_inputs = [*inputs, *received, *(g.var for g in gs)]
        return (
            VJP,
            recording.program(inputs, forward_nodes, kept),
            recording.program(all_inputs, backward.nodes, backward.outputs),
            tuple(found),
            tuple(faults.items()),
        )
