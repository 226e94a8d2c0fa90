"""The arguments of a transformed function, which it may write to as it would in the plain run."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.core.types import ArrayType, RealArray, Value
from fnad.numpy.handles import sharing
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import handle, kind_of
from fnad.numpy.handles.handle import READ_ONLY
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.plain import is_real_array, is_writeable
from fnad.numpy.handles.plain_views import addresses_in, owner_of
from fnad.transforms.boundary import Form
from fnad.transforms.frontend.state.session import Region, Session
from fnad.transforms.frontend.state.structures import is_handle


class CallRegion(Region):
    """The region of a transformed function. The subclasses take its writes to the caller."""

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session, name)
        self.arguments: list[Array] = []
        # Those that were about to be written to, or overlap one that was, by id.
        self.written: dict[int, Array] = {}
        # Each pytree that the function got a copy of, and that copy.
        self.copies: list[tuple[Any, Any]] = []

    def argument(self, value: Value, form: Form, origin: Any) -> Array:
        """The handle through which the function sees `origin`."""
        result = handle(value, form.kind, form.order)
        if form.kind is ARRAY:
            result._origin = origin
            self.arguments.append(result)
        return result

    def argument_under(self, array: RealArray) -> Array | None:
        owner = owner_of(array)
        for base in self.arguments:
            origin = sharing.origin_of(base)
            if type(origin) is np.ndarray and owner_of(origin) is owner and overlap(origin, array):
                return base
        return None

    def will_write_argument(self, base: Array) -> bool:
        origin = sharing.origin_of(base)
        if id(base) in self.written:
            return True
        if not (is_handle(origin) or is_real_array(origin) or type(origin) is ArrayType):
            return False
        if is_real_array(origin) and not is_writeable(origin):
            problem = f"Cannot write to this array: {READ_ONLY}."
            raise MutationError(at_user_line(problem, "Write to a copy: x = x.copy()."))
        group = [base]
        for member in group:  # The loop adds to this list as it goes.
            self.written[id(member)] = member
            self.borrow(member)
            others = (x for x in self.arguments if not any(x is each for each in group))
            group += [x for x in others if overlap(sharing.origin_of(member), sharing.origin_of(x))]
        if len(group) > 1:
            _Mirror(group)
        return True

    def borrow(self, base: Array) -> None:
        """From now on the caller's own array is out of date, should the function reach it too."""
        origin = sharing.origin_of(base)
        while is_handle(origin) and sharing.base_of(origin) is origin:
            origin = sharing.origin_of(origin)
        if issubclass(type(origin), np.ndarray):
            self.session.memory.add(origin, base)


def outermost(array: Any) -> Any:
    """What the first caller holds of an array that was passed on from one transform to the next."""
    while is_handle(array):
        base, steps = sharing.base_of(array), sharing.steps_to(array)
        origin = sharing.origin_of(base)
        if not (is_handle(origin) or is_real_array(origin)):
            break
        # An example of a batch, or a view that moves, may be any part of the whole.
        is_exact = origin.shape == base.shape and not any(step.is_traced for step in steps)
        array = sharing.view_along(origin, steps) if is_exact else origin
    return array


def _footprint(array: Any) -> RealArray:
    array = outermost(array)
    return sharing.positions_in_base(array) if is_handle(array) else addresses_in(array)


def overlap(a: Any, b: Any) -> bool:
    """Whether two arrays of the caller's share any element."""
    a, b = outermost(a), outermost(b)
    if is_handle(a) and is_handle(b):
        is_related = sharing.base_of(a) is sharing.base_of(b) and kind_of(b) is ARRAY
        return is_related and (a is b or bool(np.isin(_footprint(a), _footprint(b)).any()))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return not (is_handle(a) or is_handle(b)) and np.shares_memory(a, b)
    return a is b and is_real_array(a)  # On a device.


class _Mirror:
    """Copies each write to one of several overlapping arguments to the others."""

    def __init__(self, group: list[Array]) -> None:
        is_batched = any(outermost(base).shape != base.shape for base in group)
        if is_batched or len({base.dtype for base in group}) > 1:
            which = "Batched arguments" if is_batched else "Arguments of different dtypes"
            problem = f"{which} share memory, and one of them is written to."
            raise MutationError(at_user_line(problem, "Pass a copy."))
        self._group, self._is_copying = group, False
        for base in group:
            sharing.call_after_writes(base, self._copy_from)

    def _copy_from(self, source: Array) -> None:
        if self._is_copying:
            return
        self._is_copying = True
        try:
            for target in (each for each in self._group if each is not source):
                _copy_common(source, target)
        finally:
            self._is_copying = False


def _copy_common(source: Array, target: Array) -> None:
    origins = sharing.origin_of(source), sharing.origin_of(target)
    if origins[0] is origins[1]:
        return assign(target, source)
    _, ours, theirs = np.intersect1d(*map(_footprint, origins), return_indices=True)
    target[np.unravel_index(theirs, target.shape)] = source[np.unravel_index(ours, source.shape)]
    return None
