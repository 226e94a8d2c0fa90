"""Subscripts: `owner[index]`, to read and to write."""

from __future__ import annotations

import operator
from collections import defaultdict, deque
from types import FunctionType
from typing import Any

import numpy as np

from fnad.backends.registry import is_on_device
from fnad.core.errors import TracedValueError, for_want_of
from fnad.core.source import at_user_line
from fnad.core.types import INDEX
from fnad.numpy import stand_ins
from fnad.numpy.handles.convert import as_array, as_integer
from fnad.numpy.handles.handle import current_value
from fnad.numpy.handles.plain_views import owner_of
from fnad.numpy.handles.view import ArrayView
from fnad.primitives.integers import folded, position
from fnad.primitives.logic import cast
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.sequences import as_int
from fnad.transforms.frontend.flow.values import Choice, Run
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds,
    class_attribute,
    invoke,
)
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    holds_arrays_at,
    holds_traced,
    is_hidden,
    is_large,
    mapped,
    require_usable,
    see,
    see_all,
    see_array,
    with_each_option,
)
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import Count, Item, Items, LocalVariable
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import ATOMS

_CONTAINERS = list, tuple, dict
_SIMPLE_INDICES = INERT | {slice, type(...)}


def _index_parts(index: Any) -> list[Any]:
    items = index if type(index) is tuple else (index,)
    return [
        x
        for each in items
        for x in ((each.start, each.stop, each.step) if type(each) is slice else (each,))
    ]


def _is_plain_index(index: Any) -> bool:
    if type(index) is slice:
        return ATOMS.issuperset(map(type, (index.start, index.stop, index.step)))
    return type(index) is int or ATOMS.issuperset(map(type, _index_parts(index)))


def item(owner: Any, index: Any) -> Call:
    """What to call for `owner[index]`."""
    kind = type(owner)
    if kind in HANDLES and type(index) in _SIMPLE_INDICES:
        return operator.getitem, owner, index
    session = current_session()
    if (kind is list or kind is tuple) and type(index) is int and not session.is_alert:
        return operator.getitem, owner, index
    if session.is_alert:
        if kind is Choice and type(index) in ATOMS and holds_arrays_at(owner, index):
            return mapped, owner, get_item, index
        if found := with_each_option(get_item, owner, index):
            return found
        require_usable(session, owner)
        session.require_no_marks(owner, index)
    if kind in HANDLES:
        return (
            operator.getitem,
            owner,
            see_all(index, beside_traced=holds_traced([owner]), as_array=True),
        )
    if issubclass(kind, np.ndarray) and (can_be_shadowed(owner) or kind is np.ndarray):
        return _array_item(session, owner, index)
    if kind not in _CONTAINERS:
        if stand_in := stand_ins.for_brackets(owner):
            index = see_all(index, as_array=True)
            return operator.getitem, stand_in if holds_traced(_index_parts(index)) else owner, index
        if type(custom := class_attribute(kind, "__getitem__")) is FunctionType:
            return bind(custom, owner, index)
    return container_item(session, owner, index)


def get_item(owner: Any, index: Any) -> Any:
    return operator.call(*item(owner, index))


def _array_item(session: Session, array: Any, index: Any) -> Call:
    if session.memory and (shadow := session.memory.find(array)) is not None:
        return item(shadow, index)
    is_outside = session.reads and session.reads.is_outside(array)
    if not _is_plain_index(index):
        index = see_all(index, as_array=True)
        if can_be_shadowed(array) and holds_traced(_index_parts(index)):
            return _traced_item, session, array, index
    elif is_outside and is_large(array) and array.dtype != object:
        items = index if type(index) is tuple else (index,)
        view = array[items if ... in items else (*items, ...)]
        if owner_of(view) is owner_of(array):  # Only what is made of the view counts as a read.
            if not view.shape:
                see_array(session, view)
            return operator.getitem, array, index
    return operator.getitem, see_array(session, array) if is_outside else array, index


