"""The state of a random generator, of NumPy's or of Python's."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any


def is_generator(value: Any) -> bool:
    """It asks by name, so as not to import `numpy.random`."""
    names = (f"{base.__module__}.{base.__name__}" for base in type(value).__mro__)
    return not _CLASSES.isdisjoint(names)


_CLASSES = {"numpy.random._generator.Generator", "numpy.random.mtrand.RandomState", "random.Random"}


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):  # It has none.
        return None
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)


def set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    elif state is not None:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


@contextlib.contextmanager
def state_kept(generator: Any) -> Iterator[None]:
    """A block whose draws leave no mark on the generator."""
    state = state_of(generator)
    try:
        yield
    finally:
        set_state(generator, state)
