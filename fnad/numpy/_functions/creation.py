"""Making and converting arrays."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError
from fnad.core.lengths import is_fixed
from fnad.core.tracing import EVAL, Tracer, context, resume, without_derivatives
from fnad.core.types import ArrayType, is_numeric, native
from fnad.numpy._functions.views import as_lengths, as_new_shape, with_rank
from fnad.numpy.handles.array import ARRAY, WEAK, Array
from fnad.numpy.handles.convert import (
    ArrayLike,
    as_array,
    assemble,
    concrete,
    handle,
    is_traced,
    map_handles,
    needs_primitives,
    order_of,
    read,
    view_or_copy,
)
from fnad.numpy.handles.dispatch import call_numpy, implements
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.layout import UNKNOWN, Order, dense_strides, order_from_strides
from fnad.numpy.handles.plain import is_real_array
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.primitives import logic
from fnad.primitives.shapes import full_like as constant_like


def _order_for(model: ArrayLike, shape: tuple[int, ...], order: str | None) -> Order:
    """The layout of a new array of `shape`, given NumPy's `order` and the array that it is like."""
    order = (order or "K").upper()
    if order not in "CFAK":
        raise InvalidValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if not is_fixed(shape):
        return UNKNOWN
    if order == "K":
        return order_of(model) if len(shape) == model.ndim else None
    if order == "C" or (order == "A" and not (order_of(model) and model.T._is_contiguous())):
        return None
    return order_from_strides(shape, dense_strides(shape, tuple(range(len(shape)))[::-1]))


@implements(np.array, direct=True)
def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> ArrayLike:
    if isinstance(copy, enum.Enum):  # NumPy's own code passes its private `_CopyMode`.
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    object = list(object) if isinstance(object, deque) else object
    if not isinstance(object, Array) and not needs_primitives([object]):
        if not (isinstance(object, list | tuple) or np.isscalar(object) or is_real_array(object)):
            object = np.asarray(object, dtype)  # This may share its memory, as with a Series.
        options = {"copy": copy, "order": order, "subok": subok, "ndmin": ndmin}
        return call_numpy(np.array, (object, dtype), options, pure=not is_real_array(object))
    if dtype is not None and not is_numeric(np.dtype(dtype)):
        if is_traced(object):
            raise unsupported(f"The dtype {np.dtype(dtype)}")
        return np.array(object._peek(), dtype)
    dtype = None if dtype is None else np.dtype(dtype)
    is_strong = isinstance(object, Array) and not (object._kind is WEAK and is_traced(object))
    x = as_array(object if is_strong or is_real_array(object) else assemble(object, dtype))
    layout = _order_for(x, x._shape, order)
    fits = (order or "K").upper() in "KA" or (x.T if order == "F" else x)._is_contiguous()
    if copy or not fits or (dtype is not None and dtype != x.dtype):
        if copy is False:
            raise InvalidValueError("Unable to avoid copy while creating an array as requested.")
        value = read(x if dtype is None else cast(x, dtype))
        may_fit = not copy and value.dtype == x.dtype and x._strides() is None
        x = view_or_copy(x, value) if may_fit else handle(value)
        x._order = layout
    return with_rank(x, ndmin)


@implements(np.asarray, np.asanyarray, direct=True)
def asarray(
    a: ArrayLike,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> ArrayLike:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, direct=True)
def ascontiguousarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> ArrayLike:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, direct=True)
def asfortranarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> ArrayLike:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite, direct=True)
def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: str | None = None) -> ArrayLike:
    x = asarray(a, dtype, order)
    message = "array must not contain infs or NaNs"
    finite = np.isfinite(x)
    checked = elementwise(logic.require, x, finite, error="InvalidValueError", message=message)
    # Under jit the result must depend on the check, or the compiler would remove that.
    return as_array(checked) if isinstance(without_derivatives(read(x)), Tracer) else x


@implements(np.require, direct=True)
def require(
    a: ArrayLike, dtype: Any = None, requirements: Any = None, *, like: Any = None
) -> ArrayLike:
    flags = {flag.upper()[0] for flag in requirements or ()}
    np.require(np.empty(0), None, requirements)  # NumPy checks the flags.
    x = asarray(a, dtype, "F" if "F" in flags else "C" if "C" in flags else "A")
    return x if all(x.flags[flag] for flag in flags & {"W", "O"}) else x.copy("A")


@implements(np.copy, direct=True)
def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> ArrayLike:
    return array(a, order=order)


@implements(np.astype, direct=True)
def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = True, device: Any = None) -> ArrayLike:
    return (x if isinstance(x, Array) else as_array(x)).astype(dtype, copy=copy)


@implements(np.full_like, direct=True)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> ArrayLike:
    model = as_array(a)
    type_ = ArrayType(
        model._shape if shape is None else as_new_shape(shape),
        model.dtype if dtype is None else native(np.dtype(dtype)),
    )
    if not is_numeric(type_.dtype):
        raise unsupported(f"The dtype {type_.dtype}")
    with resume(EVAL if is_fixed(type_.shape) else context.trace):
        zeros = constant_like(type_, 0)
    result = handle(zeros, ARRAY, _order_for(model, type_.shape, order))
    # Unlike an assignment, this casts a NaN or a complex number to whatever it can.
    assign(result, np.array(fill_value) if type(fill_value) in (float, complex) else fill_value)
    return result


@implements(np.full, direct=True)
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> ArrayLike:
    return full_like(fill_value, fill_value, dtype, order, shape=shape)


def _filled_like(original: Any, fill: int) -> None:
    @implements(original, direct=True)
    def filled(
        a: ArrayLike,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> ArrayLike:
        return full_like(a, fill, dtype, order, shape=shape)


_filled_like(np.zeros_like, 0)
_filled_like(np.empty_like, 0)
_filled_like(np.ones_like, 1)


def _filled(original: Any, fill: int) -> None:
    @implements(original, direct=True)
    def filled(
        shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
    ) -> ArrayLike:
        if is_fixed(lengths := as_lengths(shape)):
            return call_numpy(original, (lengths, dtype, order), {}, pure=True)
        return full(shape, fill, np.dtype(dtype), order)


_filled(np.zeros, 0)
_filled(np.empty, 0)
_filled(np.ones, 1)


def _from_sizes(original: Callable[..., Any]) -> None:
    @implements(original)
    def from_sizes(*args: Any, like: Any = None, **kwargs: Any) -> ArrayLike:
        known = partial(concrete, purpose=f"A size given to np.{original.__name__}")
        options = {name: map_handles(known, value) for name, value in kwargs.items()}
        return original(*map_handles(known, args), **options)


_MADE_FROM_SIZES = (
    "eye identity tri indices diag_indices tril_indices triu_indices mask_indices"
    " bartlett blackman hamming hanning"
)
for _name in _MADE_FROM_SIZES.split():
    _from_sizes(getattr(np, _name))
