"""Forward mode: a trace that carries a tangent beside each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.backends.device_rules import all_on_host, with_device_rules
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.observing import OBSERVERS, with_observed_rules
from fnad.core.primitive import Primitive
from fnad.core.tracing import Params, Trace, Tracer, resume
from fnad.core.types import Value, is_inexact
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import broadcasted
from fnad.transforms.autodiff.constant_elements import PartlyConstant, partly_constant
from fnad.transforms.autodiff.recording import Entry, ReverseTrace, SavedPullback


class ForwardTracer(Tracer):
    __slots__ = ("constants", "tangent", "value")

    def __init__(self, trace: Trace, value: Value, tangent: Value) -> None:
        self.trace, self.value, self.tangent = trace, value, tangent
        self.shape, self.dtype = value.shape, value.dtype
        self.constants: PartlyConstant | None = None

    def primal(self) -> Value:
        return self.value


class ForwardTrace(Trace):
    def join(self, value: Value, tangent: Value | None) -> Value:
        return value if tangent is None else ForwardTracer(self, value, tangent)

    def split(self, value: Value) -> tuple[Value, Value | None]:
        """The primal and the tangent of a value, which need not be one of this trace's tracers."""
        if type(value) is ForwardTracer and value.trace is self:
            return value.value, value.tangent
        return value, None

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        pairs = list(map(self.split, args))
        values, tangents = [value for value, _ in pairs], [tangent for _, tangent in pairs]
        if all(t is None for t in tangents) or not (primitive.jvp or primitive.value_and_tangent):
            return self.parent.apply(primitive, values, params)
        with resume(self.parent):
            if primitive.value_and_tangent:
                out, tangent = primitive.value_and_tangent(tangents, *values, **params)
                return list(map(self.join, out, map(_fitted, tangent, out)))
            out = primitive(*values, **params)
            if primitive.multiple_results:
                tangent = _tangent_of(primitive, tangents, out, values, params)
                return list(map(self.join, out, tangent))
            sources = [t is not None and (x.constants or True) for x, t in zip(args, tangents)]
            constants = partly_constant(primitive, sources, values, params, out)
            tangent = _masked_tangent_of(constants, primitive, tangents, out, values, params)
        if (result := self.join(out, tangent)) is not out:
            result.constants = constants
        return result


def _masked_tangent_of(constants: PartlyConstant | None, *operation: Any) -> Value:
    if not (constants and constants.needs_mask):
        return _tangent_of(*operation)
    with np.errstate(all="ignore"):  # Whatever goes wrong outside the mask is discarded.
        tangent = _tangent_of(*operation)
    return None if tangent is None else where(constants.moving(), tangent, 0)


def _tangent_of(
    primitive: Primitive,
    tangents: Sequence[Value],
    out: Value,
    args: Sequence[Value],
    params: Params,
) -> Value:
    if DEVICE_BACKENDS and not all_on_host([out, *(t for t in tangents if t is not None)]):
        primitive = with_device_rules(primitive)
    primitive = with_observed_rules(primitive) if OBSERVERS else primitive
    assert primitive.jvp
    tangent = primitive.jvp(tangents, out, *args, **params)
    return list(map(_fitted, tangent, out)) if primitive.multiple_results else _fitted(tangent, out)


def _fitted(tangent: Value | None, out: Value) -> Value | None:
    if tangent is None or not is_inexact(out.dtype):
        return None
    return broadcasted(cast(tangent, out.dtype), out.shape)


class LinearizeTrace(ReverseTrace):
    """Records a tape that only `push_forward` reads, so loops save nothing for a backward pass."""

    def run_joint(
        self, primitive: Primitive, values: list[Value], slots: list[int], params: Params
    ) -> Any:
        outs = self.parent.apply(primitive, values, params)
        return outs, None, [True] * len(outs)


def push_forward(tape: Sequence[Entry | None], tangents: dict[int, Value]) -> dict[int, Value]:
    """The tangents of all slots of a tape, from those of its inputs."""
    tangents = dict(tangents)
    constants: dict[int, PartlyConstant | None] = {}
    for slot, entry in enumerate(tape):
        if entry is None:
            continue
        primitive, params, args, out, parents, _ = entry
        given = [tangents.get(parent) for parent in parents]
        if all(tangent is None for tangent in given):
            continue
        if type(out) is SavedPullback:
            out, results = primitive.value_and_tangent(given, *args, **params)  # type: ignore[misc]
            results = list(map(_fitted, results, out))
        else:
            params = {name: param for name, param in params.items() if name != "donate"}
            if not primitive.multiple_results:
                pairs = zip(parents, given)
                sources = [t is not None and (constants.get(p) or True) for p, t in pairs]
                constants[slot] = partly_constant(primitive, sources, args, params, out)
            results = _masked_tangent_of(constants.get(slot), primitive, given, out, args, params)
        tangents.update(enumerate(results if primitive.multiple_results else [results], slot))
    return tangents
