"""Reading and setting attributes, through properties and `__getattr__` as Python does."""

from __future__ import annotations

import functools
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from fnad.core.tracing import context
from fnad.numpy.handles.array import WEAK
from fnad.numpy.handles.at import at
from fnad.numpy.handles.convert import kind_of
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds,
    binds_methods_of,
    class_attribute,
    invoke,
)
from fnad.transforms.frontend.runtime.native_calls import Call
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    INERT,
    holds_arrays_at,
    holds_traced,
    mapped,
    require_usable,
    see,
    with_each_option,
)
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import UNBOUND, Attribute, Item, LocalVariable, Place
from fnad.transforms.frontend.state.session import Session, current_session
from fnad.transforms.frontend.state.structures import ATOMS, is_record, own_dict, slots_of

_NATIVE_CLASSES = frozenset({list, dict, tuple, set, np.ufunc, np.dtype})


def attribute(owner: Any, name: str) -> Call:
    """What to call for `owner.name`."""
    kind = type(owner)
    if kind in INERT or kind in _NATIVE_CLASSES:
        return getattr, owner, name
    if kind is np.ndarray:
        if name == "at":  # Code from JAX cannot know which of its arrays are traced.
            return at, see(owner)
        return getattr, see(owner) if name == "flat" else owner, name
    session: Any = context.trace.listener or current_session()
    if kind is ModuleType:
        if session.reads and _may_change(owner):
            session.reads.reach(vars(owner))
            session.note_read(Item(vars(owner), name))
        return getattr, owner, name
    if session.is_alert:
        if kind is Choice and holds_arrays_at(owner, name):
            return mapped, owner, get_attribute, name
        if kind is Choice:
            return with_each_option(get_attribute, owner, name) or ()
        require_usable(session, owner)
    if kind is super:
        return _inherited(owner, name)
    if issubclass(kind, type):
        class_attribute(owner, name)
        return getattr, owner, name
    if type(custom := class_attribute(kind, "__getattribute__")) is FunctionType:
        return _with_fallback, owner, name, bind(custom, owner, name)
    call = _standard_lookup(session, owner, name)
    return (
        call
        if class_attribute(kind, "__getattr__") is UNBOUND
        else (_with_fallback, owner, name, call)
    )


def _may_change(module: ModuleType) -> bool:
    """Nobody sets `numpy.sin`, and a guard for each such name would slow every call."""
    is_library = author_of(module.__name__) in (Author.FNAD, Author.NUMPY)
    return not (is_library or module.__name__ in ("math", "cmath"))


def get_attribute(owner: Any, name: str) -> Any:
    function, *args = attribute(owner, name)
    return function(*args)


def _standard_lookup(session: Session, owner: Any, name: str) -> Call:
    shared = class_attribute(type(owner), name)
    is_data = hasattr(type(shared), "__set__") and type(shared) is not MemberDescriptorType
    if session.reads and not is_data:
        session.note_read(Attribute(owner, name))
        if own_dict(owner) is None and not (is_record(type(owner)) or callable(shared)):
            session.note_opaque_read([owner])  # Native code keeps its attributes.
    if name == "__dict__" and session.reads and session.reads.is_outside(owner):
        session.reads.reach(own_dict(owner))
    if is_data or name not in (own_dict(owner) or ()):
        if found := _through_descriptor(session, shared, owner):
            return found
        if is_data and session.reads and session.reads.is_outside(owner) and name != "__dict__":
            return _reached, session, owner, name
    lookup = class_attribute(type(owner), "__getattribute__")
    if type(lookup) is FunctionType:
        return object.__getattribute__, owner, name
    # Some native classes look attributes up in a way that has no `__getattribute__` to show for it.
    return (
        (getattr if class_attribute(type(owner), "__getattr__") is UNBOUND else lookup),
        owner,
        name,
    )


def _reached(session: Session, owner: Any, name: str) -> Any:
    """An attribute that native code computes, as that of a named tuple is."""
    assert session.reads
    session.reads.reach(value := getattr(owner, name))
    if not (isinstance(owner, tuple) or name.startswith("__")):
        session.note_opaque_read([owner])
    return value


def _through_descriptor(session: Session, shared: Any, owner: Any) -> Call | None:
    kind = type(shared)
    if kind is FunctionType or shared is UNBOUND:
        return None
    if (kind is property and shared.fget) or kind is functools.cached_property:
        getter = shared.fget if kind is property else shared.func
        if session.reads and session.reads.is_outside(shared):
            session.reads.reach(getter)
        return bind(getter, owner) if kind is property else (_cached, session, owner, shared)
    if author_of(kind.__module__) is Author.FNAD:
        return None
    if type(get := class_attribute(kind, "__get__")) is FunctionType:
        return bind(get, shared, owner, type(owner))
    if kind in (staticmethod, classmethod) and session.reads and session.reads.is_outside(shared):
        session.reads.reach(shared.__func__)
    return None


def _cached(session: Session, owner: Any, descriptor: Any) -> Any:
    session.write(Attribute(owner, descriptor.attrname), value := invoke(descriptor.func, owner))
    return value


def _with_fallback(owner: Any, name: str, call: Call) -> Any:
    try:
        return call[0](*call[1:])
    except AttributeError:
        if (fallback := class_attribute(type(owner), "__getattr__")) is UNBOUND:
            raise
    return invoke(fallback, owner, name)


def _inherited(proxy: Any, name: str) -> Call:
    if isinstance(proxy.__self__, type) or proxy.__self__ is None:
        return getattr, proxy, name
    shared = class_attribute(proxy.__self_class__, name, after=proxy.__thisclass__)
    return _through_descriptor(current_session(), shared, proxy.__self__) or (getattr, proxy, name)


