"""Decides what a call in rewritten code really calls."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

import numpy as np

from fnad.core.errors import FnadError
from fnad.core.tracing import context
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.dispatch import call_function
from fnad.transforms.boundary import Transformed
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.rewriting.functions import Author, author_of, rewriting_of
from fnad.transforms.frontend.runtime import numpy_calls
from fnad.transforms.frontend.runtime.frozen_draws import noticing_draws
from fnad.transforms.frontend.runtime.labelled_calls import bind_labelled
from fnad.transforms.frontend.runtime.native_calls import (
    Args,
    Call,
    Keywords,
    bind_pure,
    bind_unseen,
    call_of,
    hand_to_unseen,
)
from fnad.transforms.frontend.runtime.numpy_calls import DISPATCHER, SHORTCUTS, bind_numpy
from fnad.transforms.frontend.runtime.operands import (
    HANDLES,
    holds_traced,
    is_foreign_array,
    see,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.runtime.purity import has_known_effects, module_of, name_of
from fnad.transforms.frontend.runtime.scipy_calls import bind_scipy, is_scipys, scipys_method
from fnad.transforms.frontend.state.places import UNBOUND, Attribute
from fnad.transforms.frontend.state.session import REFUSALS, Session, current_session
from fnad.transforms.frontend.state.structures import ATOMS

# Says what to call for a native function, given its arguments. None leaves the call as it is.
Binder = Callable[..., Call | None]
AnyBinder = TypeVar("AnyBinder", bound=Binder)
# By the id of the function, which is kept alive beside its binder.
_BINDERS: dict[int, tuple[Any, Binder]] = {}
# By the class of the object. These take the bound method, and then its arguments.
_METHOD_BINDERS: dict[type, Binder] = {}
# It would import `numpy.random`, which is slow, so it waits until the user has.
_WAITING = ["fnad.transforms.frontend.runtime.numpy_draws"]
_CACHED = type(functools.cache(abs))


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
    if args and type(args[0]) is Array and (shortcut := SHORTCUTS.get(id(function))):
        session: Any = context.trace.listener
        if session and not (session.is_alert or session.memory or "out" in kwargs):
            _, of_one, original = shortcut
            if original:
                return call_function, original, args, kwargs
            if of_one and len(args) == 1 and not kwargs:
                return of_one, args[0]
            if len(args) <= function.nin:  # Any more would be written to.
                return call_of(function, args, kwargs)
    kind = type(function)
    if kind is np.ufunc or kind is DISPATCHER:
        return bind_numpy(function, args, kwargs, followed)
    if _WAITING and "numpy.random" in sys.modules:
        for module in _WAITING.copy():  # Another thread may be clearing it.
            importlib.import_module(module)
        _WAITING.clear()
    if kind is MethodType:
        if type(function.__self__) in HANDLES:
            if ATOMS.issuperset(map(type, args + tuple(kwargs.values()))):
                return call_of(function, args, kwargs)
            return bind_numpy(function, args, kwargs, followed)
        is_followed = is_users(function.__func__) or is_scipys(function.__func__)
        found = None if is_followed else _bind_method(function, args, kwargs)
        return found or bind(function.__func__, function.__self__, *args, **kwargs)
    if registered := _BINDERS.get(id(function)):
        if Choice in map(type, args) and hasattr(function, "__next__"):
            args = tuple(see(x) if type(x) is Choice else x for x in args)  # Iterators never merge.
        elif Choice in map(type, args):
            return with_each_option(functools.partial(invoke, function, **kwargs), *args) or ()
        return registered[1](*args, **kwargs) or bind_pure(function, args, kwargs)
    if kind is FunctionType:
        return _bind_python(function, args, kwargs)
    return _bind_wrapper(function, args, kwargs) or _bind_object(function, args, kwargs)


def invoke(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` as rewritten code would."""
    return operator.call(*bind(function, *args, **kwargs))


