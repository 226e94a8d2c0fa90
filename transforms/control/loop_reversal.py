"""Reverse mode of a loop.

The forward loop also saves each step's residuals, and a second loop reads those from last to first.
It carries the carries' cotangents, and sums those of the constants. If a step reads far more of a
carry than it writes, the forward loop logs the writes instead, and the second loop undoes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

from fnad.core.lengths import is_fixed
from fnad.core.primitive import Cotangent
from fnad.core.program import Constant, Node, Program, Var, split
from fnad.core.types import ArrayType, DType, Value
from fnad.primitives.control import Loop
from fnad.primitives.in_place import carries_in_place, chain_to
from fnad.primitives.logic import cast
from fnad.primitives.sums import dtype_for_adding
from fnad.transforms.autodiff.backward import Accumulating, Take
from fnad.transforms.control.history import BackwardStep, History
from fnad.transforms.control.journals import Journal, journal_of, logged_size, scalars_among
from fnad.transforms.control.linearization import Linearization, Pullback, held_flags, sums_so_far
from fnad.transforms.control.programs import (
    Flags,
    build,
    carry_fixpoint,
    either,
    packed,
    per_program,
    present,
    unpacked,
)
from fnad.transforms.control.residuals import Repetition, at_any_cost, if_cheap
from fnad.transforms.control.work import (
    guess_within,
    guessed_bytes,
    guessed_bytes_of,
    guessed_steps,
)

# Undoing takes time too, so it must save this many times the memory that it needs.
_LEAST_GAIN_OF_UNDOING = 4
_LARGEST_WIDENED = 64


@dataclass
class _Undone:
    """A carry whose writes are undone: its positions, its journal, and its log's outputs."""

    operand: int
    result: int
    journal: Journal
    log: range


class _Reversal:
    """What the forward pass of a loop keeps, if the carries at the results `undone` are undone."""

    def __init__(self, it: Loop, needs: Flags, held: Flags, undone: Sequence[int] = ()) -> None:
        self.it, self.undone, body = it, list[_Undone](), it.body
        for result in undone:
            operand = result + it.n_consts
            journal = journal_of(body, operand, result, scalars_among(body, 1 + it.n_consts))
            log = range(len(body.outputs), len(journal.forward.outputs))
            self.undone.append(_Undone(operand, result, journal, log))
            body = journal.forward
        at_hand = [result in undone for _, result in it.carry_positions()]
        held = tuple(it.inputs(held)._replace(counter=True, carries=at_hand).flat())

        def linearize(body: Program, needs: Flags, forced: Flags) -> tuple[Linearization, Flags]:
            linearization = Linearization(body, needs, held)
            # The log has derivatives only for a transform around this one.
            linearization.active = either(
                linearization.active[: len(it.body.outputs)], [False] * len(body.outputs)
            )
            return linearization, either(linearization.active, forced)

        found = carry_fixpoint(linearize, replace(it, body=body), needs)
        self.linearization, self.needs, self.active = (
            found[0],
            found[1],
            found[2][: len(it.body.outputs)],
        )
        # A constant's cotangent is a sum over all steps.
        self.has_sums = self.needs[: 1 + it.n_consts]
        self._choose(at_any_cost if undone else if_cheap)

    def _choose(self, repeat: Repetition) -> None:
        it, linearization = self.it, self.linearization
        consts = it.inputs(linearization.inputs).consts
        for var in consts:  # It is kept once, and not for each step.
            linearization.prices[var] /= guessed_steps(it)
        # What does not change is computed before the loop, whatever it costs.
        invariant: set[Var | Node] = set(consts)
        for node in linearization.nodes:
            if not node.has_effects and all(
                v in invariant or type(v) is Constant for v in node.inputs
            ):
                invariant.update([node, *node.outputs])
        wanted = linearization.all_reads(self.has_sums)
        while True:
            linearization.choose(wanted, lambda node: 0 if node in invariant else repeat(node))
            # Writes that are done again must be done to the end, to be undone again from there.
            finals = [linearization.outputs[each.result] for each in self.redone(wanted)]
            if set(finals).issubset(wanted):
                return
            wanted += finals

    @cached_property
    def _forward(self) -> Program:
        linearization = self.linearization
        return Program(linearization.inputs, linearization.nodes, linearization.outputs)

    @cached_property
    def _links(self) -> dict[int, set[Node]]:
        chains = {each.result: chain_to(self._forward, each.result) for each in self.undone}
        return {
            i: {link.node for link in chain.links} if chain else set()
            for i, chain in chains.items()
        }

    def redone(self, wanted: Sequence[Var]) -> list[_Undone]:
        """The undone carries that computing `wanted` again would write to."""
        nodes = self.linearization.recomputation(wanted).nodes if self.undone else ()
        return [each for each in self.undone if not self._links[each.result].isdisjoint(nodes)]

    def after_writes(self) -> set[Var]:
        """The values that depend on a write to an undone carry."""
        links, found = set[Node]().union(*self._links.values()), set[Var]()
        for node in self.linearization.nodes:
            if node in links or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found

    @cached_property
    def saved(self) -> list[Var]:
        """The residuals that the loop does not have in any case."""
        inputs = self.it.inputs(self.linearization.inputs)
        ys = self.it.outputs(self.linearization.outputs[: len(self.it.body.outputs)]).ys
        undone = (self.linearization.inputs[each.operand] for each in self.undone)
        at_hand = {inputs.counter, *inputs.consts, *inputs.xs, *ys, *undone}
        return [var for var in self.linearization.residuals if var not in at_hand]

    @cached_property
    def saving(self) -> Program:
        """The body, with the logs and then `saved` after its own outputs."""
        return self.linearization.forward(self.saved)

    def price(self, guess: int) -> float:
        """Roughly the bytes of residuals for each step."""
        prices = self.linearization.prices
        return sum(
            prices[var] if var in prices else guessed_bytes_of(var, self._forward, guess)
            for var in self.linearization.residuals
        )


