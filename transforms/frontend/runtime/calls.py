"""Decides what a call in rewritten code really calls."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

import numpy as np

from fnad.core.errors import FnadError
from fnad.core.tracing import context
from fnad.transforms.boundary import Transformed
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.rewriting.functions import Author, author_of, rewriting_of
from fnad.transforms.frontend.runtime import native_calls
from fnad.transforms.frontend.runtime.native_calls import Call, Keywords, call_of
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    holds_traced,
    is_foreign_array,
    see,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.state.places import UNBOUND, Attribute
from fnad.transforms.frontend.state.session import REFUSALS, Session, current_session

# Says what to call for a native function, given its arguments. None leaves the call as it is.
Binder = Callable[..., Call | None]
AnyBinder = TypeVar("AnyBinder", bound=Binder)
# By the id of the function, which is kept alive beside its binder.
_BINDERS: dict[int, tuple[Any, Binder]] = {}
# By the class of the object. These take the bound method, and then its arguments.
_METHOD_BINDERS: dict[type, Binder] = {}
# It would import `numpy.random`, which is slow, so it waits until the user has.
_WAITING = ["fnad.transforms.frontend.runtime.numpy_draws"]
_DISPATCHER = type(np.sum)
_CACHED = type(functools.cache(abs))
_NATIVE_METHODS = BuiltinFunctionType, MethodWrapperType


def binds(*functions: Any) -> Callable[[AnyBinder], AnyBinder]:
    """Register what calls of native `functions` become."""

    def register(binder: AnyBinder) -> AnyBinder:
        _BINDERS.update({id(function): (function, binder) for function in functions})
        return binder

    return register


def binds_methods_of(*classes: type) -> Callable[[AnyBinder], AnyBinder]:
    """Register what calls of the library methods of instances of `classes` become."""

    def register(binder: AnyBinder) -> AnyBinder:
        _METHOD_BINDERS.update(dict.fromkeys(classes, binder))
        return binder

    return register


def bind(function: Any, /, *args: Any, **kwargs: Any) -> Call:
    """What to call for `function(*args, **kwargs)`, followed by the arguments for that."""
    kind = type(function)
    if kind is np.ufunc or kind is _DISPATCHER:
        return native_calls.bind_numpy(function, args, kwargs, followed)
    if _WAITING and "numpy.random" in sys.modules:
        importlib.import_module(*_WAITING[:1])
        _WAITING.clear()
    if kind is MethodType:
        if type(function.__self__) in HANDLES:
            return native_calls.bind_numpy(function, args, kwargs, followed)
        if found := _bind_method(function, args, kwargs):
            return found
        return bind(function.__func__, function.__self__, *args, **kwargs)
    if registered := _BINDERS.get(id(function)):
        if Choice in map(type, args) and hasattr(function, "__next__"):
            args = tuple(see(x) if type(x) is Choice else x for x in args)  # Iterators never merge.
        elif Choice in map(type, args):
            return with_each_option(functools.partial(invoke, function, **kwargs), *args) or ()
        return registered[1](*args, **kwargs) or native_calls.bind_pure(function, args, kwargs)
    if kind is FunctionType:
        return _bind_python(function, args, kwargs)
    return _bind_other(function, args, kwargs)


def invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` as rewritten code would."""
    return operator.call(*bind(function, *args, **kwargs))


