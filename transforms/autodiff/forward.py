"""Forward mode: `push` takes tangents through one operation, and a trace calls it on each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.backends.device_rules import all_on_host
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.tracing import Params, Trace, Tracer, resume
from fnad.core.types import Shaped, Value, is_inexact
from fnad.primitives.logic import cast
from fnad.primitives.shapes import broadcasted
from fnad.transforms.autodiff.interception import intercepted

Tangents = Sequence["Value | None"]


def push(
    primitive: Primitive, tangents: Tangents, args: Sequence[Any], params: Params, out: Any = None
) -> tuple[Sequence[Value], Tangents]:
    """The results of an operation and their tangents. `out` is its result, if that is known."""
    if isinstance(primitive, MultiResultPrimitive) and primitive.value_and_tangent:
        outs, found = primitive.value_and_tangent(tangents, *args, **params)
        return outs, list(map(_fitted, found, outs))
    out = primitive(*args, **params) if out is None else out
    found = _by_jvp_rule(primitive, tangents, out, args, params)
    if primitive.multiple_results:
        return out, list(map(_fitted, found, out))
    return (out,), (_fitted(found, out),)


@np.errstate(all="ignore")  # What goes wrong outside a mask is discarded, so it must not warn.
def _by_jvp_rule(
    primitive: Primitive, tangents: Sequence[Any], out: Any, args: Sequence[Any], params: Params
) -> Any:
    present = (tangent for tangent in tangents if tangent is not None)
    rule = intercepted(primitive, bool(DEVICE_BACKENDS) and not all_on_host([out, *present])).jvp
    assert rule
    return rule(tangents, out, *args, **params)


def _fitted(tangent: Value | None, out: Shaped) -> Value | None:
    """What a rule gave, in the shape and dtype of the result that it belongs to."""
    if tangent is None or not is_inexact(out.dtype):
        return None
    return broadcasted(cast(tangent, out.dtype), out.shape)


class ForwardTracer(Tracer):
    __slots__ = ("tangent", "value")

    def __init__(self, trace: Trace, value: Value, tangent: Value) -> None:
        self.trace, self.value, self.tangent = trace, value, tangent
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value


class ForwardTrace(Trace):
    """Carries a tangent beside each value."""

    def join(self, value: Value, tangent: Value | None) -> Value:
        """`value`, moving along `tangent`."""
        return value if tangent is None else ForwardTracer(self, value, tangent)

    def split(self, value: Value) -> tuple[Value, Value | None]:
        """The primal and the tangent of a value, which need not be one of this trace's tracers."""
        if type(value) is ForwardTracer and value.trace is self:
            return value.value, value.tangent
        return value, None

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        given = [x.tangent if type(x) is ForwardTracer and x.trace is self else None for x in args]
        values = [x if tangent is None else x.value for x, tangent in zip(args, given)]
        if all(tangent is None for tangent in given) or not primitive.is_differentiable:
            return self.parent.apply(primitive, values, params)
        with resume(self.parent):
            outs, tangents = push(primitive, given, values, params)
        results = list(map(self.join, outs, tangents))
        return results if primitive.multiple_results else results[0]
