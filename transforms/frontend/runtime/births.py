"""Tells the objects that are made in an arm or a loop's body from those that were there before.

A write to a new object need not be undone. One is known by its count of references, as Python has
no other way to say that a call has just made it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import (
    ATOMS,
    is_handle,
    parts,
)


def made(value: Any) -> Any:
    """The result of an operation. If nothing else refers to it, it was made just now."""
    if type(value) not in ATOMS and sys.getrefcount(value) <= _SOLE:
        session = current_session()
        if session.regions and session.regions[-1].born is not None:
            _note_birth(session, value)
    return value


def _note_birth(session: Session, value: Any) -> None:
    session.note_birth(value)
    for part in _new_parts(value):
        _note_birth(session, part)


def _new_parts(value: Any) -> Iterator[Any]:
    if type(value) is np.ndarray:
        inner = [value.base]
    elif type(value) in (list, tuple) and ATOMS.issuperset(map(type, value)):
        return
    else:
        inner = [] if is_handle(value) else list((parts(value) or {}).values())
    for position in range(len(inner)):  # `value` and `inner` each hold one reference.
        if type(inner[position]) not in ATOMS and _references(inner[position]) <= _SOLE + 2:
            yield inner[position]


def _references(value: Any) -> int:
    return sys.getrefcount(value)


# What `getrefcount` says of a parameter that nothing else refers to, in this Python.
_SOLE = _references([])
