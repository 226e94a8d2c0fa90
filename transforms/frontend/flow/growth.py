"""A list that a compiled loop appends to. The items become stacked outputs of the loop.

In the body the list is what it was before the loop, then a `Gap`, and then its last few items,
which are carried. That is enough for `xs[-1]`, for `xs[i]` near the end, and for `len(xs)`.
"""

from __future__ import annotations

import operator
from typing import Any

from fnad.core.lengths import RUN_TIME
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX, Value
from fnad.numpy.handles.convert import as_integer
from fnad.primitives.integers import Integer, as_length, folded
from fnad.primitives.logic import cast
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.building import Builder
from fnad.transforms.frontend.flow.freezing import Freezer
from fnad.transforms.frontend.flow.patterns import (
    Pattern,
    Stacked,
    common_item,
    leaves_of,
    stacked_leaves,
)
from fnad.transforms.frontend.flow.sequences import as_int
from fnad.transforms.frontend.flow.values import Gap, Run
from fnad.transforms.frontend.state.places import LocalVariable, Place
from fnad.transforms.frontend.state.session import Session


def appended_to(old: list[Any], new: list[Any]) -> list[Any] | None:
    """What follows `old` in `new`, if that starts with it."""
    is_kept = len(new) >= len(old) and all(map(operator.is_, old, new))
    return new[len(old) :] if is_kept else None


class Growth:
    def __init__(self, session: Session, place: Place, before: list[Any], added: list[Any]) -> None:
        self._session, self.place, self._before = session, place, before
        # How many items each step appends. None if that varies.
        self.per_step = _fixed_count(added)
        self._window, self._gap = 0, Gap(0)
        # These two are carried as the user's variables are.
        self.last = LocalVariable(None, "the end of this list")
        self.count = LocalVariable(None, "this list's length")
        session.stacked[id(place.owner)] = place.owner

    def reset(self) -> None:
        """Before the loop."""
        self.last.set(self._last_items(self._before))
        self.count.set(0)

    def _last_items(self, elements: list[Any]) -> tuple[Any, ...]:
        items = tuple(lists.item_at(self._session, elements, i) for i in range(-self._window, 0))
        if any(item is NotImplemented for item in items):
            raise self._gap.error()
        return items

    def begin_step(self, index: Value) -> None:
        grown = as_integer(self.count.get()) if self.per_step is None else index * self.per_step
        self._gap = Gap(grown - self._window)
        self._start = [*self._before, self._gap, *self.last.get()]
        self._session.write(self.place, self._start)

    def widen(self) -> bool:
        """Carry more of the last items, if the step failed for want of them."""
        self._window += (shortfall := self._gap.shortfall)
        self._gap.shortfall = 0
        return shortfall > 0

    def end_step(self) -> bool:
        """Whether the step appended as it was taken to."""
        elements = self.place.get()
        if (added := appended_to(self._start, elements)) is None:
            self._session.refuse_effect("Changing the items of a list that is also appended to")
        self._added = added
        self.last.set(self._last_items(elements))
        if self.per_step is None:
            self.count.set(as_int(as_integer(self.count.get()) + lists.length_of(added)))
        elif self.per_step != _fixed_count(added):
            self.per_step = None
            return False
        return True

    def freeze(self, freezer: Freezer) -> None:
        self._frozen = [freezer.value(x, (self, i)) for i, x in enumerate(self._added)]
        if (item := common_item(self._frozen)) is None:
            self._session.refuse_effect("Appending items of different types or shapes")
        self.item: Pattern = item

    @property
    def is_one_row(self) -> bool:
        """Whether each step gives a row to stack, rather than a piece to join."""
        return self.per_step == 1 and not isinstance(self._added[0], Run)

    def outputs(self) -> list[Value]:
        if self.is_one_row:
            return leaves_of(self._frozen[0], self.item)
        return stacked_leaves(self._frozen, self.item)[1:]

    def build(self, builder: Builder, steps: Integer, results: list[Value]) -> list[Any]:
        """The elements of the list after the loop."""
        count = folded(
            as_integer(self.count.get()) if self.per_step is None else steps * self.per_step
        )
        builder.extend([cast(count, INDEX), *results])
        length = RUN_TIME if isinstance(count, Tracer) else as_length(count)
        stack = builder.place(
            LocalVariable(None, "an item of this list"), Stacked(self.item, length)
        )
        is_known = not any(isinstance(x, Tracer) for x in (count, *results))
        return [*self._before, *(lists.items_of(self._session, stack) if is_known else [stack])]


def _fixed_count(elements: list[Any]) -> int | None:
    count = lists.length_of(elements)
    return None if isinstance(count, Tracer) else int(count)
