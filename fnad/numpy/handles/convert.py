"""Between what users hold (handles, plain arrays, numbers, lists) and the values of primitives."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias, overload

import numpy as np

from fnad.backends.device_rules import following_data
from fnad.backends.placement import copied
from fnad.backends.registry import is_on_device
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.errors import ShapeError
from fnad.core.lengths import may_match
from fnad.core.primitive import Primitive
from fnad.core.tracing import EVAL, Trace, Tracer, context, resume, without_derivatives
from fnad.core.types import INDEX, PYTHON_SCALARS, DType, RealArray, Shape, Value
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import ARRAY, SCALAR, WEAK, Array, Kind
from fnad.numpy.handles.foreign import holds_handles, without_labels
from fnad.numpy.handles.known import concrete_value, peek
from fnad.numpy.handles.layout import Order
from fnad.numpy.handles.plain import USUAL_DTYPES, is_real_array, snapshot, to_plain
from fnad.primitives import logic, regions, shapes
from fnad.primitives.integers import Integer

# Anything that NumPy takes as an array, or gives as one; handles included.
ArrayLike: TypeAlias = Any
# What an operation gives to the user: a handle, or a NumPy scalar if it is known and has no axes.
# The two have one public interface, so the type names only the handle. Check with `isinstance`
# before using a member that starts with an underscore.
Wrapped: TypeAlias = Array

_is_tracer = partial(type.__instancecheck__, Tracer)

# The traces under which a library has asked an array for its Array API namespace.
_ARRAY_API_TRACES: weakref.WeakSet[Trace] = weakref.WeakSet()


def start_serving_array_api() -> None:
    """Make `serves_array_api` true for the rest of the running transform."""
    if not context.trace.scope.is_plain:
        _ARRAY_API_TRACES.add(context.trace)


def serves_array_api() -> bool:
    """Whether a library has asked for the Array API under this trace.

    In that API a scalar is an array. So a known scalar must then be a handle too: a NumPy scalar
    would name NumPy as its namespace, and the library refuses arrays of two namespaces.
    """
    return context.trace in _ARRAY_API_TRACES


def is_traced(x: object) -> bool:
    """Whether `x`, or anything in its nested lists and tuples, holds a tracer."""
    if isinstance(x, Array):
        return isinstance(x._peek(), Tracer)
    if isinstance(x, list | tuple):
        return any(map(is_traced, x))
    return isinstance(x, Tracer) or holds_handles(x)


def values_in(nested: Any) -> Iterator[Value]:
    """The values of the handles and real arrays in nested lists and tuples, for immediate use."""
    for item in nested:
        if isinstance(item, list | tuple):
            yield from values_in(item)
        elif isinstance(item, Array):
            yield item._peek()
        elif is_real_array(item):
            yield item


def needs_primitives(arguments: Sequence[Any]) -> bool:
    """Whether NumPy cannot be left to work on these arguments: one is traced, or on a device."""
    if any(map(is_traced, arguments)):
        return True
    return bool(DEVICE_BACKENDS) and any(map(is_on_device, values_in(arguments)))


def read(x: ArrayLike) -> Value:
    """The immutable value of anything array-like."""
    if isinstance(x, Array):
        return x._read()
    if type(x) is np.ndarray and x.dtype in USUAL_DTYPES:
        frozen: Value = snapshot(x)
        return frozen
    if isinstance(x, Tracer):
        return x
    if isinstance(x, list | tuple):
        return assemble(x) if needs_primitives(x) else to_plain(map_handles(peek, x))
    if holds_handles(x):
        return read(without_labels(x))
    return np.array(x)[()] if type(x) in (bool, float, complex) else snapshot(to_plain(x))


def map_handles(function: Callable[[Array], Any], x: Any) -> Any:
    """Apply `function` to the handles in nested lists and tuples."""
    if isinstance(x, Array):
        return function(x)
    if isinstance(x, list | tuple):
        items = [map_handles(function, item) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return x


def assemble(nested: Any, dtype: DType | None = None) -> Value:
    """`numpy.array` of nested lists that hold traced values."""
    if not (isinstance(nested, list | tuple) and needs_primitives(nested)):
        return read(nested) if dtype is None else read_as(nested, dtype)
    parts = [assemble(item, dtype) for item in nested]
    if not all(may_match(parts[0].shape, part.shape) for part in parts):
        found = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ShapeError(f"setting an array element with a sequence: inhomogeneous shapes {found}")
    # `numpy.array` promotes from left to right, which can go wider than `result_type`.
    dtype = reduce(np.promote_types, dict.fromkeys(part.dtype for part in parts))
    rows = [shapes.reshaped(logic.cast(part, dtype), (1, *part.shape)) for part in parts]
    return regions.concatenated(rows, 0)


# `handle(value)` makes a new handle on an immutable value.
handle = Array


def wrap(value: Value, order: Order = None) -> Wrapped:
    """The result of an operation. Without axes it is a scalar, and a plain one if it is known."""
    if value.shape:
        return handle(value, ARRAY, order)
    if isinstance(value, Tracer):
        return handle(value, SCALAR)
    scalar: RealArray
    if type(value) in DEVICE_BACKENDS:
        # A device has no scalars, only arrays without axes, and one of those may be a view.
        scalar = value if value.base is None else copied(value)
        needs_handle = not context.trace.scope.is_plain
    else:
        scalar, needs_handle = value[()], serves_array_api()
    return handle(scalar, SCALAR) if needs_handle else scalar


def alias(array: RealArray) -> Array:
    """A handle on a plain array that its owner may still write to."""
    result = handle(array, ARRAY, layout.order_of_real(array))
    result._exposed = True
    return result


def view_or_copy(x: Array, value: Value) -> Array:
    """A handle on `value`, for a result that NumPy may or may not have made a view of `x`."""
    result = handle(value)
    result._may_alias(x)
    return result


def as_array(x: ArrayLike) -> Array:
    """`x` as a handle, like `numpy.asarray`: one that is an array already shares its memory."""
    if isinstance(x, Array):
        return x if x._kind is ARRAY else handle(x._read())
    if is_real_array(x):
        return alias(to_plain(x))
    return handle(read(x))


def shape_of(x: ArrayLike) -> Shape:
    """The shape of anything array-like, in which a run-time length is a `Length`."""
    return (
        x._shape
        if isinstance(x, Array)
        else tuple(x.shape if hasattr(x, "shape") else read(x).shape)
    )


def as_integer(x: Any) -> Integer:
    """`operator.index(x)`, or its traced value if it is not known yet."""
    is_integer = isinstance(x, Array) and not x.ndim and x.dtype.kind in "iu"
    if is_integer and isinstance(value := without_derivatives(x._read()), Tracer):
        return logic.cast(value, INDEX)
    return operator.index(x)


def kind_of(x: ArrayLike) -> Kind:
    if isinstance(x, Array):
        return x._kind
    return WEAK if type(x) in PYTHON_SCALARS else SCALAR if isinstance(x, np.generic) else ARRAY


def order_of(x: ArrayLike) -> Order:
    if isinstance(x, Array):
        return x._order
    return layout.order_of_real(x) if is_real_array(x) else None


def promotion_kind(x: ArrayLike) -> Any:
    """What `x` brings to type promotion: its dtype, or its Python type if it is weak."""
    if type(x) in PYTHON_SCALARS:
        return type(x)
    x = x if hasattr(x, "dtype") else as_array(x)
    return x.__class__ if kind_of(x) is WEAK else x.dtype


def adopting(value: Value, kind: Any, dtype: DType) -> Value:
    """A weak handle's value in the dtype that the operation works in."""
    if not isinstance(kind, type) or type(value) in PYTHON_SCALARS or value.dtype == dtype:
        return value
    if kind is int and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = (value >= limits.min) & (value <= min(limits.max, np.iinfo(int).max))
        message = f"Python integer {{}} out of bounds for {dtype}"
        value = logic.require(value, fits, error="IntegerOverflowError", message=message)
    return logic.cast(value, dtype)


