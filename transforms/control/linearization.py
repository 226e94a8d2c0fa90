"""Reverse mode of a program: a forward program that saves some values, and pullbacks from them.

The program is replayed once on a tape, under a staging trace that is left open. Each pullback is
traced from that tape when its cotangents are known, and so captures the forward values it reads.
Those are computed again from the ones that were saved, which are called *residuals*.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from fnad.core.errors import FnadError
from fnad.core.lengths import is_fixed, values_of
from fnad.core.primitive import Cotangent
from fnad.core.program import Constant, Node, Program, Var, split, without_dead_code
from fnad.core.staging import StagedTracer, axis_length
from fnad.core.tracing import context, resume
from fnad.core.types import ArrayType, Value
from fnad.primitives.shapes import or_zeros
from fnad.transforms.autodiff.backward import Take
from fnad.transforms.autodiff.pullbacks import record
from fnad.transforms.control.programs import (
    Flags,
    RuleTrace,
    as_declared,
    packed,
    per_program,
    present,
    refuse_captured,
    unpacked,
)
from fnad.transforms.control.residuals import (
    Repetition,
    choose_residuals,
    if_cheap,
    price_of_input,
    recomputation,
)

# Up to this size, adding a cotangent to a sum afterwards costs no more than adding it in place.
_LARGEST_ADDED_AFTERWARDS = 64


class ForwardPass(RuleTrace):
    """Stages the forward pass of a program, and knows which of its values are *held*.

    A held value is at hand in the backward pass at no cost, as an array that no loop around the
    program writes is. A loop or a branch may read such an operand again. Of any other it had better
    save the elements that it read, or else the loop around it would save all of it in each step.
    """

    def __init__(self) -> None:
        super().__init__()
        self.held: set[Var] = set()

    def _append(self, node: Node) -> None:
        super()._append(node)
        is_held = (var in self.held or isinstance(var, Constant) for var in node.inputs)
        if node.primitive.recomputed and all(is_held):
            self.held.update(node.outputs)


def held_flags(operands: Iterable[Value]) -> Flags:
    """For a `value_and_pullback` rule: which operands are held. Outside a program all are."""
    if not isinstance(trace := context.trace, ForwardPass):
        return tuple(True for _ in operands)
    return tuple(not isinstance(x, StagedTracer) or x.var in trace.held for x in operands)


@dataclass(eq=False)
class Pullback:
    """The backward pass for cotangents of which given ones are not zero."""

    # It takes the forward values in `reads`, and then the cotangents.
    program: Program
    reads: list[Var]
    # Which cotangents it takes, and which it gives.
    given: Flags
    found: Flags
    # The types of the outputs and then the inputs of the program that is differentiated.
    types: list[ArrayType]

    def __call__(
        self, values: Sequence[Value], gs: Sequence[Cotangent], sums: Sequence[Cotangent] = ()
    ) -> list[Cotangent]:
        """Each input's cotangent added to its sum so far, or None if it gets nothing."""
        args = [*values, *packed([*gs, *sums], self.given, self.types)]
        return unpacked(self.program(*as_declared(args, self.program.input_types)), self.found)


