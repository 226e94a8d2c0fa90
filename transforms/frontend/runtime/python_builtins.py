"""Python's built-in functions, on traced values."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import operator
import sys
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from fnad.numpy.handles import operators as numbers
from fnad.numpy.handles.array import ARRAY, WEAK
from fnad.numpy.handles.convert import kind_of
from fnad.numpy.handles.ufuncs import cast
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.sequences import Indexed, Range, as_int
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.rewriting.functions import rewriting_of
from fnad.transforms.frontend.runtime import items, rewritten_builtins
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds,
    class_attribute,
    followed,
    hides_values,
    invoke,
    is_users,
    running_unseen,
)
from fnad.transforms.frontend.runtime.iteration import iterate
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure, call_of
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    contents,
    holds_traced,
    is_hidden,
    is_traced,
    see,
    see_all,
)
from fnad.transforms.frontend.runtime.operators import choose, negation
from fnad.transforms.frontend.state.places import UNBOUND, Item
from fnad.transforms.frontend.state.session import REFUSALS, current_session
from fnad.transforms.frontend.state.structures import reachable


def _rewritten(function: Any, *args: Any) -> Call:
    return rewriting_of(function).function(function, hides_values(current_session())), *args


def _own_method(value: Any, name: str, *args: Any) -> Call | None:
    """The call of a special method that is written in Python."""
    method = None if type(value) in INERT else class_attribute(type(value), name)
    return bind(method, value, *args) if type(method) is FunctionType else None


# What a value is.


@binds(type)
def _bind_type(*args: Any, **kwargs: Any) -> Call:
    if len(args) == 1 and type(args[0]) in HANDLES:
        return getattr, args[0], "__class__"
    return (
        (type, range(0))
        if len(args) == 1 and type(args[0]) is Range
        else call_of(type, args, kwargs)
    )


@binds(isinstance)
def _bind_isinstance(value: Any, classes: Any) -> Call:
    return isinstance, range(0) if type(value) is Range else value, classes


@binds(len)
def _bind_len(value: Any) -> Call | None:
    if type(value) in HANDLES and value.ndim:
        return operator.getitem, value.shape, 0
    if isinstance(value, Indexed) and type(value) not in HANDLES:
        return max_of, as_int(value.length()), 0
    if type(value) is list or (isinstance(value, list) and not _own_method(value, "__len__")):
        return items.length, current_session(), value
    return _own_method(value, "__len__") or (
        len,
        value if isinstance(value, np.ndarray) else see(value),
    )


def max_of(a: Any, b: Any) -> Any:
    return invoke(max, a, b)


# These look only at the object itself, or at the caller's frame, and change nothing.
for _function in (
    id,
    callable,
    issubclass,
    super,
    slice,
    functools.partial,
    sys._getframe,
    sys.exc_info,
    property,
    staticmethod,
    classmethod,
    object,
):
    binds(_function)(lambda *args, _function=_function, **kwargs: call_of(_function, args, kwargs))


@binds(locals)
def _bind_locals() -> Call:
    frame = sys._getframe(2)
    return dict, {name: value for name, value in frame.f_locals.items() if not name.startswith(".")}


def _reach_globals(frame: FrameType) -> None:
    if reads := current_session().reads:
        reads.reach(frame.f_globals)


@binds(globals)
def _bind_globals() -> Call:
    _reach_globals(sys._getframe(2))
    return (globals,)


def _evaluating(native: Any) -> None:
    def evaluate(frame: FrameType, source: Any, *scopes: Any, **kwargs: Any) -> Any:
        session, code = current_session(), source
        if not scopes or scopes[0] is None:
            scopes = frame.f_globals, *(scopes[1:] or [frame.f_locals])
            _reach_globals(frame)
        if isinstance(source, str):
            text = source.lstrip(" \t") if native is eval else source
            code = compile(text, "<string>", native.__name__)
        names = getattr(code, "co_names", ())
        places = [Item(scope, n) for scope in scopes if isinstance(scope, dict) for n in names]
        for place in places:
            session.note_read(place)
        used = [value for place in places if (value := place.get()) is not UNBOUND]
        session.note_opaque_read(used)
        name, reason = f"What {native.__name__} runs", "it is given as a string"
        with running_unseen(session, name, reason, used):
            return native(code, *scopes, **kwargs)

    binds(native)(lambda *args, **kwargs: call_of(evaluate, [sys._getframe(2), *args], kwargs))


_evaluating(eval)
_evaluating(exec)


# Numbers.


def _scalar(array: Any, name: str) -> Any:
    if array.ndim:
        getattr(np.empty(array.shape, array.dtype), name)()  # To raise NumPy's own error.
    return array.reshape(-1)[0] if array.ndim else array[()] if kind_of(array) is ARRAY else array


@binds(float)
def _bind_float(*args: Any) -> Call | None:
    if len(args) != 1 or not is_traced(value := see(args[0])):
        return (args and _own_method(args[0], "__float__")) or None
    if value.dtype.kind == "c":
        float(
            value.__class__() if kind_of(value) is WEAK else value.dtype.type()
        )  # It raises or warns.
    return numbers.python_number, cast(_scalar(value, "__float__"), float)


@binds(int)
def _bind_int(*args: Any, **kwargs: Any) -> Call | None:
    if len(args) != 1 or kwargs or not is_hidden(value := see(args[0])):
        return None
    value = _scalar(value, "__int__")
    return numbers.python_integer, np.trunc(value) if value.dtype.kind == "f" else cast(value, int)


@binds(complex)
def _bind_complex(real: Any = 0, imag: Any = UNBOUND) -> Call | None:
    if not holds_traced([real, imag]):
        return None
    real = cast(see(real), complex)
    return numbers.python_number, real if imag is UNBOUND else real + 1j * cast(see(imag), complex)


@binds(round)
def _bind_round(number: Any, ndigits: Any = None) -> Call | None:
    return _own_method(number, "__round__", *([] if ndigits is None else [ndigits]))


@binds(pow)
def _bind_pow(base: Any, exp: Any, mod: Any = None) -> Call | None:
    return bind(operator.pow, base, exp) if mod is None else None


@binds(operator.index)
def _bind_index(value: Any) -> Call | None:
    is_integer = is_hidden(value) and not value.ndim and value.dtype.kind in "iu"
    return (numbers.python_number, value[()]) if is_integer else None


# Loops.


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
    if _needs_python(found := _listed(iterable), start):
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
    if key is None and (lists.has_runs(session, found) or any(map(is_hidden, found))):
        stack = lists.as_stack(session, found)
        if stack is not None and lists.is_of_numbers(stack.pattern) and len(stack.leaves) == 1:
            array = np.sort(lists.as_array(session, [stack]))[:: -1 if reverse else 1]
            return items.new_list, session, [lists.with_rows(stack, array)]
    return bind_pure(sorted, (found,), {"key": key and followed(key), "reverse": reverse})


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


# Copies.


@binds(copy.copy)
def _bind_copy(value: Any) -> Call | None:
    if type(value) is list:
        return invoke, value.copy
    return _own_method(value, "__copy__")


@binds(copy.deepcopy)
def _bind_deepcopy(value: Any, memo: Any = None) -> Call:
    """Whatever stands in for a part is entered in the memo, so that the copy gets a copy of that."""
    session, memo = current_session(), {} if memo is None else memo

    def inside(each: Any) -> Any:
        session.note_read_of_all(each)
        return (
            ()
            if id(each) in memo or (callable(each) and type(each) is FunctionType)
            else contents(each)
        )

    for each in reachable([value], inside) if session.is_alert or session.memory else ():
        if (isinstance(each, list | np.ndarray) or type(each) is Choice) and (
            seen := see(each)
        ) is not each:
            memo[id(each)] = copy.deepcopy(seen, memo)
    return copy.deepcopy, value, memo


# Exceptions.


def catches(classes: Any) -> Any:
    """What an `except` clause catches. That is a refusal of fnad's only if it names one of those."""
    if not isinstance(sys.exception(), REFUSALS):
        return classes
    named = classes if isinstance(classes, tuple) else (classes,)
    return tuple(each for each in named if str(getattr(each, "__module__", "")).startswith("fnad."))


@binds(contextlib.suppress)
def _bind_suppress(*classes: Any) -> Call:
    return _suppress, classes


class _suppress:
    def __init__(self, classes: tuple[Any, ...]) -> None:
        self._classes = classes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return isinstance(error, catches(self._classes))


class _Managed:
    """A context manager of the user's, with its two methods followed."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return invoke(class_attribute(type(self._manager), "__enter__"), self._manager)

    def __exit__(self, *exception: Any) -> Any:
        swallows = invoke(
            class_attribute(type(self._manager), "__exit__"), self._manager, *exception
        )
        return swallows and not isinstance(exception[1], REFUSALS)


def managed(manager: Any) -> Any:
    manager = see(manager) if type(manager) is Choice else manager
    return _Managed(manager) if is_users(class_attribute(type(manager), "__enter__")) else manager


def matched(subject: Any) -> Any:
    """The subject of a `match`, whose patterns may read any part of it."""
    return operator.call(*bind_pure(lambda seen: seen, (see(subject),), {}))
