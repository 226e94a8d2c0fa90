"""Random generators. Under `jit` a draw happens at run time, from the stream of the plain run."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from fnad.core.errors import TracedValueError, UnsupportedError, for_want_of
from fnad.core.source import at_user_line
from fnad.core.tracing import context, resume, running_traces
from fnad.core.types import type_of
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.convert import concrete, handle, kind_of, map_handles, read
from fnad.transforms.frontend.flow.effects import Deferred
from fnad.transforms.frontend.flow.freezing import is_number
from fnad.transforms.frontend.runtime.calls import binds, binds_methods_of
from fnad.transforms.frontend.runtime.frozen_draws import (
    is_seeded_here,
    is_traced_once,
    note_frozen_draw,
)
from fnad.transforms.frontend.runtime.native_calls import (
    Args,
    Call,
    Keywords,
    call_of,
    call_on_real_arrays,
)
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    holds_traced,
    is_hidden,
    is_traced,
    see_all,
)
from fnad.transforms.frontend.state.bets import Bet, Stake
from fnad.transforms.frontend.state.generators import set_state, state_kept, state_of
from fnad.transforms.frontend.state.session import Session, current_session

_BET = Bet(Stake.DRAW)


@binds_methods_of(random.Random)
def _bind_draw(method: Any, /, *args: Any, **kwargs: Any) -> Call:
    return call_of(draw, [method.__self__, method, *see_all(args)], see_all(kwargs))


def draw(generator: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What a method of `generator` gives, now or at run time."""
    session = current_session()
    if _draws_at_run_time(session, generator):
        return _staged_draw(session, generator, method, args, kwargs)
    if session.is_old(generator):
        session.refuse_effect("A draw from a random generator")
    if is_traced_once(session):
        note_frozen_draw(session, generator, state_of(generator))
    if holds_traced([args, kwargs]):
        with state_kept(generator):
            _require_no_derivative(method, _with_stand_ins(method, args, kwargs), args)
    args, kwargs = _known(args, kwargs, f"A draw by {method.__name__}")
    return call_on_real_arrays(session, method, args, kwargs)


def _known(args: Args, kwargs: Keywords, purpose: str) -> tuple[Args, Keywords]:
    def known(x: Any) -> Any:
        return concrete(x, purpose) if is_traced(x) else x

    return tuple(map(known, args)), {name: known(x) for name, x in kwargs.items()}


def _draws_at_run_time(session: Session, generator: Any) -> bool:
    bets = session.bets
    is_allowed = bets.has_effects and _BET not in bets.lost if bets else context.trace.staged
    is_batched = any(trace.maps and trace.listener for trace in running_traces())
    if not is_allowed or is_batched:
        if id(generator) in session.generators:
            raise TracedValueError(at_user_line("This draw cannot be made at run time.", ""))
        return False
    if id(generator) not in session.generators and is_seeded_here(session, generator):
        # It gives the same numbers in each call, so they are constants unless a loop draws.
        home = session.seeded[id(generator)][1]
        regions = session.regions
        inner = regions[regions.index(home) + 1 :] if home in regions else regions[1:]
        repeating = next((each for each in inner if each.is_provisional or each.repeats), None)
        if repeating is None:
            return False
        state = state_of(generator)
        with resume(repeating.trace.parent):
            Deferred(session).perform("seed", lambda _: set_state(generator, state))
    session.generators[id(generator)] = generator
    return True


def _staged_draw(session: Session, generator: Any, method: Any, args: Any, kwargs: Keywords) -> Any:
    if session.bets:
        session.bets.make(_BET)
    with state_kept(generator):
        sample = _with_stand_ins(method, args, kwargs)
    is_seeding = sample is None and method.__name__ in ("seed", "set_state", "setstate")
    if not (is_seeding or is_number(sample)) or "out" in kwargs:
        raise TracedValueError(at_user_line(f"{method.__name__} cannot be called at run time.", ""))
    _require_no_derivative(method, sample, args)
    deferred = Deferred(session)
    given = deferred.later((args, kwargs))

    def run(operands: Any) -> Any:
        real_args, real_kwargs = given(operands)
        return method(*real_args, **real_kwargs)

    found = deferred.perform(method.__name__, run, [] if is_seeding else [type_of(read(sample))])
    if session.bets:
        session.bets.make(_BET, found)
    return None if is_seeding else handle(found[0], kind_of(sample))


def _with_stand_ins(method: Any, args: Any, kwargs: Keywords) -> Any:
    """A draw with likely values for the traced parameters, which shows the type of its result."""
    counts = iter(range(1, len(args) + len(kwargs) + 1))

    def stand_in(name: Any, value: Any) -> Any:
        if type(value) not in HANDLES:
            return value
        is_size = name == "size" or (
            value.dtype.kind in "iu" and method.__name__ not in _TAKING_INTEGERS
        )
        if is_size or not is_hidden(value):
            return concrete(value, f"The size of a draw by {method.__name__}")
        number = 1 / value.shape[-1] if name in ("p", "pvals") and value.ndim else 0.5
        found = np.full(
            value.shape, next(counts) if value.dtype.kind in "iu" else number, value.dtype
        )
        return found if kind_of(value) is ARRAY else found.item()

    return method(
        *[stand_in(None, x) for x in args], **{k: stand_in(k, x) for k, x in kwargs.items()}
    )


# Their integer parameters need not be sizes, if they come first.
_TAKING_INTEGERS = ("binomial", "randrange", "seed")


def _require_no_derivative(method: Any, sample: Any, args: Any) -> None:
    traced = [read(x) for x in args if is_traced(x) and x.dtype.kind in "fc"]
    if traced and np.asarray(sample).dtype.kind in "fc":
        problem = f"A draw by {method.__name__} has no derivative in its parameters."
        raise for_want_of(
            UnsupportedError(at_user_line(problem, "Use fnad.random, whose samplers have one.")),
            traced,
        )


def binds_makers(*makers: Any) -> None:
    """Register functions and classes that make a generator from a seed."""
    for maker in makers:
        binds(maker)(
            lambda *args, maker=maker, **kwargs: (_new_generator, maker, *see_all((args, kwargs)))
        )


def _new_generator(maker: Any, args: Any, kwargs: Keywords) -> Any:
    session = current_session()
    seed = next(iter([*args, *kwargs.values()]), None)
    args, kwargs = map_handles(lambda x: concrete(x, "A seed"), (args, kwargs))
    generator = maker(*args, **kwargs)
    is_fixed = seed is not None and (
        not hasattr(seed, "random_raw") or is_seeded_here(session, seed)
    )
    if generator is not seed and session.regions:
        session.note_birth(generator)
        session.seeded[id(generator)] = generator, session.regions[-1] if is_fixed else None
    return generator


binds_makers(random.Random)
