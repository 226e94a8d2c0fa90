"""The front end's state during one call of a transform, and the *regions* that the call is in.

A region is a stretch of the user's code that runs under a trace of its own: a transformed function,
the arm of a traced branch, or the body of a compiled loop. It keeps a *journal* of the places that
were written to in it. An arm or a body is *provisional*: it is traced once but runs any number of
times, so its writes are undone when it ends, and become results of a `cond` or a `loop`.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from fnad.core.errors import (
    EscapedTracerError,
    FnadError,
    MutationError,
    TracedValueError,
    UnsupportedError,
    for_want_of,
)
from fnad.core.source import at_user_line, user_source, warn_at_user_line
from fnad.core.tracing import EVAL, Trace, context, resume, running_traces
from fnad.core.types import RealArray, Value, type_of
from fnad.numpy.handles import sharing
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import handle, kind_of, order_of, read
from fnad.numpy.handles.handle import Kind, aliases_of
from fnad.numpy.handles.plain import snapshot, to_plain
from fnad.numpy.handles.plain_views import owner_of
from fnad.transforms.frontend.state.bets import Bets
from fnad.transforms.frontend.state.memory import Memory
from fnad.transforms.frontend.state.places import Count, Elements, Item, Items, Place
from fnad.transforms.frontend.state.reads import CONTAINERS, Reads
from fnad.transforms.frontend.state.structures import is_handle, parts

# What fnad raises where the plain run would have gone on. The user's handlers never see these.
REFUSALS = TracedValueError, UnsupportedError, MutationError, EscapedTracerError
_NOT_READ = object()
K = TypeVar("K")
V = TypeVar("V")


class Region:
    is_provisional = False
    # Whether the code in it may write to arrays from outside it.
    passes_writes = True
    # Whether it is a loop that could be unrolled instead.
    is_optional = False
    # Whether it is sealed, and traced to a program that may be run any number of times.
    repeats = False
    # Whether it is the body of one of `fnad.lax`'s loops or branches, and whether that has taken an
    # item from an iterator that is older than it.
    is_lax_body = has_advanced = False

    def __init__(self, session: Session, name: str) -> None:
        self.session, self.name, self.trace = session, name, context.trace.owner
        # Whether a condition in it may be traced, so that its functions must hand over their flow.
        self.hides_values: bool = context.trace.hides_values or (
            context.trace.parent is not EVAL
            and any(trace.hides_values for trace in running_traces())
        )
        # Each place that was written to, and what it held before.
        self.journal: dict[Hashable, tuple[Place, Any]] = {}
        # The objects that were made in it, by id, if it needs to tell them from older ones.
        self.born: dict[int, Any] | None = None
        # The ids of those of its own objects that were written to.
        self.touched: set[int] = set()

    def is_birthplace_of(self, value: Any) -> bool:
        if is_handle(value):
            return sharing.home_of(sharing.base_of(value)) is self.trace
        if self.born is None:
            return False
        return id(owner_of(value) if issubclass(type(value), np.ndarray) else value) in self.born

    def record(self, place: Place, old: Any = _NOT_READ) -> None:
        """`place` is about to be written to, or has been since it held `old`."""
        if self.is_birthplace_of(place.owner):
            self.touched.add(id(place.owner))
        elif place.key not in self.journal:
            self.journal[place.key] = place, place.get() if old is _NOT_READ else old

    def undo(self) -> None:
        for place, old in reversed(self.journal.values()):
            place.set(old)

    def will_write_argument(self, base: Array) -> bool:
        """Whether an argument of the function that this region is for may be written to."""
        return False

    def argument_under(self, array: RealArray) -> Array | None:
        """The argument, if any, for which the caller passed memory that `array` shares."""
        return None


class Text(NamedTuple):
    """A hidden value that was formatted. A mark stands for it in the string."""

    value: Value
    kind: Kind
    spec: str


class _Table(Generic[K, V]):
    """An attribute that is a dict. It is made on first use, as most calls need none of these."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, session: Session, owner: type) -> dict[K, V]:
        table: dict[K, V] = {}
        setattr(session, self._name, table)
        return table