class followed:
    """A user's function, for code that is not rewritten to call back."""

    def __init__(self, function: Any, check: Callable[[Any], None] | None = None) -> None:
        """`check` is shown each result, and may raise."""
        functools.update_wrapper(self, function)
        self.__check = check

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.trace.listener is None:  # It has been kept, and outlived the transform.
            return self.__wrapped__(*args, **kwargs)
        result = see_all(invoke(self.__wrapped__, *args, **kwargs))
        if self.__check:
            self.__check(result)
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __reduce__(self) -> Any:
        return operator.getitem, ([self.__wrapped__], 0)


def is_users(function: Any) -> bool:
    """Whether it is a Python function that is always rewritten, if it has a source."""
    return type(function) is FunctionType and rewriting_of(function).author is Author.USER


def is_generated(function: Any) -> bool:
    """Whether it was made from a string, as the methods of dataclasses and named tuples are."""
    return type(function) is FunctionType and function.__code__.co_filename == "<string>"


def hides_values(session: Session) -> bool:
    """Whether branches and loops may have to be staged."""
    return bool(session.regions) and session.regions[-1].hides_values


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    """What the instances of a class inherit under `name`, or `UNBOUND`. The search is a read."""
    session, bases = current_session(), kind.__mro__
    for base in bases[bases.index(after) + 1 :] if after else bases:
        if (reads := session.reads) and author_of(base.__module__) is Author.USER:
            is_global = "<locals>" not in base.__qualname__
            if is_global or reads.is_outside(base) or reads.is_outside(kind):
                reads.reach(base)
                session.note_read(Attribute(base, name))
        if (found := vars(base).get(name, UNBOUND)) is not UNBOUND:
            return found
    return UNBOUND


def bound(member: Any, instance: Any) -> Any:
    """What a member of a class is to an instance. It may be any descriptor, or none."""
    get = getattr(type(member), "__get__", None)
    return member if get is None else get(member, instance, type(instance))


# Functions that are written in Python.


def _bind_python(function: FunctionType, args: Args, kwargs: Keywords) -> Call:
    match rewriting_of(function).author:
        case Author.FNAD:
            return _bind_ours(function, args, kwargs)
        case Author.NUMPY if not numpy_calls.is_best_followed(function, args, kwargs):
            return bind_numpy(function, args, kwargs, followed)
        case Author.LIBRARY if is_scipys(function):
            return bind_scipy(function, args, kwargs, followed, _bind_rewritten)
        case Author.LIBRARY if not _needs_following(function, args, kwargs):
            return bind_unseen(function, args, kwargs, followed)
        case Author.LABELLING:
            return bind_labelled(function, function.__globals__["__name__"], args, kwargs, followed)
        case Author.ARRAYS:
            return bind_unseen(function, args, kwargs, followed)
    return _bind_rewritten(function, args, kwargs)


def _bind_rewritten(function: FunctionType, args: Args, kwargs: Keywords) -> Call:
    session = current_session()
    if (reads := session.reads) and reads.is_outside(function):
        reads.call(function)
    rewritten = rewriting_of(function).function(function, hides_values(session))
    if isinstance(rewritten, str):
        return _call_without_source, session, function, rewritten, args, kwargs
    return call_of(rewritten, args, kwargs)


def _needs_following(function: Any, args: Args, kwargs: Keywords) -> bool:
    """Whether a library must be rewritten, because it is given something traced."""
    given = [*args, *kwargs.values()]
    if args and is_foreign_array(args[0]) and "." in function.__qualname__:
        return False  # Its own hooks say how it meets other arrays.
    if current_session().provisional_depth and module_of(function) == "collections":
        return True  # Or the methods of a named tuple would count as effects.
    return holds_traced([function, *given], through_objects=True)


