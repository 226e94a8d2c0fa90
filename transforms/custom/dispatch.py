"""Chooses what the function and the rule of a custom call are made of."""

from __future__ import annotations

from collections.abc import Sequence

from fnad.core.lengths import is_fixed, needs_fixed_shape
from fnad.core.tracing import Tracer, context, running_traces, without_derivatives
from fnad.core.trees import Tree
from fnad.core.types import Value
from fnad.transforms.autodiff.forward import ForwardTracer
from fnad.transforms.autodiff.recording import ReverseTracer
from fnad.transforms.batching.trace import BatchTrace
from fnad.transforms.boundary import outgoing
from fnad.transforms.custom.callback_rule import callback_op
from fnad.transforms.custom.calls import Call, Results, any_unknown, as_plain
from fnad.transforms.custom.closures import Closure
from fnad.transforms.custom.definition import Definition, Settings, not_differentiable
from fnad.transforms.custom.eager import ForwardRun, call_with_jvp
from fnad.transforms.custom.linearity import outermost_staging
from fnad.transforms.custom.opaque import OpaqueRun, Site, declared_results
from fnad.transforms.custom.primitive import Values
from fnad.transforms.custom.staged import StagedCall


def invoke(definition: Definition, args: Sequence[Tree], settings: Settings) -> Tree:
    """Call the function so that the running transforms use its rule."""
    if context.trace.scope.is_plain and not definition.opaque:
        return definition.result(args, settings)
    call = Call(definition, args, settings)
    operands = call.take_operands()
    if context.trace.scope.stops_gradients:
        operands = list(map(context.trace.adopt, operands))
    closure, staging = Closure(), outermost_staging()
    if not definition.opaque and (staging or any(type(t) is BatchTrace for t in running_traces())):
        rules = definition.evaluate, definition.forward, definition.backward, definition.jvp
        closure = Closure(*rules, call.unopened, call.leaves)
    traced = [*operands, *closure.tracers]
    if any_unknown(traced) or (staging and traced):
        outs, structure = _as_programs(call, operands, closure)
    else:
        outs, structure = _as_python(call, operands)
    return structure.unflatten(outgoing(outs))


def _as_programs(call: Call, operands: Values, closure: Closure) -> Results:
    if not all(is_fixed(x.shape) for x in operands):
        raise needs_fixed_shape(f"The custom function {call.name}", [x.shape for x in operands])
    if not call.definition.opaque:
        return StagedCall(call, closure).results(operands)
    site = Site(call, declared_results(call, operands))
    return callback_op(call.name, site, call.roles).apply(operands), site.declared[1]


def _as_python(call: Call, operands: Values) -> Results:
    definition = call.definition
    # The primitive checks this too, but a JVP rule hides the call from all outer derivatives.
    for operand, role in zip(operands, call.roles):
        if role and _is_differentiated(operand):
            raise not_differentiable(call.name, role)
    if definition.opaque:
        values = list(map(without_derivatives, operands))
        declared = declared_results(call, values) if definition.out_like else None
        return OpaqueRun(call, operands, declared).results(operands)
    if not operands:
        return call.read_known_result(definition.result(*call.assemble(call.present([], as_plain))))
    if definition.jvp:
        return call_with_jvp(call, operands)
    return ForwardRun(call, operands).results(operands)


def _is_differentiated(value: Value | None) -> bool:
    while isinstance(value, Tracer) and not isinstance(value, ForwardTracer | ReverseTracer):
        value = value.primal()
    return isinstance(value, Tracer)