def _price_of_undoing(it: Loop, result: int, guess: int) -> float:
    """For each step: the log, and a share of the last carry, from which undoing starts."""
    type_ = it.body.output_types[result]
    logged = logged_size(it.body, result, guess) * type_.dtype.itemsize
    share = guessed_bytes(type_, guess) / guessed_steps(it, guess)
    return _LEAST_GAIN_OF_UNDOING * (logged + share)


@per_program
def _planned(_: Program, it: Loop, needs: Flags, held: Flags) -> _Reversal:
    plain, guess = _Reversal(it, needs, held), guess_within(it)
    undone = [
        i for i in carries_in_place(it) if _price_of_undoing(it, i, guess) < plain.price(guess)
    ]
    while undone:
        plan = _Reversal(it, needs, held, undone)
        inputs, residuals = plan.linearization.inputs, plan.linearization.residuals
        used = [each.result for each in plan.undone if inputs[each.operand] in residuals]
        if used == undone:
            price = plan.price(guess) + sum(_price_of_undoing(it, i, guess) for i in undone)
            return plan if price < plain.price(guess) else plain
        undone = used
    return plain


def _step_pullback(plan: _Reversal, given: Flags) -> tuple[Pullback, Flags]:
    """The pullback of one step, and which outputs have a cotangent in any step."""
    flags, logs = list(given), (False,) * (len(plan.linearization.outputs) - len(given))
    while True:
        pullback, earlier = plan.linearization.pullback((*flags, *logs), plan.has_sums), flags[:]
        for operand, result in plan.it.carry_positions():
            flags[result] |= pullback.found[operand]
        if flags == earlier:
            return pullback, tuple(flags)