def _call_without_source(
    session: Session, function: FunctionType, reason: str, args: Args, kwargs: Keywords
) -> Any:
    args, kwargs = see_all((args, kwargs))
    given = [function, *args, *kwargs.values()]
    used = [function.__globals__.get(each) for each in function.__code__.co_names]
    with running_unseen(session, function.__qualname__, reason, given, used):
        return function(*args, **kwargs)


@contextlib.contextmanager
def running_unseen(session: Session, name: str, reason: str, *reached: list[Any]) -> Iterator[None]:
    """A block for Python code that has no source. `reached` is as for `hand_to_unseen`."""
    if session.provisional_depth:
        session.refuse_effect(f"A call of {name}, which cannot be rewritten because {reason},")
    hand_to_unseen(session, *reached)
    session.unseen_depth += 1
    try:
        with noticing_draws(session, reached):
            yield
    except (ValueError, *REFUSALS) as error:
        # For `plain[i] = traced`, NumPy raises a ValueError of its own, with ours as the cause.
        ours = error if isinstance(error, FnadError) else error.__cause__
        if not isinstance(ours, REFUSALS):
            raise
        if "cannot be rewritten" not in str(ours):
            ours.args = (f"{ours}\n{name} cannot be rewritten, because {reason}.",)
        raise ours.with_traceback(error.__traceback__) from None
    else:
        _warn_of_swallowed(session, name)
    finally:
        session.unseen_depth -= 1
        if not session.unseen_depth:
            session.refusals.clear()


def _warn_of_swallowed(session: Session, name: str) -> None:
    """The traceback of an error that was handled begins at the frame that caught it."""
    for error in session.refusals.values():
        frame = error.__traceback__ and error.__traceback__.tb_frame
        if frame and author_of(frame.f_globals.get("__name__")) is Author.USER:
            session.warn(
                f"{name} cannot be rewritten, and a handler in it caught an error that the plain"
                f" run does not raise, so its result may differ:\n{error}"
            )
    session.refusals.clear()


def _bind_ours(function: Any, args: Args, kwargs: Keywords) -> Call:
    session, module = current_session(), module_of(function)
    if getattr(function, "__globals__", {}).get("__name__") == "fnad.numpy.random" and (
        hasattr(draw := getattr(function, "__wrapped__", None), "__self__")
    ):
        return bind(draw, *args, **kwargs)
    if type(function) is FunctionType and module.startswith("fnad.numpy"):
        return bind_numpy(function, args, kwargs, followed)
    # A transform rewrites the function that it is given for itself. `tree.map` does not.
    is_transform = isinstance(function, Transformed) or module.startswith("fnad.transforms")
    if not is_transform and name_of(function).removeprefix("tree_").startswith(("map", "reduce")):
        args = tuple(followed(x) if is_users(x) else x for x in args)
    if session.reads and not isinstance(function, Transformed):
        own = [function, *args[:1]] if args and _is_ours(type(args[0])) else [function]
        session.note_unseen(filter(session.reads.is_outside, own))
    if not (session.is_alert or session.memory):
        return call_of(function, args, kwargs)
    if found := with_each_option(functools.partial(invoke, function, **kwargs), *args):
        return found
    return call_of(function, *see_all((args, kwargs), beside_traced=holds_traced([args, kwargs])))


def _is_ours(kind: type) -> bool:
    return author_of(kind.__module__) is Author.FNAD and kind not in HANDLES


# All other things that can be called.


def _bind_method(method: Any, args: Args, kwargs: Keywords) -> Call | None:
    """For a library's method, if its class has a binder."""
    for base in type(method.__self__).__mro__:
        if binder := _METHOD_BINDERS.get(base):
            return binder(method, *args, **kwargs)
    return None


