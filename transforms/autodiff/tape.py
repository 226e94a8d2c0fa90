"""`Tape`: reverse mode for a block of code, with no function to wrap."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from fnad.backends.placement import derivative_of
from fnad.core import trees
from fnad.core.errors import ArgumentError, TracedValueError
from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.scope import Scope
from fnad.core.source import user_source
from fnad.core.tracing import (
    Params,
    Trace,
    Tracer,
    TransparentTrace,
    context,
    escaped,
    replace_running,
    resume,
    running_traces,
)
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, Value, is_float, type_of
from fnad.drawing.diagram import Diagram
from fnad.drawing.drawable import Drawable
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import handle, read
from fnad.numpy.handles.handle import values_on_tapes
from fnad.primitives.shapes import copy
from fnad.transforms.autodiff.arguments import derivative_values, primal_values, require_inexact
from fnad.transforms.autodiff.no_grad import is_pausing
from fnad.transforms.autodiff.recording import (
    Entry,
    ReverseTrace,
    ReverseTracer,
    result_count,
)
from fnad.transforms.autodiff.seeding import gradients
from fnad.transforms.autodiff.tape_nodes import TapeNode, tape_diagram, tape_nodes
from fnad.transforms.boundary import form_of, outgoing, result_values
from fnad.transforms.tracebacks import entry_point


class _TapeTrace(ReverseTrace):
    """A reverse trace whose values stay usable after it ends.

    Each array that the user holds gets a slot to itself. Otherwise `y = x.copy()` would share the
    slot of `x`, and the gradient at `y` would include the uses of `x`.
    """

    scope = Scope(tracks_arrays=True)

    def __init__(self) -> None:
        super().__init__("a Tape")
        self.keeps_sources = True
        self.watched: dict[int, TapeNode] = {}
        self.result_types: dict[int, ArrayType] = {}
        self._held: set[int] = set()

    @property
    def owner(self) -> Trace:
        return self.parent.owner

    def release(self, tracer: Tracer) -> Value:
        assert isinstance(tracer, ReverseTracer)
        return tracer.value

    def watch(self, value: Value) -> Value:
        """`value`, as a new input of the tape."""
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

    def restarted(self) -> _TapeTrace:
        """End this trace, and put a new one in its place among the running ones."""
        with resume(self.parent):
            successor = _TapeTrace()
            self.__exit__()
        replace_running(self, successor)
        return successor


class _Releasing(Trace):
    """Runs a backward pass whose saved values belong to an enclosing tape that has since ended.

    It replaces each such value by the one that it stood for.
    """

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        return self.parent.apply(primitive, list(map(_released, args)), params)


def _released(value: Any) -> Any:
    while isinstance(value, Tracer) and value.trace.finished:
        value = value.trace.release(value)
    return value


class Tape(Drawable):
    """Records operations as they run, under any Python control flow, for `gradient` to undo.

    Use it as a context manager, once. After the block, a recorded value acts as what it wraps: a
    plain array, or a value of the enclosing tape.
    """

    def __init__(self) -> None:
        self._trace: _TapeTrace | None = None
        self._entries: list[Entry | None] = []

    def __enter__(self) -> Self:
        if self._trace is not None:
            raise ArgumentError("A Tape records one block. Make a new one: with fnad.Tape() as t.")
        self._trace = _TapeTrace().__enter__()
        self._entries = self._trace.tape
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        assert self._trace
        self._trace.__exit__()
        # For `plain[i] = traced`, NumPy raises an error of its own with ours as the cause.
        if type(error) is ValueError and isinstance(error.__cause__, TracedValueError):
            raise error.__cause__.with_traceback(traceback) from None

    def _above(self) -> list[Trace] | None:
        """The traces that run inside this tape's block, or None outside it."""
        stack = list(running_traces())
        return stack[: stack.index(self._trace)] if self._trace in stack else None

    @property
    def recording(self) -> bool:
        """Whether this thread is inside the block, and not under `no_grad`."""
        above = self._above()
        return above is not None and not any(map(is_pausing, above))

    @entry_point
    def watch(self, x: Tree) -> Tree:
        """A copy of `x`, a pytree of floating-point arrays, whose uses are recorded."""
        above = self._above()
        if self._trace is None or above is None:
            raise ArgumentError("Call tape.watch inside the tape's `with` block, on its thread.")
        leaves, structure = trees.flatten_in_order(x)
        values = primal_values(leaves, structure, "tape.watch", read)
        require_inexact(values, structure, "tape.watch")
        for value in values:
            if isinstance(value, Tracer) and value.trace in above:
                raise escaped(value)
        with resume(self._trace):
            watched = [v if self._trace.split(v)[1] else self._trace.watch(v) for v in values]
            return structure.unflatten([handle(v, *form_of(x)) for v, x in zip(watched, leaves)])

    def _tracer_of(self, leaf: Any) -> Any:
        """The value of `leaf` on this tape: now, or when the block ended. None if it has none."""
        if not isinstance(leaf, Array):
            return None
        value: Value | None
        for value in values_on_tapes(leaf):
            while isinstance(value, Tracer):
                if value.trace is self._trace:
                    return value
                value = value.primal()
        return None

    @entry_point
    def gradient(self, output: Tree, sources: Tree, cotangent: Tree = None) -> Tree:
        """The gradient of `output` at `sources`, a pytree of watched values or intermediates.

        `output` is a real scalar, or any pytree of arrays if `cotangent` is given like it. This
        can be called any number of times, inside the block or after it.
        """
        seeds = self._seeds(output, cotangent)
        leaves, structure = trees.flatten_in_order(sources)
        tracers = list(map(self._tracer_of, leaves))
        if any(tracer is None for tracer in tracers):
            raise ArgumentError(
                "A source of tape.gradient is not on this tape. Pass what tape.watch returned, or a"
                " floating-point value computed from that while recording and since tape.clear()."
            )
        slots = [tracer.slot for tracer in tracers]
        entries = _leading_to(self._entries, slots)
        assert self._trace
        if self._trace.parent.finished:
            with _Releasing("tape.gradient"):
                found = list(map(_released, gradients(entries, seeds, slots)))
        else:
            found = gradients(entries, seeds, slots)
        found = list(map(_on_enclosing_tape(self._trace), map(derivative_of, tracers, found)))
        return structure.unflatten(outgoing(found, held=[seed for _, seed in seeds]))

    def _seeds(self, output: Tree, cotangent: Tree) -> list[tuple[int, Any]]:
        leaves, structure = trees.flatten(output)
        tracers = list(map(self._tracer_of, leaves))
        if all(tracer is None for tracer in tracers):
            raise ArgumentError(
                "The output of tape.gradient is not on this tape. Compute it from watched values"
                " inside the `with` block, outside no_grad, and since tape.clear()."
            )
        outs = result_values(leaves, structure, "tape.gradient")
        if cotangent is not None:
            seeds = derivative_values(cotangent, structure, outs, "cotangent")
        elif structure.is_leaf() and not outs[0].shape and is_float(outs[0].dtype):
            seeds = [outs[0].dtype.type(1)]
        else:
            given = type_of(outs[0]) if structure.is_leaf() else structure
            raise ArgumentError(
                f"tape.gradient needs a real scalar output, but got {given}. Sum it, or pass"
                " a cotangent like it."
            )
        return [(tracer.slot, seed) for tracer, seed in zip(tracers, seeds) if tracer is not None]

    def __len__(self) -> int:
        # An entry without a source line is no operation: it gives a copy a slot of its own.
        return sum(1 for entry in self._entries if entry and entry[-1])

    @property
    def nodes(self) -> list[TapeNode]:
        """The recorded operations in order: `operation`, `operands`, `shape`, `dtype`, `source`."""
        if self._trace is None:
            return []
        return tape_nodes(self._entries, self._trace.watched, self._trace.result_types)

    def clear(self) -> None:
        """Free the recording. Its values become constants, so watch again to go on recording."""
        if self._trace is None:
            return
        if self._trace.finished:
            self._entries, self._trace = [], _TapeTrace()
            self._trace.finished = True
            return
        above = self._above()
        if above is None or not all(isinstance(trace, TransparentTrace) for trace in above):
            raise ArgumentError("A Tape cannot be cleared from a thread or transform inside it.")
        self._trace = self._trace.restarted()
        self._entries = self._trace.tape

    def _diagram(self) -> Diagram:
        return tape_diagram(self.nodes)

    def __repr__(self) -> str:
        return f"<fnad.Tape of {len(self)} operations>"


def _leading_to(entries: Sequence[Entry | None], slots: Sequence[int]) -> list[Entry | None]:
    """The tape, without what cannot take a cotangent back to `slots`."""
    reaches, pruned = set(slots), list(entries)
    for slot, entry in enumerate(entries):
        if entry is None:
            continue
        primitive, params, args, out, parents, source = entry
        needed = [parent if parent in reaches else 0 for parent in parents]
        pruned[slot] = (primitive, params, args, out, needed, source) if any(needed) else None
        if any(needed):
            reaches.update(range(slot, slot + result_count(entry)))
    return pruned


def _on_enclosing_tape(trace: _TapeTrace) -> Callable[[Value], Value]:
    """A function that puts a gradient on the tape around `trace`, if there is one.

    The gradient of a linear function is a constant, and so is on no tape. Asking the outer tape
    for its derivative should give zero all the same, and not an error.
    """
    outer = itertools.dropwhile(lambda each: each is not trace.parent, running_traces())
    tape = next(outer, None)
    if not isinstance(tape, _TapeTrace) or context.trace.scope.stops_gradients:
        return lambda value: value
    return lambda value: value if isinstance(value, Tracer) else tape.watch(value)
