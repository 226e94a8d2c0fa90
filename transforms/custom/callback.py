"""`callback`: the primitive by which a program calls Python on real arrays.

It has no derivative, and so counts as piecewise constant. Put it inside a `custom_call`, whose
rule gives the true derivative or refuses to.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from fnad.core.lengths import Length, filled
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.program import Node, Program, Var, require_types
from fnad.core.tracing import EVAL, current_source, resume
from fnad.core.types import ArrayType, RealArray, Value, stacked_type
from fnad.primitives import slicing
from fnad.primitives.families import batch_size
from fnad.primitives.shapes import full_like, reshaped
from fnad.transforms.control.programs import Flags

Types = tuple[list[ArrayType], list[ArrayType]]


class Callback(ABC):
    """A Python function of known values. It should be pure: calls may be dropped or repeated."""

    @abstractmethod
    def types(self) -> Types:
        """The types of its operands, and those of its results.

        A run-time length in a result is the last of those that the operands have.
        """

    @abstractmethod
    def __call__(self, *args: Value) -> list[Value]: ...

    def batched(self, flags: Flags, size: int) -> Callback:
        """The function for `size` examples, along the first axis of the flagged operands."""
        return Looped(self, flags, size)

    def as_program(self, name: str) -> Program:
        """A program that does nothing but call this."""
        inputs, outputs = (tuple(map(Var, types)) for types in self.types())
        params = {"name": name, "callee": self}
        return Program(inputs, [Node(callback, inputs, params, outputs, current_source())], outputs)

    def __repr__(self) -> str:
        return "..."


@dataclass(frozen=True, repr=False)
class Looped(Callback):
    """Calls `inner` for each of `size` examples, along the first axis of the flagged operands."""

    inner: Callback
    flags: Flags
    size: int

    def types(self) -> Types:
        takes, gives = self.inner.types()
        pairs = zip(takes, self.flags, strict=True)
        takes = [stacked_type(type_, self.size) if flag else type_ for type_, flag in pairs]
        return takes, [stacked_type(type_, self.size) for type_ in gives]

    def __call__(self, *args: Value) -> list[Value]:
        if not self.size:
            return [full_like(type_, 0) for type_ in self.types()[1]]
        # This uses primitives, as an outer callback may be differentiating it.
        rows = [
            self.inner(*[_example(x, i) if flag else x for x, flag in zip(args, self.flags)])
            for i in range(self.size)
        ]
        return [
            slicing.concatenate(*[reshaped(y, (1, *y.shape)) for y in ys], axis=0)
            for ys in zip(*rows)
        ]


def _example(batch: Value, i: int) -> Value:
    return slicing.index(batch, key=(i, *map(range, batch.shape[1:])))


def run_callback(function: Callback, *args: RealArray) -> list[RealArray]:
    """The results of `function`, as copies: a compiled program may reuse their memory."""
    with resume(EVAL):
        outs: list[RealArray] = function(*args)
    return [out.copy() for out in outs]


def _infer(*operands: ArrayType, name: str, callee: Callback) -> list[ArrayType]:
    takes, gives = callee.types()
    require_types(f"the operands of the opaque call {name}", operands, takes)
    lengths = [n for type_ in operands for n in type_.shape if type(n) is Length]
    return [ArrayType(filled(t.shape, lengths[-1:] * t.ndim), t.dtype) for t in gives]


def _batch(batched: Flags, *args: Value, name: str, callee: Callback) -> list[Value]:
    return callback(*args, name=name, callee=callee.batched(batched, batch_size(batched, args)))


callback: MultiResultPrimitive = MultiResultPrimitive(
    "callback",
    forward=lambda xp, *args, name, callee: run_callback(callee, *args),
    infer=_infer,
    batch=_batch,
    runs_user_code=True,
    takes_run_time_lengths=True,
    # It may raise, and no operands are known to be harmless.
    safe_operands=lambda choose, *args, **_: args,
)