class followed:
    """A user's function, for code that is not rewritten to call back."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__  # type: ignore[attr-defined]
        if context.trace.listener is None:  # It has been kept, and outlived the transform.
            return function(*args, **kwargs)
        return see_all(invoke(function, *args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.__wrapped__], 0)


def is_users(function: Any) -> bool:
    """Whether it is a Python function that is always rewritten, if it has a source."""
    return type(function) is FunctionType and rewriting_of(function).author is Author.USER


def _bind_python(function: FunctionType, args: tuple[Any, ...], kwargs: Keywords) -> Call:
    rewriting, session = rewriting_of(function), current_session()
    author = rewriting.author
    if author is Author.FNAD:
        return _bind_ours(function, args, kwargs)
    if author is Author.NUMPY and not native_calls.is_best_followed(function, args, kwargs):
        return native_calls.bind_numpy(function, args, kwargs, followed)
    if author is Author.ARRAYS or (
        author is Author.LIBRARY and not _needs_following(function, args, kwargs)
    ):
        return native_calls.bind_unseen(function, args, kwargs, followed)
    if (reads := session.reads) and reads.is_outside(function):
        reads.call(function)
    rewritten = rewriting.function(function, hides_values(session))
    if isinstance(rewritten, str):
        return _call_without_source, session, function, rewritten, args, kwargs
    return (functools.partial(rewritten, **kwargs) if kwargs else rewritten, *args)


def hides_values(session: Session) -> bool:
    """Whether branches and loops may have to be staged."""
    return bool(session.regions) and session.regions[-1].hides_values


def _needs_following(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> bool:
    """Whether a library must be rewritten, because it is given something traced."""
    given = [*args, *kwargs.values()]
    if args and is_foreign_array(args[0]) and "." in function.__qualname__:
        return False  # Its own hooks say how it meets other arrays.
    if function.__module__ and function.__module__.startswith("scipy."):
        # Through the Array API it takes traced arrays as it is. And the derivative of the steps of a
        # solver is not that of its solution.
        if os.environ.get("SCIPY_ARRAY_API") or any(
            type(x) in (FunctionType, MethodType) for x in given
        ):
            return False
    return holds_traced([function, *given], through_objects=True)


def _call_without_source(
    session: Session, function: FunctionType, reason: str, args: tuple[Any, ...], kwargs: Keywords
) -> Any:
    args, kwargs = see_all((args, kwargs))
    used = [function.__globals__.get(each) for each in function.__code__.co_names]
    with running_unseen(
        session, function.__qualname__, reason, [function, *args, *kwargs.values()], used
    ):
        return function(*args, **kwargs)


@contextlib.contextmanager
def running_unseen(session: Session, name: str, reason: str, *reached: list[Any]) -> Iterator[None]:
    """A block for Python code that has no source. `reached` is as for `hand_to_unseen`."""
    if session.provisional_depth:
        session.refuse_effect(f"A call of {name}, which cannot be rewritten because {reason},")
    native_calls.hand_to_unseen(session, *reached)
    session.unseen_depth += 1
    try:
        yield
    except (ValueError, *REFUSALS) as error:
        # For `plain[i] = traced`, NumPy raises a ValueError of its own, with ours as the cause.
        ours = error if isinstance(error, FnadError) else error.__cause__
        if not isinstance(ours, REFUSALS):
            raise
        if "cannot be rewritten" not in str(ours):
            ours.args = (f"{ours}\n{name} cannot be rewritten, because {reason}.",)
        raise ours.with_traceback(error.__traceback__) from None
    finally:
        session.unseen_depth -= 1


def _bind_ours(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Call:
    module = str(getattr(function, "__module__", ""))
    if type(function) is FunctionType and module.startswith("fnad.numpy"):
        return native_calls.bind_numpy(function, args, kwargs, followed)
    session = current_session()
    # A transform rewrites the function that it is given for itself.
    is_transform = isinstance(function, Transformed) or module.startswith("fnad.transforms")
    if not is_transform and getattr(function, "__name__", "").startswith(
        ("map", "tree_map", "reduce", "tree_reduce")
    ):
        args = tuple(followed(x) if is_users(x) else x for x in args)
    if session.reads and not isinstance(function, Transformed):
        own = [function, *args[:1]] if args and _is_ours(type(args[0])) else [function]
        session.note_unseen(filter(session.reads.is_outside, own))
    if not (session.is_alert or session.memory):
        return call_of(function, args, kwargs)
    if found := with_each_option(functools.partial(invoke, function, **kwargs), *args):
        return found
    beside_traced = holds_traced([args, kwargs])
    return call_of(function, *see_all((args, kwargs), beside_traced=beside_traced, as_array=False))


def _is_ours(kind: type) -> bool:
    return author_of(kind.__module__) is Author.FNAD and kind not in HANDLES


def _bind_method(method: Any, args: tuple[Any, ...], kwargs: Keywords) -> Call | None:
    """For a method of a class that has a binder, unless a subclass of the user's has overridden it."""
    if type(method) is MethodType and is_users(method.__func__):
        return None
    for base in type(method.__self__).__mro__:
        if binder := _METHOD_BINDERS.get(base):
            return binder(method, *args, **kwargs)
    return None


