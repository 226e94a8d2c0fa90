"""The methods of lists, dicts, sets and deques: what each reads, and what it changes."""

from __future__ import annotations

from collections import deque
from typing import Any

from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.forks import for_each_option
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.runtime.attributes import bind_slot
from fnad.transforms.frontend.runtime.calls import (
    binds_methods_of,
    followed,
    hides_values,
    invoke,
    is_users,
)
from fnad.transforms.frontend.runtime.items import (
    container_item,
    new_list,
    set_container_item,
    will_change,
)
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure, call_of
from fnad.transforms.frontend.runtime.operands import (
    require_usable,
    see,
    see_all,
)
from fnad.transforms.frontend.state.places import UNBOUND, Item, Items
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import ATOMS, is_same

# fmt: off
# These tell nothing about what the container held.
_ONLY_WRITE = frozenset({
    "__init__", "add", "append", "appendleft", "clear", "discard", "extend", "extendleft", "update",
})
_READ_AND_WRITE = frozenset({
    "__delitem__", "__iadd__", "__iand__", "__imul__", "__ior__", "__isub__", "__ixor__",
    "difference_update", "insert", "intersection_update", "move_to_end", "pop", "popitem",
    "popleft", "remove", "reverse", "rotate", "setdefault", "sort", "subtract",
    "symmetric_difference_update",
})
# fmt: on
_BY_KEY = "get", "__contains__", "pop", "setdefault", "__delitem__"


@binds_methods_of(list, dict, set, deque)
def _bind_container_method(method: Any, /, *args: Any, **kwargs: Any) -> Call | None:
    session, owner, name = current_session(), method.__self__, method.__name__
    if name == "__setitem__":
        return set_container_item, owner, *args
    if name == "__getitem__":
        return container_item(session, owner, *args)
    if name in ("__setattr__", "__delattr__"):
        return bind_slot(getattr(object, name).__get__(owner), *args, **kwargs)
    if getattr(method, "__objclass__", None) is object or name == "__getattribute__":
        return call_of(method, args, kwargs)
    if session.is_alert:
        require_usable(session, owner)
    if isinstance(owner, dict) and name in _BY_KEY and args:
        return _by_key(session, method, *args)
    if name == "copy" and lists.has_runs(session, owner):
        return new_list, session, list(owner)
    if name in _ONLY_WRITE or name in _READ_AND_WRITE:
        return _bind_change(session, method, args, kwargs)
    seen = see_all(owner) if name in ("index", "count", "__contains__") else see(owner)
    return bind_pure(method if seen is owner else getattr(seen, name), args, kwargs)


def _bind_change(session: Session, method: Any, args: Any, kwargs: Any) -> Call:
    owner, name = method.__self__, method.__name__
    if name == "append" and isinstance(owner, list):
        if session.is_alert or not ATOMS.issuperset(map(type, args)):
            session.will_write(Items(owner) if session.is_alert else Item(owner, len(owner)))
        return method, *args
    if name in _READ_AND_WRITE:
        session.note_read_of_all(owner)
    if name == "sort" and not args and hides_values(session):
        return _sort, session, owner, kwargs
    kwargs = {key: followed(x) if is_users(x) else x for key, x in kwargs.items()}
    if isinstance(owner, dict):
        return _change_dict, session, method, list(map(see, args)), kwargs
    if name in ("extend", "__iadd__") and isinstance(owner, list):
        return _extend, session, owner, *args, name
    will_change(session, owner, args)
    is_stored = name in ("append", "appendleft", "insert")
    return call_of(method, args if is_stored else map(see, args), kwargs)


def _by_key(session: Session, method: Any, key: Any, *rest: Any) -> Call:
    place, name = Item(method.__self__, key), method.__name__
    session.require_no_marks(key)
    session.note_read(place)
    if type(value := place.get()) is Choice and any(x is UNBOUND for x in value.options):
        if name not in ("get", "__contains__"):
            raise value.error()
        default = next(iter(rest), None)
        got = [default if x is UNBOUND else x for x in value.options]
        options = got if name == "get" else [x is not UNBOUND for x in value.options]
        return for_each_option, Choice(value.index, options, value.place), lambda option: option
    if name not in ("get", "__contains__"):
        session.will_write(place)
    return method, key, *rest


def _extend(session: Session, owner: list[Any], source: Any, name: str) -> Any:
    if lists.has_runs(session, source):
        session.stacked[id(owner)], items = owner, list(source)
    else:
        items = invoke(list, source)
    if session.is_alert or not ATOMS.issuperset(map(type, items)):
        session.will_write(Items(owner))
    list.extend(owner, items)
    return owner if name == "__iadd__" else None


def _sort(session: Session, owner: list[Any], options: Any) -> None:
    session.stacked[id(owner)] = owner
    session.write(Items(owner), invoke(sorted, owner, **options))


def _change_dict(session: Session, method: Any, args: Any, kwargs: Any) -> Any:
    """Any key may change, so the dict is compared with what it was."""
    owner, before = method.__self__, dict(method.__self__)
    try:
        return method(*args, **kwargs)
    finally:
        for key in {**before, **owner}:
            place, old = Item(owner, key), before.get(key, UNBOUND)
            if not is_same(new := place.get(), old):
                place.set(old)
                session.write(place, new)
            elif method.__name__ != "popitem":
                session.note_read(place)
