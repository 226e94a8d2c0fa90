"""`Tape`: reverse mode for a block of code, with no function to wrap."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from fnad.backends.placement import derivative_of
from fnad.core import trees
from fnad.core.errors import ArgumentError, TracedValueError
from fnad.core.program import Constant
from fnad.core.tracing import (
    EVAL,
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
from fnad.core.types import Value, is_float, is_inexact, type_of
from fnad.drawing.diagram import Diagram
from fnad.drawing.drawable import Drawable
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import handle, read
from fnad.numpy.handles.handle import values_on_tapes
from fnad.transforms.autodiff.arguments import (
    Argnums,
    derivative_values,
    primal_values,
    require_inexact,
)
from fnad.transforms.autodiff.no_grad import is_pausing
from fnad.transforms.autodiff.recording import (
    Entry,
    result_count,
)
from fnad.transforms.autodiff.seeding import gradients
from fnad.transforms.autodiff.tape_nodes import TapeNode, tape_diagram, tape_nodes
from fnad.transforms.autodiff.tape_traces import Releasing, ReplayTrace, TapeTrace, released
from fnad.transforms.boundary import form_of, outgoing, result_values
from fnad.transforms.tracebacks import entry_point

if TYPE_CHECKING:
    from fnad.graph.graph import Graph


class Tape(Drawable):
    """Records operations as they run, under any Python control flow, for `gradient` to undo.

    Use it as a context manager, and enter it again to go on recording. Outside the block, a
    recorded value acts as what it wraps: a plain array, or a value of the enclosing tape.

    A `replayable` tape also records what has no derivative, such as comparisons, so that
    `to_graph` can repeat it for other inputs. It keeps every value, and so takes more memory.
    """

    def __init__(self, *, replayable: bool = False) -> None:
        self._is_replayable = replayable
        self._trace: TapeTrace | None = None
        self._replay: ReplayTrace | None = None
        self._entries: list[Entry | None] = []

    def __enter__(self) -> Self:
        if self._trace is None:
            self._begin()
        elif not self._trace.finished:
            raise ArgumentError("This Tape is recording already. To nest blocks, make a new one.")
        elif context.trace is not (self._replay or self._trace).parent:
            raise ArgumentError(
                "A Tape can go on only where it began, and not inside or outside another tape or"
                " transform. Make a new one here, or clear() this one first."
            )
        else:
            if self._replay:
                self._replay.go_on()
            self._trace.go_on_from(self._entries)
        return self

    def _begin(self) -> None:
        if self._is_replayable:
            if context.trace is not EVAL:
                raise ArgumentError("A replayable Tape cannot be inside a tape or a transform.")
            self._replay = ReplayTrace().__enter__()
        self._trace = TapeTrace().__enter__()
        self._entries = self._trace.tape

    def _end(self) -> None:
        for trace in filter(None, (self._trace, self._replay)):
            trace.__exit__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        self._end()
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
        """A copy of `x`, a pytree of floating-point arrays, whose uses are recorded.

        A replayable tape also takes integers and booleans, as inputs for `to_graph`.
        """
        above = self._above()
        if self._trace is None or above is None:
            raise ArgumentError("Call tape.watch inside the tape's `with` block, on its thread.")
        leaves, structure = trees.flatten_in_order(x)
        values = primal_values(leaves, structure, "tape.watch", read)
        if not self._replay:
            require_inexact(values, structure, "tape.watch")
        for value in values:
            if isinstance(value, Tracer) and value.trace in above:
                raise escaped(value)
        with resume(self._trace):
            watched = map(self._watched, values)
            return structure.unflatten([handle(v, *form_of(x)) for v, x in zip(watched, leaves)])

    def _watched(self, value: Value) -> Value:
        assert self._trace
        if self._trace.split(value)[1]:
            return value
        if self._replay and not isinstance(value, Tracer):
            value = self._replay.watch(value)
        return self._trace.watch(value) if is_inexact(value.dtype) else value

    def _tracer_of(self, leaf: Any, trace: Trace | None = None) -> Any:
        """The value of `leaf` on this tape: now, or when the block ended. None if it has none."""
        if not isinstance(leaf, Array):
            return None
        value: Value | None
        for value in values_on_tapes(leaf):
            while isinstance(value, Tracer):
                if value.trace is (trace or self._trace):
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
            with Releasing("tape.gradient"):
                found = list(map(released, gradients(entries, seeds, slots)))
        else:
            found = gradients(entries, seeds, slots)
        found = list(map(_on_enclosing_tape(self._trace), map(derivative_of, tracers, found)))
        return structure.unflatten(outgoing(found, held=[seed for _, seed in seeds]))

    def _seeds(self, output: Tree, cotangent: Tree) -> list[tuple[int, Any]]:
        leaves, structure = trees.flatten(output)
        tracers = list(map(self._tracer_of, leaves))
        if all(tracer is None for tracer in tracers):
            raise _not_recorded("gradient")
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

    @entry_point
    def to_graph(
        self, output: Tree, /, *args: Tree, trainable_argnums: Argnums = (), **kwargs: Tree
    ) -> Graph:
        """The `Graph` that computes the pytree `output` from arguments like `args` and `kwargs`.

        Those are pytrees of what `watch` returned. A keyword names its argument, which can be given
        by position too. All else becomes constants, and `trainable_argnums` is as in `fnad.trace`.

        The graph takes the path that Python took. Where Python read a value, as an `if` does, the
        graph raises if that value turns out different.
        """
        from fnad.graph.graph import trace

        if not self._is_replayable:
            raise ArgumentError(
                "This Tape has recorded only what has a derivative, and a graph needs all of it."
                " Record with fnad.Tape(replayable=True)."
            )
        staging = self._replay
        results, structure = trees.flatten_in_order(output)
        tracers = [self._tracer_of(leaf, staging) for leaf in results]
        if staging is None or all(tracer is None for tracer in tracers):
            raise _not_recorded("to_graph")
        result_values(results, structure, "tape.to_graph")
        outputs = [Constant(read(y)) if x is None else x.var for x, y in zip(tracers, results)]
        leaves, arguments = trees.flatten_in_order((*args, *kwargs.values()))
        given = [self._tracer_of(leaf, staging) for leaf in leaves]
        if not all(map(staging.is_input, given)) or len({x.var for x in given}) < len(given):
            raise ArgumentError(
                "The arguments of tape.to_graph must be what tape.watch returned, each once. To"
                " change one of those inside the block, change a copy."
            )

        def tape(*args: Tree) -> Tree:
            values = map(read, trees.flatten_in_order(args)[0])
            outs = staging.replay([x.var for x in given], outputs, *values)
            return structure.unflatten(outgoing(outs))

        names = [*(f"arg{i}" for i in range(len(args))), *kwargs]
        parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
        vars(tape)["__signature__"] = inspect.Signature(parameters)
        examples: Any = arguments.unflatten(map(staging.release, given))
        with resume(EVAL):
            return trace(tape, *examples, trainable_argnums=trainable_argnums)

    def clear(self) -> None:
        """Free the recording. Its values become constants, so watch again to go on recording."""
        if self._trace is None or self._trace.finished:
            self._trace, self._replay, self._entries = None, None, []
            return
        above, old = self._above(), self._trace
        if above is None or not all(isinstance(trace, TransparentTrace) for trace in above):
            raise ArgumentError("A Tape cannot be cleared from a thread or transform inside it.")
        with resume((self._replay or old).parent):
            self._end()
            self._begin()
        replace_running(old, self._trace)

    def _diagram(self) -> Diagram:
        return tape_diagram(self.nodes)

    def __repr__(self) -> str:
        return f"<fnad.Tape of {len(self)} operations>"


def _not_recorded(method: str) -> ArgumentError:
    return ArgumentError(
        f"The output of tape.{method} is not on this tape. Compute it from watched values"
        " inside the `with` block, outside no_grad, and since tape.clear()."
    )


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


def _on_enclosing_tape(trace: TapeTrace) -> Callable[[Value], Value]:
    """A function that puts a gradient on the tape around `trace`, if there is one.

    The gradient of a linear function is a constant, and so is on no tape. Asking the outer tape
    for its derivative should give zero all the same, and not an error.
    """
    outer = itertools.dropwhile(lambda each: each is not trace.parent, running_traces())
    tape = next(outer, None)
    if not isinstance(tape, TapeTrace) or context.trace.scope.stops_gradients:
        return lambda value: value
    return lambda value: value if isinstance(value, Tracer) else tape.watch(value)
