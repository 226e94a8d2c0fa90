"""Routes a NumPy function that meets a traced array to its implementation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from fnad.backends.placement import common_device, moved, own_constants_move
from fnad.backends.registry import CPU
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.errors import (
    DtypeError,
    InvalidValueError,
    MutationError,
    ShapeError,
    UnsupportedError,
    for_want_of,
)
from fnad.core.lengths import is_fixed, may_match, needs_fixed_shape
from fnad.core.libraries import load_implementations
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context
from fnad.core.types import PYTHON_SCALARS, RealArray, is_numeric
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import ARRAY, Array
from fnad.numpy.handles.convert import (
    ArrayLike,
    alias,
    as_array,
    handle,
    is_traced,
    map_handles,
    needs_primitives,
    order_of,
    read,
    shape_of,
    values_in,
    wrap,
)
from fnad.numpy.handles.foreign import (
    WithTracedMethods,
    calls_a_method,
    first_with_own_meaning,
    labelling_of,
    without_labels,
)
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.known import expose, peek, unsupported
from fnad.numpy.handles.plain import is_real_array
from fnad.numpy.handles.selected import Selected, call_on_selected
from fnad.numpy.handles.view import ArrayView

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
# The module that registered each function, to catch a second implementation. The same module may
# register it again, which happens if its first import was interrupted.
_HOMES: dict[Any, str] = {}
# NumPy's default for a keyword that was left out. Libraries that wrap it pass that on.
_NOT_GIVEN = inspect.signature(np.sum).parameters["keepdims"].default


def implements(*originals: Any, direct: bool = False) -> Callable[[Function], Function]:
    """Register a function as what `originals` do on traced arrays. It is returned unchanged.

    It takes NumPy's parameters in NumPy's order, and may call NumPy's functions, which dispatch
    again. If it lists `out`, that is handled for it, and it is passed None. If every argument is
    known, NumPy itself is called instead. Its results become new arrays, whatever they alias.

    A `direct` function gets none of that help. It is for those that return views, write to their
    arguments or choose their result's layout.
    """

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters
        for original in originals:
            home = _HOMES.setdefault(original, function.__module__)
            assert home == function.__module__, f"{original} is implemented in {home} too"
            body = function if direct else _as_pure_function(original, function, list(parameters))
            takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
            IMPLEMENTATIONS[original] = body if takes_any else _checked(original, body, parameters)
        return function

    return register


def qualified_name(function: Any) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"


def _checked(original: Any, body: Callable[..., Any], accepted: Any) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return body(*args)
        kwargs = {keyword: value for keyword, value in kwargs.items() if value is not _NOT_GIVEN}
        for keyword in kwargs:
            if keyword not in accepted:
                raise unsupported(f"The keyword `{keyword}` of {qualified_name(original)}")
        if isinstance(device := kwargs.get("device"), str) and device != "cpu":
            raise InvalidValueError(f'Device {device!r} not understood. Only "cpu" is allowed.')
        return body(*args, **kwargs)

    return checked


def _as_pure_function(original: Any, function: Callable[..., Any], names: list[str]) -> Any:
    variadic = function.__code__.co_flags & inspect.CO_VARARGS
    out_position = names.index("out") if "out" in names and not variadic else None
    accumulates = {"dtype", "out"} <= set(names) and names[0] in ("a", "x")

    def pure(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= (out_position or len(args)) and _is_usual_call(args, kwargs):
            result = function(*args, **kwargs)
            return wrap(result._read()) if type(result) is Array else _map_results(_renewed, result)
        out = kwargs.pop("out", None) if "out" in names else None
        if out_position is not None and len(args) > out_position:
            out, args = args[out_position], (*args[:out_position], None, *args[out_position + 1 :])
        if accumulates and out is not None:
            args, kwargs = (), dict(zip(names, args), **kwargs)
            x = as_array(kwargs.pop(names[0]))
            args = (x if kwargs.get("dtype") is not None else widened_for(out, x),)
        arrays = _arrays_in((*args, *kwargs.values()))
        if needs_primitives(arrays) or any(map(callable_with_arrays, args)):
            renew = _renewed_in_any_order if any(map(order_of, arrays)) else _renewed
            result = _map_results(renew, function(*args, **kwargs))
        else:
            result = call_numpy(original, args, kwargs, pure=True)
        if out is not None and not may_match(shape_of(out), shape_of(result)):
            raise ShapeError(f"`out` has shape {np.shape(out)}, but the result {np.shape(result)}")
        return result if out is None else deliver(result, out)

    return pure


def widened_for(out: Any, x: Array) -> ArrayLike:
    """`x` in the dtype of `out` if that is wider, as NumPy then takes its sums in that."""
    dtype = getattr(out, "dtype", x.dtype)
    return x.astype(dtype, copy=False) if np.result_type(x.dtype, dtype) == dtype else x


def _is_usual_call(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the arguments are all numbers or handles in C order, and some handle is traced."""
    first = args[0] if args and type(args[0]) in (list, tuple) else args[:1]
    has_tracer = False
    for x in (*first, *args[1:], *kwargs.values()):
        if type(x) in (Array, ArrayView) and x._order is None:
            has_tracer = has_tracer or isinstance(x._peek(), Tracer)
        elif type(x) not in PYTHON_SCALARS:
            return False
    return has_tracer and "out" not in kwargs


