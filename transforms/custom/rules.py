"""The kinds of `Rule`, each of which serves both modes of differentiation.

Their parts take and give cotangents and tangents only for the results that are inexact.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from fnad.core.errors import ShapeError, UnsupportedError
from fnad.core.primitive import Cotangent
from fnad.core.program import Program, Var, split, without_dead_code
from fnad.core.types import ArrayType, Value, is_inexact, type_of
from fnad.primitives.masks import through_foreign_rule
from fnad.primitives.shapes import or_zeros
from fnad.primitives.sums import reduce_sum
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.autodiff.pullbacks import record
from fnad.transforms.control.programs import Flags, Item, build, per_program, present, with_batch
from fnad.transforms.custom.calls import any_traced, inexact, spread
from fnad.transforms.custom.linearity import as_program, transpose
from fnad.transforms.custom.primitive import (
    CustomOp,
    Derivatives,
    OnValues,
    PullbackFunction,
    Rule,
    Values,
)


class Backward(NamedTuple):
    """`function(*residuals, *cotangents)` gives the gradients of the operands at `places`."""

    function: Callable[..., Derivatives]
    residuals: Values
    places: Sequence[int]


class VjpRule(Rule):
    """A forward pass that saves values, and a backward pass. Forward mode transposes the latter."""

    # From the operands to the call's results, followed by any values that it saves.
    forward: OnValues

    @abstractmethod
    def backward(self, op: CustomOp, needs: Flags, args: Values, results: Values) -> Backward:
        """The backward pass to the flagged operands, after `forward` gave `results`."""

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        results = op.apply(args, self.forward)

        def pullback(cotangents: Sequence[Cotangent]) -> Derivatives:
            function, residuals, places = self.backward(op, needs, args, results)
            given = dense(cotangents, results[: op.count])
            found = through_foreign_rule(partial(function, *residuals), given)
            return _by_operand(places, found, args)

        return _own_results(op, results), pullback

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        results = op.apply(args, self.forward)
        outs = results[: op.count]
        function, residuals, places = self.backward(op, present(tangents), args, results)
        types = list(map(type_of, inexact(outs, outs)))
        problem = (
            f"Forward mode transposes the backward rule of {op.name}, but that is not linear in its"
            " cotangent, or hides that in opaque code or a while_loop. Use reverse mode, with"
            " jacrev(grad(f)) for a Hessian, or give the function a rule with fnad.custom_jvp."
        )
        linear = transpose(*as_program(function, residuals, types, "forward mode"), 0, problem)
        found = linear.pull_back([tangents[i] for i in places])
        return _own_results(op, results), spread(found, outs)


def _own_results(op: CustomOp, results: Values) -> Values:
    """The results that `op` gives. They include saved values only if its program saves already."""
    return results[: len(op.program.outputs)] if isinstance(op.program, Program) else results


@dataclass(eq=False, repr=False)
class StagedVjpRule(VjpRule):
    """A `VjpRule` that has been traced."""

    forward: Program
    # From the operands, all that `forward` gives and the cotangents, to the gradients at `places`.
    gradients: Program
    places: tuple[int, ...]
    # Other operands, and what is wrong with their gradients. That matters only if one is needed.
    faults: tuple[tuple[int, str], ...]

    def backward(self, op: CustomOp, needs: Flags, args: Values, results: Values) -> Backward:
        for place, message in self.faults:
            if needs[place]:
                raise ShapeError(message)
        outs, saved = split(results, op.count)
        if any_traced(args) and any(is_inexact(value.dtype) for value in saved):
            # A higher derivative follows the saved values through the code that computed them.
            identity, code, used = _intermediates(self.forward, op.count)
            roles = ("",) * len(code.inputs)
            by_code = CustomOp(op.name, identity, roles, CodeRule(code), len(saved))
            saved = by_code.apply([*(args[i] for i in used), *saved])
        program = _pruned(self.gradients, tuple(needs[i] for i in self.places))
        return Backward(program, [*args, *outs, *saved], [i for i in self.places if needs[i]])

    def batch_parts(self, batched: Flags, count: int, size: int) -> Rule:
        forward, flags = with_batch(size)(self.forward, batched, (True,) * count)
        cotangents = (True,) * (len(self.gradients.inputs) - len(batched + flags))
        each = mapped(self.gradients, batched + flags + cotangents, size)

        def summed(*args: Value) -> list[Value]:
            pairs = zip(self.places, each(*args))
            return [g if batched[i] else reduce_sum(g, axes=(0,)) for i, g in pairs]

        return replace(self, forward=forward, gradients=build(summed, each.input_types))


@per_program
def _pruned(program: Program, keep: Flags) -> Program:
    outputs = [var for var, flag in zip(program.outputs, keep) if flag]
    return without_dead_code(Program(program.inputs, program.nodes, outputs))


@per_program
def _intermediates(forward: Program, count: int) -> tuple[Program, Program, list[int]]:
    """Two programs that give what `forward` saves, and the positions of the operands they take.

    After those operands both take the saved values. One returns them, and one computes them again.
    """
    pure = [node for node in forward.nodes if node.outputs]
    code = without_dead_code(Program((), pure, forward.outputs[count:]))
    used = [i for i, var in enumerate(forward.inputs) if var in code.last_uses]
    saved = list(map(Var, code.output_types))
    inputs = [*(forward.inputs[i] for i in used), *saved]
    return Program(inputs, (), saved), Program(inputs, code.nodes, code.outputs), used


@dataclass(eq=False, repr=False)
class JvpRule(Rule):
    """A function that gives the results with their tangents. Reverse mode transposes it."""

    # From the operands and a tangent for each slot, to the results and then their tangents.
    function: OnValues
    # The operand whose tangent each slot takes, or None for a known argument, which gets zeros.
    slots: tuple[int | None, ...]
    slot_types: Sequence[ArrayType]

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        given = [None if i is None else tangents[i] for i in self.slots]
        outs: list[Value] = []

        def push(*tangents: Value) -> list[Value]:
            results = self.function(*args, *tangents)
            outs[:], found = split(results, _count_before_tangents(list(map(type_of, results))))
            return found

        found = through_foreign_rule(push, list(map(or_zeros, given, self.slot_types)))
        return outs, spread(found, outs)

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        program, fixed = as_program(self.function, args, self.slot_types, "reverse mode")
        count = _count_before_tangents(program.output_types)
        problem = (
            f"Reverse mode transposes the jvp rule of {op.name}, but that is not linear in its"
            " tangents. Use forward mode, or give the function a rule with fnad.custom_vjp."
        )
        linear = transpose(program, fixed, count, problem)
        outs = linear.outputs[:count]

        def pullback(cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
            found = linear.pull_back([*[None] * count, *inexact(cotangents, outs)])
            return _by_operand(self.slots, found, args)

        return outs, pullback

    def batch_parts(self, batched: Flags, count: int, size: int) -> Rule:
        assert isinstance(self.function, Program)
        tangents = tuple(i is not None and batched[i] for i in self.slots)
        function = mapped(self.function, batched + tangents, size)
        return JvpRule(function, self.slots, function.input_types[len(batched) :])


def _count_before_tangents(types: Sequence[ArrayType]) -> int:
    """How many results a JVP function has given. Each inexact one accounts for a tangent too."""
    count = tangents = 0
    while count + tangents < len(types):
        count, tangents = count + 1, tangents + is_inexact(types[count].dtype)
    return count


@dataclass(eq=False, repr=False)
class CodeRule(Rule):
    """The derivative is that of another program with the same results."""

    code: Program

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        return op.apply(args), lambda gs: record(self.code, args, needs).pull_back(gs)

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        found = tangents_of(self.code, args, tangents)
        return op.apply(args), found

    def batch_parts(self, batched: Flags, count: int, size: int) -> Rule:
        return replace(self, code=mapped(self.code, batched, size))


@dataclass(eq=False, repr=False)
class Refusal(Rule):
    """There is no derivative, and asking for one raises `message`."""

    message: str

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        return op.apply(args), lambda gs: self.jvp(op, (), args)[1]

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        raise UnsupportedError(self.message)


def tangents_of(function: OnValues, args: Values, tangents: Derivatives) -> Derivatives:
    """The tangents of a function's results, by forward mode."""
    with ForwardTrace("jvp") as trace:
        return [trace.split(y)[1] for y in function(*map(trace.join, args, tangents))]


def dense(cotangents: Sequence[Cotangent], outs: Values) -> list[Value]:
    """The cotangents of the inexact results as arrays, with zeros for None."""
    return [or_zeros(g, y) for g, y in zip(cotangents, outs) if is_inexact(y.dtype)]


def _by_operand(
    places: Sequence[int | None], found: Sequence[Item], args: Values
) -> list[Item | None]:
    return list(map(dict(zip(places, found)).get, range(len(args))))


def mapped(program: Program, batched: Flags, size: int) -> Program:
    """`program` for a batch, with the batch axis on every result."""
    return with_batch(size)(program, batched, (True,) * len(program.outputs))[0]
