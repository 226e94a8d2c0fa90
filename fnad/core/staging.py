"""The trace that records operations as a program instead of running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core.affine import LONGEST_AXIS, Affine, in_dtype, index_below, within
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.casting import convert
from fnad.core.errors import IntegerOverflowError
from fnad.core.lengths import Length, RunTimeShape, is_fixed, value_of
from fnad.core.primitive import Primitive, Unbatched
from fnad.core.program import Constant, Node, Program, Var, result_types, without_dead_code
from fnad.core.source import Source
from fnad.core.tracing import EVAL, Params, Trace, Tracer, current_source, escaped, surely_equal
from fnad.core.types import (
    INDEX,
    PYTHON_SCALARS,
    ArrayType,
    DType,
    Operand,
    Shape,
    Value,
    is_integer_scalar,
    type_of,
)

# An operation on known values is run at once, unless its result has more elements than both its
# operands and this. Such a result, as of a broadcast, is better fused into its users than stored.
_LARGEST_EXPANSION = 64


def _length_type(x: ArrayType, *, axis: int) -> ArrayType:
    if not 0 <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    return ArrayType((), INDEX)


# `x.shape[axis]`. It is declared here because staging inserts it, for each run-time length.
axis_length: Primitive = Primitive(
    "axis_length",
    forward=lambda xp, x, *, axis: np.int64(x.shape[axis]),
    infer=_length_type,
    batch=lambda _, x, *, axis: Unbatched(axis_length(x, axis=axis + 1)),
    takes_run_time_lengths=True,
    recomputed=True,
)


class StagedTracer(Tracer):
    __slots__ = ("var",)
    trace: StagingTrace

    def __init__(self, trace: StagingTrace, var: Var) -> None:
        self.trace, self.var = trace, var
        self.shape, self.dtype = var.type.shape, var.type.dtype

    def surely_equals(self, other: Value) -> bool:
        return _computed_alike(self, other)

    def describe(self) -> str:
        names = self.trace.arguments_behind(self.var)
        cause = f"depends on {' and '.join(names)}" if names else "is not known yet"
        return f"under {self.trace.name} this {type_of(self)} {cause}"

    def made_at(self) -> Source:
        node = self.trace.maker(self.var)
        return (node and node.source) or self.trace.origin


class StagingTrace(Trace):
    """Builds a `Program`. Outer tracers and device arrays that it meets become extra inputs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.staged = self.keeps_sources = True
        self.nodes: list[Node] = []
        self._inputs: dict[Var, str | None] = {}
        self._captured: dict[int, tuple[Value, Var]] = {}
        self._constants: dict[int, Constant] = {}
        self._makers: dict[Var, Node] = {}
        self._outer_values: dict[Var, Value] = {}

    def new_input(self, type_: ArrayType, description: str | None = None) -> StagedTracer:
        """A further input of the program. Error messages call it by `description`."""
        var = Var(type_.declared)
        self._inputs[var] = description
        return self._tracer(var, type_.shape)

    def new_index(self, count: Operand) -> StagedTracer:
        """A further input, which is the index of a loop of `count` steps."""
        var = Var(ArrayType((), INDEX), index_below(form_of(count)))
        self._inputs[var] = "the loop's index"
        return StagedTracer(self, var)

    def _tracer(self, var: Var, shape: Shape, lengths: Sequence[Value] = ()) -> StagedTracer:
        """The tracer of a new variable. `lengths` ends in any values that its `shape` lacks."""
        tracer = StagedTracer(self, var)
        if not is_fixed(shape):
            missing = [i for i, n in enumerate(shape) if isinstance(n, Length) and n.value is None]
            found = lengths[::-1] or [self._length_of(var, axis) for axis in reversed(missing)]
            known = dict(zip(reversed(missing), map(Length, found)))
            tracer.shape = RunTimeShape(known.get(axis, n) for axis, n in enumerate(shape))
        return tracer

    def _length_of(self, var: Var, axis: int) -> Value:
        length = Var(ArrayType((), INDEX), within(0, LONGEST_AXIS))
        self._append(Node(axis_length, (var,), {"axis": axis}, (length,)))
        return StagedTracer(self, length)

    def _append(self, node: Node) -> None:
        node.source = current_source()
        self.nodes.append(node)
        self._makers.update(dict.fromkeys(node.outputs, node))

    def maker(self, var: Var) -> Node | None:
        """The operation that made `var`, unless it is an input."""
        return self._makers.get(var)

    def value(self, var: Var) -> Value:
        """What `operand` gives `var` for. A tracer from here lacks its run-time lengths."""
        if isinstance(var, Constant):
            return var.value  # type: ignore[no-any-return]
        return self._outer_values[var] if var in self._outer_values else StagedTracer(self, var)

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

    def captured(self, array: Value) -> StagedTracer:
        """A real array as an input, so that the program reads what it holds at each call."""
        return StagedTracer(self, self._capture(array))

    def _capture(self, value: Value) -> Var:
        if id(value) not in self._captured:
            form = form_of(value) if is_integer_scalar(value) else None
            var = Var(type_of(value).declared, form)
            self._captured[id(value)], self._outer_values[var] = (value, var), value
        return self._captured[id(value)][1]

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is axis_length:
            length = value_of(args[0].shape[params["axis"]])
            return np.int64(length) if type(length) is int else length
        if primitive.overwrites:
            params = {name: param for name, param in params.items() if name != "donate"}
        if primitive.signature:
            args = self._promoted(primitive.signature, args)
        inputs = tuple(map(self.operand, args))
        types = result_types(primitive, list(map(type_of, args)), params)
        form = _result_form(primitive, inputs, params, types)
        node = Node(primitive, inputs, params, tuple([Var(t.declared, form) for t in types]))
        if self.runs_at_once(node):
            return EVAL.apply(primitive, args, params)
        if form and (known := _known_result(form, types[0].dtype, inputs, args)) is not None:
            return known
        self._append(node)
        lengths = args if primitive.sized_by_operands else ()
        outs = [self._tracer(var, t.shape, lengths) for var, t in zip(node.outputs, types)]
        return outs if primitive.multiple_results else outs[0]

    def runs_at_once(self, node: Node) -> bool:
        """Whether an operation is better run than recorded."""
        if not all(isinstance(var, Constant) for var in node.inputs):
            return False
        if node.primitive.has_effects or node.primitive.begins_masks or any(node.subprograms()):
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


