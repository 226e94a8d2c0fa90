"""A branch on a traced condition: both arms are traced, and what they did becomes one `cond`."""

from __future__ import annotations

import contextlib
import dis
import sys
import traceback
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

import fnad.transforms.control  # noqa: F401  (It gives `cond` and `loop` their rules.)
from fnad.core.errors import FnadError, TracedValueError, for_want_of
from fnad.core.program import Program
from fnad.core.source import at_user_line, is_library_frame, user_source
from fnad.core.staging import StagingTrace, with_shared_captures
from fnad.core.tracing import context, resume
from fnad.core.traits import CHEAP
from fnad.core.types import INDEX, Value
from fnad.primitives import control
from fnad.primitives.logic import cast, where
from fnad.transforms.control.lanes import can_be_predicated, keeps_lanes_apart
from fnad.transforms.frontend.flow.building import Builder
from fnad.transforms.frontend.flow.effects import raise_at_run_time
from fnad.transforms.frontend.flow.freezing import Freezer, join_at
from fnad.transforms.frontend.flow.patterns import IRRELEVANT, Pattern, leaves_of
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.state.places import UNBOUND, Elements, Items, LocalVariable, Place
from fnad.transforms.frontend.state.session import REFUSALS, Region, Session, current_session

MOST_NESTED = 64
# An arm of no more cheap operations than this costs less to compute than to branch around.
_MOST_SPECULATED = 6


class Provisional(Region):
    """A region under a staging trace of its own, whose writes are undone when it is left."""

    is_provisional = True
    trace: StagingTrace

    def __init__(self, session: Session, name: str, variables: Sequence[Place]) -> None:
        if session.provisional_depth >= MOST_NESTED:
            problem = f"Traced branches and compiled loops are nested more than {MOST_NESTED} deep."
            cure = "If this is recursion that ends on a traced condition, write it as a loop."
            raise TracedValueError(at_user_line(problem, cure))
        StagingTrace(name).__enter__()
        super().__init__(session, name)
        self.born = {}
        # Rewritten code assigns to its own variables without telling anyone.
        self.journal = {place.key: (place, place.get()) for place in variables}
        # What the region left in each place that it changed.
        self.changes: dict[Hashable, tuple[Place, Any]] = {}
        self.is_open = True
        session.enter(self)

    def changed_places(self) -> list[Place]:
        return [place for place, old in self.journal.values() if not _is_unchanged(place, old)]

    def leave(self) -> None:
        if self.is_open:
            self.changes = {place.key: (place, place.get()) for place in self.changed_places()}
            self.undo()
            self.session.leave(self)
            context.trace, self.is_open = self.trace.parent, False
            for key, (place, _) in self.journal.items():
                if key not in self.changes:  # Setting it changed nothing, given what it holds now.
                    self.session.note_read(place)

    @contextlib.contextmanager
    def revisited(self) -> Iterator[None]:
        """A block in which all is again as it was when the region was left."""
        before = [(place, place.get()) for place, _ in self.changes.values()]
        for place, value in self.changes.values():
            place.set(value)
        self.session.enter(self)
        try:
            with resume(self.trace):
                yield
        finally:
            self.session.leave(self)
            for place, value in reversed(before):
                place.set(value)

    def discard(self) -> None:
        self.leave()
        self.trace.finished = True
        self.born, self.changes, self.journal = {}, {}, {}


def _is_unchanged(place: Place, old: Any) -> bool:
    now = place.get()
    if type(place) is Items:
        return len(now) == len(old) and all(a is b for a, b in zip(now, old))
    return bool(now.value is old.value if type(place) is Elements else now is old)


class Arm(Provisional):
    # The variables that will not be read after it. None if it raised, so that nothing will be.
    dead: Container[Hashable] | None = ()


class Fork:
    """It starts in the arm for a true `condition`. Go on by `switch` and `merge`, or by `fail`."""

    def __init__(self, session: Session, condition: Value, variables: Sequence[Place] = ()) -> None:
        self.session, self.condition, self._variables = session, condition, variables
        self._name = f"the branch at {user_source().place}, whose condition is traced"
        self._arms: list[Arm] = []
        # Whether the first arm ended in `return`, `break` or `continue`.
        self.has_jumped = False
        self._open_arm()

    @property
    def is_in_first_arm(self) -> bool:
        return len(self._arms) == 1

    def _open_arm(self) -> None:
        try:
            self._arms.append(Arm(self.session, self._name, self._variables))
        except TracedValueError as error:
            raise for_want_of(error, [self.condition]) from None

    def switch(self, dead: Container[Hashable] = ()) -> None:
        self._arms[-1].dead = dead
        self._arms[-1].leave()
        self._open_arm()

    def abandon(self, error: BaseException | None = None) -> None:
        for arm in reversed(self._arms):
            arm.discard()
        if error:
            for_want_of(error, [self.condition])

    def fail(self, error: Exception) -> None:
        """End here: the present arm raises `error`. If that is the first, there is no second."""
        try:
            raise_at_run_time(self.session, error, *_raising_site(error))
        except BaseException:
            self.abandon()
            raise
        self.merge(None)

    def merge(self, dead: Container[Hashable] | None = ()) -> None:
        self._arms[-1].dead = dead
        self._arms[-1].leave()
        try:
            self._merge([arm for arm in self._arms if arm.dead is not None])
        except Exception as error:
            raise for_want_of(error, [self.condition])  # noqa: B904
        finally:
            self.abandon()

    def _merge(self, arms: list[Arm]) -> None:
        changed = {key: place for arm in arms for key, (place, _) in arm.changes.items()}
        places = [
            p for key, p in changed.items() if not all(key in (arm.dead or ()) for arm in arms)
        ]
        for place in places:
            own = (arm.changes[place.key][0] for arm in arms if place.key in arm.changes)
            place.lines = tuple(dict.fromkeys(line for each in own for line in each.lines))
        frozen = [self._frozen(arm, places) for arm in self._arms]
        patterns = [join_at(p, found[0], found[-1]) for p, found in zip(places, zip(*frozen))]
        staged = []
        for arm, found in zip(self._arms, frozen):
            with resume(arm.trace):
                leaves = [x for pair in zip(found, patterns) for x in leaves_of(*pair)]
                staged.append(arm.trace.finish(leaves))
        staged += [(Program((), (), ()), [])] * (2 - len(staged))
        builder = Builder(self.session, _chosen(self.condition, staged))
        values = list(map(builder.place, places, patterns))
        for place, value in zip(places, values):
            self.session.write(place, value)
        builder.link()

    def _frozen(self, arm: Arm, places: list[Place]) -> list[Pattern]:
        if arm.dead is None or not places:
            return [IRRELEVANT] * len(places)
        with arm.revisited():
            freezer = Freezer(self.session, arm)
            for place in places:
                if place.key not in arm.changes:
                    arm.journal.pop(place.key, None)  # So that reading it counts as a read.
            return [IRRELEVANT if p.key in arm.dead else freezer.place(p) for p in places]