def read_as(x: ArrayLike, dtype: DType) -> Value:
    """The value of `x` in `dtype`. A Python integer must fit, where an array would wrap round."""
    value = read(x)
    if isinstance(x, Array) and x._kind is WEAK:
        return adopting(value, x.__class__, dtype)
    return logic.cast(value, dtype)


@overload
def apply(function: Callable[..., Value], *operands: ArrayLike, **params: Any) -> Wrapped: ...
@overload
def apply(function: Callable[..., Any], *operands: ArrayLike, **params: Any) -> Any: ...
def apply(function: Primitive | Callable[..., Any], *operands: ArrayLike, **params: Any) -> Any:
    """Call a primitive, or any function of values, on array-likes, and wrap its results.

    If every operand is known, so are the results. Operands are not promoted.
    """
    values = list(map(read, operands))
    trace = context.trace if any(map(_is_tracer, values)) else EVAL
    if isinstance(function, Primitive):
        result = trace.apply(function, values, params)
    else:
        with resume(trace):
            call = partial(following_data, function) if DEVICE_BACKENDS else function
            result = call(*values, **params)
    return tuple(map(wrap, result)) if isinstance(result, (list, tuple)) else wrap(result)


def concrete(x: ArrayLike, purpose: str, cure: str = "") -> RealArray:
    """The value of `x` on the host, for a use through which no derivative flows: a count, say.

    Under jit or vmap it raises, saying that `purpose` needs a value.
    """
    return concrete_value(x._peek() if isinstance(x, Array) else read(x), purpose, cure)
