"""Reverse mode, going forward: a trace that records each operation on a tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.core.backend import HOST, HOST_TYPES
from fnad.core.observing import OBSERVERS
from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.source import Source
from fnad.core.tracing import (
    EVAL,
    Params,
    Trace,
    Tracer,
    current_source,
    prefer_our_diagnosis,
    resume,
)
from fnad.core.types import ArrayType, Value, is_inexact, type_of

# One operation: (primitive, params, operands, result, the operands' slots, source line). A slot is
# a position on the tape, and is 0 for an operand that is not differentiated. In place of its
# results, an operation may have a `SavedPullback`. An eager gradient makes and unpacks one entry
# for each operation, and a plain tuple is the cheapest record for both.
Entry = tuple[Primitive, Params, Sequence[Any], Any, Sequence[int], Source | None]

# The rule of a linear primitive reads only its operands' types, so the tape need not keep the
# arrays alive. Below this many elements, replacing them takes more time than the memory is worth.
_SMALLEST_DROPPED = 1024
_EXACT_DTYPES = frozenset(map(np.dtype, "?" + np.typecodes["AllInteger"]))
_new = object.__new__


class SavedPullback(NamedTuple):
    """What a primitive with a `value_and_pullback` rule leaves on the tape."""

    pullback: Any  # A function of the cotangents, or an `Accumulating` one.
    result_count: int


def result_count(entry: Entry) -> int:
    """The number of slots that an entry's results take, starting with its own."""
    primitive, _, _, out, _, _ = entry
    if not primitive.multiple_results:
        return 1
    return out.result_count if type(out) is SavedPullback else len(out)


class ReverseTracer(Tracer):
    __slots__ = ("slot", "value")

    def __init__(self, trace: Trace, value: Value, slot: int) -> None:
        self.trace, self.value, self.slot = trace, value, slot
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value


def _without_inexact_data(value: Value) -> Value | ArrayType:
    type_ = type_of(value)
    return type_ if is_inexact(type_.dtype) else value


class ReverseTrace(Trace):
    """Gives each differentiated value a slot on the tape, and each operation an entry there.

    An entry sits in the slot of its first result. Those of inputs and other results hold None.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.tape: list[Entry | None] = [None]

    def new_input(self, value: Value) -> ReverseTracer:
        """`value`, as something to differentiate with respect to."""
        self.tape.append(None)
        return ReverseTracer(self, value, len(self.tape) - 1)

    def split(self, value: Value) -> tuple[Value, int]:
        """The primal and the slot of a value, which need not be one of this trace's tracers."""
        if type(value) is ReverseTracer and value.trace is self:
            return value.value, value.slot
        return value, 0

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        # An eager gradient spends much of its time here, so one and two operands are spelled out.
        values: Sequence[Any]
        slots: Sequence[int]
        match args:
            case [x, y]:
                first = second = 0
                if type(x) is ReverseTracer and x.trace is self:
                    first, x = x.slot, x.value
                if type(y) is ReverseTracer and y.trace is self:
                    second, y = y.slot, y.value
                values, slots, is_active = (x, y), (first, second), first or second
                on_host = type(x) in HOST_TYPES and type(y) in HOST_TYPES
            case [x] if type(x) is ReverseTracer and x.trace is self:
                values, slots, is_active = (x.value,), (x.slot,), True
                on_host = type(x.value) in HOST_TYPES
            case _:
                values, slots = zip(*map(self.split, args)) if args else ((), ())
                is_active, on_host = any(slots), HOST_TYPES.issuperset(map(type, values))
        if primitive.multiple_results:
            assert isinstance(primitive, MultiResultPrimitive)
            return self._apply_for_several(primitive, list(values), list(slots), params)
        if on_host and self.parent is EVAL and not OBSERVERS:
            try:
                out = HOST[primitive](*values, **params) if params else HOST[primitive](*values)
            except (ValueError, TypeError) as error:
                prefer_our_diagnosis(error, primitive, values, params)
                raise
        else:
            out = self.parent.apply(primitive, values, params)
        if not (is_active and primitive.vjp) or (dtype := out.dtype) in _EXACT_DTYPES:
            return out
        tracer = _new(ReverseTracer)
        tracer.trace, tracer.value, tracer.slot = self, out, len(self.tape)
        tracer.shape, tracer.dtype = out.shape, dtype
        if primitive.linear and tracer.shape and out.size > _SMALLEST_DROPPED:
            values, out = list(map(_without_inexact_data, values)), type_of(out)
        source = current_source() if self.keeps_sources else None
        self.tape.append((primitive, params, values, out, slots, source))
        return tracer

    def _apply_for_several(
        self, primitive: MultiResultPrimitive, values: list[Any], slots: list[int], params: Params
    ) -> Any:
        if not any(slots) or not primitive.is_differentiable:
            return self.parent.apply(primitive, values, params)
        source = current_source() if self.keeps_sources else None
        if primitive.value_and_pullback:
            outs, pullback, active = self.value_and_pullback(primitive, values, slots, params)
            kept = SavedPullback(pullback, len(outs))
        else:
            outs = kept = self.parent.apply(primitive, values, params)
            active = [True] * len(outs)
        return self._record((primitive, params, values, kept, slots, source), outs, active)

    def value_and_pullback(
        self, primitive: MultiResultPrimitive, values: list[Any], slots: list[int], params: Params
    ) -> Any:
        """Run the primitive's rule of that name, outside this trace."""
        assert primitive.value_and_pullback
        with resume(self.parent):
            return primitive.value_and_pullback(tuple(map(bool, slots)), *values, **params)

    def _record(self, entry: Entry, outs: Sequence[Value], active: Sequence[bool]) -> list[Value]:
        first = len(self.tape)
        self.tape += [entry, *[None] * (len(outs) - 1)] if outs else []
        return [
            ReverseTracer(self, out, first + i) if flag and is_inexact(out.dtype) else out
            for i, (out, flag) in enumerate(zip(outs, active))
        ]
