"""One running call of a rewritten function, and the statements that branch in it.

A jump sets a *flag*, which is a variable like any other. So after `if x > 0: return y` the flag for
`return` is traced, and the rest of the function becomes the second arm of a branch on it.
"""

from __future__ import annotations

import functools
import importlib.util
import operator
import sys
from collections.abc import Hashable
from types import FunctionType
from typing import Any

from fnad.core.errors import TracedValueError
from fnad.core.source import Source, at_user_line
from fnad.core.staging import StagingTrace
from fnad.core.tracing import running_traces
from fnad.core.types import Value
from fnad.numpy.handles.convert import read
from fnad.transforms.frontend.flow.forks import Fork, can_wait_for_run_time
from fnad.transforms.frontend.rewriting.names import Names
from fnad.transforms.frontend.state.places import UNBOUND, Item, LocalVariable, Place
from fnad.transforms.frontend.state.session import current_session

NOTHING: Names = frozenset()
_RESULT = "the function's result"


class Flag(LocalVariable):
    """Whether a jump has been taken. If so, only the variables in `live` will be read."""

    def __init__(self, name: str, live: Names) -> None:
        super().__init__(None, name)
        self.live = live
        self.set(False)


class PythonFrame:
    # How many of its loops are being compiled.
    compiling = 0

    def __init__(self, cells: FunctionType, own: tuple[tuple[Any, ...], ...]) -> None:
        """`cells` closes over all the variables. `own` has each local's name and its lines."""
        self.session = current_session()
        self._cells = dict(zip(cells.__code__.co_freevars, cells.__closure__ or ()))
        self._globals, self._own = cells.__globals__, own
        self.forks: list[Fork] = []
        self.file = cells.__code__.co_filename
        for name, *_ in own:
            self.session.note_birth(self._cells[name])

    # Reads from outside.

    def load(self, name: str, value: Any) -> Any:
        """`value`, which the function has read from a global or a closure."""
        if reads := self.session.reads:
            if (cell := self._cells.get(name)) is None:
                reads.outside[id(self._globals)] = self._globals
            self.session.note_read(
                Item(self._globals, name) if cell is None else LocalVariable(cell, name)
            )
        return value

    def imported(self, module: str, *names: str) -> None:
        if reads := self.session.reads:
            found = vars(
                sys.modules[importlib.util.resolve_name(module, self._globals.get("__package__"))]
            )
            reads.outside[id(found)] = found
            for name in names:
                self.session.note_read(Item(found, name))

    # Jumps.

    def begin(self, always_live: Names) -> None:
        """Start a function that has branches or loops."""
        self.flags: list[Flag] = []
        self._result = LocalVariable(None, _RESULT)
        self.session.note_birth(self._result.owner)
        self.returned = self.new_flag("`return`", always_live | {_RESULT})

    def new_flag(self, name: str, live: Names) -> Flag:
        self.flags.append(flag := Flag(name, live))
        self.session.note_birth(flag.owner)
        return flag

    @functools.cached_property
    def _locals(self) -> list[Place]:
        found: list[Place] = [self._result]
        for name, *lines in self._own:
            found.append(LocalVariable(self._cells[name], name))
            found[-1].lines = tuple(Source(self.file, line) for line in lines)
        return found

    @property
    def variables(self) -> list[Place]:
        return [*self._locals, *self.flags]

    @property
    def has_jumped(self) -> bool:
        return any(flag.get() is True for flag in self.flags)

    @property
    def traced_flags(self) -> list[Flag]:
        return [flag for flag in self.flags if type(flag.get()) is not bool]

    def jump_condition(self) -> Value | None:
        """Whether some jump has been taken, if that is traced."""
        values = [read(flag.get()) for flag in self.traced_flags]
        return functools.reduce(operator.or_, values) if values else None

    def dead(self, live: Names) -> set[Hashable]:
        """The variables that will not be read, if `live` are those that would without a jump."""
        live = NOTHING if self.has_jumped else live
        live = live.union(*[flag.live for flag in self.flags if flag.get() is not False])
        return {place.key for place in self._locals if place.name not in live}

    def returns(self, value: Any) -> None:
        if self.forks or self.session.provisional_depth:
            line = Source(self.file, sys._getframe(1).f_lineno)
            self._result.lines = tuple(dict.fromkeys([*self._result.lines, line]))
        self._result.set(value)
        self.returned.set(True)

    def proceeds(self) -> bool:
        """Whether to run the next statements. If that is traced, they become an arm."""
        if self.has_jumped:
            return False
        if (condition := self.jump_condition()) is not None:
            flags, fork = self.traced_flags, self.open(condition)
            if len(flags) == 1:
                flags[0].set(True)
            fork.switch(self.dead(NOTHING))
            fork.has_jumped = True
            for flag in flags:
                flag.set(False)
        return True

    def suspend_jumps(self) -> list[tuple[Place, Any]]:
        """A `finally` block runs whether or not there was a jump."""
        suspended: list[tuple[Place, Any]] = [
            (place, place.get()) for place in (self._result, *self.flags)
        ]
        for flag in self.flags:
            flag.set(False)
        return suspended

    def resume_jumps(self, suspended: list[tuple[Place, Any]]) -> None:
        if self.traced_flags:
            problem = "A jump out of a `finally` block cannot depend on a traced condition."
            raise TracedValueError(at_user_line(problem, "Move it after the `try` statement."))
        if not self.has_jumped:
            for place, value in suspended:
                place.set(value)
        elif sys.exception() is not None:
            problem = "A jump out of a `finally` block would discard this exception."
            raise TracedValueError(at_user_line(problem, "Catch it with `except` instead."))

    def yielding(self, value: Any) -> Any:
        if self.forks or self.compiling:
            problem = "A generator cannot yield under a traced condition, or in a compiled loop."
            raise TracedValueError(at_user_line(problem, "Build a list instead."))
        return value

    # Forks.

    def open(self, condition: Value) -> Fork:
        self.forks.append(fork := Fork(self.session, condition, self.variables))
        return fork

    def close(self, depth: int, live: Names) -> None:
        """End the forks beyond `depth`, which are all in their second arms."""
        while len(self.forks) > depth:
            self.forks.pop().merge(self.dead(live))

    def unwind(self, depth: int, error: BaseException | None) -> None:
        while len(self.forks) > depth:
            self.forks.pop().abandon(error)

    def absorb(self, depth: int, error: BaseException | None) -> bool:
        """Deal with an exception in a block that began with `depth` forks. True to go on."""
        if len(self.forks) > depth and can_wait_for_run_time(self.session, error):
            assert isinstance(error, Exception)
            self.forks.pop().fail(error)
            return True
        self.unwind(depth, error)
        for flag in self.flags:  # An exception in a `finally` block cancels a jump.
            flag.set(flag.get() is not True and flag.get())
        return False

    def absorbs(self) -> bool:
        try:
            return self.absorb(0, sys.exception())
        except BaseException as error:
            self.unwind(0, error)
            raise

    def result(self) -> Any:
        try:
            self.close(0, NOTHING)
        finally:
            self.unwind(0, None)
        return None if (result := self._result.get()) is UNBOUND else result


