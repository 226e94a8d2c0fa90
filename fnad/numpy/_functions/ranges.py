"""Evenly spaced values between traced ends, and grids of them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import is_inexact
from fnad.numpy.handles.array import traced_np
from fnad.numpy.handles.convert import (
    ArrayLike,
    as_array,
    as_integer,
    concrete,
    is_traced,
    map_handles,
    read,
    wrap,
)
from fnad.numpy.handles.dispatch import call_numpy, implements
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.operators import python_integer
from fnad.numpy.handles.ufuncs import cast, elementwise, promote
from fnad.primitives import logic, shapes
from fnad.primitives.integers import as_length, greatest
from fnad.primitives.shapes import replaced


@implements(np.arange, direct=True)
def arange(*args: Any, dtype: Any = None, **kwargs: Any) -> ArrayLike:
    if not is_traced((args, tuple(kwargs.values()))):
        return call_numpy(np.arange, args, {"dtype": dtype, **kwargs}, pure=True)
    given = dict(zip(("start", "stop", "step", "dtype"), args), **kwargs)
    if given.get("stop") is None:
        given["start"], given["stop"] = 0, given["start"]
    start, step = given.get("start", 0), 1 if given.get("step") is None else given["step"]
    ends = start, given["stop"], step
    if any(isinstance(without_derivatives(read(x)), Tracer) for x in ends):
        return _arange_at_run_time(*ends, given.get("dtype", dtype))
    first, last, stride = map_handles(partial(concrete, purpose="The length of np.arange"), ends)
    values = as_array(np.arange(first, last, stride, dtype=given.get("dtype", dtype))).copy()
    if is_inexact(values.dtype):
        # Each difference is zero but carries a derivative, so the values stay exactly NumPy's.
        values += (start - first) + (step - stride) * np.arange(len(values))
    return values


def _arange_at_run_time(
    start: ArrayLike, stop: ArrayLike, step: ArrayLike, dtype: Any
) -> ArrayLike:
    """As NumPy does it: the first two values are in `dtype`, and the others go on from those."""
    own = np.result_type(np.intp, *[read(x).dtype for x in (start, stop, step)])
    if own.kind not in "iuf":
        raise unsupported(f"np.arange of traced {own}")
    if type(step) is not int or not step:
        message = "The step of np.arange must not be zero."
        step = elementwise(
            logic.require, step, step != 0, error="InvalidValueError", message=message
        )
    if own.kind == "f":
        count = python_integer(np.ceil((stop - start) / step))
    else:
        start, stop, step = (cast(x, own) for x in (start, stop, step))
        count = stop - start if type(step) is np.int64 and step == 1 else -((start - stop) // step)
    length = as_length(greatest(as_integer(count), 0))
    dtype = own if dtype is None else np.dtype(dtype)
    first = cast(start, dtype)
    return as_array(
        first + cast(wrap(shapes.arange(length)), dtype) * (cast(start + step, dtype) - first)
    )


def _inexact(*operands: ArrayLike) -> list[ArrayLike]:
    return list(map(as_array, promote(*operands, 1.0)[:-1]))


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise InvalidValueError(f"Number of samples, {num}, must be non-negative.")
    start, stop = _inexact(start, stop)
    span, intervals = stop - start, num - 1 if endpoint else num
    counts = np.arange(num, dtype=span.dtype).reshape(num, *[1] * span.ndim)
    step = span / intervals if intervals > 0 else np.nan
    values = counts * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        values[-1] = stop
    values = np.moveaxis(values, 0, axis) if axis else values
    if dtype is not None:
        values = cast(np.floor(values) if np.dtype(dtype).kind in "iu" else values, dtype)
    return (values, step) if retstep else values


@implements(np.logspace)
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Any = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> ArrayLike:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(as_array(start), stop, base)
        base = np.expand_dims(base, axis)
    values = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return values if dtype is None else cast(values, dtype)


@implements(np.geomspace)
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> ArrayLike:
    start, stop = as_array(start), as_array(stop)
    working = np.result_type(start, stop, np.dtype(dtype))
    working = working if is_inexact(working) else np.dtype(float)
    start, stop = cast(start, working), cast(stop, working)
    nonzero, message = (start != 0) & (stop != 0), "Geometric sequence cannot include zero"
    start = elementwise(logic.require, start, nonzero, error="InvalidValueError", message=message)
    # Rotate the sequence to start on the positive real axis, away from the branch cut of log.
    direction = np.sign(start)
    ends = np.log10(as_array(start / direction)), np.log10(as_array(stop / direction))
    values = as_array(logspace(*ends, num, endpoint) * direction)
    values[:1] = start
    if endpoint and num > 1:
        values[-1] = stop
    return cast(traced_np.moveaxis(values, 0, axis), dtype or working)


@implements(np.meshgrid, direct=True)
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[ArrayLike, ...]:
    if indexing not in ("xy", "ij"):
        raise InvalidValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [as_array(x).reshape(replaced((1,) * len(xi), axis, -1)) for x, axis in zip(xi, axes)]
    if not sparse:
        grids = list(traced_np.broadcast_arrays(*grids))
    return tuple(grid.copy() if copy else grid for grid in grids)


def _frequencies(original: Callable[..., Any]) -> None:
    @implements(original)
    def frequencies(n: int, d: ArrayLike = 1.0, device: Any = None) -> ArrayLike:
        n = operator.index(n)
        return np.rint(original(n) * n).astype(int) * (1.0 / (n * d))


_frequencies(np.fft.fftfreq)
_frequencies(np.fft.rfftfreq)


@implements(np.kaiser)
def kaiser(M: Any, beta: ArrayLike) -> ArrayLike:
    length, beta = operator.index(M), cast(beta, float)
    offsets = np.linspace(-1, 1, max(length, 0)) if length != 1 else np.zeros(1)
    return np.i0(beta * np.sqrt(1 - offsets**2)) / np.i0(beta)
