"""The state of a traced array: a mutable handle on an immutable value.

A write gives the handle a new value. `Array`, in `array.py`, adds the interface of `ndarray`. So
that no member of `Handle` can clash with that interface, all the others start with an underscore.
They are for use throughout `fnad.numpy`; other layers call the functions that follow the class.
"""

from __future__ import annotations

import enum
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from fnad.backends.placement import device_of, moved
from fnad.core.errors import MutationError
from fnad.core.source import at_user_line
from fnad.core.tracing import EVAL, Trace, Tracer, context, resume, revealed, running_traces
from fnad.core.types import DType, RealArray, Shape, Value
from fnad.numpy.handles import layout
from fnad.numpy.handles.composing import composed
from fnad.numpy.handles.layout import Order, Strides
from fnad.numpy.handles.plain import is_writeable, read_only_view, same_bits, snapshot
from fnad.numpy.handles.stretching import fitted_part
from fnad.numpy.handles.view_steps import (
    BasicIndex,
    Path,
    RunTimeIndex,
    Take,
    ViewStep,
    Where,
    extended,
    follow,
)
from fnad.primitives import shapes
from fnad.primitives.regions import region_shape


class Kind(enum.Enum):
    """What a handle would be outside a transform."""

    ARRAY = "an ndarray"
    SCALAR = "a NumPy scalar, which `+=` rebinds"
    WEAK = "a Python number, which adopts the other operand's dtype"


ARRAY, SCALAR, WEAK = Kind
READ_ONLY = "it is read-only"
ARGUMENT = "it is an argument of a transformed function, whose caller would not see that"
# Bounds `_released`, or an array that is updated on one tape after another would keep every value.
_MOST_RELEASED = 8