@binds(getattr)
def _bind_getattr(owner: Any, name: str, *default: Any) -> Call:
    if type(owner) in HANDLES and kind_of(owner) is WEAK and not hasattr(owner.__class__, name):
        owner = owner.__class__()  # A traced Python number has no `shape`.
    if default and type(owner) in (*HANDLES, np.ndarray) and not hasattr(owner.__class__, name):
        return getattr, owner.__class__, name, *default  # NumPy's arrays have no `at`.
    return (_or_default, owner, name, *default) if default else attribute(owner, name)


def _or_default(owner: Any, name: str, default: Any) -> Any:
    try:
        value = get_attribute(owner, name)
    except AttributeError:
        return default
    if type(value) is Choice and any(option is UNBOUND for option in value.options):
        return Choice(
            value.index, [default if x is UNBOUND else x for x in value.options], value.place
        )
    return value


@binds(hasattr)
def _bind_hasattr(owner: Any, name: str) -> Call:
    if type(owner) in HANDLES:
        return hasattr, owner.__class__, name

    def has(value: Any) -> Any:
        found = with_each_option(has, value)
        return found[0](*found[1:]) if found else value is not missing

    missing = object()
    return has, _or_default(owner, name, missing)


@binds(vars)
def _bind_vars(*owner: Any) -> Call | None:
    if owner and own_dict(owner[0]) is not None:
        return attribute(owner[0], "__dict__")
    return None if owner else (vars,)


def set_attribute(owner: Any, name: str, value: Any = UNBOUND) -> None:
    """`owner.name = value`, or with no value `del owner.name`."""
    given = () if value is UNBOUND else (value,)
    if found := with_each_option(lambda each: set_attribute(each, name, value), owner):
        found[0](*found[1:])
    elif (
        type(custom := class_attribute(type(owner), "__setattr__" if given else "__delattr__"))
        is FunctionType
    ):
        is_frozen = custom.__code__.co_filename == "<string>"  # A dataclass's, which only raises.
        (custom if is_frozen else functools.partial(invoke, custom))(owner, name, *given)
    else:
        _standard_store(setattr if given else delattr, owner, name, *given)


def _standard_store(native: Any, owner: Any, name: str, *given: Any) -> None:
    session, kind = current_session(), type(owner)
    if kind in HANDLES or kind is np.ndarray:
        is_traced_write = name in ("real", "imag", "flat") and (
            holds_traced(given) or session.is_old(owner)
        )
        target = session.shadow(owner) if is_traced_write and can_be_shadowed(owner) else see(owner)
        is_shared = session.is_old(owner) or target is not owner
        if name == "shape" and is_shared and session.provisional_depth:
            session.refuse_effect("Setting a shape")
        return setattr(target, name, *given)
    shared = class_attribute(kind, name)
    accessor = (
        getattr(shared, "fset" if given else "fdel", None) if type(shared) is property else None
    )
    if accessor:
        return invoke(accessor, owner, *given)  # type: ignore[no-any-return]
    if (
        type(custom := class_attribute(type(shared), "__set__" if given else "__delete__"))
        is FunctionType
    ):
        return invoke(custom, shared, owner, *given)  # type: ignore[no-any-return]
    is_stored = name in slots_of(kind) or issubclass(kind, type) or own_dict(owner) is not None
    if is_stored and (custom is UNBOUND or name in slots_of(kind)):
        _will_store(
            session,
            Item(vars(owner), name) if kind is ModuleType else Attribute(owner, name),
            given,
        )
    elif kind not in ATOMS and session.is_old(owner):
        session.refuse_effect(f"Setting `{name}` of a {kind.__name__}")
    return native(owner, name, *given)  # type: ignore[no-any-return]


def _will_store(session: Session, place: Place, given: tuple[Any, ...]) -> None:
    if session.reads and type(place) is Item:
        session.reads.reach(place.owner)
    if session.is_alert or not ATOMS.issuperset(map(type, given)):
        session.will_write(place)


@binds(setattr, delattr)
def _bind_setattr(*args: Any) -> Call:
    return set_attribute, *args


@binds_methods_of(object)
def bind_slot(method: Any, /, *args: Any, **kwargs: Any) -> Call | None:
    """What `super().__setattr__` and its like come down to."""
    if type(method) is MethodType or getattr(method, "__objclass__", None) is not object:
        return None
    if method.__name__ in ("__setattr__", "__delattr__"):
        return _standard_store, getattr(object, method.__name__), method.__self__, *args
    if method.__name__ == "__getattribute__":
        return _standard_lookup(current_session(), method.__self__, *args)
    return functools.partial(method, **kwargs), *args


class AttributesOf:
    """The target of an assignment to an attribute, as an item, so that Python keeps its order."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __setitem__(self, name: str, value: Any = UNBOUND) -> None:
        set_attribute(self._owner, name, value)

    __delitem__ = __setitem__


class OuterVariables:
    """The target of an assignment to a `global` or a `nonlocal`, given a lambda that reads it."""

    def __init__(self, reader: FunctionType) -> None:
        self._reader = reader

    def __setitem__(self, name: str, value: Any = UNBOUND) -> None:
        cells = self._reader.__closure__
        place = LocalVariable(cells[0], name) if cells else Item(self._reader.__globals__, name)
        if value is UNBOUND and place.get() is UNBOUND:
            raise NameError(f"name {name!r} is not defined")
        _will_store(current_session(), place, (value,))
        place.set(value)

    __delitem__ = __setitem__