def _bind_wrapper(function: Any, args: Args, kwargs: Keywords) -> Call | None:
    """For what only stands for another function."""
    kind, session = type(function), current_session()
    if kind in (MethodDescriptorType, WrapperDescriptorType) and args:
        if type(args[0]) in HANDLES and isinstance(args[0], function.__objclass__):
            return bind(getattr(args[0], function.__name__), *args[1:], **kwargs)
        if issubclass(type(args[0]), function.__objclass__):
            return bind(function.__get__(args[0]), *args[1:], **kwargs)
    if kind is Choice:
        return with_each_option(functools.partial(invoke, **kwargs), function, *args)
    if issubclass(kind, functools.partial) and kind.__call__ is functools.partial.__call__:
        session.note_read_of_all(function.keywords)
        return bind(function.func, *function.args, *args, **(function.keywords | kwargs))
    is_numbas = kind.__module__.startswith("numba.")
    if kind is followed or kind is staticmethod:
        inner = function.__wrapped__
    elif kind is _CACHED and holds_traced([args, kwargs], through_objects=True):
        inner = function.__wrapped__  # A traced value can be no key of the cache.
    elif not (inner := is_numbas and _under_numba(function)):
        return None
    elif not (session.is_alert or holds_traced([args, kwargs], through_objects=True)):
        return bind_unseen(function, args, kwargs, followed)
    if session.reads and session.reads.is_outside(function):
        session.reads.reach(inner)
    return bind(inner, *args, **kwargs)


def _under_numba(function: Any) -> Any:
    """The Python function that Numba compiles for `njit`, or its like for `vectorize`."""
    if type(source := getattr(function, "py_func", None)) is FunctionType:
        return source
    source = getattr(getattr(function, "_dispatcher", None), "py_func", None)
    return source and np.vectorize(source)


def _bind_object(function: Any, args: Args, kwargs: Keywords) -> Call:
    kind = type(function)
    is_cython = kind.__name__.startswith("cython_") and hasattr(function, "__self__")
    is_method = is_cython or kind in (BuiltinFunctionType, MethodWrapperType)
    if is_method and (found := _bind_method(function, args, kwargs)):
        return found
    if _is_ours(kind) and kind.__module__.startswith("fnad.numpy"):
        return bind_numpy(function, args, kwargs, followed)
    if _is_ours(kind) or (issubclass(kind, type) and _is_ours(function)):
        return _bind_ours(function, args, kwargs)
    if issubclass(kind, np.vectorize):
        return numpy_calls.bind_vectorized(function, args, kwargs, followed)
    if type(call := class_attribute(kind, "__call__")) is FunctionType:
        return bind(call, function, *args, **kwargs)
    if issubclass(kind, type):  # Calling a class calls a method of `type`.
        constructor = vars(type)["__call__"].__get__(function)
        return _bind_method(constructor, args, kwargs) or _bind_native(function, args, kwargs)
    return _bind_native(function, args, kwargs)


def _bind_native(function: Any, args: Args, kwargs: Keywords) -> Call:
    owner = getattr(function, "__self__", None)
    has_owner = not isinstance(owner, ModuleType | None)
    home = (owner if isinstance(owner, type) else type(owner)) if has_owner else function
    module = str(getattr(home, "__module__", None) or type(function).__module__)
    if author_of(module) is Author.NUMPY and not module.startswith("numpy.random"):
        return bind_numpy(function, args, kwargs, followed)
    if has_owner and (method := scipys_method(owner, name_of(function))):
        return bind_scipy(method, (owner, *args), kwargs, followed, None)
    if is_scipys(function):
        return bind_scipy(function, args, kwargs, followed, None)
    is_fixed = type(owner) in ATOMS or isinstance(owner, type | tuple | frozenset | slice)
    is_builtin = module == "builtins" and (is_fixed or not has_owner)
    if type(owner) is str and name_of(function) not in ("format", "join"):
        current_session().require_no_marks(owner)
    makes_error = isinstance(function, type) and issubclass(function, BaseException)
    fills_error = isinstance(owner, BaseException) and not current_session().is_old(owner)
    if makes_error or fills_error or (is_builtin and not has_known_effects(function)):
        return bind_pure(function, args, kwargs)
    return bind_unseen(function, args, kwargs, followed)
