"""Samplers compute on values, in primitives. This is where they meet code that works on handles.

That code is their caller, and the public functions that they use: NumPy's, `jit` and the loops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec

import numpy as np

from fnad.backends.device_rules import following_data
from fnad.backends.placement import device_of
from fnad.backends.registry import CPU
from fnad.core.tracing import TransparentTrace, context
from fnad.core.types import RealArray, Value
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, read, values_in, wrap
from fnad.transforms.boundary import incoming
from fnad.transforms.control import loops
from fnad.transforms.jit.jitted import jit

Arguments = ParamSpec("Arguments")


def as_result(value: Value) -> ArrayLike:
    """`value` as a user holds it: a handle inside a transform, and else a plain array or scalar."""
    if not context.trace.scope.is_plain:
        return wrap(value)
    array: RealArray = value
    return array if array.shape else array[()]


def sampler(draw: Callable[Arguments, Value]) -> Callable[Arguments, ArrayLike]:
    """Make a public function of one that gives a value. It runs where its arguments are."""

    @functools.wraps(draw)
    def sample(*args: Arguments.args, **kwargs: Arguments.kwargs) -> ArrayLike:
        # Integers wrap around on purpose, and `where` discards the branches that overflow.
        with np.errstate(all="ignore"):
            if any(device_of(x) is not CPU for x in values_in((*args, *kwargs.values()))):
                return as_result(_on_device(draw, args, kwargs))
            return as_result(draw(*args, **kwargs))

    return sample


def _on_device(draw: Callable[..., Value], args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """A device's operators refuse the host's arrays, such as counters. Primitives move those."""

    def unwrapped(items: Iterable[Any]) -> list[Any]:
        return [read(x) if isinstance(x, Array) else x for x in items]

    draw_from = lambda args, values: draw(*args, **dict(zip(kwargs, values)))
    # Device arrays become tracers in here, and only a scope that is not plain may hold those.
    with TransparentTrace("a sampler", is_plain=False):
        sample: Value = following_data(draw_from, unwrapped(args), unwrapped(kwargs.values()))
    return sample


def call(function: Callable[..., ArrayLike], *values: Value, **settings: Any) -> Value:
    """Apply a public function, such as one of NumPy's, to values."""
    return incoming(function(*map(as_result, values), **settings))


def calls(function: Callable[..., Any], *values: Value, **settings: Any) -> list[Value]:
    """Like `call`, for a function with several results."""
    return list(map(incoming, function(*map(as_result, values), **settings)))


def on_handles(function: Callable[..., Sequence[Value]]) -> Callable[..., list[ArrayLike]]:
    """The inverse of `calls`: a function of values, in a form that a transform takes."""

    @functools.wraps(function)
    def wrapped(*handles: ArrayLike, **settings: Any) -> list[ArrayLike]:
        return list(map(as_result, function(*map(incoming, handles), **settings)))

    return wrapped


def compiled(function: Callable[..., Sequence[Value]]) -> Callable[..., list[Value]]:
    """`jit` for a function of values and a keyword `shape`.

    A sampler with a loop needs it, or each call outside `jit` would trace that loop again.
    """
    return functools.partial(calls, jit(on_handles(function), static_argnames="shape"))


def while_loop(
    goes_on: Callable[..., Value], step: Callable[..., Sequence[Value]], *state: Value
) -> list[Value]:
    """Run `state = step(*state)` while `goes_on(*state)`."""
    condition = lambda handles: as_result(goes_on(*map(incoming, handles)))
    body = lambda handles: on_handles(step)(*handles)
    return calls(lambda *handles: loops.while_loop(condition, body, list(handles)), *state)


def scan(step: Callable[..., tuple[Value, Value]], carry: Value, *xs: Value) -> Value:
    """Run `carry, y = step(carry, *rows)` along the first axis of `xs`, and stack each `y`."""
    body = lambda carry, rows: on_handles(step)(carry, *rows)
    return call(lambda carry, *xs: loops.scan(body, carry, xs)[1], carry, *xs)
