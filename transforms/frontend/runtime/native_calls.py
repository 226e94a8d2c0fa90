"""Calls of code that is not rewritten: Python's built-ins, and libraries.

Each gets what it can work with. Little is known of what a library does, so calling one counts as an
effect, and under `jit` it may read all that its arguments lead to.
"""

from __future__ import annotations

import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any

from fnad.backends.registry import is_on_device
from fnad.core.errors import FnadError, TracedValueError, for_want_of
from fnad.core.source import at_user_line
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import kind_of, read
from fnad.numpy.handles.handle import current_value
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.plain import same_bits
from fnad.numpy.handles.sharing import is_exposable
from fnad.transforms.frontend.flow.values import Choice, Run
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.frozen_draws import is_traced_once, noticing_draws
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    contents,
    is_plain_array,
    is_traced,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.runtime.purity import is_pure, module_of, name_of
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import reachable

# A function, and then its arguments.
Call = tuple[Any, ...]
Args = tuple[Any, ...]
Keywords = dict[str, Any]
# Wraps a user's function, so that it is rewritten when other code calls it back.
Follow = Callable[..., Any]


def call_of(function: Any, args: Iterable[Any], kwargs: Keywords) -> Call:
    return (functools.partial(function, **kwargs) if kwargs else function, *args)


def rebinding(bind: Callable[..., Call], function: Any, kwargs: Keywords, *rest: Any) -> Any:
    """A function that binds and makes the call, for other positional arguments."""
    return lambda *args: operator.call(*bind(function, args, kwargs, *rest))


def bind_pure(function: Any, args: Args, kwargs: Keywords) -> Call:
    """For a built-in with no effects. It takes handles as they are."""
    session = current_session()
    if session.is_alert or session.memory:
        if found := with_each_option(rebinding(bind_pure, function, kwargs), *args):
            return found
        args, kwargs = see_all((args, kwargs))
        session.note_opaque_read(filter(_has_code_of_its_own, [*args, *kwargs.values()]))
    return call_of(function, args, kwargs)


def _has_code_of_its_own(value: Any) -> bool:
    return type(value).__module__ not in ("builtins", "numpy") and type(value) not in HANDLES


def bind_unseen(function: Any, args: Args, kwargs: Keywords, follow: Follow) -> Call:
    """For a library's function."""
    session = current_session()
    if found := with_each_option(rebinding(bind_unseen, function, kwargs, follow), *args):
        return found
    if session.provisional_depth and not is_pure(function):
        name = getattr(function, "__qualname__", name_of(function))
        session.refuse_effect(f"A call of {name}, which may have effects,")
    args, kwargs = see_all((args, kwargs))
    given = [*args, *kwargs.values()]
    if session.is_alert or session.memory:
        hand_to_unseen(session, [function, *given])
        session.note_opaque_read(x for x in given if not callable(x))
    if session.reads and not is_pure(function):
        session.reads.files_among(given)
    package = str(getattr(function, "__module__", None)).partition(".")[0]
    is_standard = package in sys.stdlib_module_names
    if not is_standard and package != "numba":  # That reads a function's bytecode instead.
        args, kwargs = with_callbacks(args, kwargs, follow)
    call = call_of(function, args, kwargs)
    if session.is_alert or any(type(x) in HANDLES and not is_traced(x) for x in given):
        call = call_on_real_arrays, session, function, args, kwargs
    if is_traced_once(session) and not is_pure(function):
        call = _call_noticing_draws, session, [function, *given], call
    is_compiled = type(function) is not FunctionType and not is_standard
    has_hooks = author_of(module_of(function)) is Author.ARRAYS
    if is_compiled and not has_hooks and (traced := list(filter(is_traced, given))):
        return _call_compiled, function, traced, call
    return call


def _call_noticing_draws(session: Session, reached: list[Any], call: Call) -> Any:
    with noticing_draws(session, reached):
        return operator.call(*call)


def _call_compiled(function: Any, traced: list[Array], call: Call) -> Any:
    """Compiled code rejects a traced array in words of its own, which a handler might swallow."""
    try:
        return operator.call(*call)
    except (TypeError, ValueError, SystemError) as error:
        if isinstance(error, FnadError):
            raise
        problem = f"{name_of(function)} is compiled code, and cannot take a traced array."
        cure = "Give it a rule with fnad.custom_function(opaque=True)."
        refusal = TracedValueError(at_user_line(problem, cure))
        raise for_want_of(refusal, map(read, traced)) from error


def with_callbacks(args: Args, kwargs: Keywords, follow: Follow) -> tuple[Args, Keywords]:
    """The arguments, with the user's functions among them wrapped by `follow`."""

    def wrap(value: Any) -> Any:
        function = value.__func__ if type(value) is MethodType else value
        is_users = type(function) is FunctionType and author_of(function.__module__) is Author.USER
        return follow(value) if is_users else value

    return tuple(map(wrap, args)), {name: wrap(value) for name, value in kwargs.items()}


def hand_to_unseen(session: Session, given: list[Any], also_reached: Iterable[Any] = ()) -> None:
    """Make ready all that `given` leads to, for code that knows nothing of the front end."""
    if reads := session.reads:
        found = reachable(given, lambda x: () if reads.is_outside(x) else contents(x))
        session.note_unseen(x for x in found if reads.is_outside(x) or type(x) is FunctionType)
    if not (session.memory or session.stacked):
        return
    for value in reachable([*given, *also_reached], contents):
        if issubclass(type(value), Choice | Run):
            raise value.error()
        if not is_plain_array(value) or (shadow := session.memory.find(value)) is None:
            continue
        if is_traced(shadow) or session.provisional_depth:
            problem = "Code that is not rewritten can reach an array that holds traced values."
            cure = "Pass that code the array itself, or wrap it in fnad.custom_function."
            raise for_want_of(TracedValueError(at_user_line(problem, cure)), [read(shadow)])
        if value.flags.writeable:
            value[...] = read(shadow)


def call_on_real_arrays(session: Session, function: Any, args: Args, kwargs: Keywords) -> Any:
    """Call with plain arrays for known handles. A write to one reaches its handle or a journal."""
    copies: list[tuple[Any, Any]] = []

    def real(value: Any) -> Any:
        if can_be_shadowed(value) and session.is_old(value) and value.flags.writeable:
            copies.append((value, value.copy()))
        if type(value) not in HANDLES or is_traced(value) or is_on_device(current_value(value)):
            return value
        if kind_of(value) is not ARRAY or (is_exposable(value) and not session.is_old(value)):
            return expose(value)
        copies.append((value, copy.copy(read(value))))
        return copies[-1][1]

    args, kwargs = tuple(map(real, args)), {name: real(value) for name, value in kwargs.items()}
    result = function(*args, **kwargs)
    for array, other in copies:
        if type(array) in HANDLES:
            if not same_bits(read(array), other):
                assign(array, other)
        elif not same_bits(array, other):
            written, array[...] = array.copy(), other
            assign(session.shadow(array), written)
    is_kept = sys.getrefcount(result) > _references_to_a_local() or _is_memory_kept(result)
    if session.reads and is_kept and not _is_among(result, [args, kwargs]):
        session.reads.reach(result)  # Something keeps it or its memory, as a cache would.
    return result


def _is_memory_kept(value: Any) -> bool:
    return is_plain_array(value) and value.base is not None and sys.getrefcount(value.base) > 2


def _is_among(value: Any, args: Iterable[Any]) -> bool:
    return type(value) in INERT or any(value is each for each in reachable(args, contents))


@functools.cache
def _references_to_a_local() -> int:
    result: list[None] = []
    return sys.getrefcount(result)