def _forward_values(
    plan: _Reversal, wanted: Sequence[Var], known: dict[Var, Value], arrays: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """In a backward step: the `wanted` values, and the undone `arrays` as they were before it."""
    linearization = plan.linearization

    def undo(each: _Undone, array: Value) -> None:
        inputs = [linearization.inputs[i] for i in each.journal.reads]
        log = [linearization.outputs[i] for i in each.log]
        given = [var.value if isinstance(var, Constant) else known[var] for var in inputs + log]
        (known[linearization.inputs[each.operand]],) = each.journal.undo(*given, array)

    for each, array in zip(plan.undone, arrays):
        undo(each, array)
    values: dict[Var, Value] = {}
    if redone := plan.redone(wanted):
        # Nothing may hold on to an array while it is written, or it would be copied. So what needs
        # the writes comes first, then they are undone again, and then comes the rest.
        after_writes = plan.after_writes()
        finals = [linearization.outputs[each.result] for each in redone]
        first = [var for var in wanted if var in after_writes] + finals
        values = dict(zip(first, linearization.recomputed(first, known)))
        for each, final in zip(redone, finals):
            undo(each, values[final])
    rest = [var for var in wanted if var not in values]
    values |= zip(rest, linearization.recomputed(rest, known))
    return [values[var] for var in wanted], [
        known[linearization.inputs[e.operand]] for e in plan.undone
    ]


def _pull_back(
    plan: _Reversal, history: History, args: Sequence[Value], gs: Sequence[Cotangent], take: Take
) -> list[Cotangent]:
    it, linearization, results = plan.it, plan.linearization, history.results
    pullback, flags = _step_pullback(plan, present(gs))
    first_carry, types = 1 + it.n_consts, it.body.input_types
    summed = pullback.found[:first_carry]
    sums = sums_so_far(take, summed, args)
    given, given_flags, models = it.outputs(gs), it.outputs(flags), it.outputs(results)
    carried = (*summed, *given_flags.carries)

    inputs, outputs = it.inputs(linearization.inputs), linearization.outputs
    n_outputs = len(it.body.outputs)
    needed = {*linearization.residuals}
    needed |= {linearization.inputs[i] for each in plan.undone for i in each.journal.reads}
    consts = {var: x for var, x in zip(inputs.consts, it.inputs(args).consts) if var in needed}
    rows = [
        *zip(inputs.xs, it.inputs(args).xs),
        *zip(it.outputs(outputs[:n_outputs]).ys, models.ys),
    ]
    stacks = {var: x for var, x in rows if var in needed and var not in (inputs.counter, *consts)}

    def step(seen: BackwardStep) -> list[Value]:
        arrays, state = split(seen.carries, len(plan.undone))
        own_rows, g_rows = split(seen.rows, len(stacks))
        known = dict(zip([*outputs[n_outputs:], *plan.saved], seen.saved))
        known |= zip([*stacks, inputs.counter, *consts], [*own_rows, seen.counter, *seen.consts])
        values, arrays = _forward_values(plan, pullback.reads, known, arrays)
        cotangents = unpacked([*state, *g_rows, *seen.pieces], (*summed, *flags[1:]))
        totals, of_outputs = split(cotangents, first_carry)
        of_logs = [None] * (len(outputs) - n_outputs)
        found = pullback(values, [None, *of_outputs, *of_logs], totals)
        return arrays + packed(found, carried + pullback.found[len(carried) :], types)

    start = packed([*sums, *given.carries], carried, [*args[:first_carry], *models.carries])
    pieces = zip(given.joined, given_flags.joined, models.joined)
    found = history.backwards(
        step,
        list(consts.values()),
        [(results[each.result], types[each.operand]) for each in plan.undone]
        + list(zip(start, compress(types, carried))),
        [*stacks.values(), *packed(given.ys, given_flags.ys, models.ys)],
        [(x, i) for i, (g, flag, model) in enumerate(pieces) for x in packed([g], [flag], [model])],
    )
    return unpacked(found[len(plan.undone) :], carried + pullback.found[len(carried) :])


@per_program
def _taking(body: Program, dtypes: tuple[DType, ...]) -> Program:
    """`body`, with its inputs given in these dtypes."""
    types = body.input_types
    given = [ArrayType(t.shape, dtype) for t, dtype in zip(types, dtypes)]
    return build(lambda *args: body(*[cast(x, t.dtype) for x, t in zip(args, types)]), given)


def value_and_pullback(needs: Flags, *args: Value, **params: Any) -> Any:
    """Narrow constants are widened, as their cotangents are sums over all steps.

    In single precision only the small ones are, since that would slow a loop over large matrices.
    """
    it, dtypes = Loop(**params), [x.dtype for x in args]
    for i, x in enumerate(it.inputs(args).consts, 1):
        is_small = is_fixed(x.shape) and x.size <= _LARGEST_WIDENED
        dtypes[i] = dtype_for_adding(x.dtype, it.rows if is_small else 1) if needs[i] else x.dtype
    flags = tuple(dtype != x.dtype for dtype, x in zip(dtypes, args))
    if any(flags):
        args = tuple(map(cast, args, dtypes))
        it = replace(it, body=_taking(it.body, tuple(dtypes)))
    plan = _planned(it.body, it, needs, held_flags(args))
    history = History(it, plan.saving, args)

    def pull_back(gs: Sequence[Cotangent], take: Take) -> list[Cotangent]:
        return _pull_back(plan, history, args, gs, lambda i: None if flags[i] else take(i))

    return history.results, Accumulating(pull_back), plan.active
