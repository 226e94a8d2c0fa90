"""Rewrites a program to one that does less, with the same infinities, NaNs and signed zeros.

The program is replayed under a staging trace that inlines calls, folds constants, shares repeated
operations, and hands those that do not change in a loop to the trace outside it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fnad.backends.compiler import algebra
from fnad.backends.compiler.outer_products import loop_gathering_products
from fnad.core.errors import ShapeError
from fnad.core.lengths import is_fixed
from fnad.core.primitive import Primitive, Rule
from fnad.core.program import Constant, Node, Program, Var, replay
from fnad.core.staging import StagedTracer, StagingTrace, axis_length, form_of, with_shared_captures
from fnad.core.tracing import EVAL, Params, Tracer, context, resume
from fnad.core.trees import exact_key
from fnad.core.types import INDEX, Operand, Value, type_of
from fnad.primitives.arithmetic import maximum
from fnad.primitives.control import Loop, cond, index_first, loop
from fnad.primitives.logic import cast
from fnad.primitives.masks import without_nan
from fnad.primitives.shapes import broadcast

_LARGEST_LITERAL = 64

# Whether an operation on outer values alone may move out of the program that holds it.
Hoists = Callable[[Primitive, Sequence[Value]], bool]


def simplify(program: Program, variable: Sequence[Constant] = ()) -> Program:
    """An equivalent program with no calls. The `variable` constants become its first inputs."""
    with resume(EVAL), np.errstate(all="ignore"), Simplifier(hoists=_never) as trace:
        trace.variable = {constant: trace.new_input(constant.type) for constant in variable}
        return trace.finish(_inline(program, list(map(trace.new_input, program.input_types))))[0]


def _inline(program: Program, args: Sequence[Value]) -> list[Value]:
    assert isinstance(context.trace, Simplifier)
    variable = context.trace.variable

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        return replay(node, [variable.get(var, x) for var, x in zip(node.inputs, operands)])

    results = program.interpret(args, visit if variable else replay)
    return [variable.get(var, x) for var, x in zip(program.outputs, results)]


def _never(primitive: Primitive, args: Sequence[Value]) -> bool:
    return False


def _unless_effectful(primitive: Primitive, args: Sequence[Value]) -> bool:
    return not primitive.has_effects


def _if_it_cannot_fail(primitive: Primitive, args: Sequence[Value]) -> bool:
    """What may be hoisted from a loop that might not run at all, and then must not raise."""
    may_disagree = primitive.sized_by_operands and any(x.dtype == INDEX for x in args[-1:])
    if may_disagree or not all(is_fixed(x.shape) for x in args):
        return False
    return not (primitive.has_effects or primitive.safe_operands or primitive.multiple_results)


class Simplifier(StagingTrace):
    """Stages one program. If `hoists` allows, an operation on outer values alone moves outside."""

    parent: Simplifier

    def __init__(self, hoists: Hoists) -> None:
        super().__init__("jit")
        self._hoists = hoists
        self.variable: dict[Var, Value] = getattr(self.parent, "variable", {})
        self._results: dict[Hashable, Value] = {}
        # By `id`: each large constant, which must stay alive to keep that id, and its compact form.
        self._compacted: dict[int, tuple[Value, Value]] = {}
        self._scalars: dict[Hashable, Var] = {}
        self._made: dict[Var, tuple[Primitive, Sequence[Value], Params]] = {}

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        # Its tracers point back to it, and that cycle would keep the constants alive.
        self.variable, self._results, self._made, self._compacted = {}, {}, {}, {}

    def operand(self, value: Value) -> Var:
        if isinstance(value, Tracer) or type_of(value).shape:
            return super().operand(value)
        scalar = np.asarray(value)[()]
        return self._scalars.setdefault(exact_key(scalar), Constant(scalar))

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is axis_length:
            return super().apply(primitive, args, params)
        if primitive.inlines:
            return _inline(params["program"], args)
        if primitive.expand:
            return primitive.expand(*args, **params)
        if primitive in _CONTROL:
            return _CONTROL[primitive](partial(self._record, primitive), args, **params)
        return self._record(primitive, *args, **params)

    def _record(self, primitive: Primitive, /, *operands: Value, **params: Any) -> Value:
        args = list(map(self._compact, operands))
        if primitive.signature:
            args = self._promoted(primitive.signature, args)
        if (result := algebra.rewrite(primitive, args, params, _maker)) is not None:
            return result
        has_effects = Node(primitive, (), params, ()).has_effects
        if self._is_invariant(args) and self._hoists(primitive, args) and not has_effects:
            with resume(self.parent):
                return self.parent._record(primitive, *args, **params)
        key = _key(primitive, map(self.operand, args), params) if not has_effects else None
        if key not in self._results or key is None:
            result = self._results[key] = super().apply(primitive, args, params)
            if isinstance(result, StagedTracer):
                self._made[result.var] = primitive, args, params
        return self._results[key]

    def runs_at_once(self, node: Node) -> bool:
        # A branch or a loop's body may never run, and then must not raise.
        is_conditional = isinstance(self.parent, Simplifier)
        if node.primitive is without_nan:  # What it raises is for the caller of the compiled code.
            return isinstance(x := node.inputs[0], Constant) and not np.isnan(x.value).any()
        return not (is_conditional and node.may_raise) and super().runs_at_once(node)

    def _is_invariant(self, args: Sequence[Value]) -> bool:
        traces = [arg.trace for arg in args if isinstance(arg, Tracer)]
        return bool(traces) and self not in traces

    def _compact(self, value: Value) -> Value:
        """A large constant that only repeats itself, as a broadcast."""
        if type(value) is not np.ndarray or value.size <= _LARGEST_LITERAL:
            return value
        if id(value) not in self._compacted:
            core = algebra.without_repetition(value)
            same = core.shape == value.shape
            self._compacted[id(value)] = (
                value,
                value if same else broadcast(core, shape=value.shape),
            )
        return self._compacted[id(value)][1]


def _key(primitive: Primitive, inputs: Iterable[Var], params: Params) -> Hashable:
    """What equal operations share, or None if a parameter cannot be hashed."""
    key = primitive, *inputs, exact_key(tuple(params.items()))
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _maker(value: Value) -> tuple[Primitive, Sequence[Value], Params] | None:
    """The operation that made `value`, if a simplifier recorded it."""
    if isinstance(value, StagedTracer) and isinstance(value.trace, Simplifier):
        return value.trace._made.get(value.var)
    return None


def _restaged(
    program: Program,
    given: Mapping[int, Value],
    hoists: Hoists,
    count: Operand | None = None,
) -> tuple[Program, list[Value]]:
    """Simplify a program whose inputs at some positions are `given` as outer values.

    Gives it with the values that it captured. If it is the body of a loop of `count` steps, its
    first input is the index.
    """
    with Simplifier(hoists) as trace:
        args: list[Value] = [] if count is None else [trace.new_index(count)]
        for i, type_ in list(enumerate(program.input_types))[len(args) :]:
            args.append(given[i] if i in given else trace.new_input(type_))
        return trace.finish(_inline(program, args))


def _loop(record: Rule, args: Sequence[Value], **params: Any) -> Sequence[Value]:
    """Carries that never change become constants."""
    it, body = Loop(**params), params["body"]
    count = args[0] if it.length is None else cast(it.length, INDEX)
    if it.length == 0:
        return _without_steps(it, args)
    carried = dict(it.carry_positions())
    unchanged = {o: i for i, o in carried.items() if body.outputs[o] is body.inputs[i]}
    given = {i: args[i] for i in (*range(1, 1 + it.n_consts), *unchanged.values())}
    changing = [var for i, var in enumerate(body.outputs) if i not in unchanged]
    hoists = _unless_effectful if form_of(count).low > 0 else _if_it_cannot_fail
    body, consts = _restaged(Program(body.inputs, body.nodes, changing), given, hoists, count)
    body, n_carries = index_first(body, len(consts)), it.n_carries - len(unchanged)
    it = replace(it, body=body, n_consts=len(consts), n_carries=n_carries)
    operands = [count, *consts, *(x for i, x in enumerate(args) if i and i not in given)]
    found = loop_gathering_products(record, operands, it)
    for result, operand in unchanged.items():
        found.insert(result, args[operand])
    return found if it.may_leave_early else [maximum(count, 0), *found[1:]]


def _without_steps(it: Loop, args: Sequence[Value]) -> list[Value]:
    types = it.outputs(it.result_types)
    empty = [np.empty((0, *t.shape[1:]), t.dtype) for t in types.ys + types.joined]
    return [cast(0, INDEX), *it.inputs(args).carries, *empty]


def _cond(record: Rule, args: Sequence[Value], *, branches: Sequence[Program]) -> Any:
    index, *operands = args
    if not isinstance(index, Tracer):
        return _inline(branches[min(max(int(index), 0), len(branches) - 1)], operands)
    try:
        staged, rest = [_restaged(b, dict(enumerate(operands)), _never) for b in branches], []
    except ShapeError:  # Lengths that are known here may fit only the branch that will be taken.
        staged, rest = [_restaged(b, {}, _never) for b in branches], operands
    programs, captured = with_shared_captures(staged)
    return record(index, *captured, *rest, branches=programs)


_CONTROL: dict[Primitive, Callable[..., Sequence[Value]]] = {loop: _loop, cond: _cond}
