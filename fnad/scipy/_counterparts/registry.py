"""Registers counterparts, and offers SciPy's functions to code that is not rewritten."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, TypeVar

from fnad.core.tracing import context
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import (
    ArrayLike,
    apply,
    kind_of,
    map_handles,
    needs_primitives,
    read,
    wrap,
)
from fnad.numpy.handles.known import expose, unsupported
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.primitives.logic import require
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.frontend.runtime.scipy_calls import COUNTERPARTS, public_name

Function = TypeVar("Function", bound=Callable[..., Any])


def replaces(*originals: Any, by_name: bool = True) -> Callable[[Function], Function]:
    """Register a function as what `originals` do on traced values. It is returned unchanged.

    It gets each argument `by_name`, which is SciPy's, where SciPy's signature has names for all.
    The arrays that it returns become new ones, whatever they alias, unless one is the `output`.
    """

    def register(function: Function) -> Function:
        for original in originals:
            COUNTERPARTS[id(original)] = (
                original,
                functools.partial(_call, original, function, by_name),
            )
        return function

    return register


def replaces_each(*originals: Any, by_name: bool = True) -> Callable[[Function], Function]:
    """As `replaces`, for a function whose first argument says which original was called."""

    def register(function: Function) -> Function:
        for original in originals:
            replaces(original, by_name=by_name)(functools.partial(function, original))
        return function

    return register


@functools.cache
def _signature(function: Any) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # Compiled code may have none.
        return None


def _call(
    original: Any, function: Callable[..., Any], by_name: bool, /, *args: Any, **kwargs: Any
) -> Any:
    theirs, ours = _signature(original), _signature(function)
    assert ours
    kinds = [p.kind for p in theirs.parameters.values()] if theirs else []
    if theirs and by_name and inspect.Parameter.VAR_POSITIONAL not in kinds:
        theirs.bind(*args, **kwargs)  # For Python's own error.
        args, kwargs = (), dict(zip(theirs.parameters, args), **kwargs)
    if not any(p.kind is p.VAR_KEYWORD for p in ours.parameters.values()):
        for name in kwargs.keys() - ours.parameters.keys():
            default = (
                theirs.parameters[name].default if theirs and name in theirs.parameters else ...
            )
            if kwargs.pop(name) is not default:
                raise unsupported(f"The argument `{name}` of {public_name(original)}")
    result = function(*args, **kwargs)
    if result is kwargs.get("output"):
        return result
    return tuple(map(_renewed, result)) if type(result) is tuple else _renewed(result)


def _renewed(result: Any) -> Any:
    if not isinstance(result, Array) or kind_of(result) is not ARRAY:
        return result
    result = wrap(read(result), unknown_unless_flat(result._shape))  # It may be in any order.
    return map_handles(expose, result) if context.trace.scope.is_plain else result


def checked(x: ArrayLike, holds: ArrayLike, message: str) -> ArrayLike:
    """`x`, unless `holds` is false: then this raises a `ValueError`, at run time if need be."""
    return apply(require, x, holds, error="InvalidValueError", message=message)


def mirror(source: ModuleType, covered: Collection[str]) -> Callable[[str], Any]:
    """A module `__getattr__` with the names of `source`.

    Rewritten code needs no more than SciPy's own functions. For other code, those that are
    `covered` come wrapped, so that they take traced arrays there too.
    """

    @functools.cache
    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"module 'fnad.{source.__name__}' has no attribute {name!r}")
        member = getattr(source, name)
        if name not in covered or not inspect.isfunction(member):
            return member

        @functools.wraps(member)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if context.trace.scope.is_plain and not needs_primitives([*args, *kwargs.values()]):
                return member(*args, **kwargs)
            return invoke(member, *args, **kwargs)

        wrapper.__module__ = f"fnad.{source.__name__}"
        return wrapper

    return find
