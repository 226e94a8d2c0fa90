"""Calling a class, with its `__new__` and `__init__` followed."""

from __future__ import annotations

import dataclasses
import inspect
from types import WrapperDescriptorType
from typing import Any

from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.calls import (
    bind,
    binds_methods_of,
    bound,
    class_attribute,
    followed,
    invoke,
    is_generated,
)
from fnad.transforms.frontend.runtime.labelled_calls import bind_labelled
from fnad.transforms.frontend.runtime.native_calls import Args, Call, Keywords, call_of
from fnad.transforms.frontend.runtime.operands import holds_traced
from fnad.transforms.frontend.runtime.scipy_calls import bind_scipy, is_scipys
from fnad.transforms.frontend.state.places import UNBOUND
from fnad.transforms.frontend.state.session import current_session


@binds_methods_of(type)
def _bind_class(method: Any, /, *args: Any, **kwargs: Any) -> Call | None:
    kind = method.__self__
    if getattr(method, "__objclass__", None) is not type or method.__name__ != "__call__":
        return None
    if kind.__module__.startswith("numba.") and kind.__name__ == "prange":
        return bind(range, *args)
    new, init = (class_attribute(kind, name) for name in ("__new__", "__init__"))
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    if is_named_tuple and is_generated(getattr(new, "__func__", None)):
        return call_of(method, args, kwargs)
    if type(new) is not staticmethod and type(init) is WrapperDescriptorType:
        return None
    if author_of(kind.__module__) is Author.LABELLING:
        return bind_labelled(kind, kind.__module__, args, kwargs, followed)
    if is_scipys(kind):
        construct = lambda kind, args, kwargs: (_construct, kind, new, args, kwargs)
        return bind_scipy(kind, args, kwargs, followed, construct)
    is_users = author_of(kind.__module__) is Author.USER
    if is_users or holds_traced([args, kwargs], through_objects=True):
        return _construct, kind, new, args, kwargs
    return None


def _construct(kind: Any, new: Any, args: Args, kwargs: Keywords) -> Any:
    if type(new) is staticmethod:
        instance = invoke(new, kind, *args, **kwargs)
    else:
        instance = new(kind) if new is object.__new__ else new(kind, *args, **kwargs)
        current_session().note_birth(instance)
    if issubclass(type(instance), kind):
        init = class_attribute(type(instance), "__init__")
        if dataclasses.is_dataclass(kind) and is_generated(init):
            _initialise_dataclass(instance, init, args, kwargs)
        elif init is not object.__init__:
            invoke(bound(init, instance), *args, **kwargs)
    return instance


def _initialise_dataclass(instance: Any, init: Any, args: Args, kwargs: Keywords) -> None:
    """What its `__init__` does. That has no source, and so would not follow `__post_init__`."""
    signature = inspect.signature(init)
    try:
        given = signature.bind(instance, *args, **kwargs).arguments
    except TypeError:
        init(instance, *args, **kwargs)  # To raise its own error.
        raise
    store = object.__setattr__ if instance.__dataclass_params__.frozen else setattr
    stored, only_for_init = dataclasses.fields(instance), []
    for name, field in instance.__dataclass_fields__.items():
        value = given.get(name, field.default)
        if field not in stored:
            only_for_init += [value] * (name in signature.parameters)
            continue
        if name not in given and field.default_factory is not dataclasses.MISSING:
            value = invoke(field.default_factory)
        if value is not dataclasses.MISSING:
            invoke(store, instance, name, value)
    if (after := class_attribute(type(instance), "__post_init__")) is not UNBOUND:
        invoke(after, instance, *only_for_init)