class Session:
    """It is the `listener` of the traces in which the user's code runs."""

    # Under `jit` and its like.
    reads: Reads | None = None
    bets: Bets | None = None
    # Whether rewritten code must look closely at its operands, though `memory` is empty.
    is_alert = False
    # How many of `regions` are provisional, and how many `try` blocks with handlers are open.
    provisional_depth = handler_depth = 0
    # How many calls of functions that could not be rewritten are running.
    unseen_depth = 0

    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.memory = Memory()

    # Lists that may hold a `Stack`, by id.
    stacked = _Table[int, list[Any]]()
    # For the id of a container that may or may not be the same object as others: those, and why.
    twins = _Table[int, tuple[list[Any], str]]()
    # For the id of a container whose twin was changed: the message that using it raises.
    spoiled = _Table[int, str]()
    # For the id of an outside list whose length is an input: that, less the length at the start.
    length_offsets = _Table[int, Any]()
    # The handles for large outside arrays, by the id of the array.
    references = _Table[int, Array]()
    # The random generators that draw at run time, by id.
    generators = _Table[int, Any]()
    # Those that the function has made, by id, each with the region that gave it a seed, if one did.
    seeded = _Table[int, tuple[Any, Region | None]]()
    # The entries of journals that were made in sealed regions, and so happen only while tracing.
    unrepeated = _Table[Hashable, tuple[Place, Any]]()
    # Those that were raised under code that is not rewritten, whose handlers could swallow them.
    refusals = _Table[int, FnadError]()
    texts = _Table[str, Text]()
    unused_texts = _Table[str, Value]()
    # For each loop, the places that it carried when it was last compiled.
    carried_before = _Table[Hashable, list[Place]]()
    # For each loop, how often it has failed to compile since it last did, and why.
    failures = _Table[Hashable, tuple[int, str]]()

    # Regions.

    def enter(self, region: Region) -> None:
        self.regions.append(region)
        if region.born is None and self.provisional_depth:
            region.born = {}
        if region.is_provisional:
            self.provisional_depth += 1
            self.is_alert = True

    def leave(self, region: Region) -> None:
        assert self.regions.pop() is region
        self.provisional_depth -= region.is_provisional

    def hand_over(self, region: Region) -> None:
        """Let the region around one that has ended, and keeps its writes, know of them."""
        outer = self.regions[-1]
        if outer.born is not None:
            outer.born.update(region.born or {})
        for place, old in region.journal.values():
            outer.record(place, old)

    def note_birth(self, value: Any) -> None:
        if self.regions and (born := self.regions[-1].born) is not None:
            born[id(value)] = value

    def undoable_regions(self, value: Any) -> Iterator[Region]:
        """The provisional regions that are younger than `value`, innermost first."""
        for region in reversed(self.regions) if self.provisional_depth else ():
            if region.is_birthplace_of(value):
                return
            if region.is_provisional:
                yield region

    def is_old(self, value: Any) -> bool:
        """Whether a change to `value` here would have to be undone."""
        return any(self.undoable_regions(value))

    @property
    def is_in_optional_loop(self) -> bool:
        return any(region.is_optional for region in self.regions)

    def refuse_effect(self, what: str) -> NoReturn:
        """Raise, as a provisional region was about to do something that cannot be undone."""
        region = next(each for each in reversed(self.regions) if each.is_provisional)
        problem = f"{what} cannot be compiled into {region.name}."
        cure = "Move it out of there, or list what the condition depends on in static_argnums."
        raise UnsupportedError(at_user_line(problem, cure))

    def warn(self, message: str) -> None:
        """Warn at the user's line. Under `jit`, only the last attempt at tracing does."""
        if self.bets:
            self.bets.warnings[user_source()] = message
        else:
            warn_at_user_line(message)

    def note_refusal(self, error: FnadError) -> None:
        if self.unseen_depth:
            self.refusals[id(error)] = error

    def container_counts(self) -> tuple[int, int]:
        return len(self.stacked), len(self.twins)

    def forget_containers_since(self, counts: tuple[int, int], written: Iterable[Any]) -> None:
        """Let go of those that a region made, so that what they hold can be seen to be gone."""
        older = {id(place.owner) for place, _ in written}
        tables: list[dict[int, Any]] = [self.stacked, self.twins]
        for table, count in zip(tables, counts):
            for key in set(list(table)[count:]) - older:
                del table[key]
        self.carried_before.clear()

    # Writes.

    def will_write(self, place: Place) -> None:
        if self.is_alert:
            self._spoil_twins_of(place.owner)
            if self.provisional_depth and not place.lines:
                place.lines = (user_source(),)
        if self.regions:
            self.regions[-1].record(place)

    def write(self, place: Place, value: Any) -> None:
        self.will_write(place)
        place.set(value)

    def _spoil_twins_of(self, container: Any) -> None:
        others, message = self.twins.get(id(container), ((), ""))
        for other in others:
            if other is container or (self.reads and self.reads.is_outside(other)):
                raise MutationError(at_user_line(message, "Change a copy of it."))
            self.write(Item(self.spoiled, id(other)), message)

    def admits(self, base: Array) -> bool:
        home, trace = sharing.home_of(base), context.trace.owner
        regions = {region.trace: region for region in self.regions}
        while trace is not home and trace is not EVAL:
            if trace not in regions or not regions[trace].passes_writes or sharing.is_exposed(base):
                if self.is_old(base):
                    self.refuse_effect("A write to this array")
                return False
            trace = trace.parent.owner
        is_argument = sharing.origin_of(base) is not None
        if is_argument and not (home in regions and regions[home].will_write_argument(base)):
            return False
        for each in (base, *aliases_of(base)):
            if self.regions and not self.regions[-1].is_birthplace_of(each):
                if Elements(each).key not in self.regions[-1].journal:
                    with contextlib.suppress(FnadError):  # It may be spoiled already.
                        read(each)  # So that the write does not go into the value that is kept.
                self.regions[-1].record(Elements(each))
        return True

    def argument_under(self, array: RealArray) -> Array | None:
        found = (region.argument_under(array) for region in reversed(self.regions))
        return next((base for base in found if base is not None), None)

    def shadow(self, array: RealArray) -> Array:
        """A handle on the memory of a plain array, through which traced values can be written."""
        if (found := self.memory.find(array)) is not None:
            return found
        owner = owner_of(array)
        if (base := self.argument_under(array)) is not None:
            self.memory.add(sharing.origin_of(base), base)
        else:
            if self.reads and self.reads.is_outside(owner):
                self.reads.elements(owner)
            with resume(self._home_for(owner)):
                self.memory.add(
                    owner, handle(snapshot(to_plain(np.asarray(owner))), ARRAY, order_of(owner))
                )
        found = self.memory.find(array)
        return handle(read(array)) if found is None else found  # An empty array shares nothing.

    def _home_for(self, array: RealArray) -> Trace:
        """Where a plain array was made. A region that keeps no record takes it for its own."""
        regions = reversed(self.regions)
        found = (each for each in regions if each.born is None or each.is_birthplace_of(array))
        return next((each.trace for each in found), EVAL)

    # Reads.

    def before_writes(self, place: Place) -> Any:
        """What a place held when tracing began, if it was written to since. Else `_NOT_READ`."""
        entries = (region.journal.get(place.key) for region in self.regions)
        return next((entry[1] for entry in entries if entry), _NOT_READ)

    def note_read(self, place: Place) -> None:
        """The trace now depends on what `place` holds."""
        if not (self.reads and self.reads.is_outside(place.owner)):
            return
        if type(place) in (Elements, Items):
            return
        if not isinstance(place.owner, list):
            if self.before_writes(place) is _NOT_READ:
                self.reads.place(place, place.get())
        elif (old := self.before_writes(Items(place.owner))) is _NOT_READ:
            self.reads.place(place, place.get())
        elif type(place) is Count:
            self.reads.place(place, len(old))
        elif 0 <= place.name < len(old):
            if place.get() is old[place.name]:
                self.reads.place(place, old[place.name])
        elif not len(old) - len(place.owner) <= place.name < 0:  # Else it has been appended.
            self.note_read_of_all(place.owner)

    def note_read_of_all(self, container: Any) -> None:
        """The trace now depends on each item of a container, or each attribute of an object."""
        if not (self.reads and self.reads.is_outside(container)) or isinstance(container, tuple):
            return
        if isinstance(container, dict):
            for key in container:
                self.note_read(Item(container, key))
            self.reads.container(container, container.keys())
        elif isinstance(container, CONTAINERS):
            old = self.before_writes(Items(container))
            self.reads.container(container, container if old is _NOT_READ else old)
            self.reads.reach_all(getattr(container, "values", tuple)())
        elif parts(container) is not None:
            self.note_opaque_read([container])
            self.reads.reach_all((parts(container) or {}).values())

    def note_unseen(self, values: Iterable[Any]) -> None:
        """Code that is not rewritten may read anything that these lead to."""
        if self.reads:
            self.reads.unseen.update((id(value), value) for value in values)

    def note_opaque_read(self, values: Iterable[Any]) -> None:
        """Native code reads these. Unlike Python's, it has no bytecode to say which parts."""
        if self.reads and (outside := list(filter(self.reads.is_outside, values))):
            self.note_unseen([*outside, getattr])

    # Text.

    def text_for(self, array: Array, spec: str) -> str:
        mark = f"<traced {type_of(value := read(array))} #{len(self.texts) + 1}>"
        self.texts[mark], self.unused_texts[mark] = Text(value, kind_of(array), spec), value
        return mark

    def require_no_marks(self, *values: Any) -> None:
        """Before an operation that looks at the characters of any strings among these."""
        for text in (x for x in values if type(x) is str and self.texts):
            if marks := [mark for mark in MARK.findall(text) if mark in self.texts]:
                problem = "This string was made from a traced value, so it can only be shown."
                error = TracedValueError(at_user_line(problem, "Compute with the number instead."))
                raise for_want_of(error, [self.texts[mark].value for mark in marks])


MARK = re.compile(r"(<traced \w+\[[^]]*\] #\d+>)")
# For rewritten code that runs outside every transform, as a generator that outlives one may.
_IDLE = Session()


def current_session() -> Session:
    return context.trace.listener or _IDLE  # type: ignore[return-value]
