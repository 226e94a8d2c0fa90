"""Batching: a trace whose values carry a hidden batch axis, always the first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.lengths import Length, RunTimeShape, tracer_shape, value_of
from fnad.core.primitive import Primitive, Unbatchable, Unbatched
from fnad.core.staging import axis_length
from fnad.core.tracing import Params, Trace, Tracer, resume, surely_equal
from fnad.core.types import INDEX, Value, type_of
from fnad.primitives.control import loop
from fnad.primitives.families import batch_size
from fnad.primitives.logic import cast
from fnad.transforms.batching.ragged import Ragged, one_by_one, padded, regular


class BatchTracer(Tracer):
    __slots__ = ("value",)

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value = trace, value
        shape = value.shape
        self.shape = shape[1:] if type(shape) is tuple else tracer_shape(shape[1:])
        self.dtype = value.dtype

    def surely_equals(self, other: Value) -> bool:
        is_alike = type(self) is type(other) is BatchTracer and other.trace is self.trace
        return self is other or (is_alike and surely_equal(self.value, other.value))  # type: ignore[union-attr]

    def describe(self) -> str:
        return f"under vmap this {type_of(self)} differs from one example to the next"


class RaggedTracer(BatchTracer):
    """Its lengths differ between examples, so they are batched values themselves."""

    __slots__ = ("batch",)

    def __init__(self, trace: Trace, batch: Ragged) -> None:
        super().__init__(trace, batch.value)
        self.batch = batch
        own = {axis: Length(BatchTracer(trace, n)) for axis, n in batch.lengths.items()}
        self.shape = RunTimeShape(own.get(axis, n) for axis, n in enumerate(self.shape))


class BatchTrace(Trace):
    """Replaces each operation on its tracers by one on the whole batch."""

    hides_values = maps = True

    def split(self, value: Value) -> tuple[Any, bool]:
        """The array or the `Ragged` batch under a value, and whether it has the batch axis."""
        if isinstance(value, BatchTracer) and value.trace is self:
            return value.batch if type(value) is RaggedTracer else value.value, True
        return value, False

    def _join(self, out: Value | Unbatched | Ragged) -> Value:
        if isinstance(out, Ragged):
            return RaggedTracer(self, out)
        return out.value if isinstance(out, Unbatched) else BatchTracer(self, out)

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        pairs = list(map(self.split, args))
        batched = tuple([flag for _, flag in pairs])
        if not any(batched):
            return self.parent.apply(primitive, args, params)
        if primitive is axis_length and type(args[0]) is RaggedTracer:
            return cast(value_of(args[0].shape[params["axis"]]), INDEX)
        try:
            with resume(self.parent):
                out = _batched(primitive, batched, [value for value, _ in pairs], params)
        except ShapeError:
            # This error has the shapes of one example.
            primitive.infer(*map(type_of, args), **params)
            raise
        except (ArgumentError, DtypeError):
            raise
        except Exception as error:
            # The values of some example caused it. The front end keeps the function's own handlers
            # from it, as they would act for all the examples.
            vars(error)["_batch"] = id(self)
            raise
        return list(map(self._join, out)) if primitive.multiple_results else self._join(out)


def _batched(primitive: Primitive, batched: Sequence[bool], args: list[Any], params: Params) -> Any:
    assert primitive.batch
    if primitive is loop or Ragged not in map(
        type, args
    ):  # A loop's stacks are ragged in lockstep.
        with contextlib.suppress(Unbatchable):
            return primitive.batch(batched, *args, **params)

    def example(*operands: Value) -> Any:
        out = primitive(*operands, **params)
        return out if primitive.multiple_results else [out]

    outs = one_by_one(example, args, batched, batch_size(batched, list(map(padded, args))))
    return outs if primitive.multiple_results else outs[0]


def batch_values(
    function: Callable[..., Sequence[Value]],
    args: Sequence[Value],
    batched: Sequence[bool],
    stack: Callable[[Ragged], Value] = regular,
) -> list[tuple[Value, bool]]:
    """Map a function of values over a first axis. Says of each result whether it has that axis.

    `stack` makes an array of a result whose lengths may differ between examples.
    """
    with BatchTrace("vmap") as trace:
        outs = function(*[BatchTracer(trace, x) if flag else x for x, flag in zip(args, batched)])
        pairs = list(map(trace.split, outs))
    return [(stack(y) if type(y) is Ragged else y, flag) for y, flag in pairs]
