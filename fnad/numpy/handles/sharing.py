"""Who else can see an array's memory: what the front end asks of a handle, and does to one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.tracing import Trace
from fnad.core.types import RealArray
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.handle import Handle
from fnad.numpy.handles.view import ArrayView
from fnad.numpy.handles.view_steps import Path, follow


def base_of(x: Array) -> Array:
    """The array that owns the memory of `x`."""
    return x._root  # type: ignore[return-value]


def steps_to(x: Array) -> Path:
    """The way from its base to `x`."""
    return x._steps


def view_along(base: Any, steps: Path) -> Any:
    """The view of a plain array or a handle that `steps` lead to."""
    if not isinstance(base, Array):
        return follow(base, steps)
    for step in steps:
        base = ArrayView(base, step)
    return base


def home_of(base: Handle) -> Trace:
    """The transform, loop body or branch that made a base."""
    return base._made_in.owner


def move_home(base: Handle, trace: Trace) -> None:
    base._made_in = trace


def origin_of(base: Handle) -> Any:
    """What the caller passed, if a base is an argument. Else None."""
    return base._origin


def set_origin(base: Handle, origin: Any) -> None:
    base._origin = origin


def was_written(base: Handle) -> bool:
    return base._version > 0


def is_exposed(base: Handle) -> bool:
    """Whether code outside fnad may hold its memory."""
    return base._exposed


def is_exposable(x: Array) -> bool:
    """Whether `expose` gives memory that may be written to, in place of a read-only view."""
    root = x._root
    return bool(x._refusal) or not (root._possible_aliases or root._origin is not None)


def become_alias(base: Handle, array: RealArray) -> None:
    """From now on, let a base stand for a plain array of its own type."""
    base._value, base._exposed, base._owned, base._origin = array, True, False, None
    base._order = layout.order_of_real(array)
    base._version += 1


def call_after_writes(base: Handle, action: Callable[[Any], None] | None) -> None:
    base._after_write = action


def positions_in_base(x: Array) -> RealArray:
    """For each element of `x`, its position in the flattened base."""
    root = x._root
    return follow(np.arange(np.prod(root._shape, dtype=int)).reshape(root._shape), x._steps)
