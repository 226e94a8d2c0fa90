"""The places in which a Python program keeps its state, each with one way to read and to set it.

Setting one runs none of the user's code, so a write can be undone and done again.
"""

from __future__ import annotations

from collections import deque
from types import CellType
from typing import Any, NamedTuple

from fnad.core.source import Source
from fnad.core.types import Value
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.handle import set_stored, stored_values
from fnad.transforms.frontend.state.structures import own_dict, slots_of


class _Unbound:
    def __repr__(self) -> str:
        return "not set"


# What a place holds if it has no value.
UNBOUND: Any = _Unbound()


class Place:
    """Part of `owner`. Two objects for the same place have equal keys."""

    # The lines that set it, for error messages.
    lines: tuple[Source, ...] = ()

    def __init__(self, owner: Any, name: Any = None) -> None:
        self.owner, self.name = owner, name
        self.key: tuple[Any, ...] = type(self), id(owner), name

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def missing(self) -> Exception:
        """What Python raises on reading it while it is `UNBOUND`."""
        return NameError(f"{self} is not set")

    def __str__(self) -> str:
        return f"the contents of this {type(self.owner).__name__}"


class LocalVariable(Place):
    """A variable of a function."""

    def __init__(self, cell: CellType | None, name: str) -> None:
        super().__init__(CellType() if cell is None else cell, name)

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if value is UNBOUND:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value

    def missing(self) -> Exception:
        return UnboundLocalError(f"cannot access local variable {self.name!r}, which has no value")

    def __str__(self) -> str:
        return f"`{self.name}`" if self.name.isidentifier() else self.name


class Item(Place):
    """An item of a dict, which may be a module's globals, or one position of a list."""

    def get(self) -> Any:
        if isinstance(self.owner, dict):
            return dict.get(self.owner, self.name, UNBOUND)
        is_within = -len(self.owner) <= self.name < len(self.owner)
        return list.__getitem__(self.owner, self.name) if is_within else UNBOUND

    def set(self, value: Any) -> None:
        # A subclass of dict may be an OrderedDict, which keeps a second record of its keys.
        native: Any = next(x for x in type(self.owner).__mro__ if not x.__flags__ & _IS_PYTHON)
        if value is not UNBOUND:
            native.__setitem__(self.owner, self.name, value)
        elif self.get() is not UNBOUND:
            native.__delitem__(self.owner, self.name)

    def missing(self) -> Exception:
        return KeyError(self.name)

    def __str__(self) -> str:
        return f"the item {self.name!r}"


_IS_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE


class Attribute(Place):
    """What an instance or a class itself stores under a name, whatever it inherits."""

    def get(self) -> Any:
        if issubclass(type(self.owner), type):
            return vars(self.owner).get(self.name, UNBOUND)
        if slot := slots_of(type(self.owner)).get(self.name):
            try:
                return slot.__get__(self.owner)
            except AttributeError:
                return UNBOUND
        return (own_dict(self.owner) or {}).get(self.name, UNBOUND)

    def set(self, value: Any) -> None:
        base: Any = type if issubclass(type(self.owner), type) else object
        if value is not UNBOUND:
            base.__setattr__(self.owner, self.name, value)
        elif self.get() is not UNBOUND:
            base.__delattr__(self.owner, self.name)

    def missing(self) -> Exception:
        return AttributeError(
            f"{type(self.owner).__name__!r} object has no attribute {self.name!r}"
        )

    def __str__(self) -> str:
        return f"the attribute `{self.name}`"


class Items(Place):
    """All that a list, a deque or a set holds. Its value is a new list of that."""

    def get(self) -> list[Any]:
        return list(self._native().__iter__(self.owner))

    def set(self, value: list[Any]) -> None:
        native = self._native()
        native.clear(self.owner)
        (native.update if native is set else native.extend)(self.owner, value)

    def _native(self) -> Any:
        return next(base for base in (list, deque, set) if isinstance(self.owner, base))


class Count(Place):
    """The length of a list, which can only be read."""

    def get(self) -> int:
        return list.__len__(self.owner)


class Stored(NamedTuple):
    """The value of `Elements`."""

    value: Value


class Elements(Place):
    """The elements of an array. Its owner is the base handle."""

    owner: Array

    def get(self) -> Stored:
        return Stored(stored_values(self.owner)[1])

    def set(self, value: Stored) -> None:
        set_stored(self.owner, value.value)

    def __str__(self) -> str:
        return "this array"
