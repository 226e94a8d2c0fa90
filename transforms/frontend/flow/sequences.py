"""What a `for` loop can go over by position, and so can be compiled for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fnad.core.errors import TracedValueError, for_want_of
from fnad.core.lengths import value_of
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer
from fnad.core.types import INDEX
from fnad.numpy.handles.array import WEAK
from fnad.numpy.handles.convert import as_integer, handle, shape_of
from fnad.primitives.control import ENDLESS
from fnad.primitives.integers import Integer, folded, greatest, least, select, steps_between
from fnad.primitives.logic import cast, require


def as_int(value: Integer) -> Any:
    """What the user's code holds for an integer: a Python one, or a handle that stands for one."""
    return handle(cast(value, INDEX), WEAK) if isinstance(value, Tracer) else int(value)


class Indexed:
    """A sequence whose length and positions may be traced."""

    def length(self) -> Integer:
        """It may be negative for none."""
        raise NotImplementedError

    def item(self, position: Integer) -> Any:
        raise NotImplementedError

    def known_length(self) -> int:
        if isinstance(length := self.length(), Tracer):
            problem = "This needs a number of items that is known when tracing."
            cure = "Go over them in a `for` statement or a list comprehension."
            raise for_want_of(TracedValueError(at_user_line(problem, cure)), [length])
        return max(int(length), 0)

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < self.known_length():  # A list may grow on the way.
            yield self.item(position)
            position += 1


class Range(Indexed):
    """`range`, or with no `stop` `itertools.count`."""

    def __init__(self, start: Integer, stop: Integer, step: Integer) -> None:
        self._start, self._step = start, step
        if stop is None:
            self._length = ENDLESS
        elif isinstance(step, Tracer):
            message = "range() arg 3 must not be zero"
            step = require(step, step != 0, error="InvalidValueError", message=message)
            self._length = (stop - start + step - select(step > 0, 1, -1)) // step
        else:
            distance = steps_between(*((start, stop) if step > 0 else (stop, start)))
            self._length = distance if abs(step) == 1 else (distance + abs(step) - 1) // abs(step)

    def length(self) -> Integer:
        return self._length

    def item(self, position: Integer) -> Any:
        return as_int(self._start + position * self._step)

    def __len__(self) -> int:
        return self.known_length()

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]


class Rows(Indexed):
    """Those of an array, by `get(array, index)`."""

    def __init__(self, array: Any, get: Any) -> None:
        self._array, self._get = array, get

    def length(self) -> Integer:
        return value_of(shape_of(self._array)[0])

    def item(self, position: Integer) -> Any:
        return self._get(self._array, as_int(position))


class Zipped(Indexed):
    def __init__(self, *sequences: Indexed) -> None:
        self._sequences = sequences

    def length(self) -> Integer:
        shortest, *others = (each.length() for each in self._sequences)
        for length in others:
            shortest = length if shortest is ENDLESS else least(shortest, length)
        return shortest

    def item(self, position: Integer) -> Any:
        return tuple([each.item(position) for each in self._sequences])


class Reversed(Indexed):
    def __init__(self, sequence: Indexed) -> None:
        self._sequence, self._length = sequence, sequence.length()

    def length(self) -> Integer:
        return self._length

    def item(self, position: Integer) -> Any:
        return self._sequence.item(folded(self._length - 1 - position))


class CartesianProduct(Indexed):
    """`itertools.product`."""

    def __init__(self, *sequences: Indexed) -> None:
        self._sequences = [(each, greatest(each.length(), 0)) for each in sequences]

    def length(self) -> Integer:
        total: Integer = 1
        for _, length in self._sequences:
            total = total * length
        return total

    def item(self, position: Integer) -> Any:
        items = []
        for sequence, length in reversed(self._sequences):
            items.append(sequence.item(position % length))
            position = position // length
        return tuple(items[::-1])


class Selections(Indexed):
    """`itertools.combinations` and its like: the items at each row of positions in `table`."""

    def __init__(self, sequence: Indexed, table: Rows) -> None:
        self._sequence, self._table = sequence, table

    def length(self) -> Integer:
        return self._table.length()

    def item(self, position: Integer) -> Any:
        return tuple([self._sequence.item(as_integer(i)) for i in self._table.item(position)])


class Keyed(Indexed):
    """`numpy.ndenumerate`: each of `keys`, with what `get` gives for it."""

    def __init__(self, keys: Indexed, get: Any) -> None:
        self._keys, self._get = keys, get

    def length(self) -> Integer:
        return self._keys.length()

    def item(self, position: Integer) -> Any:
        return (key := self._keys.item(position)), self._get(key)


class Cursor:
    """The iterator that `zip` and its like give, if a loop could go over it by position instead."""

    def __init__(self, sequence: Indexed) -> None:
        self._sequence: Indexed | None = sequence
        self._items: Iterator[Any] = iter(sequence)

    def take(self) -> Indexed | None:
        """Its sequence, unless it has been started. It cannot be used afterwards."""
        sequence, self._sequence = self._sequence, None
        if sequence is not None:
            self._items = iter(self._refuse, None)
        return sequence

    @property
    def is_unstarted(self) -> bool:
        return self._sequence is not None

    @staticmethod
    def _refuse() -> None:
        problem = "This iterator was also handed to a `for` loop, through `zip` or `enumerate`."
        raise TracedValueError(at_user_line(problem, "Make it a list first."))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self._sequence = None
        return next(self._items)
