"""Where a transform calls the user's function, and where that function's writes come back out."""

from __future__ import annotations

import contextlib
import gc
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from fnad.backends.placement import moved
from fnad.backends.registry import CPU, is_on_device
from fnad.core import trees
from fnad.core.errors import FnadError, MutationError
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context, resume
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, Value, is_numeric
from fnad.numpy.handles import sharing
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import handle, kind_of, read
from fnad.numpy.handles.handle import PossiblyOverwritten, forbid_writes, set_stored, stored_values
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.plain import USUAL_DTYPES, snapshot
from fnad.numpy.handles.selected import Selected
from fnad.transforms.boundary import Function, argument, form_of, incoming
from fnad.transforms.frontend.arguments import CallRegion
from fnad.transforms.frontend.flow.values import Choice, Stack
from fnad.transforms.frontend.runtime import hooks  # noqa: F401  (It registers the binders.)
from fnad.transforms.frontend.runtime.calls import bind
from fnad.transforms.frontend.runtime.items import set_item
from fnad.transforms.frontend.runtime.operands import see, see_all
from fnad.transforms.frontend.state.places import UNBOUND, Elements, Items, Place
from fnad.transforms.frontend.state.session import REFUSALS, Region, Session, current_session
from fnad.transforms.frontend.state.structures import is_handle, paired, replaced_within
from fnad.transforms.objects import is_users_object, opened