class Linearization:
    """A program, recorded with the inputs in `needs` differentiated, and those in `held` held."""

    def __init__(self, program: Program, needs: Flags, held: Flags) -> None:
        self._pullbacks: dict[tuple[Flags, Flags], Pullback] = {}
        self._staging = staging = ForwardPass()
        self._arguments = list(map(staging.new_input, program.input_types))
        self.inputs = [x.var for x in self._arguments]
        staging.held.update(compress(self.inputs, held))
        for node in staging.nodes:  # The lengths of held inputs.
            staging.held.update(node.outputs if node.inputs[0] in staging.held else ())
        with resume(staging):
            self._recording = recording = record(program, self._arguments, needs)
        refuse_captured(staging.finish(recording.outputs)[1])
        self.outputs = list(map(staging.operand, recording.outputs))
        self.nodes, self.needs, self.active = staging.nodes, needs, recording.active
        self.prices = {var: 0 if h else price_of_input(var) for var, h in zip(self.inputs, held)}
        # What `choose` has decided that the backward pass is given.
        self.residuals: list[Var] = []

    def pullback(self, given: Flags, has_sums: Flags = ()) -> Pullback:
        """The backward pass from cotangents of the outputs, and sums for the leading inputs."""
        key = given, has_sums if any(has_sums) else ()
        if key not in self._pullbacks:
            self._pullbacks[key] = self._trace_pullback(given + key[1])
        return self._pullbacks[key]

    def _trace_pullback(self, given: Flags) -> Pullback:
        types = [var.type for var in (*self.outputs, *self.inputs)]
        trace = RuleTrace()
        with resume(trace):
            arrays = map(trace.new_input, compress(types, given))
            gs, sums = split(unpacked(arrays, given), len(self.outputs))
            found = self._recording.pull_back(gs, sums)
            for i, x in enumerate(self._arguments):
                if not is_fixed(x.shape):  # Only here are its lengths known, to make zeros with.
                    found[i] = or_zeros(found[i], x) if self.needs[i] else None
                elif i < len(sums) and found[i] is sums[i]:
                    found[i] = None
            flags = present(found)
            program, captured = trace.finish(packed(found, flags, self._arguments))
        refuse_captured([x for x in captured if getattr(x, "trace", None) is not self._staging])
        return Pullback(program, list(map(self._staging.operand, captured)), given, flags, types)

    def all_reads(self, has_sums: Flags = ()) -> list[Var]:
        """The forward values that are enough for any pullback, whichever cotangents it gets."""
        lengths = [n for x in compress(self._arguments, self.needs) for n in values_of(x.shape)]
        # A loop or a branch makes zeros for those of its results that get no cotangent.
        several = {var for node in self.nodes if len(node.outputs) > 1 for var in node.outputs}
        measuring = (node for node in self.nodes if node.primitive is axis_length)
        of_results = [node.outputs[0] for node in measuring if node.inputs[0] in several]
        try:
            return [
                *self.pullback(self.active, has_sums).reads,
                *map(self._staging.operand, lengths),
                *of_results,
            ]
        except FnadError:
            # An output has no derivative. That is an error only if it turns out to be needed.
            return [*self.inputs, *(var for node in self.nodes for var in node.outputs)]

    def choose(self, wanted: Sequence[Var], repeat: Repetition) -> None:
        """Set `residuals` to the cheapest values that give those `wanted`."""
        chosen = choose_residuals(self.nodes, wanted, self.prices, repeat)
        # One result of a node need not be saved if the node is repeated for another.
        self.residuals = list(recomputation(self.nodes, wanted, chosen).inputs)

    def recomputation(self, wanted: Sequence[Var]) -> Program:
        """The program that gives `wanted` from some of the residuals."""
        return recomputation(self.nodes, wanted, set(self.residuals))

    def recomputed(self, wanted: Sequence[Var], known: Mapping[Var, Value]) -> list[Value]:
        program = self.recomputation(wanted)
        return program(*as_declared([known[var] for var in program.inputs], program.input_types))

    def forward(self, saved: Iterable[Var]) -> Program:
        """The program, with `saved` after its outputs."""
        return without_dead_code(Program(self.inputs, self.nodes, [*self.outputs, *saved]))

    @property
    def extra_residuals(self) -> list[Var]:
        """The residuals that are neither inputs nor outputs."""
        at_hand = {*self.inputs, *self.outputs}
        return [var for var in self.residuals if var not in at_hand]


@per_program
def linearized(
    program: Program, needs: Flags, held: Flags, repeat: Repetition = if_cheap
) -> Linearization:
    """The linearization of a program that runs once, with its residuals chosen."""
    linearization = Linearization(program, needs, held)
    linearization.choose(linearization.all_reads(), repeat)
    return linearization


def sums_so_far(take: Take, needs: Sequence[bool], operands: Sequence[Value]) -> list[Cotangent]:
    """Take over the cotangents that large operands have already, to add to them in place.

    Else reading one element inside a nested loop or branch would cost as much as the whole array.
    """
    return [
        take(i) if need and context.trace.staged and x.size > _LARGEST_ADDED_AFTERWARDS else None
        for i, (need, x) in enumerate(zip(needs, operands))
    ]
