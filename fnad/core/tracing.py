"""Traces, tracers and the per-thread stack that joins them.

Every primitive goes to the innermost trace. A trace does its work on the operands that are its
own tracers, and hands the rest to its parent; the root runs the operation on a backend.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import numpy as np

from fnad.core.backend import DEVICE_BACKENDS, HOST, HOST_TYPES
from fnad.core.errors import EscapedTracerError, FnadError
from fnad.core.observing import OBSERVERS, current_observer
from fnad.core.scope import PLAIN, TRANSFORMED, Listener, Scope
from fnad.core.source import Source, at_user_line, source_in_call, user_source
from fnad.core.types import DType, Operand, RealArray, Shape, Value, type_of

if TYPE_CHECKING:
    from fnad.core.primitive import Primitive

Params = dict[str, Any]


class Trace:
    """One running transform. As a context manager it is the innermost trace, then is finished.

    This base class passes each operation on. That still marks where a function begins: the
    function may not write to arrays that were made outside it.
    """

    finished = False
    # Whether the code in it stands for each example of a batch.
    maps = False
    scope: Scope = TRANSFORMED

    def __init__(self, name: str) -> None:
        self.name = name
        self.parent: Trace = context.trace
        self.origin = user_source()
        # Whether operations end up in a program rather than being run.
        self.staged: bool = self.parent.staged
        # Whether operations should be tied to the user's lines, which costs time.
        self.keeps_sources: bool = self.parent.keeps_sources
        # For a picture they are tied to the calls that led there too, but for this many outermost.
        self.callers_from: int | None = self.parent.callers_from
        self.listener: Listener | None = self.parent.listener

    @property
    def owner(self) -> Trace:
        """The transform that owns the arrays made here. Only code directly in it may write them."""
        return self

    @property
    def hides_values(self) -> bool:
        """Whether Python cannot see what this trace's tracers hold."""
        return self.staged

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        """Perform one operation on operands. It gives a value, or a list of them."""
        return self.parent.apply(primitive, args, params)

    def adopt(self, value: Value) -> Value:
        """What a user's array holds when it is given `value`, if the scope `tracks_arrays`."""
        return value

    def release(self, tracer: Tracer) -> Value:
        """What `tracer` stands for once this trace has finished."""
        raise escaped(tracer)

    def note_release(self, holder: object) -> None:
        """A user's array is letting go of one of this trace's tracers, as it has finished."""

    def reveal(self, tracer: Tracer, *, is_relied_on: bool) -> Value:
        """The real array of a staged tracer, if this trace runs what it stages. Else the tracer."""
        return tracer

    def __enter__(self) -> Self:
        context.trace = self
        return self

    def __exit__(self, *exception: object) -> None:
        if context.trace is self:
            context.trace = self.parent
        elif self in running_traces():
            self._leave_out_of_turn()
        self.finished = True

    def _leave_out_of_turn(self) -> None:
        """A generator or a task has begun a block inside this trace, and has not ended it."""
        if self.owner is self:
            context.trace = self.parent
        else:
            replace_running(self, self.parent)


