"""Calls of pandas and xarray. Their code is never rewritten: it is given data that it can hold."""

from __future__ import annotations

from typing import Any

from fnad.core import trees
from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.numpy.handles.foreign import Labelling, labelling_in, labelling_of, package_of
from fnad.transforms.frontend.runtime.native_calls import (
    Args,
    Call,
    Follow,
    Keywords,
    bind_unseen,
)
from fnad.transforms.frontend.runtime.operands import holds_traced
from fnad.transforms.frontend.runtime.purity import name_of
from fnad.transforms.frontend.state.places import Place
from fnad.transforms.frontend.state.session import Session, current_session


class TracedData(Place):
    """The handles in a labelled array, which become plain arrays when the transform ends."""

    def __init__(self, owner: Any, name: Any = None) -> None:
        super().__init__(owner, name)
        self._labelling: Any = labelling_of(type(owner))

    def get(self) -> Any:
        return tuple(self._labelling.handles_in(self.owner))

    def set(self, value: Any) -> None:
        self._labelling.replace_handles(self.owner, value)


class _Carried:
    """One of the library's functions, under its own name, that takes traced values."""

    def __init__(self, labelling: Labelling, function: Any) -> None:
        self._labelling, self._function = labelling, function
        self.__name__, self.__module__ = name_of(function), function.__module__
        self.__qualname__ = getattr(function, "__qualname__", self.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._labelling.call(self._function, args, kwargs)


def bind_labelled(function: Any, module: str, args: Args, kwargs: Keywords, follow: Follow) -> Call:
    """For a function or a class from `module`, which is pandas' or xarray's."""
    labelling, session = labelling_in(package_of(module)), current_session()
    if (target := labelling.written_by(name_of(function), args, kwargs)) is not None:
        _will_change(session, target, holds_traced([args, kwargs]))
    return bind_unseen(_Carried(labelling, function), args, kwargs, follow)


def _will_change(session: Session, target: Any, with_traced: bool) -> None:
    kind, reads = type(target).__name__, session.reads
    if session.provisional_depth:
        session.refuse_effect(f"A change to a {kind}")
    is_outside = bool(reads and reads.is_outside(target))
    if (is_outside and with_traced) or _is_copy_of_argument(session, target):
        problem = f"This {kind} is the caller's, and cannot be changed from here."
        raise MutationError(at_user_line(problem, "Change a copy: x = x.copy()."))
    if reads and is_outside:  # The change is made only while tracing, which the next call repeats.
        reads.guards.labelled(target)
    elif with_traced or session.is_alert:
        session.will_write(TracedData(target))


def _is_copy_of_argument(session: Session, target: Any) -> bool:
    copies = [copy for region in session.regions for _, copy in getattr(region, "copies", ())]
    is_given = any(id(target) in getattr(region, "paths", ()) for region in session.regions)
    return is_given or any(target is leaf for leaf in trees.flatten(copies)[0])
