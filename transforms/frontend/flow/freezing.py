"""From a Python value, as it is at this moment, to its pattern and its leaves."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from fnad.backends.registry import is_on_device
from fnad.core.errors import UnsupportedError
from fnad.core.lengths import RUN_TIME, Length
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context
from fnad.core.types import ArrayType, Shape, is_numeric
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.convert import read
from fnad.numpy.handles.foreign import holds_handles, labelling_of, taken_apart
from fnad.numpy.handles.handle import PossiblyOverwritten, aliases_of
from fnad.numpy.handles.plain_views import owner_of
from fnad.numpy.handles.sharing import base_of, steps_to
from fnad.primitives.integers import as_length
from fnad.transforms.boundary import Form, form_of
from fnad.transforms.frontend.flow.patterns import (
    Composite,
    Either,
    Exactly,
    Numeric,
    Origins,
    Pattern,
    Stacked,
    join,
)
from fnad.transforms.frontend.flow.values import Choice, Stack
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import Elements, Items, Place
from fnad.transforms.frontend.state.session import Region, Session
from fnad.transforms.frontend.state.structures import blank_like, is_handle, parts


def is_number(value: Any) -> bool:
    """Whether it is a number or an array of them that a program can hold."""
    kind = type(value)
    if kind is int:
        return bool(-(2**63) <= value < 2**63)
    if kind in (bool, float, complex) or is_handle(value) or is_on_device(value):
        return True
    return is_numeric(value.dtype) if issubclass(kind, np.generic) else can_be_shadowed(value)


def join_at(place: Place, a: Pattern, b: Pattern, *, loosely: bool = False) -> Pattern:
    """`join`, for what `place` holds. An array that may be spoiled on one path is so on all."""
    spoiled = [each for each in (a, b) if type(place) is Elements and type(each) is Exactly]
    return spoiled[0] if spoiled else join(a, b, loosely=loosely)


class Freezer:
    """Freezes values that exist side by side, and so notices which of them share memory.

    What `region` made must be taken apart, as it is about to end. What is older can stay the object
    that it is. With `copies`, an old container may be replaced by a copy, if it has to be joined.
    """

    def __init__(self, session: Session, region: Region | None, *, copies: bool = False) -> None:
        self._session, self._region, self._copies = session, region, copies
        # For each mutable object that was met: the key that marks it, and the object.
        self._seen: dict[int, tuple[Hashable, Any]] = {}
        self._open: set[int] = set()

    def place(self, place: Place) -> Pattern:
        if type(place) is Elements:
            if type(value := place.get().value) is PossiblyOverwritten:
                return Exactly(value)
            value = read(place.owner)
            return Numeric(ArrayType(value.shape, value.dtype), Form(ARRAY), value=value)
        if type(place) is Items:
            if not isinstance(place.owner, list):
                self._session.refuse_effect(f"A change to a {type(place.owner).__name__}")
            return Composite(list, self._parts(dict(enumerate(place.get())), (place.key,)))
        self._session.note_read(place)
        return self.value(place.get(), (place.key,))

    def value(self, value: Any, path: tuple[Hashable, ...] = ()) -> Pattern:
        if is_number(value):
            return self._number(value, path)
        if type(value) is Choice:
            options = self._parts(dict(enumerate(value.options)), path)
            return self._unless_new(value, Either(list(options.values()), value.index))
        if type(value) is Stack:
            if value.sentinel is not None:
                read(value.sentinel)
            (length,) = self._shape([as_length(value.count)])
            return self._unless_new(
                value, Stacked(value.pattern, length, [value.count, *value.leaves])
            )
        if labelling_of(type(value)):
            self._session.note_opaque_read([value])
            arrays, labels = taken_apart(value)
            inner = self._parts(dict(enumerate(arrays)), path)
            pattern = Composite(labels, inner, self._origins([value], path))
            return pattern if holds_handles(value) else Exactly(value, pattern)
        is_tuple, is_new = issubclass(type(value), tuple), self._is_new(value)
        if not (is_tuple or is_new or self._copies) or (found := parts(value)) is None:
            return Exactly(value)
        if id(value) in self._open:
            if not is_new:
                return Exactly(value)
            problem = (
                f"A {type(value).__name__} that refers to itself cannot leave a traced branch."
            )
            raise UnsupportedError(at_user_line(problem, "Make it before the branch."))
        self._session.note_read_of_all(value)
        self._open.add(id(value))
        inner = self._parts(found, path)
        self._open.remove(id(value))
        pattern = Composite(
            blank_like(value), inner, {} if is_tuple else self._origins([value], path)
        )
        is_whole = all(type(part) is Exactly for part in inner.values())
        return Exactly(value, pattern) if (is_whole if is_tuple else not is_new) else pattern

    def _parts(self, found: Any, path: tuple[Hashable, ...]) -> dict[Any, Pattern]:
        return {key: self.value(part, (*path, key)) for key, part in found.items()}

    def _is_new(self, value: Any) -> bool:
        return self._region is not None and self._region.is_birthplace_of(value)

    def _unless_new(self, value: Any, pattern: Pattern) -> Pattern:
        return pattern if self._is_new(value) else Exactly(value, pattern)

    def _number(self, value: Any, path: tuple[Hashable, ...]) -> Pattern:
        form, used, reads = form_of(value), value, self._session.reads
        if can_be_shadowed(value) and (used := self._session.memory.find(value)) is None:
            used = value
            if reads and reads.is_outside(value):
                reads.elements(value)
        origins: Origins = {}
        if form.kind is ARRAY and is_handle(used):
            origins = self._origins([base_of(used), *aliases_of(base_of(used))], path)
        elif form.kind is ARRAY and not is_on_device(used):
            origins = self._origins([owner_of(used)], path)
        leaf = read(used)
        pattern = Numeric(ArrayType(self._shape(leaf.shape), leaf.dtype), form, origins, leaf)
        is_new = self._is_new(value) and (form.kind is ARRAY or isinstance(leaf, Tracer))
        is_new_view = (
            self._region and is_handle(value) and any(s.is_traced for s in steps_to(value))
        )
        return pattern if is_new or is_new_view else Exactly(value, pattern)

    def _origins(self, objects: list[Any], path: Hashable) -> Origins:
        """For a value that is the first of `objects`, and may be any of the others."""
        shadowed = {id(base): array for array, base in self._session.memory.shadows()}
        old = (x for x in objects if not self._is_new(x))
        origins: Origins = {id(shadowed.get(id(x), x)): x for x in old}
        origins |= {self._seen[id(x)][0]: None for x in objects if id(x) in self._seen}
        return origins | {self._seen.setdefault(id(objects[0]), (path, objects[0]))[0]: None}

    def _shape(self, shape: Any) -> Shape:
        """A length that was computed in the region is unknown outside it."""
        inside = self._region and context.trace.owner
        return tuple(
            RUN_TIME if type(n) is Length and _trace_of(n) in (inside, None) else n for n in shape
        )


def _trace_of(length: Length) -> Any:
    return getattr(length.value, "trace", None)
