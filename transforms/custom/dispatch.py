"""Chooses how a call of a custom function is made."""

from __future__ import annotations

from collections.abc import Sequence

from fnad.core.tracing import context, running_traces, without_derivatives
from fnad.core.trees import Structure, Tree
from fnad.core.types import Value, is_inexact
from fnad.transforms.autocast import is_only_autocast
from fnad.transforms.batching.trace import BatchTrace
from fnad.transforms.boundary import outgoing
from fnad.transforms.custom.callbacks import EagerOpaqueRun, Site, opaque_call
from fnad.transforms.custom.calls import Call, any_unknown, as_plain
from fnad.transforms.custom.closures import Closure
from fnad.transforms.custom.definition import CLOSED_OVER, Definition, Settings, not_differentiable
from fnad.transforms.custom.eager import SavedRun, TangentRun
from fnad.transforms.custom.linearity import outermost_staging
from fnad.transforms.custom.opaque import declared_results
from fnad.transforms.custom.recording import TracedCall
from fnad.transforms.custom.staged import LazyRule, custom_call

Results = tuple[list[Value], Structure]


def invoke(definition: Definition, args: Sequence[Tree], settings: Settings) -> Tree:
    """Call the function so that the running transforms use its rule."""
    if context.trace.scope.is_plain and not definition.opaque:
        return definition.result(args, settings)
    call = Call(definition, args, settings)
    operands = call.take_operands()
    if context.trace.scope.stops_gradients:
        operands = list(map(context.trace.adopt, operands))
    staged = outermost_staging() is not None
    closure = Closure()
    if not definition.opaque and (staged or any(type(t) is BatchTrace for t in running_traces())):
        rules = definition.evaluate, definition.forward, definition.backward, definition.jvp
        closure = Closure(*rules, call.unopened, call.leaves)
    traced = [*operands, *closure.tracers]
    if any_unknown(traced) or (staged and traced):
        outs, structure = _staged(call, operands, closure)
    else:
        outs, structure = _eager(call, operands)
    return structure.unflatten(outgoing(outs))


def _staged(call: Call, operands: Sequence[Value], closure: Closure) -> Results:
    if call.definition.opaque:
        site = Site(call, declared_results(call, operands))
        return opaque_call(*operands, **site.params()), site.declared[1]
    traced = TracedCall(call, closure)
    return custom_call(
        *operands,
        *traced.closed,
        name=call.name,
        program=traced.program,
        count=len(traced.program.outputs),
        roles=call.roles + (CLOSED_OVER,) * len(traced.closed),
        rule=LazyRule(traced.trace_rule),
    ), traced.structure


def _eager(call: Call, operands: Sequence[Value]) -> Results:
    definition = call.definition
    for operand, role in zip(operands, call.roles):
        if role and is_inexact(operand.dtype) and not is_only_autocast(operand):
            raise not_differentiable(call.name, role)
    run: SavedRun | TangentRun
    if definition.opaque:
        values = list(map(without_derivatives, operands))
        declared = declared_results(call, values) if definition.out_like else None
        run = EagerOpaqueRun(call, operands, declared)
    elif not operands:
        return call.read_known_result(definition.result(*call.assemble(call.present([], as_plain))))
    else:
        run = TangentRun(call) if definition.jvp else SavedRun(call, operands)
    return run.apply(operands), run.structure
