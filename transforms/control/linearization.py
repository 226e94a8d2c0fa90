"""Reverse mode of a program: a forward program that saves some values, and pullbacks from them.

The program is replayed once on a tape, under a staging trace that is left open. Each pullback is
traced from that tape when its cotangents are known, and so captures the forward values it reads.
Of those, the cheap ones are computed again. The others are saved, and are called *residuals*.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from fnad.core.errors import FnadError, UnsupportedError
from fnad.core.primitive import Cotangent
from fnad.core.program import Constant, Node, Program, Var, split, without_dead_code
from fnad.core.staging import StagedTracer
from fnad.core.tracing import context, resume
from fnad.core.types import ArrayType, Value
from fnad.transforms.autodiff.backward import Accumulating, Take
from fnad.transforms.autodiff.masking import unmasked
from fnad.transforms.autodiff.pullbacks import record
from fnad.transforms.control.cotangents import (
    DENSE,
    ZERO,
    Kinds,
    kinds_of,
    pack,
    packed_types,
    unpack,
)
from fnad.transforms.control.programs import Flags, RuleTrace, per_program, refuse_captured

# Recomputing a result means storing its operands. One this many times smaller is stored instead.
_SHRINKAGE = 4
# Up to this size, adding a cotangent to a sum afterwards costs no more than adding it in place.
_LARGEST_ADDED_AFTERWARDS = 64


class Availability(enum.IntEnum):
    """How the backward pass comes by a forward value, from the cheapest way to the dearest."""

    # It is the same in each iteration of a loop, so even costly work on it is done only once.
    INVARIANT = 0
    # It stays in memory in any case, as a row of a scan's `xs` does.
    HELD = 1
    # It would have to be stored for the purpose.
    STORED = 2


@dataclass(eq=False)
class Pullback:
    """The backward pass for cotangents of given kinds."""

    # What the forward pass should save. That also serves a pullback with more zero cotangents.
    available: Sequence[Var]
    # From the residuals to the forward values that `program` reads.
    recompute: Program
    program: Program
    # The kinds of the cotangents that it takes, and of those that it gives.
    given: Kinds
    kinds: Kinds
    # The types of the program that is differentiated.
    output_types: list[ArrayType]
    input_types: list[ArrayType]

    @property
    def residuals(self) -> Sequence[Var]:
        """The forward values that this must be given."""
        return self.recompute.inputs

    def __call__(
        self, known: Mapping[Var, Value], gs: Sequence[Cotangent], sums: Sequence[Cotangent] = ()
    ) -> list[Cotangent]:
        """Each input's cotangent added to its sum so far, or None if it gets nothing."""
        types = self.output_types + self.input_types
        values = self.recompute(*[known[var] for var in self.residuals])
        return unpack(self.program(*values, *pack([*gs, *sums], self.given, types)), self.kinds)


