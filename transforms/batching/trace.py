"""Batching: a trace whose values carry a hidden batch axis, always the first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fnad.core.errors import ShapeError
from fnad.core.primitive import Primitive, Unbatched
from fnad.core.tracing import Params, Trace, Tracer, resume
from fnad.core.types import Value, type_of


class BatchTracer(Tracer):
    __slots__ = ("value",)

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value = trace, value
        self.shape, self.dtype = value.shape[1:], value.dtype

    def describe(self) -> str:
        return f"under vmap this {type_of(self)} differs from one example to the next"


class BatchTrace(Trace):
    """Replaces each operation on its tracers by one on the whole batch."""

    hides_values = True

    def split(self, value: Value) -> tuple[Value, bool]:
        """The array under a value, and whether it has the batch axis."""
        if type(value) is BatchTracer and value.trace is self:
            return value.value, True
        return value, False

    def _join(self, out: Value | Unbatched) -> Value:
        return out.value if isinstance(out, Unbatched) else BatchTracer(self, out)

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        pairs = list(map(self.split, args))
        batched = tuple([flag for _, flag in pairs])
        if not any(batched):
            return self.parent.apply(primitive, args, params)
        assert primitive.batch
        try:
            with resume(self.parent):
                out = primitive.batch(batched, *[value for value, _ in pairs], **params)
        except ShapeError:
            primitive.infer(
                *map(type_of, args), **params
            )  # Its error has the shapes of one example.
            raise
        return list(map(self._join, out)) if primitive.multiple_results else self._join(out)


def batch_values(
    function: Callable[..., Sequence[Value]], args: Sequence[Value], batched: Sequence[bool]
) -> list[tuple[Value, bool]]:
    """Map a function of values over a first axis. Says of each result whether it has that axis."""
    with BatchTrace("vmap") as trace:
        outs = function(*[BatchTracer(trace, x) if flag else x for x, flag in zip(args, batched)])
        return list(map(trace.split, outs))
