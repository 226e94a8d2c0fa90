"""The attributes of `ndarray` that describe its memory, as NumPy would have laid it out."""

from __future__ import annotations

from fnad.core.errors import MutationError, UnsupportedError
from fnad.core.source import at_user_line
from fnad.numpy.handles import layout
from fnad.numpy.handles.handle import READ_ONLY, Handle
from fnad.numpy.handles.layout import Strides


def known_strides(x: Handle) -> Strides:
    """The strides in elements, for a use that cannot do without them."""
    strides = x._strides()
    if strides is None:
        problem = "The memory layout that NumPy would give this array is not known."
        raise UnsupportedError(at_user_line(problem, "Call np.ascontiguousarray on it first."))
    return strides


class Flags:
    """`ndarray.flags`."""

    aligned = True
    writebackifcopy = False

    def __init__(self, array: Handle) -> None:
        self._array = array

    @property
    def c_contiguous(self) -> bool:
        return layout.is_dense(self._array._shape, known_strides(self._array))

    @property
    def f_contiguous(self) -> bool:
        return layout.is_dense(self._array._shape[::-1], known_strides(self._array)[::-1])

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
