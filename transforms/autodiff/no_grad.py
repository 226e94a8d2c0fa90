"""`no_grad` and `enable_grad`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from fnad.core.primitive import Primitive
from fnad.core.staging import StagingTrace
from fnad.core.tracing import Params, Tracer, TransparentTrace, context, running_traces
from fnad.core.types import Value, is_inexact
from fnad.primitives.shapes import stop_gradient
from fnad.transforms.boundary import Function


class Pause(TransparentTrace):
    """While it `pauses`, no derivative of the traces around it follows an operation."""

    def __init__(self) -> None:
        super().__init__("no_grad")
        self.sees_arrays = self.pauses = True
        self._staged_results: dict[int, Value] = {}  # They need no second stop in the program.

    def adopt(self, value: Value) -> Value:
        return super().adopt(self._stopped(value))

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        out = self.parent.apply(primitive, list(map(self._stopped, args)), params)
        if self.staged and self.pauses:
            self._staged_results |= {id(y): y for y in (out if type(out) is list else [out])}
        return out

    def _stopped(self, value: Value) -> Value:
        if not (self.pauses and isinstance(value, Tracer) and is_inexact(value.dtype)):
            return value
        if id(value) in self._staged_results:
            return value
        return self.parent.apply(stop_gradient, (value,), {})


class Resumption(TransparentTrace):
    """Lifts the pauses around it, but none outside a program: that must not depend on them."""

    def __init__(self) -> None:
        super().__init__("enable_grad")
        around = itertools.takewhile(lambda t: not isinstance(t, StagingTrace), running_traces())
        self._lifted = [trace for trace in around if type(trace) is Pause and trace.pauses]
        self.pauses = False
        for pause in self._lifted:
            pause.pauses = False

    def __exit__(self, *exception: object) -> None:
        for pause in self._lifted:
            pause.pauses = True
        super().__exit__(*exception)


class _Block(contextlib.ContextDecorator):
    """Its state is on the stack of traces, so one can be reused, nested and shared by threads."""

    def __init__(self, kind: type[Pause | Resumption]) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        if not context.trace.is_plain:  # Else there is nothing to pause.
            self._kind().__enter__()

    def __exit__(self, *exception: object) -> None:
        if not context.trace.is_plain:
            context.trace.__exit__(*exception)


def no_grad(fun: Function | None = None) -> Any:
    """A context manager or decorator whose results are constants to the enclosing derivatives.

    It pauses every `Tape`, `grad` and `jvp` that began before it, and none that begins inside.
    """
    return _Block(Pause) if fun is None else _Block(Pause)(fun)


def enable_grad(fun: Function | None = None) -> Any:
    """A context manager or decorator that undoes `no_grad` for an inner block.

    It does not reach out of a function that is being traced by `jit` or as the body of a loop.
    """
    return _Block(Resumption) if fun is None else _Block(Resumption)(fun)