class Handle:
    """Holds the current value of an array, which is *known* while that is a real array.

    This class describes a *base*, an array that owns its memory. `ArrayView` overrides how the
    value is found, for an array that shares the memory of a base.
    """

    # A real array or a tracer. The tracer's trace may have finished, so use `_peek` or `_read`.
    _value: Value
    _kind = ARRAY
    # The layout in memory that NumPy would have given it.
    _order: Order = None
    # The way from its base to this array.
    _steps: Path = ()
    # Why writes are refused, if they are.
    _refusal: str | None = None
    # Counts writes, so that views can tell when they are stale.
    _version = 0
    # Nothing else refers to the value's memory, so a write need not copy it.
    _owned = False
    # Code outside fnad may hold the value's memory, so a read copies it and a write goes into it.
    _exposed = False
    # The arrays that may or may not share its memory in NumPy, by id. See `may_alias`.
    _possible_aliases: weakref.WeakValueDictionary[int, Handle] | None = None
    # Why that is in doubt, as the problem and the cure of an error message.
    _doubt: tuple[str, str] | None = None
    # For an argument of a transformed function, what the caller passed.
    _origin: Any = None
    # Called after each write, to bring arrays that overlap it up to date.
    _after_write: Callable[[Handle], None] | None = None
    # The tracers that it held on tapes that have ended, oldest first, for `Tape.gradient`.
    _released: tuple[Tracer, ...] = ()
    # For a result of `abs`, the value that it was taken of. It holds until the first write.
    _magnitude_of: Value | None = None

    def __init__(self, value: Value, kind: Kind = ARRAY, order: Order = None) -> None:
        trace = self._made_in = context.trace
        self._value = adopted(value) if trace.scope.tracks_arrays else value
        # The fast paths take only arrays in C order, so this keeps run-time lengths out of them.
        self._kind, self._order = kind, order if type(value.shape) is tuple else layout.UNKNOWN

    @property
    def _shape(self) -> Shape:
        """The shape of its value, in which a run-time length is a `Length`."""
        return self._value.shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def _root(self) -> Handle:
        """The base whose memory it uses."""
        return self

    # Reading.

    def _peek(self) -> Value:
        """The current value, for immediate use: a later write may overwrite it in place."""
        value = self._value
        while isinstance(value, Tracer) and value.trace.finished:
            self._remember_released(value)
            value = self._value = value.trace.release(value)
        return value

    def _remember_released(self, tracer: Tracer) -> None:
        self._released = (*self._released, tracer)[-_MOST_RELEASED:]
        tracer.trace.note_release(self)

    def _read(self) -> Value:
        """The current value, safe to keep: no later write will change it."""
        value, self._owned = self._value, False
        if isinstance(value, Tracer):
            return self._peek() if value.trace.finished else value
        return snapshot(value) if self._exposed else value

    def _is_traced(self) -> bool:
        return isinstance(self._peek(), Tracer)

    def _part(self, step: ViewStep) -> tuple[Path, Value]:
        """The path from the base to a part of this array, and its value as `_peek` has it."""
        root, steps = self._root, self._steps
        if root._owned and context.trace is not root._made_in:
            root._owned = False  # An inner trace may keep the whole of what it takes a part from.
        path = extended(steps, step) if steps else (step,)
        if context.trace.staged and (direct := direct_path(root, path, self._shape, step)):
            return path, follow(root._peek(), direct)
        # Steps that merged into one are cheapest to take from the base. A tape still starts from
        # this view, as the view's own gradient must count every use that is made of it.
        if (path and path[-1] is step) or context.trace.scope.tracks_arrays:
            return path, follow(self._peek(), (step,))
        return path, follow(root._peek(), path)

    # Memory.

    def _strides(self) -> Strides | None:
        """The strides that NumPy would have, in elements, or None if they are unknown."""
        if self._exposed:
            memory: RealArray = self._value
            return tuple(stride // memory.itemsize for stride in memory.strides)
        order = self._order
        if isinstance(order, str) or type(self._shape) is not tuple:
            return None
        return layout.dense_strides(self._shape, order)

    def _is_contiguous(self) -> bool:
        """Whether NumPy would surely hold it in C order, without gaps."""
        strides, shape = self._strides(), self._shape
        return strides is not None and layout.is_dense(shape, strides)

    def _expose(self) -> RealArray:
        """The real array of a known handle, for code that may keep it or write to it."""
        value: RealArray = self._peek()
        if self._kind is not ARRAY or self._exposed:
            return value
        if self._refusal or self._possible_aliases or self._origin is not None:
            return read_only_view(value)
        if not (self._owned and value.base is None and layout.order_of_real(value) == self._order):
            value = layout.copy_in_order(value, self._order)
        self._value, self._exposed, self._owned = value, True, False
        self._version += 1
        return value

    def _may_alias(self, other: Handle) -> None:
        """Note that NumPy might have made this new array a view of `other`, or might have copied.

        That is so for a reshape of an array whose layout is unknown. The difference shows only if
        one of the two is written to and the other is then used, and that use raises.
        """
        root = other._root
        self._made_in, self._refusal = root._made_in, other._refusal
        self._order = layout.unknown_unless_flat(self._shape)
        problem = "An array that NumPy may or may not have reshaped in place was written to."
        may_alias(self, [root, *aliases_of(root)], (problem, "Call .copy() before reshaping."))

    # Writing.

    def _write(self, part: Value, step: ViewStep | None = None) -> None:
        """Set all of this array, and so of its base, or what `step` takes. `part` broadcasts."""
        root, steps = self._root, self._steps
        path = steps if step is None else extended(steps, step) if steps else (step,)
        traced = isinstance(root._peek(), Tracer) or isinstance(part, Tracer)
        traced = traced or any(each.is_traced for each in path)
        self._check_writable(traced)
        donate = root._owned or root._exposed
        if traced and context.trace.staged:
            path = direct_path(root, path, self._shape, step) or path
        if (
            type(part.shape) is not tuple
            or (part.shape and path and path[-1].is_traced)
            or self._order
        ):
            part = fitted_part(part, _shape_after(self._shape, step))
        # A view that is filled piece by piece reuses its own value, rather than taking it from the
        # base again for each write.
        reuses = bool(steps) and len(path) > len(steps) and path[-1] is step
        with resume(context.trace if traced else EVAL):
            if not path or not (path[-1].gives_own_buffer or isinstance(path[-1], Take | Where)):
                part = shapes.broadcasted(part, _shape_after(self._shape, step))
            parents = [root._value]
            for each in path[: -2 if reuses else -1]:
                parents.append(each.take(parents[-1]))
            parents += [self._peek()] if reuses else []
            values = [part]
            for each in reversed(path):
                values.append(each.put(parents.pop(), values[-1], donate))
        root._replace(values[-1], owned=any(each.gives_own_buffer for each in path))
        if reuses and not (
            context.trace.scope.tracks_arrays or any(s.gives_own_buffer for s in steps)
        ):
            self._cache(values[1])

    def _cache(self, value: Value) -> None:
        """Let a view keep `value` until its base changes. A base has nothing to cache."""

    def _replace(self, value: Value, *, owned: bool) -> None:
        """Give a base its new value."""
        if self._exposed:
            memory: RealArray = self._value
            memory[...] = moved(value, device_of(memory))
        else:
            self._value = adopted(value) if context.trace.scope.tracks_arrays else value
            self._owned = owned
        self._version += 1
        if self._possible_aliases:
            for other in aliases_of(self):
                doubt = self._doubt or other._doubt
                assert doubt
                set_stored(other, PossiblyOverwritten(other._shape, other.dtype, *doubt))
        if self._after_write:
            self._after_write(self)

    def _check_reshapable(self, *, resize: bool) -> None:
        """Raise unless this base may change its shape in place, or with `resize` its size too."""
        self._check_writable(False)
        is_borrowed = self._origin is not None or (resize and self._exposed)
        if is_borrowed or not self._is_contiguous():
            problem = "Only an array in C order, with memory of its own, changes shape in place."
            raise MutationError(at_user_line(problem, "Write x = x.reshape(shape)."))

    def _take_shape_of(self, reshaped: Handle | RealArray) -> None:
        """Make this base what `reshaped` is, a reshaped or resized form of it."""
        if self._exposed:
            memory: RealArray = self._value
            self._value = memory.reshape(
                reshaped._shape if isinstance(reshaped, Handle) else reshaped.shape
            )
        else:
            self._value = reshaped._read() if isinstance(reshaped, Handle) else snapshot(reshaped)
        self._owned = False
        self._version += 1

    def _check_writable(self, traced: bool) -> None:
        """Raise unless a value, `traced` or known, may be written to this array here."""
        root = self._root
        refusal = self._refusal
        is_own = root._made_in is context.trace and root._origin is None
        if not refusal and (not is_own or root._possible_aliases):
            refusal = _refusal_to_share(root, traced)
        if root._exposed and not refusal:
            if not is_writeable(root._value):
                refusal = READ_ONLY
            elif traced and _memory_is_held_elsewhere(root):
                refusal = "it shares memory with a plain array, which cannot hold traced values"
            elif traced:
                root._exposed = False
                root._version += 1
        if refusal:
            problem = f"Cannot write to this array: {refusal}."
            raise MutationError(at_user_line(problem, "Write to a copy: x = x.copy()."))


def _refusal_to_share(root: Handle, traced: bool) -> str | None:
    """Why a base that other code can see may not be written to here, if that is so."""
    owner, here = root._made_in.owner, context.trace.owner
    if here.listener and here.listener.admits(root):
        return None
    if root._origin is not None:
        return ARGUMENT
    if owner is not here and (traced or not owner.finished):
        return f"it was made outside {here.name}, where the write could not be seen"
    return None


def _shape_after(shape: Shape, step: ViewStep | None) -> Shape:
    """The shape of what a write changes in an array of `shape`."""
    if isinstance(step, BasicIndex | RunTimeIndex):
        return region_shape(step.key)
    return step.shape if isinstance(step, Take) else shape


def direct_path(root: Handle, path: Path, shape: Shape, step: ViewStep | None) -> Path | None:
    """A more direct `path`, for one that leads to an array of `shape` and then takes `step`."""
    is_traced = root._is_traced() or any(each.is_traced for each in path)
    is_selection = step is None or isinstance(step, BasicIndex | RunTimeIndex | Take | Where)
    if len(path) < 2 or not (is_traced and is_selection) or context.trace.scope.tracks_arrays:
        return None
    return composed(path, root._shape, _shape_after(shape, step))


def _memory_is_held_elsewhere(root: Handle) -> bool:
    """Whether any plain array could still show the memory that an exposed base stands for.

    A traced value cannot be written into real memory, so such an array would miss the write. But
    in `x = np.asarray(make_plain())`, or after a call of SciPy on `x` has returned, the handle is
    the only holder and can simply leave the memory behind.

    Only the reference count can tell. It is two if the handle and `getrefcount`'s own argument are
    the only references, so no caller may have the array in a variable. A plain view of the array
    counts, as it refers to its base. If the array is itself a view, assume that its base is held.
    """
    return getattr(root._value, "base", None) is not None or sys.getrefcount(root._value) > 2


class PossiblyOverwritten(Tracer):
    """Replaces the value of an array when a possible alias of it is written to.

    It poses as the tracer of a finished trace. Every read checks for those already, and asks the
    trace to release the tracer, which here raises.
    """

    class _Refusing(Trace):
        finished = True

        def release(self, tracer: Tracer) -> Value:
            assert isinstance(tracer, PossiblyOverwritten)
            raise MutationError(at_user_line(tracer.problem, tracer.cure))

    def __init__(self, shape: Shape, dtype: DType, problem: str, cure: str) -> None:
        self.trace, self.shape, self.dtype = self._Refusing("a write"), shape, dtype
        self.problem, self.cure = problem, cure


def may_alias(x: Handle, bases: Iterable[Handle], doubt: tuple[str, str]) -> None:
    """Note that the base `x` may share memory with any of `bases`, for the reason `doubt`.

    A write to one side makes a later use of the other raise.
    """
    x._doubt = doubt
    for base in bases:
        for one, other in ((x, base), (base, x)):
            if one._possible_aliases is None:
                one._possible_aliases = weakref.WeakValueDictionary()
            one._possible_aliases[id(other)] = other


def aliases_of(base: Handle) -> list[Handle]:
    """The bases that `may_alias` has paired with this one.

    One that was made in the other arm of a branch, or in a step that is over, no longer counts.
    """
    if not base._possible_aliases:
        return []
    running = {trace.owner for trace in running_traces()}
    paired = base._possible_aliases.values()
    return [x for x in paired if x._made_in.owner in running or not x._made_in.staged]


def set_stored(base: Handle, value: Value) -> None:
    """Give a base another value of the same type. Unlike a write, this affects no other array."""
    base._value, base._owned, base._exposed = value, False, False
    base._version += 1


def adopted(value: Value) -> Value:
    """What an array holds when it is given `value`, in a scope that `tracks_arrays`."""
    return context.trace.adopt(value) if isinstance(value, Tracer) else value


def forbid_writes(x: Handle, reason: str) -> None:
    """Make writes to `x`, and to views taken of it later, raise an error that gives `reason`."""
    x._refusal = reason


def current_value(x: Handle) -> Value:
    """The value of `x`, to inspect at once. Unlike `read` it copies nothing, so do not keep it."""
    return x._peek()


def values_on_tapes(x: Handle) -> tuple[Value, ...]:
    """The current value of `x`, then those that it had when earlier tapes ended, latest first."""
    return (x._peek(), *reversed(x._released))


def restore_tracer(x: Handle, value: Value, trace: Trace, watch: Callable[[Value], Value]) -> None:
    """Put `x`, which now holds `value`, back on a tape that goes on, or watch it if changed."""
    tracer = next((each for each in reversed(x._released) if each.trace is trace), None)
    if tracer is None or not _are_same(trace.release(tracer), value):
        if x._root is x:
            set_stored(x, watch(value))
    elif x._root is x:  # Its version stays, so that its views keep the tracers that they have.
        x._value, x._owned, x._exposed = tracer, False, False
    else:
        x._cache(tracer)


def _are_same(a: Value, b: Value) -> bool:
    a, b = (revealed(each, is_relied_on=False) for each in (a, b))
    return a is b or (not (isinstance(a, Tracer) or isinstance(b, Tracer)) and same_bits(a, b))


def stored_values(x: Handle) -> tuple[Value | None, Value]:
    """What `x` and its base refer to, stale or not. Unlike a read, this never traces or raises."""
    return x._value, x._root._value
