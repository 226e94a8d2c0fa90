"""From what a variable holds to what an operation should work on.

Rewritten code passes each operand through here. A plain array gives way to its shadow, a list with
stacks in it to its items, and under `jit` whatever comes from outside is noted as read.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from fnad.backends.registry import is_on_device
from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Tracer, resume, without_derivatives
from fnad.core.types import RealArray
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import handle
from fnad.numpy.handles.foreign import holds_handles
from fnad.numpy.handles.handle import stored_values
from fnad.numpy.handles.plain import USUAL_DTYPES
from fnad.numpy.handles.plain_views import owner_of, same_view
from fnad.numpy.handles.selected import Selected
from fnad.numpy.handles.sharing import set_origin
from fnad.numpy.handles.view import ArrayView
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.building import Builder
from fnad.transforms.frontend.flow.forks import Fork, for_each_option
from fnad.transforms.frontend.flow.freezing import Freezer
from fnad.transforms.frontend.flow.patterns import IRRELEVANT, Either, join, leaves_of
from fnad.transforms.frontend.flow.values import Choice, Run
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.state.bets import Bet, Stake
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import UNBOUND
from fnad.transforms.frontend.state.reads import CONTAINERS
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import (
    ATOMS,
    blank_like,
    is_handle,
    is_record,
    own_dict,
    parts,
    reachable,
    values_of_parts,
    with_parts,
)

HANDLES = frozenset({Array, ArrayView, Selected})
# The types whose operations need nothing from the front end.
INERT = ATOMS | HANDLES
# Comparing a larger array on each call would take longer than passing it to the compiled code.
_MOST_BYTES_COMPARED = 16 * 2**10


def is_plain_array(value: Any) -> bool:
    return issubclass(type(value), np.ndarray)


def is_foreign_array(value: Any) -> bool:
    """Whether it is a library's own kind of array, such as a Series or an array on a GPU.

    A sparse matrix is not: its methods have counterparts.
    """
    kind = type(value)
    has_hooks = hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_priority__")
    is_library = has_hooks and author_of(kind.__module__) not in (
        Author.USER,
        Author.FNAD,
        Author.NUMPY,
    )
    return (is_library and not kind.__module__.startswith("scipy.")) or is_on_device(value)


def is_traced(value: Any) -> bool:
    """Whether it is a handle that holds a tracer. Unlike a read, asking costs nothing."""
    if type(value) not in HANDLES:
        return False
    is_view = type(value) is ArrayView
    return type(value) is Selected or (
        value._is_traced() if is_view else isinstance(stored_values(value)[0], Tracer)
    )


def is_hidden(value: Any) -> bool:
    """Whether it is a handle whose value `jit` or `vmap` hides."""
    return type(value) in HANDLES and isinstance(without_derivatives(value._peek()), Tracer)


def see(value: Any) -> Any:
    """What to work on in the place of `value`."""
    kind = type(value)
    if kind in INERT:
        return value
    session = current_session()
    if issubclass(kind, np.ndarray):
        return see_array(session, value)
    if not session.is_alert:
        return value
    if kind is Choice:
        return see(settled(session, value))
    require_usable(session, value)
    if isinstance(value, CONTAINERS):
        session.note_read_of_all(value)
        return lists.unstacked(session, [*value]) if lists.has_runs(session, value) else value
    if hasattr(kind, "__next__") and session.is_old(value):
        session.refuse_effect("Advancing an iterator")
    if not (is_record(kind) or callable(value) or issubclass(kind, tuple)):
        session.note_opaque_read([value])
    return value


def require_usable(session: Session, value: Any) -> None:
    """Raise if a container may be a stale copy of one that has been changed."""
    message: Any = session.spoiled.get(id(value))
    if message is None:
        return
    options = message.options if type(message) is Choice else [message]
    texts = {i: text for i, text in enumerate(options) if text is not UNBOUND}
    error = MutationError(at_user_line(next(iter(texts.values())), "Assign a copy there."))
    if type(message) is not Choice or (session.bets and session.bets.may_unroll):
        raise error
    # It was changed only under a traced condition, which may not hold on the way to here.
    is_stale = functools.reduce(operator.or_, [message.index == i for i in texts])
    Fork(session, is_stale).fail(error)


def see_array(session: Session, array: RealArray, *, beside_traced: bool = False) -> Any:
    """With `beside_traced`, the result of the operation will be traced in any case."""
    if session.memory and (shadow := session.memory.find(array)) is not None:
        return shadow
    if (reads := session.reads) and reads.is_outside(array):
        if beside_traced and (reference := _by_reference(session, array)) is not None:
            return reference
        reads.elements(array)
    return array


def is_large(array: RealArray) -> bool:
    return bool(array.nbytes > _MOST_BYTES_COMPARED)


def _by_reference(session: Session, array: RealArray) -> Array | None:
    """A large outside array as an input of the program, which each call then reads afresh."""
    owner, bets, bet = owner_of(array), session.bets, Bet(Stake.REFERENCE)
    if not (bets and bets.has_effects and bet not in bets.lost and is_large(array)):
        return None
    whole = owner if owner.flags.c_contiguous else owner.T
    is_usual = (
        type(array) is np.ndarray and array.dtype == owner.dtype and owner.dtype in USUAL_DTYPES
    )
    if not (is_usual and whole.flags.c_contiguous and whole.flags.aligned):
        return None
    if id(owner) not in session.references:
        root = session.regions[0].trace
        assert isinstance(root, StagingTrace)
        with resume(root):
            whole = np.asarray(whole)
            base = session.references[id(owner)] = handle(tracer := root.captured(whole))
        set_origin(base, whole)
        bets.make(bet, [tracer])
    base = session.references[id(owner)]
    return same_view(array, base._origin, base)


def see_all(value: Any, *, beside_traced: bool = False, as_array: bool = False) -> Any:
    """`see`, down through lists, tuples and dicts. With `as_array`, a stacked list may be one."""
    kind = type(value)
    if kind in INERT:
        return value
    session = current_session()
    if not (session.is_alert or session.memory):
        return value
    if issubclass(kind, np.ndarray):
        return see_array(session, value, beside_traced=beside_traced)
    if as_array and lists.has_runs(session, value):
        require_usable(session, value)
        session.note_read_of_all(value)
        ready = [x if isinstance(x, Run) else see_all(x) for x in value]
        if (array := lists.as_array(session, ready)) is not None:
            return array
    value = see(value)
    if not issubclass(type(value), tuple | list | dict):
        return value
    if INERT.issuperset(map(type, dict.values(value) if isinstance(value, dict) else value)):
        return value
    old = parts(value) or {}
    new = {k: see_all(x, beside_traced=beside_traced, as_array=as_array) for k, x in old.items()}
    return value if all(new[key] is old[key] for key in old) else with_parts(blank_like(value), new)


def settled(session: Session, choice: Choice) -> Any:
    """One value for a choice, where the use cannot be a branch. Objects are copied for it.

    An option that is None or not set could not have been used in this way either. So it raises at
    run time, if it is the one.
    """
    is_absent = [option is None or option is UNBOUND for option in choice.options]
    freezer = Freezer(session, None, copies=True)
    frozen = [
        IRRELEVANT if gone else freezer.value(x) for x, gone in zip(choice.options, is_absent)
    ]
    pattern = IRRELEVANT
    for option in frozen:
        pattern = join(pattern, option, loosely=True)
    if pattern is IRRELEVANT or type(pattern) is Either:
        raise choice.error()
    if any(is_absent):
        problem = str(choice.error())
        for_each_option(choice, lambda option: option is None and _raise(TypeError(problem)))
    builder = Builder(session, leaves_of(Either(frozen, choice.index), pattern))
    value = builder.place(choice.place, pattern) if choice.place.name else builder.value(pattern)
    builder.link()
    return value


def _raise(error: Exception) -> NoReturn:
    raise error


def with_each_option(function: Callable[..., Any], *operands: Any) -> tuple[Any, ...] | None:
    """If an operand is a `Choice`: what calls `function` for the option that is chosen."""
    if Choice not in map(type, operands):
        return None
    i = list(map(type, operands)).index(Choice)
    return for_each_option, operands[i], lambda x: function(*operands[:i], x, *operands[i + 1 :])


def holds_arrays_at(choice: Choice, key: Any) -> bool:
    """Whether each option has an array under `key`.

    Those had better stay a choice: a write to one merged copy could not reach the right one.
    """
    found: Iterable[Any] = ((parts(option) or {}).get(key) for option in choice.options)
    return all(can_be_shadowed(x) or (is_handle(x) and x.ndim > 0) for x in found)


def mapped(choice: Choice, get: Callable[[Any, Any], Any], key: Any) -> Choice:
    """The choice of `get(option, key)`."""
    found = Choice(choice.index, [get(option, key) for option in choice.options], choice.place)
    current_session().note_birth(found)
    return found


def holds_traced(values: Iterable[Any], *, through_objects: bool = False) -> bool:
    """Whether any of `values`, or anything in them, is traced or stands for something that is."""
    session = current_session()
    for value in reachable(values, contents if through_objects else _items):
        if is_traced(value) or isinstance(value, Choice | Run) or holds_handles(value):
            return True
        if is_plain_array(value) and session.memory and is_traced(session.memory.find(value)):
            return True
    return False


def _items(value: Any) -> Iterable[Any]:
    return values_of_parts(value) if issubclass(type(value), tuple | list | dict | deque) else ()


def contents(value: Any) -> Iterable[Any]:
    """What code that is given `value` can reach from it, short of classes, modules and globals.

    fnad's own objects are not looked into, unless their class says that it `stands_for_data`.
    """
    kind = type(value)
    if kind is FunctionType:
        return value.__closure__ or ()
    if issubclass(kind, functools.partial):
        return [value.func, value.args, value.keywords]
    if kind is CellType:
        return [] if value == CellType() else [value.cell_contents]
    if kind is MethodType or kind is BuiltinMethodType:
        return [value.__self__]
    is_ours = kind.__module__.startswith("fnad.") and not getattr(kind, "stands_for_data", False)
    if kind in HANDLES or issubclass(kind, type | type(sys)) or is_ours:
        return ()
    return values_of_parts(value) or (own_dict(value) or {}).values()
