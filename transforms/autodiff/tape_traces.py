"""The traces of a `Tape`. Unlike others, they can end and go on, and their values outlive them."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.program import Node, Program, Var, replay, without_dead_code
from fnad.core.scope import Scope
from fnad.core.source import Source, user_source, user_stack
from fnad.core.staging import StagedTracer, StagingTrace
from fnad.core.tracing import EVAL, Params, Trace, Tracer, context, current_source, resume
from fnad.core.types import ArrayType, RealArray, Value, type_of
from fnad.numpy.handles.handle import Handle, restore_tracer
from fnad.primitives.logic import bitwise_or, equal, not_equal, require
from fnad.primitives.shapes import copy
from fnad.primitives.sums import reduce_sum
from fnad.transforms.autodiff.recording import Entry, ReverseTrace, ReverseTracer
from fnad.transforms.autodiff.tape_nodes import TapeNode


class ResumableTrace(Trace, ABC):
    """The trace of a `with` block that can be entered again."""

    scope = Scope(tracks_arrays=True)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.keeps_sources = True
        # The arrays that have let go of a tracer since the block ended, by id.
        self._holders: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()

    def __enter__(self) -> Self:
        self.callers_from = len(user_stack()) - 1
        return super().__enter__()

    @property
    def owner(self) -> Trace:
        return self.parent.owner

    @abstractmethod
    def watch(self, value: Value) -> Value:
        """`value`, as a new input."""

    def note_release(self, holder: Any) -> None:
        self._holders[id(holder)] = holder

    def go_on(self) -> None:
        """Run again. An array that has changed meanwhile becomes a new input."""
        holders = [(x, x._read()) for x in list(self._holders.values())]
        self.finished = False
        self._holders.clear()
        self.__enter__()
        for holder, value in holders:
            restore_tracer(holder, value, self, self.watch)


class TapeTrace(ResumableTrace, ReverseTrace):
    """Each array that the user holds gets a slot to itself.

    Otherwise `y = x.copy()` would share the slot of `x`, and the gradient at `y` would include the
    uses of `x`.
    """

    def __init__(self) -> None:
        super().__init__("a Tape")
        self.watched: dict[int, TapeNode] = {}
        self.result_types: dict[int, ArrayType] = {}
        self._held: set[int] = set()

    def release(self, tracer: Tracer) -> Value:
        assert isinstance(tracer, ReverseTracer)
        return tracer.value

    def watch(self, value: Value) -> Value:
        tracer = self.new_input(value)
        self.watched[tracer.slot] = TapeNode("watch", (), value.shape, value.dtype, user_source())
        return tracer

    def adopt(self, value: Value) -> Value:
        primal, slot = self.split(value)
        primal = self.parent.adopt(primal)
        if not slot:
            return primal
        if slot in self._held:  # As after `x.copy()`, which computes nothing.
            self.tape.append((copy, {}, [type_of(primal)], type_of(primal), [slot], None))
            slot = len(self.tape) - 1
        self._held.add(slot)
        return ReverseTracer(self, primal, slot)

    def value_and_pullback(
        self, primitive: MultiResultPrimitive, values: list[Any], slots: list[int], params: Params
    ) -> Any:
        found = super().value_and_pullback(primitive, values, slots, params)
        if outs := found[0]:
            self.result_types[len(self.tape)] = type_of(outs[0])
        return found

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        # Values that the user keeps refer to this trace, and must not keep the entries alive.
        self.tape = []
        self._held.clear()

    def go_on_from(self, entries: list[Entry | None]) -> None:
        self.tape = entries
        self.go_on()
        self._held.update(range(len(entries)))


class ReplayTrace(ResumableTrace, StagingTrace):
    """Lies under a replayable tape, and both stages and runs all that depends on its inputs.

    The tape alone would not do: it takes what has no derivative, such as `x > 0`, for a constant.
    """

    def __init__(self) -> None:
        super().__init__("a replayable Tape")
        self._values: dict[Var, RealArray] = {}
        # The values that Python has seen, and may have based anything on, with where it did.
        self._readings: dict[Var, Source] = {}

    def watch(self, value: Value) -> Value:
        tracer = self.new_input(type_of(value))
        self._values[tracer.var] = value
        return tracer

    def is_input(self, value: Value | None) -> bool:
        return type(value) is StagedTracer and value.var in self._inputs

    def _value_of(self, var: Var) -> RealArray:
        return self._values[var] if var in self._values else self.value(var)

    def _append(self, node: Node) -> None:
        with resume(EVAL):
            outs = replay(node, list(map(self._value_of, node.inputs)))
        self._values.update(zip(node.outputs, outs))
        super()._append(node)

    def reveal(self, tracer: Tracer, *, is_relied_on: bool) -> Value:
        assert isinstance(tracer, StagedTracer)
        var = tracer.var
        if is_relied_on:
            self._readings.setdefault(var, current_source())
        value: Value = self._value_of(var)
        return value

    def release(self, tracer: Tracer) -> Value:
        return self.reveal(tracer, is_relied_on=False)

    def replay(self, inputs: Sequence[Var], outputs: Sequence[Var], *args: Value) -> list[Value]:
        """The `outputs`, with `args` in place of `inputs`. It raises if a reading has changed."""
        read = list(self._readings)
        others = [var for var in (*self._inputs, *self._outer_values) if var not in inputs]
        program = without_dead_code(Program([*inputs, *others], self.nodes, [*outputs, *read]))
        outs = program(*args, *map(self._value_of, others))
        results = outs[: len(outputs)]
        for (var, source), now in zip(self._readings.items(), outs[len(outputs) :]):
            with resume(context.trace):
                context.source = source
                holds = _are_same(now, self._value_of(var))
                results = [
                    require(y, holds, error="InvalidValueError", message=_READ) for y in results
                ]
        return results


_READ = (
    "This graph replays a tape, on which Python read a value that is different for these arguments,"
    " so it might have gone another way. Use np.where or fnad.lax, or give fnad.trace a function."
)


def _are_same(a: Value, b: Value) -> Value:
    same = bitwise_or(equal(a, b), not_equal(a, a) & not_equal(b, b))
    return equal(reduce_sum(np.int64(1) - same, axes=tuple(range(same.ndim))), 0)


class Releasing(Trace):
    """Runs a backward pass whose saved values belong to a trace that has since ended.

    It replaces each such value by the one that it stood for.
    """

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        return self.parent.apply(primitive, list(map(released, args)), params)


def released(value: Any) -> Any:
    while isinstance(value, Tracer) and value.trace.finished:
        value = value.trace.release(value)
    return value
