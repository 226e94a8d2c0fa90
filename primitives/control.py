"""Loops and branches: the primitives that hold programs.

This file says what they mean and what types they take, which is all that the compiler needs.
Their derivatives and batching rules transform whole programs, so `transforms/control` adds those.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fnad.core.errors import InvalidProgramError
from fnad.core.lengths import RUN_TIME, Length, is_fixed, value_of
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.program import Constant, Node, Program, evaluate, require_types, split
from fnad.core.staging import StagingTrace
from fnad.core.types import BOOL, INDEX, ArrayType, Operand, RealArray, Value, stacked_type, type_of
from fnad.primitives.logic import cast
from fnad.primitives.regions import concatenated, take_region, whole
from fnad.primitives.shapes import reshaped

Item = TypeVar("Item")
Branches = tuple[Program, ...]
PREDICATE, COUNT = ArrayType((), BOOL), ArrayType((), INDEX)
# The count of a loop that only its body ends.
ENDLESS = 2**63 - 1


class Inputs(NamedTuple, Generic[Item]):
    """Something for each operand of a loop, or for each input of its body, by its part."""

    # The loop takes the number of steps, and the body the step's index.
    counter: Item
    # They are the same in each step.
    consts: list[Item]
    carries: list[Item]
    # The loop takes arrays with a row for each step, and the body one row of each.
    xs: list[Item]

    def flat(self) -> list[Item]:
        return [self.counter, *self.consts, *self.carries, *self.xs]


class Outputs(NamedTuple, Generic[Item]):
    """Something for each result of a loop, or for each output of its body, by its part."""

    # The body gives whether to go on, and the loop how many steps it took.
    status: Item
    carries: list[Item]
    # The body gives rows, which the loop stacks.
    ys: list[Item]
    # The body gives pieces of any length, which the loop joins in the order of its steps.
    joined: list[Item]

    def flat(self) -> list[Item]:
        return [self.status, *self.carries, *self.ys, *self.joined]


@dataclass(frozen=True)
class Loop:
    """The parameters of the primitive `loop`. Calling it applies that.

    It runs `body` for each index in `range(count)`, or until the body says not to go on. Operands
    line up with the body's `Inputs`, and results with its `Outputs`. A loop that may leave early
    has no `xs`, no `length`, and does not run in `reverse`.
    """

    body: Program
    n_consts: int
    n_carries: int
    n_joined: int = 0
    # The count, if it is known when tracing.
    length: int | None = None
    reverse: bool = False

    @staticmethod
    def of(node: Node) -> Loop:
        return Loop(**node.params)

    def __call__(self, *operands: Operand) -> list[Value]:
        return loop(*operands, **vars(self))

    def inputs(self, items: Sequence[Item]) -> Inputs[Item]:
        return Inputs(items[0], *split(items[1:], self.n_consts, self.n_carries))

    def outputs(self, items: Sequence[Item]) -> Outputs[Item]:
        n_ys = len(items) - 1 - self.n_carries - self.n_joined
        return Outputs(items[0], *split(items[1:], self.n_carries, n_ys))

    def carry_positions(self) -> list[tuple[int, int]]:
        """For each carry, its position among the operands and among the results."""
        return [(1 + self.n_consts + i, 1 + i) for i in range(self.n_carries)]

    def with_body(self, body: Program, inputs: Sequence[int], outputs: Sequence[int]) -> Loop:
        """This loop with a body that has so many inputs and outputs in the place of each."""
        taken, given = self.inputs(inputs), self.outputs(outputs)
        counts = sum(taken.consts), sum(taken.carries), sum(given.joined)
        return Loop(body, *counts, self.length, self.reverse)

    @property
    def may_leave_early(self) -> bool:
        goes_on = self.body.outputs[0]
        return not (isinstance(goes_on, Constant) and goes_on.value)

    @property
    def rows(self) -> int:
        """The length of `xs` and `ys`."""
        return RUN_TIME if self.length is None else self.length

    @property
    def operand_types(self) -> list[ArrayType]:
        taken = self.inputs(self.body.input_types)
        return taken._replace(xs=[stacked_type(t, self.rows) for t in taken.xs]).flat()

    @property
    def result_types(self) -> list[ArrayType]:
        given = self.outputs(self.body.output_types)
        return Outputs(
            COUNT,
            self.inputs(self.body.input_types).carries,
            [stacked_type(t, self.rows) for t in given.ys],
            [ArrayType((RUN_TIME, *t.shape[1:]), t.dtype) for t in given.joined],
        ).flat()

    def interpret(
        self, xp: Any, args: Sequence[RealArray], step: Callable[..., list[RealArray]]
    ) -> list[RealArray]:
        """The results on real arrays, from calls of `step`, which does what the body does."""
        count, consts, carries, xs = self.inputs(args)
        indices = range(int(count) if self.length is None else self.length)
        steps: list[Outputs[RealArray]] = []
        for k in reversed(indices) if self.reverse else indices:
            found = self.outputs(step(np.int64(k), *consts, *carries, *[x[k] for x in xs]))
            carries = found.carries
            steps.append(found._replace(carries=[]))
            if not found.status:
                break
        types = self.outputs(self.result_types)
        ys = [xp.empty((len(steps), *t.shape[1:]), t.dtype) for t in types.ys]
        for k, found in enumerate(steps[::-1] if self.reverse else steps):
            for y, row in zip(ys, found.ys):
                y[k] = xp.asarray(row)
        joined = [
            xp.concatenate([xp.empty((0, *t.shape[1:]), t.dtype), *[s.joined[i] for s in steps]])
            for i, t in enumerate(types.joined)
        ]
        return [np.int64(len(steps)), *carries, *ys, *joined]


def _loop_forward(xp: Any, *args: RealArray, **params: Any) -> list[RealArray]:
    return Loop(**params).interpret(xp, args, functools.partial(evaluate, params["body"]))


def _loop_types(
    *types: ArrayType,
    body: Program,
    n_consts: int,
    n_carries: int,
    n_joined: int,
    length: int | None,
    reverse: bool,
) -> list[ArrayType]:
    it = Loop(body, n_consts, n_carries, n_joined, length, reverse)
    room = len(body.inputs) - n_consts - n_carries, len(body.outputs) - n_carries - n_joined
    if min(n_consts, n_carries, n_joined, length or 0) < 0 or min(room) < 1:
        raise InvalidProgramError("a loop's length or operand counts are out of range")
    taken, given = it.inputs(body.input_types), it.outputs(body.output_types)
    require_types("a loop's index and condition", [taken.counter, given.status], [COUNT, PREDICATE])
    require_types("the operands of a loop", types, it.operand_types)
    require_types("the carries that a loop's body gives", given.carries, taken.carries)
    if it.may_leave_early and (taken.xs or reverse or length is not None):
        raise InvalidProgramError(
            "a loop that may leave early has rows, a length or runs backwards"
        )
    rows = [t.shape for t in taken.xs + given.ys] + [t.shape[1:] for t in given.joined]
    if not all(map(is_fixed, rows)) or not all(t.shape for t in given.joined):
        raise InvalidProgramError("the rows of a loop must have fixed shapes")
    return it.result_types


# The one kind of loop. `Loop` says what it does.
loop = MultiResultPrimitive(
    "loop", forward=_loop_forward, infer=_loop_types, takes_run_time_lengths=True
)


def scan_values(
    step: Callable[..., Sequence[Value]],
    carries: Sequence[Value],
    xs: Sequence[Value],
    *,
    name: str = "a loop",
) -> list[Value]:
    """The last carries and the stacked rows. `step(*carries, *rows)` gives the next of each."""
    rows = xs[0].shape[0]
    with StagingTrace(name) as trace:
        trace.new_index(value_of(rows))
        types = [*map(type_of, carries), *(ArrayType(x.shape[1:], x.dtype) for x in xs)]
        body, consts = trace.finish([np.True_, *step(*map(trace.new_input, types))])
    it = Loop(index_first(body, len(consts)), len(consts), len(carries), length=fixed(rows))
    return it(cast(value_of(rows), INDEX), *consts, *carries, *xs)[1:]


def fixed(length: int) -> int | None:
    """The `length` of a loop of this many steps."""
    return None if type(length) is Length else length


def index_first(body: Program, n_captured: int) -> Program:
    """A staged body, whose index follows what it captured, with its `Inputs` in order."""
    consts, (index,), rest = split(body.inputs, n_captured, 1)
    return Program([index, *consts, *rest], body.nodes, body.outputs)


def rows_at(xs: Sequence[Value], position: Any) -> list[Value]:
    """One row of each array."""
    return [take_region(x, (position, *whole(x.shape[1:]))) for x in xs]


def stack_rows(steps: Sequence[Sequence[Value]]) -> list[Value]:
    """The inverse of `rows_at`, given its results for every position."""
    return [concatenated([reshaped(y, (1, *y.shape)) for y in ys], 0) for ys in zip(*steps)]


def _cond_forward(
    xp: Any, chosen: RealArray, *args: RealArray, branches: Branches
) -> list[RealArray]:
    return evaluate(branches[min(max(int(chosen), 0), len(branches) - 1)], *args)


def _cond_types(chosen: ArrayType, *types: ArrayType, branches: Branches) -> list[ArrayType]:
    if not branches or chosen != COUNT:
        raise InvalidProgramError("a cond needs an int64 scalar and at least one branch")
    results = list(map(_covering, zip(*[branch.output_types for branch in branches])))
    for branch in branches:
        require_types("the operands of a cond", types, branch.input_types)
        require_types("the results of a branch", branch.output_types, results)
    return results


def _covering(types: Sequence[ArrayType]) -> ArrayType:
    """The type of a result whose lengths may depend on the branch."""
    axes = zip(*[t.shape for t in types])
    return ArrayType(tuple(n[0] if len(set(n)) == 1 else RUN_TIME for n in axes), types[0].dtype)


# The branch. `cond(index, *operands)` applies one of `branches`.
cond = MultiResultPrimitive(
    "cond", forward=_cond_forward, infer=_cond_types, takes_run_time_lengths=True
)

# Its operands, unchanged. The compiler neither merges work through it nor moves work across it.
barrier = MultiResultPrimitive(
    "barrier",
    forward=lambda xp, *xs: list(xs),
    infer=lambda *types: list(types),
    takes_run_time_lengths=True,
)
