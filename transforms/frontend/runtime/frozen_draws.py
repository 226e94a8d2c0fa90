"""Warns of random draws that are made once, while tracing, for code that runs many times."""

from __future__ import annotations

import pickle
import random
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from fnad.core.source import user_source
from fnad.core.tracing import context, running_traces
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.operands import contents
from fnad.transforms.frontend.state.generators import is_generator, state_of
from fnad.transforms.frontend.state.session import Session
from fnad.transforms.frontend.state.structures import reachable


def is_batched() -> bool:
    """Whether the user's code that runs now stands for several examples."""
    return any(trace.maps and trace.listener for trace in running_traces())


def is_traced_once(session: Session) -> bool:
    return bool(session.bets or context.trace.staged or is_batched())


def is_seeded_here(session: Session, generator: Any) -> bool:
    """Whether the traced function itself made `generator` from a seed."""
    return session.seeded.get(id(generator), (None, None))[1] is not None


def note_frozen_draw(session: Session, generator: Any, state: Any) -> None:
    """A draw is made now, in code that is traced once, from a generator that had this `state`."""
    if session.bets:
        session.bets.drawn.setdefault(id(generator), (generator, state))
    if is_seeded_here(session, generator) or session.regions[0].name == "eval_shape":
        return
    repeats = "example" if is_batched() else "call"
    message = (
        f"A draw from numpy.random or a generator cannot be made anew here, so every {repeats}"
        " will repeat the same numbers. Pass the samples as an argument, or pass a key and use"
        " fnad.random."
    )
    if session.bets:
        session.bets.warnings[user_source()] = message
    else:
        warnings.warn_explicit(message, UserWarning, *user_source())


@contextmanager
def noticing_draws(session: Session, reached: Iterable[Any]) -> Iterator[None]:
    """A block for code that is not rewritten. Its draws show in the generators within reach."""
    if not (session.regions and is_traced_once(session)):
        yield
        return
    numpys = _numpys_generator()
    found = reachable([numpys, random.random, *reached], _within_reach)
    before = [(generator, state_of(generator)) for generator in filter(is_generator, found)]
    yield
    for generator, state in before:
        if pickle.dumps(state_of(generator)) != pickle.dumps(state):  # A state may hold arrays.
            note_frozen_draw(session, generator, state)
    if numpys is None and (numpys := _numpys_generator()):
        # The block imported numpy.random, so there is no earlier state. A Mersenne Twister that has
        # been seeded from entropy and never used stands at position 623.
        if (state := state_of(numpys))["state"].get("pos") != 623:
            note_frozen_draw(session, numpys, state)


def _numpys_generator() -> Any:
    """The one behind `numpy.random`'s functions, or None if nobody has imported that."""
    return getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)


def _within_reach(value: Any) -> Iterable[Any]:
    if type(value) is FunctionType and author_of(value.__module__) is Author.USER:
        return [*contents(value), *map(value.__globals__.get, value.__code__.co_names)]
    return contents(value)
