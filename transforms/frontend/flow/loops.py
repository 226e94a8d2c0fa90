"""`for` and `while`: each step runs in Python, until the rest can be compiled as one loop.

The first try is before the first step. If it fails, that step may have been special, as when it
gives a variable its type. So the step is *peeled*, that is, run in Python, and the next is tried.
After a few failures the loop is unrolled, or if its length is traced, the failure is raised.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from fnad.core.errors import FnadError, TracedValueError, for_want_of
from fnad.core.source import Source, user_source
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Tracer, running_traces
from fnad.core.types import BOOL
from fnad.numpy.handles.array import WEAK
from fnad.numpy.handles.convert import handle, read
from fnad.primitives.control import ENDLESS
from fnad.primitives.integers import Integer, folded, select
from fnad.primitives.logic import cast
from fnad.transforms.frontend.flow.compiled_loop import CompiledLoop
from fnad.transforms.frontend.flow.frames import PythonFrame, Suite
from fnad.transforms.frontend.flow.sequences import Indexed
from fnad.transforms.frontend.rewriting.names import LoopLiveness, Names
from fnad.transforms.frontend.state.bets import Bet, LoopReport, Stake

MOST_UNROLLED_STEPS = 1_000_000
# Unrolling takes about a millisecond for each operation. Beyond this many, the user is told.
_MOST_OPERATIONS_IN_SILENCE = 5_000
_MOST_SHORT_STEPS = 4
_MOST_TRIES = 3
# A loop that has failed so often is not tried again where it has at most this many steps.
_MOST_STEPS_NOT_RETRIED = 64


class LoopStatement(Suite):
    """Rewritten code iterates over it, and runs the user's body for each thing that it yields."""

    def __init__(self, frame: PythonFrame, line: int, live: tuple[Names, ...]) -> None:
        self._liveness = liveness = LoopLiveness(*live)
        super().__init__(frame, liveness.after)
        self._session, self._source = frame.session, Source(frame.file, line)
        # The user is told of a loop inside `sum`, or inside SciPy, by the line that calls it.
        self._line = user_source()
        self._broke = frame.new_flag("`break`", liveness.after)
        self._continued = frame.new_flag("`continue`", liveness.between_steps)
        self._ended = frame.new_flag("the end of the loop", liveness.at_else)
        # The forks beyond this many belong to the present step.
        self._step_depth = self.depth
        self._compiling: CompiledLoop | None = None
        self._error: Exception | None = None
        self._tries, self._reason = 0, ""
        self._was_required = self._is_exhausted = False

    # What a kind of loop must say.

    def _remaining(self, step: int) -> Integer | None:
        """At most how many steps are left, or None if they cannot be compiled."""
        raise NotImplementedError

    def _item(self, position: Integer) -> Iterator[Any]:
        """What to yield for the body to run, if there is such a step."""
        raise NotImplementedError

    def _test(self) -> Iterator[Any]:
        """What to yield for the condition to be tested."""
        return iter(())

    # What rewritten code calls.

    def breaks(self) -> None:
        self._broke.set(True)

    def continues(self) -> None:
        self._continued.set(True)

    def absorbs(self) -> bool:
        return self._absorb(sys.exception())

    def _absorb(self, error: BaseException | None) -> bool:
        try:
            if self.frame.absorb(self._step_depth if self._compiling else self.depth, error):
                return True
        except Exception as later:
            if not self._compiling:
                raise
            error = later
        if self._compiling and isinstance(error, Exception):
            self._error = error
            return True
        self._stop_compiling()
        self._drop_flags()
        return False

    def end(self) -> None:
        super().end()
        self._drop_flags()

    def _drop_flags(self) -> None:
        own = self._broke, self._continued, self._ended
        self.frame.flags = [flag for flag in self.frame.flags if flag not in own]

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._steps()
        except Exception as error:
            if not self._absorb(error):
                raise
        try:
            self.frame.close(self.depth, self._liveness.at_else)
        except Exception:
            self._drop_flags()
            raise
        self._ended.set(False)

    # The steps.

    def _steps(self) -> Iterator[Any]:
        frame, step = self.frame, 0
        staging = (trace for trace in running_traces() if isinstance(trace, StagingTrace))
        nodes = getattr(next(staging, None), "nodes", ()) if self._session.bets else ()
        first_node = len(nodes)
        yield from self._tested()
        while not (frame.has_jumped or self._is_exhausted):
            remaining = self._remaining(step)
            if type(remaining) is int and remaining <= 0:
                break
            if self._is_worth_compiling(remaining, step) and (
                yield from self._compiled(step, remaining)
            ):
                return
            if isinstance(remaining, Tracer):
                self._ended.set(handle(cast(remaining <= 0, BOOL), WEAK))
            frame.proceeds()
            self._step_depth = len(frame.forks)
            yield from self._whole_step(step)
            if not self._was_required:  # Else the next try goes on in this arm, with its types.
                frame.close(self.depth, self._liveness.between_steps)
            step += 1
            if len(nodes) > first_node:
                self._report_unrolling(step, len(nodes) - first_node)

    def _whole_step(self, position: Integer) -> Iterator[Any]:
        yield from self._item(position)
        if self._error is None or not self._compiling:
            self.frame.close(self._step_depth, self._liveness.between_steps)
            self._continued.set(False)
            yield from self._tested()

    def _tested(self) -> Iterator[Any]:
        depth = len(self.frame.forks)
        yield from self._test()
        self.frame.close(depth, self._liveness.between_steps)

    def _is_worth_compiling(self, remaining: Integer | None, step: int) -> bool:
        if remaining is None:
            self._reason = "it goes over Python objects"
            return False
        is_endless = type(remaining) is int and remaining > ENDLESS // 2
        if isinstance(remaining, Tracer) or (is_endless and self.frame.traced_flags):
            self._tries, self._was_required = self._tries * self._was_required, True
            return True
        bets = self._session.bets
        failures, reason = self._session.failures.get(self._source, (0, ""))
        if not (bets or self.frame.traced_flags) or self._tries >= _MOST_TRIES:
            return False
        if remaining <= _MOST_SHORT_STEPS:
            self._reason = self._reason or "it is short"
        elif failures >= _MOST_TRIES and (is_endless or remaining <= _MOST_STEPS_NOT_RETRIED):
            self._reason = reason
        else:
            return True
        return False

    def _compiled(self, step: int, remaining: Integer) -> Generator[Any, None, bool]:
        """Try to compile the steps from `step` on. Gives whether that worked."""
        frame, session, bets = self.frame, self._session, self._session.bets
        bet, jumped = Bet(Stake.LOOP, (self._source, self._tries)), frame.jump_condition()
        count = remaining if jumped is None else select(jumped, np.int64(0), remaining)
        self._tries += 1
        try:
            if bets and bet in bets.lost and self._tries < _MOST_TRIES + (not self._was_required):
                raise TracedValueError("what follows it needs the very arrays that it changes.")
            self._step_depth = len(frame.forks)
            loop = CompiledLoop(
                frame, self._source, self._liveness, count, is_optional=not self._was_required
            )
            self._compiling, frame.compiling = loop, frame.compiling + 1
            yield from self._passes(loop, step)
            loop.apply()
        except Exception as error:
            self._stop_compiling()
            self._failed(error, [remaining, jumped])
            return False
        self._stop_compiling()
        session.failures.pop(self._source, None)
        if bets:
            bets.loops[self._line, self._source] = LoopReport(self._line, True)
            bets.made.update([bet] if loop.is_less_exact else ())
        return True

    def _passes(self, loop: CompiledLoop, step: int) -> Iterator[Any]:
        while True:
            self._error = None
            try:
                yield from self._whole_step(folded(loop.begin_pass() + step))
                if self._error:
                    raise self._error
                if loop.end_pass(may_peel=self._tries == 1):
                    return
            except Exception as error:
                self.frame.unwind(self._step_depth, error)
                if not loop.can_try_again():
                    raise

    def _stop_compiling(self) -> None:
        if self._compiling:
            self._compiling.discard()
            self.frame.compiling -= 1
        self._compiling = self._error = None

    def _failed(self, error: Exception, lengths: list[Any]) -> None:
        session = self._session
        cause = " ".join(word for line in str(error).split("\n")[:2] for word in line.split())
        self._reason = cause if isinstance(error, FnadError) else f"{type(error).__name__}: {cause}"
        failures, _ = session.failures.get(self._source, (0, ""))
        session.failures[self._source] = failures + 1, self._reason
        if self._was_required:
            if session.bets:
                session.bets.prefer_known(lengths)
            if self._tries >= _MOST_TRIES:
                raise for_want_of(error, lengths)

    def _report_unrolling(self, steps: int, operations: int) -> None:
        bets = self._session.bets
        assert bets
        bets.loops[self._line, self._source] = LoopReport(self._line, False, self._reason)
        about = f"The loop at {self._line.place} is being unrolled. The reason: {self._reason}"
        if steps > MOST_UNROLLED_STEPS:
            raise TracedValueError(f"{about}\nThat is limited to {MOST_UNROLLED_STEPS:,} steps.")
        if operations > _MOST_OPERATIONS_IN_SILENCE and self._line not in bets.warned:
            bets.warned.add(self._line)
            message = (
                f"{about}\nIt has {operations:,} operations so far, so the first call is slow."
            )
            warnings.warn_explicit(message, RuntimeWarning, *self._line)


class WhileStatement(LoopStatement):
    """It yields True for the body, and False for the test."""

    def tests(self, holds: Any) -> None:
        self._ended.set(not holds if type(holds) is bool else handle(~read(holds), WEAK))

    def _remaining(self, step: int) -> Integer:
        return ENDLESS

    def _item(self, position: Integer) -> Iterator[Any]:
        yield True

    def _test(self) -> Iterator[Any]:
        if self.frame.proceeds():
            yield False


class IterationStatement(LoopStatement):
    """A `for` loop over a sequence, or else over an iterator, which cannot be compiled."""

    def __init__(
        self, frame: PythonFrame, line: int, live: tuple[Names, ...], items: Indexed | Iterator[Any]
    ) -> None:
        super().__init__(frame, line, live)
        self._items = items

    def _remaining(self, step: int) -> Integer | None:
        return folded(self._items.length() - step) if isinstance(self._items, Indexed) else None

    def _item(self, position: Integer) -> Iterator[Any]:
        if isinstance(self._items, Indexed):
            yield self._items.item(position)
        elif (item := next(self._items, self)) is not self:
            yield item
        else:
            self._is_exhausted = True
