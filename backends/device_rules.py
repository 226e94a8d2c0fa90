"""Runs functions of values, such as derivative rules, on device arrays.

Such a function uses Python's operators, and makes constants with NumPy. CuPy's operators refuse
those constants, and round and promote in their own way. So the function is given tracers in place
of device arrays, and its operators become primitives, as they do under `jit`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from fnad.backends.placement import device_of, moved, own_constants_move, stored, transfer
from fnad.backends.protocol import Device
from fnad.backends.registry import CPU, is_on_device
from fnad.core.primitive import Patch, Primitive, Rule, Unbatched
from fnad.core.tracing import Params, Trace, Tracer, TransparentTrace
from fnad.core.types import Value
from fnad.primitives.masks import values_and_masks, with_mask

_CONTAINERS = (list, tuple, Unbatched)


class _DeviceTracer(Tracer):
    __slots__ = ("value",)

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value = trace, value
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value


class _DeviceTrace(TransparentTrace):
    def __init__(self, device: Device) -> None:
        super().__init__("a computation on a device")
        self.device = device

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        args = list(map(self._lowered, args))
        values, masks = values_and_masks(args)
        on_host = not any(isinstance(x, Tracer) or is_on_device(x) for x in values)
        # Work on constants runs on the device too: making a mask there is cheaper than sending it.
        if on_host and args and primitive is not transfer and hasattr(args[0], "dtype"):
            args[0] = with_mask(moved(values[0], self.device), masks[0])
        return _mapped(self.raised, self.parent.apply(primitive, args, params))

    def raised(self, value: Value) -> Value:
        return _DeviceTracer(self, value) if is_on_device(value) else value

    def _lowered(self, value: Value) -> Value:
        return value.value if type(value) is _DeviceTracer else value

    def result(self, value: Value | Patch) -> Value | Patch:
        if isinstance(value, Patch):
            add_to = partial(_run, self.device, value.add_to)
            return Patch(_mapped(self.result, value.value), add_to)
        return self._lowered(value)


def _mapped(function: Callable[[Value], object], nested: Any) -> Any:
    if type(nested) not in _CONTAINERS:
        return function(nested)
    items = [_mapped(function, item) for item in nested]
    return getattr(type(nested), "_make", type(nested))(items)


def _leaves(nested: Iterable[Any]) -> Iterator[Value]:
    for item in nested:
        yield from _leaves(item) if type(item) in _CONTAINERS else (item,)


def _run(device: Device, function: Rule, /, *args: Any, **params: Any) -> Any:
    with _DeviceTrace(device) as trace, own_constants_move():
        return _mapped(trace.result, function(*_mapped(trace.raised, args), **params))


def all_on_host(values: Iterable[Any]) -> bool:
    """A quick test, which is False for whatever is not plainly a NumPy array or scalar."""
    return all(isinstance(stored(value), np.ndarray | np.generic) for value in values)


def following_data(function: Rule, /, *args: Any, **params: Any) -> Any:
    """Call a function of values, or lists of them, on whichever device holds them."""
    device = next((device for device in map(device_of, _leaves(args)) if device is not CPU), CPU)
    return function(*args, **params) if device is CPU else _run(device, function, *args, **params)


@cache
def with_device_rules(primitive: Primitive) -> Primitive:
    """A copy of `primitive` whose derivative rules run on the device of their operands."""
    rules = {name: getattr(primitive, name) for name in ("vjp", "jvp")}
    following = {name: partial(following_data, rule) for name, rule in rules.items() if rule}
    return primitive.with_rules(**following)
