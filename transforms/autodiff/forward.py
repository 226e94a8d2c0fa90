"""Forward mode: `push` takes tangents through one operation, and a trace calls it on each."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.backends.device_rules import all_on_host
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.tracing import Params, Trace, Tracer, resume
from fnad.core.types import Shaped, Value, is_inexact
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import broadcasted
from fnad.transforms.autodiff.constant_elements import PartlyConstant, partly_constant
from fnad.transforms.autodiff.interception import intercepted


class Tangent(NamedTuple):
    """A tangent that is not all zero, and which of its elements are zero by construction."""

    value: Value
    constants: PartlyConstant | None = None


Tangents = Sequence[Tangent | None]


def push(
    primitive: Primitive, given: Tangents, args: Sequence[Any], params: Params, out: Any = None
) -> tuple[Sequence[Value], Tangents]:
    """The results of an operation and their tangents. `out` is its result, if that is known."""
    tangents = [tangent and tangent.value for tangent in given]
    if isinstance(primitive, MultiResultPrimitive):
        if primitive.value_and_tangent:
            outs, found = primitive.value_and_tangent(tangents, *args, **params)
        else:
            outs = primitive(*args, **params) if out is None else out
            found = _by_jvp_rule(primitive, tangents, outs, args, params)
        return outs, [None if t is None else Tangent(t) for t in map(_fitted, found, outs)]
    out = primitive(*args, **params) if out is None else out
    sources = [tangent is not None and (tangent.constants or True) for tangent in given]
    constants = partly_constant(primitive, sources, args, params, out)
    masked = constants if constants and constants.needs_mask else None
    # Whatever goes wrong outside the mask is discarded, so it must not warn.
    with np.errstate(all="ignore") if masked else contextlib.nullcontext():
        found = _fitted(_by_jvp_rule(primitive, tangents, out, args, params), out)
    if found is None:
        return (out,), (None,)
    return (out,), (Tangent(where(masked.moving(), found, 0) if masked else found, constants),)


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

    def __init__(self, trace: Trace, value: Value, tangent: Tangent) -> None:
        self.trace, self.value, self.tangent = trace, value, tangent
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value


class ForwardTrace(Trace):
    """Carries a tangent beside each value."""

    def join(self, value: Value, tangent: Value | None) -> Value:
        """`value`, moving along `tangent`."""
        return value if tangent is None else ForwardTracer(self, value, Tangent(tangent))

    def split(self, value: Value) -> tuple[Value, Value | None]:
        """The primal and the tangent of a value, which need not be one of this trace's tracers."""
        if type(value) is ForwardTracer and value.trace is self:
            return value.value, value.tangent.value
        return value, None

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        given = [x.tangent if type(x) is ForwardTracer and x.trace is self else None for x in args]
        values = [x.value if tangent else x for x, tangent in zip(args, given)]
        if not (any(given) and primitive.is_differentiable):
            return self.parent.apply(primitive, values, params)
        with resume(self.parent):
            outs, tangents = push(primitive, given, values, params)
        results = [ForwardTracer(self, y, t) if t else y for y, t in zip(outs, tangents)]
        return results if primitive.multiple_results else results[0]
