"""Native code that times its own steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fnad.backends.compiler.plan_ir import Step
from fnad.backends.llvm.builder import IRFunction, IRModule
from fnad.backends.llvm.runtime.system import nanoseconds
from fnad.backends.llvm.symbols import ArrayData


class Stopwatch:
    """Adds up the runs and the time of `steps`. Give `around_step` to the executable."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._rows = {step: row for row, step in enumerate(steps)}
        # For each step its runs, its nanoseconds, and the clock's own overhead in nanoseconds.
        self._totals = np.zeros((len(steps), 3), np.int64)

    @contextmanager
    def around_step(self, function: IRFunction, step: Step) -> Iterator[None]:
        if step not in self._rows:
            yield
            return
        clock, record = _routines(function.module)
        before, start = (function.call("i64", clock, attributes="noinline") for _ in range(2))
        yield
        stop = function.call("i64", clock, attributes="noinline")
        row = function.symbol(ArrayData(self._totals[self._rows[step]]))
        function.call("void", record, row, stop - start, start - before, attributes="noinline")

    def take(self) -> dict[Step, tuple[int, float]]:
        """The runs and seconds of each step since the last time, less what the clock took."""
        totals = dict(zip(self._rows, self._totals.tolist()))
        self._totals[...] = 0

        def clock_within(step: Step) -> int:
            inner = [s for block in step.blocks for s in block if s in totals]
            return sum(3 * totals[s][2] + clock_within(s) for s in inner)

        return {
            step: (runs, max(elapsed - clock - clock_within(step), 0) / 1e9)
            for step, (runs, elapsed, clock) in totals.items()
        }


def _routines(module: IRModule) -> tuple[str, str]:
    """`clock()`, and `record(row, elapsed, overhead)`. Inlined, they would slow compilation."""
    clock, record = module.function("i64", []), module.function("void", ["ptr", "i64", "i64"])
    row, *times = record.parameters
    for column, amount in enumerate([record.constant("i64", 1), *times]):
        total = row.offset("i64", column)
        total.store(total.load("i64") + amount)
    return module.share("clock", clock, nanoseconds(clock)), module.share("record", record)