def _bind_other(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Call:
    kind = type(function)
    if kind in (MethodDescriptorType, WrapperDescriptorType) and args:
        if isinstance(args[0], function.__objclass__) and type(args[0]) in HANDLES:
            return bind(getattr(args[0], function.__name__), *args[1:], **kwargs)
        if issubclass(type(args[0]), function.__objclass__):
            return bind(function.__get__(args[0]), *args[1:], **kwargs)
    if kind in _NATIVE_METHODS or (
        kind.__name__.startswith("cython_") and hasattr(function, "__self__")
    ):
        if found := _bind_method(function, args, kwargs):
            return found
    if kind is Choice:
        return with_each_option(functools.partial(invoke, **kwargs), function, *args) or ()
    if issubclass(kind, functools.partial) and kind.__call__ is functools.partial.__call__:
        return bind(function.func, *function.args, *args, **(see_keywords(function) | kwargs))
    # A traced value cannot be a key of the cache, and a cached result would have no derivative.
    skips_cache = kind is _CACHED and holds_traced([args, kwargs], through_objects=True)
    if kind is followed or kind is staticmethod or skips_cache:
        if (reads := current_session().reads) and reads.is_outside(function):
            reads.reach(function.__wrapped__)
        return bind(function.__wrapped__, *args, **kwargs)
    if kind.__module__.startswith("numba.") and (source := _under_numba(function)):
        session = current_session()
        is_needed = session.is_alert or holds_traced([args, kwargs], through_objects=True)
        if session.reads and session.reads.is_outside(function):
            session.reads.reach(source)
        return (
            bind(source, *args, **kwargs)
            if is_needed
            else native_calls.bind_unseen(function, args, kwargs, followed)
        )
    if _is_ours(kind) or (issubclass(kind, type) and _is_ours(function)):
        is_numpys = kind.__module__.startswith("fnad.numpy")
        return (
            native_calls.bind_numpy(function, args, kwargs, followed)
            if is_numpys
            else _bind_ours(function, args, kwargs)
        )
    if issubclass(kind, np.vectorize):
        return native_calls.bind_vectorized(function, args, kwargs, followed)
    if type(call := class_attribute(kind, "__call__")) is FunctionType:
        return bind(call, function, *args, **kwargs)
    if issubclass(kind, type):
        return _bind_class(function, args, kwargs)
    return native_calls.bind_native(function, args, kwargs, followed)


def see_keywords(function: functools.partial[Any]) -> Keywords:
    current_session().note_read_of_all(function.keywords)
    return function.keywords


def _under_numba(function: Any) -> Any:
    """The Python function that Numba compiles for `njit`, or its like for `vectorize`."""
    if type(source := getattr(function, "py_func", None)) is FunctionType:
        return source
    source = getattr(getattr(function, "_dispatcher", None), "py_func", None)
    return source and np.vectorize(source)


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    """What the instances of a class inherit under `name`, or `UNBOUND`. The search is a read."""
    session, bases = current_session(), kind.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        found = vars(base).get(name, UNBOUND)
        if (reads := session.reads) and author_of(base.__module__) is Author.USER:
            if (
                reads.is_outside(base)
                or "<locals>" not in base.__qualname__
                or reads.is_outside(kind)
            ):
                reads.reach(base)
                session.note_read(Attribute(base, name))
        if found is not UNBOUND:
            return found
    return UNBOUND


def _bind_class(kind: type, args: tuple[Any, ...], kwargs: Keywords) -> Call:
    if kind.__module__.startswith("numba.") and kind.__name__ == "prange":
        return bind(range, *args)
    new, init = (class_attribute(kind, name) for name in ("__new__", "__init__"))
    if (
        issubclass(kind, tuple)
        and hasattr(kind, "_fields")
        and _is_generated(getattr(new, "__func__", None))
    ):
        return call_of(kind, args, kwargs)
    is_python = type(new) is staticmethod or type(init) is FunctionType
    if not is_python or (
        author_of(kind.__module__) is not Author.USER
        and not holds_traced([args, kwargs], through_objects=True)
    ):
        return native_calls.bind_native(kind, args, kwargs, followed)
    return _construct, kind, new, init, args, kwargs


def _is_generated(function: Any) -> bool:
    return type(function) is FunctionType and function.__code__.co_filename == "<string>"


def _construct(kind: Any, new: Any, init: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    if type(new) is staticmethod:
        instance = invoke(new, kind, *args, **kwargs)
    else:
        instance = new(kind) if new is object.__new__ else new(kind, *args, **kwargs)
        current_session().note_birth(instance)
    if issubclass(type(instance), kind):
        init = init if type(instance) is kind else class_attribute(type(instance), "__init__")
        if dataclasses.is_dataclass(kind) and _is_generated(init):
            _initialise_dataclass(instance, init, args, kwargs)
        elif init is not object.__init__:
            invoke(init, instance, *args, **kwargs)
    return instance


def _initialise_dataclass(
    instance: Any, init: Any, args: tuple[Any, ...], kwargs: Keywords
) -> None:
    """What its `__init__` does. That has no source, and so would not follow `__post_init__`."""
    try:
        given = inspect.signature(init).bind(instance, *args, **kwargs).arguments
    except TypeError:
        return init(instance, *args, **kwargs)  # type: ignore[no-any-return]  # It raises its own error.
    fields = {field.name for field in dataclasses.fields(instance)}
    only_for_init = []
    for name, field in instance.__dataclass_fields__.items():
        if name not in fields:
            if name in inspect.signature(init).parameters:
                only_for_init.append(given.get(name, field.default))
            continue
        has_factory = field.default_factory is not dataclasses.MISSING
        value = (
            given[name]
            if name in given
            else invoke(field.default_factory)
            if has_factory
            else field.default
        )
        if value is not dataclasses.MISSING:
            is_frozen = instance.__dataclass_params__.frozen
            invoke(object.__setattr__ if is_frozen else setattr, instance, name, value)
    if (after := class_attribute(type(instance), "__post_init__")) is not UNBOUND:
        invoke(after, instance, *only_for_init)
    return None
