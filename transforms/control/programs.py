"""Program-to-program transforms, which every primitive that holds a program builds its rules on."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from fnad.backends.execution import RecentlyUsed
from fnad.backends.placement import moved
from fnad.backends.registry import CPU, is_on_device
from fnad.core.errors import EscapedTracerError
from fnad.core.lengths import is_fixed
from fnad.core.primitive import Primitive, Unbatchable, Unbatched
from fnad.core.program import Program, Var
from fnad.core.staging import StagingTrace
from fnad.core.tracing import EVAL, Params, Tracer, resume
from fnad.core.types import ArrayType, Operand, Shaped, Value, stacked_type, type_of
from fnad.primitives.control import Loop
from fnad.primitives.shapes import broadcasted, copy, or_zeros, reshaped
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.batching.trace import batch_values

# How many transformed programs are kept with each program. Every batch size gives another.
_MOST_DERIVED = 64

Flags = tuple[bool, ...]
Item = TypeVar("Item")
Key = ParamSpec("Key")
# A transform of programs, in which some values are *flagged*: they have a tangent, or a batch axis.
# `transform(program, flagged inputs, outputs that must be flagged)` gives its result, and which
# outputs are flagged.
Transform = Callable[[Program, Flags, Flags], tuple[Item, Flags]]


def per_program(
    make: Callable[Concatenate[Program, Key], Item],
) -> Callable[Concatenate[Program, Key], Item]:
    """Keep what `make(program, ...)` gives with the program."""

    @functools.wraps(make)
    def cached(program: Program, /, *args: Key.args, **kwargs: Key.kwargs) -> Item:
        key = (make, *args, *kwargs.items())
        cache = program.derived.setdefault(per_program, RecentlyUsed(_MOST_DERIVED))
        if (item := cache.get(key)) is None:
            cache.put(key, item := make(program, *args, **kwargs))
        return item  # type: ignore[no-any-return]

    return cached


class RuleTrace(StagingTrace):
    """Stages what a derivative or batching rule computes.

    Its parent is the root, whatever else is running, so its program can be cached and reused.
    """

    def __init__(self) -> None:
        with resume(EVAL):
            super().__init__("a loop, branch or compiled call")

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        # Rules copy an array before they overwrite it. Nothing in a program is overwritten.
        return args[0] if primitive is copy else super().apply(primitive, args, params)

    def operand(self, value: Value) -> Var:
        # Elsewhere a device array becomes an extra input. This program's inputs are fixed by the
        # primitive that holds it, so an array that a rule closes over becomes a constant.
        return super().operand(moved(value, CPU) if is_on_device(value) else value)


def refuse_captured(captured: Sequence[Value]) -> None:
    """Raise if a `RuleTrace` met a tracer of another trace, which its program could not take."""
    for value in captured:
        assert isinstance(value, Tracer)
        raise EscapedTracerError(
            f"A custom derivative rule closes over a {type_of(value)} traced by"
            f" {value.trace.name}, outside the loop, branch or compiled call that it is in."
            " Pass that value to the custom function as an argument."
        )


def build(function: Callable[..., Sequence[Operand]], types: Iterable[ArrayType]) -> Program:
    """Trace a function of values that closes over no tracer."""
    trace = RuleTrace()
    with resume(trace):
        program, captured = trace.finish(function(*[trace.new_input(t.declared) for t in types]))
    refuse_captured(captured)
    return program


def as_declared(values: Iterable[Value], types: Iterable[ArrayType]) -> list[Value]:
    """Values with their fixed lengths back, which a loop or a branch may have left to run time."""
    return [reshaped(x, t.shape) if is_fixed(t.shape) else x for x, t in zip(values, types)]


def interleaved(
    values: Iterable[Value], tangents: Iterable[Value | None], flags: Flags
) -> list[Value]:
    """Each value, followed by its tangent if it is flagged."""
    return [
        item
        for value, tangent, flag in zip(values, tangents, flags)
        for item in ((value, or_zeros(tangent, value)) if flag else (value,))
    ]


def interleaved_types(types: Iterable[ArrayType], flags: Flags) -> list[ArrayType]:
    """The types of what `interleaved` gives."""
    return [type_ for type_, flag in zip(types, flags) for _ in range(1 + flag)]


def separated(items: Iterable[Value], flags: Flags) -> tuple[list[Value], list[Value | None]]:
    """The values and the tangents that were `interleaved`."""
    remaining = iter(items)
    pairs = [(next(remaining), next(remaining) if flag else None) for flag in flags]
    return [value for value, _ in pairs], [tangent for _, tangent in pairs]


def present(derivatives: Iterable[Value | None]) -> Flags:
    """Which derivatives are not zero."""
    return tuple(derivative is not None for derivative in derivatives)


def packed(
    derivatives: Iterable[Value | None], flags: Iterable[bool], models: Iterable[Shaped]
) -> list[Value]:
    """The flagged derivatives as arrays, which programs take. A zero is like its model."""
    return [or_zeros(x, model) for x, flag, model in zip(derivatives, flags, models) if flag]


def unpacked(arrays: Iterable[Value], flags: Flags) -> list[Value | None]:
    """The arrays at the flagged positions, and None at the others."""
    remaining = iter(arrays)
    return [next(remaining) if flag else None for flag in flags]


def either(*flags: Sequence[bool]) -> Flags:
    """Which positions are flagged in any of these. The shorter ones end in False."""
    return tuple(map(any, itertools.zip_longest(*flags)))


@per_program
def with_tangents(program: Program, active: Flags, forced: Flags) -> tuple[Program, Flags]:
    """The `Transform` for forward mode: flagged inputs and outputs are `interleaved`."""
    flags: Flags = ()

    def push(*args: Value) -> list[Value]:
        nonlocal flags
        with ForwardTrace("jvp") as trace:
            pairs = list(map(trace.split, program(*map(trace.join, *separated(args, active)))))
        tangents = [tangent for _, tangent in pairs]
        flags = either(present(tangents), forced)
        return interleaved([value for value, _ in pairs], tangents, flags)

    return build(push, interleaved_types(program.input_types, active)), flags


def with_batch_axis(
    values: Iterable[Value], has: Iterable[bool], wants: Iterable[bool], size: int
) -> list[Value]:
    """Give the batch axis to the values that want it and lack it."""
    return [
        broadcasted(x, (size, *x.shape)) if wanted and not flag else x
        for x, flag, wanted in zip(values, has, wants)
    ]


def _unbatchable(_: object) -> NoReturn:
    """A program cannot give a ragged batch, so what holds it must run example by example."""
    raise Unbatchable


@per_program
def _batched(program: Program, batched: Flags, forced: Flags, size: int) -> tuple[Program, Flags]:
    flags: Flags = ()

    def mapped(*args: Value) -> list[Value]:
        nonlocal flags
        pairs = batch_values(program, args, batched, _unbatchable)
        found = [flag for _, flag in pairs]
        flags = either(found, forced)
        return with_batch_axis([value for value, _ in pairs], found, flags, size)

    types = [stacked_type(t, size) if flag else t for t, flag in zip(program.input_types, batched)]
    return build(mapped, types), flags


def with_batch(size: int) -> Transform[Program]:
    """The `Transform` for vmap: flagged inputs and outputs have a leading axis of `size`."""
    return lambda program, batched, forced: _batched(program, batched, forced, size)


def batch_results(outs: Sequence[Value], flags: Flags) -> list[Value | Unbatched]:
    """What a batching rule returns, given which results have the batch axis."""
    return [out if flag else Unbatched(out) for out, flag in zip(outs, flags)]


def carry_fixpoint(transform: Transform[Item], it: Loop, flags: Flags) -> tuple[Item, Flags, Flags]:
    """Transform a loop's body until the same carries are flagged going in and coming out.

    A carry that starts without a tangent may get one in the first step, and pass it on to another
    carry in the second. Flags are only ever added, so this ends.
    Gives the result, and the flags of its inputs and of its outputs.
    """
    inputs = it.inputs(flags)
    while True:
        result, outputs = transform(it.body, tuple(inputs.flat()), (False, *inputs.carries))
        if (carries := it.outputs(outputs).carries) == inputs.carries:
            return result, tuple(inputs.flat()), outputs
        inputs = inputs._replace(carries=carries)


def transform_branches(
    transform: Transform[Program], branches: Sequence[Program], flags: Flags
) -> tuple[tuple[Program, ...], Flags]:
    """Transform branches so that the same outputs are flagged in all of them."""
    attempts = [transform(branch, flags, ()) for branch in branches]
    outputs = either(*[found for _, found in attempts])
    agreeing = tuple(
        result if found == outputs else transform(branch, flags, outputs)[0]
        for branch, (result, found) in zip(branches, attempts)
    )
    return agreeing, outputs
