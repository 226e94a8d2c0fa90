"""Going over things: `for`, unpacking, `range`, `zip` and their like."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from fnad.numpy.handles.convert import as_integer
from fnad.primitives.integers import Integer
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.frames import PythonFrame
from fnad.transforms.frontend.flow.freezing import is_number
from fnad.transforms.frontend.flow.loops import IterationStatement
from fnad.transforms.frontend.flow.sequences import (
    CartesianProduct,
    Cursor,
    Indexed,
    Keyed,
    Range,
    Reversed,
    Rows,
    Selections,
    Zipped,
    as_int,
)
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.rewriting.functions import PROGRESS_BARS
from fnad.transforms.frontend.rewriting.names import Names
from fnad.transforms.frontend.runtime.calls import (
    binds,
    class_attribute,
    followed,
    hides_values,
    invoke,
)
from fnad.transforms.frontend.runtime.items import get_item, length
from fnad.transforms.frontend.runtime.native_calls import Call, call_of
from fnad.transforms.frontend.runtime.numpy_calls import bind_numpy
from fnad.transforms.frontend.runtime.operands import HANDLES, INERT, is_hidden, see
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import UNBOUND
from fnad.transforms.frontend.state.session import current_session

_NATIVE = INERT | {tuple, list, dict, set}


def iterate(iterable: Any, depth: int = 0) -> Any:
    """What to iterate over for `iterable`, if each item is then unpacked to `depth` levels."""
    kind = type(iterable)
    if kind in _NATIVE:
        found = see(iterable)
    elif can_be_shadowed(iterable) and iterable.shape:
        found = iter(Rows(iterable, get_item))  # It may get a shadow on the way.
    elif kind is Choice:
        return iterate(see(iterable), depth)
    elif type(method := class_attribute(kind, "__iter__")) is FunctionType and not isinstance(
        iterable, Indexed | Cursor
    ):
        found = invoke(method, iterable)
        if (
            type(found) is not Cursor
            and type(class_attribute(type(found), "__next__")) is FunctionType
        ):
            found = _by_next(found)
    elif method is UNBOUND and type(class_attribute(kind, "__getitem__")) is FunctionType:
        found = _by_position(iterable)
    else:
        found = see(iterable)
    return map(functools.partial(unpack, depth=depth), found) if depth else found


def _by_next(iterator: Any) -> Iterator[Any]:
    while True:
        try:
            item = invoke(iterator.__next__)
        except StopIteration:
            return
        yield item


def _by_position(sequence: Any) -> Iterator[Any]:
    for position in itertools.count():
        try:
            item = get_item(sequence, position)
        except IndexError:
            return
        yield item


def unpack(value: Any, depth: int) -> Any:
    """What to unpack for `value`, into a target that is nested `depth` deep."""
    if type(value) is tuple and depth == 1:
        return value
    found = iterate(value)
    if depth > 1 and type(found) in (tuple, list):
        return [_unpacked_if_array(each, depth - 1) for each in found]
    return found


def _unpacked_if_array(value: Any, depth: int) -> Any:
    """It may go to a plain name, and must then stay what it is."""
    if type(value) is tuple and depth > 1:
        return tuple(_unpacked_if_array(each, depth - 1) for each in value)
    return see(value) if isinstance(value, list | np.ndarray) else value


class _Numbers(Indexed):
    """A list or a tuple of numbers, or of tuples of them."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def length(self) -> Integer:
        is_list = isinstance(self._items, list)
        return as_integer(length(current_session(), self._items)) if is_list else len(self._items)

    def item(self, position: Integer) -> Any:
        return get_item(self._items, as_int(position))


def _numeric_type(value: Any) -> Hashable:
    """The type of a number, or those in a tuple of numbers. None for any other value."""
    if isinstance(value, tuple):
        types = tuple(map(_numeric_type, value))
        return None if None in types else (type(value), types)
    return value.__class__ if is_number(value) and not np.ndim(value) else None