class Suite:
    """Statements at whose end all the arms that began in them must end."""

    def __init__(self, frame: PythonFrame, live: Names) -> None:
        self.frame, self.depth, self.live = frame, len(frame.forks), live

    def absorbs(self) -> bool:
        return self.frame.absorb(self.depth, sys.exception())

    def end(self) -> None:
        self.frame.close(self.depth, self.live)


class If(Suite):
    """An `if` statement with all its `elif`s."""

    # Whether the arms to come are still to be tried.
    _is_undecided = True
    # The fork of the last test, while the arm under that test is running.
    _fork: Fork | None = None

    def takes(self, holds: Any) -> bool:
        if type(holds) is bool:
            self._is_undecided = not holds
            return holds
        self._fork = self.frame.open(read(holds))
        return True

    def goes_on(self) -> bool:
        frame = self.frame
        if fork := self._fork:
            frame.close(frame.forks.index(fork) + 1, self.live)
            fork.has_jumped = frame.has_jumped
            fork.switch(frame.dead(self.live))
            self._fork = None
        return self._is_undecided

    def absorbs(self) -> bool:
        was_first_arm = self._fork is not None
        is_absorbed = super().absorbs()
        if self._fork not in self.frame.forks:
            self._fork = None
        self._is_undecided = self._is_undecided and was_first_arm
        return is_absorbed

    def end(self) -> None:
        """If the first arm jumped, the second stays open for the statements that follow."""
        self.goes_on()
        forks = self.frame.forks
        ending = (i for i in range(self.depth, len(forks)) if not forks[i].has_jumped)
        self.frame.close(next(ending, len(forks)), self.live)


class Handled:
    """Around the body of a `try` that has handlers. Those cannot catch errors at run time."""

    def __init__(self, frame: PythonFrame) -> None:
        self._session = frame.session
        staging = (trace for trace in running_traces() if isinstance(trace, StagingTrace))
        self._nodes = next(staging).nodes if self._session.is_in_optional_loop else []
        self._start = len(self._nodes)

    def __enter__(self) -> None:
        self._session.handler_depth += 1

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._session.handler_depth -= 1
        if not kind and any(n.may_raise or n.has_effects for n in self._nodes[self._start :]):
            self._session.refuse_effect("A `try` around an operation that may fail")
