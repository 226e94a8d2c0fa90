"""`ndarray.flat` for a handle."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import IndexingError
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, as_array
from fnad.numpy.handles.indexing import set_flat


class FlatIterator:
    """The elements in C order, to iterate over, read and write."""

    def __init__(self, array: Array) -> None:
        self.base, self.index = as_array(array), 0

    @property
    def coords(self) -> tuple[int, ...]:
        return self._coordinates(self.index % max(len(self), 1))

    def _coordinates(self, position: int) -> tuple[int, ...]:
        if not -len(self) <= position < len(self):
            raise IndexingError(f"index {position} is out of bounds for size {len(self)}")
        return tuple(map(int, np.unravel_index(position % len(self), self.base.shape)))

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> FlatIterator:
        return self

    def __next__(self) -> ArrayLike:
        if self.index == len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, index: Any) -> ArrayLike:
        if type(index) is int:
            return self.base[self._coordinates(index)]
        return self.base.ravel()[index].copy()

    def __setitem__(self, index: Any, value: ArrayLike) -> None:
        if type(index) is int:
            self.base[self._coordinates(index)] = value
        else:
            set_flat(self.base, as_array(np.arange(len(self)))[index], value)

    def copy(self) -> ArrayLike:
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.copy(), dtype)

    def __eq__(self, other: Any) -> Any:
        return self.copy() == other

    def __ne__(self, other: Any) -> Any:
        return self.copy() != other
