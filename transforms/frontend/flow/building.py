"""From a pattern and its leaves to a Python value."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fnad.core.lengths import RUN_TIME, is_fixed, value_of
from fnad.core.tracing import Tracer
from fnad.core.types import ArrayType, Value
from fnad.numpy.handles.array import ARRAY, WEAK, Array
from fnad.numpy.handles.convert import handle, wrap
from fnad.numpy.handles.handle import forbid_writes, may_alias
from fnad.numpy.handles.sharing import base_of
from fnad.primitives.integers import as_length, folded
from fnad.primitives.shapes import reshaped
from fnad.transforms.frontend.flow.patterns import (
    Composite,
    Either,
    Exactly,
    Numeric,
    Origins,
    Pattern,
    Stacked,
    within,
)
from fnad.transforms.frontend.flow.values import Choice, Stack
from fnad.transforms.frontend.state.places import Elements, Items, Place, Stored
from fnad.transforms.frontend.state.session import Session
from fnad.transforms.frontend.state.structures import is_handle, with_parts

_ITEM_OF_A_STACK = "it is an item of a list that a compiled loop or a traced branch has filled"


def fitted(value: Value, type_: ArrayType) -> Value:
    """A result of a `cond` or a `loop`, with the lengths back that its pattern knows."""
    if is_fixed(value.shape):
        return value
    return reshaped(
        value, [own if n is RUN_TIME else n for n, own in zip(type_.shape, value.shape)]
    )


class Builder:
    """Builds values from consecutive leaves. Call `link` after the last."""

    def __init__(self, session: Session, leaves: Iterable[Value], *, is_read_only: bool = False):
        self._session, self._leaves, self._is_read_only = session, iter(leaves), is_read_only
        self._place = Place(None)
        # Each mutable object that was built, what it may be the same as, and where it is for.
        self.mutables: list[tuple[Any, Origins, Place]] = []

    def extend(self, leaves: Iterable[Value]) -> None:
        self._leaves = itertools.chain(self._leaves, leaves)

    def place(self, place: Place, pattern: Pattern) -> Any:
        """What to set `place` to."""
        self._place = place
        if type(place) is Elements:
            is_whole = isinstance(pattern, Numeric)
            return Stored(
                fitted(next(self._leaves), *pattern.types()) if is_whole else self.value(pattern)
            )
        value = self.value(pattern)
        if type(place) is Items:
            if type(value) is Choice:
                raise value.error()
            if id(value) in self._session.stacked:
                self._session.stacked[id(place.owner)] = place.owner
        return value

    def value(self, pattern: Pattern) -> Any:
        built: Any
        match pattern:
            case Exactly(value):
                return value
            case Numeric():
                return self._number(fitted(next(self._leaves), pattern.type), pattern)
            case Composite(blank, parts, origins):
                built = with_parts(blank, {key: self.value(part) for key, part in parts.items()})
                if blank is list and Stack in map(type, built):
                    self._session.stacked[id(built)] = built
                if self._is_read_only:
                    self._session.twins[id(built)] = (
                        [built],
                        f"This cannot be changed: {_ITEM_OF_A_STACK}.",
                    )
                elif origins:
                    self.mutables.append((built, origins, self._place))
            case Stacked():
                built = self._stack(pattern)
            case Either(options):
                built = Choice(next(self._leaves), list(map(self.value, options)), self._place)
                if not isinstance(built.index, Tracer):
                    return built.options[built.index]
            case _:
                return None
        self._session.note_birth(built)
        return built

    def _number(self, value: Any, pattern: Numeric) -> Any:
        kind, order = pattern.form
        if kind is WEAK:
            return handle(value, WEAK) if isinstance(value, Tracer) else value.item()
        if kind is not ARRAY:
            return wrap(value)
        built = handle(value, ARRAY, order)
        if self._is_read_only:
            forbid_writes(built, _ITEM_OF_A_STACK)
        else:
            self.mutables.append((built, pattern.origins, self._place))
        return built

    def _stack(self, pattern: Stacked) -> Stack:
        count = folded(next(self._leaves))
        count = count if pattern.length is RUN_TIME else value_of(pattern.length)
        rows = as_length(count)
        leaves = [
            fitted(next(self._leaves), ArrayType((rows, *t.shape), t.dtype))
            for t in pattern.item.types()
        ]
        stack = Stack(pattern.item, leaves, count)
        shared = [
            each.origins for each in within(pattern.item) if isinstance(each, Numeric | Composite)
        ]
        if origins := {key: value for each in shared for key, value in each.items()}:
            stack.sentinel = handle(np.zeros(1))
            self.mutables.append((stack.sentinel, origins, self._place))
        return stack

    def link(self) -> None:
        """Tie each new object to those that it may really be, so that no change goes unnoticed."""
        for position, (built, origins, place) in enumerate(self.mutables):
            marks = {key for key, old in origins.items() if old is None}
            others = [old for old in origins.values() if old is not None]
            others += [
                x for x, theirs, _ in self.mutables[:position] if not marks.isdisjoint(theirs)
            ]
            if others:
                self._tie(built, others, place)

    def _tie(self, built: Any, others: list[Any], place: Place) -> None:
        lines = "".join(f"\n  {line}" for line in place.lines)
        problem = (
            f"After a traced branch or a compiled loop, {place} may or may not be the same object"
            " as another. One of the two was changed, so the other cannot be used."
        )
        arrays = [x for x in others if is_handle(x) or isinstance(x, np.ndarray)]
        if is_handle(built):
            cure = f"It is set by{lines}\n" * bool(lines) + "Assign a copy there: x.copy()."
            may_alias(built, map(self._base, arrays), (problem, cure))
            return
        twins = self._session.twins
        for other in (x for x in others if not any(x is array for array in arrays)):
            for one, two in ((built, other), (other, built)):
                twins.setdefault(id(one), ([], problem + lines))[0].append(two)

    def _base(self, array: Any) -> Array:
        return base_of(array if is_handle(array) else self._session.shadow(array))
