"""What every transform does where a user's function begins and ends."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fnad.backends.placement import copied
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.errors import ArgumentError, FnadError
from fnad.core.tracing import Tracer, context
from fnad.core.tree_paths import leaf_names
from fnad.core.trees import Structure
from fnad.core.types import PYTHON_SCALARS, ArrayType, RealArray, Shaped, Value, is_numeric
from fnad.numpy.handles.array import ARRAY, SCALAR, WEAK, Array, Kind
from fnad.numpy.handles.convert import handle, kind_of, order_of, read, wrap
from fnad.numpy.handles.handle import ARGUMENT, forbid_writes
from fnad.numpy.handles.layout import Order
from fnad.numpy.handles.plain import USUAL_DTYPES, is_real_array, to_plain
from fnad.transforms.frontend.state.structures import is_record
from fnad.transforms.pickling import Picklable
from fnad.transforms.tracebacks import entry_point

Function = Callable[..., Any]
AnyFunction = TypeVar("AnyFunction", bound=Function)


class Form(NamedTuple):
    """What a function can tell of an array beyond its value: its Python type and its layout."""

    kind: Kind
    order: Order = None


_USUAL_FORM = Form(ARRAY)


def form_of(leaf: Any) -> Form:
    """The form of a leaf that is a number or an array, plain or traced."""
    if type(leaf) is np.ndarray and leaf.flags.c_contiguous:
        return _USUAL_FORM
    return Form(kind_of(leaf), order_of(leaf))


def natural_form(value: Shaped) -> Form:
    """The form of a computed result."""
    return Form(ARRAY if value.shape else SCALAR)


def is_array_like(leaf: Any) -> bool:
    """Whether a leaf of a pytree is a number or an array of numbers."""
    if type(leaf) is np.ndarray:
        return leaf.dtype in USUAL_DTYPES or is_numeric(leaf.dtype)
    if type(leaf) in PYTHON_SCALARS or isinstance(leaf, (Array, Tracer, ArrayType)):
        return True
    if isinstance(dtype := getattr(leaf, "dtype", None), np.dtype):
        return is_numeric(dtype) and not isinstance(leaf, type)
    return False


def incoming(leaf: Any) -> Value:
    """The value of an argument. A plain array is copied only if an outer transform may keep it."""
    if not context.trace.scope.is_plain:
        return read(leaf)
    if type(leaf) is np.ndarray and leaf.dtype in USUAL_DTYPES:
        return leaf
    return to_plain(leaf) if is_real_array(leaf) else read(leaf)


def argument(value: Value, form: Form) -> Array:
    """The handle through which a function sees an argument that it may not write to."""
    result = handle(value, form.kind, form.order)
    forbid_writes(result, ARGUMENT)
    return result


def leaf_name(structure: Structure, position: int, role: str) -> str:
    """What an error calls a leaf of the pytree that has this `role`, such as `result['w']`."""
    return f"`{leaf_names(structure, role)[position]}`"


def not_an_array(leaf: Any, name: str, requirement: str) -> str:
    """The message for a leaf that does not meet a `requirement` to be numbers."""
    if isinstance(dtype := getattr(leaf, "dtype", None), np.dtype):
        found, cure = (
            f"an array of dtype {dtype}",
            "Leave it out, and close over it if it is needed.",
        )
    elif is_record(type(leaf)) and not callable(leaf):
        found = f"a {type(leaf).__name__}"
        register = "register_dataclass" if dataclasses.is_dataclass(leaf) else "register_node"
        cure = f"Leave it out, or make its class a pytree with fnad.tree.{register}."
    else:
        found, cure = f"a {type(leaf).__name__}", "Leave it out, and close over it if it is needed."
    return f"{requirement}, but got {found} as {name}. {cure}"


def require_arrays(
    leaves: Sequence[Any],
    structure: Structure,
    role: str,
    requirement: str,
    error: type[FnadError] = ArgumentError,
) -> None:
    """Raise unless each leaf of a pytree is a number or an array of them."""
    for position, leaf in enumerate(leaves):
        if not is_array_like(leaf):
            raise error(not_an_array(leaf, leaf_name(structure, position, role), requirement))


def result_values(leaves: Sequence[Any], structure: Structure, transform: str) -> list[Value]:
    """The values of a function's results, all of which must be numeric."""
    if len(leaves) != 1 or type(leaves[0]) is not Array:
        requirement = f"{transform} needs a function that returns arrays or pytrees of them"
        require_arrays(leaves, structure, "result", requirement)
    return list(map(read, leaves))


def outgoing(
    values: Iterable[Value], forms: Iterable[Form] | None = None, held: Iterable[object] = ()
) -> list[Any]:
    """Results as the caller gets them: handles inside another transform, else plain arrays.

    Plain results share memory neither with each other nor with the values in `held`.
    """
    if context.trace.scope.tracks_arrays:
        values = list(map(context.trace.adopt, values))
    if not context.trace.scope.is_plain:
        if forms is None:
            return list(map(wrap, values))
        return [_in_form(value, form) for value, form in zip(values, forms)]
    taken = set(map(id, held))
    results = []
    value: RealArray
    for value in values:
        if not value.shape and type(value) not in DEVICE_BACKENDS:  # A device has no scalars.
            value = value[()]
        elif id(value) in taken or value.base is not None or not _is_writeable(value):
            value = copied(value)
        taken.add(id(value))
        results.append(value)
    return results


def _is_writeable(array: RealArray) -> bool:
    return getattr(array.flags, "writeable", True)


def _in_form(value: Value, form: Form) -> Any:
    if form.kind is not WEAK:
        return wrap(value)
    return handle(value, WEAK) if isinstance(value, Tracer) else value.item()


def function_name(function: Function) -> str:
    """What error messages call it."""
    return getattr(function, "__name__", type(function).__name__)


class Transformed(Picklable):
    """A transformed function. Unlike a closure, it can be pickled if the original can."""

    def __init__(self, call: Function, original: Function, remake: Function) -> None:
        functools.update_wrapper(self, original, updated=())
        self._call, self._remake = call, remake

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _recipe(self) -> Function:
        return self._remake

    def _follow(self, recipe: Function) -> None:
        vars(self).update(vars(recipe()))

    def __repr__(self) -> str:
        return f"<fnad transform of {self.__wrapped__!r}>"  # type: ignore[attr-defined]


def require_callable(function: Any, transform: str) -> None:
    """Raise unless what `transform` was given is a function."""
    if not callable(function):
        raise ArgumentError(f"{transform} needs a function, but got a {type(function).__name__}.")


def transform(make: AnyFunction) -> AnyFunction:
    """Declare `make(fun, ...)` a transform: its result takes the name and docstring of `fun`."""

    @functools.wraps(make)
    def apply(*args: Any, **kwargs: Any) -> Function:
        original: Any = args[0] if args else kwargs.get("fun")
        require_callable(original, make.__name__)
        remake = functools.partial(apply, *args, **kwargs)
        return Transformed(make(*args, **kwargs), original, remake)

    return cast(AnyFunction, apply)
