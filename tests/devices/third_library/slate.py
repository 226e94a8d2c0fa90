"""A tiny array library with two devices, which is not CuPy and knows nothing of fnad.

Its arrays cannot be mistaken for NumPy's: they have no arithmetic, and refuse conversion.
"""

import contextlib
import contextvars

import numpy as np

current = contextvars.ContextVar("current", default=0)


@contextlib.contextmanager
def using(slot):
    token = current.set(slot)
    try:
        yield
    finally:
        current.reset(token)


class Slate:
    """An array on the current device."""

    base = None

    def __init__(self, data):
        self.chalk, self.slot = np.array(data, order="C"), current.get()
        for name in ("shape", "dtype", "ndim", "size", "itemsize", "strides", "flags"):
            setattr(self, name, getattr(self.chalk, name))

    def copy(self, order="C"):
        return Slate(self.chalk)

    def __array__(self, *args, **kwargs):
        raise TypeError("A Slate is not converted implicitly.")
