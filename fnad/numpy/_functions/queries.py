"""Questions about an array: its shape, type and memory, and how it prints."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fnad.core.tracing import EVAL, Tracer, resume, without_derivatives
from fnad.core.types import RealArray
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete, is_traced, promotion_kind
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.memory import known_strides
from fnad.numpy.handles.view_steps import ComplexPart, Reinterpret


@implements(np.shape, direct=True)
def shape(a: ArrayLike) -> tuple[int, ...]:
    return tuple((a if hasattr(a, "shape") else as_array(a)).shape)


@implements(np.ndim, direct=True)
def ndim(a: ArrayLike) -> int:
    return len(shape(a))


@implements(np.size, direct=True)
def size(a: ArrayLike, axis: Any = None) -> int:
    lengths = shape(a)
    axes = range(len(lengths)) if axis is None else normalize_axis_tuple(axis, len(lengths))
    return math.prod(lengths[i] for i in axes)


def _example(x: Any) -> Any:
    """Something plain that has the type of a handle, or of a list of them. Else `x` itself."""
    if isinstance(x, list | tuple) and is_traced(x):
        x = as_array(x)
    if not isinstance(x, Array):
        return x
    kind = promotion_kind(x)
    return kind() if isinstance(kind, type) else np.zeros((), kind)


def _of_types(original: Callable[..., Any]) -> None:
    @implements(original, direct=True)
    def of_types(*args: Any, **kwargs: Any) -> Any:
        return original(*map(_example, args), **{k: _example(v) for k, v in kwargs.items()})


for _original in (np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj):
    _of_types(_original)


# These need nothing but the methods of their argument.
_DUCK_TYPED: tuple[Any, ...] = np.isscalar, np.iterable, np.isfortran
for _function in _DUCK_TYPED:
    implements(_function, direct=True)(_function)


@implements(np.min_scalar_type, direct=True)
def min_scalar_type(a: ArrayLike, /) -> Any:
    return as_array(a).dtype if ndim(a) else np.min_scalar_type(concrete(a, "np.min_scalar_type"))


def _printer(original: Callable[..., str]) -> None:
    @implements(original, direct=True)
    def show(a: ArrayLike, *args: Any, **kwargs: Any) -> str:
        value = without_derivatives(a._peek()) if isinstance(a, Array) else a
        if isinstance(value, Tracer):
            return str(value)
        return original(
            np.asanyarray(value) if name.startswith("array") else value, *args, **kwargs
        )

    name = original.__name__


_printer(np.array2string)
_printer(np.array_repr)
_printer(np.array_str)
_printer(np.format_float_positional)
_printer(np.format_float_scientific)


def _addresses(x: Array) -> RealArray:
    """Where in its base each element of `x` starts and ends, in halves of the base's elements."""
    root = x._root
    offsets = np.indices(root._shape, sparse=True)
    first: RealArray = 2 * sum(
        (i * n for i, n in zip(offsets, known_strides(root))), np.zeros(root._shape, int)
    )
    halves = [0, 1]
    for step in x._steps:
        if step.is_traced or (type(step) is Reinterpret and step.source != step.dtype):
            raise unsupported("Comparing the memory of this view")
        if type(step) is ComplexPart:
            halves = [int(step.imaginary)]
        elif type(step) is not Reinterpret:
            with resume(EVAL):
                first = step.take(first)
    return np.add.outer(first, halves)


def _sharing(original: Callable[..., bool], overlap: Callable[[RealArray, RealArray], Any]) -> None:
    @implements(original, direct=True)
    def shares(a: ArrayLike, b: ArrayLike, /, max_work: Any = None) -> bool:
        x, y = as_array(a), as_array(b)
        if x._root._exposed and y._root._exposed:
            return original(x._expose(), y._expose())
        if x._root is not y._root:
            if id(y._root) in (x._root._possible_aliases or ()):
                raise unsupported("Comparing the memory of arrays whose layout is unknown")
            return False
        return bool(x.size and y.size and overlap(_addresses(x), _addresses(y)))


_sharing(np.shares_memory, lambda x, y: np.isin(x, y).any())
_sharing(np.may_share_memory, lambda x, y: x.min() <= y.max() and y.min() <= x.max())
