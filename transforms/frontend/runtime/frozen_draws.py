"""Warns of random draws that are made once, while tracing, for code that runs many times."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.operands import contents
from fnad.transforms.frontend.state.generators import is_generator, state_of
from fnad.transforms.frontend.state.session import Session
from fnad.transforms.frontend.state.structures import reachable


def _has_examples(session: Session) -> bool:
    """Whether the user maps this code. What fnad maps itself, as in `jacfwd`, is a single run."""
    return any(region.trace.maps and not region.passes_writes for region in session.regions)


def is_traced_once(session: Session) -> bool:
    """Whether the code that runs now stands for several calls, steps or examples."""
    is_in_body = any(region.is_lax_body for region in session.regions)
    return bool(session.bets or is_in_body or _has_examples(session))


def is_seeded_here(session: Session, generator: Any) -> bool:
    """Whether the traced function itself made `generator` from a seed."""
    return session.seeded.get(id(generator), (None, None))[1] is not None


def note_frozen_draw(session: Session, generator: Any, state: Any) -> None:
    """A draw is made now, in code that is traced once, from a generator that had this `state`."""
    if session.bets:
        session.bets.drawn.setdefault(id(generator), (generator, state))
    if is_seeded_here(session, generator) or session.regions[0].name == "eval_shape":
        return
    repeats = "example" if _has_examples(session) else "call"
    session.warn(
        f"A draw from numpy.random or a generator cannot be made anew here, so every {repeats}"
        " will repeat the same numbers. Pass the samples as an argument, or pass a key and use"
        " fnad.random."
    )


@contextmanager
def noticing_draws(session: Session, reached: Iterable[Any]) -> Iterator[None]:
    """A block for code that is not rewritten. Its draws show in the generators within reach."""
    if not is_traced_once(session):
        yield
        return
    numpys = _numpys_generator()
    found = reachable([numpys, random.random, *reached], _within_reach)
    before = [(generator, state_of(generator)) for generator in filter(is_generator, found)]
    yield
    for generator, state in before:
        if pickle.dumps(state_of(generator)) != pickle.dumps(state):  # A state may hold arrays.
            note_frozen_draw(session, generator, state)
    # If the block imported numpy.random, there is no earlier state. A Mersenne Twister that has
    # been seeded from entropy and never used stands at position 623.
    imported = None if numpys else _numpys_generator()
    if imported and (state := state_of(imported))["state"].get("pos") != 623:
        note_frozen_draw(session, imported, state)


def _numpys_generator() -> Any:
    """The one behind `numpy.random`'s functions, or None if nobody has imported that."""
    return getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)


def _within_reach(value: Any) -> Iterable[Any]:
    if type(value) is FunctionType and author_of(value.__module__) is Author.USER:
        return [*contents(value), *map(value.__globals__.get, value.__code__.co_names)]
    return contents(value)
