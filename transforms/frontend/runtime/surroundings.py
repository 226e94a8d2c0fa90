"""Reads of the environment and the clock, which differ from one call to the next."""

from __future__ import annotations

import os
import time
from typing import Any

from fnad.transforms.frontend.runtime.calls import bind, binds
from fnad.transforms.frontend.runtime.native_calls import Call
from fnad.transforms.frontend.state.session import current_session


@binds(os.getenv)
def _bind_getenv(key: Any, default: Any = None) -> Call:
    if reads := current_session().reads:
        reads.reach(os.environ)
    return bind(os.environ.get, key, default)


def _read_clock(clock: Any) -> Any:
    session = current_session()
    if session.provisional_depth:
        session.refuse_effect(f"A call of {clock.__name__}")
    if session.bets and session.bets.has_effects:
        session.warn(
            "The clock is read while jit traces this function, and not in each call. Read it"
            " outside, and pass the time in if it is needed."
        )
    return clock()


for _name in ("time", "monotonic", "perf_counter", "process_time"):
    for _clock in (getattr(time, _name), getattr(time, f"{_name}_ns")):
        binds(_clock)(lambda _clock=_clock: (_read_clock, _clock))
