"""Undoes the writes that a program made to an array, from a log of what they replaced.

Going back through a loop, that gives each step the array as it was then. So a step may read all of
a large array and write a little of it, and memory still follows what is written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fnad.core.program import Node, Program, replay, split, without_dead_code
from fnad.core.tracing import resume
from fnad.core.types import ArrayType, Value, is_integer_scalar, type_of
from fnad.primitives.control import Loop, cond, loop
from fnad.primitives.gathering import gather, scatter
from fnad.primitives.in_place import Link, chain_to, writes
from fnad.primitives.regions import dynamic_index, dynamic_update
from fnad.primitives.slicing import index, update
from fnad.transforms.control.branch_results import BranchResults
from fnad.transforms.control.history import BackwardStep, History
from fnad.transforms.control.programs import Flags, RuleTrace, build, per_program
from fnad.transforms.control.residuals import (
    choose_residuals,
    if_cheap,
    price_of_input,
    recomputation,
)
from fnad.transforms.control.work import guessed_steps, written_size

# From an array after some writes to the array before them.
Undo = Callable[[Value], Value]


@dataclass(eq=False)
class Journal:
    """`forward` is a program with its log after its own outputs.

    `undo` takes the program's inputs at `reads`, then the log, then the array.
    """

    forward: Program
    undo: Program
    reads: list[int]


def logged_size(program: Program, output: int, guess: int) -> int:
    """Roughly how many elements the journal of an output logs, with a `guess` at each length."""
    chain = chain_to(program, output)
    return sum(_logged_by(link, guess) for link in chain.links) if chain else 0


def _logged_by(link: Link, guess: int) -> int:
    node = link.node
    if node.primitive is loop:
        it = Loop.of(node)
        return guessed_steps(it, guess) * logged_size(it.body, link.result, guess)
    if node.primitive is cond:
        return max(logged_size(branch, link.result, guess) for branch in node.params["branches"])
    return written_size(node, guess) if writes(node) else 0


def scalars_among(program: Program, count: int) -> Flags:
    """Which inputs are integers among the first `count`. Positions are recomputed from those."""
    return tuple(i < count and is_integer_scalar(t) for i, t in enumerate(program.input_types))


@per_program
def journal_of(program: Program, origin: int, output: int, free: Flags) -> Journal:
    """The journal of the array that goes in at `origin`. The `free` inputs need not be logged."""
    chain = chain_to(program, output)
    links = {link.node: link for link in chain.links} if chain else {}
    staging, undoers = RuleTrace(), list[Undo]()
    inputs = list(map(staging.new_input, program.input_types))

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node not in links:
            return replay(node, operands)
        results, undo = _logging(links[node], operands)
        undoers.append(undo)
        return results

    with resume(staging):
        outputs = list(map(staging.operand, program.interpret(inputs, visit)))
    trace = RuleTrace()
    with resume(trace):
        array: Value = trace.new_input(program.input_types[origin])
        for undo in reversed(undoers):
            array = undo(array)
        # A branch may replace the whole array, which is then its log.
        undoing, captured = trace.finish([array if chain else inputs[origin]])
    wanted, variables = list(map(staging.operand, captured)), [x.var for x in inputs]
    prices = {var: 0 if is_free else price_of_input(var) for var, is_free in zip(variables, free)}
    chosen = choose_residuals(staging.nodes, wanted, prices, if_cheap)
    recompute = recomputation(staging.nodes, wanted, chosen)
    reads = [i for i, var in enumerate(variables) if free[i] and var in recompute.inputs]
    log = [var for var in recompute.inputs if prices.get(var) != 0]
    logging = without_dead_code(Program(variables, staging.nodes, outputs + log))
    taken = [*(variables[i] for i in reads), *log]

    def undo_all(*args: Value) -> list[Value]:
        known = dict(zip(taken, args))
        return undoing(*recompute(*[known[var] for var in recompute.inputs]), args[-1])

    types = [*(var.type for var in taken), program.input_types[origin]]
    return Journal(logging, build(undo_all, types), reads)


def _logging(link: Link, operands: list[Value]) -> tuple[Sequence[Value], Undo]:
    node = link.node
    if node.primitive is loop:
        return _logging_loop(link, operands)
    if node.primitive is cond:
        return _logging_cond(link, operands)
    if writes(node):
        undo = _restorer(node, operands[0], operands[2:])
        return replay(node, operands), undo
    rule: Any = node.primitive.vjp  # A rearrangement's transpose is its inverse.
    return replay(node, operands), lambda x: rule(x, [True], None, *operands, **node.params)[0]


def _restorer(node: Node, x: Value, indices: Sequence[Value]) -> Undo:
    """Read what a write is about to replace."""
    read, write = {update: (index, update), dynamic_update: (dynamic_index, dynamic_update)}.get(
        node.primitive, (gather, scatter)
    )
    place = {name: p for name, p in node.params.items() if name not in ("mode", "distinct")}
    old = read(x, *indices, **place)
    return lambda array: write(array, old, *indices, **place, mode="set")


def _logging_loop(link: Link, operands: list[Value]) -> tuple[Sequence[Value], Undo]:
    it = Loop.of(link.node)
    inner = journal_of(it.body, link.operand, link.result, scalars_among(it.body, 1 + it.n_consts))
    history = History(it, inner.forward, operands)
    consts = [operands[i] for i in inner.reads if i]

    def step(given: BackwardStep) -> list[Value]:
        own_index = [given.counter] * (0 in inner.reads)
        return inner.undo(*own_index, *given.consts, *given.saved, *given.carries)

    type_ = it.body.input_types[link.operand]
    return history.results, lambda array: history.backwards(step, consts, [(array, type_)])[0]


def _logging_cond(link: Link, operands: list[Value]) -> tuple[Sequence[Value], Undo]:
    (chosen, *args), branches = operands, link.node.params["branches"]
    journals = []
    for branch in branches:
        chain = chain_to(branch, link.result)
        origin = chain.origin if chain else link.operand - 1
        journals.append(journal_of(branch, origin, link.result, scalars_among(branch, len(args))))
    layout = BranchResults(
        [each.forward for each in journals], len(link.node.outputs), in_loop=True
    )
    outs, logs = split(cond(chosen, *args, branches=layout.branches), len(link.node.outputs))
    reads = sorted({i for each in journals for i in each.reads})
    values = [*(args[i] for i in reads), *logs]

    def undoing(number: int, types: Sequence[ArrayType]) -> Program:
        def branch(*given: Value) -> list[Value]:
            known, places, (array,) = split(given, len(reads), len(logs))
            own = [known[reads.index(i)] for i in journals[number].reads]
            return journals[number].undo(*own, *layout.extras_of(number, places), array)

        return build(branch, types)

    def undo(array: Value) -> Value:
        types = list(map(type_of, [*values, args[link.operand - 1]]))
        programs = tuple(undoing(number, types) for number in range(len(journals)))
        return cond(chosen, *values, array, branches=programs)[0]

    return outs, undo
