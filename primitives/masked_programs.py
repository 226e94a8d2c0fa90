"""Makes the masks of `masks` a part of a program, so that it can be compiled with them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fnad.core.program import Node, Program, all_nodes
from fnad.core.staging import StagingTrace
from fnad.core.tracing import EVAL, resume
from fnad.core.types import BOOL, ArrayType, Value
from fnad.primitives.control import Branches, Loop, cond, loop
from fnad.primitives.masks import (
    Mask,
    as_array,
    begin_derivative,
    end_derivative,
    replay_masked,
    values_and_masks,
    with_mask,
)
from fnad.primitives.shapes import copy


class Reach(enum.Enum):
    """How much of a value a seed reaches. With `SOME`, a program has its mask after it."""

    NONE, ALL, SOME = range(3)


Reaches = tuple[Reach, ...]


def _reach_of(mask: Mask) -> Reach:
    return Reach.NONE if mask is None else Reach.ALL if mask is True else Reach.SOME


def _covering(*reaches: Reach) -> Reach:
    return reaches[0] if len(set(reaches)) == 1 else Reach.SOME


def _packed(values: Iterable[Value], masks: Iterable[Mask], reaches: Reaches) -> list[Value]:
    return [
        item
        for x, mask, reach in zip(values, masks, reaches)
        for item in ((x, as_array(mask, x)) if reach is Reach.SOME else (x,))
    ]


def _unpacked(arrays: Iterable[Value], reaches: Reaches) -> list[Value]:
    rest = iter(arrays)

    def value(reach: Reach) -> Value:
        x = next(rest)
        return with_mask(x, next(rest) if reach is Reach.SOME else reach is Reach.ALL or None)

    return list(map(value, reaches))


class _Restaging(StagingTrace):
    """It folds nothing, as programs that differ only in their constants share compiled code."""

    def runs_at_once(self, node: Node) -> bool:
        return False

    def apply(self, primitive: Any, args: Sequence[Any], params: Any) -> Any:
        return args[0] if primitive is copy else super().apply(primitive, args, params)


def marks_derivatives(program: Program) -> bool:
    """Whether a derivative begins or ends in it."""
    if marks_derivatives not in program.derived:
        bounds = begin_derivative, end_derivative
        program.derived[marks_derivatives] = any(n.primitive in bounds for n in all_nodes(program))
    return bool(program.derived[marks_derivatives])


def masked(program: Program, given: Reaches = (), forced: Reaches = ()) -> tuple[Program, Reaches]:
    """`program` with its masks, and the reach of its outputs, which covers any that is `forced`."""
    given = given or (Reach.NONE,) * len(program.inputs)
    key = masked, given, forced
    if key not in program.derived:
        with resume(EVAL), _Restaging("a derivative") as trace:
            types = [
                item
                for t, reach in zip(program.input_types, given)
                for item in ((t, ArrayType(t.shape, BOOL)) if reach is Reach.SOME else (t,))
            ]
            args = _unpacked(list(map(trace.new_input, types)), given)
            outs, masks = values_and_masks(replay_masked(program, args))
            reaches = tuple(map(_reach_of, masks))
            reaches = tuple(map(_covering, reaches, forced)) if forced else reaches
            program.derived[key] = trace.finish(_packed(outs, masks, reaches))[0], reaches
    return program.derived[key]  # type: ignore[no-any-return]


def call_masked(
    run: Callable[..., Sequence[Value]], masks: Sequence[Mask], *args: Value, program: Program
) -> list[Value]:
    """The rule of a primitive that applies `program`, as `run(*args, program=...)` does."""
    given = tuple(map(_reach_of, masks))
    program, reaches = masked(program, given)
    return _unpacked(run(*_packed(args, masks, given), program=program), reaches)


def _is_plain(masks: Sequence[Mask], *programs: Program) -> bool:
    return all(mask is None for mask in masks) and not any(map(marks_derivatives, programs))


def _loop(masks: Sequence[Mask], *args: Value, **params: Any) -> Sequence[Value]:
    it = Loop(**params)
    if _is_plain(masks, it.body):
        return it(*args)
    inputs = it.inputs(list(map(_reach_of, masks)))
    while True:  # A carry must have the same reach going in and coming out.
        given = tuple(inputs.flat())
        body, reaches = masked(it.body, given)
        outputs = it.outputs(reaches)
        carries = list(map(_covering, inputs.carries, outputs.carries))
        if carries == inputs.carries:
            break
        inputs = inputs._replace(carries=carries)
    if outputs.carries != carries:
        body, reaches = masked(it.body, given, tuple(outputs._replace(carries=carries).flat()))
    counts = [[1 + (reach is Reach.SOME) for reach in side] for side in (given, reaches)]
    return _unpacked(it.with_body(body, *counts)(*_packed(args, masks, given)), reaches)


def _cond(masks: Sequence[Mask], index: Value, *args: Value, branches: Branches) -> list[Value]:
    if _is_plain(masks, *branches):
        return cond(index, *args, branches=branches)
    given = tuple(map(_reach_of, masks[1:]))
    attempts = [masked(branch, given) for branch in branches]
    reaches = tuple(map(_covering, *[found for _, found in attempts]))
    branches = tuple(
        program if found == reaches else masked(branch, given, reaches)[0]
        for branch, (program, found) in zip(branches, attempts)
    )
    return _unpacked(cond(index, *_packed(args, masks[1:], given), branches=branches), reaches)


loop.with_masks, cond.with_masks = _loop, _cond