def callable_with_arrays(argument: Any) -> bool:
    """Whether `argument` is a user's function, which may close over traced arrays."""
    return callable(argument) and not isinstance(argument, type)


def _arrays_in(nested: Any) -> list[Any]:
    found = []
    for item in nested:
        if item is None or type(item) in PYTHON_SCALARS:
            continue
        if isinstance(item, (Array, Tracer)) or is_real_array(item):
            found.append(item)
        elif isinstance(item, (list, tuple)):
            found += _arrays_in(item)
    return found


def _map_results(function: Callable[[Any], Any], result: Any) -> Any:
    if isinstance(result, Array) or not isinstance(result, list | tuple):
        return function(result)
    items = [_map_results(function, item) for item in result]
    return getattr(type(result), "_make", type(result))(items)


def _renewed(result: Any) -> Any:
    """A result as a new array in C order."""
    return wrap(read(result)) if isinstance(result, Array) or is_real_array(result) else result


def _renewed_in_any_order(result: Any) -> Any:
    if isinstance(result := _renewed(result), Array):
        result._order = layout.unknown_unless_flat(result._shape)
    return result


def _laid_out(x: Array) -> Any:
    """A known handle's value in the handle's layout, which NumPy's results then follow."""
    value = peek(x)
    if x.ndim < 2 or layout.order_of_real(value) == x._order:
        return value
    return layout.copy_in_order(value, x._order)


def _on_host(x: Array) -> Any:
    return moved(_laid_out(x), CPU) if DEVICE_BACKENDS else _laid_out(x)


def call_numpy(original: Any, args: Any, kwargs: dict[str, Any], *, pure: bool = False) -> Any:
    """Call NumPy on known arguments. Inside a transform, the arrays that it gives become handles.

    Unless the function is `pure`, it may write to its arguments or return views of them.
    """
    is_unknown = layout.UNKNOWN in map(order_of, _arrays_in((*args, *kwargs.values())))
    unwrap = _on_host if pure and not context.trace.scope.is_plain else expose
    args = map_handles(unwrap, args)
    kwargs = {name: map_handles(unwrap, value) for name, value in kwargs.items()}
    result = original(*args, **kwargs)
    if context.trace.scope.is_plain:
        return result
    inputs = _arrays_in((*args, *kwargs.values()))

    def adopt(array: Any) -> Any:
        if isinstance(array, np.number | np.bool):
            scalar: RealArray = array
            return wrap(scalar)
        if type(array) is not np.ndarray or not is_numeric(array.dtype):
            return array
        if not array.dtype.isnative:
            return array
        is_borrowed = not (array.base is None or is_real_array(array.base))  # From a buffer.
        if is_borrowed or any(np.may_share_memory(array, given) for given in inputs):
            if not pure:
                return alias(array)
            array = array.copy("K")
        order = layout.unknown_unless_flat(array.shape) if is_unknown else order_of(array)
        return handle(array, ARRAY, order)

    return _map_results(adopt, result)


def _on_one_device(args: Any, kwargs: dict[str, Any]) -> AbstractContextManager[None]:
    """Check that a user's arrays are on one device. In the block, our own constants move there."""
    common_device(list(values_in((args, tuple(kwargs.values())))))
    return own_constants_move()


