"""Finds which operation made a NaN, by writing that into the NaN.

A NaN has spare bits, which arithmetic and copying pass on. So a mark put there follows each single
element through any code, and disappears with the elements that are discarded.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fnad.backends.placement import device_of, moved
from fnad.backends.registry import CPU, is_on_device
from fnad.core.backend import Kernels
from fnad.core.errors import NaNError
from fnad.core.primitive import Patch, Primitive
from fnad.core.program import Node
from fnad.core.source import Source
from fnad.core.tracing import EVAL, Params, Tracer, context, current_source, resume
from fnad.core.types import DType, RealArray, is_inexact

_QUIET_NAN = 0x7FF8 << 48
# A mark is written from the highest spare bit down, so that small ones survive in half precision.
_MARK_BITS, _UNUSED_BITS = 22, 29
# These sort after every mark, so the least of several is the earliest cause.
_FROM_OUTSIDE, _NOT_NAN = 1 << _MARK_BITS, 2 << _MARK_BITS


def _reversed_bits(n: Any) -> Any:
    return sum(((n >> bit) & 1) << (_MARK_BITS - 1 - bit) for bit in range(_MARK_BITS))


def _parts(x: RealArray) -> Sequence[RealArray]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


def _arrays_in(nested: Any) -> Iterator[RealArray]:
    """The real floating-point arrays in nested sequences, also under tracers that have one."""
    while isinstance(nested, Tracer):
        nested = getattr(nested, "value", None)
    if isinstance(nested, list | tuple):
        for item in nested:
            yield from _arrays_in(item)
    elif type(nested) in (float, complex):
        yield np.asarray(nested)
    elif hasattr(nested, "astype") and is_inexact(nested.dtype):
        yield nested


def _has_nan(x: RealArray) -> bool:
    return bool((x != x).any())


class NanTracker:
    """An `Observer` that marks each new NaN, and runs programs step by step to see them all."""

    def __init__(self) -> None:
        self._causes: dict[tuple[str, Source], int] = {}
        self._rule: str | None = None
        # The arrays with a mark that the user has been given and has not computed with since.
        self._results: dict[int, RealArray] = {}

    def run(
        self, kernels: Kernels, primitive: Primitive, args: Sequence[RealArray], params: Params
    ) -> Any:
        # While staging, the result is a constant of a cached program. A mark on it would still be
        # there in later calls, which know nothing of this tracker.
        if context.trace.staged:
            return kernels[primitive](*args, **params)
        for arg in args if self._results else ():
            self._results.pop(id(arg), None)
        with np.errstate(invalid="ignore"), resume(EVAL):
            if primitive.inlines:
                return params["program"](*args)
            if any(Node(primitive, (), params, ()).subprograms()):
                return primitive.forward(kernels.xp, *args, **params)
            # No operand is donated, as `_marked` must still read them.
            out = kernels[primitive](*args, **{k: v for k, v in params.items() if k != "donate"})
        name = self._rule or params.get("name", primitive.name)
        return self._marked(out, args, name, elementwise=primitive.signature is not None)

    def step(self, name: str, function: Callable[[], Any], inputs: Any) -> Any:
        outer, self._rule = self._rule, name
        try:
            with np.errstate(invalid="ignore"):
                out = function()
        finally:
            self._rule = outer
        return out if context.trace.staged else self._marked(out, inputs, name, elementwise=False)

    def note_result(self, value: RealArray) -> None:
        for array in _arrays_in(value):
            if self._earliest(array) < _FROM_OUTSIDE:
                self._results[id(array)] = array

    def check_results(self) -> None:
        """Raise for the earliest cause of a NaN in the results."""
        marks, self._results = list(map(self._earliest, self._results.values())), {}
        if marks:
            operation, source = list(self._causes)[min(marks) - 1]
            raise NaNError(
                f"A NaN was made by {operation}, and reached a result.\n  {source}\n"
                "Keep its operands in its domain, or discard those elements with np.where."
            )

    def _marks(self, x: RealArray) -> Any:
        """For each element: its mark, `_FROM_OUTSIDE` or `_NOT_NAN`."""
        found = []
        for part in _parts(x):
            wide = np.asarray(moved(part, CPU)).astype(np.float64)
            marks = _reversed_bits(wide.view(np.int64) >> _UNUSED_BITS)
            ours = (marks > 0) & (marks <= len(self._causes))
            found.append(np.where(wide != wide, np.where(ours, marks, _FROM_OUTSIDE), _NOT_NAN))
        return functools.reduce(np.minimum, found)

    def _earliest(self, x: RealArray) -> int:
        return int(self._marks(x).min()) if _has_nan(x) else _NOT_NAN

    def _marked(self, out: Any, inputs: Any, name: str, *, elementwise: bool) -> Any:
        """`out`, with each NaN that has no mark given that of its inputs, or else a new one."""
        mark = functools.partial(self._marked, inputs=inputs, name=name, elementwise=elementwise)
        if type(out) is Patch:
            return out._replace(value=mark(out.value))
        if type(out) in (list, tuple):
            return type(out)(map(mark, out))
        if isinstance(out, Tracer) or not any(map(_has_nan, _arrays_in(out))):
            return out
        unmarked = self._marks(out) == _FROM_OUTSIDE
        if not unmarked.any():
            return out
        given = [self._marks(x) if elementwise else self._earliest(x) for x in _arrays_in(inputs)]
        marks = functools.reduce(np.minimum, given, np.full(out.shape, _NOT_NAN))
        if (unmarked & (marks == _NOT_NAN)).any():
            new = self._causes.setdefault((name, current_source()), len(self._causes) + 1)
            marks = np.where(marks == _NOT_NAN, new, marks)
        chosen = unmarked & (marks < _FROM_OUTSIDE)
        return _with_marks(out, chosen, marks) if chosen.any() else out


def _with_marks(x: RealArray, chosen: Any, marks: Any) -> RealArray:
    nans = np.asarray(_QUIET_NAN | (_reversed_bits(marks) << _UNUSED_BITS)).view(np.float64)
    marked = np.array(moved(x, CPU))
    for part in _parts(marked):
        np.copyto(part, _narrowed(nans, part.dtype), where=chosen & (part != part))
    return moved(marked, device_of(x)) if is_on_device(x) else marked[()]


def _narrowed(nans: Any, dtype: DType) -> Any:
    if dtype.name != "bfloat16":
        return nans.astype(dtype)
    # The cast would clear the spare bits.
    return np.asarray(nans.astype(np.float32).view(np.uint32) >> 16, np.uint16).view(dtype)