def _are_alike_numbers(items: Any) -> bool:
    """In one array, an integer beside a float would become a float."""
    return len(types := set(map(_numeric_type, items))) == 1 and None not in types


def indexed(iterable: Any, *, is_new: bool = True) -> Indexed | None:
    """`iterable` as a sequence that a compiled loop can go over. A `Cursor` is used up by this."""
    kind = type(iterable)
    if kind is range:
        bounds = iterable.start, iterable.stop, iterable.step
        return Range(*bounds) if all(abs(x) < 2**62 for x in bounds) else None
    if kind is Cursor:
        return iterable.take() if is_new else None
    if kind.__module__.partition(".")[0] == PROGRESS_BARS and current_session().bets:
        # The bar would show the progress of tracing, and keep the loop from being compiled.
        return indexed(getattr(iterable, "iterable", None), is_new=is_new) if is_new else None
    if kind in HANDLES or can_be_shadowed(iterable):
        return Rows(iterable, get_item) if iterable.ndim else None
    if kind in (list, tuple) and iterable:
        is_stacked = lists.has_runs(current_session(), iterable)
        return _Numbers(iterable) if is_stacked or _are_alike_numbers(iterable) else None
    return iterable if issubclass(kind, Indexed) else None


def for_statement(
    frame: PythonFrame, line: int, live: tuple[Names, ...], iterable: Any, is_new: bool
) -> IterationStatement:
    """`is_new` says that the statement itself made the iterable, so nothing else will use it."""
    iterable = see(iterable) if type(iterable) is Choice else iterable
    items = indexed(iterable, is_new=is_new)
    return IterationStatement(
        frame, line, live, iter(iterate(iterable)) if items is None else items
    )


def _all_indexed(iterables: Any) -> list[Any] | None:
    if not (iterables and hides_values(current_session())):
        return None
    is_fit = (x.is_unstarted if type(x) is Cursor else indexed(x) is not None for x in iterables)
    return list(map(indexed, iterables)) if all(is_fit) else None


@binds(range)
def _bind_range(*bounds: Any) -> Call | None:
    bounds = tuple(map(see, bounds))
    if not (1 <= len(bounds) <= 3 and any(map(is_hidden, bounds))):
        return range, *bounds
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *map(as_integer, bounds), 1)[:3]
    range(0, 0, step if type(step) is int else 1)  # To raise Python's own error.
    return Range, start, stop, step


@binds(enumerate)
def _bind_enumerate(iterable: Any, start: Any = 0) -> Call:
    if found := _all_indexed([iterable]):
        return Cursor, Zipped(Range(as_integer(start), None, 1), *found)
    return enumerate, iterate(iterable), start


@binds(zip)
def _bind_zip(*iterables: Any, strict: bool = False) -> Call:
    if strict and hides_values(current_session()):
        sizes = [invoke(len, x) if hasattr(x, "__len__") else None for x in iterables]
        strict = not all(type(size) is int and size == sizes[0] for size in sizes)
    if not strict and (found := _all_indexed(iterables)):
        return Cursor, Zipped(*found)
    return call_of(zip, map(iterate, iterables), {"strict": strict})


@binds(reversed)
def _bind_reversed(sequence: Any) -> Call | None:
    if type(sequence) is not Cursor and (found := _all_indexed([sequence])):
        return Cursor, Reversed(*found)
    method = class_attribute(type(sequence), "__reversed__")
    return (invoke, method, sequence) if type(method) is FunctionType else (reversed, see(sequence))


@binds(itertools.product)
def _bind_product(*iterables: Any, repeat: int = 1) -> Call:
    is_fixed = all(
        type(x) in (range, tuple, Range) for x in iterables
    )  # It takes its copies at once.
    if is_fixed and (found := _all_indexed(iterables * repeat)):
        return Cursor, CartesianProduct(*found)
    return call_of(itertools.product, map(iterate, iterables), {"repeat": repeat})


