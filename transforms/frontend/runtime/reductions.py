"""The built-ins that go over many items: `sum`, `max`, `any`, `sorted` and their like."""

from __future__ import annotations

import bisect
import functools
import math
import operator
from typing import Any

import numpy as np

from fnad.numpy.handles.convert import handle
from fnad.numpy.handles.operators import python_number
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.sequences import Range
from fnad.transforms.frontend.rewriting.functions import rewriting_of
from fnad.transforms.frontend.runtime import items, rewritten_builtins
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds,
    followed,
    hides_values,
    invoke,
)
from fnad.transforms.frontend.runtime.conditions import choose, negation
from fnad.transforms.frontend.runtime.iteration import iterate
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure, call_of
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    holds_traced,
    see,
    see_all,
)
from fnad.transforms.frontend.state.session import current_session


def _rewritten(function: Any, *args: Any) -> Call:
    return rewriting_of(function).function(function, hides_values(current_session())), *args


def _listed(iterable: Any) -> Any:
    """A sequence of the items, which can be looked at before they are used."""
    is_sequence = (
        type(iterable) in (list, tuple, range, Range, np.ndarray) or type(iterable) in HANDLES
    )
    return iterable if is_sequence else invoke(list, iterable)


def _needs_python(*values: Any) -> bool:
    """Whether native code would fail on them."""
    return Range in map(type, values) or holds_traced(values, through_objects=True)


def _extreme(native: Any, is_better: Any) -> None:
    @binds(native)
    def bind_extreme(*args: Any, key: Any = None, **rest: Any) -> Call | None:
        if not args or (len(args) > 1 and rest):
            return None
        found = _listed(args[0]) if len(args) == 1 else args
        if not (key or _needs_python(found)) or not hides_values(current_session()):
            return call_of(
                native, [iterate(see_all(found))], {"key": key and followed(key), **rest}
            )
        if key is None and len(args) > 1:
            better = lambda a, b: choose(invoke(is_better, b, a), lambda: b, lambda: a)
            return functools.reduce, better, args
        some = lambda: operator.call(*_rewritten(rewritten_builtins.extreme, found, key, is_better))
        none = lambda: rest["default"] if rest else native([])
        return choose, invoke(len, found), some, none


_extreme(min, operator.lt)
_extreme(max, operator.gt)


@binds(sum)
def _bind_sum(iterable: Any, start: Any = 0) -> Call:
    found, session = _listed(iterable), current_session()
    is_simple = type(found) is list and INERT.issuperset(map(type, [start, *found]))
    if is_simple and not session.is_alert:
        return sum, found, start
    if _needs_python(found, start):
        return _rewritten(rewritten_builtins.reduce, operator.add, found, start)
    return bind_pure(sum, (found, start), {})


@binds(math.prod)
def _bind_prod(iterable: Any, start: Any = 1) -> Call:
    if _needs_python(found := _listed(iterable), start):
        return _rewritten(rewritten_builtins.reduce, operator.mul, found, start)
    return bind_pure(math.prod, (found,), {"start": start})


@binds(functools.reduce)
def _bind_reduce(function: Any, iterable: Any, *initial: Any) -> Call:
    if initial:
        return _rewritten(rewritten_builtins.reduce, function, iterable, *initial)
    return functools.reduce, followed(function), iterate(iterable)


@binds(any)
def _bind_any(iterable: Any) -> Call:
    return _rewritten(rewritten_builtins.any_is, True, iterable)


@binds(all)
def _bind_all(iterable: Any) -> Call:
    return negation, operator.call(*_rewritten(rewritten_builtins.any_is, False, iterable))


@binds(map)
def _bind_map(function: Any, *iterables: Any, **kwargs: Any) -> Call:
    return call_of(map, [functools.partial(invoke, function), *map(iterate, iterables)], kwargs)


@binds(filter)
def _bind_filter(function: Any, iterable: Any) -> Call:
    return filter, functools.partial(invoke, function or bool), iterate(iterable)


@binds(sorted)
def _bind_sorted(iterable: Any, *, key: Any = None, reverse: bool = False) -> Call:
    session, found = current_session(), invoke(list, iterable)
    if not hides_values(session):
        return bind_pure(sorted, (found,), {"key": key and followed(key), "reverse": reverse})
    keys = found if key is None else operator.call(*_rewritten(rewritten_builtins.each, key, found))
    columns = lists.as_stack(session, keys) if _needs_python(keys) else None
    if columns is None or not lists.is_of_numbers(columns.pattern):
        found, keys = see(found), see_all(keys)
        order = sorted(range(len(found)), key=keys.__getitem__, reverse=reverse)
        return list, map(found.__getitem__, order)
    # Sorting backwards from the end keeps items with equal keys in their order, as Python does.
    step = -1 if reverse else 1
    order = invoke(np.lexsort, [handle(column)[::step] for column in reversed(columns.leaves)])
    order = (order.shape[0] - 1 - order)[::-1] if reverse else order
    return _rewritten(rewritten_builtins.each, functools.partial(items.get_item, found), order)


def _bisecting(native: Any, side: Any) -> None:
    @binds(native)
    def bind_bisect(table: Any, value: Any, *args: Any, **kwargs: Any) -> Call | None:
        has_hidden = hides_values(current_session()) and holds_traced([table, value])
        if args or kwargs or not has_hidden or np.ndim(value):
            return None
        return python_number, invoke(np.searchsorted, table, value, side)


_bisecting(bisect.bisect_left, "left")
_bisecting(bisect.bisect_right, "right")


# What takes all of a generator expression before anything else can happen.
_CONSUMERS = {
    id(each) for each in (sum, min, max, list, tuple, sorted, math.fsum, math.prod, np.fromiter)
}


def bind_generator(
    function: Any, source: Any, lazily: Any, at_once: Any, /, *args: Any, **kwargs: Any
) -> Call:
    """For a call whose first argument is a generator expression. As a list, it can be compiled."""
    if id(function) in _CONSUMERS:
        return bind(function, at_once(source), *args, **kwargs)
    current_session().note_birth(generator := lazily(source))
    return bind(function, generator, *args, **kwargs)
