"""`incremental`: runs only the part of a function that its changed arguments reach."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fnad.backends import execution
from fnad.backends.placement import copied
from fnad.core.program import Constant, Program, Var
from fnad.core.tracing import EVAL, context
from fnad.core.trees import Tree
from fnad.core.types import RealArray
from fnad.graph.segments import EFFECTS, Segment, fingerprints, split_into_segments
from fnad.graph.tidying import tidied
from fnad.numpy.handles.plain import same_bits
from fnad.primitives.masked_programs import marks_derivatives, masked
from fnad.transforms.boundary import Function, Transformed, outgoing, require_callable
from fnad.transforms.jit.jitted import Jitted, jit
from fnad.transforms.tracebacks import entry_point

# A segment with fewer operations is interpreted: fusing so few would not repay compiling them.
_FEWEST_COMPILED = 4


@dataclass(frozen=True)
class Stats:
    """The last call: operations run and not run, the time it took, and the memory now held."""

    executed: int = 0
    reused: int = 0
    seconds: float = 0.0
    cached_bytes: int = 0

    @property
    def hit_rate(self) -> float:
        """The share of the operations that were reused."""
        return self.reused / max(self.executed + self.reused, 1)


class _Schedule:
    def __init__(self, traced: Program) -> None:
        self.program = tidied(masked(traced)[0] if marks_derivatives(traced) else traced)
        self.segments = split_into_segments(self.program)
        self.fingerprints = fingerprints(self.program)


class Incremental(Transformed):
    """A function made by `incremental`. `stats` describes its last call."""

    def __init__(self, fun: Function, jitted: Jitted, remake: Function) -> None:
        super().__init__(fun, fun, remake)
        self._jitted, self._lock = jitted, threading.RLock()
        self.clear()

    def clear(self) -> None:
        """Forget all results, so that the next call runs everything."""
        with self._lock:
            self._inputs: dict[int, RealArray] = {}
            self._results: dict[bytes, RealArray] = {}
            self.stats = Stats()

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        if context.trace is not EVAL:
            return self._jitted(*args, **kwargs)
        with self._lock:
            start = time.perf_counter()
            entry, everything, values = self._jitted._entry(self._jitted._mark_static(args, kwargs))
            staged = entry.staged
            if _Schedule not in staged.program.derived:
                staged.program.derived[_Schedule] = _Schedule(staged.program)
            schedule = staged.program.derived[_Schedule]
            outs, executed = self._update(schedule, [*staged.captured, *values])
            result = staged.concluded(everything, outgoing(outs, held=outs))
            held = sum(value.nbytes for value in (*self._inputs.values(), *self._results.values()))
            reused = len(schedule.program.nodes) - executed
            self.stats = Stats(executed, reused, time.perf_counter() - start, held)
            return result

    def _update(self, schedule: _Schedule, values: list[RealArray]) -> tuple[list[RealArray], int]:
        """The outputs, and how many operations ran. If one raises, the cache stays as it was."""
        inputs, changed = {}, {EFFECTS}
        for position, value in enumerate(values):
            kept = self._inputs.get(position)
            if type(kept) is not type(value) or not same_bits(kept, value):
                kept = copied(value)
                changed.add(position)
            inputs[position] = kept
        known: dict[Var, RealArray] = dict(zip(schedule.program.inputs, inputs.values()))
        results: dict[bytes, RealArray] = {}
        executed = 0
        for segment in schedule.segments:
            keys = [schedule.fingerprints[var] for var in segment.program.outputs]
            if changed.isdisjoint(segment.sources) and all(key in self._results for key in keys):
                outs = [self._results[key] for key in keys]
            else:
                outs = _run(segment, [known[var] for var in segment.program.inputs])
                executed += len(segment.program.nodes)
            known.update(zip(segment.program.outputs, outs))
            results.update(zip(keys, outs))
        self._inputs, self._results = inputs, results
        outputs = schedule.program.outputs
        return [var.value if isinstance(var, Constant) else known[var] for var in outputs], executed


def _run(segment: Segment, args: list[RealArray]) -> list[RealArray]:
    if len(segment.program.nodes) < _FEWEST_COMPILED:
        return segment.program(*args)
    return execution.run(segment.program, *args)


def incremental(
    fun: Function,
    *,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Incremental:
    """Make `fun` keep its intermediate results, and redo only what changed arguments reach.

    Arguments are compared by content with those of the last call, so edits in place count.
    `fun` is traced as by `jit`, whose static arguments these are. The result has `clear()`, and
    `stats` with `executed`, `reused`, `hit_rate`, `seconds` and `cached_bytes` for the last call.
    """
    require_callable(fun, "incremental")
    static: Any = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    return Incremental(fun, jit(fun, **static), functools.partial(incremental, fun, **static))