class PartialTrace(StagingTrace):
    """Records only what depends on its inputs, so that Python can branch on all else."""

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if any(isinstance(arg, Tracer) and arg.trace is self for arg in args):
            return super().apply(primitive, args, params)
        return self.parent.apply(primitive, args, params)


def form_of(value: Operand) -> Affine:
    """What is known of an integer or boolean scalar."""
    if type(value) is StagedTracer:
        return value.var.form
    if isinstance(value, int | np.integer | np.bool | np.ndarray):
        return Affine(int(value))
    return in_dtype(None, type_of(value).dtype)


def _result_form(
    primitive: Primitive, inputs: Sequence[Var], params: Params, types: Sequence[ArrayType]
) -> Affine | None:
    if primitive.affine and all(map(is_integer_scalar, (*types, *[var.type for var in inputs]))):
        return in_dtype(primitive.affine(*[var.form for var in inputs], **params), types[0].dtype)
    return None


def _known_result(
    form: Affine, dtype: DType, inputs: Sequence[Var], args: Sequence[Value]
) -> Value | None:
    """A constant or an operand that has this form, so that nothing need be staged."""
    if form.constant is not None:
        return np.array(form.constant, dtype)[()]
    same = (x for var, x in zip(inputs, args) if var.type.dtype == dtype and var.form == form)
    return next(same, None)


def _computed_alike(a: Value, b: Value) -> bool:
    """Whether two staged values come from the same values by the same operations."""
    pending, seen = [(a, b)], set[tuple[Var, Var]]()
    while pending:
        a, b = pending.pop()
        if not (type(a) is StagedTracer and type(b) is StagedTracer):
            if StagedTracer in (type(a), type(b)) or not (a is b or surely_equal(a, b)):
                return False
            continue
        if a.var.type != b.var.type:
            return False
        if a.var is b.var or (a.var, b.var) in seen:
            continue
        seen.add((a.var, b.var))
        if is_integer_scalar(a) and a.var.form == b.var.form:
            continue
        first, second = a.trace.maker(a.var), b.trace.maker(b.var)
        if not (first and second and _same_operation(first, a.var, second, b.var)):
            return False
        pending += zip(map(a.trace.value, first.inputs), map(b.trace.value, second.inputs))
    return True


def _same_operation(first: Node, a: Var, second: Node, b: Var) -> bool:
    def key(node: Node, result: Var) -> object:
        return node.primitive, len(node.inputs), node.outputs.index(result), node.params

    return not first.has_effects and key(first, a) == key(second, b)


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
        inputs = [own.get(key) or Var(type_of(value).declared) for key, value in shared.items()]
        inputs += program.inputs[len(captured) :]
        programs.append(Program(inputs, program.nodes, program.outputs))
    return tuple(programs), list(shared.values())
