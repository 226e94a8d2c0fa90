"""The attributes of `ndarray` that tell of its memory, as NumPy would have laid it out."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import IndexingError, InvalidValueError, MutationError, UnsupportedError
from fnad.core.source import at_user_line
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import READ_ONLY, Array, View
from fnad.numpy.handles.convert import ArrayLike, as_array, read
from fnad.numpy.handles.indexing import set_flat
from fnad.numpy.handles.layout import Strides


def known_strides(x: Array) -> Strides:
    """The strides in elements, for a use that cannot do without them."""
    strides = x._strides()
    if strides is None:
        problem = "The memory layout that NumPy would give this array is not known."
        raise UnsupportedError(at_user_line(problem, "Call np.ascontiguousarray on it first."))
    return strides


def reshape_in_place(x: Any, shape: Any, *, resize: bool = False) -> None:
    """`x.shape = shape`, or `x.resize(shape)`, which may also cut it short or add zeros."""
    if type(x) is not View:
        x._check_writable(False)
        if not x._is_contiguous() or (resize and x._foreign):
            problem = "Only an array in C order, with memory of its own, changes shape in place."
            raise MutationError(at_user_line(problem, "Write x = x.reshape(shape)."))
    if resize and (size := int(np.prod(shape))) != x.size:
        if type(x) is View:
            raise InvalidValueError("cannot resize this array: it does not own its data")
        reshaped = np.pad(x.ravel()[:size], (0, max(size - x.size, 0))).reshape(shape)
    else:
        reshaped = x.reshape(shape, copy=False)
    if type(x) is View:
        vars(x).update({"_order": None} | vars(reshaped))
    else:
        x._value = x._value.reshape(reshaped.shape) if x._foreign else read(reshaped)
        x._owned = False
        x._version += 1


class Flags:
    """`ndarray.flags`."""

    aligned = True
    writebackifcopy = False

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return layout.is_dense(self._array.shape, known_strides(self._array))

    @property
    def f_contiguous(self) -> bool:
        return layout.is_dense(self._array.shape[::-1], known_strides(self._array)[::-1])

    contiguous, fortran = c_contiguous, f_contiguous
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    forc = property(lambda self: self.f_contiguous or self.c_contiguous)
    owndata = property(lambda self: self._array._root is self._array)

    @property
    def writeable(self) -> bool:
        try:
            self._array._check_writable(False)
        except MutationError:
            return False
        return True

    @writeable.setter
    def writeable(self, allowed: bool) -> None:
        x = self._array
        if not allowed:
            x._refusal = x._refusal or READ_ONLY
            return
        if x._refusal == READ_ONLY and (self.owndata or not x._root._refusal):
            x._refusal = None
        x._check_writable(False)

    def __getitem__(self, key: str) -> bool:
        short = {
            "C": "contiguous",
            "F": "fortran",
            "W": "writeable",
            "O": "owndata",
            "A": "aligned",
        }
        if not hasattr(Flags, name := short.get(key, key.lower())):
            raise KeyError(f"Unknown flag {key!r}")
        return bool(getattr(self, name))


class FlatIterator:
    """`ndarray.flat`: the elements in C order, to iterate over, read and write."""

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
