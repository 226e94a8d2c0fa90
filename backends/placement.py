"""Which device holds a value, and how values go from one to another.

A GPU is known by its number here, and None is the host.
"""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fnad.core.backend import DEVICE_BACKENDS, is_on_device, load_backend
from fnad.core.errors import DeviceError
from fnad.core.primitive import Primitive
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context
from fnad.core.types import ArrayType, Value, is_inexact, type_of
from fnad.primitives.shapes import broadcasted, full_like

# A host array with more elements than this is data rather than a constant.
LARGEST_CONSTANT = 16_384


def device_name(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"gpu:{gpu}"


def stored(value: Value) -> Value:
    """The real array behind any derivatives and batches, or else the tracer that has none."""
    while isinstance(value, Tracer) and hasattr(value, "value"):
        value = value.value
    return value


def gpu_of(value: Value) -> int | None:
    """The GPU that holds a value, which may be traced."""
    array = stored(value)
    return array.device.id if is_on_device(array) else None


class _Permission(threading.local):
    granted = False


_any_size_moves = _Permission()


@contextmanager
def own_constants_move() -> Iterator[None]:
    """A block whose host arrays are fnad's own work, which the user could not have moved."""
    before, _any_size_moves.granted = _any_size_moves.granted, True
    try:
        yield
    finally:
        _any_size_moves.granted = before


def common_gpu(operands: Sequence[Value]) -> int | None:
    """The GPU of an operation. It raises if operands are elsewhere, but for constants."""
    holders = {gpu: x for x in operands if (gpu := gpu_of(x)) is not None}
    if len(holders) > 1:
        raise _mixed(*list(holders.values())[:2])
    if holders and not _any_size_moves.granted:
        for x in operands:
            if _is_host_data(stored(x)):
                raise _mixed(next(iter(holders.values())), x)
    return next(iter(holders), None)


def _is_host_data(x: Value) -> bool:
    """Indices, masks and arrays of one value, such as zeros to write into, count as constants."""
    if type(x) is not np.ndarray or x.size <= LARGEST_CONSTANT or not is_inexact(x.dtype):
        return False
    x = _without_repeats(x)
    return x.size > LARGEST_CONSTANT and not (x == x.flat[0]).all()


def _without_repeats(x: Value) -> Value:
    """What a broadcast host array was made from."""
    return x[(*[slice(None if stride else 1) for stride in x.strides], ...)]


def _mixed(first: Value, second: Value) -> DeviceError:
    places = [f"a {type_of(x)} on {device_name(gpu_of(x))}" for x in (first, second)]
    problem = f"One operation got {places[0]} and {places[1]}."
    cure = f'Move one of them: fnad.device_put(x, "{device_name(gpu_of(first))}").'
    return DeviceError(at_user_line(problem, cure))


def moved(array: Value, gpu: int | None) -> Value:
    """A real array or a number on `gpu`: itself if it is there, else a copy."""
    if gpu_of(array) == gpu:
        return array
    if gpu is None:
        return array.get()
    xp = importlib.import_module("cupy")
    load_backend(xp)
    with xp.cuda.Device(gpu):
        if is_on_device(array):
            return array.copy()  # CuPy makes a copy on the current device.
        array = np.asarray(array)
        source = _without_repeats(array) if array.size else array
        # Filling takes one launch, and no buffer to stage the data in.
        fills = source.size == 1 and source.dtype.kind != "V"
        out = xp.full(source.shape, source.flat[0], source.dtype) if fills else xp.array(source)
        return out if out.shape == array.shape else xp.broadcast_to(out, array.shape)


def copied(array: Value, order: str = "C") -> Value:
    """A copy of a real array, on the same device, which `array.copy()` is not sure to be."""
    if not is_on_device(array):
        return array.copy(order)
    with array.device:
        return array.copy(order)


def all_moved(arrays: Iterable[Value], gpu: int | None) -> list[Value]:
    return [moved(array, gpu) for array in arrays]


def _transfer_type(x: ArrayType, *, gpu: int | None) -> ArrayType:
    return x


def _transfer_vjp(g: Value, _: Any, out: Value, x: Value, *, gpu: int | None) -> list[Value]:
    return [beside(g, x)]


# Its operand, on `gpu`.
transfer: Primitive = Primitive(
    "transfer",
    forward=lambda xp, x, *, gpu: moved(x, gpu),
    infer=_transfer_type,
    vjp=_transfer_vjp,
    mask_vjp=_transfer_vjp,
    jvp=lambda tangents, out, x, *, gpu: beside(tangents[0], out),
    batch=lambda _, x, *, gpu: transfer(x, gpu=gpu),
)


def zeros_beside(type_: ArrayType, model: Value) -> Value:
    """Zeros of `type_`, made on the device of `model` rather than sent there."""
    return broadcasted(beside(full_like(ArrayType((), type_.dtype), 0), model), type_.shape)


def derivative_of(model: Value, derivative: Value | None) -> Value:
    """A finished derivative: on the device of `model`, and zeros in place of None."""
    if derivative is None:
        return zeros_beside(model, model)
    return beside(derivative, model) if DEVICE_BACKENDS else derivative


def beside(value: Value, model: Value) -> Value:
    """`value` on the device of `model`. A staged program is left alone: it has only one device."""
    if not DEVICE_BACKENDS or context.trace.staged:
        return value
    gpu = gpu_of(model)
    return value if gpu_of(value) == gpu else transfer(value, gpu=gpu)
