"""Notices draws from NumPy's global generator, which tracing would freeze into the program."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fnad.core.source import user_source


def _global_state() -> Any:
    """A comparable copy of the generator's state, or None if nobody has imported it."""
    generator = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    return None if generator is None else _comparable(generator.get_state(legacy=False))


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _comparable(part) for name, part in state.items()}
    return state.tobytes() if hasattr(state, "tobytes") else state


def _was_used(before: Any, after: Any) -> bool:
    if before is not None or after is None:
        return bool(before != after)
    # The block imported numpy.random, so there is no earlier state to compare with. A Mersenne
    # Twister that has been seeded from entropy and never used stands at position 623.
    return bool(after["state"].get("pos") != 623)


@contextmanager
def warning_of_frozen_draws(transform: str) -> Iterator[None]:
    """Warn if the block uses `numpy.random`'s global state, unless the program never runs."""
    before = _global_state()
    yield
    if transform != "eval_shape" and _was_used(before, _global_state()):
        message = (
            f"numpy.random was used while {transform} traced this function, so every call will"
            " repeat the same numbers. Pass the samples as an argument, or pass a key and use"
            " fnad.random."
        )
        warnings.warn_explicit(message, UserWarning, *user_source())
