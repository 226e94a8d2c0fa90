"""`debug_nans`: raises for the first operation whose NaN reaches a result."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from fnad.core.observing import OBSERVERS, current_observer
from fnad.core.primitive import MultiResultPrimitive, Primitive
from fnad.core.program import Program, evaluate, require_types, without_dead_code
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Params, Tracer, TransparentTrace, context
from fnad.core.types import ArrayType, RealArray, Value, is_inexact
from fnad.primitives.families import batch_size
from fnad.transforms.control.programs import Flags, with_batch
from fnad.transforms.debug.nan_marks import NanTracker


@contextlib.contextmanager
def _tracking() -> Iterator[NanTracker]:
    """Mark this thread's NaNs, and check the results at the end."""
    thread, outer = threading.get_ident(), current_observer()
    tracker = OBSERVERS[thread] = outer if isinstance(outer, NanTracker) else NanTracker()
    try:
        yield tracker
        tracker.check_results()
    finally:
        if outer is None:
            del OBSERVERS[thread]


class _Checking(TransparentTrace):
    """For a block that runs now. It tells the tracker which values the user is given."""

    def __init__(self, tracker: NanTracker) -> None:
        super().__init__("debug_nans", tracks_arrays=True)
        self.keeps_sources = True
        self._tracker = tracker

    def adopt(self, value: Value) -> Value:
        self._tracker.note_result(value)
        if context.trace.scope.is_plain:
            self._tracker.check_results()
        return super().adopt(value)


class _Copying(TransparentTrace):
    """For a block that is being staged, whose values are not known yet.

    It copies the operations into a program of their own, which `check_nans` runs again one by one
    if a result turns out to hold a NaN.
    """

    def __init__(self) -> None:
        super().__init__("debug_nans", tracks_arrays=True)
        self._copy = StagingTrace(self.name)
        self._copies: dict[int, tuple[Value, Value]] = {}
        self._results: dict[int, Value] = {}

    def adopt(self, value: Value) -> Value:
        if id(value) in self._copies and is_inexact(value.dtype):
            self._results[id(value)] = value
        return super().adopt(value)

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        out = self.parent.apply(primitive, args, params)
        for arg in args:
            self._results.pop(id(arg), None)
        operands = [self._copies[id(arg)][1] if id(arg) in self._copies else arg for arg in args]
        copied = self._copy.apply(primitive, operands, params)
        pairs = zip(out, copied) if primitive.multiple_results else [(out, copied)]
        self._copies |= {id(y): (y, copy) for y, copy in pairs if isinstance(y, Tracer)}
        return out

    def add_check(self) -> None:
        """Stage a check of the values that the block gave the user and did not use itself."""
        results = list(self._results.values())
        self._copy.nodes = [node for node in self._copy.nodes if node.outputs]  # No second print.
        program, captured = self._copy.finish([self._copies[id(y)][1] for y in results])
        if results:
            check_nans(*captured, *results, block=without_dead_code(program))


def _check_forward(xp: Any, *args: RealArray, block: Program) -> list[RealArray]:
    count = len(block.inputs)
    if any((result != result).any() for result in args[count:]):
        with _tracking() as tracker:
            tracker.note_result(evaluate(block, *args[:count]))
    return []


def _check_infer(*types: ArrayType, block: Program) -> list[ArrayType]:
    require_types("the operands of check_nans", types[: len(block.inputs)], block.input_types)
    return []


def _check_batch(batched: Flags, *args: Value, block: Program) -> list[Value]:
    mapped, _ = with_batch(batch_size(batched, args))(block, batched[: len(block.inputs)], ())
    return check_nans(*args, block=mapped)


# It takes the inputs of `block` and then its results. If those hold a NaN, it runs `block` again
# to find the cause.
check_nans: MultiResultPrimitive = MultiResultPrimitive(
    "check_nans",
    forward=_check_forward,
    infer=_check_infer,
    batch=_check_batch,
    takes_run_time_lengths=True,
    has_effects=True,
)


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Raise `NaNError` if a NaN that is made in this block reaches a result.

    The error gives the first operation that made it, forward or backward, and its source line. A
    NaN that is discarded, as by `np.where`, or that was in the inputs, is not blamed. Compiled
    functions run one operation at a time meanwhile.
    """
    if context.trace.staged:
        with _Copying() as trace:
            yield
        trace.add_check()
    else:
        with _tracking() as tracker, _Checking(tracker):
            yield
