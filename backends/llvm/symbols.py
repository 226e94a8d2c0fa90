"""What generated code points to.

Addresses differ between processes, so the code reads them from a table. Each symbol here can be
pickled, and then finds its address again in the process that loads it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, Protocol

import numpy as np

P = ParamSpec("P")


class Symbol(Protocol):
    """It keeps alive what is at its address."""

    @property
    def key(self) -> Hashable:
        """What two symbols share only if they are the same."""

    @property
    def address(self) -> int: ...


class Address(int):
    """Of a function or a variable that lasts as long as the process."""

    find: Callable[[], Address] | None = None

    @property
    def address(self) -> int:
        return int(self)

    key = address

    def __reduce__(self) -> tuple[Any, ...]:
        if self.find is None:
            raise TypeError("Only this process knows what is at this address.")
        return self.find, ()


def locates(find: Callable[P, int]) -> Callable[P, Address]:
    """For a module's function that gives an address, and that another process can call too."""

    @functools.wraps(find)
    def located(*args: P.args, **kwargs: P.kwargs) -> Address:
        address = Address(find(*args, **kwargs))
        address.find = functools.partial(located, *args, **kwargs)
        return address

    return located


class Instance:
    """A Python object."""

    def __init__(self, value: object) -> None:
        self._value = value

    @property
    def address(self) -> int:
        return id(self._value)

    key = address


class ArrayData:
    """The data of a contiguous array."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    @property
    def address(self) -> int:
        return int(self._array.ctypes.data)

    @property
    def key(self) -> Hashable:
        return self.address, self._array.nbytes


class Words(ArrayData):
    """64-bit integers, of which some may be an `Address`."""

    def __init__(self, words: Sequence[int]) -> None:
        super().__init__(np.array(words, np.int64))
        self._words = tuple(words)

    @property
    def key(self) -> Hashable:
        return Words, self._words

    def __reduce__(self) -> tuple[Any, ...]:
        return Words, (self._words,)