def _chosen(condition: Value, staged: list[tuple[Program, list[Value]]]) -> list[Value]:
    """The results of the first program if `condition` holds, and else those of the second."""
    if all(_can_be_speculated(program) for program, _ in staged):
        with np.errstate(all="ignore"):
            first, second = (program(*captured) for program, captured in staged)
        return [a if a is b else where(condition, a, b) for a, b in zip(first, second)]
    branches, captured = with_shared_captures(staged[::-1])
    return control.cond(cast(condition, INDEX), *captured, branches=branches)


def _can_be_speculated(program: Program) -> bool:
    """Whether it is cheap, and harmless on any values: to the derivative too, through masks."""
    if len(program.nodes) > _MOST_SPECULATED or any(var.type.shape for var in program.outputs):
        return False
    return all(
        node.primitive.cost <= CHEAP
        and not (node.may_raise or node.has_effects or any(v.type.shape for v in node.inputs))
        and can_be_predicated(node)
        and keeps_lanes_apart(node)
        for node in program.nodes
    )


def _raising_site(error: BaseException) -> tuple[FrameType, int]:
    """The innermost frame of the user's that an exception came through, and its line."""
    callers = reversed(list(traceback.walk_stack(sys._getframe())))
    frames = [*callers, *traceback.walk_tb(error.__traceback__)]
    return next((each for each in reversed(frames) if not is_library_frame(each[0])), frames[-1])


def is_raised_by_user(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry is None or is_library_frame(entry.tb_frame):
        return False
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


def can_wait_for_run_time(session: Session, error: BaseException | None) -> bool:
    """Whether the plain run would raise `error` too, if it came this way.

    In a loop that could be unrolled, the cause may only be that its variables are traced. There the
    error counts only if the user's own `raise` or `assert` made it.
    """
    if not isinstance(error, Exception) or isinstance(
        error, (*REFUSALS, RecursionError, MemoryError)
    ):
        return False
    return not session.is_in_optional_loop or is_raised_by_user(error)


def branch(condition: Value, *arms: Callable[[], Any], origin: Place | None = None) -> Any:
    """What the first of two functions gives if `condition` holds, and else the second."""
    session, result = current_session(), LocalVariable(None, str(origin or "this expression"))
    result.lines = origin.lines if origin else (user_source(),)
    session.note_birth(result.owner)
    fork = Fork(session, condition, [result])
    for arm in arms:
        try:
            result.set(arm())
        except BaseException as error:
            is_certain = isinstance(error, OptionError)
            error = error.__cause__ if isinstance(error, OptionError) and error.__cause__ else error
            if not (is_certain or can_wait_for_run_time(session, error)):
                fork.abandon(error)
                raise
            assert isinstance(error, Exception)
            was_first = fork.is_in_first_arm
            fork.fail(error)
            if not was_first:
                return result.get()
        else:
            (fork.switch if fork.is_in_first_arm else fork.merge)()
            continue
        try:
            return arms[1]()
        except OptionError as failure:
            raise failure.__cause__ from None  # type: ignore[misc]
    return result.get()


class OptionError(Exception):
    """Its cause came of using None, or a variable that is not set, as the plain run would too."""


def for_each_option(choice: Choice, use: Callable[[Any], Any], start: int = 0) -> Any:
    """`use(option)`, for the option that is chosen at run time."""

    def this() -> Any:
        option = choice.options[start]
        try:
            if option is UNBOUND:
                error = choice.place.missing()
                error.add_note(
                    "".join(["It is set only by", *map("\n  {}".format, choice.place.lines)])
                )
                raise error
            return use(option)
        except Exception as error:
            if (option is UNBOUND or option is None) and not isinstance(error, FnadError):
                raise OptionError from error
            raise

    if start < len(choice.options) - 1:
        rest = lambda: for_each_option(choice, use, start + 1)
        return branch(choice.index == start, this, rest, origin=choice.place)
    return this()
