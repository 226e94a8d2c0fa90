"""`no_grad` and `enable_grad`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
import traceback
import weakref
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, TypeGuard, cast, overload

from fnad.core.errors import ArgumentError
from fnad.core.primitive import Primitive
from fnad.core.scope import Scope
from fnad.core.staging import StagingTrace
from fnad.core.tracing import (
    EVAL,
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
from fnad.transforms.boundary import AnyFunction, Function
from fnad.transforms.frontend.runtime.calls import invoke


class Pause(TransparentTrace):
    """A `no_grad` block: no derivative of the traces around it follows an operation inside."""

    def __init__(self, frame: FrameType | None) -> None:
        """If the block is in a generator or a coroutine, `frame` is that one's."""
        super().__init__("no_grad", tracks_arrays=True, stops_gradients=True)
        self._frame, self._lifts = frame, 0
        # Results that were computed from stopped values. Stopping them again would only add
        # operations to the program. They are kept alive so that their ids stay unique.
        self._staged_results: dict[int, Value] = {}

    @property
    def is_lifted(self) -> bool:
        """Whether it is undone, or its generator is suspended, while other code runs."""
        return bool(self._lifts) or (self._frame is not None and self._frame.f_back is None)

    @property
    def scope(self) -> Scope:
        return self.parent.scope if self.is_lifted else self._scope

    @scope.setter
    def scope(self, scope: Scope) -> None:
        self._scope = scope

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
        self._lifts += 1
        try:
            yield
        finally:
            self._lifts -= 1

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

    def __init__(self, frame: FrameType | None) -> None:
        super().__init__("enable_grad", stops_gradients=False)
        around = itertools.takewhile(lambda t: not isinstance(t, StagingTrace), running_traces())
        self._lifts = contextlib.ExitStack()
        for pause in filter(is_pausing, around):
            self._lifts.enter_context(pause.lifted())

    def __exit__(self, *exception: object) -> None:
        self._lifts.close()
        super().__exit__(*exception)


class _Block:
    """Its state is on the stack of traces, so one can be reused, nested and shared by threads."""

    def __init__(self, kind: type[Pause | Resumption]) -> None:
        self._kind = kind
        self._traces: weakref.WeakSet[Trace] = weakref.WeakSet()

    def __enter__(self) -> None:
        if not context.trace.scope.is_plain:  # Else there is nothing to pause.
            self._traces.add(self._kind(_suspendable(sys._getframe(1))).__enter__())

    def __exit__(self, *exception: object) -> None:
        if trace := next((each for each in running_traces() if each in self._traces), None):
            trace.__exit__(*exception)

    def __call__(self, fun: AnyFunction) -> AnyFunction:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return (
                    fun(*args, **kwargs) if context.trace is EVAL else invoke(fun, *args, **kwargs)
                )

        def generate(*args: Any, **kwargs: Any) -> Any:
            steps = call(*args, **kwargs)
            with self:
                return (yield from steps)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await fun(*args, **kwargs)

        if inspect.isasyncgenfunction(fun):
            raise ArgumentError("An async generator cannot be decorated. Put a `with` block in it.")
        is_generator, is_async = inspect.isgeneratorfunction(fun), inspect.iscoroutinefunction(fun)
        wrapper = generate if is_generator else wait if is_async else call
        return cast(AnyFunction, functools.wraps(fun)(wrapper))


_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ENTERING = "__enter__", "__aenter__", "enter_context"


def _suspendable(frame: FrameType | None) -> FrameType | None:
    """The frame that holds a `with` block, if that can be suspended while the block is open.

    A block in a `contextlib.contextmanager` is meant for the code that enters that.
    """
    frames = (each for each, _ in traceback.walk_stack(frame) if not _is_front_end(each))
    for inner, outer in itertools.pairwise(frames):
        if inner.f_code.co_name in _ENTERING:
            continue
        if not inner.f_code.co_flags & _SUSPENDS:
            return None
        if outer.f_code.co_name not in _ENTERING:
            return inner
    return None


def _is_front_end(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("fnad.transforms.frontend")


@overload
def no_grad() -> _Block: ...
@overload
def no_grad(fun: AnyFunction) -> AnyFunction: ...
def no_grad(fun: Function | None = None) -> Any:
    """A context manager or decorator whose results are constants to the enclosing derivatives.

    It pauses every `Tape`, `grad` and `jvp` that began before it, and none that begins inside.
    """
    return _Block(Pause) if fun is None else _Block(Pause)(fun)


@overload
def enable_grad() -> _Block: ...
@overload
def enable_grad(fun: AnyFunction) -> AnyFunction: ...
def enable_grad(fun: Function | None = None) -> Any:
    """A context manager or decorator that undoes `no_grad` for an inner block.

    It does not reach out of a function that is being traced by `jit` or as the body of a loop.
    """
    return _Block(Resumption) if fun is None else _Block(Resumption)(fun)
