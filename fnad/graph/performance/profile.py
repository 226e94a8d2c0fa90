"""`graph.profile(*args)`: where the time of a compiled graph goes."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fnad.backends.compiler.plan_ir import Repeat, Step, walk
from fnad.backends.placement import common_device, own_constants_move
from fnad.backends.protocol import Device
from fnad.backends.registry import CPU, is_on_device
from fnad.core.backend import Kernels
from fnad.core.errors import ArgumentError, MasksNeeded
from fnad.core.observing import OBSERVERS
from fnad.core.primitive import Primitive
from fnad.core.program import Node, Program
from fnad.core.source import Source
from fnad.core.tracing import EVAL, Params, Tracer, resume
from fnad.core.types import Value
from fnad.drawing.diagram import printable
from fnad.graph.performance import tables
from fnad.graph.performance.costs import shortest_time
from fnad.graph.performance.plan import NAME_HEADINGS, GraphPlan, PlanStep, name_cells, source_cell
from fnad.graph.performance.tables import Bar, Cell, Report, Table, counted, in_bytes, in_seconds
from fnad.primitives.masked_programs import masked

_SECONDS_OF_REPEATS = 0.1
# Uncompiled execution is stopped after this long, or this many times the compiled time.
_LEAST_PATIENCE_SECONDS, _PATIENCE = 2.0, 20
# The steps of a loop are timed one by one only if each has this much work, on average. With less,
# the clock would be most of what is measured, and would force values out of their registers.
_LEAST_TIMED_WORK = 4000


@dataclass(frozen=True)
class StepProfile:
    """What a step of the plan took in one call of the graph, over all of its `runs`.

    A loop's `seconds` include those of its steps. If those are too short to time, they have no
    profiles of their own, and the loop's `step` has their operations and source lines.
    """

    step: PlanStep
    runs: int
    seconds: float
    bytes: int

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.step.sources


class Profile(Report):
    """Measurements of one call. Each time is from the quickest of several calls.

    `total_seconds` is of the code that jit runs, with no clock in it. `uncompiled_seconds` is of
    the same operations run one by one in NumPy or CuPy; unless `uncompiled_finished`, that was
    stopped early, and it and `speedup` are lower bounds.
    """

    def __init__(self, name: str, program: Program, values: Sequence[Value]) -> None:
        if any(isinstance(value, Tracer) for value in values):
            raise ArgumentError("graph.profile needs real arrays. Call it outside any transform.")
        device = common_device(values) if any(map(is_on_device, values)) else CPU
        self._name, self.plan = name, GraphPlan(name, program, kind=device.backend.kind)
        with resume(EVAL), device.selected(), own_constants_move():
            arrays = [self.plan._code.operand(value, device) for value in values]
            try:
                self.steps, self.total_seconds = _time_compiled(self.plan, arrays, device)
            except MasksNeeded:
                self.plan = GraphPlan(name, masked(program)[0], kind=device.backend.kind)
                self.steps, self.total_seconds = _time_compiled(self.plan, arrays, device)
            patience = max(_LEAST_PATIENCE_SECONDS, _PATIENCE * self.total_seconds)
            measured = _time_uncompiled(_to_its_end(program, arrays, device), patience)
        self.uncompiled_seconds, self.uncompiled_finished = measured

    @property
    def speedup(self) -> float:
        """How many times faster the compiled graph is than its operations one by one."""
        return self.uncompiled_seconds / self.total_seconds

    @property
    def total_bytes(self) -> int:
        """What the steps read and write, added up."""
        return sum(row.bytes for row in self._innermost)

    @property
    def _innermost(self) -> list[StepProfile]:
        depths = [*(row.step.depth for row in self.steps[1:]), 0]
        return [row for row, depth in zip(self.steps, depths) if depth <= row.step.depth]

    def _parts(self, most_rows: int | None) -> Iterator[str | Table]:
        bound = "" if self.uncompiled_finished else "over "
        yield (
            f"Profile of {printable(self._name)}: {in_seconds(self.total_seconds)} a call,"
            f" {counted(len(self.plan.steps), 'step')}, {in_bytes(self.total_bytes)} read and"
            f" written. Uncompiled it takes {bound}{in_seconds(self.uncompiled_seconds)}: a"
            f" speed-up of {bound}{self.speedup:,.1f}x."
        )
        whole = sum(row.seconds for row in self.steps if not row.step.depth) or math.inf
        slowest = sorted(self.steps, key=lambda row: -row.seconds)[:most_rows]
        rows = [_cells(row, whole) for row in sorted(slowest, key=lambda row: row.step.number)]
        headings = [*NAME_HEADINGS, ">runs", ">bytes", ">time", ">share", "", "source"]
        if rows:
            yield Table(headings, rows, len(self.steps) - len(rows))


def _cells(row: StepProfile, whole: float) -> list[Cell]:
    colours = {"numpy": tables.ORANGE, "loop": tables.VIOLET, "branch": tables.VIOLET}
    share = min(row.seconds / whole, 1)
    return [
        *name_cells(row.step),
        f"{row.runs:,}",
        in_bytes(row.bytes),
        in_seconds(row.seconds),
        f"{share:.0%}",
        Bar(0, share, colours.get(row.step.kind, tables.BLUE)),
        source_cell(row.step),
    ]


def _to_its_end(
    function: Callable[..., object], arrays: Sequence[Value], device: Device
) -> Callable[[], object]:
    """A call that returns only when the device has done the work."""
    return lambda: (function(*arrays), device.synchronize())


def _time_compiled(
    plan: GraphPlan, arrays: Sequence[Value], device: Device
) -> tuple[tuple[StepProfile, ...], float]:
    """Times the steps and a whole call. They alternate, so that other load affects both alike."""
    outermost = [step for step, described in plan._described.items() if not described.depth]
    timed = dict(_worth_timing(outermost, plan._described))
    *executables, take_times = plan._code.executables(list(timed), device)
    plain, clocked = (_to_its_end(each, arrays, device) for each in executables)
    quickest: dict[Step, tuple[int, float]] = {}
    clocked_seconds = plain_seconds = math.inf

    def call_both() -> None:
        nonlocal quickest, clocked_seconds, plain_seconds
        seconds, taken = shortest_time(clocked, 0), take_times()
        if seconds < clocked_seconds:
            quickest, clocked_seconds = taken, seconds
        plain_seconds = min(plain_seconds, shortest_time(plain, 0))

    call_both()
    shortest_time(call_both, 2 * _SECONDS_OF_REPEATS)
    rows = tuple(
        StepProfile(timed[step], runs, seconds, runs * timed[step].bytes)
        for step, (runs, seconds) in quickest.items()
    )
    return rows, plain_seconds


def _worth_timing(
    steps: Sequence[Step], described: dict[Step, PlanStep]
) -> Iterator[tuple[Step, PlanStep]]:
    for step in steps:
        inner = [each for block in step.blocks for each in block]
        parts = [described[each] for each in walk([step])]
        is_light = sum(each.work for each in inner) < _LEAST_TIMED_WORK * len(inner)
        if isinstance(step, Repeat) and is_light and all(part.kind != "numpy" for part in parts):
            operations = tuple(name for part in parts for name in part.operations)
            sources = tuple(sorted({source for part in parts for source in part.sources}))
            yield step, replace(parts[0], operations=operations, sources=sources)
        else:
            yield step, parts[0]
            yield from _worth_timing(inner, described)


class _OutOfTimeError(Exception):
    pass


class _Uncompiled:
    """An observer that interprets loops and calls, which would be compiled even outside jit."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline

    def run(
        self, kernels: Kernels, primitive: Primitive, args: Sequence[Value], params: Params
    ) -> Any:
        if time.perf_counter() > self._deadline:
            raise _OutOfTimeError
        if primitive.inlines:
            return params["program"](*args)
        if params and any(Node(primitive, (), params, ()).subprograms()):
            return primitive.forward(kernels.xp, *args, **params)
        return kernels[primitive](*args, **params)

    def step(self, name: str, function: Callable[[], Any], inputs: Any) -> Any:
        return function()


def _time_uncompiled(call: Callable[[], object], patience: float) -> tuple[float, bool]:
    """The seconds, and whether a call finished within `patience`."""
    thread, start = threading.get_ident(), time.perf_counter()
    outer, OBSERVERS[thread] = OBSERVERS.get(thread), _Uncompiled(start + patience)
    best = math.inf
    try:
        with np.errstate(all="ignore"):
            # The first call may import a library, so it counts only if no other finishes.
            best = shortest_time(call, 0)
            return shortest_time(call, _SECONDS_OF_REPEATS), True
    except _OutOfTimeError:
        return min(best, time.perf_counter() - start), best < math.inf
    finally:
        del OBSERVERS[thread]
        if outer:
            OBSERVERS[thread] = outer
