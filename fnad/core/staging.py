"""The trace that records operations as a program instead of running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.casting import convert
from fnad.core.errors import IntegerOverflowError
from fnad.core.primitive import Primitive
from fnad.core.program import Constant, Node, Program, Var, result_types, without_dead_code
from fnad.core.source import Source
from fnad.core.tracing import EVAL, Params, Trace, Tracer, current_source, escaped
from fnad.core.types import PYTHON_SCALARS, ArrayType, DType, Operand, Value, type_of

# An operation on known values is run at once, unless its result has more elements than both its
# operands and this. Such a result, as of a broadcast, is better fused into its users than stored.
_LARGEST_EXPANSION = 64


class StagedTracer(Tracer):
    __slots__ = ("var",)
    trace: StagingTrace

    def __init__(self, trace: StagingTrace, var: Var) -> None:
        self.trace, self.var = trace, var
        self.shape, self.dtype = var.type.shape, var.type.dtype

    def describe(self) -> str:
        names = self.trace.arguments_behind(self.var)
        cause = f"depends on {' and '.join(names)}" if names else "is not known yet"
        return f"under {self.trace.name} this {type_of(self)} {cause}"

    def made_at(self) -> Source:
        sources = (node.source for node in self.trace.nodes if self.var in node.outputs)
        return next(sources, None) or self.trace.origin


class StagingTrace(Trace):
    """Builds a `Program`. Outer tracers and device arrays that it meets become extra inputs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.staged = self.keeps_sources = True
        self.nodes: list[Node] = []
        self._inputs: dict[Var, str | None] = {}
        self._captured: dict[int, tuple[Value, Var]] = {}
        self._constants: dict[int, Constant] = {}

    def new_input(self, type_: ArrayType, description: str | None = None) -> StagedTracer:
        """A further input of the program. Error messages call it by `description`."""
        var = Var(type_)
        self._inputs[var] = description
        return StagedTracer(self, var)

    def finish(self, outputs: Sequence[Operand]) -> tuple[Program, list[Value]]:
        """The program, and the captured values that it takes before its declared inputs."""
        results = [self.operand(output) for output in outputs]
        program = without_dead_code(Program((), self.nodes, results))
        captured = [(v, var) for v, var in self._captured.values() if var in program.last_uses]
        inputs = [*(var for _, var in captured), *self._inputs]
        return Program(inputs, program.nodes, results), [value for value, _ in captured]

    def operand(self, value: Any) -> Var:
        """The variable that stands for `value` in this program."""
        if not isinstance(value, Tracer):
            if type(value) in PYTHON_SCALARS:
                return Constant(np.array(value)[()])
            if type(value) in DEVICE_BACKENDS:
                return self._capture(value)
            if id(value) not in self._constants:
                self._constants[id(value)] = Constant(value)
            return self._constants[id(value)]
        if type(value) is StagedTracer and value.trace is self:
            return value.var
        if value.trace.finished:
            raise escaped(value)
        return self._capture(value)

    def _capture(self, value: Value) -> Var:
        return self._captured.setdefault(id(value), (value, Var(type_of(value))))[1]

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive.overwrites:
            params = {name: param for name, param in params.items() if name != "donate"}
        if primitive.signature:
            args = self._promoted(primitive.signature, args)
        inputs = tuple(map(self.operand, args))
        outputs = tuple(map(Var, result_types(primitive, inputs, params)))
        node = Node(primitive, inputs, params, outputs)
        if self.runs_at_once(node):
            return EVAL.apply(primitive, args, params)
        node.source = current_source()
        self.nodes.append(node)
        if primitive.multiple_results:
            return [StagedTracer(self, var) for var in outputs]
        return StagedTracer(self, outputs[0])

    def runs_at_once(self, node: Node) -> bool:
        """Whether an operation is better run than recorded."""
        if not all(isinstance(var, Constant) for var in node.inputs):
            return False
        if node.primitive.has_effects or any(node.subprograms()):
            return False
        limit = max([_LARGEST_EXPANSION, sum(var.type.size for var in node.inputs)])
        return all(var.type.size <= limit for var in node.outputs)

    def _promoted(
        self, signature: Callable[..., tuple[DType, ...]], args: Sequence[Value]
    ) -> list[Value]:
        kinds = [type(arg) if type(arg) in PYTHON_SCALARS else arg.dtype for arg in args]
        return [self._cast(arg, dtype) for arg, dtype in zip(args, signature(*kinds))]

    def _cast(self, value: Value, dtype: DType) -> Value:
        if type(value) in PYTHON_SCALARS:
            try:
                return np.array(value, dtype)[()]
            except OverflowError as error:
                raise IntegerOverflowError(str(error)) from None
        if value.dtype == dtype:
            return value
        converted: Value = self.apply(convert, (value,), {"dtype": dtype})
        return converted

    def arguments_behind(self, var: Var) -> list[str]:
        """The descriptions of the inputs that `var` depends on."""
        needed = without_dead_code(Program((), self.nodes, [var])).last_uses
        return list(dict.fromkeys(text for v, text in self._inputs.items() if text and v in needed))


def stage(
    function: Callable[..., Sequence[Value]], types: Sequence[ArrayType], name: str = "staging"
) -> tuple[Program, list[Value]]:
    """Trace a function of values. Returns the program and the tracers that it closed over."""
    with StagingTrace(name) as trace:
        return trace.finish(function(*map(trace.new_input, types)))


def with_shared_captures(
    staged: Sequence[tuple[Program, list[Value]]],
) -> tuple[tuple[Program, ...], list[Value]]:
    """Give programs the same leading inputs: all that any of them captured. Those come second."""
    shared = {id(value): value for _, captured in staged for value in captured}
    programs = []
    for program, captured in staged:
        own = dict(zip(map(id, captured), program.inputs))
        inputs = [own.get(key) or Var(type_of(value)) for key, value in shared.items()]
        inputs += program.inputs[len(captured) :]
        programs.append(Program(inputs, program.nodes, program.outputs))
    return tuple(programs), list(shared.values())