class Linearization:
    """A program, recorded with the inputs in `needs` differentiated.

    `costs` says how each input is available to the backward pass, which decides what is worth
    recomputing. If it is None, as for a checkpoint, everything is recomputed.
    """

    def __init__(
        self, program: Program, needs: Flags, costs: Sequence[Availability] | None
    ) -> None:
        self._pullbacks: dict[tuple[Kinds, Kinds], Pullback] = {}
        self._staging = staging = RuleTrace()
        inputs = list(map(staging.new_input, program.input_types))
        with resume(staging):
            self._recording = recording = record(program, inputs, needs)
        refuse_captured(staging.finish(recording.outputs)[1])
        self.inputs = [x.var for x in inputs]
        self.outputs = list(map(staging.operand, recording.outputs))
        self.active: Flags = recording.active
        self._costs = costs

    def _repeatable(self, held: Iterable[Var]) -> list[Node]:
        """The nodes that the backward pass may run again."""
        pure = [node for node in self._staging.nodes if not node.has_effects]
        if self._costs is None:
            return pure
        costs, nodes = dict(zip(self.inputs, self._costs)), []
        costs |= {var: min(costs.get(var, Availability.HELD), Availability.HELD) for var in held}
        for node in pure:
            operands = {
                v: costs.get(v, Availability.STORED) for v in node.inputs if type(v) is not Constant
            }
            cost = max(operands.values(), default=Availability.INVARIANT)
            stored = [var.type.size for var in operands if operands[var] is Availability.STORED]
            if cost is Availability.INVARIANT or _is_cheap(node, max(stored, default=0)):
                costs |= {var: min(costs.get(var, cost), cost) for var in node.outputs}
                nodes.append(node)
        return nodes

    def _recomputation(self, wanted: Sequence[Var], held: Iterable[Var] = ()) -> Program:
        live, nodes = dict.fromkeys(wanted), []
        for node in reversed(self._repeatable(held)):
            if any(var in live for var in node.outputs):
                live.update({var: None for var in node.inputs if type(var) is not Constant})
                nodes.append(node)
        made = {var for node in nodes for var in node.outputs}
        return Program([var for var in live if var not in made], nodes[::-1], wanted)

    def pullback(self, kinds: Kinds, sum_kinds: Kinds = ()) -> Pullback:
        """The backward pass from cotangents of the outputs, and sums for the leading inputs."""
        key = kinds, sum_kinds if any(sum_kinds) else ()
        if key not in self._pullbacks:
            self._pullbacks[key] = self._trace_pullback(kinds + key[1])
        return self._pullbacks[key]

    def _trace_pullback(self, given: Kinds) -> Pullback:
        outputs, inputs = ([var.type for var in side] for side in (self.outputs, self.inputs))
        trace = RuleTrace()
        with resume(trace):
            types = packed_types(given, outputs + inputs)
            gs, sums = split(unpack(map(trace.new_input, types), given), len(outputs))
            found = self._recording.pull_back(gs, sums)
            for i, total in enumerate(sums):
                found[i] = None if unmasked(found[i]) is unmasked(total) else found[i]
            kinds = kinds_of(found)
            program, captured = trace.finish(pack(found, kinds, inputs))
        forward = [x for x in captured if isinstance(x, StagedTracer)]
        refuse_captured([x for x in captured if getattr(x, "trace", None) is not self._staging])
        wanted = [x.var for x in forward]
        available = self._recomputation(wanted).inputs
        # A second look, now that it is known what is stored: a slice of that need not be, say.
        return Pullback(
            available,
            self._recomputation(wanted, held=available),
            program,
            given,
            kinds,
            outputs,
            inputs,
        )

    def residuals(self, sum_kinds: Kinds = ()) -> Sequence[Var]:
        """The forward values that are enough for any pullback, whichever cotangents it gets."""
        all_outputs = tuple(DENSE if active else ZERO for active in self.active)
        try:
            return self.pullback(all_outputs, sum_kinds).available
        except FnadError:
            # An output has no derivative. That is an error only if it turns out to be needed.
            every = [var for node in self._staging.nodes for var in node.outputs]
            return self._recomputation([*self.inputs, *every]).inputs

    def forward(self, saved: Iterable[Var]) -> Program:
        """The program, with `saved` after its outputs."""
        return without_dead_code(Program(self.inputs, self._staging.nodes, [*self.outputs, *saved]))


def _is_cheap(node: Node, largest_stored: int) -> bool:
    return node.primitive.recomputed and node.outputs[0].type.size * _SHRINKAGE > largest_stored


@per_program
def linearized(
    program: Program, needs: Flags, costs: tuple[Availability, ...] | None
) -> Linearization:
    return Linearization(program, needs, costs)


def on_tape(
    function: Callable[..., Sequence[Value]], needs: Flags, args: Sequence[Value]
) -> tuple[list[Value], Accumulating, Flags]:
    """The `value_and_pullback` of a function of values, from a tape of its own."""
    recording = record(function, args, needs)

    def pull_back(gs: Sequence[Cotangent], take: Take) -> list[Cotangent]:
        return recording.pull_back(gs, sums_so_far(take, needs, args))

    return recording.outputs, Accumulating(pull_back), recording.active


def with_unrolled_fallback(
    pull_back: Callable[[Sequence[Cotangent], Take], Sequence[Cotangent]],
    unrolled: Callable[..., Sequence[Value]] | None,
    needs: Flags,
    args: Sequence[Value],
) -> Accumulating:
    """`pull_back`, which stages a backward program. If that fails outside jit, use a tape instead.

    It fails for a body that holds a `while_loop` without `max_steps`. Running `unrolled`, the same
    computation as a Python loop or branch, lets that inner loop see its values.
    """

    def either_way(gs: Sequence[Cotangent], take: Take) -> Sequence[Cotangent]:
        try:
            return pull_back(gs, take)
        except UnsupportedError:
            if context.trace.staged or unrolled is None:
                raise
        return on_tape(unrolled, needs, args)[1].function(gs, take)

    return Accumulating(either_way)


def sums_so_far(take: Take, needs: Sequence[bool], operands: Sequence[Value]) -> list[Cotangent]:
    """Take over the cotangents that large operands have already, to add to them in place.

    Else reading one element inside a nested loop or branch would cost as much as the whole array.
    """
    return [
        take(i) if need and context.trace.staged and x.size > _LARGEST_ADDED_AFTERWARDS else None
        for i, (need, x) in enumerate(zip(needs, operands))
    ]
