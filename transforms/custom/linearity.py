"""Turns a rule for one mode into the other mode, by transposing it. It must be linear for that."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence

import numpy as np

from fnad.core.errors import UnsupportedError
from fnad.core.program import Constant, Node, Program, Var, replay
from fnad.core.staging import PartialTrace, StagingTrace, stage
from fnad.core.tracing import Trace, Tracer, context, running_traces, without_derivatives
from fnad.core.traits import FIRST_OPERAND
from fnad.core.types import ArrayType, Value, is_inexact
from fnad.primitives import arithmetic, contraction, control
from fnad.primitives.shapes import full_like
from fnad.transforms.autodiff.pullbacks import Recording, record


class Degree(enum.IntEnum):
    """How a value depends on the inputs that a rule should be linear in."""

    ZERO = 0
    CONSTANT = 1
    LINEAR = 2
    OTHER = 3


ZERO, CONSTANT, LINEAR, OTHER = Degree


def outermost_staging() -> Trace | None:
    """The outermost running trace that records all operations, as jit's does, if there is one."""
    traces = running_traces() if context.trace.staged else ()
    found = [t for t in traces if isinstance(t, StagingTrace) and not isinstance(t, PartialTrace)]
    return found[-1] if found else None


def as_program(
    function: Callable[..., Sequence[Value | None]],
    fixed: Sequence[Value],
    types: Sequence[ArrayType],
    mode: str,
) -> tuple[Program, Sequence[Value]]:
    """`function(*fixed, *derivatives)` as a program, and the values that it takes first.

    A Python function is run on unknown derivatives of `types`. A result of None becomes a zero.
    """
    if isinstance(function, Program):
        return function, fixed
    with PartialTrace(mode) as trace:
        outs = function(*fixed, *[trace.new_input(t, "the incoming derivative") for t in types])
        return trace.finish([np.zeros(()) if y is None else y for y in outs])


def transpose(program: Program, fixed: Sequence[Value], skipped: int, problem: str) -> Recording:
    """A recording whose pullback is the transpose of `program` in its inputs after `fixed`.

    Its outputs but the first `skipped` must be linear in those, or this raises `problem`.
    """
    types = program.input_types[len(fixed) :]
    found = _degrees(program, [*map(_degree_of, fixed), *[LINEAR] * len(types)])
    if not {ZERO, LINEAR}.issuperset(found[skipped:]):
        raise UnsupportedError(problem)
    # A linear map is its own derivative, at zero as anywhere.
    zeros = [full_like(type_, 0) for type_ in types]
    with np.errstate(all="ignore"):
        return record(functools.partial(program, *fixed), zeros, [True] * len(zeros))


def _degree_of(value: Value) -> Degree:
    value = without_derivatives(value)
    return CONSTANT if isinstance(value, Tracer) or value.any() else ZERO


def _degrees(program: Program, given: Sequence[Degree]) -> list[Degree]:
    """The degrees of a program's outputs, from those of its inputs."""
    degrees = dict(zip(program.inputs, given, strict=True))

    def read(var: Var) -> Degree:
        return _degree_of(var.value) if isinstance(var, Constant) else degrees[var]

    for node in program.nodes:
        operands = list(map(read, node.inputs))
        if node.primitive is control.barrier:
            degrees.update(zip(node.outputs, operands))
        elif any(node.subprograms()):
            degrees.update(zip(node.outputs, _through_subprograms(node, operands)))
        else:
            degrees.update(dict.fromkeys(node.outputs, _through(node, operands)))
    return list(map(read, program.outputs))


def _sum(terms: Sequence[Degree]) -> Degree:
    """The degree of a sum, or of a choice. Adding a constant makes a linear term affine."""
    return OTHER if CONSTANT in terms and LINEAR in terms else max(terms, default=CONSTANT)


def _through(node: Node, operands: Sequence[Degree]) -> Degree:
    primitive = node.primitive
    if primitive.signature and primitive.moves == FIRST_OPERAND:  # The others only give it a mask.
        return operands[0]
    if OTHER in operands:
        return OTHER
    if not (primitive.jvp and all(is_inexact(var.type.dtype) for var in node.outputs)):
        return OTHER if LINEAR in operands else CONSTANT
    if primitive.linear or primitive in (arithmetic.add, arithmetic.subtract, arithmetic.negative):
        return _sum([d for d, var in zip(operands, node.inputs) if is_inexact(var.type.dtype)])
    if primitive in (arithmetic.multiply, contraction.contract):
        if LINEAR not in operands:
            return min(operands)
        return OTHER if min(operands) is LINEAR else LINEAR  # Even if the other factor is zero.
    if LINEAR not in operands:
        return CONSTANT
    return LINEAR if _has_fixed_slope(node, operands) else OTHER


def _has_fixed_slope(node: Node, operands: Sequence[Degree]) -> bool:
    """Whether the node's JVP in its linear operands reads neither them nor its results."""
    varying = [var.type for var, degree in zip(node.inputs, operands) if degree is LINEAR]
    count, primitive = len(operands), node.primitive

    def push(*values: Value) -> list[Value]:
        assert primitive.jvp
        args, given = values[:count], iter(values[count:])
        tangents = [next(given) if degree is LINEAR else None for degree in operands]
        outs = replay(node, args)
        several = primitive.multiple_results
        found = primitive.jvp(tangents, outs if several else outs[0], *args, **node.params)
        return [t for t in (found if several else [found]) if t is not None]

    slope, _ = stage(push, [*(var.type for var in node.inputs), *varying])
    read = [var for var, degree in zip(slope.inputs, operands) if degree is LINEAR]
    return bool(slope.outputs) and slope.last_uses.keys().isdisjoint(read)


def _through_subprograms(node: Node, operands: Sequence[Degree]) -> list[Degree]:
    params = node.params
    if node.primitive.inlines:
        return _degrees(params["program"], operands)
    if node.primitive is control.cond and operands[0] < LINEAR:
        found = [_degrees(branch, operands[1:]) for branch in params["branches"]]
        return list(map(_sum, zip(*found)))
    if node.primitive is control.loop and operands[0] < LINEAR:
        it = control.Loop.of(node)
        inputs = it.inputs([CONSTANT, *operands[1:]])
        while True:
            outputs = it.outputs(_degrees(it.body, inputs.flat()))
            if (widened := list(map(_sum, zip(inputs.carries, outputs.carries)))) == inputs.carries:
                break
            inputs = inputs._replace(carries=widened)
        if outputs.status < LINEAR:
            return outputs._replace(status=CONSTANT, carries=widened).flat()
    return [OTHER if max(operands, default=ZERO) >= LINEAR else CONSTANT] * len(node.outputs)