def _selecting(native: Any) -> None:
    @binds(native)
    def bind_selections(iterable: Any, *size: Any, **kwargs: Any) -> Call:
        # It takes its copy at once, so only what cannot change may be read later.
        found = _all_indexed([iterable]) if type(iterable) in (range, tuple) else None
        if not found:
            return call_of(native, [iterate(iterable), *size], kwargs)
        table = np.array(list(native(range(len(iterable)), *size, **kwargs)), int)
        current_session().note_birth(table)
        return Cursor, Selections(found[0], Rows(table, get_item))


for _native in (
    itertools.combinations,
    itertools.combinations_with_replacement,
    itertools.permutations,
):
    _selecting(_native)


@binds(itertools.pairwise)
def _bind_pairwise(iterable: Any) -> Call:
    if (type(iterable) in HANDLES or can_be_shadowed(iterable)) and iterable.ndim:
        return invoke, zip, get_item(iterable, slice(-1)), get_item(iterable, slice(1, None))
    return itertools.pairwise, iterate(iterable)


@binds(np.ndenumerate)
def _bind_ndenumerate(arr: Any) -> Call:
    is_array = type(arr) in HANDLES or can_be_shadowed(arr)
    if is_array and (found := _all_indexed([invoke(range, n) for n in arr.shape])):
        return Cursor, Keyed(CartesianProduct(*found), functools.partial(get_item, arr))
    return bind_numpy(np.ndenumerate, (arr,), {}, followed)


@binds(np.ndindex)
def _bind_ndindex(*shape: Any) -> Call | None:
    lengths = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    np.ndindex(*[n for n in lengths if not is_hidden(n)])  # To raise NumPy's own error.
    found = _all_indexed([invoke(range, n) for n in lengths])
    return (Cursor, CartesianProduct(*found)) if found else None


@binds(itertools.count)
def _bind_count(start: Any = 0, step: Any = 1) -> Call | None:
    is_integer = type(start) is type(step) is int and hides_values(current_session())
    return (Cursor, Range(start, None, step)) if is_integer else (itertools.count, start, step)


@binds(iter)
def _bind_iter(iterable: Any, *sentinel: Any) -> Call | None:
    return None if sentinel else (iter, iterate(iterable))


@binds(next)
def _bind_next(iterator: Any, *default: Any) -> Call:
    is_python = type(class_attribute(type(iterator), "__next__")) is FunctionType
    if is_python and type(iterator) is not Cursor and not default:
        return invoke, iterator.__next__
    session = current_session()
    is_outside = session.reads and session.reads.is_outside(iterator)
    if is_outside and session.bets and session.bets.has_effects:
        session.warn(
            "This iterator advances while jit traces the function, and not in each call. Take the"
            " item outside, and pass it in."
        )
    elif (regions := session.regions) and regions[-1].is_lax_body:
        regions[-1].has_advanced |= not regions[-1].is_birthplace_of(iterator)
    return (
        next,
        _by_next(iterator) if is_python and type(iterator) is not Cursor else see(iterator),
        *default,
    )


@binds(np.fromiter)
def _bind_fromiter(iter: Any, dtype: Any, count: Any = -1, **kwargs: Any) -> Call:
    """The items show whether the result is traced, so they are taken first."""
    is_whole = type(iter) is list and count == -1
    items = (
        iter if is_whole else list(itertools.islice(iterate(iter), count if count >= 0 else None))
    )
    return bind_numpy(np.fromiter, (items, dtype, count), kwargs, followed)


def _consuming(kind: type) -> None:
    @binds(kind)
    def bind_consumer(*iterable: Any) -> Call:
        session = current_session()
        if kind is list and iterable and lists.has_runs(session, iterable[0]):
            return invoke, iterable[0].copy
        return kind, *map(iterate, iterable)


for _kind in (list, tuple, set, frozenset):
    _consuming(_kind)
