"""The choices that `jit` makes while tracing which usually pay, and which it can take back.

It traces an integer argument, for example, so that new values need no new trace. If the function
then uses it as a size, that *bet* is lost, and the function is traced again with the integer known.
The result is the same whichever way a bet goes. Only the speed differs.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fnad.core.errors import MutationError, TracedValueError, for_want_of, wanted_by
from fnad.core.program import Var
from fnad.core.source import Source, at_user_line
from fnad.core.staging import StagedTracer
from fnad.core.tracing import Tracer, without_derivatives
from fnad.transforms.frontend.state.generators import set_state


class Stake(enum.IntEnum):
    """What is bet on. If an error does not show which is to blame, they go in this order."""

    LOOP = enum.auto()  # that a loop's results will serve, though it leaves them less exact
    REFERENCE = enum.auto()  # that a large outside array can be an input
    OBJECT = enum.auto()  # that the numbers in an object argument can be inputs
    DRAW = enum.auto()  # that random numbers can be drawn at run time
    STATE = enum.auto()  # that what the function reads and then changes can be an input
    INTEGER = enum.auto()  # that an integer argument can be an input


class Bet(NamedTuple):
    stake: Stake
    which: Hashable = None


class LoopReport(NamedTuple):
    """What became of one of the user's loops. `reason` says why, if it was unrolled."""

    source: Source
    is_compiled: bool
    reason: str = ""


@dataclass
class Bets:
    """Those of one attempt to trace a function."""

    # Whether the program will be run with its effects, as `jit` does, and not only looked at.
    has_effects: bool
    # The next three are handed on from each attempt to the next.
    lost: set[Bet]
    # The bets that were given up with no evidence against them, and the error that led to each.
    guesses: dict[Bet, str] = field(default_factory=dict)
    # The loops that the user has been warned of.
    warned: set[Source] = field(default_factory=set)
    made: set[Bet] = field(default_factory=set)
    # The variables that are traced only because of a bet.
    variables: dict[Var, Bet] = field(default_factory=dict)
    # By the user's line, and the loop's own.
    loops: dict[tuple[Source, Source], LoopReport] = field(default_factory=dict)
    # The generators that were drawn from while tracing, by id, each with its state before that.
    drawn: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    # What to warn of if this attempt is the last.
    warnings: dict[Source, str] = field(default_factory=dict)

    def next_attempt(self) -> Bets:
        """Take back this attempt's draws, and start afresh."""
        for generator, state in self.drawn.values():
            set_state(generator, state)
        return Bets(self.has_effects, self.lost, self.guesses, self.warned)

    def make(self, bet: Bet, values: Iterable[Any] = ()) -> None:
        self.made.add(bet)
        self.variables.update((x.var, bet) for x in values if type(x) is StagedTracer)

    @property
    def may_unroll(self) -> bool:
        """Whether another attempt could unroll a loop whose results are less exact."""
        return any(bet.stake is Stake.LOOP for bet in self.made - self.lost)

    def behind(self, value: Any) -> set[Bet]:
        """The bets without which `value` would be known. Empty, if that would not be enough."""
        found, seen, pending = set(), set(), [value]
        while pending:
            if not isinstance(x := without_derivatives(pending.pop()), Tracer):
                continue
            if type(x) is not StagedTracer:
                return set()
            if x.var in seen:
                continue
            seen.add(x.var)
            if bet := self.variables.get(x.var):
                found.add(bet)
            elif node := x.trace.maker(x.var):
                pending += map(x.trace.value, node.inputs)
            elif getattr(outer := x.trace.value(x.var), "var", None) is not x.var:
                pending.append(outer)
            else:
                return set()
        return found

    def prefer_known(self, values: Iterable[Any], stakes: Iterable[Stake] = Stake) -> None:
        """Start again with one of `values` known, if losing bets on `stakes` would do that."""
        for value in values:
            if (bets := self.behind(value)) and {bet.stake for bet in bets} <= {*stakes}:
                message = at_user_line("This is better done with a known value.", "")
                raise for_want_of(TracedValueError(message), [value])

    def blame(self, error: Exception, suspects: Iterable[Any]) -> bool:
        """Lose the bets that may have caused `error`, and say whether there were any."""
        for value in (*wanted_by(error), *suspects):
            if bets := self.behind(value) - self.lost:
                # These may have caused the earlier errors too, so the guesses get another chance.
                self.lost -= {bet for bet in self.guesses if bet.stake is not Stake.LOOP}
                self.lost |= bets
                self.guesses.clear()
                return True
        stakes = {bet.stake for bet in self.made - self.lost} - {Stake.INTEGER}
        if not isinstance(error, MutationError | TracedValueError):
            stakes.discard(Stake.LOOP)  # Unrolling a long loop for nothing would take a long time.
        guessed = {bet for bet in self.made if stakes and bet.stake is min(stakes)}
        self.lost |= guessed
        self.guesses |= dict.fromkeys(guessed, str(error))
        first = next(iter(self.guesses.values()), str(error))
        if not guessed and first != str(error):  # That may be the real one, and this its sequel.
            error.add_note(f"Traced in another way, it failed with:\n{first}")
        return bool(guessed)
