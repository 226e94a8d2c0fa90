"""`Tape`: reverse mode for a block of code, with no function to wrap."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from fnad.backends.placement import derivative_of
from fnad.core import trees
from fnad.core.errors import ArgumentError, TracedValueError
from fnad.core.primitive import Primitive
from fnad.core.scope import Scope
from fnad.core.source import Source, user_source
from fnad.core.tracing import (
    Params,
    Trace,
    Tracer,
    TransparentTrace,
    context,
    escaped,
    resume,
    running_traces,
)
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, DType, Shape, Value, is_float, type_of
from fnad.drawing.drawable import Drawable
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import handle, read
from fnad.primitives.shapes import copy
from fnad.transforms.autodiff.arguments import derivative_values, primal_values, require_inexact
from fnad.transforms.autodiff.backward import backward
from fnad.transforms.autodiff.no_grad import is_pausing
from fnad.transforms.autodiff.recording import Entry, ReverseTrace, ReverseTracer, SavedPullback
from fnad.transforms.boundary import form_of, outgoing, result_values
from fnad.transforms.tracebacks import entry_point

if TYPE_CHECKING:
    from fnad.drawing.diagram import Diagram


@dataclass(eq=False, frozen=True, slots=True)
class TapeNode:
    """A recorded operation, with the shape and dtype of its first result.

    Each operand is an earlier node, or a leaf whose operation is "watch" or "constant".
    """

    operation: str
    operands: tuple[TapeNode, ...]
    shape: Shape
    dtype: DType
    source: Source | None

    def __repr__(self) -> str:
        return f"<{self.operation}: {ArrayType(self.shape, self.dtype)} at {self.source}>"


class _TapeTrace(ReverseTrace):
    """Its values outlive it, and each array that the user holds has a slot to itself."""

    scope = Scope(tracks_arrays=True)

    def __init__(self) -> None:
        super().__init__("a Tape")
        self.keeps_sources = True
        self.leaves: dict[int, TapeNode] = {}
        self.result_types: dict[int, ArrayType] = {}
        self._held: set[int] = set()

    @property
    def owner(self) -> Trace:
        return self.parent.owner

    def release(self, tracer: Tracer) -> Value:
        return tracer.primal()

    def watch(self, value: Value) -> Value:
        tracer = self.new_input(value)
        self.leaves[tracer.slot] = TapeNode("watch", (), value.shape, value.dtype, user_source())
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
        self, primitive: Primitive, values: list[Value], slots: list[int], params: Params
    ) -> Any:
        found = super().value_and_pullback(primitive, values, slots, params)
        if found[0]:
            self.result_types[len(self.tape)] = type_of(found[0][0])
        return found


class _Releasing(Trace):
    """For a backward pass through values of an enclosing tape that has since ended."""

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        return self.parent.apply(primitive, list(map(_released, args)), params)


def _released(value: Value) -> Value:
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
        # The tape owns the entries, so that a value that is kept does not keep them all.
        self._entries: list[Entry | None] = []

    def __enter__(self) -> Self:
        if self._trace is not None:
            raise ArgumentError("A Tape records one block. Make a new one: with fnad.Tape() as t.")
        self._begin()
        return self

    def _begin(self) -> None:
        self._trace = _TapeTrace().__enter__()
        self._entries = self._trace.tape

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self._end()
        if type(error) is ValueError and isinstance(error.__cause__, TracedValueError):
            raise error.__cause__.with_traceback(traceback) from None  # NumPy buried it.

    def _end(self) -> None:
        assert self._trace
        self._trace.__exit__()
        self._trace.tape = []
        self._trace._held.clear()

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
        values = primal_values(leaves, "tape.watch", read)
        require_inexact(values, "tape.watch")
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
        for value in (leaf._peek(), *reversed(leaf._released)):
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
                found = list(map(_released, backward(entries, seeds, slots)))
        else:
            found = backward(entries, seeds, slots)
        gradients = list(map(_on_enclosing_tape(self._trace), map(derivative_of, tracers, found)))
        return structure.unflatten(outgoing(gradients, held=[seed for _, seed in seeds]))

    def _seeds(self, output: Tree, cotangent: Tree) -> list[tuple[int, Value]]:
        leaves, structure = trees.flatten(output)
        tracers = list(map(self._tracer_of, leaves))
        if all(tracer is None for tracer in tracers):
            raise ArgumentError(
                "The output of tape.gradient is not on this tape. Compute it from watched values"
                " inside the `with` block, outside no_grad, and since tape.clear()."
            )
        outs = result_values(leaves, "tape.gradient")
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

    def _operations(self) -> Iterator[Entry]:
        """An entry without a source only gives a second array its own slot."""
        return (entry for entry in self._entries if entry and entry[-1])

    def __len__(self) -> int:
        return sum(1 for _ in self._operations())

    @property
    def nodes(self) -> list[TapeNode]:
        """The recorded operations in order: `operation`, `operands`, `shape`, `dtype`, `source`."""
        if self._trace is None:
            return []
        by_slot, nodes = dict(self._trace.leaves), []
        for slot, entry in enumerate(self._entries):
            if entry is None:
                by_slot.setdefault(slot, by_slot.get(slot - 1))  # type: ignore[arg-type]
                continue
            primitive, params, args, out, parents, source = entry
            operands = tuple(by_slot[p] if p else _constant(x) for p, x in zip(parents, args))
            if source is None:
                by_slot[slot] = operands[0]
                continue
            if primitive.multiple_results:
                out = self._trace.result_types[slot] if type(out) is SavedPullback else out[0]
            name = params.get("name", primitive.name)
            by_slot[slot] = TapeNode(name, operands, out.shape, out.dtype, source)
            nodes.append(by_slot[slot])
        return nodes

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
        innermost = context.trace
        self._end()
        self._begin()
        if above:
            above[-1].parent, context.trace = self._trace, innermost

    def _diagram(self) -> Diagram:
        from fnad.transforms.autodiff.tape_diagram import tape_diagram

        return tape_diagram(self.nodes)

    def __repr__(self) -> str:
        return f"<fnad.Tape of {len(self)} operations>"


def _constant(value: Value) -> TapeNode:
    type_ = type_of(value)
    return TapeNode("constant", (), type_.shape, type_.dtype, None)


def _leading_to(entries: Sequence[Entry | None], slots: Sequence[int]) -> list[Entry | None]:
    """The tape, without what cannot take a cotangent back to `slots`."""
    reaches, pruned = set(slots), list(entries)
    for slot, entry in enumerate(entries):
        if entry is None:
            continue
        primitive, params, args, out, parents, source = entry
        needed = [parent if parent in reaches else 0 for parent in parents]
        pruned[slot] = (primitive, params, args, out, needed, source) if any(needed) else None
        if any(needed) and primitive.multiple_results:
            reaches.update(
                range(slot, slot + (out.result_count if type(out) is SavedPullback else len(out)))
            )
        elif any(needed):
            reaches.add(slot)
    return pruned


def _on_enclosing_tape(trace: _TapeTrace) -> Any:
    """Keeps even a constant gradient on the tape around `trace`, where its derivative is zero."""
    outer = itertools.dropwhile(lambda each: each is not trace.parent, running_traces())
    tape = next(outer, None)
    if not isinstance(tape, _TapeTrace) or context.trace.scope.stops_gradients:
        return lambda value: value
    return lambda value: value if isinstance(value, Tracer) else tape.watch(value)