def result_of(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What a user's function gives in the present region, in terms of handles and plain arrays."""
    result = operator.call(*bind(function, *args, **kwargs))
    return result if type(result) is Array else finished(result)


def finished(result: Any) -> Any:
    """A result without what only rewritten code understands, even inside the user's objects."""
    session = current_session()
    if type(result) is Array or not (session.is_alert or session.memory):
        return result
    leaves, structure = trees.flatten_in_order(result := see_all(result))
    if not any(map(is_users_object, leaves)) and not session.memory:
        return result
    leaves, structure = trees.flatten_in_order(opened(result, lambda _: True))
    seen = list(map(see, leaves))
    return result if all(map(operator.is_, leaves, seen)) else structure.unflatten(seen)


class Sealed(Region):
    """The body of one of `fnad.lax`'s loops or branches, a checkpoint, or a custom function.

    It may be run any number of times, or none, and so may not write to arrays from outside it.
    """

    passes_writes = False


def call_user(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function in a `Sealed` region."""
    trace, outside = context.trace, context.trace.listener
    if trace.scope.is_plain:
        return function(*args, **kwargs)
    session = trace.listener = outside or Session()
    assert isinstance(session, Session)
    region = Sealed(session, trace.name)
    if region.hides_values:
        region.born, region.repeats = {}, trace.staged
        session.is_alert |= trace.staged  # So that the journal has even the writes of numbers.
    session.enter(region)
    try:
        return result_of(function, *args, **kwargs)
    except REFUSALS:
        if region.repeats:  # It may be run again on known values, and must not count twice.
            region.undo()
        raise
    finally:
        session.leave(region)
        trace.listener = outside
        if session.regions:
            session.unrepeated.update(region.journal)
            session.hand_over(region)


class Crossing(CallRegion):
    """For a transform whose values have primals. Enter it directly inside the trace.

    `lower` gives what a value is to the code outside. Call `deliver` once the results are safe from
    writes to the caller's arrays.
    """

    def __init__(self, lower: Callable[[Value], Value]) -> None:
        trace = context.trace
        trace.listener = trace.listener or Session()
        super().__init__(trace.listener, trace.name)  # type: ignore[arg-type]
        self._lower = lower
        self._mark = self.session.container_counts() if self.hides_values else (0, 0)
        # For the id of each part of a copy: the caller's own.
        self._originals: dict[int, Any] | None = None
        # The outer handles that are out of use until the function ends, and their values.
        self._borrowed: dict[int, tuple[Array, Value]] = {}

    def __enter__(self) -> Self:
        self.session.enter(self)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.session.leave(self)
        seen: set[int] = set()
        for place, _old in self.journal.values():
            if type(place) is not Elements:
                value = place.get()
                if (new := replaced_within(value, _evaluated, seen)) is not value:
                    place.set(new)
        if kind:  # As in the plain run, what was written before the error stays written.
            self.deliver(is_complete=False)

    def copy_of(
        self, tree: Tree, structure: Structure, leaves: Sequence[Any], values: Iterable[Value]
    ) -> Tree:
        """What the function sees of `tree`, given new values for its leaves."""
        copy = structure.unflatten(map(self.argument, values, map(form_of, leaves), leaves))
        self.copies.append((tree, copy))
        return copy

    def record(self, place: Place, *old: Any) -> None:
        if self._originals is None and type(place) is not Elements:
            # The copies are about to change, and can be paired with the originals only until then.
            pairs = (pair for copy in self.copies for pair in paired(*copy))
            self._originals = {id(ours): theirs for theirs, ours, _ in pairs if ours is not theirs}
        super().record(place, *old)

    def borrow(self, base: Array) -> None:
        super().borrow(base)
        if is_handle(origin := sharing.origin_of(base)):
            outer = sharing.base_of(origin)
            if id(outer) not in self._borrowed and not sharing.is_exposed(outer):
                self._borrowed[id(outer)] = outer, incoming(outer)
                problem = "This array was also passed as an argument, and was written to as that."
                set_stored(
                    outer, PossiblyOverwritten(outer._shape, outer.dtype, problem, "Pass a copy.")
                )

    def deliver(self, *, is_complete: bool = True) -> None:
        """Make the function's writes visible to its caller."""
        session = self.session
        if self.journal or self.written or session.memory:
            with resume(self.trace.parent):
                self._deliver_arguments()
                unwritable = self._deliver_shadows()
                self._deliver_places()
            if unwritable:
                session.forget_containers_since(self._mark, self.journal.values())
            self.journal, self.born, self.copies, self._originals = {}, None, [], None
            if is_complete and unwritable:
                _require_gone(unwritable, self.name)
        elif self.born and session.regions:
            session.hand_over(self)

    def _lowered(self, base: Array) -> Value:
        """Take a base out of this trace, as far as that can be done, and give its value."""
        value = stored_values(base)[1]
        if (lowered := self._lower(value)) is not value:
            set_stored(base, lowered)
        if sharing.home_of(base) is self.trace:
            sharing.move_home(base, self.trace.parent)
        return lowered

    def _deliver_arguments(self) -> None:
        for outer, value in self._borrowed.values():
            set_stored(outer, value)
        for base in self.written.values():
            self.session.memory.remove(base)
            sharing.call_after_writes(base, None)
        for base in self.written.values():
            origin = sharing.origin_of(base)
            if sharing.was_written(base) and type(origin) is not ArrayType:
                value = self._lower(stored_values(base)[1])
                if type(origin) is np.ndarray and is_on_device(value):
                    value = moved(value, CPU)
                set_item(origin, ..., value if context.trace.scope.is_plain else handle(value))

    def _deliver_shadows(self) -> list[weakref.ref[Any]]:
        """If no rewritten code goes on from here, shadows go back into their arrays.

        Gives the arrays that cannot take their values, as those are still traced.
        """
        session, unwritable = self.session, []
        for array, base in list(session.memory.shadows()):
            if sharing.home_of(base) is not self.trace:
                continue
            value = self._lowered(base)
            is_lost = isinstance(value, Tracer) and value.trace is self.trace
            if session.regions and not (session.unseen_depth or is_lost):
                session.regions[-1].record(Elements(base))
            elif isinstance(value, Tracer):
                unwritable.append(weakref.ref(array))
            else:
                if sharing.was_written(base):
                    array[...] = moved(value, CPU)
                session.memory.remove(base)
                if array.dtype == base.dtype:
                    sharing.become_alias(base, array)
        return unwritable

    def _deliver_places(self) -> None:
        seen: set[int] = set()
        changes, originals = [], self._originals or {}
        for place, _ in self.journal.values():
            if type(place) is Elements:
                self._lowered(place.owner)
            elif (value := place.get()) is not UNBOUND or id(place.owner) in originals:
                changes.append((place, replaced_within(value, self._outgoing, seen, originals)))
        outside = current_session()
        for place, value in changes:
            if (original := originals.get(id(place.owner))) is not None:
                del self.journal[place.key]
                if isinstance(original, list):
                    value = replaced_within(list(place.owner), self._outgoing, set(), originals)
                    place = Items(original)
                outside.write(type(place)(original, place.name), value)
            else:
                place.set(value)
        if self.session.regions:
            self.session.hand_over(self)

    def _outgoing(self, value: Any) -> Any:
        """What the caller sees of something that the function has stored."""
        if type(value) is Stack:
            value.leaves = list(map(self._lower, value.leaves))
        elif type(value) is Choice:
            value.options = replaced_within(value.options, self._outgoing, set(), {})
        if not is_handle(value) or (type(value) is Selected and not value.is_gathered):
            return value
        base = sharing.base_of(value)
        if any(base is each for each in self.arguments):
            return sharing.view_along(sharing.origin_of(base), sharing.steps_to(value))
        is_known = not isinstance(self._lowered(base), Tracer)
        return (
            expose(value)
            if is_known and (context.trace.scope.is_plain or kind_of(value) is not ARRAY)
            else value
        )


def _evaluated(value: Any) -> Any:
    """A stored array that is computed only when it is read must be read before its trace ends."""
    if not is_handle(value):
        return value
    # It may be left over from an inner vmap, and then raises only if somebody does use it.
    with contextlib.suppress(FnadError):
        if type(value) is Selected:
            read(value)
        elif any(step.is_traced for step in sharing.steps_to(value)):
            value = handle(read(value), kind_of(value))
            forbid_writes(value, "it is a copy of a view that outlived its transform")
    return value


def _require_gone(arrays: list[weakref.ref[Any]], transform: str) -> None:
    if any(array() is not None for array in arrays):
        gc.collect()
    if any(array() is not None for array in arrays):
        problem = f"An array that outlives {transform} was given traced values that it cannot keep."
        raise MutationError(
            at_user_line(problem, "Make the array inside the function, or return it.")
        )


def guard_arrays(tree: Tree) -> Tree:
    """Wrap the arrays of an argument that is only passed through, so that writes are seen."""
    crossing = _own_crossing()
    if type(tree) is np.ndarray and tree.dtype in USUAL_DTYPES:
        return _guarded(crossing, tree, snapshot(tree))
    leaves, structure = trees.flatten_in_order(tree)
    guarded = [_guarded(crossing, x, incoming(x)) if _is_array(x) else x for x in leaves]
    if all(map(operator.is_, leaves, guarded)):
        return tree
    copy = structure.unflatten(guarded)
    if crossing:
        crossing.copies.append((tree, copy))
    return copy


def _own_crossing() -> Crossing | None:
    """That of the innermost transform, if it takes writes to its caller."""
    session: Any = (trace := context.trace).listener
    region = session.regions[-1] if session and session.regions else None
    if type(region) is Crossing and region.trace is trace and region.passes_writes:
        return region
    return None


def _guarded(crossing: Crossing | None, leaf: Any, value: Value) -> Array:
    return (
        crossing.argument(value, form_of(leaf), leaf)
        if crossing
        else argument(value, form_of(leaf))
    )


def _is_array(leaf: Any) -> bool:
    """A subclass of ndarray is left as it is. It is refused later, if it meets a traced array."""
    is_plain = type(leaf) in (np.ndarray, np.memmap) or is_on_device(leaf)
    return (is_plain and is_numeric(leaf.dtype)) or isinstance(leaf, Array)
