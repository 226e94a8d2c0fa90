"""The real data of a handle, for Python or NumPy to use, and the errors for when it has none."""

from __future__ import annotations

import sys
from typing import Any

from fnad.backends.placement import moved
from fnad.backends.registry import CPU
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.errors import (
    FnadError,
    TracedBoolError,
    TracedValueError,
    UnsupportedError,
    for_want_of,
)
from fnad.core.source import at_user_line, user_frame
from fnad.core.tracing import Tracer, context, revealed, without_derivatives
from fnad.core.types import RealArray, Value
from fnad.numpy.handles.handle import WEAK, Handle


def peek(x: Handle) -> Any:
    """A handle's value for immediate use. A known weak one gives the Python number that it is."""
    value = x._peek()
    return value.item() if x._kind is WEAK and not isinstance(value, Tracer) else value


def _refusal(error: FnadError, wanted: Tracer) -> FnadError:
    if listener := context.trace.listener:
        listener.note_refusal(error)
    return for_want_of(error, [wanted])


def _way_to_know(value: Tracer) -> str:
    if value.trace.maps:
        return "give the argument in_axes=None"
    return "list the argument in static_argnums"


def concrete_value(value: Value, purpose: str, cure: str = "") -> RealArray:
    """`value` on the host, without its derivatives. Under jit or vmap it raises.

    A `{}` in the `cure` stands for how the caller of that transform makes an argument known.
    """
    value = revealed(without_derivatives(value))
    if isinstance(value, Tracer):
        cure = (cure or "Compute it from known values, or {}.").replace("{}", _way_to_know(value))
        error = TracedBoolError if purpose.startswith("`if`") else TracedValueError
        message = at_user_line(f"{purpose} needs a value, but {value.describe()}.", cure)
        raise _refusal(error(message), value)
    return moved(value, CPU)[()] if type(value) in DEVICE_BACKENDS else value


def require_known(x: Handle, purpose: str, cure: str) -> RealArray:
    """The plain value of `x`, for a use that would drop its derivative if it had one."""
    value = context.trace.adopt(x._read()) if context.trace.scope.stops_gradients else x._peek()
    if isinstance(value := revealed(value), Tracer):
        problem = f"{purpose} needs a plain value, but {value.describe()}."
        raise _refusal(TracedValueError(at_user_line(problem, cure)), value)
    return value


def _exposing_cure() -> str:
    last_resort = (
        "To call code that cannot be traced, use fnad.custom_function(opaque=True); to drop the"
        " derivative, fnad.stop_gradient."
    )
    ours = sys.modules["fnad.numpy"]
    is_imported = any(value is ours for value in user_frame().f_globals.values())
    preamble = "" if is_imported else "`import fnad.numpy as np`, "
    return (
        "In code that is not rewritten, NumPy has no hook for numpy.array([x, ...]),"
        f" numpy.asarray(x), plain[x], plain[i] = x or plain.dot(x).\nThere, {preamble}make the"
        f" plain array with zeros or asarray from fnad.numpy, and write plain @ x.\n{last_resort}"
    )


def expose(x: Handle) -> RealArray:
    """The real array behind a known handle, sharing its memory."""
    value = require_known(
        x, "Converting to a NumPy array", _exposing_cure() if x._is_traced() else ""
    )
    if x._is_traced():  # Under `no_grad`. It keeps its tracer, so the caller gets a copy.
        return Handle(value, x._kind, x._order)._expose()
    return peek(x) if x._kind is WEAK else x._expose()


def unsupported(what: str) -> UnsupportedError:
    """The error for a function, keyword or attribute that we have for known arrays only."""
    cure = "Write it with other functions, or give it a rule with fnad.custom_function."
    return UnsupportedError(at_user_line(f"{what} is not supported on traced arrays.", cure))
