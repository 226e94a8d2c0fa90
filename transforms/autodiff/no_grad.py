"""`no_grad` and `enable_grad`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from fnad.core.primitive import Primitive
from fnad.core.staging import StagingTrace
from fnad.core.tracing import (
    Params,
    Trace,
    Tracer,
    TransparentTrace,
    context,
    resume,
    running_traces,
)
from fnad.core.types import Value, is_inexact
from fnad.primitives.shapes import stop_gradient
from fnad.transforms.boundary import Function


class Pause(TransparentTrace):
    """A `no_grad` block: no derivative of the traces around it follows an operation inside."""

    def __init__(self) -> None:
        super().__init__("no_grad", tracks_arrays=True, stops_gradients=True)
        self.is_lifted = False
        # Results that were computed from stopped values. Stopping them again would only add
        # operations to the program. They are kept alive so that their ids stay unique.
        self._staged_results: dict[int, Value] = {}

    def adopt(self, value: Value) -> Value:
        return super().adopt(self._stopped(value))

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        out = self.parent.apply(primitive, list(map(self._stopped, args)), params)
        if self.staged and not self.is_lifted:
            self._staged_results |= {id(y): y for y in (out if type(out) is list else [out])}
        return out

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """A block in which this lets derivatives through."""
        self.is_lifted = True
        try:
            yield
        finally:
            self.is_lifted = False

    def _stopped(self, value: Value) -> Value:
        if self.is_lifted or not (isinstance(value, Tracer) and is_inexact(value.dtype)):
            return value
        if id(value) in self._staged_results:
            return value
        with resume(self.parent):
            return stop_gradient(value)


def is_pausing(trace: Trace) -> TypeGuard[Pause]:
    """Whether `trace` is a `no_grad` block that is in force."""
    return type(trace) is Pause and not trace.is_lifted


class Resumption(TransparentTrace):
    """An `enable_grad` block, which lifts the pauses around it.

    It leaves alone those outside a function that is being staged. That function's program is
    cached, and may later be called where there is no pause.
    """

    def __init__(self) -> None:
        super().__init__("enable_grad", stops_gradients=False)
        around = itertools.takewhile(lambda t: not isinstance(t, StagingTrace), running_traces())
        self._lifts = contextlib.ExitStack()
        for pause in filter(is_pausing, around):
            self._lifts.enter_context(pause.lifted())

    def __exit__(self, *exception: object) -> None:
        self._lifts.close()
        super().__exit__(*exception)


class _Block(contextlib.ContextDecorator):
    """Its state is on the stack of traces, so one can be reused, nested and shared by threads."""

    def __init__(self, kind: type[Pause | Resumption]) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        if not context.trace.scope.is_plain:  # Else there is nothing to pause.
            self._kind().__enter__()

    def __exit__(self, *exception: object) -> None:
        if not context.trace.scope.is_plain:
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
