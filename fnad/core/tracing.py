"""Traces, tracers and the per-thread stack that joins them.

Every primitive goes to the innermost trace. A trace does its work on the operands that are its
own tracers, and hands the rest to its parent; the root runs the operation on a backend.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from fnad.core.backend import DEVICE_BACKENDS, HOST, HOST_TYPES
from fnad.core.errors import EscapedTracerError, FnadError
from fnad.core.observing import OBSERVERS, current_observer
from fnad.core.source import Source, at_user_line, user_source
from fnad.core.types import DType, Shape, Value, type_of

if TYPE_CHECKING:
    from fnad.core.primitive import Primitive

Params = dict[str, Any]


class Trace:
    """One running transform. As a context manager it is the innermost trace, then is finished."""

    finished = False
    # Whether each of its tracers stands for many values at once.
    batches = False
    # Whether one of its arrays has been asked for its Array API namespace.
    gave_namespace = False
    # No transform is running here, so users hold plain arrays rather than handles.
    is_plain = False
    # Each value that a user's array takes goes through `adopt`, even if no operation made it.
    sees_arrays = False
    # The results of operations are constants to the enclosing derivatives.
    pauses = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: Trace = context.trace
        self.origin = user_source()
        # Whether operations end up in a program rather than being run.
        self.staged: bool = self.parent.staged
        # Whether operations should be tied to the user's lines, which costs time.
        self.keeps_sources: bool = self.parent.keeps_sources
        # The trace whose arrays may be written to. None stands for this one.
        self.shares_scope_of: Trace | None = None

    @property
    def scope(self) -> Trace:
        return self.shares_scope_of or self

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        """Perform one operation."""
        raise NotImplementedError

    def adopt(self, value: Value) -> Value:
        """What a user's array holds, when it is given `value`."""
        return value

    def release(self, tracer: Tracer) -> Value:
        """What `tracer` stands for once this trace has finished."""
        raise escaped(tracer)

    def __enter__(self) -> Self:
        context.trace = self
        return self

    def __exit__(self, *exception: object) -> None:
        context.trace = self.parent
        self.finished = True


class TransparentTrace(Trace):
    """A block rather than a transform: it has no tracers, and arrays cross it freely."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        parent = self.parent
        self.shares_scope_of, self.is_plain = parent.scope, parent.is_plain
        self.sees_arrays, self.pauses = parent.sees_arrays, parent.pauses

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        return self.parent.apply(primitive, args, params)

    def adopt(self, value: Value) -> Value:
        return self.parent.adopt(value)


class Tracer:
    """Stands for an immutable array inside a trace. `fnad.primitives` gives it operators."""

    __slots__ = ("dtype", "shape", "trace")
    __array_ufunc__ = None  # So `ndarray * tracer` defers to the tracer.

    trace: Trace
    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def primal(self) -> Value | None:
        """The value that this adds a derivative to, or None if it hides the value itself."""
        return None

    def describe(self) -> str:
        """Why this is not a plain array, as a clause for error messages."""
        return f"this {type_of(self)} is differentiated by {self.trace.name}"

    def made_at(self) -> Source:
        return self.trace.origin

    def __repr__(self) -> str:
        return f"<{self.trace.name} {type_of(self)}>"

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a traced value")


def without_derivatives(value: Value) -> Value:
    """The array under any derivative tracers, or else the tracer that hides it."""
    while isinstance(value, Tracer) and (primal := value.primal()) is not None:
        value = primal
    return value


def escaped(tracer: Tracer) -> EscapedTracerError:
    where = "after its end" if tracer.trace.finished else "outside it, or from another thread"
    return EscapedTracerError(
        at_user_line(
            f"A {type_of(tracer)} traced by {tracer.trace.name} was used {where}.",
            f"It was made by\n  {tracer.made_at()}\n"
            "Return it from the function (with has_aux=True, say) rather than storing it.",
        )
    )


class EvalTrace(Trace):
    """The root of every stack: runs operations on the backend that holds the operands."""

    is_plain = True

    def __init__(self) -> None:
        self.name = "evaluation"
        self.staged = self.keeps_sources = False
        self.shares_scope_of = None

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        backend = HOST
        for arg in args:
            if type(arg) not in HOST_TYPES:
                if isinstance(arg, Tracer):
                    raise escaped(arg)
                backend = DEVICE_BACKENDS.get(type(arg), backend)
        try:
            if OBSERVERS and (observer := current_observer()):
                return observer.run(backend, primitive, args, params)
            return backend[primitive](*args, **params) if params else backend[primitive](*args)
        except (ValueError, TypeError) as error:
            prefer_our_diagnosis(error, primitive, args, params)
            raise


def prefer_our_diagnosis(
    error: Exception, primitive: Primitive, args: Sequence[Value], params: Params
) -> None:
    """Raise what staging would, so that a bad shape reads the same with and without jit."""
    try:
        if not isinstance(error, FnadError):
            primitive.infer(*map(type_of, args), **params)
    except FnadError as ours:
        raise ours from None


EVAL = EvalTrace()


class ThreadState(threading.local):
    """The state of one thread."""

    trace: Trace = EVAL
    # Set while replaying operations, whose lines are no longer on the stack.
    source: Source | None = None


context = ThreadState()


def running_traces() -> Iterator[Trace]:
    """The traces of this thread, innermost first and without the root."""
    trace = context.trace
    while trace is not EVAL:
        yield trace
        trace = trace.parent


def current_source() -> Source:
    """The user's line that the operation now running comes from."""
    return context.source or user_source()


class resume:
    """Make `trace` the innermost for a block, without finishing it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        self._saved = context.trace, context.source
        context.trace = self._trace

    def __exit__(self, *exception: object) -> None:
        context.trace, context.source = self._saved
