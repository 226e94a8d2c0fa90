"""The state of a random generator, of NumPy's or of Python's."""

from __future__ import annotations

from typing import Any


def is_generator(value: Any) -> bool:
    """It asks by name, so as not to import `numpy.random`."""
    names = (f"{base.__module__}.{base.__name__}" for base in type(value).__mro__)
    return not _CLASSES.isdisjoint(names)


_CLASSES = {"numpy.random._generator.Generator", "numpy.random.mtrand.RandomState", "random.Random"}


def state_of(generator: Any) -> Any:
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return (
        generator.get_state(legacy=False)
        if hasattr(generator, "get_state")
        else generator.getstate()
    )


class with_state:
    """A block after which a generator is in `state`."""

    def __init__(self, generator: Any, state: Any) -> None:
        self._generator, self._state = generator, state

    def restore(self) -> None:
        if hasattr(self._generator, "bit_generator"):
            self._generator.bit_generator.state = self._state
        else:
            (getattr(self._generator, "set_state", None) or self._generator.setstate)(self._state)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.restore()
