"""Lengths of axes that are known only when a program runs, such as that of `x[mask]`.

A shape holds a `Length` in the place of such an integer. In the shape of a tracer, the `Length` has
a `value`: the traced integer that it will be. In a program it is `RUN_TIME`, which has none.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from fnad.core.errors import ShapeError, TracedValueError, for_want_of
from fnad.core.source import at_user_line

if TYPE_CHECKING:
    _Integer = int  # It stands wherever a shape has an integer.
else:
    _Integer = object


def needs_fixed_shape(what: str, shapes: Iterable[Iterable[int]]) -> TracedValueError:
    """The error for an operation that cannot take a `Length`."""
    problem = f"{what} cannot take an array whose length is known only at run time."
    cure = (
        "Keep the shape fixed: write np.where(mask, x, 0) for x[mask], or x[i + np.arange(n)] for"
        " x[i : i + n]. Or do this part outside jit and vmap."
    )
    lengths = [n.value for shape in shapes for n in shape if isinstance(n, Length)]
    return for_want_of(TracedValueError(at_user_line(problem, cure)), lengths)


class Length(_Integer):
    """The length of an axis, known only at run time.

    Any two compare equal, as types cannot tell them apart; compiled code checks that those which
    meet are the same. One counts as larger than any integer, so code that treats small arrays
    specially leaves it alone. Arithmetic stages nothing, and gives `RUN_TIME`.
    """

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Length

    def __hash__(self) -> int:
        if self.value is not None:  # A cache would hand out the length of some other array.
            self.__index__()
        return -2

    def __index__(self) -> NoReturn:
        raise needs_fixed_shape("This operation", [[self]])

    def __gt__(self, other: int) -> bool:
        return type(other) is not Length

    def __lt__(self, other: int) -> bool:
        return False

    def __ge__(self, other: int) -> bool:
        return True

    def __le__(self, other: int) -> bool:
        return type(other) is Length

    def __mul__(self, other: int) -> int:
        return self if other == 1 else other and RUN_TIME

    def __add__(self, other: int) -> int:
        return self if other == 0 else RUN_TIME

    __rmul__, __radd__, __sub__ = __mul__, __add__, __add__

    def __repr__(self) -> str:
        return "?"


RUN_TIME = Length()


class RunTimeShape(tuple[int, ...]):
    """The shape of a tracer, if it has a `Length`. Hot paths need then only test its type."""

    __slots__ = ()


def is_fixed(shape: Iterable[int]) -> bool:
    """Whether all the lengths are known when tracing."""
    return Length not in map(type, shape)


def tracer_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` as a tracer must hold it."""
    return shape if is_fixed(shape) else RunTimeShape(shape)


def without_values(shape: Iterable[int]) -> tuple[int, ...]:
    """`shape` as a program holds it."""
    return tuple([RUN_TIME if type(n) is Length else n for n in shape])


def value_of(length: int) -> Any:
    """A length as an operand: an integer, or a traced one."""
    if not isinstance(length, Length):
        return length
    if length.value is None:
        length.__index__()
    return length.value


def values_of(shape: Iterable[int]) -> list[Any]:
    """The traced integers for the `Length`s of a shape, in order."""
    return [value_of(n) for n in shape if type(n) is Length]


def filled(shape: Iterable[int], lengths: Iterable[int]) -> tuple[int, ...]:
    """`shape`, with `lengths` in the places of its `Length`s."""
    given = iter(lengths)
    return tuple([next(given) if type(n) is Length else n for n in shape])


def may_equal(a: int, b: int) -> bool:
    return a == b or type(a) is Length or type(b) is Length


def may_match(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes can be the same at run time."""
    return len(a) == len(b) and all(map(may_equal, a, b))


def common_length(a: int, b: int) -> int:
    """The better known of two lengths that must be equal."""
    if not may_equal(a, b):
        raise ShapeError(f"the lengths {a} and {b} differ")
    return a if type(b) is Length else b