def _traced_item(session: Session, array: Any, index: Any) -> Any:
    source = see_array(session, array, beside_traced=True)
    if source is not array:
        return source[index]
    found = as_array(array)[index]
    # A view must be one of the shadow, so that writes through it and to the array meet.
    return session.shadow(array)[index] if type(found) is ArrayView else found


def container_item(session: Session, owner: Any, index: Any) -> Call:
    """For a container whose `__getitem__` is native."""
    native: Any = type(owner)
    if native not in _CONTAINERS:
        native = next((base for base in _CONTAINERS if isinstance(owner, base)), None)
    if native is dict:
        return _dict_item(session, owner, index)
    if native is None:
        return bind_pure(operator.getitem, (owner, index), {})
    if not session.is_alert and _is_plain_index(index):
        return native.__getitem__, owner, index
    is_traced = any(map(is_hidden, _index_parts(index)))
    if is_traced or lists.has_runs(session, owner):
        if (found := _stacked_item(session, owner, index)) is not NotImplemented:
            return operator.getitem, [found], 0
        return native.__getitem__, see(owner), index
    if type(index) is slice:
        session.note_read_of_all(owner)
    elif native is list and session.reads:
        session.note_read(Item(owner, operator.index(index)))
    return native.__getitem__, owner, index


def _dict_item(session: Session, owner: Any, key: Any) -> Call:
    if session.reads:
        session.note_read(Item(owner, key))
    if type(owner) is not dict and not dict.__contains__(owner, key):
        if type(missing := class_attribute(type(owner), "__missing__")) is FunctionType:
            return bind(missing, owner, key)
        if isinstance(owner, defaultdict) and owner.default_factory:
            return _fill_in, owner, key
    return dict.__getitem__, owner, key


def _fill_in(mapping: Any, key: Any) -> Any:
    set_item(mapping, key, value := invoke(mapping.default_factory))
    return value


def _elements(session: Session, owner: Any) -> list[Any]:
    session.note_read_of_all(owner)
    return [x if isinstance(x, Run) and type(x) not in HANDLES else see_all(x) for x in owner]


def _stacked_item(session: Session, owner: Any, index: Any) -> Any:
    """An item or a slice of a list with runs in it, or by a traced index."""
    if type(index) is slice:
        start, stop = (x if x is None else as_integer(x) for x in (index.start, index.stop))
        step = 1 if index.step is None else operator.index(index.step)
        found = lists.sliced(session, _elements(session, owner), start, stop, step)
        return found if found is NotImplemented else new_list(session, found)
    where = as_integer(index)
    if lists.has_runs(session, owner):
        session.note_read_of_all(owner)
        return lists.item_at(session, owner, where)
    stack = lists.as_stack(session, elements := _elements(session, owner))
    if stack is not None and (
        lists.is_of_numbers(stack.pattern) or not session.is_in_optional_loop
    ):
        if session.bets and not lists.is_of_numbers(stack.pattern):
            session.bets.prefer_known([where])
        return lists.item_at(session, [stack], where)
    if session.bets:
        session.bets.prefer_known([where])
    if session.is_in_optional_loop or not elements:
        problem = "A list of Python objects is indexed by a traced integer."
        raise for_want_of(TracedValueError(at_user_line(problem, "Make it an array.")), [where])
    chosen = position(cast(where, INDEX), np.int64(len(elements)), axis=0)
    return Choice(chosen, list(owner), LocalVariable(None, "this item"))


def new_list(session: Session, elements: list[Any]) -> list[Any]:
    """`elements`, which may hold runs, as a list that the user's code gets."""
    session.stacked[id(elements)], session.is_alert = elements, True
    session.note_birth(elements)
    return elements


def length(session: Session, items: list[Any]) -> Any:
    """`len` of a list."""
    count = lists.length_of(items) if id(items) in session.stacked else list.__len__(items)
    if (offset := session.length_offsets.get(id(items))) is not None:
        return as_int(folded(offset + count))
    session.note_read(Count(items))
    return as_int(count)


