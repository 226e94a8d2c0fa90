"""Python's built-in functions, on traced values."""

from __future__ import annotations

import copy
import functools
import operator
import sys
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from fnad.numpy.handles import operators as numbers
from fnad.numpy.handles.array import ARRAY, WEAK
from fnad.numpy.handles.convert import kind_of
from fnad.numpy.handles.foreign import holds_handles, without_labels
from fnad.numpy.handles.ufuncs import cast
from fnad.transforms.frontend.flow.sequences import Indexed, Range, as_int
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.runtime import items
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds,
    class_attribute,
    invoke,
    running_unseen,
)
from fnad.transforms.frontend.runtime.native_calls import Call, call_of
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    contents,
    holds_traced,
    is_hidden,
    is_traced,
    see,
)
from fnad.transforms.frontend.state.places import UNBOUND, Item
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.frontend.state.structures import reachable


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
    if type(value) in HANDLES and kind_of(value) is not ARRAY:
        value = value.__class__()  # A handle's own methods would make it `Iterable` and `Sized`.
    return isinstance, range(0) if type(value) is Range else value, classes


@binds(len)
def _bind_len(value: Any) -> Call | None:
    if type(value) is str:
        current_session().require_no_marks(value)
    if type(value) in HANDLES and value.ndim:
        return operator.getitem, value.shape, 0
    if isinstance(value, Indexed) and type(value) not in HANDLES:
        return invoke, max, as_int(value.length()), 0
    if type(value) is list or (isinstance(value, list) and not _own_method(value, "__len__")):
        return items.length, current_session(), value
    if isinstance(value, np.ndarray):  # Its length is no read of its elements.
        return len, value
    return _own_method(value, "__len__") or (len, see(value))


# These look only at the object itself, or at the caller's frame, and change nothing.
_QUESTIONS = id, callable, issubclass, sys._getframe, sys.exc_info
_WRAPPERS = super, slice, functools.partial, property, staticmethod, classmethod, object
for _function in _QUESTIONS + _WRAPPERS:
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
    current_session().require_no_marks(*args)
    if len(args) == 1 and holds_handles(args[0]) and not args[0].shape:
        args = (without_labels(args[0]),)
    if len(args) != 1 or not is_traced(value := see(args[0])):
        return (args and _own_method(args[0], "__float__")) or None
    if value.dtype.kind == "c":
        number: Any = 1j if kind_of(value) is WEAK else value.dtype.type()
        float(number)  # To raise or warn as the plain run would.
    return numbers.python_number, cast(_scalar(value, "__float__"), float)


@binds(int)
def _bind_int(*args: Any, **kwargs: Any) -> Call | None:
    current_session().require_no_marks(*args)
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


# Copies.


@binds(copy.copy)
def _bind_copy(value: Any) -> Call | None:
    if type(value) is list:
        return invoke, value.copy
    return _own_method(value, "__copy__")


@binds(copy.deepcopy)
def _bind_deepcopy(value: Any, memo: Any = None) -> Call:
    """What stands in for a part is entered in the memo, so that the copy gets a copy of that."""
    session, memo = current_session(), {} if memo is None else memo

    def inside(each: Any) -> Any:
        session.note_read_of_all(each)
        return () if id(each) in memo or type(each) is FunctionType else contents(each)

    for each in reachable([value], inside) if session.is_alert or session.memory else ():
        if isinstance(each, list | np.ndarray | Choice) and (seen := see(each)) is not each:
            memo[id(each)] = copy.deepcopy(seen, memo)
    return copy.deepcopy, value, memo
