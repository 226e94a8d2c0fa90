"""Which device holds a value, and how values go from one to another."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fnad.backends.protocol import Device
from fnad.backends.registry import CPU, device_holding, device_named, is_on_device
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.errors import DeviceError
from fnad.core.primitive import Primitive
from fnad.core.source import at_user_line
from fnad.core.tracing import Tracer, context
from fnad.core.types import ArrayType, RealArray, Shaped, Value, is_inexact, type_of
from fnad.primitives.masks import Mask, with_mask
from fnad.primitives.shapes import broadcasted, full_like

# A host array with more elements than this is data rather than a constant.
LARGEST_CONSTANT = 16_384


def stored(value: Value) -> Value:
    """The real array behind any derivatives and batches, or else the tracer that has none."""
    while isinstance(value, Tracer) and hasattr(value, "value"):
        value = value.value
    return value


def device_of(value: Value) -> Device:
    """The device that holds a value, which may be traced."""
    array = stored(value)
    return device_holding(array) if is_on_device(array) else CPU


class _Permission(threading.local):
    granted = False


_any_size_moves = _Permission()


@contextmanager
def own_constants_move() -> Iterator[None]:
    """A block in which host arrays of any size go to the device, as fnad itself made them."""
    before, _any_size_moves.granted = _any_size_moves.granted, True
    try:
        yield
    finally:
        _any_size_moves.granted = before


def common_device(operands: Sequence[Value]) -> Device:
    """The device of an operation. All operands must be there, except constants on the host."""
    if not DEVICE_BACKENDS:
        return CPU
    holders = {device: x for x in operands if (device := device_of(x)) is not CPU}
    if len(holders) > 1:
        raise _mixed(*list(holders.values())[:2])
    if holders and not _any_size_moves.granted:
        for x in operands:
            if _is_host_data(stored(x)):
                raise _mixed(next(iter(holders.values())), x)
    return next(iter(holders), CPU)


def _is_host_data(x: RealArray) -> bool:
    """Indices, masks and arrays of one value, such as zeros to write into, count as constants."""
    if type(x) is not np.ndarray or x.size <= LARGEST_CONSTANT or not is_inexact(x.dtype):
        return False
    x = without_repeats(x)
    return x.size > LARGEST_CONSTANT and not (x == x.flat[0]).all()


def without_repeats(x: RealArray) -> RealArray:
    """What a broadcast host array was made from."""
    return x[(*[slice(None if stride else 1) for stride in x.strides], ...)]


def _mixed(first: Value, second: Value) -> DeviceError:
    places = [f"a {type_of(x)} on {device_of(x)}" for x in (first, second)]
    problem = f"One operation got {places[0]} and {places[1]}."
    cure = f'Move one of them: fnad.device_put(x, "{device_of(first)}").'
    return DeviceError(at_user_line(problem, cure))


def moved(array: RealArray, device: Device) -> RealArray:
    """A real array or a number on `device`: itself if it is there, else a copy."""
    source = device_of(array)
    if source == device:
        return array
    if source.backend is not device.backend:
        array = source.backend.to_host(array)
    result = device.backend.put(array, device.number)
    is_on_device(result)  # It may be its backend's first array, which loads the kernels.
    return result


def all_moved(arrays: Iterable[RealArray], device: Device) -> list[RealArray]:
    return [moved(array, device) for array in arrays]


def copied(array: RealArray, order: str = "C") -> RealArray:
    """A copy of a real array, on the same device, which `array.copy()` is not sure to be."""
    if not is_on_device(array):
        return array.copy(order)
    with device_holding(array).selected():
        return array.copy(order)


def _transfer(xp: Any, x: RealArray, *, gpu: int | None, kind: str = "gpu") -> RealArray:
    return moved(x, CPU if gpu is None else device_named(f"{kind}:{gpu}"))


def _transfer_vjp(g: Value, _: Any, out: Value, x: Value, **params: Any) -> list[Value]:
    return [beside(g, x)]


def _transfer_with_masks(masks: Sequence[Mask], x: Value, **params: Any) -> Value:
    (mask,) = masks
    if mask is not None and mask is not True:
        mask = transfer(mask, **params)
    return with_mask(transfer(x, **params), mask)


# Its operand, on the device of this `kind` whose number is `gpu`, or on the host for None.
# Parameters are plain data, and graph files fix the name `gpu`.
transfer: Primitive = Primitive(
    "transfer",
    forward=_transfer,
    infer=lambda x, **params: x,
    vjp=_transfer_vjp,
    with_masks=_transfer_with_masks,
    jvp=lambda tangents, out, x, **params: beside(tangents[0], out),
    batch=lambda _, x, **params: transfer(x, **params),
    takes_run_time_lengths=True,
)


def transferred(value: Value, device: Device) -> Value:
    """A value on `device`. Unlike `moved`, this can be differentiated and batched."""
    if device == CPU:
        return transfer(value, gpu=None)
    return transfer(value, gpu=device.number, kind=device.backend.kind)


def zeros_beside(type_: Shaped, model: Value) -> Value:
    """Zeros of `type_`, made on the device of `model` rather than sent there."""
    return broadcasted(beside(full_like(ArrayType((), type_.dtype), 0), model), type_.shape)


def derivative_of(model: Value, derivative: Value | None) -> Value:
    """A derivative as the user gets it: on the device of `model`, and zeros in place of None."""
    if derivative is None:
        return zeros_beside(model, model)
    return beside(derivative, model) if DEVICE_BACKENDS else derivative


def beside(value: Value, model: Value) -> Value:
    """`value` on the device of `model`. A staged program is left alone: it has only one device."""
    if not DEVICE_BACKENDS or context.trace.staged:
        return value
    device = device_of(model)
    return value if device_of(value) == device else transferred(value, device)
