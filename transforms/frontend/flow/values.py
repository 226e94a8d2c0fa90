"""What a variable can hold after a traced branch or a compiled loop, besides Python's values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from fnad.core.errors import TracedValueError, for_want_of
from fnad.core.source import at_user_line
from fnad.core.types import Value
from fnad.numpy.handles.array import Array
from fnad.primitives.integers import Integer
from fnad.transforms.frontend.state.places import UNBOUND, Place
from fnad.transforms.frontend.state.structures import ATOMS, is_handle, parts


class _OnlyForRewrittenCode:
    """Rewritten code knows what to do with one. Any other code gets an error that says why not."""

    def error(self) -> TracedValueError:
        raise NotImplementedError

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self.error()

    __array__ = __bool__ = __float__ = __index__ = __iter__ = __len__ = __call__ = _refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __lt__ = __gt__ = __getitem__ = _refuse


@dataclass(eq=False, repr=False)
class Choice(_OnlyForRewrittenCode):
    """One of `options`, which are too unlike to be one array. `index` says which, at run time.

    An operation on it is a branch, which does that operation on each option.
    """

    index: Value
    options: list[Any]
    # Where it arose.
    place: Place

    def error(self) -> TracedValueError:
        kinds = " or ".join(dict.fromkeys(map(description_of, self.options)))
        lines = "".join(f"\n  {line}" for line in self.place.lines)
        problem = (
            f"This needs one type and shape, but {self.place} is {kinds}, by a traced condition."
        )
        cure = f"It is set by{lines}\n" * bool(lines) + "Give it one type and shape on every path."
        return for_want_of(TracedValueError(at_user_line(problem, cure)), [self.index])

    def __format__(self, spec: str) -> NoReturn:
        raise self.error()

    __str__ = _OnlyForRewrittenCode._refuse

    def __repr__(self) -> str:
        return f"<traced choice of {self.options}>"


def description_of(value: Any) -> str:
    if value is UNBOUND or (type(value) in ATOMS and not hasattr(value, "dtype")):
        return repr(value)
    if is_handle(value) or hasattr(value, "dtype"):
        return f"{value.dtype}[{', '.join(str(n) if type(n) is int else '?' for n in value.shape)}]"
    size = f" of {len(value)}" if isinstance(value, tuple | list) and parts(value) else ""
    return f"a {type(value).__name__}{size}"


class Run(_OnlyForRewrittenCode):
    """An element of a list that stands for `count` of its items in a row."""

    count: Integer

    def error(self) -> TracedValueError:
        problem = (
            "This list was filled by a compiled loop or a traced branch, and cannot be used so."
        )
        return for_want_of(
            TracedValueError(at_user_line(problem, "Convert it by np.array.")), [self.count]
        )


@dataclass(eq=False, repr=False)
class Stack(Run):
    """Items that have one pattern. Each of `leaves` has a row for each item."""

    pattern: Any
    leaves: list[Value]
    count: Integer
    # Reading it raises if an array that may be among the items has been written to since.
    sentinel: Array | None = None

    def __repr__(self) -> str:
        return f"<{self.count} traced items>"


@dataclass(eq=False, repr=False)
class Gap(Run):
    """In the body of a loop, what earlier steps have appended, but for the last few items."""

    count: Integer
    # How many more of the last items the body has tried to read.
    shortfall: int = 0

    def error(self) -> TracedValueError:
        problem = "The loop that fills this list also reads it, and more than its last few items."
        return TracedValueError(at_user_line(problem, "Fill an array instead."))
