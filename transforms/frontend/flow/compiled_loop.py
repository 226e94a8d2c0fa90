"""Makes one `loop` of the steps of a Python loop.

The body is traced in *passes*. Each shows which places a step changes, and the next pass starts
with those as carries, until a pass finds nothing new.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from fnad.core.errors import TracedValueError
from fnad.core.lengths import is_fixed
from fnad.core.program import Program, split
from fnad.core.source import Source
from fnad.core.tracing import Tracer, resume
from fnad.core.types import INDEX, Value
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.sharing import base_of, home_of, was_written
from fnad.primitives.control import Loop
from fnad.primitives.integers import Integer, folded, greatest
from fnad.primitives.logic import cast
from fnad.transforms.frontend.flow import folding
from fnad.transforms.frontend.flow.building import Builder
from fnad.transforms.frontend.flow.forks import Provisional
from fnad.transforms.frontend.flow.frames import PythonFrame
from fnad.transforms.frontend.flow.freezing import Freezer, join_at
from fnad.transforms.frontend.flow.growth import Growth, appended_to
from fnad.transforms.frontend.flow.patterns import (
    IRRELEVANT,
    Composite,
    Either,
    Exactly,
    Numeric,
    Pattern,
    leaves_of,
    signature,
    thawed,
    within,
)
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.rewriting.names import LoopLiveness
from fnad.transforms.frontend.state.bets import Stake
from fnad.transforms.frontend.state.places import Elements, Items, LocalVariable, Place
from fnad.transforms.frontend.state.structures import is_handle

# Types can only widen so often. What has not settled by then, such as a growing string, never will.
_MOST_PASSES = 10


class Carry:
    """A place that the steps change."""

    def __init__(self, place: Place, start: Pattern, *, is_read: bool) -> None:
        self.place, self.before = place, place.get()
        # Whether a step may read it before it sets it.
        self.is_read = is_read
        # What it holds before the loop, in every step, and after the step that was traced last.
        self.start = self.pattern = self.end = start
        self.inputs: list[Any] = []
        # What it held when that step began, and when it ended.
        self.first: Any = None
        self.last: Any = None


class CompiledLoop:
    def __init__(
        self,
        frame: PythonFrame,
        source: Source,
        live: LoopLiveness,
        count: Integer,
        *,
        is_optional: bool,
    ) -> None:
        self._frame, self._session, self._source = frame, frame.session, source
        self._live, self._count, self._is_optional = live, count, is_optional
        surely_runs = not isinstance(count, Tracer)
        self._dead_before = frame.dead(live.in_step if surely_runs else live.between_steps)
        self._own = {place.key: place for place in frame.variables}
        self._carries: dict[Hashable, Carry] = {}
        self._growths: dict[Hashable, Growth] = {}
        self._starts = Freezer(self._session, None, copies=True)
        self._passes = 0
        self._body: Provisional | None = None
        self._start_with(self._session.carried_before.pop(source, ()))

    def _start_with(self, places: Any) -> None:
        """An inner loop is compiled in each pass of an outer one, and need not find these again."""
        by_name = {place.name: place for place in self._own.values()}
        for place in places if self._session.provisional_depth else ():
            if type(place) is Elements and not home_of(place.owner).finished:
                self._add(place)
            elif type(place) is LocalVariable and (own := by_name.get(place.name)):
                carry = self._add(own)
                if type(found := thawed(carry.start)) is Numeric:
                    carry.pattern = found

    def _add(self, place: Place) -> Carry:
        start = IRRELEVANT if place.key in self._dead_before else self._starts.place(place)
        is_read = place.key not in self._own or place.name in self._live.in_step
        return self._carries.setdefault(place.key, Carry(place, start, is_read=is_read))

    # Passes.

    def begin_pass(self) -> Value:
        """Start tracing a step. Gives its index."""
        self._passes += 1
        if self._passes > _MOST_PASSES:
            problem = "What this loop changes never settles on one type and shape."
            raise TracedValueError(
                f"{problem}\n  {self._source}\nKeep its state in arrays and numbers."
            )
        ours = [place for growth in self._growths.values() for place in (growth.last, growth.count)]
        for growth in self._growths.values():
            growth.reset()
        name = f"the loop at {self._source.place}"
        body = self._body = Provisional(self._session, name, [*self._own.values(), *ours])
        body.is_optional, self._texts = self._is_optional, len(self._session.texts)
        self._index = body.trace.new_index(self._count)
        carries = [carry for carry in self._carries.values() if carry.is_read]
        for carry in carries:
            description = f"{carry.place}, which the loop changes"
            carry.inputs = [body.trace.new_input(t, description) for t in carry.pattern.types()]
        self._builder = Builder(self._session, [x for carry in carries for x in carry.inputs])
        for carry in carries:
            carry.first = self._builder.place(carry.place, carry.pattern)
            body.record(carry.place)
            carry.place.set(carry.first)
        self._builder.link()
        for flag in self._frame.flags:
            flag.set(False)
        for growth in self._growths.values():
            growth.begin_step(self._index)
        return self._index

    def discard(self) -> None:
        if self._body:
            self._body.discard()
            for mark in list(self._session.texts)[self._texts :]:
                self._session.unused_texts.pop(mark, None)

    def can_try_again(self) -> bool:
        """After a pass that raised: whether it only read further back in a list than is kept."""
        self.discard()
        widened = [growth for growth in self._growths.values() if growth.widen()]
        for growth in widened:
            growth.reset()
            self._carries.pop(growth.last.key, None)
        return bool(widened)

    def end_pass(self, *, may_peel: bool) -> bool:
        """Whether the pass is right for every step. With `may_peel`, a change of type raises."""
        body, frame = self._body, self._frame
        assert body
        marks = list(self._session.texts)[self._texts :]
        if self._is_optional and not self._session.unused_texts.keys().isdisjoint(marks):
            self._session.refuse_effect("Making a string of what the loop changes")
        is_settled = False not in [growth.end_step() for growth in self._growths.values()]
        changed = [place for place in body.changed_places() if place.key not in self._growths]
        places = {p.key: p for p in (*changed, *(c.place for c in self._carries.values()))}
        dead, jumps = frame.dead(self._live.between_steps), frame.jump_condition()
        self._goes_on = np.False_ if frame.has_jumped else np.True_ if jumps is None else ~jumps
        for place in changed:
            is_list = type(place) is Items and isinstance(place.owner, list)
            if not is_list or place.key in self._carries:
                continue
            if added := appended_to(before := body.journal[place.key][1], place.get()):
                self._growths[place.key] = Growth(self._session, place, before, added)
                del places[place.key]
                is_settled = False
        freezer = Freezer(self._session, body)
        ends = {key: (freezer.place(p), p.get()) for key, p in places.items() if key not in dead}
        for growth in self._growths.values() if is_settled else ():
            growth.freeze(freezer)
            self._require_items_stay(growth)
        body.leave()
        for key, place in places.items():
            if key in ends or key in self._carries:
                is_new = key not in self._carries
                carry = self._add(place) if is_new else self._carries[key]
                carry.end, carry.last = ends.get(key, (IRRELEVANT, None))
                fits = self._widen(carry, may_peel) and not (is_new and carry.pattern.types())
                is_settled &= fits or not carry.is_read
        if not is_settled:
            self.discard()
        return is_settled

    def _widen(self, carry: Carry, may_peel: bool) -> bool:
        """Make a carry's pattern fit the end of the step too. True if it did so already."""
        before, end, place = carry.pattern, carry.end, carry.place
        if may_peel and _unions(join_at(place, before, end)) > _unions(before) + _unions(end):
            raise Choice(self._index, [carry.before, carry.last], place).error()
        carry.pattern = join_at(place, before, end, loosely=True)
        return signature(before) == signature(carry.pattern)

    def _require_items_stay(self, growth: Growth) -> None:
        """The stack holds copies, so no later step may change what was appended."""
        assert self._body
        mutables = (x for x in within(growth.item) if isinstance(x, Numeric | Composite))
        origins = {key: old for each in mutables for key, old in each.origins.items()}
        if all(type(key) is tuple and key[0] is growth for key in origins):
            return
        shadows: Iterable[Any] = (
            self._session.memory.find(x) if isinstance(x, np.ndarray) and not is_handle(x) else x
            for x in origins.values()
        )
        written = {id(place.owner) for place in self._body.changed_places()}
        is_written = any(id(base_of(x) if is_handle(x) else x) in written for x in shadows)
        carried = (x for x, _, _ in self._builder.mutables)
        if is_written or any(
            was_written(x) if is_handle(x) else id(x) in self._body.touched for x in carried
        ):
            self._session.refuse_effect("Appending an object that a later step changes")

    # The loop itself.

    @property
    def is_less_exact(self) -> bool:
        """Whether some use of its results may fail, which would work had it been unrolled."""
        patterns = [carry.pattern for carry in self._carries.values()]
        is_vague = any(not is_fixed(t.shape) for each in patterns for t in each.types())
        is_shared = any(getattr(x, "origins", None) for each in patterns for x in within(each))
        return is_vague or is_shared or bool(self._growths) or any(map(_unions, patterns))

    def apply(self) -> None:
        """Stage the loop, and set each place to what the loop leaves there."""
        session, carries = self._session, list(self._carries.values())
        growths = sorted(self._growths.values(), key=lambda growth: not growth.is_one_row)
        rotation = self._rotation(carries)
        it, captured = self._loop(carries, growths)
        starts = [x for carry in carries for x in leaves_of(carry.start, carry.pattern)]
        sizes = [len(carry.pattern.types()) for carry in carries]
        dead = self._frame.dead(self._live.after | self._live.at_else)
        dead |= {growth.last.key for growth in growths}
        is_wanted = [c.place.key not in dead or it.may_leave_early for c in carries]
        wanted = [True, *itertools.chain(*[[w] * n for w, n in zip(is_wanted, sizes)])]
        wanted += [True] * (len(it.body.outputs) - len(wanted))
        operands = [cast(self._count, INDEX), *captured, *starts]
        if session.bets and not session.bets.has_effects:
            it = folding.without_known_checks(it, operands)
        steps, *results = folding.applied(it, operands, wanted)
        steps = folded(steps) if it.may_leave_early else greatest(self._count, 0)
        *values, rows = split(results, *sizes)
        builder = Builder(session, itertools.chain(*values))
        built = {carry: builder.place(carry.place, carry.pattern) for carry in carries}
        if rotation and not isinstance(steps, Tracer):
            self._rotate(built, rotation, steps, builder)
        ours = {place.key for growth in growths for place in (growth.last, growth.count)}
        for carry, value in built.items():
            if carry.place.key not in ours:  # A loop around this one has no use for those.
                session.will_write(carry.place)
            carry.place.set(value)
        for growth, own in zip(growths, split(rows, *[len(g.item.types()) for g in growths])):
            session.write(growth.place, growth.build(builder, steps, own))
        builder.link()
        self.discard()
        session.carried_before[self._source] = [carry.place for carry in carries]

    def _loop(self, carries: list[Carry], growths: list[Growth]) -> tuple[Loop, list[Value]]:
        assert self._body
        trace = self._body.trace
        with resume(trace):
            for carry in carries:
                if not carry.is_read or len(carry.inputs) != len(carry.pattern.types()):
                    carry.inputs = list(map(trace.new_input, carry.pattern.types()))
            ends = [x for carry in carries for x in leaves_of(carry.end, carry.pattern)]
            rows = [growth.outputs() for growth in growths]
            program, captured = trace.finish([self._goes_on, *ends, *itertools.chain(*rows)])
        inputs = [x.var for carry in carries for x in carry.inputs]
        inputs = [self._index.var, *program.inputs[: len(captured)], *inputs]
        joined = sum(len(own) for growth, own in zip(growths, rows) if not growth.is_one_row)
        return Loop(
            Program(inputs, program.nodes, program.outputs), len(captured), len(ends), joined
        ), captured

    # Arrays that only change places, as in `old, new = new, old`.

    def _rotation(self, carries: list[Carry]) -> dict[Carry, Carry]:
        """For each carry that only takes turns with others, the one whose array it gets next."""
        arrays = [
            c
            for c in carries
            if c.is_read and type(c.pattern) is Numeric and c.pattern.form.kind is ARRAY
        ]
        arrays = [c for c in arrays if type(c.place) is not Elements and _is_array(c.before)]
        found = {c: other for c in arrays for other in arrays if c.last is other.first}
        while (
            closed := {c: o for c, o in found.items() if o in found and c in found.values()}
        ) != found:
            found = closed
        if not any(was_written(carry.first) for carry in found):
            return {}
        if self._session.bets:
            self._session.bets.prefer_known([self._count], [Stake.INTEGER])
        return found

    def _rotate(
        self, built: dict[Carry, Any], rotation: dict[Carry, Carry], steps: int, builder: Builder
    ) -> None:
        """The count shows which array ends up where, so each keeps its identity."""
        arrays = {
            c: c.before if is_handle(c.before) else self._session.shadow(c.before) for c in rotation
        }
        bases = {id(base_of(array)) for array in arrays.values()}
        for carry in [c for c in built if type(c.place) is Elements and id(c.place.owner) in bases]:
            del built[carry]
        for carry in rotation:
            cycle = [carry]
            while rotation[cycle[-1]] is not carry:
                cycle.append(rotation[cycle[-1]])
            source, result = cycle[steps % len(cycle)], built[carry]
            builder.mutables = [each for each in builder.mutables if each[0] is not result]
            assign(arrays[source], result)
            built[carry] = source.before


def _is_array(value: Any) -> bool:
    return is_handle(value) or isinstance(value, np.ndarray)


def _unions(pattern: Pattern) -> int:
    inner = pattern.otherwise if isinstance(pattern, Exactly) and pattern.otherwise else pattern
    return sum(type(each) is Either for each in within(inner))