class TransparentTrace(Trace):
    """A `with` block rather than a transform: arrays cross it freely, in both directions."""

    def __init__(self, name: str, **changes: bool) -> None:
        """Its scope is that of the code around it, but for `changes`."""
        super().__init__(name)
        self.scope = replace(self.parent.scope, **changes) if changes else self.parent.scope

    @property
    def owner(self) -> Trace:
        return self.parent.owner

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
        """The value under this tracer, or None if there is no single one, as under jit or vmap."""
        return None

    def apply_at_root(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        """Perform an operation on this tracer that no running trace has claimed."""
        raise escaped(self)

    def surely_equals(self, other: Value) -> bool:
        """Whether it can be told, while tracing, that the two hold the same elements."""
        return self is other

    def describe(self) -> str:
        """Why this is not a plain array, as a clause for error messages."""
        return f"this {type_of(self)} is differentiated by {self.trace.name}"

    def made_at(self) -> Source:
        """The user's line that made this, as nearly as it is known."""
        return self.trace.origin

    def __repr__(self) -> str:
        return f"<{self.trace.name} {type_of(self)}>"

    def __bool__(self) -> bool:
        raise TypeError("a rule cannot branch on a traced value")

    if TYPE_CHECKING:  # Each is a primitive, so `primitives/operators.py` supplies them.

        def __add__(self, other: Operand, /) -> Value: ...
        def __radd__(self, other: Operand, /) -> Value: ...
        def __sub__(self, other: Operand, /) -> Value: ...
        def __rsub__(self, other: Operand, /) -> Value: ...
        def __mul__(self, other: Operand, /) -> Value: ...
        def __rmul__(self, other: Operand, /) -> Value: ...
        def __truediv__(self, other: Operand, /) -> Value: ...
        def __rtruediv__(self, other: Operand, /) -> Value: ...
        def __floordiv__(self, other: Operand, /) -> Value: ...
        def __rfloordiv__(self, other: Operand, /) -> Value: ...
        def __mod__(self, other: Operand, /) -> Value: ...
        def __rmod__(self, other: Operand, /) -> Value: ...
        def __pow__(self, other: Operand, /) -> Value: ...
        def __rpow__(self, other: Operand, /) -> Value: ...
        def __and__(self, other: Operand, /) -> Value: ...
        def __rand__(self, other: Operand, /) -> Value: ...
        def __or__(self, other: Operand, /) -> Value: ...
        def __ror__(self, other: Operand, /) -> Value: ...
        def __xor__(self, other: Operand, /) -> Value: ...
        def __rxor__(self, other: Operand, /) -> Value: ...
        def __lshift__(self, other: Operand, /) -> Value: ...
        def __rlshift__(self, other: Operand, /) -> Value: ...
        def __rshift__(self, other: Operand, /) -> Value: ...
        def __rrshift__(self, other: Operand, /) -> Value: ...
        def __lt__(self, other: Operand, /) -> Value: ...
        def __le__(self, other: Operand, /) -> Value: ...
        def __gt__(self, other: Operand, /) -> Value: ...
        def __ge__(self, other: Operand, /) -> Value: ...
        def __eq__(self, other: object, /) -> Any: ...
        def __ne__(self, other: object, /) -> Any: ...
        def __neg__(self) -> Value: ...
        def __abs__(self) -> Value: ...
        def __invert__(self) -> Value: ...


def without_derivatives(value: Value) -> Value:
    """The real array under any derivatives, or else the tracer of jit or vmap that hides it."""
    while isinstance(value, Tracer) and (primal := value.primal()) is not None:
        value = primal
    return value


def revealed(value: Value, *, is_relied_on: bool = True) -> Value:
    """The real array of a tracer whose trace can show it to Python, or else `value` itself."""
    if isinstance(value, Tracer):
        return value.trace.reveal(value, is_relied_on=is_relied_on)
    return value


def surely_equal(a: Value, b: Value) -> bool:
    """Whether two values, traced or not, are known to hold the same elements."""
    if isinstance(a, Tracer):
        return a.surely_equals(b)
    return not isinstance(b, Tracer) and type_of(a) == type_of(b) and bool((a == b).all())


def escaped(tracer: Tracer) -> EscapedTracerError:
    """The error for a tracer that is used where its trace is not running."""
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

    scope = PLAIN

    def __init__(self) -> None:
        self.name = "evaluation"
        self.staged = self.keeps_sources = False
        self.listener = self.callers_from = None

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        kernels = HOST
        for arg in args:
            if type(arg) not in HOST_TYPES:
                if isinstance(arg, Tracer):
                    return arg.apply_at_root(primitive, args, params)
                if not primitive.begins_masks:  # Its forward rule is written in primitives.
                    kernels = DEVICE_BACKENDS.get(type(arg), kernels)
        try:
            if OBSERVERS and (observer := current_observer()):
                return observer.run(kernels, primitive, args, params)
            return kernels[primitive](*args, **params) if params else kernels[primitive](*args)
        except (ValueError, TypeError) as error:
            prefer_our_diagnosis(error, primitive, args, params)
            raise


def runs_in_numpy(x: object) -> TypeGuard[RealArray]:
    """Whether a primitive on `x` would come down to NumPy's call, with nobody looking on."""
    return type(x) is np.ndarray and context.trace is EVAL and not OBSERVERS


def prefer_our_diagnosis(
    error: Exception, primitive: Primitive, args: Sequence[Operand], params: Params
) -> None:
    """Replace a backend's error by that of the primitive's `infer` rule, if that has one.

    A bad shape then gives the same message with and without jit.
    """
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


def replace_running(old: Trace, new: Trace) -> None:
    """Put `new` in the place of `old` on this thread's stack. The traces inside it go on."""
    if context.trace is old:
        context.trace = new
    for trace in running_traces():
        if trace.parent is old:
            trace.parent = new


def current_source() -> Source:
    """The user's line that the operation now running comes from."""
    skipped = context.trace.callers_from
    return context.source or (user_source() if skipped is None else source_in_call(skipped))


class resume:
    """Make `trace` the innermost for a block, without finishing it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __enter__(self) -> None:
        self._saved = context.trace, context.source
        context.trace = self._trace

    def __exit__(self, *exception: object) -> None:
        context.trace, context.source = self._saved