def set_item(owner: Any, index: Any, value: Any) -> None:
    """`owner[index] = value`."""
    kind, session = type(owner), current_session()
    if session.is_alert:
        if found := with_each_option(lambda x, i: set_item(x, i, value), owner, index):
            operator.call(*found)
            return
        require_usable(session, owner)
    if kind in HANDLES or can_be_shadowed(owner):
        _set_array_item(session, owner, index, value)
    elif type(custom := class_attribute(kind, "__setitem__")) is FunctionType:
        invoke(custom, owner, index, value)
    else:
        set_container_item(owner, index, value)


def _set_array_item(session: Session, array: Any, index: Any, value: Any) -> None:
    if session.is_alert or session.memory:
        if found := with_each_option(lambda each: set_item(array, index, each), value):
            operator.call(*found)
            return
        index, value = see_all((index, value), beside_traced=holds_traced([array]), as_array=True)
    if type(array) not in HANDLES:
        array = writable(session, array, [value, *_index_parts(index)])
    array[index] = value


def writable(session: Session, array: Any, operands: list[Any]) -> Any:
    """What to write to for a plain array, if the write is computed from `operands`."""
    if session.memory and (shadow := session.memory.find(array)) is not None:
        return shadow
    is_traced = not ATOMS.issuperset(map(type, operands)) and holds_traced(operands)
    is_traced |= any(type(x) in HANDLES and is_on_device(current_value(x)) for x in operands)
    needs_shadow = is_traced or session.is_old(array) or session.argument_under(array) is not None
    if needs_shadow and array.flags.writeable:
        return session.shadow(array)
    return see_array(session, array)


def set_container_item(owner: Any, index: Any, value: Any) -> None:
    """By the native `__setitem__` of its class."""
    session, kind = current_session(), type(owner)
    if isinstance(owner, dict):
        if session.is_alert or type(value) not in ATOMS:
            session.will_write(Item(owner, index))
    elif isinstance(owner, list):
        if session.is_alert and _set_stacked_item(session, owner, index, value):
            return
        if session.is_alert or type(index) is slice:
            will_change(session, owner, [value])
        elif type(value) not in ATOMS:
            session.will_write(Item(owner, range(len(owner))[index]))
    elif isinstance(owner, deque):
        will_change(session, owner, [value])
    elif session.is_old(owner):
        session.refuse_effect(f"Setting an item of a {kind.__name__}")
    elif isinstance(owner, np.ndarray):
        owner, value = see(owner), see(value)
    methods = (vars(base).get("__setitem__") for base in kind.__mro__)
    native = next((x for x in methods if x and type(x) is not FunctionType), operator.setitem)
    native(owner, index, value)


def _set_stacked_item(session: Session, owner: list[Any], index: Any, value: Any) -> bool:
    """Write to a list as to an array, if its index is traced or it has runs. True if it did."""
    if type(index) is slice or not (is_hidden(index) or lists.has_runs(session, owner)):
        return False
    if (old := lists.as_stack(session, _elements(session, owner))) is None:
        return False
    if (new := lists.with_item(session, old, as_integer(index), see_all(value))) is None:
        return False
    session.stacked[id(owner)] = owner
    session.note_birth(new)
    session.write(Items(owner), [new])
    return True


def will_change(session: Session, container: Any, given: Any) -> None:
    """Before a change to a list, a deque or a set that is more than an append."""
    has_journal = session.regions and session.regions[-1].journal
    if lists.has_runs(session, container):
        session.write(Items(container), lists.unstacked(session, container))
    elif session.is_alert or has_journal or not ATOMS.issuperset(map(type, given)):
        session.will_write(Items(container))


class ItemsOf:
    """The target of an assignment to an item."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __setitem__(self, index: Any, value: Any) -> None:
        owner = self._owner
        if type(owner) in HANDLES and type(value) in INERT and type(index) in _SIMPLE_INDICES:
            owner[index] = value
        else:
            set_item(owner, index, value)

    def __delitem__(self, index: Any) -> None:
        owner = see(self._owner) if type(self._owner) is Choice else self._owner
        if hasattr(owner, "__delitem__"):
            invoke(owner.__delitem__, index)
        else:
            del owner[index]  # To raise Python's own error.


binds(operator.getitem)(item)
binds(operator.setitem)(lambda *args: (set_item, *args))