def _call_detached(implementation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an implementation under `no_grad`, giving a view where it would give its argument.

    The argument itself, as `np.asarray(x)` returns it, would still carry its derivative.
    """
    result = implementation(*args, **kwargs)
    if not (args and result is args[0] and isinstance(result, Array)) or "out" in kwargs:
        return result
    return result.__getitem__(...) if result._kind is ARRAY else result.__copy__()


def blame_run_time_lengths(error: TypeError, original: Any, args: Any, kwargs: Any) -> None:
    """If an implementation failed for want of a fixed shape, say so in the user's terms.

    It sees a run-time length as a traced integer. So it either works with that, or fails as any
    code does that needs the integer's value.
    """
    arrays = _arrays_in((*args, *kwargs.values()))
    unsized = [x._shape for x in arrays if isinstance(x, Array) and not is_fixed(x._shape)]
    if (
        unsized
        and not any(map(callable_with_arrays, args))
        and not isinstance(error, UnsupportedError)
    ):
        raise needs_fixed_shape(qualified_name(original), unsized) from None


def call_function(original: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Do what NumPy's function `original` does, on arguments that may be traced."""
    if not context.trace.scope.is_plain:
        if (
            Selected in map(type, args)
            and (found := call_on_selected(call_function, original, args, kwargs)) is not None
        ):
            return found
        foreign = first_with_own_meaning((*args, *kwargs.values()) if kwargs else args)
        if foreign is not None:
            return _call_on_foreign(foreign, original, args, kwargs)
        load_implementations()
        if implementation := IMPLEMENTATIONS.get(original):
            if context.trace.scope.stops_gradients:
                implementation = functools.partial(_call_detached, implementation)
            try:
                if not DEVICE_BACKENDS:
                    return implementation(*args, **kwargs)
                with _on_one_device(args, kwargs):
                    return implementation(*args, **kwargs)
            except TypeError as error:
                blame_run_time_lengths(error, original, args, kwargs)
                if not isinstance(error, DtypeError | UnsupportedError):
                    raise
                # NumPy can still do the call if it has only plain data that we do not take, such
                # as strings, unless our attempt has called a user's function or used an iterator.
                given = (*args, *kwargs.values())
                had_effects = any(callable_with_arrays(x) or isinstance(x, Iterator) for x in given)
                if had_effects or is_traced(given):
                    raise
    if is_traced(given := (args, tuple(kwargs.values()))):
        raise for_want_of(unsupported(qualified_name(original)), values_in(given))
    return call_numpy(original, args, kwargs)


def _call_on_foreign(foreign: Any, original: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy hands such a call to the argument's hook or its method, or else takes its values."""
    if not is_traced((args, tuple(kwargs.values()))):
        return call_numpy(original, args, kwargs)
    if not labelling_of(kind := type(foreign)):
        hook = getattr(kind, "__array_function__", lambda *_: NotImplemented)
        if (found := hook(foreign, original, (kind,), args, kwargs)) is NotImplemented:
            raise unsupported(f"{qualified_name(original)} with a {kind.__name__}")
        return found
    code = getattr(original, "__wrapped__", original)
    if args and args[0] is foreign and calls_a_method(code, kind):
        return code(WithTracedMethods(foreign), *args[1:], **kwargs)
    kwargs = {name: without_labels(value) for name, value in kwargs.items()}
    return call_function(original, without_labels(tuple(args)), kwargs)


def as_mask(where: ArrayLike) -> ArrayLike:
    """The `where=` of a ufunc. An array must be boolean."""
    if hasattr(where, "dtype") and where.dtype.kind != "b":
        raise DtypeError(f"Cannot cast the mask from {where.dtype} to bool by the rule 'safe'")
    return where


def target_of(out: Any, *sources: Any) -> Any:
    """The handle through which something computed from `sources` is written to `out`."""
    if isinstance(out, Array) and out._kind is ARRAY:
        return out
    if not is_real_array(out):
        raise DtypeError(f"only an array can be written to, not a {out.__class__.__name__}")
    if is_traced(sources):
        problem = f"A traced value cannot be stored in a plain {type(out).__name__}."
        cure = "Write a = a + x for a += x, or make the array with fnad.numpy or np.zeros_like(x)."
        raise MutationError(at_user_line(problem, cure))
    return alias(out)


def deliver(result: ArrayLike, out: Any, *, casting: Any = "same_kind", where: Any = True) -> Any:
    """Store `result` in `out`, and return that."""
    target = target_of(out, result, where)
    if result.dtype != target.dtype and not np.can_cast(result.dtype, target.dtype, casting):
        rule = f"from {result.dtype!r} to {target.dtype!r} with casting rule {casting!r}"
        raise DtypeError(f"Cannot cast output {rule}")
    if result.ndim > target.ndim:
        problem = f"with shape {target.shape} doesn't match the broadcast shape {result.shape}"
        raise ShapeError(f"non-broadcastable output operand {problem}")
    if where is not True:
        result = np.where(as_mask(where), result.astype(target.dtype), target)
    assign(target, result)
    return out
