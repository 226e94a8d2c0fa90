"""`linearize`: records a function once, and runs forward mode over the record for each tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fnad.backends.placement import derivative_of
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.tracing import Params
from fnad.core.trees import Tree
from fnad.core.types import Value
from fnad.primitives.masks import ended, seeded
from fnad.transforms.autodiff.arguments import derivative_values
from fnad.transforms.autodiff.derivatives import Primals
from fnad.transforms.autodiff.forward import push
from fnad.transforms.autodiff.pullbacks import Recording
from fnad.transforms.autodiff.recorded_calls import record_call
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.boundary import outgoing, require_callable
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.tracebacks import entry_point


class _WithoutPullbacks(ReverseTrace):
    """Its tape is only read forwards, so a loop need not save residuals for a backward pass."""

    def value_and_pullback(
        self, primitive: MultiResultPrimitive, values: list[Any], slots: list[int], params: Params
    ) -> Any:
        outs = self.parent.apply(primitive, values, params)
        return outs, None, [True] * len(outs)


def _output_tangents(recording: Recording, tangents: Sequence[Value | None]) -> list[Value | None]:
    by_slot = dict(zip(recording.input_slots, map(seeded, tangents)))
    for slot, entry in enumerate(recording.tape):
        if entry is None:
            continue
        primitive, params, args, out, parents, _ = entry
        given = list(map(by_slot.get, parents))
        if any(tangent is not None for tangent in given):
            # A tangent may be the caller's own array, so it is never overwritten.
            params = {name: param for name, param in params.items() if name != "donate"}
            by_slot.update(enumerate(push(primitive, given, args, params, out)[1], slot))
    return [ended(by_slot.get(slot)) for slot in recording.output_slots]


@entry_point
def linearize(
    fun: Callable[[*Primals], Any], *primals: *Primals, has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)` once, and return `(result, linear)`.

    `linear(*tangents)` gives the tangent that `jvp` would, without calling `fun` again. With
    `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    require_callable(fun, "linearize")
    run = record_call(_WithoutPullbacks("linearize"), partial(result_of, fun), primals, has_aux)

    @entry_point
    def linear(*tangents: Tree) -> Tree:
        given = derivative_values(tangents, run.input_structure, run.inputs, "tangent")
        found = _output_tangents(run.recording, given)
        return run.output_structure.unflatten(outgoing(map(derivative_of, run.outputs, found)))

    return run.with_aux(run.result(), linear)
