"""Calls of SciPy. With nothing traced they are SciPy's own.

Otherwise a function goes to its *counterpart* in `fnad.scipy`, if it has one. If not, its Python is
rewritten like the user's, down to the functions that do.
"""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from fnad.core import trees
from fnad.core.errors import FnadError, TracedValueError, UnsupportedError, for_want_of, wanted_by
from fnad.core.libraries import load_implementations
from fnad.core.source import at_user_line
from fnad.numpy.handles.convert import needs_primitives
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.native_calls import Args, Call, Follow, Keywords, bind_unseen
from fnad.transforms.frontend.runtime.operands import (
    holds_traced,
    is_traced,
    see_all,
    with_each_option,
)
from fnad.transforms.frontend.runtime.purity import module_of, name_of
from fnad.transforms.frontend.state.places import Attribute
from fnad.transforms.frontend.state.session import current_session

# By the id of SciPy's function, which is kept alive beside its counterpart.
COUNTERPARTS: dict[int, tuple[Any, Callable[..., Any]]] = {}
# The derivative of these modules' steps is not that of their solutions, so they are not followed.
_ITERATIVE = "scipy.sparse.linalg._isolve", "scipy.sparse.linalg._eigen"
_CALLING_BACK = "scipy.optimize", "scipy.integrate", "scipy.differentiate"

# What rewritten code would call for a function, if that is followed into its source.
Rewrite = Callable[[Any, Args, Keywords], Call]


def is_scipys(function: Any) -> bool:
    return module_of(function).startswith("scipy.")


def scipys_method(owner: Any, name: str) -> Any:
    """The compiled method of this name, unbound, if it is of one of SciPy's classes."""
    methods = (vars(base).get(name) for base in type(owner).__mro__ if is_scipys(base))
    return next((x for x in methods if x and type(x) is not FunctionType), None)


def bind_scipy(
    function: Any, args: Args, kwargs: Keywords, follow: Follow, rewrite: Rewrite | None
) -> Call:
    """For a function of SciPy's. Without `rewrite` it is compiled."""
    again = lambda *args: operator.call(*bind_scipy(function, args, kwargs, follow, rewrite))
    if found := with_each_option(again, *args):
        return found
    given = [*args, *kwargs.values()]
    if holds_traced([function, *given], through_objects=True):
        return _call_on_traced, function, args, kwargs, follow, rewrite
    if needs_primitives(given) and _counterpart(function):  # They are on a device.
        return _call_on_traced, function, args, kwargs, follow, rewrite
    if any(_functions_among(given)):
        return _call_while_plain, function, args, kwargs, follow, rewrite
    return bind_unseen(function, args, kwargs, follow)


def _functions_among(values: Any) -> Iterator[Any]:
    """The things that can be called, other than classes. Events and constraints come in lists."""
    for value in values:
        if type(value) in (list, tuple, dict):
            yield from _functions_among(value.values() if type(value) is dict else value[:100])
        elif callable(value) and not isinstance(value, type):
            yield value


def _is_callback(function: Any) -> bool:
    """Whether it may reach traced values in a way that does not show, as through a global."""
    if isinstance(function, functools.partial):
        return _is_callback(function.func)
    is_python = type(function) in (FunctionType, MethodType)
    module = module_of(function) if is_python else type(function).__module__
    return author_of(module) in (Author.USER, Author.FNAD)


class _ReachedTraced(UnsupportedError):
    """A function that SciPy's own code called back has given a traced value."""


def _call_while_plain(
    function: Any, args: Args, kwargs: Keywords, follow: Follow, rewrite: Rewrite | None
) -> Any:
    """Leave the call to SciPy, unless one of the user's functions turns out to be traced."""

    def watched(value: Any) -> Any:
        if type(value) in (list, tuple) and any(_functions_among(value)):
            return type(value)(map(watched, value))
        if type(value) is dict and any(_functions_among([value])):
            return {key: watched(each) for key, each in value.items()}
        is_callback = callable(value) and not isinstance(value, type) and _is_callback(value)
        return follow(value, require_plain) if is_callback else value

    def require_plain(result: Any) -> None:
        if any(map(is_traced, trees.flatten(result)[0])):
            raise _ReachedTraced(_not_covered(function))

    try:
        return operator.call(*bind_unseen(function, watched(args), watched(kwargs), follow))
    except Exception as error:
        # Compiled code may report it as the cause of an error of its own.
        if not any(isinstance(each, _ReachedTraced) for each in (error, error.__cause__)):
            raise
    return _call_on_traced(function, args, kwargs, follow, rewrite)


def _counterpart(function: Any) -> Callable[..., Any] | None:
    # Asking for a module of `fnad.scipy` imports it, which registers its counterparts.
    getattr(load_implementations("scipy"), module_of(function).split(".")[1], None)
    return COUNTERPARTS.get(id(function), (None, None))[1]


def _call_on_traced(
    function: Any, args: Args, kwargs: Keywords, follow: Follow, rewrite: Rewrite | None
) -> Any:
    if counterpart := _counterpart(function):
        beside_traced = holds_traced([args, kwargs])
        args, kwargs = see_all((args, kwargs), beside_traced=beside_traced, as_array=True)
        return counterpart(*args, **kwargs)
    if _is_solver(function, [*args, *kwargs.values()]):
        raise UnsupportedError(_not_covered(function))
    try:
        if rewrite and not os.environ.get("SCIPY_ARRAY_API"):  # That takes traced arrays.
            return operator.call(*rewrite(function, args, kwargs))
        return operator.call(*bind_unseen(function, args, kwargs, follow))
    except (TracedValueError, UnsupportedError) as error:
        # Each function on the way out does this, so the one that the user called is named.
        cause = error.__cause__ if isinstance(error.__cause__, FnadError) else error
        reason = str(cause).partition("\n")[0]
        kind = TracedValueError if isinstance(error, TracedValueError) else UnsupportedError
        refusal = kind(_not_covered(function, f"\nIn SciPy's code: {reason}"))
        raise for_want_of(refusal, wanted_by(error)) from cause


def _is_solver(function: Any, given: list[Any]) -> bool:
    module, functions = module_of(function), list(_functions_among(given))
    if not module.startswith("scipy.optimize"):  # Others hand their own helpers around, too.
        functions = list(filter(_is_callback, functions))
    return module.startswith(_ITERATIVE) or (module.startswith(_CALLING_BACK) and bool(functions))


def public_name(function: Any) -> str:
    """Such as `scipy.signal.lfilter`, without the private modules."""
    path = module_of(function).partition("._")[0]
    name = getattr(function, "__qualname__", name_of(function)).removesuffix(".__init__")
    return f"{path}.{name}"


def _not_covered(function: Any, reason: str = "") -> str:
    cure = (
        "To run it without a derivative, or with one that you write, call it in a function that is"
        " decorated with fnad.custom_function(opaque=True, out_like=...), and pass that every"
        " traced value.\nFor a solver, fnad.lax.custom_root then gives the derivative."
    )
    if not module_of(function).startswith(_CALLING_BACK + _ITERATIVE):
        cure = cure.partition("\n")[0]
    return at_user_line(f"{public_name(function)} is not covered for traced values.{reason}", cure)


def read_field(owner: Any, name: str) -> Any:
    """An attribute of one of SciPy's objects, read as rewritten code would, with its guards."""
    session = current_session()
    if session.reads:
        session.note_read(Attribute(owner, name))
    return see_all(getattr(owner, name), beside_traced=name == "data")
